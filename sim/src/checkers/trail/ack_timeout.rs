//! A delivery is taken back once its ack timeout has passed, and not before. A parser's never is.

use std::collections::BTreeMap;

use super::{Rule, Step, Trail, holder};
use crate::Checked;
use crate::history::require;

const NAME: &str = "ack timeouts are kept";
/// The time of a delivery is rounded up by the timeout that held then, which may have been much longer.
const SLACK_MS: u64 = 1024;

#[derive(Default)]
pub struct AckTimeout {
    /// By id: when each delivery that can time out was made.
    since_ms: BTreeMap<u64, u64>,
}

impl Rule for AckTimeout {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let timeout_ms = trail.spec.ack_timeout_ms;
        for it in step.moves.iter().filter(|it| holder(it.from).is_some()) {
            let held_ms = self.since_ms.remove(&it.id).map(|since_ms| step.clock_ms - since_ms);
            let early = step.passes_time() && held_ms < Some(timeout_ms);
            require!(NAME, !early, "message {} was taken back after {held_ms:?} of {timeout_ms} ms", it.id);
        }
        for (id, holder) in step.handed_out() {
            if trail.consumer(holder).is_none_or(|consumer| consumer.sink_version == 0) {
                self.since_ms.insert(id, step.clock_ms);
            }
        }
        let late =
            self.since_ms.iter().find(|(_, since_ms)| step.clock_ms - **since_ms > timeout_ms + SLACK_MS);
        require!(NAME, late.is_none() || !step.passes_time(), "{late:?} is held past {timeout_ms} ms");
        Ok(())
    }
}
