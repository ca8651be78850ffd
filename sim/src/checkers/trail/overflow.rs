//! The ready messages keep to `max_ready` and `max_ready_bytes`: a publish is refused exactly if it would pass them, or
//! else the head makes way. `deaths` sees that no more is pushed out than must be.

use quayside_core::queue::rules::{self, Overflow as Mode};
use quayside_protocol::internal::{Reason, command::Kind};

use super::{Cause, Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

const NAME: &str = "limits hold";

pub struct Overflow;

impl Rule for Overflow {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        if let (Cause::Command(_, Kind::Publish(_), result), Some(overflows)) =
            (&step.cause, step.offer.overflows)
        {
            let refused = result.as_ref().is_err_and(|refusal| refusal.reason() == Reason::Overflow);
            require!(
                NAME,
                refused == overflows,
                "a publish overflows: {overflows}; its result is {result:?}"
            );
        }
        if step.passes_time() && rules::overflow(&trail.spec) == Some(Mode::DropHead) {
            let overflows = trail.overflows(trail.ready()) == Some(true);
            require!(NAME, !overflows, "{} messages stay ready", trail.ready().count());
        }
        Ok(())
    }
}
