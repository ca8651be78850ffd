//! Wraps a queue, and turns what each command does to its messages into steps for the rules.

use std::collections::BTreeMap;

use quayside_core::group::{Applying, Host, Service};
use quayside_core::queue::rules::{self, Overflow};
use quayside_core::queue::{QueueService, QueueState, Standing};
use quayside_core::{Context, StoreId, packing};
use quayside_protocol::internal::{Publish, Reason, Refusal, command::Kind};
use quayside_protocol::v1::{QueueSpec, Verdict};

use super::{Blame, Cause, Move, Offer, Rule, Step, Taken, Trail, holder};
use crate::history::Violation;

pub struct Spy {
    queue: QueueService,
    rules: Vec<Box<dyn Rule>>,
    /// The pieces so far of each node's large message.
    uploads: BTreeMap<StoreId, Vec<u8>>,
    /// As the queue has them. In the trail, a letter that a forwarder holds is just dead.
    standings: Vec<(u64, Standing)>,
    /// Before the present command.
    was_closed: bool,
    pub trail: Trail,
    pub violation: Option<Violation>,
}

impl Spy {
    fn plain(&self, standing: Standing) -> Standing {
        let consumer = holder(Some(standing)).and_then(|its| self.trail.consumer(its));
        if consumer.is_some_and(|it| it.forwards) { Standing::Dead } else { standing }
    }

    fn moves_to(&self, after: &[(u64, Standing)]) -> Vec<Move> {
        let mut moves = Vec::new();
        let (mut before, mut after) = (self.standings.iter().peekable(), after.iter().peekable());
        while let Some(id) = before.peek().into_iter().chain(after.peek()).map(|it| it.0).min() {
            let was = before.next_if(|it| it.0 == id).map(|it| it.1);
            let is = after.next_if(|it| it.0 == id).map(|it| it.1);
            if was == is {
                continue;
            }
            let [from, to] = [was, is].map(|standing| standing.map(|it| self.plain(it)));
            if from != to {
                moves.push(Move { id, from, to, was, blame: Blame::None, dies: false });
            }
        }
        moves
    }

    fn observe(&mut self, cause: Cause, offer: Offer, entry: &Applying) {
        if self.violation.is_some() {
            return;
        }
        let (mut after, status) = (self.queue.state().standings(), self.queue.state().status());
        if matches!(cause, Cause::RoomSought) {
            after.retain(|&(id, _)| id < self.trail.taken.len() as u64);
        }
        let (moves, clock_ms, was_closed) = (self.moves_to(&after), entry.clock_ms, self.was_closed);
        let unacked = after.iter().filter(|it| holder(Some(it.1)).is_some()).count() as u64;
        let mut step = Step { cause, clock_ms, moves, status, unacked, offer, was_closed };
        for place in 0..step.moves.len() {
            let it = &step.moves[place];
            (step.moves[place].blame, step.moves[place].dies) = (self.blame(it, &step), dies(it, &step));
        }
        self.trail.standings = after.iter().map(|&(id, standing)| (id, self.plain(standing))).collect();
        self.standings = after;
        if self.trail.closure.is_none() {
            self.trail.closed_at = entry.index;
        }
        self.trail.begin_step(&step);
        self.violation = self.rules.iter_mut().find_map(|rule| rule.check(&step, &self.trail).err());
        self.trail.end_step(&step);
    }

    fn blame(&self, it: &Move, step: &Step) -> Blame {
        let Some(its) = holder(it.from) else { return Blame::None };
        let consumer = self.trail.consumer(its);
        let alone = || self.trail.held_by(its).count() == 1;
        let was_working = || consumer.is_some_and(|it| !it.is_get) || self.trail.bound_leases.contains(&its);
        match step.cause {
            _ if consumer.is_some_and(|consumer| consumer.sink_version > 0) => Blame::None,
            _ if step.verdict_on(it) == Some(Verdict::Nack) => Blame::Own,
            Cause::Command(_, Kind::Cancel(_), _) if was_working() && alone() => Blame::Own,
            _ if step.passes_time() && alone() => Blame::Perhaps,
            _ => Blame::None,
        }
    }

