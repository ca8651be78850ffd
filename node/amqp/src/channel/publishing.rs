//! Gathers the messages that arrive together into one command for each queue, and reports what became of them.

use std::collections::BTreeMap;

use quayside_core::packing::{self, MESSAGES_MAX, Message};
use quayside_core::router::add_number;
use quayside_core::{GroupId, envelope};
use quayside_protocol::internal::{Command, Publish, Range, Reason, Refusal};

use super::confirms::Confirms;
use super::reception::{Received, Terms};
use crate::codec::Method;
use crate::exception::{Code, Outcome};
use crate::port::Port;

const NO_ROUTE: u16 = 312;
/// A client that goes on sending a little at a time, with this many batches unanswered, is not waiting for each.
/// Committing as often as the disk allows would double the cost of such a trickle, to gain a millisecond.
const TRICKLE_FLIGHTS: usize = 3;
const TRICKLE_MESSAGES: usize = 8;
const TRICKLE_BYTES: usize = 32 << 10;

/// By ticket: the tags of each batch on its way, and the number of its messages.
type Flights = BTreeMap<u64, (Vec<Range>, u64)>;

#[derive(Default)]
struct Batch {
    messages: Vec<Message>,
    terms: Terms,
    bytes: usize,
    /// Those of its messages, in confirm mode.
    tags: Vec<Range>,
}

#[derive(Default)]
pub(super) struct Publisher {
    pub confirms: Option<Confirms>,
    /// Set from a transaction's commit until its end: why a message of it was refused.
    pub committing: Option<Option<String>>,
    batches: BTreeMap<GroupId, Batch>,
    flights: Flights,
}

impl Publisher {
    pub fn publish(&mut self, channel: u16, received: Received, port: &mut Port) -> Outcome {
        let Received { message, route, terms, mandatory } = received;
        let admitted = port.setup.doorkeeper.admit(&port.login.env, route.targets.len() as u64);
        admitted.map_err(|reason| Code::AccessRefused.because(reason))?;
        if route.targets.is_empty() && mandatory {
            let envelope = envelope::open(&message.properties);
            let (exchange, routing_key) =
                (envelope.exchange.into(), envelope.routing_keys[0].as_str().into());
            let returned = Method::BasicReturn {
                reply_code: NO_ROUTE,
                reply_text: "NO_ROUTE".into(),
                exchange,
                routing_key,
            };
            port.output.method(channel, &returned);
            port.output.content(channel, &envelope.amqp_properties, message.body.clone());
        }
        let tag = self
            .confirms
            .as_mut()
            .map(|confirms| confirms.begin(route.targets.len(), channel, &mut port.output));
        let bytes = packing::size(&message);
        for (target, message) in route.targets.iter().zip(std::iter::repeat_n(message, route.targets.len())) {
            let batch = self.batches.entry(target.group).or_default();
            let fits = batch.terms == terms
                && batch.bytes + bytes <= port.setup.limits.entry_bytes
                && batch.messages.len() < MESSAGES_MAX as usize;
            if !batch.messages.is_empty() && (target.one_by_one || !fits) {
                send(std::mem::take(batch), channel, target.group, &mut self.flights, port);
            }
            (batch.terms, batch.bytes) = (terms, batch.bytes + bytes);
            batch.messages.push(message);
            tag.into_iter().for_each(|tag| add_number(&mut batch.tags, tag));
        }
        Ok(())
    }

    pub fn flush(&mut self, channel: u16, port: &mut Port) {
        while let Some((group, batch)) = self.batches.pop_first() {
            send(batch, channel, group, &mut self.flights, port);
        }
    }

    pub fn done(
        &mut self,
        channel: u16,
        ticket: u64,
        result: Result<u64, Refusal>,
        port: &mut Port,
    ) -> Outcome {
        let Some((tags, count)) = self.flights.remove(&ticket) else { return Ok(()) };
        if result.is_err() {
            port.setup.doorkeeper.refund(&port.login.env, count);
        }
        // A queue that is deleted takes its messages with it, a moment earlier or later.
        let refusal = result.err().filter(|refusal| refusal.reason() != Reason::NotFound);
        match (&mut self.confirms, &mut self.committing, refusal) {
            (Some(confirms), _, refusal) if !tags.is_empty() => {
                confirms.end(&tags, refusal.is_none(), channel, &mut port.output);
            }
            (_, Some(failure), Some(refusal)) => *failure = Some(refusal.message),
            // Whoever asked for `x-overflow` expects silence. Any other loss must not go unnoticed.
            (_, None, Some(refusal)) if refusal.reason() != Reason::Overflow => return Err(refusal.into()),
            _ => {}
        }
        Ok(())
    }
}

fn send(batch: Batch, channel: u16, group: GroupId, flights: &mut Flights, port: &mut Port) {
    let Batch { messages, terms, bytes, tags } = batch;
    let model = Publish { priority: terms.priority.into(), ttl_ms: terms.ttl_ms, ..Publish::default() };
    let commands = packing::publish_as(&model, &messages, port.setup.limits.entry_bytes);
    let unhurried =
        flights.len() >= TRICKLE_FLIGHTS && messages.len() <= TRICKLE_MESSAGES && bytes <= TRICKLE_BYTES;
    // The connection stops reading while a disk is low, so what it has read is little, and has no way back.
    let commands = commands.into_iter().map(|command| Command { admitted: true, unhurried, ..command });
    flights.insert(port.submit(channel, group, commands.collect(), bytes), (tags, messages.len() as u64));
}
