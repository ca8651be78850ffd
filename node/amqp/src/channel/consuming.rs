//! Consumers and gets. Each is a consumer of its queue; a get is one that stops at once.

use std::collections::VecDeque;
use std::sync::Arc;

use quayside_core::catalog;
use quayside_core::queue::Census;
use quayside_core::router::Request;
use quayside_core::{ClientId, packing};
use quayside_protocol::internal::{Parcel, QueueRecord, Subscribe, command::Kind};
use quayside_protocol::v1::Verdict;

use super::queues::{REPLY_TO, count};
use super::unacked::Run;
use super::{Channel, Until};
use crate::codec::{Method, Text};
use crate::content::{self, Heading};
use crate::exception::{Code, Outcome};
use crate::port::Port;

/// For a client that sets no limit: the most that it could have set.
const PREFETCH_MAX: u32 = u16::MAX as u32;
/// Enough to cover the time that acknowledgements take to commit.
const NO_ACK_PREFETCH: u32 = 4096;
const CONSUMERS_MAX: usize = 10_000;

pub(super) struct Consumer {
    /// Empty for a get.
    tag: Text,
    queue: Arc<QueueRecord>,
    no_ack: bool,
    /// With its own prefetch, which the channel's may lower.
    subscribe: Subscribe,
    /// The client has been told of it.
    started: bool,
    has_turn: bool,
    /// Its id in the queue, once anything has arrived.
    id: u64,
    /// What is left of each parcel, and the credit to give back after it.
    inbox: VecDeque<(Parcel, u64)>,
    /// The number after that of the last delivery which went to the client.
    passed: u64,
}

impl Consumer {
    pub fn has_mail(&self) -> bool {
        !self.inbox.is_empty()
    }

    fn prefetch(&self, shared: u16) -> u32 {
        if shared == 0 || self.no_ack {
            self.subscribe.prefetch
        } else {
            self.subscribe.prefetch.min(shared.into())
        }
    }

    fn subscribe(&mut self, client: ClientId, shared: u16, port: &mut Port) {
        self.passed = 0;
        self.inbox.clear();
        let subscribe = Subscribe { prefetch: self.prefetch(shared), ..self.subscribe };
        port.requests.push((client, self.queue.group, Request::SubscribeAs(subscribe)));
    }

    fn queue_turn(&mut self, client: ClientId, port: &mut Port) {
        if self.started && self.has_mail() && !std::mem::replace(&mut self.has_turn, true) {
            port.turns.push_back(client);
        }
    }
}

impl Channel {
    fn add_consumer(
        &mut self,
        tag: Text,
        queue: Arc<QueueRecord>,
        no_ack: bool,
        subscribe: Subscribe,
        port: &mut Port,
    ) -> ClientId {
        let (client, inbox) = (port.new_consumer(self.number), VecDeque::new());
        let mut consumer = Consumer {
            tag,
            queue,
            no_ack,
            subscribe,
            started: false,
            has_turn: false,
            id: 0,
            inbox,
            passed: 0,
        };
        consumer.subscribe(client, self.shared_prefetch, port);
        self.consumers.insert(client, consumer);
        client
    }

    fn tagged(&self, tag: &str) -> Option<ClientId> {
        self.consumers.iter().find(|(_, consumer)| consumer.tag == tag).map(|(&client, _)| client)
    }

