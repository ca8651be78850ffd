//! A message fails only if it is rejected, has expired, or has used up the delivery limit by failures of its own.
//! So a poison message takes none with it.

use quayside_core::queue::Standing;
use quayside_protocol::v1::Verdict;

use super::{Blame, Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

const NAME: &str = "only failures with cause";

pub struct Failures;

impl Rule for Failures {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let limit = trail.spec.delivery_limit.filter(|&limit| limit > 0).unwrap_or(u32::MAX);
        for it in &step.moves {
            let (id, (least, most)) = (it.id, trail.taken[it.id as usize].failures);
            if it.to == Some(Standing::Failed) {
                let has_cause = step.verdict_on(it) == Some(Verdict::Reject)
                    || trail.expiry_ms(id).is_some_and(|expiry_ms| expiry_ms <= step.clock_ms)
                    || (it.blame != Blame::None && most >= limit);
                require!(NAME, has_cause, "message {id} failed, with at most {most} failures of its own");
            } else {
                let is_over = it.blame == Blame::Own && least >= limit;
                require!(NAME, !is_over, "message {id} goes on after {least} failures, of {limit} allowed");
            }
        }
        Ok(())
    }
}
