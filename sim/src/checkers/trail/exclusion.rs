//! An exclusive consumer is alone, and no other is refused. Gets and forwarders do not count.

use quayside_protocol::internal::{Reason, command::Kind};

use super::{Cause, Rule, Step, Trail, is_real};
use crate::Checked;
use crate::history::require;

pub struct Exclusion;

impl Rule for Exclusion {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let Cause::Command(from, Kind::Subscribe(new), result) = &step.cause else { return Ok(()) };
        let mut others = trail.real_consumers().filter(|(its, _)| *its != (*from, new.consumer));
        let clashes = is_real(new) && others.any(|(_, other)| other.exclusive || new.exclusive);
        let is_right = match result {
            Ok(_) => !clashes,
            Err(refusal) => clashes || refusal.reason() != Reason::Exists,
        };
        require!("an exclusive consumer is alone", is_right, "{new:?} met {result:?}");
        Ok(())
    }
}
