//! A message that is delayed, by its publisher, by a nack or by the backoff, waits that long and no longer.

use std::collections::BTreeMap;

use quayside_core::queue::Standing;
use quayside_protocol::internal::command::Kind;

use super::{Blame, Cause, Move, Rule, Step, Trail, slack_ms};
use crate::Checked;
use crate::history::require;

const NAME: &str = "delays are kept";

#[derive(Default)]
pub struct Delays {
    /// By id: the earliest and the latest time at which its wait may end.
    due_ms: BTreeMap<u64, (u64, u64)>,
}

/// The least and the most that the message must wait from now.
fn wait_ms(it: &Move, step: &Step, trail: &Trail) -> (u64, u64) {
    let (spec, (least, most)) = (&trail.spec, trail.taken[it.id as usize].failures);
    let backoff_ms =
        |failures: u32| (spec.retry_delay_ms << (failures - 1).min(24)).min(spec.retry_delay_max_ms);
    match (&step.cause, step.settle_of(it).and_then(|settle| settle.delay_ms), it.blame) {
        (Cause::Command(_, Kind::Publish(publish), _), ..) => (publish.delay_ms, publish.delay_ms),
        (_, _, Blame::None) => (0, 0),
        (_, Some(delay_ms), _) => (delay_ms, delay_ms),
        (_, _, Blame::Own) => (backoff_ms(least), backoff_ms(most)),
        (_, _, Blame::Perhaps) => (0, backoff_ms(most)),
    }
}

impl Rule for Delays {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let now_ms = step.clock_ms;
        for it in &step.moves {
            let (id, (least_ms, most_ms)) = (it.id, wait_ms(it, step, trail));
            if let Some((earliest_ms, _)) = self.due_ms.remove(&id) {
                require!(NAME, now_ms >= earliest_ms, "message {id} came {} ms early", earliest_ms - now_ms);
            }
            if it.to == Some(Standing::Delayed) {
                require!(NAME, most_ms > 0, "message {id} is delayed for no cause");
                self.due_ms.insert(id, (now_ms + least_ms, now_ms + most_ms + slack_ms(most_ms)));
            } else {
                let waits = least_ms > 0 && !it.dies;
                require!(NAME, !waits, "message {id} did not wait its {least_ms} ms");
            }
        }
        let late = self.due_ms.iter().find(|(_, (_, latest_ms))| now_ms > *latest_ms);
        require!(NAME, late.is_none() || !step.passes_time(), "{late:?} still waits at {now_ms}");
        Ok(())
    }
}
