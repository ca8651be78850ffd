//! A parser instance: takes batches from a stream's queue, has each landed, and then acknowledges it.
//!
//! A crash between the two makes the queue deliver the batch again, and the sink's [`crate::ledger`] then
//! answers with what became of it the first time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use quayside_protocol::internal::{Landed, Parcel, Range, Settle, command};
use quayside_protocol::v1::{ParserSpec, SinkSpec, Verdict};

use crate::instance::{Duty, Shift};
use crate::ledger::Landing;
use crate::router::{Notice, Request};
use crate::{Context, Effect, Event, Machine, earliest, packing};

/// One to land, and one at hand for when that is done.
const PREFETCH: u32 = 2;
/// Ledger keys that may pile up under load before they are deleted.
const FLOOR_STEP: u64 = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct ParserPlan {
    /// Names this queue's keys in a database that other streams and clusters share.
    pub ledger: String,
    /// By version. The last is the present one.
    pub sinks: BTreeMap<u32, SinkSpec>,
    /// Set if it has a ruleset. Without one, each batch carries all that is needed.
    pub parser: Option<Arc<ParserSpec>>,
}

#[derive(Debug)]
pub struct SinkJob {
    pub sink: SinkSpec,
    pub ledger: String,
    /// As in the plan, and so the same for all jobs of an instance.
    pub parser: Option<Arc<ParserSpec>>,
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
    shift: Shift,
    plan: ParserPlan,
    connected: bool,
    subscribed: bool,
    waiting: VecDeque<Delivery>,
    doing: Option<Doing>,
    /// The queue's floor, and the ledger's as far as this instance has raised it.
    floor: u64,
    raised_floor: u64,
    retired: bool,
}

impl Parser {
    pub(crate) fn new(shift: Shift, plan: ParserPlan) -> Parser {
        Parser {
            shift,
            plan,
            connected: false,
            subscribed: false,
            waiting: VecDeque::new(),
            doing: None,
            floor: 0,
            raised_floor: 0,
            retired: false,
        }
    }

    pub fn duty(&self) -> &Duty {
        &self.shift.duty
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
        let (ledger, parser) = (self.plan.ledger.clone(), self.plan.parser.clone());
        cx.effects.push(Effect::Sink(SinkJob { sink: sink.clone(), ledger, parser, work }));
        self.doing = Some(doing);
    }

    fn finish(&mut self, reply: SinkReply, cx: &mut Context) {
        let Some(doing) = self.doing.take() else { return };
        if let SinkReply::Failed(problem) = &reply {
            self.shift.fail(problem, cx);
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
            _ if self.shift.failures > 0 => return self.connected = true,
            _ => self.connected = true,
        }
        self.shift.recover(cx);
    }

    fn acknowledge(&mut self, delivery: Delivery, run: u64, landing: Landing, cx: &mut Context) {
        let Delivery { consumer, number, cost, .. } = delivery;
        self.shift.request(Request::Taken { consumer, cost }, cx);
        let (Landing::Fresh(outcome) | Landing::Repeat(outcome)) = landing else { return };
        let settle = Settle {
            consumer,
            verdict: Verdict::Ack.into(),
            numbers: vec![Range { start: number, end: number + 1 }],
            landed: Some(Landed { run, outcome: Some(outcome) }),
            ..Settle::default()
        };
        // If this is refused, another parser has the batch and will report the same outcome.
        self.shift.submit(command::Kind::Settle(settle), cx);
    }

    fn unsubscribe(&mut self, cx: &mut Context) {
        self.subscribed = false;
        self.waiting.clear();
        self.shift.request(Request::Close, cx);
    }

    /// Returns a deadline.
    fn work(&mut self, cx: &mut Context) -> Option<u64> {
        if !self.connected {
            self.start(Doing::Connecting, cx);
            return None;
        }
        if !std::mem::replace(&mut self.subscribed, true) {
            self.shift
                .request(Request::Subscribe { prefetch: PREFETCH, sink_version: self.sink_version() }, cx);
        }
        if self.floor >= self.raised_floor + FLOOR_STEP.min(cx.limits.page_spans as u64) {
            self.start(Doing::RaisingFloor(self.floor), cx);
        } else if let Some(delivery) = self.waiting.pop_front() {
            self.start(Doing::Landing(delivery), cx);
        } else if self.shift.failures > 0 {
            // Connected again, with no batch to try: the problem is over unless one comes soon.
            let calm_ms = self.shift.resume_ms + 4 * cx.limits.retry_ms;
            if cx.now_ms < calm_ms {
                return Some(calm_ms);
            }
            self.shift.recover(cx);
        }
        None
    }
}

impl Machine for Parser {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            _ if self.shift.is_ending() => self.shift.hear_farewell(&event),
            Event::Notice(Notice::Delivered { consumer, parcels, cost, floor }) if self.subscribed => {
                self.floor = self.floor.max(floor);
                self.take(consumer, parcels, cost);
            }
            Event::Notice(Notice::Ended { .. }) => {
                self.unsubscribe(cx);
                self.shift.report_again(cx);
                self.shift.wait_until(cx.now_ms + cx.limits.retry_ms);
            }
            Event::Sink(reply) => self.finish(reply, cx),
            Event::Computed(busy_us) => self.shift.was_busy(busy_us),
            Event::Retire => {
                self.retired = true;
                self.shift.request(Request::Prefetch { count: 0 }, cx);
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        let mut deadline = None;
        // The batch in hand is seen through, so that no other parser has to wait for its transaction.
        if self.retired && !matches!(self.doing, Some(Doing::Landing(_))) {
            self.shift.end(cx);
        } else if self.doing.is_none() && self.shift.may_work(cx) {
            deadline = self.work(cx);
        }
        let has_work = matches!(self.doing, Some(Doing::Landing(_) | Doing::RaisingFloor(_)));
        earliest(deadline, self.shift.flush(has_work, cx))
    }
}
