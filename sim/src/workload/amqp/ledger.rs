//! What the clients did and were told. `arrivals`, `letters`, `deliveries` and `exclusives` compare it with the logs.

use std::collections::BTreeMap;

use bytes::Bytes;
use quayside_amqp::codec::Value;
use quayside_core::packing::Message;
use quayside_core::queue::rules::cause_name;
use quayside_core::{GroupId, envelope};
use quayside_protocol::v1::Verdict;

use super::binds;
use super::line::{Content, Line};
use super::topology::{self, Address};
use crate::Checked;
use crate::cluster::{Cluster, Life};
use crate::history::{Fate, MessageKey, Violation, require};
use crate::workload::{group_of, publisher};

pub const PHANTOM: &str = "only what was published";
const KEY_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Death {
    pub queue: String,
    pub reason: String,
    pub count: u64,
}

/// A message in one queue, at one stage of its life.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Copy {
    pub queue: String,
    pub key: MessageKey,
    /// The latest first.
    pub deaths: Vec<Death>,
}

pub struct Published {
    pub address: &'static Address,
    pub fate: Fate,
    pub sent_us: u64,
    /// The exclusive queues that its node had bindings for when it was sent.
    pub listeners: Vec<String>,
    /// Once it is confirmed: each queue that must have it, and how far that queue's log had committed.
    pub due: Vec<(String, u64)>,
}

#[derive(Default)]
pub struct Handled {
    /// Whether each was marked as redelivered.
    pub deliveries: Vec<bool>,
    pub verdicts: Vec<Verdict>,
}

/// Of an exclusive queue.
pub struct Owner {
    socket: usize,
    pub life: Life,
    /// Once the client has begun to leave: how far the queue's log had committed.
    pub left: Option<u64>,
}

#[derive(Default)]
pub struct Ledger {
    pub published: BTreeMap<MessageKey, Published>,
    pub handled: BTreeMap<Copy, Handled>,
    pub owners: BTreeMap<String, Owner>,
}

pub fn body(key: MessageKey, bytes_max: usize) -> Bytes {
    let Message { properties, body } = publisher::message(key, bytes_max);
    [properties, body].concat().into()
}

pub fn key_of(bytes: &Bytes, bytes_max: usize) -> Result<MessageKey, Violation> {
    let start = Message { properties: bytes.slice(..KEY_BYTES.min(bytes.len())), body: Bytes::new() };
    let key = publisher::key_of(&start).filter(|&key| body(key, bytes_max) == bytes);
    key.ok_or_else(|| Violation { checker: PHANTOM, detail: format!("the body {bytes:?} is garbled") })
}

fn read_death(entry: &Value) -> Option<Death> {
    let Value::Table(entry) = entry else { return None };
    let text = |name| entry.get(name)?.as_str().map(String::from);
    Some(Death {
        queue: text("queue")?,
        reason: text("reason")?,
        count: entry.get("count")?.as_i64()? as u64,
    })
}

impl Copy {
    pub fn stored(queue: &str, message: &Message, bytes_max: usize) -> Result<Copy, Violation> {
        let deaths = envelope::open(&message.properties).deaths.into_iter().map(|death| Death {
            reason: cause_name(death.cause()).into(),
            queue: death.queue,
            count: death.count,
        });
        Ok(Copy { queue: queue.into(), key: key_of(&message.body, bytes_max)?, deaths: deaths.collect() })
    }

    pub fn delivered(queue: &str, content: &Content, bytes_max: usize) -> Result<Copy, Violation> {
        let deaths = match content.properties.headers.as_ref().and_then(|headers| headers.get("x-death")) {
            Some(Value::Array(entries)) => entries.iter().filter_map(read_death).collect(),
            _ => Vec::new(),
        };
        Ok(Copy { queue: queue.into(), key: key_of(&content.body, bytes_max)?, deaths })
    }
}

impl Ledger {
    pub fn listen(&mut self, queue: &str, line: &Line) {
        self.owners.entry(queue.into()).or_insert(Owner { socket: line.number, life: line.life, left: None });
    }

    pub fn left(&mut self, socket: usize, cluster: &Cluster) {
        for (name, owner) in self.owners.iter_mut().filter(|(_, it)| it.socket == socket && it.left.is_none())
        {
            let group = group_of(name, cluster);
            owner.left = Some(group.map_or(0, |group| cluster.watch.committed(group)));
        }
    }

    /// A listener declares its queue again if that has been lost.
    pub fn groups_of(exclusive: &str, cluster: &Cluster) -> impl Iterator<Item = GroupId> {
        cluster.watch.temporary.iter().filter(move |(_, name)| *name == exclusive).map(|(&group, _)| group)
    }

    pub fn bound_on(&self, node: usize, cluster: &Cluster) -> impl Iterator<Item = String> {
        let present = self.owners.iter().filter(|(_, owner)| owner.left.is_none()).map(|(name, _)| name);
        present.filter(move |name| binds::routes_to(name, &cluster.nodes[node])).cloned()
    }

    /// An exclusive queue that has begun to go may take the message along.
    pub fn confirmed(&mut self, key: MessageKey, cluster: &mut Cluster) {
        let published = self.published.get_mut(&key).expect("it was noted");
        cluster.timeline.confirmed(cluster.now_us() - published.sent_us);
        let stays = |name: &&String| {
            let owner = &self.owners[*name];
            owner.left.is_none()
                && cluster.life(owner.life.node) == Some(owner.life)
                && Ledger::groups_of(name, cluster).all(|group| !cluster.watch.catalog.is_deleted(group))
        };
        let listeners = published.listeners.iter().filter(stays).map(String::as_str);
        let committed = |name| group_of(name, cluster).map_or(0, |group| cluster.watch.committed(group));
        let queues = published.address.queues.iter().copied().chain(listeners);
        published.due = queues.map(|name| (name.to_owned(), committed(name))).collect();
        published.fate = Fate::Confirmed;
    }

    /// A delivery shows the exchange and the routing key by which the message came to its queue.
    pub fn check_address(&self, copy: &Copy, shown: (&str, &str)) -> Checked {
        let expected = match copy.deaths.first() {
            Some(last) => topology::dead_end(&last.queue),
            None => self.published.get(&copy.key).map(|it| (it.address.exchange, it.address.key)),
        };
        require!(PHANTOM, expected == Some(shown), "{copy:?} came by {shown:?}, not by {expected:?}");
        Ok(())
    }
}
