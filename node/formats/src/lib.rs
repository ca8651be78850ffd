//! Bytes to batches, and batches to typed records.
//!
//! A [`Cutter`] reads a file's head once, to find its layout, and then cuts it into batches of whole records.
//! Each batch carries that layout, so any parser can turn it into [`Records`]: the [`Rows`] of one table or
//! several. Their cells stay text until a sink asks the [`Column`] for a value of the type that its table needs.
//! On the way, a [`Ruleset`] may check the records and give them other columns and tables.

mod batch;
mod cells;
mod column;
mod copybook;
mod csv;
mod cutter;
mod ebcdic;
mod encoding;
mod fields;
mod fixed;
mod format;
mod frames;
mod inference;
mod json;
mod lines;
mod moment;
mod number;
mod pattern;
mod print;
mod rdw;
mod records;
mod rules;
mod settings;
mod smf;
mod syslog;
mod unpack;
mod window;
mod xlsx;
mod xml;

pub use batch::{DamagedBatch, Unpacked};
pub use column::{Column, Kind, Misfit, Value, fold_name};
pub use cutter::{Cutter, Piece, RECORD_BYTES_MAX, ReadError};
pub use encoding::decode_file;
pub use moment::Moment;
pub use number::{Number, write_real};
pub use print::JsonLines;
pub use records::{Records, Rows, excerpt, name_cell};
pub use rules::{Case, Lookup, LookupData, LookupSource, Occasion, Ruleset, hide_urls};
pub use settings::{FILE_KEYS, RULES_FOLDER_KEY, Settings};
pub use unpack::unpacked_name;
