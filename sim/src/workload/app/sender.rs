//! Publishes with priorities, delays and keys. A keyed message is sent again through any node until it is answered.

use std::collections::BTreeMap;

use quayside_core::router::{Notice, Request};
use quayside_core::{ClientId, packing};
use quayside_protocol::internal::{Command, Publish, Reason, command::Kind};
use rand::RngExt;

use super::claims::Published;
use super::{Client, Shared};
use crate::cluster::Cluster;
use crate::history::{Fate, MessageKey, require};
use crate::paths::Path;
use crate::workload::publisher::{draw_ttl_ms, message};
use crate::workload::{Connection, Port};
use crate::{Checked, SECOND};

const UNANSWERED_MAX: usize = 32;

#[derive(Default)]
pub struct Sender {
    connection: Option<Connection>,
    next_sequence: u64,
    next_ticket: u64,
    unanswered: BTreeMap<u64, Sent>,
}

#[derive(Clone)]
struct Sent {
    keys: Vec<MessageKey>,
    commands: Vec<Command>,
    keyed: bool,
    at_us: u64,
}

impl Sender {
    fn send(&mut self, sent: Sent, port: &mut Port) {
        self.next_ticket += 1;
        if let Some(connection) = self.connection {
            port.request(
                connection,
                Request::Submit { ticket: self.next_ticket, commands: sent.commands.clone() },
            );
        }
        self.unanswered.insert(self.next_ticket, sent);
    }

    fn compose(&mut self, connection: Connection, app: &mut Shared, cluster: &mut Cluster) -> Sent {
        let (load, at_us) = (&app.load, cluster.now_us());
        let keyed = cluster.chance(load.key_percent);
        let first = self.next_sequence;
        self.next_sequence += if keyed { 1 } else { cluster.rng.random_range(1..=load.burst) };
        let keys =
            (first..self.next_sequence).map(|sequence| MessageKey { publisher: connection.client, sequence });
        let keys: Vec<_> = keys.collect();
        let messages: Vec<_> = keys.iter().map(|&key| message(key, load.message_bytes)).collect();
        let longest_ms = if cluster.chance(30) { load.delay.as_millis() as u64 } else { 0 };
        let delay_ms = cluster.rng.random_range(0..=longest_ms);
        let model = Publish {
            priority: cluster.rng.random_range(0..load.priorities),
            delay_ms,
            ttl_ms: draw_ttl_ms(load.ttl_percent, cluster),
            key: if keyed { messages[0].properties.clone() } else { Default::default() },
            ..Publish::default()
        };
        let published =
            keys.iter().map(|&key| (key, Published { fate: Fate::Unknown, keyed, sent_us: at_us, delay_ms }));
        app.claims.of(connection.group).published.extend(published);
        let commands = packing::publish_as(&model, &messages, cluster.limits.entry_bytes);
        cluster.paths.reach_if(Path::MessageChunked, commands.len() > messages.len());
        Sent { keys, commands, keyed, at_us }
    }
}

fn messages_in(commands: &[Command]) -> usize {
    let counts = commands.iter().map(|command| match &command.kind {
        Some(Kind::Publish(publish)) => publish.count as usize,
        _ => 0,
    });
    counts.sum()
}

impl Client for Sender {
    fn turn(&mut self, app: &mut Shared, port: &mut Port) -> u64 {
        let (group, before) = (app.group(port.cluster), self.connection.map(|it| it.group));
        if port.follow(&mut self.connection, group) {
            let again = std::mem::take(&mut self.unanswered).into_values();
            again.filter(|sent| sent.keyed && group == before).for_each(|sent| self.send(sent, port));
        }
        let has_room = self.unanswered.len() < UNANSWERED_MAX && !port.is_ending();
        let Some(connection) = self.connection.filter(|_| has_room) else { return SECOND / 5 };
        let sent = self.compose(connection, app, port.cluster);
        let pause_us = (sent.keys.len() * app.load.publishers) as f64 * SECOND as f64 / app.load.rate;
        let impatient = sent.keyed && port.cluster.chance(20);
        self.send(sent, port);
        if impatient {
            // The first attempt goes on, and races the next one through another node.
            port.close(&mut self.connection);
            self.connection = port.connect(connection.group);
            std::mem::take(&mut self.unanswered)
                .into_values()
                .filter(|it| it.keyed)
                .for_each(|it| self.send(it, port));
        }
        port.cluster.about(pause_us as u64)
    }

    fn owns(&self, client: ClientId) -> bool {
        self.connection.is_some_and(|it| it.client == client)
    }

    fn notice(&mut self, notice: Notice, app: &mut Shared, port: &mut Port) -> Checked {
        let (Notice::Done { ticket, result }, Some(connection)) = (notice, self.connection) else {
            return Ok(());
        };
        let sent = self.unanswered.remove(&ticket).expect("each request is answered once");
        let (confirmed, rest) = match result {
            Ok(_) => {
                port.cluster.timeline.confirmed(port.cluster.now_us() - sent.at_us);
                (sent.keys.len(), Fate::Unknown)
            }
            Err(refusal) => {
                let rest = match refusal.reason() {
                    Reason::Full | Reason::Overflow => Some(Fate::Refused),
                    Reason::DiskLow => port.cluster.disk_was_low.then_some(Fate::Refused),
                    Reason::OutcomeUnknown | Reason::NotFound => Some(Fate::Unknown),
                    _ => None,
                };
                require!(
                    "only refusals with cause",
                    rest.is_some(),
                    "a publish was refused: {}",
                    refusal.message
                );
                let confirmed = messages_in(&sent.commands[..refusal.commands_before as usize]);
                port.cluster.paths.reach_if(Path::RequestCutShort, confirmed > 0);
                // Another attempt at a keyed message may have got in.
                (confirmed, rest.filter(|_| !sent.keyed).unwrap_or(Fate::Unknown))
            }
        };
        let published = &mut app.claims.of(connection.group).published;
        for (place, key) in sent.keys.iter().enumerate() {
            published.get_mut(key).expect("it was noted").fate =
                if place < confirmed { Fate::Confirmed } else { rest };
        }
        Ok(())
    }

    /// Also on a broken connection, since its keyed messages are yet to be sent again.
    fn awaits(&self, _: &Cluster) -> Option<&'static str> {
        (!self.unanswered.is_empty() && self.connection.is_some()).then_some("a publish")
    }
}
