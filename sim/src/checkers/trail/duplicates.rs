//! A message is dropped as a duplicate if, and only if, its key was taken in within the window.

use std::collections::BTreeMap;

use bytes::Bytes;
use quayside_protocol::internal::command::Kind;

use super::{Cause, Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

#[derive(Default)]
pub struct Duplicates {
    seen_ms: BTreeMap<Bytes, u64>,
}

impl Rule for Duplicates {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let is_recent = |seen_ms: u64| step.clock_ms - seen_ms < trail.spec.dedup_window_ms;
        if step.passes_time() {
            self.seen_ms.retain(|_, seen_ms| is_recent(*seen_ms));
        }
        let Cause::Command(_, Kind::Publish(publish), Ok(dropped)) = &step.cause else { return Ok(()) };
        let repeats = self.seen_ms.get(&publish.key).is_some_and(|&seen_ms| is_recent(seen_ms));
        require!("once per key", *dropped == u64::from(repeats), "a repeat: {repeats}; dropped: {dropped}");
        if !repeats && !publish.key.is_empty() {
            self.seen_ms.insert(publish.key.clone(), step.clock_ms);
        }
        Ok(())
    }
}
