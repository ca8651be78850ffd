//! Passes the leadership on without an election timeout.

use super::Replica;
use crate::Context;

/// In election timeouts, between tries that nothing presses for. A failed one holds proposals up for a timeout.
const PAUSE_ELECTIONS: usize = 8;

impl Replica {
    /// The voters to which this replica should hand over, once one of them is fit.
    fn heirs(&self, cx: &Context) -> impl Iterator<Item = u64> {
        let (is_leaving, leads) = (self.peers.is_leaving(cx.store), self.is_leader());
        let heirs = self.roster.voters.iter().filter(move |&(&replica, &store)| {
            let is_wanted = match is_leaving {
                true => self.peers.is_staying(store),
                false => store == self.roster.preferred && self.peers.is_calm(store),
            };
            leads && is_wanted && replica != self.id() && (is_leaving || self.roster.intends_to_vote(replica))
        });
        heirs.map(|(&replica, _)| replica)
    }

    pub(crate) fn has_heir(&self, cx: &Context) -> bool {
        self.heirs(cx).next().is_some()
    }

    pub(super) fn tick_handover(&mut self, cx: &Context) {
        self.handover_ticks = self.handover_ticks.saturating_sub(1);
        if !self.is_serving() || !self.takes_proposals() || self.node.raft.has_pending_conf() {
            return;
        }
        let fit: Vec<_> = self.heirs(cx).filter(|&heir| self.is_fit(heir)).collect();
        if fit.is_empty() || (self.handover_ticks > 0 && !self.peers.is_leaving(cx.store)) {
            return;
        }
        self.handover_ticks = PAUSE_ELECTIONS * cx.limits.election_ticks;
        let preferred = fit.iter().find(|&&heir| self.roster.store_of(heir) == Some(self.roster.preferred));
        // By the group's number, so that one node's leaderships spread over the others.
        let spread = xxhash_rust::xxh3::xxh3_64(&self.keys.group.to_be_bytes()) as usize;
        self.node.transfer_leader(*preferred.unwrap_or(&fit[spread % fit.len()]));
    }
}
