//! This node's session with one group.

use std::collections::BTreeMap;

use quayside_protocol::internal::{
    Applied, Detach, Prefetch, Query, Reason, Subscribe, ToRouter, Welcome, command, to_group, to_router,
};

use super::inlet::Inlet;
use super::outbox::Outbox;
use super::{Notice, Request};
use crate::{ClientId, Context, GroupId, NO_CLIENT, StoreId, refusal};

/// In retry times. A consumer that only waits would otherwise never learn that its session was ended.
const IDLE_HELLO_RETRIES: u32 = 16;

#[derive(Default)]
pub(super) struct Link {
    /// 0 until the first welcome.
    session: u64,
    leader: Option<StoreId>,
    term: u64,
    outbox: Outbox,
    inlets: BTreeMap<ClientId, Inlet>,
    next_consumer: u64,
    next_query: u64,
    /// Each client's last query.
    queries: BTreeMap<ClientId, Asked>,
    /// Retry times since a request began to wait, or since the last progress.
    quiet_retries: u32,
    greeted: bool,
}

/// A query may be answered twice, and a client may use a ticket again. So it travels under a ticket of its own.
struct Asked {
    query: Query,
    client_ticket: u64,
    /// To the present leader.
    sent: bool,
}

impl Link {
    fn is_waiting(&self) -> bool {
        !self.outbox.is_empty() || !self.queries.is_empty()
    }

    pub fn is_busy(&self) -> bool {
        self.is_waiting() || !self.inlets.is_empty()
    }

    pub fn request(&mut self, client: ClientId, request: Request, cx: &mut Context) {
        if !self.is_waiting() && !matches!(request, Request::Taken { .. }) {
            self.quiet_retries = 0;
        }
        match request {
            Request::Submit { ticket, commands } if commands.is_empty() => {
                cx.notify(client, Notice::Done { ticket, result: Ok(0) });
            }
            Request::Submit { ticket, commands } => drop(self.outbox.push(client, ticket, commands)),
            Request::Subscribe { prefetch, sink_version } => {
                self.subscribe(client, Subscribe { prefetch, sink_version, ..Subscribe::default() }, cx);
            }
            Request::Get { count } => {
                self.subscribe(
                    client,
                    Subscribe { prefetch: count, is_get: true, ..Subscribe::default() },
                    cx,
                );
            }
            Request::SubscribeAs(subscribe) => self.subscribe(client, subscribe, cx),
            Request::Prefetch { count } => {
                let consumer = self.inlets.get(&client).map_or(0, |inlet| inlet.consumer);
                self.outbox.push(
                    NO_CLIENT,
                    0,
                    vec![command::Kind::Prefetch(Prefetch { consumer, count }).into()],
                );
            }
            Request::Stop { ticket } => {
                let consumer = self.inlets.get(&client).map_or(0, |inlet| inlet.consumer);
                self.outbox.push(client, ticket, vec![command::Kind::Stop(consumer).into()]);
            }
            Request::Detach { ticket, keep } | Request::Withdraw { ticket, keep } => {
                let bound = matches!(request, Request::Withdraw { .. });
                let consumer = self.inlets.remove(&client).map_or(0, |inlet| inlet.consumer);
                self.outbox.push(
                    client,
                    ticket,
                    vec![command::Kind::Detach(Detach { consumer, keep, bound }).into()],
                );
            }
            Request::Taken { consumer, cost } => {
                if let Some(inlet) = self.inlets.get_mut(&client).filter(|inlet| inlet.consumer == consumer) {
                    inlet.taken(cost);
                }
            }
            Request::Query { ticket, question } => {
                self.next_query += 1;
                let query =
                    Query { boot: cx.boot, ticket: self.next_query, client, question: Some(question) };
                self.queries.insert(client, Asked { query, client_ticket: ticket, sent: false });
            }
            Request::Extents => unreachable!("it needs no session, so the router sends it"),
            Request::Finish => {
                if let Some(inlet) = self.inlets.remove(&client) {
                    self.outbox.push(NO_CLIENT, 0, vec![command::Kind::Finish(inlet.consumer).into()]);
                }
            }
            Request::Close => {
                self.queries.remove(&client);
                self.cancel(client);
            }
        }
    }

    fn subscribe(&mut self, client: ClientId, subscribe: Subscribe, cx: &Context) {
        self.cancel(client);
        self.next_consumer += 1;
        // What a get holds may outlive this boot.
        let consumer = cx.boot << 40 | self.next_consumer;
        let command = command::Kind::Subscribe(Subscribe { consumer, ..subscribe });
        self.inlets
            .insert(client, Inlet::new(consumer, self.outbox.push(NO_CLIENT, 0, vec![command.into()])));
    }

    /// Tells all who wait that the group is no more.
    pub fn close(mut self, cx: &mut Context) {
        self.outbox.abandon(&refusal(Reason::NotFound, "the queue has been deleted"), cx);
        self.end_consumers(|_| true, true, cx);
        self.queries
            .into_keys()
            .for_each(|client| cx.notify(client, Notice::Ended { consumer: 0, refused: true }));
    }

