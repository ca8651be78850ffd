//! No message stays ready, or is handed out, past its queue's TTL or its own. `deaths` sees that none expires early.

use quayside_core::queue::Standing;

use super::{Rule, Step, Trail, slack_ms};
use crate::Checked;
use crate::history::require;

const NAME: &str = "messages expire";

pub struct Expiry;

impl Rule for Expiry {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        if !step.passes_time() {
            return Ok(());
        }
        for id in trail.with(Standing::Ready).chain(step.handed_out().map(|(id, _)| id)) {
            let taken = &trail.taken[id as usize];
            for ttl_ms in [trail.queue_ttl_ms(), taken.ttl_ms] {
                let late_ms = taken.overdue_ms(ttl_ms, step.clock_ms);
                require!(
                    NAME,
                    late_ms <= ttl_ms.map(slack_ms),
                    "message {id} is {late_ms:?} ms past its TTL"
                );
            }
        }
        let waits = trail.ready().any(|taken| taken.ttl_ms == Some(0) && !taken.replayed);
        require!(NAME, !waits, "a message with a TTL of 0 waits for a consumer");
        Ok(())
    }
}
