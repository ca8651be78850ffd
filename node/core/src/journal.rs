//! A table of numbered rows that keeps only the latest.

use std::ops::Range;

use prost::Message;
use quayside_protocol::internal::{Answer, Page};
use quayside_storage::keys::{self, Table};
use quayside_storage::{Family, Op, Row};

use crate::group::Applying;

#[derive(Clone, Copy)]
pub(crate) struct Journal {
    pub table: Table,
    pub rows_kept: u64,
}

impl Journal {
    /// `count` is replicated state: the rows that there have ever been.
    pub fn append(self, count: &mut u64, row: &impl Message, entry: &mut Applying) {
        let key = |number| entry.keys.row(self.table, number);
        let oldest = count.checked_sub(self.rows_kept).map(|oldest| Op::Delete(Family::State, key(oldest)));
        let put = Op::Put(Family::State, key(*count), row.encode_to_vec().into());
        entry.ops.extend([put].into_iter().chain(oldest));
        *count += 1;
    }

    pub fn kept(self, count: u64) -> Range<u64> {
        count.saturating_sub(self.rows_kept)..count
    }

    pub fn page(self, count: u64, page: Page) -> Range<u64> {
        let first = count.saturating_sub(page.latest.min(self.rows_kept));
        first.max(page.numbers.unwrap_or_default().start).min(count)..count
    }
}

pub(crate) fn answer(rows: Vec<Row>) -> Answer {
    Answer {
        rows: rows.into_iter().map(|(key, row)| (keys::number(&key), row)).collect(),
        ..Answer::default()
    }
}
