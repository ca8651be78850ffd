//! The failed list. Its items are rows, and the state has only their numbers and their messages' ids.

use std::ops::Range;

use prost::Message;
use quayside_protocol::internal::{self, Answer, FailedRow, Resolve};
use quayside_protocol::v1::Failure;
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::waiting::{History, Lot};
use crate::group::Applying;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Failed {
    pub next_number: u64,
    unresolved: RangeSet<u64>,
    pub count: u64,
    pub ids: RangeSet<u64>,
}

pub fn numbers_of(row: &FailedRow) -> Range<u64> {
    let first = row.first.as_ref().map_or(0, |first| first.number);
    first..first + row.count
}

fn common(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The failures in an answer to `FailedFrom`, one by one.
pub fn failures(answer: &Answer) -> impl Iterator<Item = Failure> {
    answer.unresolved.iter().flat_map(|numbers| numbers.start..numbers.end).filter_map(|number| {
        let row = answer
            .failed_rows
            .get(answer.failed_rows.partition_point(|row| numbers_of(row).end <= number))?;
        let first = row.first.as_ref()?;
        Some(Failure {
            number,
            message_id: first.message_id + number.checked_sub(first.number)?,
            ..first.clone()
        })
    })
}

impl Failed {
    pub fn add_record(&mut self, failure: Failure, entry: &mut Applying) {
        self.add(FailedRow { first: Some(failure), count: 1, is_message: false, priority: 0 }, entry);
    }

    pub fn add_messages(&mut self, lot: Lot, reason: String, entry: &mut Applying) {
        let first = Some(Failure { message_id: lot.ids.start, reason, ..Failure::default() });
        self.add(
            FailedRow { first, count: lot.count(), is_message: true, priority: lot.priority.into() },
            entry,
        );
        self.ids.insert(lot.ids);
    }

    /// A row's key is its last number, so that a scan from any number starts with the row that has it.
    fn add(&mut self, mut row: FailedRow, entry: &mut Applying) {
        let first = row.first.get_or_insert_default();
        (first.number, first.time_ms) = (self.next_number, entry.time_ms);
        self.next_number += row.count;
        self.count += row.count;
        self.unresolved.insert(numbers_of(&row));
        let key = entry.keys.row(Table::Failures, self.next_number - 1);
        entry.ops.push(Op::Put(Family::State, key, row.encode_to_vec().into()));
    }

    /// Takes items off the list. Returns how many, and the messages among them.
    pub fn resolve(&mut self, resolve: &Resolve, entry: &mut Applying) -> (u64, Vec<Lot>) {
        let ranges = resolve.numbers.iter().map(|numbers| numbers.start..numbers.end);
        let wanted: RangeSet<u64> = ranges.filter(|numbers| !numbers.is_empty()).collect();
        let (before, mut lots) = (self.count, Vec::new());
        for row in resolve.rows.iter().filter(|row| row.count > 0 && (row.is_message || !resolve.replay)) {
            let all = numbers_of(row);
            let asked = wanted.overlapping(&all).map(|asked| common(asked, &all));
            let found = asked.flat_map(|asked| {
                self.unresolved.overlapping(asked.clone()).map(move |it| common(it, &asked))
            });
            let found: Vec<_> = found.collect();
            for numbers in &found {
                self.count -= numbers.end - numbers.start;
                self.unresolved.remove(numbers.clone());
                if let Some(first) = row.first.as_ref().filter(|_| row.is_message) {
                    let ids = first.message_id + (numbers.start - all.start)
                        ..first.message_id + (numbers.end - all.start);
                    self.ids.remove(ids.clone());
                    lots.push(Lot { ids, priority: row.priority as u8, history: History::default() });
                }
            }
            if !found.is_empty() && !self.unresolved.overlaps(&all) {
                entry.ops.push(Op::Delete(Family::State, entry.keys.row(Table::Failures, all.end - 1)));
            }
        }
        (before - self.count, lots)
    }

    /// The numbers worth a scan, from this one on.
    pub fn to_scan(&self, from: u64) -> Range<u64> {
        let first = self.unresolved.overlapping(from..u64::MAX).next();
        first.map_or(self.next_number, |numbers| numbers.start.max(from))..self.next_number
    }

    pub fn answer(&self, from: u64, failed_rows: Vec<FailedRow>) -> Answer {
        let read = from..failed_rows.last().map_or(from, |row| numbers_of(row).end);
        let unresolved = self.unresolved.overlapping(&read).map(|numbers| common(numbers, &read));
        let unresolved = unresolved.map(|Range { start, end }| internal::Range { start, end }).collect();
        Answer { failed_rows, unresolved, ..Answer::default() }
    }
}
