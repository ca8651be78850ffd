//! Which consumer holds each checked-out message, and who gets the next.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use quayside_protocol::internal::Subscribe;
use serde::{Deserialize, Serialize};

use super::Standing;
use super::rules::{Rules, coarsen};
use super::waiting::{Lot, Waiting};
use crate::StoreId;

/// A message under suspicion this often is delivered alone from then on, so that the next failure has one cause.
const SUSPICIONS_MAX: u8 = 3;

/// A consumer may never have received what timed out, as after an outage, and then has nothing to settle.
const PAUSE_MAX_MS: u64 = 5000;

/// A consumer's node, and its id there.
pub(super) type ConsumerKey = (StoreId, u64);

#[derive(Serialize, Deserialize)]
struct Held {
    lot: Lot,
    since_ms: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Consumer {
    prefetch: u64,
    /// 0 unless it is a parser.
    pub sink_version: u32,
    is_get: bool,
    forwards: bool,
    exclusive: bool,
    priority: i32,
    /// Of a lease: it ends as a consumer would.
    bound: bool,
    /// Its place in the order of subscribing.
    rank: u64,
    next_number: u64,
    /// By first delivery number.
    held: BTreeMap<u64, Held>,
    pub held_count: u64,
    holds_suspect: bool,
    /// It let an ack timeout pass, so it gets nothing until it settles something or its pause ends.
    paused: bool,
    /// Its place in `Consumers::watched`.
    watched_ms: Option<u64>,
}

impl Consumer {
    /// Gets and forwarders do not count.
    fn is_real(&self) -> bool {
        !self.is_get && !self.forwards
    }

    /// The first held messages from this delivery number on, and the number of the first of them.
    pub fn held_from(&self, number: u64) -> Option<(u64, Lot)> {
        if let Some((&first, held)) = self.held.range(..=number).next_back()
            && number < first + held.lot.count()
        {
            return Some((number, held.lot.clone().split_off(number - first)));
        }
        self.held.range(number..).next().map(|(&first, held)| (first, held.lot.clone()))
    }

    fn split_at(&mut self, number: u64) {
        if let Some((&first, held)) = self.held.range_mut(..number).next_back()
            && number < first + held.lot.count()
        {
            let rest = Held { lot: held.lot.split_off(number - first), since_ms: held.since_ms };
            self.held.insert(number, rest);
        }
    }

    /// How many it can take of messages that are suspects, or are not.
    fn room(&self, suspect: bool) -> u64 {
        match self.prefetch.saturating_sub(self.held_count) {
            _ if self.paused || (self.held_count > 0 && (suspect || self.holds_suspect)) => 0,
            room if suspect => room.min(1),
            room => room,
        }
    }

