//! No message stays ready, or is handed out, past its TTL. `failures` sees that none expires early.

use quayside_core::queue::Standing;

use super::{Rule, Step, Trail, slack_ms};
use crate::Checked;
use crate::history::require;

pub struct Expiry;

impl Rule for Expiry {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let ttl_ms = trail.spec.message_ttl_ms;
        if ttl_ms == 0 || !step.passes_time() {
            return Ok(());
        }
        for id in trail.with(Standing::Ready).chain(step.handed_out().map(|(id, _)| id)) {
            let late_ms = trail.expiry_ms(id).map_or(0, |expiry_ms| step.clock_ms.saturating_sub(expiry_ms));
            require!(
                "messages expire",
                late_ms <= slack_ms(ttl_ms),
                "message {id} is {late_ms} ms past its TTL"
            );
        }
        Ok(())
    }
}
