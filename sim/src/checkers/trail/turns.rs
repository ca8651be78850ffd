//! A consumer with room is not passed over: no message goes to one of lower priority, stays ready, or dies of a TTL
//! of 0.

use std::collections::BTreeSet;

use quayside_core::queue::Standing;

use super::{Holder, Move, Rule, Step, Trail, holder};
use crate::Checked;
use crate::history::require;

const NAME: &str = "consumers get their turn";
/// A message that has come back this often may be a suspect, which is delivered alone.
const SUSPECT_RETURNS: u32 = 3;

#[derive(Default)]
pub struct Turns {
    /// They have let an ack timeout pass, and so may be paused.
    tardy: BTreeSet<Holder>,
    /// Messages from this id on have not met the consumers yet.
    first_new: u64,
}

impl Rule for Turns {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        if !step.passes_time() {
            return Ok(());
        }
        self.tardy.extend(step.moves.iter().filter_map(|it| holder(it.from)));
        let first_new = std::mem::replace(&mut self.first_new, trail.taken.len() as u64);
        let is_fleeting = |it: &&Move| {
            it.dies
                && it.id >= first_new
                && it.from == Some(Standing::Ready)
                && trail.taken[it.id as usize].ttl_ms == Some(0)
        };
        let unserved =
            trail.with(Standing::Ready).chain(step.moves.iter().filter(is_fleeting).map(|it| it.id)).next();
        let is_suspect = |id: u64| trail.taken[id as usize].returns >= SUSPECT_RETURNS;
        if (unserved.is_none() && step.moves.is_empty())
            || trail.with(Standing::Ready).chain(step.moves.iter().map(|it| it.id)).any(is_suspect)
        {
            return Ok(());
        }
        for (its, consumer) in trail.consumers.iter().filter(|(_, it)| !it.forwards) {
            let has_room = !self.tardy.contains(its)
                && (!trail.spec.single_active_consumer || trail.first_consumer() == Some(*its))
                && trail.held_by(*its).count() < consumer.prefetch as usize
                && !trail.held_by(*its).any(is_suspect);
            let is_lower = |other| trail.consumer(other).is_some_and(|it| it.priority < consumer.priority);
            let missed = unserved.or(step.handed_out().find(|&(_, to)| is_lower(to)).map(|(id, _)| id));
            require!(NAME, !has_room || missed.is_none(), "{its:?} has room, and did not get {missed:?}");
        }
        Ok(())
    }
}
