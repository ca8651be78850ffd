//! When messages were published, closely enough for their TTL and in bounded room.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A message may count as younger than it is by this share of its age, never as older.
const PRECISION: u64 = 64;
const MARKS_MAX: usize = 4096;

/// It is kept without a TTL too, so that one which is set later reaches the messages that are there.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ages {
    marks: VecDeque<Mark>,
    /// Each message below this id is past its TTL.
    pub expired_below: u64,
}

/// The messages before `end_id` that no earlier mark has were published between these times.
#[derive(Serialize, Deserialize)]
struct Mark {
    end_id: u64,
    first_ms: u64,
    last_ms: u64,
}

impl Ages {
    pub fn note(&mut self, end_id: u64, clock_ms: u64) {
        match self.marks.back_mut() {
            Some(last) if last.last_ms == clock_ms => last.end_id = end_id,
            _ => self.marks.push_back(Mark { end_id, first_ms: clock_ms, last_ms: clock_ms }),
        }
        if self.marks.len() < MARKS_MAX {
            return;
        }
        let mut marks = Vec::from(std::mem::take(&mut self.marks));
        marks.dedup_by(|newer, older| {
            let is_close = newer.last_ms - older.first_ms <= (clock_ms - newer.last_ms) / PRECISION;
            if is_close {
                (older.end_id, older.last_ms) = (newer.end_id, newer.last_ms);
            }
            is_close
        });
        self.marks = marks.into();
    }

    pub fn forget_below(&mut self, floor: u64) {
        while self.marks.pop_front_if(|mark| mark.end_id <= floor).is_some() {}
    }

    fn first_unexpired(&self) -> usize {
        self.marks.partition_point(|mark| mark.end_id <= self.expired_below)
    }

    pub fn next_expiry_ms(&self, ttl_ms: u64) -> Option<u64> {
        let due_ms =
            self.marks.get(self.first_unexpired()).filter(|_| ttl_ms > 0)?.last_ms.saturating_add(ttl_ms);
        Some(super::rules::coarsen(due_ms, ttl_ms))
    }

    /// Returns the ids that have passed their TTL since the last call.
    pub fn expire(&mut self, ttl_ms: u64, clock_ms: u64) -> Range<u64> {
        let from = self.expired_below;
        if self.next_expiry_ms(ttl_ms).is_some_and(|due_ms| due_ms <= clock_ms) {
            let expired = self.marks.partition_point(|mark| mark.last_ms.saturating_add(ttl_ms) <= clock_ms);
            self.expired_below = self.marks[expired - 1].end_id;
        }
        from..self.expired_below
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_backlog_takes_bounded_room_and_expires_never_early_and_barely_late() {
        let mut ages = Ages::default();
        // Message n is published at time 3n.
        (0..1_000_000).for_each(|id| ages.note(id + 1, 3 * id));
        assert!(ages.marks.len() < MARKS_MAX);
        for ttl_ms in [2_000_000, 300_000, 9000, 30] {
            let youngest_expired_ms = 3_000_000 - 3 * (ages.expire(ttl_ms, 3_000_000).end - 1);
            assert!(
                (ttl_ms..=ttl_ms + ttl_ms / 50 + 3).contains(&youngest_expired_ms),
                "{ttl_ms}: {youngest_expired_ms}"
            );
        }
    }
}