    fn hold(&mut self, mut lot: Lot, since_ms: u64) {
        if lot.history.sink_version == 0 {
            lot.history.sink_version = self.sink_version;
        }
        let number = self.next_number;
        self.next_number += lot.count();
        self.held_count += lot.count();
        let last = self.held.iter_mut().next_back();
        let last =
            last.filter(|(first, last)| **first + last.lot.count() == number && last.since_ms == since_ms);
        if !last.is_some_and(|(_, last)| last.lot.absorb(&lot)) {
            self.held.insert(number, Held { lot, since_ms });
        }
    }
}

pub(super) struct Ended {
    pub lots: Vec<Lot>,
    /// An application had them in hand.
    pub was_working: bool,
    pub was_real: bool,
}

fn is_suspect(lot: &Lot, rules: &Rules) -> bool {
    rules.delivery_limit > 0 && lot.history.suspicions >= SUSPICIONS_MAX
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Consumers {
    pub all: BTreeMap<ConsumerKey, Consumer>,
    /// What detached consumers still hold. Unless they are bound, they belong to no session.
    leases: BTreeMap<ConsumerKey, Consumer>,
    pub held_count: u64,
    /// Those that may time out, by a time no later than that of their oldest delivery.
    watched: BTreeSet<(u64, ConsumerKey)>,
    /// When the pauses end of those that hold nothing more.
    pauses: BTreeSet<(u64, ConsumerKey)>,
    subscriptions: u64,
    last_served: ConsumerKey,
}

impl Consumers {
    pub fn count(&self) -> u64 {
        self.all.values().filter(|consumer| consumer.is_real()).count() as u64
    }

    /// How many dead letters the forwarders hold. `None` if there is no forwarder.
    pub fn forwarding(&self) -> Option<u64> {
        self.all.values().filter(|consumer| consumer.forwards).map(|it| it.held_count).reduce(|a, b| a + b)
    }

    pub fn has_room_for(&self, new: &Subscribe) -> bool {
        new.is_get
            || new.forwards
            || !self.all.values().any(|it| it.is_real() && (it.exclusive || new.exclusive))
    }

    pub fn standings(&self) -> impl Iterator<Item = (u64, Standing)> {
        self.all.iter().chain(&self.leases).flat_map(|(&key, consumer)| {
            let numbered = consumer.held.iter().flat_map(|(&first, held)| held.lot.ids.clone().zip(first..));
            numbered.map(move |(id, number)| (id, Standing::Held(key, number)))
        })
    }

    fn get_mut(&mut self, key: ConsumerKey) -> Option<&mut Consumer> {
        self.all.get_mut(&key).or_else(|| self.leases.get_mut(&key))
    }

    pub fn subscribe(&mut self, store: StoreId, subscribe: Subscribe) {
        let Subscribe { consumer: id, prefetch, sink_version, is_get, forwards, exclusive, priority } =
            subscribe;
        self.subscriptions += 1;
        let (prefetch, rank) = (prefetch.into(), self.subscriptions);
        self.all.entry((store, id)).or_insert(Consumer {
            prefetch,
            sink_version,
            is_get,
            forwards,
            exclusive,
            priority,
            rank,
            ..Consumer::default()
        });
    }

    /// Returns the number of its deliveries.
    pub fn set_prefetch(&mut self, key: ConsumerKey, prefetch: u32) -> Option<u64> {
        let consumer = self.all.get_mut(&key)?;
        consumer.prefetch = prefetch.into();
        Some(consumer.next_number)
    }

    /// Makes a lease of its first `keep` deliveries, and returns the others, and whether it was a real consumer.
    pub fn detach(&mut self, key: ConsumerKey, keep: u64, bound: bool) -> Option<(Vec<Lot>, bool)> {
        let consumer = self.all.remove(&key)?;
        let is_real = consumer.is_real();
        self.leases.insert(key, Consumer { bound, ..consumer });
        Some((self.release(key, keep..u64::MAX), is_real))
    }

    /// Takes from a consumer what it holds of these delivery numbers.
    pub fn release(&mut self, key: ConsumerKey, numbers: Range<u64>) -> Vec<Lot> {
        let Some(consumer) = self.get_mut(key).filter(|_| !numbers.is_empty()) else { return Vec::new() };
        consumer.split_at(numbers.start);
        consumer.split_at(numbers.end);
        let released: Vec<_> =
            consumer.held.extract_if(numbers, |_, _| true).map(|(_, held)| held.lot).collect();
        let count: u64 = released.iter().map(Lot::count).sum();
        consumer.held_count -= count;
        consumer.paused = false;
        if consumer.held_count == 0 {
            self.watch(key, None);
            self.leases.remove(&key);
        }
        self.held_count -= count;
        released
    }

    /// Ends those with keys in the range that match, and such bound leases.
    pub fn end(&mut self, keys: Range<ConsumerKey>, ends: impl Fn(&Consumer) -> bool) -> Vec<Ended> {
        let leases = self.leases.range(keys.clone()).filter(|(_, lease)| lease.bound);
        let ending = self.all.range(keys).chain(leases).filter(|(_, consumer)| ends(consumer));
        let ending: Vec<_> = ending.map(|(&key, it)| (key, it.bound || it.is_real())).collect();
        let end = |(key, was_working)| Ended {
            lots: self.release(key, 0..u64::MAX),
            was_working,
            was_real: self.all.remove(&key).is_some_and(|it| it.is_real()),
        };
        ending.into_iter().map(end).collect()
    }

    fn watch(&mut self, key: ConsumerKey, since_ms: Option<u64>) {
        let Some(consumer) = self.get_mut(key) else { return };
        if let Some(before_ms) = std::mem::replace(&mut consumer.watched_ms, since_ms) {
            self.watched.remove(&(before_ms, key));
        }
        self.watched.extend(since_ms.map(|since_ms| (since_ms, key)));
    }

    pub fn next_resume_ms(&self) -> Option<u64> {
        self.pauses.first().map(|&(until_ms, _)| until_ms)
    }

    pub fn resume(&mut self, clock_ms: u64) {
        for (_, key) in self.pauses.extract_if(..(clock_ms + 1, (0, 0)), |_| true) {
            if let Some(consumer) = self.all.get_mut(&key).filter(|consumer| consumer.held_count == 0) {
                consumer.paused = false;
            }
        }
    }

    pub fn next_timeout_ms(&self, rules: &Rules) -> Option<u64> {
        self.watched.first().map(|(since_ms, _)| since_ms.saturating_add(rules.ack_timeout_ms))
    }

    /// Takes one consumer's overdue messages, and says whether that was one message which it held alone.
    pub fn take_overdue(&mut self, rules: &Rules, clock_ms: u64) -> Option<(Vec<Lot>, bool)> {
        self.next_timeout_ms(rules).filter(|&due_ms| due_ms <= clock_ms)?;
        let &(_, key) = self.watched.first()?;
        let consumer = self.get_mut(key).expect("only consumers are watched");
        let is_timely = |held: &Held| held.since_ms.saturating_add(rules.ack_timeout_ms) > clock_ms;
        let timely = consumer
            .held
            .iter()
            .find(|(_, held)| is_timely(held))
            .map(|(&number, held)| (number, held.since_ms));
        // One that is paused has held others, which timed out before.
        let alone = consumer.held_count == 1 && !consumer.paused;
        let overdue = self.release(key, 0..timely.map_or(u64::MAX, |(number, _)| number));
        if let Some(consumer) = self.get_mut(key) {
            consumer.paused = !overdue.is_empty();
            self.watch(key, timely.map(|(_, since_ms)| since_ms));
            if timely.is_none() {
                self.pauses.insert((clock_ms + rules.ack_timeout_ms.min(PAUSE_MAX_MS), key));
            }
        }
        Some((overdue, alone))
    }

    /// Shares the ready messages evenly among the consumers that have room, who take turns to go first.
    pub fn check_out(&mut self, waiting: &mut Waiting, rules: &Rules, clock_ms: u64) {
        while !self.all.is_empty()
            && let Some(head) = waiting.head()
        {
            let after = self.all.range((Bound::Excluded(self.last_served), Bound::Unbounded));
            let in_turn = after.chain(self.all.range(..=self.last_served));
            let wanted = in_turn.filter(|(_, it)| it.forwards == head.history.is_dead());
            let seniority = |it: &Consumer| (it.is_get, it.rank);
            let is_single = rules.single_active_consumer || head.history.is_dead();
            let active = is_single.then(|| wanted.clone().map(|(_, it)| seniority(it)).min());
            let takers = wanted.filter(|(_, it)| active.is_none_or(|active| active == Some(seniority(it))));
            let takers = takers.filter(|(_, it)| it.room(is_suspect(&head, rules)) > 0);
            let highest = takers.clone().map(|(_, it)| it.priority).max();
            let takers = takers.filter(|(_, it)| Some(it.priority) == highest).map(|(&key, _)| key);
            let takers: Vec<_> = takers.take(waiting.ready_count as usize).collect();
            let Some(share) = waiting.ready_count.checked_div(takers.len() as u64) else { return };
            for key in takers {
                self.give(key, share, waiting, rules, coarsen(clock_ms, rules.ack_timeout_ms));
                self.last_served = key;
            }
        }
    }

    fn give(
        &mut self,
        key: ConsumerKey,
        mut share: u64,
        waiting: &mut Waiting,
        rules: &Rules,
        since_ms: u64,
    ) {
        let consumer = self.all.get_mut(&key).expect("takers are consumers");
        while let Some(mut lot) = waiting.head()
            && let count @ 1.. = share.min(lot.count()).min(consumer.room(is_suspect(&lot, rules)))
        {
            lot.split_off(count);
            waiting.take(&lot);
            share -= count;
            self.held_count += count;
            consumer.holds_suspect = is_suspect(&lot, rules);
            consumer.hold(lot, since_ms);
        }
        // A parser may wait for its database as long as it takes, and a forwarder for its targets.
        let may_wait = consumer.sink_version > 0 || consumer.forwards;
        if consumer.held_count > 0 && consumer.watched_ms.is_none() && !may_wait {
            self.watch(key, Some(since_ms));
        }
    }
}
