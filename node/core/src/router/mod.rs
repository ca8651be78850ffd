//! Takes this node's requests to each group's leader, wherever that is, until they are answered.
//!
//! Clients see no failover: each command takes effect once and in order, and each delivery arrives once.
//! They must bound what they have outstanding, since the router keeps all of it.

mod inlet;
mod link;
mod outbox;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quayside_protocol::internal::{
    Answer, Command, Parcel, Query, Range, Refusal, Subscribe, ToRouter, command, query::Question, to_group,
    to_router,
};

use self::link::Link;
use crate::catalog::Catalog;
use crate::{Context, Event, GroupId, Machine};

#[derive(Debug)]
pub enum Request {
    /// Answered with one `Notice::Done`, which holds the first refusal. No command after that takes effect.
    Submit { ticket: u64, commands: Vec<Command> },
    /// Replaces the client's consumer of this queue. `sink_version` is 0 except for parsers.
    Subscribe { prefetch: u32, sink_version: u32 },
    /// Like `Subscribe`, for a consumer that is stopped and then detached.
    Get { count: u32 },
    /// Like `Subscribe`, with all the choices. The router picks the consumer's id.
    SubscribeAs(Subscribe),
    /// Changes that of the client's consumer.
    Prefetch { count: u32 },
    /// The client's consumer gets no more. The result is the number of its deliveries.
    Stop { ticket: u64 },
    /// Ends the client's consumer. Its first `keep` deliveries stay held, and the others go back as if never made.
    Detach { ticket: u64, keep: u64 },
    /// Like `Detach`, but what it keeps goes back once a command cancels it, or this node is gone.
    Withdraw { ticket: u64, keep: u64 },
    /// Ends the client's consumer, which is leaving in good order: no message that it holds is blamed.
    Finish,
    /// A delivery no longer takes up memory here.
    Taken { consumer: u64, cost: u64 },
    /// Replaces the client's unanswered query to this group.
    Query { ticket: u64, question: Question },
    /// Asks each member once how far its log goes. Each that hears it gives a `Notice::Answer`.
    Extents,
    /// Ends the client's consumer and its query. Its commands go on.
    Close,
}

impl Request {
    pub fn one(ticket: u64, command: command::Kind) -> Request {
        Request::Submit { ticket, commands: vec![command.into()] }
    }
}

/// Adds a delivery's number to those of a `Settle`.
pub fn add_number(numbers: &mut Vec<Range>, number: u64) {
    add_numbers(numbers, Range { start: number, end: number + 1 });
}

pub fn add_numbers(numbers: &mut Vec<Range>, more: Range) {
    match numbers.last_mut().filter(|last| last.end == more.start) {
        Some(last) => last.end = more.end,
        None => numbers.push(more),
    }
}

#[derive(Debug)]
pub enum Notice {
    /// `Ok` holds the sum of the commands' results. That of a command to the catalog is its revision.
    Done {
        ticket: u64,
        result: Result<u64, Refusal>,
    },
    /// Whole messages. Each message with an id below `floor` has left the queue.
    Delivered {
        consumer: u64,
        parcels: Vec<Parcel>,
        cost: u64,
        floor: u64,
    },
    /// What the consumer held goes to others. With 0, the answer to a query to a queue that was deleted.
    Ended {
        consumer: u64,
        /// The queue would not have it, or is gone. Else it had only lost touch with this node.
        refused: bool,
    },
    Answer(Box<Answer>),
}

#[derive(Default)]
pub struct Router {
    catalog: Arc<Catalog>,
    links: BTreeMap<GroupId, Link>,
    touched: BTreeSet<GroupId>,
    busy: BTreeSet<GroupId>,
    retry_ms: Option<u64>,
}

fn say_hello(catalog: &Catalog, group: GroupId, cx: &mut Context) {
    for store in catalog.possible_leaders(group) {
        cx.send_to_group(store, group, to_group::Body::Hello(cx.boot));
    }
}

impl Machine for Router {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            Event::Request(client, group, Request::Extents) => {
                let query =
                    Query { boot: cx.boot, ticket: 0, client, question: Some(Question::Extent(true)) };
                for store in self.catalog.possible_leaders(group) {
                    cx.send_to_group(store, group, to_group::Body::Query(query.clone()));
                }
            }
            Event::ToRouter(_, _, ToRouter { boot, body: Some(to_router::Body::Answer(answer)), .. })
                if answer.extent.is_some() && boot == cx.boot =>
            {
                cx.notify(answer.client, Notice::Answer(answer));
            }
            Event::Request(client, group, request) => {
                self.links.entry(group).or_default().request(client, request, cx);
                self.touched.insert(group);
            }
            Event::ToRouter(from, group, message) if message.boot == cx.boot => {
                if let Some(link) = self.links.get_mut(&group) {
                    link.receive(from, message, cx);
                    self.touched.insert(group);
                }
            }
            Event::Catalog { catalog, .. } => {
                // A request for a new queue may come before the queue has members.
                let before = std::mem::replace(&mut self.catalog, catalog);
                let known = self.catalog.changed_since(&before).chain(self.busy.iter().copied());
                self.touched.extend(
                    known.filter(|group| self.links.contains_key(group) && self.catalog.is_deleted(*group)),
                );
                for &group in self.busy.iter().filter(|&&group| before.possible_leaders(group).is_empty()) {
                    say_hello(&self.catalog, group, cx);
                }
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        while let Some(group) = self.touched.pop_first() {
            if self.catalog.is_deleted(group) {
                self.busy.remove(&group);
                self.links.remove(&group).into_iter().for_each(|link| link.close(cx));
                continue;
            }
            let link = self.links.get_mut(&group).expect("a touched group has a link");
            if link.send(group, cx) {
                say_hello(&self.catalog, group, cx);
            }
            if link.is_busy() {
                self.busy.insert(group);
            }
        }
        if self.retry_ms.take_if(|due| cx.now_ms >= *due).is_some() {
            self.busy.retain(|&group| {
                let link = self.links.get_mut(&group).expect("a busy group has a link");
                if link.is_overdue() {
                    say_hello(&self.catalog, group, cx);
                }
                link.is_busy()
            });
        }
        if !self.busy.is_empty() {
            self.retry_ms.get_or_insert(cx.now_ms + cx.limits.retry_ms);
        }
        self.retry_ms
    }
}
