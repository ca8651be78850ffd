//! A queue turns clients away exactly once it has closed: as asked, after its last consumer, or unused for `expires_ms`.
//! A touch and a conditional delete go by its true counts.

use quayside_core::queue::{Census, Standing};
use quayside_protocol::internal::{Reason, command::Kind};

use super::{Cause, Closure, Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

const NAME: &str = "only deletions with cause";

pub struct Closing;

impl Rule for Closing {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let Cause::Command(_, kind, result) = &step.cause else { return Ok(()) };
        if let Kind::Publish(_) | Kind::Chunk(_) | Kind::Subscribe(_) | Kind::Touch(_) = kind {
            let is_gone = result.as_ref().is_err_and(|refusal| refusal.reason() == Reason::NotFound);
            require!(
                NAME,
                is_gone == step.was_closed,
                "a queue closed by {:?} answers {result:?}",
                trail.closure
            );
        }
        let counts = || (trail.ready().count() as u64, trail.real_consumers().count() as u64);
        match (kind, result) {
            (Kind::Touch(_), Ok(census)) => {
                let Census { ready, consumers } = Census::of_result(*census);
                let is_right = (ready, consumers) == counts();
                require!(
                    "counters add up",
                    is_right,
                    "a touch found {ready} and {consumers} of {:?}",
                    counts()
                );
            }
            (Kind::CloseIf(it), _) if trail.closure != Some(Closure::NodesWereDown) => {
                let (ready, consumers) = counts();
                let waiting = ready + trail.with(Standing::Delayed).count() as u64;
                let stays = (it.unused && consumers > 0) || (it.empty && waiting > 0);
                require!(NAME, result.clone().ok() == (!stays).then_some(ready), "{it:?} met {result:?}");
            }
            _ => {}
        }
        Ok(())
    }
}
