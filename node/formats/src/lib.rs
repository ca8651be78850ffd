//! Bytes to batches, and batches to typed records.
//!
//! A [`Cutter`] reads a file's head once, to find its layout, and then cuts it into batches of whole records.
//! Each batch carries that layout, so any parser can turn it into [`Records`]. Their cells stay text until a
//! sink asks the [`Column`] for a value of the type that its table needs.

mod batch;
mod column;
mod csv;
mod cutter;
mod encoding;
mod inference;
mod json;
mod moment;
mod number;
mod records;
mod settings;

pub use batch::{DamagedBatch, Unpacked};
pub use column::{Column, Kind, Misfit, Value, fold_name};
pub use cutter::{Cutter, Piece, RECORD_BYTES_MAX, ReadError};
pub use json::JsonLines;
pub use moment::Moment;
pub use number::{Number, write_real};
pub use records::{Records, excerpt, name_cell};
pub use settings::Settings;
