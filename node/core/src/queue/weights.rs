//! The sizes of messages' bodies, for a queue with `max_ready_bytes`: exact for thousands, and close for more.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

const EXACT: usize = 4096;
const MARKS_MAX: usize = 4 * EXACT;

/// Each mark is an id, and the bytes of all bodies before it. Those between two marks count as equal.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Weights(VecDeque<(u64, u64)>);

impl Weights {
    /// For messages of which only the sum is known.
    pub fn new(ids: Range<u64>, bytes: u64) -> Weights {
        Weights([(ids.start, 0), (ids.end, bytes)].into())
    }

    /// Adds the next message. Returns whether earlier ones weigh differently now.
    pub fn note(&mut self, bytes: u64) -> bool {
        let (Some(&(_, first)), Some(&(id, before))) = (self.0.front(), self.0.back()) else { return false };
        self.0.push_back((id + 1, before + bytes));
        if self.0.len() < MARKS_MAX {
            return false;
        }
        let (step, mut next) = ((before - first) / EXACT as u64 + 1, 0);
        self.0.retain(|&(its_id, its_bytes)| {
            let stays = its_bytes >= next || its_id + EXACT as u64 > id;
            next = if stays { its_bytes + step } else { next };
            stays
        });
        true
    }

    pub fn forget_below(&mut self, floor: u64) {
        while self.0.get(1).is_some_and(|&(id, _)| id <= floor) {
            self.0.pop_front();
        }
    }

    fn before(&self, id: u64) -> u64 {
        let next = self.0.partition_point(|&(its_id, _)| its_id <= id);
        match (next.checked_sub(1).map(|last| self.0[last]), self.0.get(next)) {
            (Some((from, low)), Some(&(to, high))) => {
                low + (u128::from(high - low) * u128::from(id - from) / u128::from(to - from)) as u64
            }
            (last, _) => last.map_or(0, |(_, bytes)| bytes),
        }
    }

    pub fn of(&self, ids: Range<u64>) -> u64 {
        self.before(ids.end) - self.before(ids.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_backlog_takes_bounded_room_and_weighs_nearly_right() {
        let (mut weights, size) = (Weights::new(0..0, 0), |id: u64| id * 7919 % 1000 + id / 500);
        (0..500_000).for_each(|id| _ = weights.note(size(id)));
        assert!(weights.0.len() < MARKS_MAX);
        assert_eq!(weights.of(499_000..499_001), size(499_000));
        for ids in [0..500_000, 1234..250_000, 400_001..499_999] {
            let exact: u64 = ids.clone().map(size).sum();
            assert!(weights.of(ids).abs_diff(exact) < exact / 1000);
        }
    }
}
