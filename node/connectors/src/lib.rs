//! Sources and sinks. All of it blocks, so each instance calls it from a thread of its own.

mod files;
mod sink;

pub use files::{Directory, FileReader, Printed, inline_files, print_records, stamp};
pub use sink::{Gate, Ledger, LoadStart, Sink, SinkError, SinkUrl, begin_load, finish_load};
