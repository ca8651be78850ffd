//! Where each message of a queue is. For checking a log offline.

use super::QueueState;
use crate::StoreId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Ready,
    Delayed,
    /// By this node's consumer, under this delivery number.
    Held((StoreId, u64), u64),
    Failed,
    /// It waits for a forwarder.
    Dead,
}

impl QueueState {
    /// In the order of their ids.
    pub fn standings(&self) -> Vec<(u64, Standing)> {
        let failed = self.failed.ids.iter().cloned().flatten().map(|id| (id, Standing::Failed));
        let dead = self.dead.standings().map(|(id, _)| (id, Standing::Dead));
        let mut all: Vec<_> =
            self.waiting.standings().chain(self.consumers.standings()).chain(failed).chain(dead).collect();
        all.sort();
        all
    }
}
