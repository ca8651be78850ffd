//! A message dies only if it is rejected, has expired, is one too many, or has used up the delivery limit by failures
//! of its own. So a poison message takes none with it. It is then dead-lettered, kept or dropped as the settings say.

use quayside_core::queue::Standing;
use quayside_core::queue::rules::{self, Overflow};
use quayside_protocol::internal::Cause;
use quayside_protocol::v1::Verdict;

use super::{Blame, Move, Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

const NAME: &str = "only failures with cause";

pub struct Deaths;

fn delivery_limit(trail: &Trail) -> u32 {
    trail.spec.delivery_limit.filter(|&limit| limit > 0).unwrap_or(u32::MAX)
}

/// It was at the head, and the messages from it on were too many.
fn is_pushed_out(it: &Move, step: &Step, trail: &Trail) -> bool {
    let is_behind = |id: &u64| trail.rank(*id) >= trail.rank(it.id);
    let died = step.moves.iter().filter(|other| other.dies).map(|other| other.id).filter(is_behind);
    let from_it_on = trail.ready().chain(died.map(|id| &trail.taken[id as usize]));
    rules::overflow(&trail.spec) == Some(Overflow::DropHead)
        && step.passes_time()
        && trail.with(Standing::Ready).all(|id| is_behind(&id))
        && trail.overflows(from_it_on) != Some(false)
}

/// Those that may have sent the message where it went.
pub(super) fn causes(it: &Move, step: &Step, trail: &Trail) -> Vec<Cause> {
    let (spec, taken) = (&trail.spec, &trail.taken[it.id as usize]);
    let is_past = |ttl_ms| taken.overdue_ms(ttl_ms, step.clock_ms).is_some();
    let is_spent = it.blame != Blame::None && taken.failures.1 >= delivery_limit(trail);
    // With whether it applies, and whether the message then goes to the failed list.
    let all = [
        (Cause::Rejected, step.verdict_on(it) == Some(Verdict::Reject), true),
        (Cause::Expired, is_past(trail.queue_ttl_ms()), !spec.drop_expired),
        (Cause::Expired, is_past(taken.ttl_ms), false),
        (Cause::DeliveryLimit, is_spent, !spec.drop_undeliverable),
        (Cause::Maxlen, (taken.refused && it.from.is_none()) || is_pushed_out(it, step, trail), false),
    ];
    let place = |is_kept: bool| match spec.dead_letter_exchange {
        Some(_) => Some(Standing::Dead),
        None => is_kept.then_some(Standing::Failed),
    };
    all.into_iter()
        .filter(|&(_, applies, is_kept)| applies && it.to == place(is_kept))
        .map(|it| it.0)
        .collect()
}

impl Rule for Deaths {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let limit = delivery_limit(trail);
        for it in &step.moves {
            let taken = &trail.taken[it.id as usize];
            let (least, most) = taken.failures;
            if it.dies {
                require!(NAME, !taken.causes.is_empty(), "{it:?}, with at most {most} failures of its own");
            } else {
                let is_over = it.blame == Blame::Own && least >= limit;
                require!(
                    NAME,
                    !is_over,
                    "message {} goes on after {least} failures, of {limit} allowed",
                    it.id
                );
            }
        }
        Ok(())
    }
}
