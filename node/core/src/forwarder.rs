//! Takes a queue's dead letters through its dead-letter exchange, at least once.
//!
//! It is a consumer, which acknowledges a letter only after each target has committed it. The queue's leader calls
//! for one when there is work, and it stops when there is none, so idle queues cost nothing. A letter that has
//! nowhere to go is rejected, which puts it in the failed list, but not by a catalog that lags.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use quayside_protocol::internal::{
    Cause, Command, Death, Envelope, Parcel, Publish, QueueRecord, Reason, Refusal, Settle, Subscribe,
    command::Kind, query::Question,
};
use quayside_protocol::v1::{QueueSpec, Verdict};

use crate::catalog::{self, Catalog};
use crate::envelope::{self, ReadTraits};
use crate::packing::{self, Message};
use crate::queue::rules::{self, Overflow};
use crate::router::{Notice, Request, add_number};
use crate::{Address, CATALOG, ClientId, Context, Effect, Event, GroupId, Machine, NO_CLIENT};

const PREFETCH: u32 = 2048;
/// In retry times.
const IDLE_RETRIES: u64 = 8;

pub struct Forwarder {
    client: ClientId,
    group: GroupId,
    catalog: Arc<Catalog>,
    read_traits: ReadTraits,
    subscribed: bool,
    ended: bool,
    consumer: u64,
    waiting: VecDeque<(Vec<Parcel>, u64)>,
    /// One at a time, so that letters keep their order though a target refuses some.
    load: Option<Load>,
    /// Once a waiting letter has found nowhere to go: the catalog's revision then, or `u64::MAX` until that is known.
    revision_wanted: Option<u64>,
    idle_since_ms: Option<u64>,
}

#[derive(Default)]
struct Load {
    /// By target, which is also the ticket.
    shipments: BTreeMap<GroupId, Shipment>,
    /// By the reason for rejecting them, which is empty for those to acknowledge.
    settles: BTreeMap<String, Settle>,
    cost: u64,
}

#[derive(Default)]
struct Shipment {
    commands: Vec<Command>,
    /// `None` while it is on its way.
    due_ms: Option<u64>,
}

fn note_death(letter: &mut Envelope, queue: &QueueRecord, spec: &QueueSpec, cause: Cause, time_ms: u64) {
    let name = catalog::name(queue);
    if letter.routing_keys.is_empty() {
        letter.routing_keys.push(name.to_owned());
    }
    let earlier = letter.deaths.iter().position(|death| death.queue == name && death.cause() == cause);
    let death = earlier.map(|place| letter.deaths.remove(place)).unwrap_or_else(|| Death {
        queue: name.to_owned(),
        cause: cause.into(),
        count: 0,
        time_ms,
        exchange: letter.exchange.clone(),
        routing_keys: letter.routing_keys.clone(),
        is_first: letter.deaths.is_empty(),
    });
    letter.deaths.insert(0, Death { count: death.count + 1, ..death });
    letter.exchange = spec.dead_letter_exchange().to_owned();
    if let Some(key) = &spec.dead_letter_routing_key {
        letter.routing_keys = vec![key.clone()];
    }
}

/// A letter that came back to a queue with no consumer having a hand in it would go round for ever.
fn closes_cycle(letter: &Envelope, target: &QueueRecord) -> bool {
    let left = letter.deaths.iter().position(|death| death.queue == catalog::name(target));
    left.is_some_and(|place| letter.deaths[..=place].iter().all(|death| death.cause() != Cause::Rejected))
}

impl Forwarder {
    pub(crate) fn new(
        client: ClientId,
        group: GroupId,
        catalog: Arc<Catalog>,
        read_traits: ReadTraits,
    ) -> Forwarder {
        Forwarder {
            client,
            group,
            catalog,
            read_traits,
            subscribed: false,
            ended: false,
            consumer: 0,
            waiting: VecDeque::new(),
            load: None,
            revision_wanted: None,
            idle_since_ms: None,
        }
    }

    /// Returns where it goes and with which priority, or why it goes nowhere.
    fn address(
        &self,
        letter: &mut Envelope,
        parcel: &Parcel,
        time_ms: u64,
    ) -> Result<(Vec<GroupId>, u32), String> {
        let cause = rules::cause_name(parcel.cause());
        let queue = self.catalog.queues.get(&self.group);
        let spec = queue.and_then(|it| it.spec.as_ref()).filter(|spec| spec.dead_letter_exchange.is_some());
        let Some((queue, spec)) = queue.zip(spec) else {
            return Err(format!("{cause}, and the queue no longer has a dead-letter exchange"));
        };
        note_death(letter, queue, spec, parcel.cause(), time_ms);
        let traits = (self.read_traits)(letter);
        let keys: Vec<_> = letter.routing_keys.iter().map(String::as_str).collect();
        let mut targets =
            self.catalog.route(&queue.env, &letter.exchange, &keys, &mut || traits.headers.clone());
        let problem =
            if targets.is_empty() { "routes it to no queue" } else { "would send it round in a cycle" };
        targets.retain(|target| !closes_cycle(letter, target));
        if targets.is_empty() {
            return Err(format!("{cause}, and the dead-letter exchange {:?} {problem}", letter.exchange));
        }
        Ok((
            targets.iter().map(|target| target.group).collect(),
            traits.priority.map_or(parcel.priority, u32::from),
        ))
    }

