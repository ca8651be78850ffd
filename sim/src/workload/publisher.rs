use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use quayside_core::packing::{self, Message};
use quayside_core::router::Request;
use quayside_protocol::internal::{Reason, Refusal, command};
use rand::RngExt;

use super::{Connection, Port, group_of};
use crate::cluster::Cluster;
use crate::history::{Fate, MessageKey, QueueHistory, require};
use crate::paths::Path;
use crate::scenario::{QueueLoad, pick};
use crate::{Checked, SECOND};

const UNCONFIRMED_MAX: usize = 64;

#[derive(Default)]
pub struct Publisher {
    pub connection: Option<Connection>,
    next_sequence: u64,
    pub unconfirmed: VecDeque<Sent>,
}

pub struct Sent {
    sequences: Range<u64>,
    at_us: u64,
    /// A refusal of a request that took several publishes may concern only some of them.
    whole: bool,
}

/// Its size and bytes follow from its key, so that a consumer can tell whether it is intact.
pub fn message(key: MessageKey, bytes_max: usize) -> Message {
    let mix = (key.publisher ^ key.sequence).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let body: Vec<u8> =
        (0..mix as usize % (bytes_max + 1)).map(|place| (place + mix as usize) as u8).collect();
    let properties =
        Bytes::copy_from_slice([key.publisher, key.sequence].map(u64::to_be_bytes).as_flattened());
    Message { properties, body: body.into() }
}

pub fn key_of(message: &Message) -> Option<MessageKey> {
    let ([publisher, sequence], []) = message.properties.as_chunks() else { return None };
    Some(MessageKey { publisher: u64::from_be_bytes(*publisher), sequence: u64::from_be_bytes(*sequence) })
}

/// For this share of messages.
pub fn draw_ttl_ms(percent: u32, cluster: &mut Cluster) -> Option<u64> {
    cluster.chance(percent).then(|| pick(&mut cluster.rng, &[0, 20, 400, 5000]))
}

impl Publisher {
    /// Returns the time until it should publish again.
    pub fn publish(&mut self, load: &QueueLoad, history: &mut QueueHistory, port: &mut Port) -> u64 {
        let group = self.connection.map(|it| it.group).or_else(|| group_of(&load.name, port.cluster));
        if port.reconnect(&mut self.connection, group) {
            self.unconfirmed.clear();
        }
        let count = port.cluster.rng.random_range(1..=load.burst);
        if let Some(connection) = self.connection.filter(|_| self.unconfirmed.len() < UNCONFIRMED_MAX) {
            let sequences = self.next_sequence..self.next_sequence + count;
            self.next_sequence = sequences.end;
            let keys =
                sequences.clone().map(|sequence| MessageKey { publisher: connection.client, sequence });
            history.published.extend(keys.clone().map(|key| (key, Fate::Unknown)));
            let messages: Vec<_> = keys.map(|key| message(key, load.message_bytes)).collect();
            let commands = packing::publish(&messages, port.cluster.limits.entry_bytes);
            let publishes =
                commands.iter().filter(|it| matches!(it.kind, Some(command::Kind::Publish(_)))).count();
            port.cluster.paths.reach_if(Path::MessageChunked, publishes < commands.len());
            port.request(connection, Request::Submit { ticket: sequences.start, commands });
            self.unconfirmed.push_back(Sent {
                sequences,
                at_us: port.cluster.now_us(),
                whole: publishes == 1,
            });
        }
        port.cluster.about(((count * SECOND) as f64 * load.publishers as f64 / load.rate) as u64)
    }

    pub fn answered(
        &mut self,
        ticket: u64,
        result: Result<u64, Refusal>,
        history: &mut QueueHistory,
        port: &mut Port,
    ) -> Checked {
        let publisher = self.connection.map_or(0, |connection| connection.client);
        let sent = self.unconfirmed.pop_front().filter(|sent| sent.sequences.start == ticket);
        require!(
            "order per publisher",
            sent.is_some(),
            "request {ticket} of {publisher} was answered out of turn"
        );
        let Some(sent) = sent else { return Ok(()) };
        let fate = match result {
            Ok(_) => {
                port.cluster.timeline.confirmed(port.cluster.now_us() - sent.at_us);
                Fate::Confirmed
            }
            Err(refusal) if refusal.reason() == Reason::OutcomeUnknown => {
                port.cluster.paths.reach(Path::SessionExpired);
                Fate::Unknown
            }
            Err(refusal) => {
                let excused = refusal.reason() == Reason::DiskLow && port.cluster.disk_was_low;
                require!("only refusals with cause", excused, "a publish was refused: {}", refusal.message);
                port.cluster.paths.reach(Path::PublishRefusedForDisk);
                if sent.whole { Fate::Refused } else { Fate::Unknown }
            }
        };
        history.published.extend(sent.sequences.map(|sequence| (MessageKey { publisher, sequence }, fate)));
        Ok(())
    }
}
