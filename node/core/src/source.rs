//! What a connector asks of a source of files, and what it is told.

use bytes::Bytes;
use quayside_protocol::internal::{Mark, Stamp};

#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub name: String,
    pub stamp: Stamp,
    /// Since it was last modified, by the wall clock.
    pub age_ms: u64,
    pub writers: Writers,
    /// Its last byte ends no line, as when a writer has paused.
    pub ends_mid_line: bool,
}

/// Whether some process has a file open for writing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writers {
    None,
    Some,
    /// On a network share, or without the right to ask.
    Unknown,
}

/// Asks for a file's next batch.
#[derive(Clone, Debug, PartialEq)]
pub struct CutRequest {
    pub name: String,
    /// The file must still have this stamp once the batch is read.
    pub stamp: Stamp,
    pub run: u64,
    /// `None` is the start of the file.
    pub from: Option<Mark>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    /// An encoded `Batch`. `None` only at the end of a file, when no record is left.
    pub batch: Option<Bytes>,
    pub records: u64,
    pub to: Mark,
    pub last: bool,
    /// For the connector's log: what was guessed about the file, or left as text.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CutError {
    /// The bytes before the mark are not those that were read: this is another file.
    Replaced,
    /// The file is gone, or has another stamp.
    Changed,
    /// The content cannot be read on from here, until the file or the settings change.
    Invalid(String),
    /// Worth another try.
    Unavailable(String),
}
