//! Sources and sinks. All of it blocks, so each instance calls it from a thread of its own.

mod files;
mod sink;

pub use files::{
    Directory, FileReader, Printed, Printing, inline_files, open_cutter, print_records, read_text, stamp,
    with_header,
};
pub use sink::{
    Gate, Ledger, LoadStart, Rules, Sink, SinkError, SinkUrl, begin_load, check_lookups, finish_load, probe,
};
