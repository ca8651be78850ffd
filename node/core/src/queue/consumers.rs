//! Which messages wait, and which consumer holds each of the others.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use rangemap::{RangeMap, RangeSet};
use serde::{Deserialize, Serialize};

use crate::StoreId;

/// A consumer's node, and its id there.
pub(super) type ConsumerKey = (StoreId, u64);

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct History {
    pub deliveries: u32,
    /// Of the first parser that held the message, which may have landed it there. 0 if none has.
    pub sink_version: u32,
}

/// Messages with consecutive ids, under consecutive delivery numbers.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Held {
    pub ids: Range<u64>,
    pub history: History,
}

impl Held {
    fn count(&self) -> u64 {
        self.ids.end - self.ids.start
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Consumer {
    prefetch: u64,
    /// 0 unless it is a parser.
    pub sink_version: u32,
    next_number: u64,
    /// By first delivery number.
    held: BTreeMap<u64, Held>,
    held_count: u64,
}

impl Consumer {
    /// The first held messages from this delivery number on, and the number of the first of them.
    pub fn held_from(&self, number: u64) -> Option<(u64, Held)> {
        if let Some((&first, held)) = self.held.range(..=number).next_back()
            && number < first + held.count()
        {
            return Some((number, Held { ids: held.ids.start + (number - first)..held.ids.end, ..*held }));
        }
        self.held.range(number..).next().map(|(&first, held)| (first, held.clone()))
    }

    fn split_at(&mut self, number: u64) {
        if let Some((&first, held)) = self.held.range_mut(..number).next_back()
            && number < first + held.count()
        {
            let rest = Held { ids: held.ids.start + (number - first)..held.ids.end, ..*held };
            held.ids.end = rest.ids.start;
            self.held.insert(number, rest);
        }
    }

    fn room(&self) -> u64 {
        self.prefetch - self.held_count
    }

    fn hold(&mut self, ids: Range<u64>, mut history: History) {
        if history.sink_version == 0 {
            history.sink_version = self.sink_version;
        }
        let held = Held { ids, history };
        let number = self.next_number;
        self.next_number += held.count();
        self.held_count += held.count();
        match self.held.iter_mut().next_back() {
            Some((first, last))
                if (first + last.count(), last.ids.end) == (number, held.ids.start)
                    && last.history == history =>
            {
                last.ids.end = held.ids.end;
            }
            _ => drop(self.held.insert(number, held)),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Consumers {
    ready: RangeSet<u64>,
    pub ready_count: u64,
    /// Of ready messages that were held before.
    histories: RangeMap<u64, History>,
    pub all: BTreeMap<ConsumerKey, Consumer>,
    last_served: ConsumerKey,
}

impl Consumers {
    pub fn make_ready(&mut self, ids: Range<u64>) {
        self.ready_count += ids.end - ids.start;
        self.ready.insert(ids);
    }

    pub fn held_count(&self) -> u64 {
        self.all.values().map(|consumer| consumer.held_count).sum()
    }

    pub fn subscribe(&mut self, key: ConsumerKey, prefetch: u32, sink_version: u32) {
        self.all.entry(key).or_insert(Consumer {
            prefetch: prefetch.into(),
            sink_version,
            ..Consumer::default()
        });
    }

    /// Takes from a consumer what it holds of these delivery numbers.
    pub fn release(&mut self, key: ConsumerKey, numbers: Range<u64>) -> Vec<Held> {
        let Some(consumer) = self.all.get_mut(&key).filter(|_| !numbers.is_empty()) else {
            return Vec::new();
        };
        consumer.split_at(numbers.start);
        consumer.split_at(numbers.end);
        let released: Vec<_> = consumer.held.extract_if(numbers, |_, _| true).map(|(_, held)| held).collect();
        consumer.held_count -= released.iter().map(Held::count).sum::<u64>();
        released
    }

    pub fn requeue(&mut self, Held { ids, mut history }: Held) {
        // A parser gives a batch back because of an outage or a move, never because of the batch.
        history.deliveries = history.deliveries.saturating_add(u32::from(history.sink_version == 0));
        self.histories.insert(ids.clone(), history);
        self.make_ready(ids);
    }

    pub fn cancel(&mut self, ends: impl Fn(ConsumerKey, &Consumer) -> bool) {
        let ended: Vec<_> = self.all.extract_if(.., |&key, consumer| ends(key, consumer)).collect();
        for held in ended.into_iter().flat_map(|(_, consumer)| consumer.held.into_values()) {
            self.requeue(held);
        }
    }

    /// Shares the oldest ready messages evenly among the consumers that have room, who take turns to go first.
    pub fn check_out(&mut self) {
        while self.ready_count > 0 {
            let after = self.all.range((Bound::Excluded(self.last_served), Bound::Unbounded));
            let in_turn = after.chain(self.all.range(..=self.last_served));
            let takers = in_turn.filter(|(_, consumer)| consumer.room() > 0).map(|(&key, _)| key);
            let takers: Vec<_> = takers.take(self.ready_count as usize).collect();
            let Some(share) = self.ready_count.checked_div(takers.len() as u64) else { return };
            for key in takers {
                self.give(key, share);
                self.last_served = key;
            }
        }
    }

    fn give(&mut self, key: ConsumerKey, share: u64) {
        let consumer = self.all.get_mut(&key).expect("takers are consumers");
        let mut wanted = share.min(consumer.room());
        while let Some(ready) = self.ready.first().filter(|_| wanted > 0) {
            let mut ids = ready.start..ready.end.min(ready.start + wanted);
            let (end, history) = match self.histories.first_range_value() {
                Some((known, &history)) if known.start <= ids.start => (known.end, history),
                Some((known, _)) => (known.start, History::default()),
                None => (u64::MAX, History::default()),
            };
            ids.end = ids.end.min(end);
            wanted -= ids.end - ids.start;
            self.ready_count -= ids.end - ids.start;
            self.ready.remove(ids.clone());
            self.histories.remove(ids.clone());
            consumer.hold(ids, history);
        }
    }
}
