//! Wraps a queue, and notes what each command does to its messages.

use std::collections::BTreeMap;

use quayside_core::group::{Applying, Host, Service};
use quayside_core::queue::{QueueService, QueueState, Standing, rules};
use quayside_core::{Context, StoreId, packing};
use quayside_protocol::internal::{Reason, Refusal, command::Kind};
use quayside_protocol::v1::{QueueSpec, Verdict};

use super::{Blame, Cause, End, Move, Rule, Step, Taken, Trail, holder, moves};
use crate::history::Violation;
use crate::paths::Path;

pub struct Spy {
    queue: QueueService,
    rules: Vec<Box<dyn Rule>>,
    /// The pieces so far of each node's large message.
    uploads: BTreeMap<StoreId, Vec<u8>>,
    pub trail: Trail,
    pub violation: Option<Violation>,
}

impl Spy {
    fn observe(&mut self, cause: Cause, clock_ms: u64) {
        if self.violation.is_some() {
            return;
        }
        let (after, status) = (self.queue.state().standings(), self.queue.state().status());
        let offered_bytes = match &cause {
            Cause::Command(from, Kind::Publish(it), _) => {
                it.packed.len() + self.uploads.get(from).filter(|_| it.chunks_before > 0).map_or(0, Vec::len)
            }
            _ => 0,
        } as u64;
        let mut step =
            Step { cause, clock_ms, moves: moves(&self.trail.standings, &after), status, offered_bytes };
        let blames: Vec<_> = step.moves.iter().map(|it| self.blame(it, &step)).collect();
        step.moves.iter_mut().zip(blames).for_each(|(it, blame)| it.blame = blame);
        self.trail.standings = after;
        self.note_command(&step);
        step.moves.iter().for_each(|it| self.note_move(it, &step));
        self.violation = self.rules.iter_mut().find_map(|rule| rule.check(&step, &self.trail).err());
        let has_consumers = |trail: &Trail| trail.consumers.iter().any(|(_, it)| !it.is_get);
        let had_consumers = has_consumers(&self.trail);
        self.trail.consumers.retain(|&(holder, _)| match &step.cause {
            Cause::Command(_, _, Err(_)) => true,
            Cause::Command(from, Kind::Cancel(id) | Kind::Finish(id), _) => holder != (*from, *id),
            Cause::Command(from, Kind::Detach(detach), _) => holder != (*from, detach.consumer),
            Cause::SessionEnded(store) => holder.0 != *store,
            _ => true,
        });
        // A webhook detaches when its settings change or it moves, and is back at once.
        let detaches = matches!(step.cause, Cause::Command(_, Kind::Detach(_), _));
        self.trail.lost_all_consumers |= had_consumers && !detaches && !has_consumers(&self.trail);
    }

    fn blame(&self, it: &Move, step: &Step) -> Blame {
        let Some(its) = holder(it.from) else { return Blame::None };
        let consumer = self.trail.consumer(its);
        let alone = || self.trail.held_by(its) == 1;
        match step.cause {
            _ if consumer.is_some_and(|consumer| consumer.sink_version > 0) => Blame::None,
            _ if step.verdict_on(it) == Some(Verdict::Nack) => Blame::Own,
            Cause::Command(_, Kind::Cancel(_), _) if consumer.is_some_and(|it| !it.is_get) && alone() => {
                Blame::Own
            }
            _ if step.passes_time() && alone() => Blame::Perhaps,
            _ => Blame::None,
        }
    }

