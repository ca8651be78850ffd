//! A consumer that nacks, rejects, stalls, leaves, and dies of poison.

use std::collections::BTreeMap;

use quayside_core::router::{Notice, Request, add_number};
use quayside_core::{ClientId, GroupId, packing};
use quayside_protocol::internal::{Parcel, Settle, Subscribe, command::Kind};
use quayside_protocol::v1::Verdict;
use rand::RngExt;

use super::claims::Received;
use super::{Client, Shared};
use crate::history::require;
use crate::paths::Path;
use crate::workload::publisher::key_of;
use crate::workload::{Connection, Port};
use crate::{Checked, MS};

const WORK_US: u64 = 80 * MS;

#[derive(Clone, Copy)]
pub struct Held {
    pub consumer: u64,
    pub number: u64,
    pub id: u64,
    pub is_poison: bool,
}

/// Notes the messages of a delivery, and gives its credit back.
pub fn receive(
    notice: Notice,
    connection: Connection,
    held: &mut Vec<Held>,
    app: &mut Shared,
    port: &mut Port,
) -> Checked {
    let Notice::Delivered { consumer, parcels, cost, .. } = notice else { return Ok(()) };
    port.request(connection, Request::Taken { consumer, cost });
    for Parcel { number, first_id, count, packed, priority, .. } in parcels {
        let before = held.len();
        for (message, place) in packing::unpack(packed).zip(0..) {
            let roll = key_of(&message).map_or(0, |key| (key.sequence * 37 + 50) % 100);
            let (id, is_poison) = (first_id + place, roll < app.load.poison_percent.into());
            held.push(Held { consumer, number: number + place, id, is_poison });
            let received = Received { id, message, priority, at_us: port.cluster.now_us() };
            app.claims.of(connection.group).received.push(received);
        }
        let whole = held.len() - before == count as usize;
        require!("only what was published", whole, "the {count} messages from id {first_id} are garbled");
    }
    Ok(())
}

/// The commands that settle these deliveries, each with the ids that it acknowledges. Some may be left to time out.
pub fn decide(held: &[Held], group: GroupId, app: &mut Shared, port: &mut Port) -> Vec<(Settle, Vec<u64>)> {
    let (load, fussy, cluster) = (&app.load, !port.is_ending(), &mut *port.cluster);
    let mut settles: BTreeMap<Verdict, (Settle, Vec<u64>)> = BTreeMap::new();
    for &Held { consumer, number, id, is_poison } in held {
        let verdict = match () {
            _ if fussy && cluster.chance(load.stall_percent) => continue,
            _ if is_poison || (fussy && cluster.chance(load.nack_percent)) => Verdict::Nack,
            _ if cluster.chance(load.reject_percent) => Verdict::Reject,
            _ => Verdict::Ack,
        };
        let (settle, acknowledged) = settles.entry(verdict).or_insert_with(|| {
            let delays = verdict == Verdict::Nack && !load.delay.is_zero() && cluster.chance(30);
            let delay_ms = delays.then(|| cluster.rng.random_range(0..=load.delay.as_millis() as u64));
            (Settle { consumer, verdict: verdict.into(), delay_ms, ..Settle::default() }, Vec::new())
        });
        add_number(&mut settle.numbers, number);
        if verdict == Verdict::Ack {
            acknowledged.push(id);
            app.claims.of(group).acks.entry(id).or_insert(false);
        }
    }
    settles.into_values().collect()
}

#[derive(Default)]
pub struct Taker {
    connection: Option<Connection>,
    held: Vec<Held>,
    exclusive: bool,
    next_ticket: u64,
    /// By ticket: the ids that it acknowledges.
    settling: BTreeMap<u64, Vec<u64>>,
}

impl Taker {
    fn leave(&mut self, in_order: bool, port: &mut Port) {
        match (self.connection, self.held.last()) {
            // As an AMQP client that cancels, and then closes its channel.
            (Some(connection), Some(&Held { consumer, number, .. })) if port.cluster.chance(30) => {
                let keep = number + u64::from(!in_order);
                port.request(connection, Request::Withdraw { ticket: 0, keep });
                let end = if in_order { Kind::Finish(consumer) } else { Kind::Cancel(consumer) };
                port.request(connection, Request::one(0, end));
            }
            (Some(connection), _) if in_order => port.request(connection, Request::Finish),
            _ => {}
        }
        port.close(&mut self.connection);
    }
}

impl Client for Taker {
    fn turn(&mut self, app: &mut Shared, port: &mut Port) -> u64 {
        let dies = self.held.iter().any(|held| held.is_poison);
        port.cluster.paths.reach_if(Path::ConsumerPoisoned, dies && self.held.len() > 1);
        let (load, fussy) = (&app.load, !port.is_ending());
        // Those that it keeps out would ask for ever.
        let gives_way = self.exclusive && !fussy;
        if dies || gives_way || (!self.held.is_empty() && fussy && port.cluster.chance(load.leave_percent)) {
            self.leave(!dies && port.cluster.chance(50), port);
        }
        if port.follow(&mut self.connection, app.group(port.cluster)) {
            let exclusive = fussy && port.cluster.chance(load.exclusive_percent);
            *self = Taker { connection: self.connection, exclusive, ..Taker::default() };
            if let Some(connection) = self.connection {
                let priority = port.cluster.rng.random_range(0..load.priorities.min(3)) as i32;
                let subscribe =
                    Subscribe { prefetch: load.prefetch, exclusive, priority, ..Subscribe::default() };
                port.request(connection, Request::SubscribeAs(subscribe));
            }
        } else if let Some(connection) =
            self.connection.filter(|_| fussy && port.cluster.chance(load.leave_percent))
        {
            let count = port.cluster.rng.random_range(1..=load.prefetch);
            port.request(connection, Request::Prefetch { count });
        }
        if let Some(connection) = self.connection {
            for (settle, acknowledged) in decide(&std::mem::take(&mut self.held), connection.group, app, port)
            {
                self.next_ticket += 1;
                self.settling.insert(self.next_ticket, acknowledged);
                port.request(connection, Request::one(self.next_ticket, Kind::Settle(settle)));
            }
        }
        port.cluster.about(WORK_US)
    }

    fn owns(&self, client: ClientId) -> bool {
        self.connection.is_some_and(|it| it.client == client)
    }

    fn notice(&mut self, notice: Notice, app: &mut Shared, port: &mut Port) -> Checked {
        let Some(connection) = self.connection else { return Ok(()) };
        match notice {
            Notice::Done { ticket, result } => {
                let committed = self.settling.remove(&ticket).filter(|_| result.is_ok());
                app.claims
                    .of(connection.group)
                    .acks
                    .extend(committed.into_iter().flatten().map(|id| (id, true)));
            }
            Notice::Ended { .. } => port.close(&mut self.connection),
            notice => receive(notice, connection, &mut self.held, app, port)?,
        }
        Ok(())
    }
}
