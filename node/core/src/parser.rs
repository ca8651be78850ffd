//! A parser instance: takes batches from a stream's queue, has each landed, and then acknowledges it.
//!
//! A crash between the two makes the queue deliver the batch again, and the sink's [`crate::ledger`] then
//! answers with what became of it the first time.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use quayside_protocol::internal::{Landed, Parcel, Range, Settle, command};
use quayside_protocol::v1::{SinkSpec, Verdict};

use crate::ledger::Landing;
use crate::reporter::Reporter;
use crate::router::{Notice, Request};
use crate::{Address, ClientId, Context, Effect, Event, GroupId, Machine, NO_CLIENT, packing};

/// One to land, and one at hand for when that is done.
const PREFETCH: u32 = 2;
/// Ledger keys that may pile up under load before they are deleted.
const FLOOR_STEP: u64 = 64;
/// In retry times: the longest wait during an outage.
const BACKOFF_MAX: u64 = 16;

/// An instance is restarted when this changes.
#[derive(Clone, Debug, PartialEq)]
pub struct ParserPlan {
    pub group: GroupId,
    pub number: usize,
    /// Names this queue's keys in a database that other streams and clusters share.
    pub ledger: String,
    /// By version. The last is the present one.
    pub sinks: BTreeMap<u32, SinkSpec>,
}

#[derive(Debug)]
pub struct SinkJob {
    pub sink: SinkSpec,
    pub ledger: String,
    pub work: SinkWork,
}

#[derive(Debug)]
pub enum SinkWork {
    Connect,
    /// `batch` is an encoded `Batch`.
    Land {
        key: u64,
        batch: Bytes,
    },
    RaiseFloor(u64),
}

#[derive(Debug)]
pub enum SinkReply {
    /// To `Connect` and `RaiseFloor`.
    Done,
    Landed {
        run: u64,
        landing: Landing,
    },
    /// It may have taken effect all the same.
    Failed(String),
}

struct Delivery {
    consumer: u64,
    number: u64,
    id: u64,
    sink_version: u32,
    batch: Bytes,
    /// Credit to give back once it is landed.
    cost: u64,
}

enum Doing {
    Connecting,
    Landing(Delivery),
    RaisingFloor(u64),
}

pub struct Parser {
    client: ClientId,
    plan: ParserPlan,
    reporter: Reporter,
    connected: bool,
    subscribed: bool,
    waiting: VecDeque<Delivery>,
    doing: Option<Doing>,
    /// The queue's floor, and the ledger's as far as this instance has raised it.
    floor: u64,
    raised_floor: u64,
    failures: u32,
    resume_ms: u64,
    retired: bool,
}

impl Parser {
    pub fn new(client: ClientId, plan: ParserPlan) -> Parser {
        Parser {
            client,
            reporter: Reporter::new(format!("parser {}", plan.number + 1), plan.group),
            plan,
            connected: false,
            subscribed: false,
            waiting: VecDeque::new(),
            doing: None,
            floor: 0,
            raised_floor: 0,
            failures: 0,
            resume_ms: 0,
            retired: false,
        }
    }

    pub fn plan(&self) -> &ParserPlan {
        &self.plan
    }

    fn sink_version(&self) -> u32 {
        self.plan.sinks.keys().next_back().copied().unwrap_or(0)
    }

    fn take(&mut self, consumer: u64, parcels: Vec<Parcel>, cost: u64) {
        for Parcel { number, first_id, sink_version, packed, .. } in parcels {
            self.waiting.extend(packing::unpack(packed).zip(0..).map(|(message, place)| {
                let (number, id) = (number + place, first_id + place);
                Delivery { consumer, number, id, sink_version, batch: message.body, cost: 0 }
            }));
        }
        if let Some(last) = self.waiting.back_mut() {
            last.cost += cost;
        }
    }

    fn start(&mut self, doing: Doing, cx: &mut Context) {
        let (version, work) = match &doing {
            Doing::Connecting => (self.sink_version(), SinkWork::Connect),
            Doing::Landing(it) => (it.sink_version, SinkWork::Land { key: it.id, batch: it.batch.clone() }),
            Doing::RaisingFloor(floor) => (self.sink_version(), SinkWork::RaiseFloor(*floor)),
        };
        // A version that the operator has given up on yields to the next one.
        let (_, sink) =
            self.plan.sinks.range(version..).next().expect("the queue ends parsers of older versions");
        cx.effects.push(Effect::Sink(SinkJob { sink: sink.clone(), ledger: self.plan.ledger.clone(), work }));
        self.doing = Some(doing);
    }

