//! A consumer gets nothing past its latest prefetch, which is 0 once it is stopped.

use std::collections::BTreeSet;

use super::{Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

pub struct Prefetch;

impl Rule for Prefetch {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        for holder in step.handed_out().map(|(_, holder)| holder).collect::<BTreeSet<_>>() {
            let (held, prefetch) =
                (trail.held_by(holder).count(), trail.consumer(holder).map_or(0, |it| it.prefetch));
            require!("prefetch holds", held <= prefetch as usize, "{holder:?} holds {held} of {prefetch}");
        }
        Ok(())
    }
}