    fn note_command(&mut self, step: &Step) {
        let (Cause::Command(from, kind, result), trail) = (&step.cause, &mut self.trail) else { return };
        match (kind, result) {
            _ if trail.outlived_its_nodes => {}
            (Kind::Chunk(chunk), Ok(_)) => {
                let upload = self.uploads.entry(*from).or_default();
                upload.truncate(if chunk.part == 0 { 0 } else { upload.len() });
                upload.extend_from_slice(&chunk.packed);
            }
            (Kind::Publish(publish), Ok(0)) => {
                let mut packed =
                    self.uploads.remove(from).filter(|_| publish.chunks_before > 0).unwrap_or_default();
                packed.extend_from_slice(&publish.packed);
                let model =
                    Taken { priority: publish.priority, published_ms: step.clock_ms, ..Taken::default() };
                trail
                    .taken
                    .extend(packing::unpack(packed.into()).map(|message| Taken { message, ..model.clone() }));
            }
            (Kind::Publish(_), Ok(_)) => trail.paths.reach(Path::DuplicateDropped),
            (Kind::Publish(_), Err(refusal)) => {
                trail.paths.reach_if(Path::QueueFull, refusal.reason() == Reason::Full)
            }
            (Kind::Subscribe(subscribe), Ok(_)) => {
                trail.consumers.push(((*from, subscribe.consumer), *subscribe))
            }
            (Kind::Configure(settings), _) if settings.revision > trail.settings_revision => {
                trail.paths.reach_if(Path::SettingsChanged, trail.settings_revision > 0);
                trail.settings_revision = settings.revision;
                trail.spec = settings.spec.clone().unwrap_or_default();
            }
            (Kind::Close(asked), _) => {
                trail.closed_as_asked.get_or_insert(*asked);
                trail.outlived_its_nodes = !asked;
            }
            _ => {}
        }
    }

    fn note_move(&mut self, it: &Move, step: &Step) {
        let Trail { taken, paths, .. } = &mut self.trail;
        let Some(taken) = taken.get_mut(it.id as usize) else { return };
        taken.failures.0 += u32::from(it.blame == Blame::Own);
        taken.failures.1 += u32::from(it.blame != Blame::None);
        let state = it.to.map(|standing| match standing {
            Standing::Ready => "ready",
            Standing::Delayed => "delayed",
            Standing::Held(..) => "unacked",
            Standing::Failed => "failed",
            Standing::Dead => "dead letter",
        });
        taken.states.extend(state.filter(|state| !taken.states.contains(state)));
        match (it.from, it.to) {
            (Some(Standing::Held(..)), None) => taken.end = Some(End::Acknowledged),
            (Some(Standing::Failed), None) => taken.end = Some(End::Discarded),
            (_, None) => taken.end = Some(End::Purged),
            (Some(Standing::Failed), _) => (taken.replayed, taken.failures) = (true, (0, 0)),
            _ => {}
        }
        let (was_held, fails) = (holder(it.from).is_some(), it.to == Some(Standing::Failed));
        paths.reach_if(Path::MessagePurged, taken.end == Some(End::Purged));
        paths.reach_if(Path::FailureDiscarded, taken.end == Some(End::Discarded));
        paths.reach_if(Path::FailureReplayed, it.from == Some(Standing::Failed) && it.to.is_some());
        paths.reach_if(Path::MessageExpired, fails && !was_held);
        paths.reach_if(Path::DeliveryLimitReached, fails && it.blame == Blame::Own);
        paths.reach_if(Path::AckTimedOut, was_held && step.passes_time());
        paths.reach_if(Path::RetryDelayed, was_held && it.to == Some(Standing::Delayed));
    }
}

impl Service for Spy {
    type State = QueueState;

    fn new(state: QueueState) -> Spy {
        Spy {
            queue: QueueService::new(state),
            rules: super::rules(),
            uploads: BTreeMap::new(),
            trail: Trail { spec: rules::with_defaults(&QueueSpec::default()), ..Trail::default() },
            violation: None,
        }
    }

    fn state(&self) -> &QueueState {
        self.queue.state()
    }

    fn apply(&mut self, from: StoreId, command: Kind, entry: &mut Applying) -> Result<u64, Refusal> {
        let result = self.queue.apply(from, command.clone(), entry);
        self.observe(Cause::Command(from, command, result.clone()), entry.clock_ms);
        result
    }

    fn skip(&mut self, from: StoreId) {
        self.queue.skip(from);
    }

    fn end_session(&mut self, store: StoreId, forever: bool, entry: &mut Applying) {
        self.queue.end_session(store, forever, entry);
        self.observe(Cause::SessionEnded(store), entry.clock_ms);
    }

    fn end_entry(&mut self, entry: &mut Applying, cx: &Context) {
        self.queue.end_entry(entry, cx);
        self.observe(Cause::EntryEnded, entry.clock_ms);
    }

    fn flush(&mut self, _host: Host, _stuck: &mut Vec<StoreId>, _cx: &mut Context) -> Option<u64> {
        None
    }
}
