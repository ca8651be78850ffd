use std::collections::BTreeMap;

use quayside_core::packing;
use quayside_core::router::Request;
use quayside_protocol::internal::{Parcel, Range, Settle, command};
use quayside_protocol::v1::Verdict;
use rand::RngExt;

use super::publisher::{key_of, message};
use super::{Connection, Port, group_of};
use crate::Checked;
use crate::history::{Delivery, QueueHistory, Removal, require};
use crate::paths::Path;
use crate::scenario::QueueLoad;

/// The ticket of an acknowledgement of what was settled already.
const REPEATED: u64 = u64::MAX;

#[derive(Default)]
pub struct Consumer {
    pub connection: Option<Connection>,
    /// The router's number for it.
    id: u64,
    /// Each delivery's number, and its place in the history.
    held: Vec<(u64, usize)>,
    cost: u64,
    /// By ticket: the places of the deliveries that it takes off the queue.
    removing: BTreeMap<u64, Vec<usize>>,
}

impl Consumer {
    pub fn stay_subscribed(&mut self, load: &QueueLoad, port: &mut Port) {
        let group = self.connection.map(|it| it.group).or_else(|| group_of(&load.name, port.cluster));
        if port.reconnect(&mut self.connection, group) {
            *self = Consumer { connection: self.connection, ..Consumer::default() };
            if let Some(connection) = self.connection {
                port.request(connection, Request::Subscribe { prefetch: load.prefetch, sink_version: 0 });
            }
        }
    }

    /// Returns whether it held nothing before.
    pub fn note_credit(&mut self, id: u64, cost: u64) -> bool {
        self.id = id;
        self.cost += cost;
        self.cost == cost
    }

    pub fn take(
        &mut self,
        parcel: Parcel,
        load: &QueueLoad,
        history: &mut QueueHistory,
        port: &mut Port,
    ) -> Checked {
        let Parcel { number, first_id, count, earlier_deliveries, packed, .. } = parcel;
        let (consumer, before) = (self.connection.map_or(0, |connection| connection.client), self.held.len());
        port.cluster.paths.reach_if(Path::MessageRedelivered, earlier_deliveries > 0);
        for (received, number) in packing::unpack(packed).zip(number..) {
            let Some(key) = key_of(&received).filter(|&key| received == message(key, load.message_bytes))
            else {
                break;
            };
            self.held.push((number, history.deliveries.len()));
            history.deliveries.push(Delivery {
                message: key,
                consumer,
                earlier_deliveries,
                removal: Removal::NotAsked,
            });
        }
        let intact = self.held.len() - before == count as usize;
        require!("only what was published", intact, "the {count} messages from id {first_id} are garbled");
        Ok(())
    }

    pub fn settle(&mut self, load: &QueueLoad, history: &mut QueueHistory, port: &mut Port) {
        let Some(connection) = self.connection.filter(|_| self.cost > 0) else { return };
        let fussy = !port.is_ending();
        if fussy && port.cluster.chance(load.leave_percent) {
            port.close(&mut self.connection);
            return self.stay_subscribed(load, port);
        }
        port.request(connection, Request::Taken { consumer: self.id, cost: std::mem::take(&mut self.cost) });
        let mut verdicts =
            [Verdict::Ack, Verdict::Nack, Verdict::Reject].map(|verdict| (verdict, Vec::new()));
        for held in self.held.drain(..) {
            let verdict = match port.cluster.rng.random_range(0..100) {
                roll if fussy && roll < load.nack_percent => Verdict::Nack,
                roll if roll >= 100 - load.reject_percent => Verdict::Reject,
                _ => Verdict::Ack,
            };
            verdicts[verdict as usize].1.push(held);
        }
        for (verdict, held) in verdicts.into_iter().filter(|(_, held)| !held.is_empty()) {
            let runs = held.chunk_by(|a, b| a.0 + 1 == b.0);
            let numbers =
                runs.map(|run| Range { start: run[0].0, end: run[0].0 + run.len() as u64 }).collect();
            let settle = Settle { consumer: self.id, verdict: verdict.into(), numbers, ..Settle::default() };
            let ticket = held[0].0;
            let repeats = fussy && port.cluster.chance(load.leave_percent);
            let repeated = repeats.then(|| Settle { verdict: Verdict::Ack.into(), ..settle.clone() });
            for (ticket, settle) in [(ticket, settle)].into_iter().chain(repeated.map(|it| (REPEATED, it))) {
                port.request(connection, Request::one(ticket, command::Kind::Settle(settle)));
            }
            if verdict != Verdict::Nack {
                held.iter().for_each(|&(_, place)| history.deliveries[place].removal = Removal::Asked);
                self.removing.insert(ticket, held.into_iter().map(|(_, place)| place).collect());
            }
        }
    }

    pub fn answered(&mut self, ticket: u64, committed: bool, history: &mut QueueHistory) -> Checked {
        require!("nothing after its ack", ticket != REPEATED || !committed, "a delivery was settled twice");
        for place in self.removing.remove(&ticket).into_iter().flatten().filter(|_| committed) {
            history.deliveries[place].removal = Removal::Committed;
        }
        Ok(())
    }
}
