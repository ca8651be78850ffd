//! A queue takes nothing past its limits, or before it knows them, and refuses nothing that has room.

use quayside_protocol::internal::{Reason, command::Kind};

use super::{Cause, Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

const NAME: &str = "limits hold";

pub struct Limits;

impl Rule for Limits {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let Cause::Command(_, Kind::Publish(publish), result) = &step.cause else { return Ok(()) };
        require!(NAME, trail.settings_revision > 0, "a publish came before the queue's settings");
        let (spec, status) = (&trail.spec, &step.status);
        let exceeds = |count: u64, bytes: u64| {
            (1..status.messages + count).contains(&spec.max_messages)
                || (1..status.bytes + bytes).contains(&spec.max_bytes)
        };
        match result {
            Ok(0) => require!(NAME, !exceeds(0, 0), "{} messages of {} bytes", status.messages, status.bytes),
            Err(refusal) if refusal.reason() == Reason::Full => {
                require!(
                    NAME,
                    exceeds(publish.count.into(), step.offer.bytes),
                    "it has room: {}",
                    refusal.message
                );
            }
            _ => {}
        }
        Ok(())
    }
}
