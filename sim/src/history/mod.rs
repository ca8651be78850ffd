//! Judges what clients saw, in a simulation or on real processes.
//!
//! No check compares the clocks of two clients. Each history must be complete: taken after the queue was
//! drained, or after the stream had landed all that it was given.

mod after_ack;
mod counters;
mod exactly_once;
mod lost;
mod order;
mod phantom;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use quayside_protocol::v1::RecordCounts;

/// A broken guarantee.
#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub checker: &'static str,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.checker, self.detail)
    }
}

impl std::error::Error for Violation {}

/// Returns a violation of `$checker` unless `$holds`.
macro_rules! require {
    ($checker:expr, $holds:expr, $($detail:tt)+) => {
        if !$holds {
            return Err($crate::history::Violation { checker: $checker, detail: format!($($detail)+) });
        }
    };
}
pub(crate) use require;

/// What a publisher writes into a message. One that reconnects takes a new number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageKey {
    pub publisher: u64,
    pub sequence: u64,
}

impl fmt::Display for MessageKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "message {} of publisher {}", self.sequence, self.publisher)
    }
}

/// What a publisher was told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Unknown,
    Confirmed,
    Refused,
}

/// Whether a consumer took a message off the queue, by an ack or a reject.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    /// It gave the message back, or never answered.
    NotAsked,
    Asked,
    Committed,
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub message: MessageKey,
    /// Each subscription has its own number.
    pub consumer: u64,
    /// As the queue reported it.
    pub earlier_deliveries: u32,
    pub removal: Removal,
}

/// One queue, from its creation until it is drained.
#[derive(Clone, Debug, Default)]
pub struct QueueHistory {
    pub published: BTreeMap<MessageKey, Fate>,
    /// Each consumer's, in the order that it received them.
    pub deliveries: Vec<Delivery>,
    /// The queue's own count of messages acknowledged or rejected, where it can be read.
    pub removed: Option<u64>,
}

impl QueueHistory {
    pub fn check(&self) -> Result<(), Violation> {
        phantom::check(self)?;
        after_ack::check(self)?;
        order::check(self)?;
        lost::check(self)?;
        counters::check_queue(self)
    }
}

/// One stream. Records are known by numbers that are unique in it.
#[derive(Clone, Debug, Default)]
pub struct StreamHistory {
    pub source: BTreeSet<u64>,
    /// Taken out of the source, perhaps before they were read.
    pub withdrawn: BTreeSet<u64>,
    pub table: Vec<u64>,
    pub filtered: Vec<u64>,
    pub failed: Vec<u64>,
    /// In batches that were purged.
    pub discarded: Vec<u64>,
    /// The stream's own totals.
    pub counts: RecordCounts,
    /// Each run's counts, where they were read.
    pub runs: Option<Vec<RecordCounts>>,
}

impl StreamHistory {
    pub fn check(&self) -> Result<(), Violation> {
        exactly_once::check(self)?;
        counters::check_stream(self)
    }
}