    /// The messages of a publish as the queue should keep them, and their size in the log.
    fn unpack(&mut self, from: StoreId, publish: &Publish, entry: &Applying) -> (Vec<Taken>, u64) {
        let (spec, is_chunked) = (&self.trail.spec, publish.chunks_before > 0);
        let mut packed = self.uploads.remove(&from).filter(|_| is_chunked).unwrap_or_default();
        packed.extend_from_slice(&publish.packed);
        let bytes = packed.len() as u64;
        let model = Taken {
            priority: publish.priority.max(spec.min_priority).min(spec.max_priority.unwrap_or(255)),
            entry: entry.index,
            published_ms: entry.clock_ms,
            ttl_ms: if spec.message_ttl_ms == 1 && spec.drop_expired { Some(0) } else { publish.ttl_ms },
            ..Taken::default()
        };
        let messages = packing::unpack(packed.into()).map(|message| {
            let weight = if is_chunked { bytes } else { message.body.len() as u64 };
            Taken { message, weight: spec.max_ready_bytes.and(Some(weight)), ..model.clone() }
        });
        (messages.collect(), bytes)
    }

    /// A publish that would overflow lets time pass first, and that makes a step of its own.
    fn offer(
        &mut self,
        from: StoreId,
        publish: &Publish,
        refusal: Option<Reason>,
        entry: &Applying,
    ) -> Offer {
        let (mut messages, bytes) = self.unpack(from, publish, entry);
        let mode = rules::overflow(&self.trail.spec);
        let overflows = |trail: &Trail| match mode {
            Some(Overflow::DropHead) => Some(false),
            _ => trail.overflows(trail.ready().chain(&messages)),
        };
        let has_moved = || {
            let moves = self.moves_to(&self.queue.state().standings());
            moves.iter().any(|it| it.from.is_some())
        };
        if refusal.is_some_and(|reason| reason != Reason::Overflow) {
            return Offer { bytes, overflows: None };
        }
        if overflows(&self.trail).unwrap_or_else(has_moved) {
            self.observe(Cause::RoomSought, Offer::default(), entry);
        }
        let offer = Offer { bytes, overflows: overflows(&self.trail) };
        let passes_on =
            mode == Some(Overflow::RejectPublishDlx) && self.trail.spec.dead_letter_exchange.is_some();
        if refusal.is_none() || passes_on {
            messages.iter_mut().for_each(|taken| taken.refused = refusal.is_some());
            self.trail.taken.extend(messages);
        }
        offer
    }
}

fn dies(it: &Move, step: &Step) -> bool {
    let is_purge = matches!(step.cause, Cause::Command(_, Kind::Purge(_), _));
    match (it.from, it.to) {
        (Some(Standing::Dead | Standing::Failed), _) => false,
        (_, None) => !is_purge && step.verdict_on(it) != Some(Verdict::Ack),
        (_, to) => matches!(to, Some(Standing::Dead | Standing::Failed)),
    }
}

impl Service for Spy {
    type State = QueueState;

    fn new(state: QueueState) -> Spy {
        Spy {
            queue: QueueService::new(state),
            rules: super::rules(),
            uploads: BTreeMap::new(),
            standings: Vec::new(),
            was_closed: false,
            trail: Trail { spec: rules::with_defaults(&QueueSpec::default()), ..Trail::default() },
            violation: None,
        }
    }

    fn state(&self) -> &QueueState {
        self.queue.state()
    }

    fn apply(&mut self, from: StoreId, command: Kind, entry: &mut Applying) -> Result<u64, Refusal> {
        let (result, mut offer) = (self.queue.apply(from, command.clone(), entry), Offer::default());
        self.was_closed = self.trail.closure.is_some();
        match (&command, &result) {
            (Kind::Chunk(chunk), Ok(_)) => {
                let upload = self.uploads.entry(from).or_default();
                upload.truncate(if chunk.part == 0 { 0 } else { upload.len() });
                upload.extend_from_slice(&chunk.packed);
            }
            (Kind::Publish(publish), Ok(0) | Err(_)) => {
                offer = self.offer(from, publish, result.as_ref().err().map(Refusal::reason), entry);
            }
            _ => {}
        }
        self.observe(Cause::Command(from, command, result.clone()), offer, entry);
        result
    }

    fn skip(&mut self, from: StoreId) {
        self.queue.skip(from);
    }

    fn end_session(&mut self, store: StoreId, forever: bool, entry: &mut Applying) {
        self.queue.end_session(store, forever, entry);
        self.observe(Cause::SessionEnded(store), Offer::default(), entry);
    }

    fn end_entry(&mut self, entry: &mut Applying, cx: &Context) {
        self.queue.end_entry(entry, cx);
        self.observe(Cause::EntryEnded, Offer::default(), entry);
    }

    fn flush(&mut self, _host: Host, _stuck: &mut Vec<StoreId>, _cx: &mut Context) -> Option<u64> {
        None
    }
}
