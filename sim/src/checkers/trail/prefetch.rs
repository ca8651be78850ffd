//! A consumer holds no more than its prefetch, and gets nothing once it is stopped.

use std::collections::BTreeSet;

use quayside_protocol::internal::command::Kind;

use super::{Cause, Holder, Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

const NAME: &str = "prefetch holds";

#[derive(Default)]
pub struct Prefetch {
    stopped: BTreeSet<Holder>,
}

impl Rule for Prefetch {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        for holder in step.handed_out().map(|(_, holder)| holder).collect::<BTreeSet<_>>() {
            let (held, prefetch) =
                (trail.held_by(holder), trail.consumer(holder).map_or(0, |it| it.prefetch));
            require!(NAME, held <= prefetch as usize, "{holder:?} holds {held} of {prefetch}");
            require!(NAME, !self.stopped.contains(&holder), "{holder:?} got more after its stop");
        }
        if let Cause::Command(from, Kind::Stop(consumer), _) = step.cause {
            self.stopped.insert((from, consumer));
        }
        Ok(())
    }
}