    fn cancel(&mut self, client: ClientId) {
        if let Some(inlet) = self.inlets.remove(&client) {
            self.outbox.push(NO_CLIENT, 0, vec![command::Kind::Cancel(inlet.consumer).into()]);
        }
    }

    /// Confirmations and deliveries tell of committed state, so they hold even from a deposed leader.
    pub fn receive(&mut self, from: StoreId, message: ToRouter, cx: &mut Context) {
        match message.body {
            Some(to_router::Body::Welcome(welcome)) if message.term >= self.term => {
                self.welcome(from, message.term, welcome, cx);
            }
            Some(to_router::Body::Started(_)) => self.greeted = false,
            Some(to_router::Body::Applied(applied)) if applied.session == self.session => {
                self.confirm(applied, cx)
            }
            Some(to_router::Body::Deliver(deliver)) if deliver.session == self.session => {
                let inlet = self.inlets.iter_mut().find(|(_, inlet)| inlet.consumer == deliver.consumer);
                if let Some((client, notice)) =
                    inlet.and_then(|(&client, inlet)| Some((client, inlet.receive(deliver)?)))
                {
                    cx.notify(client, notice);
                }
            }
            Some(to_router::Body::Answer(mut answer)) => {
                let Some(asked) =
                    self.queries.get(&answer.client).filter(|it| it.query.ticket == answer.ticket)
                else {
                    return;
                };
                answer.ticket = asked.client_ticket;
                self.queries.remove(&answer.client);
                if self.outbox.is_empty() {
                    self.quiet_retries = 0;
                }
                cx.notify(answer.client, Notice::Answer(answer));
            }
            _ => {}
        }
    }

    fn confirm(&mut self, applied: Applied, cx: &mut Context) {
        if !applied.refusals.is_empty() {
            self.end_consumers(|inlet| applied.refusals.contains_key(&inlet.subscribed_at), true, cx);
        }
        if self.outbox.confirm(applied, cx) {
            self.quiet_retries = 0;
        }
    }

    fn welcome(&mut self, from: StoreId, term: u64, welcome: Welcome, cx: &mut Context) {
        let Some(applied) = welcome.applied.filter(|applied| applied.session >= self.session) else { return };
        if self.session != 0 && applied.session > self.session {
            let message = "this node was out of touch for so long that the queue forgot what it had sent";
            self.outbox.abandon(&refusal(Reason::OutcomeUnknown, message), cx);
            self.end_consumers(|_| true, false, cx);
        }
        (self.session, self.leader, self.term) = (applied.session, Some(from), term);
        let next = applied.next_sequence;
        let is_lost = |inlet: &Inlet| {
            inlet.subscribed_at < next
                && !welcome.consumers.contains(&inlet.consumer)
                && !applied.refusals.contains_key(&inlet.subscribed_at)
        };
        self.end_consumers(is_lost, false, cx);
        self.confirm(applied, cx);
        self.outbox.resend_from(welcome.expected_sequence);
        self.inlets.values_mut().for_each(|inlet| inlet.must_rewind = true);
        self.queries.values_mut().for_each(|asked| asked.sent = false);
        self.quiet_retries = 0;
    }

    fn end_consumers(&mut self, ended: impl Fn(&Inlet) -> bool, refused: bool, cx: &mut Context) {
        for (client, inlet) in self.inlets.extract_if(.., |_, inlet| ended(inlet)) {
            cx.notify(client, Notice::Ended { consumer: inlet.consumer, refused });
        }
    }

    /// Counts one retry time. Returns whether to look for the leader.
    pub fn is_overdue(&mut self) -> bool {
        self.quiet_retries += 1;
        if self.is_waiting() {
            return self.quiet_retries > 1;
        }
        !self.inlets.is_empty() && self.quiet_retries.is_multiple_of(IDLE_HELLO_RETRIES)
    }

    /// Returns whether to look for the leader.
    pub fn send(&mut self, group: GroupId, cx: &mut Context) -> bool {
        let Some(leader) = self.leader else {
            return self.is_busy() && !std::mem::replace(&mut self.greeted, true);
        };
        while let Some(submit) = self.outbox.next_submit(self.session, &cx.limits) {
            cx.send_to_group(leader, group, to_group::Body::Submit(submit));
        }
        let subscribed =
            self.inlets.values_mut().filter(|inlet| inlet.subscribed_at < self.outbox.first_sequence());
        for inlet in subscribed {
            if let Some(credit) = inlet.credit(self.session, cx.limits.credit_bytes) {
                cx.send_to_group(leader, group, to_group::Body::Credit(credit));
            }
        }
        for Asked { query, sent, .. } in self.queries.values_mut().filter(|asked| !asked.sent) {
            *sent = true;
            cx.send_to_group(leader, group, to_group::Body::Query(query.clone()));
        }
        false
    }
}