    pub(super) fn consume(&mut self, method: Method, port: &mut Port) -> Outcome {
        let Method::BasicConsume { queue, consumer_tag, no_ack, exclusive, no_wait, arguments, .. } = &method
        else {
            unreachable!("it is called for basic.consume")
        };
        let refused = Code::NotAllowed;
        refused.unless(self.tagged(consumer_tag).is_none(), || {
            format!("attempt to reuse consumer tag '{consumer_tag}'")
        })?;
        refused.unless(port.consumers.len() < CONSUMERS_MAX, || {
            format!("a connection may have {CONSUMERS_MAX} consumers")
        })?;
        if *queue == REPLY_TO {
            return self.open_reply_queue(method, port);
        }
        let queue = port.queue(self.queue_name(queue)?)?;
        Code::AccessRefused
            .unless(!exclusive || !queue.spec.as_ref().is_some_and(|it| it.single_active_consumer), || {
                "a queue with a single active consumer takes no exclusive one".into()
            })?;
        let priority = arguments.get("x-priority").map_or(Some(0), |priority| priority.as_i64());
        let priority =
            priority.ok_or_else(|| Code::PreconditionFailed.because("invalid arg 'x-priority'"))?;
        let prefetch = match self.prefetch {
            _ if *no_ack => NO_ACK_PREFETCH,
            0 => PREFETCH_MAX,
            prefetch => prefetch.into(),
        };
        let priority = priority.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        let subscribe = Subscribe { prefetch, exclusive: *exclusive, priority, ..Subscribe::default() };
        // A copy, since the method's own would hold on to the whole input buffer.
        let tag = if consumer_tag.is_empty() { port.new_name("amq.ctag-") } else { consumer_tag.to_string() };
        let (client, no_wait) =
            (self.add_consumer(tag.into(), queue.clone(), *no_ack, subscribe, port), *no_wait);
        self.ask(queue.group, Kind::Touch(true), port, move |channel, port, result| {
            result?;
            let in_use =
                || Code::AccessRefused.because(format!("queue '{}' in exclusive use", catalog::name(&queue)));
            let consumer = channel.consumers.get_mut(&client).ok_or_else(in_use)?;
            consumer.started = true;
            consumer.queue_turn(client, port);
            let consumer_tag = consumer.tag.clone();
            channel.reply(no_wait, Method::BasicConsumeOk { consumer_tag }, port)
        })
    }

    pub(super) fn cancel(&mut self, consumer_tag: Text, no_wait: bool, port: &mut Port) -> Outcome {
        let withdrawn = self.tagged(&consumer_tag).and_then(|client| self.withdraw(client, port));
        let reply = Method::BasicCancelOk { consumer_tag };
        match withdrawn {
            Some(until) => {
                self.wait(until, port, move |channel, port, _| channel.reply(no_wait, reply, port))
            }
            None => self.reply(no_wait, reply, port),
        }
    }

    fn forget(&mut self, client: ClientId, port: &mut Port) -> Option<Consumer> {
        port.consumers.remove(&client);
        let consumer = self.consumers.remove(&client)?;
        self.reply_queue.take_if(|name| name == catalog::name(&consumer.queue));
        Some(consumer)
    }

    /// What the client has been sent stays its to settle, and the rest goes back as if it never left.
    pub(super) fn withdraw(&mut self, client: ClientId, port: &mut Port) -> Option<Until> {
        let Consumer { queue, passed, .. } = self.forget(client, port)?;
        let ticket = port.ticket(self.number, 0);
        port.requests.push((client, queue.group, Request::Withdraw { ticket, keep: passed }));
        Some(Until::Done(ticket, queue.group))
    }

    pub(super) fn get(&mut self, name: &str, no_ack: bool, port: &mut Port) -> Outcome {
        let queue = port.queue(self.queue_name(name)?)?;
        let (group, subscribe) =
            (queue.group, Subscribe { prefetch: 1, is_get: true, ..Subscribe::default() });
        let client = self.add_consumer(Text::new(), queue, no_ack, subscribe, port);
        let stop = port.ticket(self.number, 0);
        port.requests.push((client, group, Request::Stop { ticket: stop }));
        let touch = port.command(self.number, group, Kind::Touch(true));
        self.wait(Until::Done(stop, group), port, move |channel, port, deliveries| {
            channel.wait(Until::Done(touch, group), port, move |channel, port, census| {
                let left = count(Census::of_result(census?).ready);
                match deliveries {
                    Ok(1..) => channel.wait(Until::Delivered(client), port, move |it, port, _| {
                        it.end_get(client, left, port)
                    }),
                    _ => channel.end_get(client, left, port),
                }
            })
        })
    }

