//! Decides which entries leave the disk.

use std::collections::VecDeque;
use std::ops::Range;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

/// The entries that a service still reads.
#[derive(Default)]
pub struct Pins {
    pub entries: RangeSet<u64>,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Trimmer {
    pub point: u64,
    /// The indexes up to `point` that are not deleted yet.
    kept: RangeSet<u64>,
    /// Each checkpoint after `point`: its index, and the bytes of log since the one before.
    marks: VecDeque<(u64, u64)>,
}

impl Trimmer {
    /// For a log that starts after `point`, with any of the entries before it on disk.
    pub fn starting_after(point: u64) -> Trimmer {
        Trimmer { point, kept: std::iter::once(0..point + 1).collect(), marks: VecDeque::new() }
    }

    pub fn mark(&mut self, index: u64, bytes: u64) {
        if index > self.marks.back().map_or(self.point, |&(last, _)| last) {
            self.marks.push_back((index, bytes));
        }
    }

    pub fn has_mark_up_to(&self, index: u64) -> bool {
        self.marks.front().is_some_and(|&(first, _)| first <= index)
    }

    /// Returns the indexes to delete. No index is returned twice, as overlapping deletions slow reads down.
    ///
    /// A replica that lags is waited for until sending it the log would cost more than a transfer.
    pub fn trim(&mut self, replicated: u64, pins: &Pins, retain_bytes: u64) -> Vec<Range<u64>> {
        let mut retained: u64 = self.marks.iter().map(|(_, bytes)| bytes).sum();
        while let Some((index, bytes)) =
            self.marks.pop_front_if(|(index, _)| *index <= replicated || retained > retain_bytes + pins.bytes)
        {
            self.kept.insert(self.point + 1..index + 1);
            self.point = index;
            retained -= bytes;
        }
        let dead: Vec<_> = self.kept.iter().flat_map(|kept| pins.entries.gaps(kept)).collect();
        for indexes in &dead {
            self.kept.remove(indexes.clone());
        }
        dead
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stuck_message_pins_one_entry_until_it_leaves() {
        let mut trimmer = Trimmer::default();
        trimmer.mark(10, 100);
        let stuck = Pins { entries: std::iter::once(4..5).collect(), bytes: 1 };
        assert_eq!(trimmer.trim(10, &stuck, 1000), [1..4, 5..11]);
        assert_eq!(trimmer.trim(10, &stuck, 1000), []);
        assert_eq!(trimmer.trim(10, &Pins::default(), 1000), vec![4..5; 1]);
    }

    #[test]
    fn waits_for_a_lagging_replica_only_so_long() {
        let mut trimmer = Trimmer::default();
        trimmer.mark(10, 600);
        assert_eq!(trimmer.trim(3, &Pins::default(), 1000), []);
        trimmer.mark(20, 600);
        assert_eq!(trimmer.trim(3, &Pins::default(), 1000), vec![1..11; 1]);
    }
}