    fn finish(&mut self, reply: SinkReply, cx: &mut Context) {
        let Some(doing) = self.doing.take() else { return };
        if let SinkReply::Failed(problem) = &reply {
            self.reporter.report(problem, cx);
            self.resume_ms =
                cx.now_ms + cx.limits.retry_ms * 2u64.saturating_pow(self.failures).min(BACKOFF_MAX);
            self.failures = self.failures.saturating_add(1);
            // Perhaps only this node cannot reach the database, so others get a chance at its batches.
            self.connected = false;
            self.unsubscribe(cx);
            return;
        }
        match (doing, reply) {
            (Doing::Landing(delivery), SinkReply::Landed { run, landing }) => {
                self.acknowledge(delivery, run, landing, cx)
            }
            (Doing::RaisingFloor(floor), _) => self.raised_floor = floor,
            // A problem with landing stands until a batch lands.
            _ if self.failures > 0 => return self.connected = true,
            _ => self.connected = true,
        }
        self.recover(cx);
    }

    fn recover(&mut self, cx: &mut Context) {
        self.failures = 0;
        self.reporter.report("", cx);
    }

    fn acknowledge(&mut self, delivery: Delivery, run: u64, landing: Landing, cx: &mut Context) {
        let Delivery { consumer, number, cost, .. } = delivery;
        cx.request(self.client, self.plan.group, Request::Taken { consumer, cost });
        let (Landing::Fresh(outcome) | Landing::Repeat(outcome)) = landing else { return };
        let settle = Settle {
            consumer,
            verdict: Verdict::Ack.into(),
            numbers: vec![Range { start: number, end: number + 1 }],
            landed: Some(Landed { run, outcome: Some(outcome) }),
            ..Settle::default()
        };
        // If this is refused, another parser has the batch and will report the same outcome.
        cx.request(NO_CLIENT, self.plan.group, Request::one(0, command::Kind::Settle(settle)));
    }

    fn unsubscribe(&mut self, cx: &mut Context) {
        self.subscribed = false;
        self.waiting.clear();
        cx.request(self.client, self.plan.group, Request::Close);
    }
}

impl Machine for Parser {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            _ if self.retired => {}
            Event::Notice(Notice::Delivered { consumer, parcels, cost, floor }) if self.subscribed => {
                self.floor = self.floor.max(floor);
                self.take(consumer, parcels, cost);
            }
            Event::Notice(Notice::Ended { .. }) => {
                self.unsubscribe(cx);
                self.resume_ms = self.resume_ms.max(cx.now_ms + cx.limits.retry_ms);
            }
            Event::Sink(reply) => self.finish(reply, cx),
            Event::Retire => {
                self.retired = true;
                self.unsubscribe(cx);
                self.reporter.withdraw(cx);
                cx.effects.push(Effect::Stop(Address::Client(self.client)));
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        if self.retired || self.doing.is_some() {
            return None;
        }
        if cx.now_ms < self.resume_ms {
            return Some(self.resume_ms);
        }
        if !self.connected {
            self.start(Doing::Connecting, cx);
            return None;
        }
        if !std::mem::replace(&mut self.subscribed, true) {
            let subscribe = Request::Subscribe { prefetch: PREFETCH, sink_version: self.sink_version() };
            cx.request(self.client, self.plan.group, subscribe);
        }
        if self.floor >= self.raised_floor + FLOOR_STEP.min(cx.limits.page_spans as u64) {
            self.start(Doing::RaisingFloor(self.floor), cx);
        } else if let Some(delivery) = self.waiting.pop_front() {
            self.start(Doing::Landing(delivery), cx);
        } else if self.failures > 0 {
            // Connected again, with no batch to try: the problem is over unless one comes soon.
            let calm_ms = self.resume_ms + 4 * cx.limits.retry_ms;
            if cx.now_ms < calm_ms {
                return Some(calm_ms);
            }
            self.recover(cx);
        }
        None
    }
}
