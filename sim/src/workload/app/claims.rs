//! What the clients were told agrees with the queue's log.

use std::collections::{BTreeMap, BTreeSet};

use quayside_core::GroupId;
use quayside_core::packing::{self, Message};
use quayside_protocol::internal::Glimpse;

use crate::checkers::trail::{End, Taken, Trail};
use crate::cluster::Cluster;
use crate::history::{Fate, MessageKey, require};
use crate::scenario::Kind;
use crate::workload::publisher::key_of;
use crate::{Checked, MS, Scenario};

/// Each leader rounds its clocks to milliseconds.
const ROUNDING_US: u64 = 20 * MS;

pub struct Published {
    pub fate: Fate,
    pub keyed: bool,
    pub sent_us: u64,
    pub delay_ms: u64,
}

pub struct Received {
    pub id: u64,
    pub message: Message,
    pub priority: u32,
    pub at_us: u64,
}

#[derive(Default)]
pub struct OfQueue {
    pub published: BTreeMap<MessageKey, Published>,
    pub received: Vec<Received>,
    pub glimpses: Vec<Glimpse>,
    /// By id: whether an acknowledgement that was sent is known to have committed.
    pub acks: BTreeMap<u64, bool>,
}

pub struct Claims {
    queues: BTreeMap<GroupId, OfQueue>,
    /// How fast the log's clock can run. `None` if wall clocks jump, as a new leader then takes that for time.
    clock_percent_max: Option<u64>,
}

impl Claims {
    pub fn new(scenario: &Scenario) -> Claims {
        let faults = || scenario.faults.iter();
        let jumps = faults().any(|fault| matches!(fault.kind, Kind::ClockAhead | Kind::ClockBack));
        let skews = faults().filter(|fault| fault.kind == Kind::ClockSkew).flat_map(|fault| fault.percent);
        Claims {
            queues: BTreeMap::new(),
            clock_percent_max: (!jumps).then(|| skews.fold(100, u32::max).into()),
        }
    }

    pub fn of(&mut self, group: GroupId) -> &mut OfQueue {
        self.queues.entry(group).or_default()
    }

    /// Whether the queue confirmed anything that was sent at this time or later.
    pub fn has_confirmed(&self, group: GroupId, since_us: u64) -> bool {
        let mut published = self.queues.get(&group).into_iter().flat_map(|it| it.published.values());
        published.any(|it| it.fate == Fate::Confirmed && it.sent_us >= since_us)
    }

    pub fn check(&self, group: GroupId, trail: &Trail, cluster: &Cluster) -> Checked {
        let none = OfQueue::default();
        let claims = self.queues.get(&group).unwrap_or(&none);
        // It has lost the end of its log, as a lone transient replica may.
        let forgot = cluster.watch.forgetful.contains(&group);
        claims.check_published(trail, forgot)?;
        let posted = || cluster.endpoints.successes.iter().filter(|(its, ..)| *its == group);
        let seen = claims.received.iter().map(|it| (it.id, &it.message, Some(it.priority)));
        for (id, message, priority) in seen.chain(posted().map(|(_, id, message)| (*id, message, None))) {
            let intact = trail.taken.get(id as usize).map_or(forgot, |taken| {
                taken.message == *message && priority.is_none_or(|priority| priority == taken.priority)
            });
            require!("only what was published", intact, "message {id} of group {group} arrived as another");
        }
        for glimpse in &claims.glimpses {
            let intact =
                trail.taken.get(glimpse.id as usize).map_or(forgot, |taken| shows(glimpse, taken, forgot));
            require!("only what was published", intact, "browsing shows {glimpse:?}");
        }
        let succeeded: BTreeSet<_> = posted().map(|(_, id, _)| *id).collect();
        for (taken, id) in trail.taken.iter().zip(0..) {
            let (acknowledged, ack) = (taken.end == Some(End::Acknowledged), claims.acks.get(&id));
            let asked = ack.is_some() || succeeded.contains(&id);
            require!("nothing confirmed is lost", asked || !acknowledged, "nobody acknowledged message {id}");
            // Its dead-letter exchange leads nowhere.
            require!(
                "nothing confirmed is lost",
                taken.end != Some(End::Forwarded),
                "dead letter {id} has gone"
            );
            let undone = ack == Some(&true) && !acknowledged && !forgot;
            require!("nothing after its ack", !undone, "message {id} outlived its acknowledgement");
        }
        self.clock_percent_max.map_or(Ok(()), |percent| claims.check_delays(percent, trail))
    }
}

fn shows(glimpse: &Glimpse, Taken { message, priority, states, .. }: &Taken, forgot: bool) -> bool {
    let is_right = (forgot || states.contains(&&*glimpse.state))
        && (glimpse.state != "ready" || glimpse.priority == *priority);
    is_right
        && packing::unpack_start(glimpse.packed.clone()).is_some_and(|(start, body_bytes)| {
            start.properties == message.properties
                && message.body.starts_with(&start.body)
                && body_bytes == message.body.len() as u64
        })
}

impl OfQueue {
    fn check_published(&self, trail: &Trail, forgot: bool) -> Checked {
        let (mut taken_in, mut last) = (BTreeSet::<&MessageKey>::new(), BTreeMap::new());
        for (taken, id) in trail.taken.iter().zip(0u64..) {
            let known = key_of(&taken.message).and_then(|key| self.published.get_key_value(&key));
            let known = known.filter(|(_, published)| published.fate != Fate::Refused || taken.refused);
            require!("only what was published", known.is_some(), "message {id} was refused, or never sent");
            let Some((key, published)) = known else { continue };
            taken_in.extend((!taken.refused).then_some(key));
            // A keyed message is sent again, and `trail::duplicates` judges what comes of that.
            let in_order = published.keyed || last.insert(key.publisher, key.sequence) < Some(key.sequence);
            require!("order per publisher", in_order, "{key} was taken in twice, or late");
        }
        for (key, _) in self.published.iter().filter(|(_, published)| published.fate == Fate::Confirmed) {
            require!(
                "nothing confirmed is lost",
                forgot || taken_in.contains(key),
                "{key} is not in the log"
            );
        }
        Ok(())
    }

    /// In true time, which shows that the log's clock does not run ahead of the nodes'.
    fn check_delays(&self, clock_percent: u64, trail: &Trail) -> Checked {
        for Received { id, message, at_us, .. } in &self.received {
            let Some(published) = key_of(message).and_then(|key| self.published.get(&key)) else { continue };
            // It died without waiting, and came back from the failed list.
            if trail.taken.get(*id as usize).is_some_and(|taken| taken.refused) {
                continue;
            }
            let waited_us = (at_us - published.sent_us) * clock_percent / 100;
            let early = waited_us + ROUNDING_US < published.delay_ms * MS;
            require!(
                "delays are kept",
                !early,
                "message {id} came after {waited_us} µs of {} ms",
                published.delay_ms
            );
        }
        Ok(())
    }
}
