//! Ticks, and doing without them.
//!
//! Once a group is idle and its live members are level, the leader tells them to sleep, and nobody ticks.
//! Node liveness then stands in for heartbeats: when a member's node comes, goes or restarts, the group wakes.
//! A follower that missed the word seeks election, which wakes the leader, which says it again.
//! A learner cannot, so it falls asleep by itself.

use std::sync::Arc;

use quayside_protocol::internal::{Sleep, to_group};
use raft::StateRole;
use rand::RngExt;

use super::Replica;
use crate::Context;
use crate::peers::Peers;

#[derive(Default)]
pub(super) struct Pace {
    asleep: bool,
    idle_ticks: usize,
    next_tick_ms: Option<u64>,
    /// Raft would draw this from an RNG that the simulator cannot seed.
    election_ticks: usize,
    /// Its leader's node has gone, so it need wait only long enough to keep clear of the other followers.
    orphaned: bool,
}

impl Replica {
    pub fn is_asleep(&self) -> bool {
        self.pace.asleep
    }

    pub(super) fn wake(&mut self) {
        self.pace.asleep = false;
        self.pace.idle_ticks = 0;
    }

    pub(crate) fn deadline(&self) -> Option<u64> {
        self.pace.next_tick_ms.filter(|_| !self.pace.asleep)
    }

    pub(crate) fn is_tick_due(&self, cx: &Context) -> bool {
        !self.pace.asleep && self.pace.next_tick_ms.is_none_or(|next| cx.now_ms >= next)
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        self.pace.next_tick_ms = Some(cx.now_ms + cx.limits.tick_ms);
        if self.is_leader() {
            return self.tick_leader(cx);
        }
        self.handover_ticks = 0;
        if !self.node.raft.promotable() {
            // It may be a voter and not know yet, so its leader's lease must run out for it to vote.
            self.node.tick();
            self.pace.idle_ticks += 1;
            if self.pace.idle_ticks > cx.limits.idle_ticks {
                self.pace.asleep = true;
                // It has missed how far the others are, and keeps no log for them.
                self.replicated = self.replicated.max(self.applied);
            }
            return;
        }
        // Raft requires a durable log of a replica that might win at once.
        if !self.is_durable() {
            return;
        }
        let is_first = self.roster.voters.keys().next() == Some(&self.id());
        if is_first && (self.term() <= 1 || self.roster.voters.len() == 1) {
            // With no leader to wait for, a timeout would only delay the start.
            self.node.campaign().expect("a voter may campaign");
            return;
        }
        if let Some(&first) =
            self.roster.voters.keys().next().filter(|_| self.term() <= 1 && self.pace.election_ticks == 0)
        {
            self.send(first, to_group::Body::Founded(true), cx);
        }
        let least = cx.limits.election_ticks;
        let (tick_ms, is_orphaned) = (cx.limits.tick_ms, std::mem::take(&mut self.pace.orphaned));
        if is_orphaned && self.node.raft.election_elapsed >= least {
            self.pace.election_ticks = least;
            self.pace.next_tick_ms = Some(cx.now_ms + cx.rng.random_range(1..=3 * tick_ms));
            return;
        }
        // Followers that one message woke would tick in step, and split the vote whenever their timeouts are equal.
        self.pace.next_tick_ms =
            Some(cx.now_ms + tick_ms + cx.rng.random_range(0..=tick_ms / 4) - tick_ms / 8);
        if self.pace.election_ticks == 0 {
            // After a start there may well be no leader to wait for.
            self.pace.election_ticks = cx.rng.random_range(least..=least + least / 2);
        } else if self.node.raft.election_elapsed == 0 {
            self.pace.election_ticks = cx.rng.random_range(least..2 * least);
        }
        self.node.raft.set_randomized_election_timeout(self.pace.election_ticks);
        self.node.tick();
    }

    /// Queues that are declared in a burst hold their first elections together, and so share the fsyncs.
    pub(crate) fn defer_first_election(&mut self, cx: &Context) {
        self.pace.next_tick_ms = Some(cx.now_ms.next_multiple_of(cx.limits.tick_ms));
    }

    pub(crate) fn hasten_first_election(&mut self) {
        self.pace.next_tick_ms.take_if(|_| self.node.raft.term <= 1);
    }

    fn tick_leader(&mut self, cx: &mut Context) {
        let stalled = self.peers.heard.contains_key(&cx.store) && !self.peers.is_up(cx.store);
        if stalled && self.roster.voters.len() > 1 {
            return self.step_down();
        }
        self.pace.idle_ticks += 1;
        if self.pace.idle_ticks < cx.limits.idle_ticks || !self.is_level() || self.has_heir(cx) {
            self.tick_handover(cx);
            self.tick_transfers(cx);
            self.node.tick();
            return;
        }
        self.pace.asleep = true;
        let (from, term, index, replicated) = (self.id(), self.term(), self.applied, self.replicated);
        for (to, _) in self.roster.members().filter(|&(to, _)| to != from && self.is_up(to)) {
            self.send(to, to_group::Body::Sleep(Sleep { to, from, term, index, replicated }), cx);
        }
    }

    fn is_level(&self) -> bool {
        let raft = &self.node.raft;
        let last = raft.raft_log.last_index();
        let mut live = raft.prs().iter().filter(|&(&replica, _)| replica != self.id() && self.is_up(replica));
        self.applied == last
            && self.sending.is_idle()
            && self.takes_proposals()
            && self.roster.is_quorum(|voter| self.is_up(voter))
            && live.all(|(_, progress)| progress.matched == last && progress.committed_index == last)
    }

    pub(super) fn receive_sleep(&mut self, sleep: &Sleep) {
        let raft = &self.node.raft;
        let follows =
            raft.state == StateRole::Follower && (raft.leader_id, raft.term) == (sleep.from, sleep.term);
        if follows
            && sleep.to == self.id()
            && raft.raft_log.last_index() == sleep.index
            && self.is_up(sleep.from)
        {
            self.pace.asleep = true;
            self.replicated = self.replicated.max(sleep.replicated);
        }
    }

    pub(crate) fn set_peers(&mut self, peers: Arc<Peers>, cx: &Context) {
        let before = std::mem::replace(&mut self.peers, peers);
        if self.has_heir(cx) {
            self.wake();
        }
        let changed =
            self.roster.members().filter(|&(_, store)| before.life(store) != self.peers.life(store));
        for (replica, store) in changed.collect::<Vec<_>>() {
            if self.is_leader() {
                self.wake();
                if before.life(store).is_some() {
                    self.abort_transfer(replica);
                }
            } else if replica == self.node.raft.leader_id && before.life(store).is_some() {
                self.wake();
                // The leader's lease ran out while no tick counted it.
                let raft = &mut self.node.raft;
                raft.election_elapsed = raft.election_elapsed.max(raft.election_timeout());
                self.pace.orphaned = true;
            }
        }
    }
}