    fn end_get(&mut self, client: ClientId, message_count: u32, port: &mut Port) -> Outcome {
        let is_empty = !self.consumers.get(&client).is_some_and(Consumer::has_mail);
        self.pass_on(client, 1, port, |_, delivery_tag, redelivered, exchange, routing_key| {
            Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, message_count }
        });
        self.withdraw(client, port);
        self.reply(!is_empty, Method::BasicGetEmpty {}, port)
    }

    pub(super) fn set_prefetch(&mut self, count: u16, global: bool, port: &mut Port) -> Outcome {
        if !global && !port.login.follows_spec_qos {
            self.prefetch = count;
        } else if std::mem::replace(&mut self.shared_prefetch, count) != count {
            for (&client, consumer) in &self.consumers {
                port.requests.push((
                    client,
                    consumer.queue.group,
                    Request::Prefetch { count: consumer.prefetch(count) },
                ));
            }
            self.queue_turns(port);
        }
        self.reply(false, Method::BasicQosOk {}, port)
    }

    pub fn delivered(&mut self, client: ClientId, id: u64, parcels: Vec<Parcel>, cost: u64, port: &mut Port) {
        let Some(consumer) = self.consumers.get_mut(&client) else { return };
        consumer.id = id;
        consumer.inbox.extend(parcels.into_iter().map(|parcel| (parcel, 0)));
        consumer.inbox.back_mut().into_iter().for_each(|(_, last_cost)| *last_cost += cost);
        consumer.queue_turn(client, port);
    }

    /// A queue that only lost touch with this node has taken its messages back. The client need not know.
    pub fn ended(&mut self, client: ClientId, refused: bool, port: &mut Port) {
        let Some(consumer) = self.consumers.get_mut(&client) else { return };
        if !refused && !consumer.subscribe.is_get {
            return consumer.subscribe(client, self.shared_prefetch, port);
        }
        if let Some(consumer) =
            self.forget(client, port).filter(|it| it.started && port.login.hears_of_cancels)
        {
            port.output
                .method(self.number, &Method::BasicCancel { consumer_tag: consumer.tag, no_wait: true });
        }
    }

    /// How many more deliveries the channel's own limit allows.
    pub(super) fn room(&self) -> u64 {
        if self.shared_prefetch == 0 {
            u64::MAX
        } else {
            u64::from(self.shared_prefetch).saturating_sub(self.unacked.count)
        }
    }

    pub(super) fn queue_turns(&mut self, port: &mut Port) {
        self.consumers.iter_mut().for_each(|(&client, consumer)| consumer.queue_turn(client, port));
    }

    pub fn take_turn(&mut self, client: ClientId, port: &mut Port) {
        let room = self.room();
        let Some(consumer) = self.consumers.get_mut(&client) else { return };
        let room = if consumer.no_ack { u64::MAX } else { room };
        consumer.has_turn = false;
        if room == 0 {
            return;
        }
        self.pass_on(client, room, port, |tag, delivery_tag, redelivered, exchange, routing_key| {
            Method::BasicDeliver {
                consumer_tag: tag.clone(),
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
            }
        });
        self.consumers.get_mut(&client).into_iter().for_each(|consumer| consumer.queue_turn(client, port));
    }

    /// Sends the client up to `room` messages of the consumer's first parcel.
    fn pass_on(
        &mut self,
        client: ClientId,
        room: u64,
        port: &mut Port,
        method: impl Fn(&Text, u64, bool, Text, Text) -> Method,
    ) {
        let Some(consumer) = self.consumers.get_mut(&client) else { return };
        let Some((parcel, cost)) = consumer.inbox.front_mut() else { return };
        let (group, first_tag) = (consumer.queue.group, self.unacked.last_tag + 1);
        let mut run = Run { first_tag, count: 0, holder: (group, consumer.id), first_number: parcel.number };
        while run.count < room
            && let Some(message) = packing::take(&mut parcel.packed)
        {
            let Heading { exchange, routing_key, properties } =
                content::heading(&message.properties, parcel, &consumer.queue);
            let redelivered = parcel.earlier_deliveries > 0;
            port.output.method(
                self.number,
                &method(&consumer.tag, first_tag + run.count, redelivered, exchange, routing_key),
            );
            port.output.content(self.number, &properties, message.body);
            run.count += 1;
        }
        self.unacked.last_tag += run.count;
        parcel.number += run.count;
        consumer.passed = parcel.number;
        if parcel.packed.is_empty() {
            port.requests.extend((*cost > 0).then_some((
                client,
                group,
                Request::Taken { consumer: consumer.id, cost: *cost },
            )));
            consumer.inbox.pop_front();
        }
        if consumer.no_ack { self.settles.add(run, Verdict::Ack) } else { self.unacked.add(run) }
    }
}
