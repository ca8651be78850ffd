//! Which consumer's delivery each unacknowledged tag of a channel stands for.

use std::collections::{BTreeMap, BTreeSet};

use quayside_core::GroupId;

/// A queue, and a consumer's id there.
pub(super) type Holder = (GroupId, u64);

/// Consecutive tags for consecutive deliveries.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first_tag: u64,
    pub count: u64,
    pub holder: Holder,
    pub first_number: u64,
}

impl Run {
    fn take_front(&mut self, count: u64) -> Run {
        let front = Run { count, ..*self };
        (self.first_tag, self.first_number) = (self.first_tag + count, self.first_number + count);
        self.count -= count;
        front
    }
}

#[derive(Default)]
pub(super) struct Unacked {
    /// By last tag, so that acknowledging in order moves no run.
    runs: BTreeMap<u64, Run>,
    pub last_tag: u64,
    pub count: u64,
}

impl Unacked {
    pub fn add(&mut self, run: Run) {
        if run.count > 0 {
            self.count += run.count;
            self.runs.insert(run.first_tag + run.count - 1, run);
        }
    }

    /// Takes one tag or, with `multiple`, all up to it. Returns false if that tag is not unacknowledged.
    pub fn take(&mut self, tag: u64, multiple: bool, mut taken: impl FnMut(Run)) -> bool {
        let Some((&last, run)) = self.runs.range_mut(tag..).next().filter(|(_, run)| run.first_tag <= tag)
        else {
            return false;
        };
        let (before, it) = (run.take_front(tag - run.first_tag), run.take_front(1));
        if tag == last {
            self.runs.remove(&last);
        }
        self.count -= before.count + 1;
        self.add(before);
        while let Some(earlier) = self.runs.first_entry().filter(|earlier| multiple && *earlier.key() < tag) {
            self.count -= earlier.get().count;
            taken(earlier.remove());
        }
        taken(it);
        true
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Run> + use<> {
        self.count = 0;
        std::mem::take(&mut self.runs).into_values()
    }

    pub fn take_holders(&mut self) -> BTreeSet<Holder> {
        self.take_all().map(|run| run.holder).collect()
    }
}
