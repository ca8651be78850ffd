//! A webhook instance: a consumer that has each message POSTed, and acknowledges it only after a 2xx.
//!
//! The queue's prefetch bounds the requests under way, and its backoff and delivery limit see to retries.

use std::collections::{BTreeMap, VecDeque};

use quayside_protocol::internal::{Range, Settle, command};
use quayside_protocol::v1::{self, Verdict};

use crate::instance::{Duty, Shift};
use crate::packing::{self, Message};
use crate::router::{Notice, Request};
use crate::{Context, Effect, Event, Machine};

/// In retry times: the longest pause between requests while none succeeds.
const PAUSE_MAX: u64 = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct WebhookPlan {
    /// Of each message's id.
    pub id_prefix: String,
    /// With its defaults filled in.
    pub webhook: v1::Webhook,
}

/// Answered with `Event::Posted`.
#[derive(Debug)]
pub struct Post {
    pub ticket: u64,
    /// The same for each attempt at one message, and for no other message of any cluster.
    pub id: String,
    pub attempt: u32,
    pub message: Message,
}

pub struct Webhook {
    shift: Shift,
    plan: WebhookPlan,
    subscribed: bool,
    waiting: VecDeque<Post>,
    /// By ticket: the consumer and the delivery number of each message that is waiting or under way.
    deliveries: BTreeMap<u64, (u64, u64)>,
    next_ticket: u64,
    failures_in_a_row: u32,
    retired: bool,
}

impl Webhook {
    pub(crate) fn new(shift: Shift, plan: WebhookPlan) -> Webhook {
        Webhook {
            shift,
            plan,
            subscribed: false,
            waiting: VecDeque::new(),
            deliveries: BTreeMap::new(),
            next_ticket: 0,
            failures_in_a_row: 0,
            retired: false,
        }
    }

    pub fn duty(&self) -> &Duty {
        &self.shift.duty
    }

    pub fn plan(&self) -> &WebhookPlan {
        &self.plan
    }

    fn posted(&mut self, ticket: u64, result: Result<(), String>, cx: &mut Context) {
        let Some((consumer, number)) = self.deliveries.remove(&ticket) else { return };
        let verdict = if result.is_ok() { Verdict::Ack } else { Verdict::Nack };
        let reason = result.err().unwrap_or_default();
        self.failures_in_a_row =
            if verdict == Verdict::Ack { 0 } else { self.failures_in_a_row.saturating_add(1) };
        // When all fail, the endpoint is to blame, and racing through the backlog would only use up its limits.
        self.shift.resume_ms = match self.failures_in_a_row.checked_sub(self.plan.webhook.concurrency + 1) {
            Some(excess) => cx.now_ms + cx.limits.retry_ms * 2u64.saturating_pow(excess).min(PAUSE_MAX),
            None => 0,
        };
        self.shift.report(&reason, cx);
        let numbers = vec![Range { start: number, end: number + 1 }];
        let settle = Settle { consumer, verdict: verdict.into(), numbers, reason, ..Settle::default() };
        self.shift.submit(command::Kind::Settle(settle), cx);
    }

    fn drop_waiting(&mut self) {
        for post in self.waiting.drain(..) {
            self.deliveries.remove(&post.ticket);
        }
    }
}

impl Machine for Webhook {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            _ if self.shift.is_ending() => self.shift.hear_farewell(&event),
            Event::Notice(Notice::Delivered { consumer, parcels, cost, .. }) if !self.retired => {
                self.shift.request(Request::Taken { consumer, cost }, cx);
                for parcel in parcels {
                    for (message, place) in packing::unpack(parcel.packed).zip(0..) {
                        self.next_ticket += 1;
                        let (ticket, id) = (
                            self.next_ticket,
                            format!("{}-{}", self.plan.id_prefix, parcel.first_id + place),
                        );
                        self.deliveries.insert(ticket, (consumer, parcel.number + place));
                        self.waiting.push_back(Post {
                            ticket,
                            id,
                            attempt: parcel.earlier_deliveries + 1,
                            message,
                        });
                    }
                }
            }
            Event::Notice(Notice::Ended { .. }) => {
                self.subscribed = false;
                self.drop_waiting();
                self.shift.wait_until(cx.now_ms + cx.limits.retry_ms);
            }
            Event::Posted(ticket, result) => self.posted(ticket, result, cx),
            Event::Retire => {
                self.retired = true;
                self.drop_waiting();
                self.shift.request(Request::Stop { ticket: 0 }, cx);
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        // The requests under way are seen through, so that a change of settings repeats none.
        if self.retired && self.deliveries.is_empty() && !self.shift.is_ending() {
            self.shift.request(Request::Detach { ticket: 0, keep: 0 }, cx);
            self.shift.end(cx);
        } else if !self.retired && self.shift.may_work(cx) {
            let prefetch = self.plan.webhook.concurrency;
            if !std::mem::replace(&mut self.subscribed, true) {
                self.shift.request(Request::Subscribe { prefetch, sink_version: 0 }, cx);
            }
            while self.deliveries.len() - self.waiting.len() < prefetch as usize
                && let Some(post) = self.waiting.pop_front()
            {
                cx.effects.push(Effect::Post(post));
            }
        }
        self.shift.flush(false, cx)
    }
}
