//! The messages that no consumer holds: those that are ready, and those that are delayed.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use super::Standing;
use super::rules::Rules;
use super::weights::Weights;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct History {
    pub deliveries: u32,
    /// Deliveries that failed through the message's own fault. The delivery limit counts these.
    pub failures: u32,
    /// Deliveries that ended badly while its consumer held other messages too, any of which may be to blame.
    pub suspicions: u8,
    /// Of the first parser that held the message, which may have landed it there. 0 if none has.
    pub sink_version: u32,
    /// It came back from the failed list, and so does not expire.
    pub replayed: bool,
    /// The `Cause` of a dead letter.
    pub cause: i32,
}

impl History {
    pub fn is_dead(&self) -> bool {
        self.cause != 0
    }
}

/// Messages with consecutive ids, and alike in all else.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lot {
    pub ids: Range<u64>,
    pub priority: u8,
    pub history: History,
}

impl Lot {
    pub fn count(&self) -> u64 {
        self.ids.end - self.ids.start
    }

    /// Keeps the first `count`, and returns the rest.
    pub fn split_off(&mut self, count: u64) -> Lot {
        let rest = Lot { ids: self.ids.start + count..self.ids.end, ..*self };
        self.ids.end = rest.ids.start;
        rest
    }

    /// Returns the first `count`, or as many as there are, and keeps the rest.
    pub fn take_front(&mut self, count: u64) -> Lot {
        let rest = self.split_off(count.min(self.count()));
        std::mem::replace(self, rest)
    }

    /// Takes in `next` if that follows on from this.
    pub fn absorb(&mut self, next: &Lot) -> bool {
        let follows =
            (self.ids.end, self.priority, self.history) == (next.ids.start, next.priority, next.history);
        if follows {
            self.ids.end = next.ids.end;
        }
        follows
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Waiting {
    /// By priority. No set is empty.
    ready: BTreeMap<u8, RangeSet<u64>>,
    pub ready_count: u64,
    /// By `weights`, which is empty unless the queue limits them.
    pub ready_bytes: u64,
    pub weights: Weights,
    /// Of the ready messages that have one.
    histories: RangeMap<u64, History>,
    /// By when they are due.
    delayed: BTreeMap<u64, Vec<Lot>>,
    delayed_ids: RangeSet<u64>,
    pub delayed_count: u64,
}

impl Waiting {
    pub fn make_ready(&mut self, lot: Lot) {
        self.ready_count += lot.count();
        self.ready_bytes += self.weights.of(lot.ids.clone());
        if lot.history != History::default() {
            self.histories.insert(lot.ids.clone(), lot.history);
        }
        self.ready.entry(lot.priority).or_default().insert(lot.ids);
    }

    pub fn delay(&mut self, lot: Lot, due_ms: u64) {
        self.delayed_count += lot.count();
        self.delayed_ids.insert(lot.ids.clone());
        let lots = self.delayed.entry(due_ms).or_default();
        if !lots.last_mut().is_some_and(|last| last.absorb(&lot)) {
            lots.push(lot);
        }
    }

    pub fn next_due_ms(&self) -> Option<u64> {
        self.delayed.keys().next().copied()
    }

    pub fn take_due(&mut self, clock_ms: u64) -> Vec<Lot> {
        let due: Vec<_> =
            self.delayed.extract_if(..=clock_ms, |_, _| true).flat_map(|(_, lots)| lots).collect();
        for lot in &due {
            self.delayed_count -= lot.count();
            self.delayed_ids.remove(lot.ids.clone());
        }
        due
    }

    /// The first of these ready ids, as far as they have one history.
    fn lot_at(&self, ids: Range<u64>, priority: u8) -> Lot {
        let (end, history) = match self.histories.overlapping(&ids).next() {
            Some((known, &history)) if known.start <= ids.start => (known.end, history),
            Some((known, _)) => (known.start, History::default()),
            None => (ids.end, History::default()),
        };
        Lot { ids: ids.start..ids.end.min(end), priority, history }
    }

    /// The oldest ready messages of the highest priority.
    pub fn head(&self) -> Option<Lot> {
        let (&priority, ids) = self.ready.last_key_value()?;
        Some(self.lot_at(ids.first()?.clone(), priority))
    }

    pub fn take(&mut self, lot: &Lot) {
        self.ready_count -= lot.count();
        self.ready_bytes -= self.weights.of(lot.ids.clone());
        self.histories.remove(lot.ids.clone());
        let ids = self.ready.get_mut(&lot.priority).expect("the lot is ready");
        ids.remove(lot.ids.clone());
        if ids.is_empty() {
            self.ready.remove(&lot.priority);
        }
    }

    /// Must follow a change of the weights of ready messages.
    pub fn reweigh(&mut self) {
        self.ready_bytes =
            self.ready.values().flat_map(RangeSet::iter).map(|ids| self.weights.of(ids.clone())).sum();
    }

    /// Takes messages from the head while there are too many.
    pub fn take_excess(&mut self, rules: &Rules) -> Option<Lot> {
        let overflows_without = |ids: Range<u64>| {
            rules.overflows(self.ready_count - (ids.end - ids.start), self.ready_bytes - self.weights.of(ids))
        };
        let mut lot = self.head().filter(|_| overflows_without(0..0))?;
        lot.ids.end =
            lot.ids.clone().find(|&id| !overflows_without(lot.ids.start..id)).unwrap_or(lot.ids.end);
        self.take(&lot);
        Some(lot)
    }

    /// Takes the ready messages among `ids` whose history is `wanted`.
    pub fn take_among(&mut self, ids: Range<u64>, wanted: impl Fn(History) -> bool) -> Vec<Lot> {
        let mut lots = Vec::new();
        for (&priority, ready) in &self.ready {
            for found in ready.overlapping(&ids) {
                let mut rest = found.start.max(ids.start)..found.end.min(ids.end);
                while !rest.is_empty() {
                    let lot = self.lot_at(rest.clone(), priority);
                    rest.start = lot.ids.end;
                    lots.extend(wanted(lot.history).then_some(lot));
                }
            }
        }
        lots.iter().for_each(|lot| self.take(lot));
        lots
    }

    /// `None` unless the message is ready.
    pub fn priority_of(&self, id: u64) -> Option<u8> {
        self.ready.iter().find(|(_, ids)| ids.contains(&id)).map(|(&priority, _)| priority)
    }

    pub fn standings(&self) -> impl Iterator<Item = (u64, Standing)> {
        let ready = self.ready.values().flat_map(|ids| ids.iter().cloned().flatten());
        let delayed = self.delayed.values().flatten().flat_map(|lot| lot.ids.clone());
        ready.map(|id| (id, Standing::Ready)).chain(delayed.map(|id| (id, Standing::Delayed)))
    }

    pub fn is_delayed(&self, id: u64) -> bool {
        self.delayed_ids.contains(&id)
    }
}
