//! With a single active consumer, only the first gets messages. A get is served only while there is none.

use super::{Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

pub struct SingleActive;

impl Rule for SingleActive {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let active = trail.first_consumer();
        for (id, holder) in step.handed_out().filter(|_| trail.spec.single_active_consumer) {
            require!(
                "one active consumer",
                Some(holder) == active,
                "message {id} went to {holder:?}, not {active:?}"
            );
        }
        Ok(())
    }
}
