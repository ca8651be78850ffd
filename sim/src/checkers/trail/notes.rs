//! Keeps the trail's own record of settings, consumers and each message's past, from the commands alone.

use quayside_core::queue::Standing::{Dead, Delayed, Failed, Held, Ready};
use quayside_protocol::internal::{self, Reason, Settings, command::Kind};
use quayside_protocol::v1::Verdict;

use super::{Blame, Cause, Closure, End, Move, Step, Trail, deaths, holder};
use crate::paths::Path;

impl Trail {
    /// Before the rules see the step.
    pub(super) fn begin_step(&mut self, step: &Step) {
        self.note_command(step);
        step.moves.iter().for_each(|it| self.note_move(it, step));
        self.paths.reach_if(
            Path::RoomMadeInTime,
            matches!(step.cause, Cause::RoomSought) && !step.moves.is_empty(),
        );
    }

    /// After them, so that they still know the consumers that the step ends or stops.
    pub(super) fn end_step(&mut self, step: &Step) {
        let (before, mut may_delete) = (self.real_consumers().count(), self.spec.auto_delete);
        let ended: Vec<_> = self.holders().filter(|&its| self.is_ended_by(its, step)).collect();
        self.consumers.retain(|(its, _)| !ended.contains(its));
        self.bound_leases.retain(|its| !ended.contains(its));
        match step.cause {
            Cause::Command(from, Kind::Detach(detach), Ok(_)) => {
                let its = (from, detach.consumer);
                self.consumers.retain(|(holder, _)| *holder != its);
                if detach.bound && self.held_by(its).next().is_some() {
                    self.bound_leases.push(its);
                }
                // A webhook detaches when its settings change or it moves, and is back at once.
                may_delete &= detach.bound;
            }
            Cause::Command(from, Kind::Stop(id), Ok(_)) => self.set_prefetch((from, id), 0),
            Cause::Command(from, Kind::Prefetch(it), Ok(_)) => {
                self.set_prefetch((from, it.consumer), it.count)
            }
            _ => {}
        }
        let left = self.real_consumers().count();
        if left < before {
            self.used_ms = step.clock_ms;
            self.close_if(Closure::LastConsumerLeft, may_delete && left == 0);
        }
        let is_unused = step.passes_time()
            && (1..=step.clock_ms - self.used_ms).contains(&self.spec.expires_ms)
            && left + self.with(Dead).count() == 0;
        self.close_if(Closure::Unused, is_unused);
    }

    fn set_prefetch(&mut self, holder: super::Holder, count: u32) {
        self.consumers.iter_mut().filter(|(its, _)| *its == holder).for_each(|(_, it)| it.prefetch = count);
    }

    fn close_if(&mut self, closure: Closure, closes: bool) {
        self.closure = self.closure.or(closes.then_some(closure));
    }

    fn note_command(&mut self, step: &Step) {
        let Cause::Command(from, kind, result) = &step.cause else { return };
        match (kind, result) {
            (Kind::Publish(_), Ok(dropped)) => self.paths.reach_if(Path::DuplicateDropped, *dropped > 0),
            (Kind::Publish(_), Err(refusal)) => {
                self.paths.reach_if(Path::QueueFull, refusal.reason() == Reason::Full);
                self.paths.reach_if(Path::OverflowRefused, refusal.reason() == Reason::Overflow);
            }
            (Kind::Subscribe(subscribe), Ok(_)) => {
                self.consumers.push(((*from, subscribe.consumer), *subscribe));
                self.used_ms = if subscribe.forwards { self.used_ms } else { step.clock_ms };
            }
            (Kind::Subscribe(_), Err(refusal)) => {
                self.paths.reach_if(Path::ConsumerExcluded, refusal.reason() == Reason::Exists);
            }
            (Kind::Touch(_), Ok(_)) => self.used_ms = step.clock_ms,
            (Kind::Configure(settings), Ok(_)) if settings.revision > self.settings_revision => {
                self.configure(settings);
                self.used_ms = step.clock_ms;
            }
            (Kind::Close(false), _) => self.closure = Some(Closure::NodesWereDown),
            (Kind::Close(true) | Kind::CloseIf(_), result) => self.close_if(Closure::Asked, result.is_ok()),
            _ => {}
        }
    }

    fn configure(&mut self, settings: &Settings) {
        self.paths.reach_if(Path::SettingsChanged, self.settings_revision > 0);
        self.settings_revision = settings.revision;
        self.spec = settings.spec.clone().unwrap_or_default();
        if self.spec.max_ready_bytes.is_none() {
            self.taken.iter_mut().for_each(|taken| taken.weight = None);
        }
    }

    fn note_move(&mut self, it: &Move, step: &Step) {
        let (was_held, was_bound) = (holder(it.from), &self.bound_leases);
        let lease_ends = was_held.is_some_and(|its| was_bound.contains(&its) && step.settle_of(it).is_none());
        let Some(taken) = self.taken.get_mut(it.id as usize) else { return };
        taken.failures.0 += u32::from(it.blame == Blame::Own);
        taken.failures.1 += u32::from(it.blame != Blame::None);
        taken.returns += u32::from(was_held.is_some());
        let states: &[_] = match it.to {
            None => &[],
            Some(Ready) => &["ready"],
            Some(Delayed) => &["delayed"],
            Some(Held(..)) => &["unacked"],
            Some(Failed) => &["failed"],
            Some(Dead) => &["dead letter", "unacked"],
        };
        states.iter().for_each(|state| taken.states.extend((!taken.states.contains(state)).then_some(state)));
        match (it.from, it.to) {
            (_, None) if it.dies => taken.end = Some(End::Dropped),
            (Some(Held(..)), None) => taken.end = Some(End::Acknowledged),
            (Some(Dead), None) => taken.end = Some(End::Forwarded),
            (Some(Failed), None) => taken.end = Some(End::Discarded),
            (_, None) => taken.end = Some(End::Purged),
            (Some(Failed), _) => (taken.replayed, taken.failures) = (true, (0, 0)),
            _ => {}
        }
        let (end, paths) = (taken.end, &mut self.paths);
        paths.reach_if(Path::MessagePurged, end == Some(End::Purged));
        paths.reach_if(Path::MessageDropped, end == Some(End::Dropped));
        paths.reach_if(Path::FailureDiscarded, end == Some(End::Discarded));
        paths.reach_if(Path::FailureReplayed, it.from == Some(Failed) && it.to.is_some());
        paths.reach_if(Path::AckTimedOut, was_held.is_some() && step.passes_time());
        paths.reach_if(Path::RetryDelayed, was_held.is_some() && it.to == Some(Delayed));
        paths.reach_if(Path::BoundLeaseEnded, lease_ends);
        paths.reach_if(Path::TakenJustInTime, taken.ttl_ms == Some(0) && holder(it.to).is_some());
        paths.reach_if(
            Path::LetterFailed,
            it.from == Some(Dead) && step.verdict_on(it) == Some(Verdict::Reject),
        );
        if it.dies {
            let causes = deaths::causes(it, step, self);
            self.paths.reach_if(Path::MessageExpired, causes == [internal::Cause::Expired]);
            self.paths.reach_if(Path::DeliveryLimitReached, causes == [internal::Cause::DeliveryLimit]);
            self.paths
                .reach_if(Path::HeadPushedOut, causes == [internal::Cause::Maxlen] && it.from.is_some());
            self.taken[it.id as usize].causes = causes;
        }
    }
}
