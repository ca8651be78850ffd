//! The messages that have a TTL of their own.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use super::rules::coarsen;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lifetimes {
    due_of: RangeMap<u64, u64>,
    /// The same the other way round. No set is empty.
    by_due: BTreeMap<u64, RangeSet<u64>>,
    /// Past their time.
    pub lapsed: RangeSet<u64>,
}

impl Lifetimes {
    pub fn add(&mut self, ids: Range<u64>, ttl_ms: u64, clock_ms: u64) {
        let due_ms = coarsen(clock_ms.saturating_add(ttl_ms), ttl_ms);
        self.due_of.insert(ids.clone(), due_ms);
        self.by_due.entry(due_ms).or_default().insert(ids);
    }

    pub fn forget(&mut self, ids: Range<u64>) {
        for (_, due_ms) in self.due_of.overlapping(&ids) {
            if self.by_due.get_mut(due_ms).is_some_and(|due| (due.remove(ids.clone()), due.is_empty()).1) {
                self.by_due.remove(due_ms);
            }
        }
        self.due_of.remove(ids.clone());
        self.lapsed.remove(ids);
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.by_due.keys().next().copied()
    }

    /// Returns those that have lapsed since the last call.
    pub fn lapse(&mut self, clock_ms: u64) -> Vec<Range<u64>> {
        let due: Vec<_> = self.by_due.extract_if(..=clock_ms, |_, _| true).flat_map(|(_, ids)| ids).collect();
        for ids in &due {
            self.due_of.remove(ids.clone());
            self.lapsed.insert(ids.clone());
        }
        due
    }
}