    fn pack(&self, parcels: &[Parcel], cost: u64, cx: &Context) -> Load {
        let mut load = Load { cost, ..Load::default() };
        let mut letters: BTreeMap<GroupId, Vec<(u32, Message)>> = BTreeMap::new();
        for parcel in parcels {
            for (message, number) in packing::unpack(parcel.packed.clone()).zip(parcel.number..) {
                let mut letter = envelope::open(&message.properties);
                let addressed = self.address(&mut letter, parcel, cx.unix_ms).map(|(targets, priority)| {
                    let message = Message { properties: envelope::seal(&letter), ..message };
                    for target in targets {
                        letters.entry(target).or_default().push((priority, message.clone()));
                    }
                });
                add_number(
                    &mut load.settles.entry(addressed.err().unwrap_or_default()).or_default().numbers,
                    number,
                );
            }
        }
        for (target, letters) in letters {
            let one_by_one = self.catalog.queues[&target].spec.as_ref().is_some_and(rules::may_refuse);
            let commands = letters.chunk_by(|a, b| a.0 == b.0 && !one_by_one).flat_map(|alike| {
                let messages: Vec<_> = alike.iter().map(|(_, message)| message.clone()).collect();
                let model = Publish { priority: alike[0].0, ..Publish::default() };
                packing::publish_as(&model, &messages, cx.limits.entry_bytes)
            });
            load.shipments.insert(target, Shipment { commands: commands.collect(), due_ms: Some(0) });
        }
        load
    }

    fn shipped(&mut self, target: GroupId, result: Result<u64, Refusal>, cx: &Context) {
        let Some(shipments) = self.load.as_mut().map(|load| &mut load.shipments) else { return };
        let Some(Shipment { mut commands, .. }) = shipments.remove(&target) else { return };
        // A queue that is deleted takes its messages with it.
        let Some(refusal) = result.err().filter(|refusal| refusal.reason() != Reason::NotFound) else {
            return;
        };
        let spec = self.catalog.queues.get(&target).and_then(|queue| queue.spec.as_ref());
        let passed_on = refusal.reason() == Reason::Overflow
            && spec.is_some_and(|spec| rules::overflow(spec) == Some(Overflow::RejectPublishDlx));
        // A large letter starts again from its first piece.
        let taken = commands.iter().take(refusal.commands_before as usize + usize::from(passed_on));
        let whole = taken.enumerate().rfind(|(_, it)| matches!(it.kind, Some(Kind::Publish(_))));
        commands.drain(..whole.map_or(0, |(place, _)| place + 1));
        let due_ms = if passed_on { 0 } else { cx.now_ms + cx.limits.retry_ms };
        shipments.insert(target, Shipment { commands, due_ms: Some(due_ms) });
    }

    fn settle(&self, Load { settles, cost, .. }: Load, cx: &mut Context) {
        let consumer = self.consumer;
        for (reason, settle) in settles {
            let verdict = if reason.is_empty() { Verdict::Ack } else { Verdict::Reject }.into();
            cx.request(
                NO_CLIENT,
                self.group,
                Request::one(0, Kind::Settle(Settle { consumer, verdict, reason, ..settle })),
            );
        }
        cx.request(self.client, self.group, Request::Taken { consumer, cost });
    }

    fn stop(&self, cx: &mut Context) -> Option<u64> {
        cx.request(self.client, self.group, Request::Finish);
        cx.effects.push(Effect::Stop(Address::Client(self.client)));
        cx.tell(Address::Supervisor, Event::Forwarded(self.group));
        None
    }
}

impl Machine for Forwarder {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            Event::Catalog { catalog, .. } => self.catalog = catalog,
            Event::Notice(Notice::Delivered { consumer, parcels, cost, .. }) => {
                self.consumer = consumer;
                self.waiting.push_back((parcels, cost));
            }
            Event::Notice(Notice::Done { ticket, result }) => self.shipped(ticket, result, cx),
            Event::Notice(Notice::Answer(answer)) => self.revision_wanted = Some(answer.revision),
            Event::Notice(Notice::Ended { .. }) => self.ended = true,
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        if self.ended {
            return self.stop(cx);
        }
        if !std::mem::replace(&mut self.subscribed, true) {
            let subscribe = Subscribe { prefetch: PREFETCH, forwards: true, ..Subscribe::default() };
            cx.request(self.client, self.group, Request::SubscribeAs(subscribe));
        }
        while self.load.as_ref().is_none_or(|load| load.shipments.is_empty()) {
            self.load.take().into_iter().for_each(|load| self.settle(load, cx));
            let Some((parcels, cost)) = self.waiting.front() else {
                let end_ms = *self.idle_since_ms.get_or_insert(cx.now_ms) + IDLE_RETRIES * cx.limits.retry_ms;
                return if cx.now_ms < end_ms { Some(end_ms) } else { self.stop(cx) };
            };
            if self.revision_wanted.is_some_and(|revision| self.catalog.revision < revision) {
                return None;
            }
            let load = self.pack(parcels, *cost, cx);
            if self.revision_wanted.take().is_none() && load.settles.keys().any(|reason| !reason.is_empty()) {
                self.revision_wanted = Some(u64::MAX);
                cx.request(
                    self.client,
                    CATALOG,
                    Request::Query { ticket: 0, question: Question::Status(true) },
                );
                return None;
            }
            self.waiting.pop_front();
            (self.load, self.idle_since_ms) = (Some(load), None);
        }
        let shipments = &mut self.load.as_mut()?.shipments;
        for (&target, Shipment { commands, due_ms }) in shipments.iter_mut() {
            if due_ms.take_if(|due_ms| *due_ms <= cx.now_ms).is_some() {
                cx.request(
                    self.client,
                    target,
                    Request::Submit { ticket: target, commands: commands.clone() },
                );
            }
        }
        shipments.values().filter_map(|shipment| shipment.due_ms).min()
    }
}
