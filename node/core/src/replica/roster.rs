//! A group's members, and the single steps that take them to those intended.

use std::collections::BTreeMap;

use quayside_protocol::internal::{Intent, Member};
use raft::eraftpb::{ConfChange, ConfChangeType, ConfState};
use serde::{Deserialize, Serialize};

use crate::StoreId;
use crate::encoded::Encoded;

/// Stores by replica id.
type Members = BTreeMap<u64, StoreId>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub voters: Members,
    pub learners: Members,
    /// The index of the last change of members.
    pub changed_at: u64,
    /// The node that should lead, or 0.
    pub preferred: StoreId,
    /// Logged, so that a leader with an old catalog cannot undo a change.
    intent: Encoded<Intent>,
    intent_version: u64,
    settled: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Move {
    Change(ConfChange),
    HandOver(u64),
}

fn members(list: &[Member]) -> Members {
    list.iter().map(|member| (member.replica, member.store)).collect()
}

fn change(change_type: ConfChangeType, (&node_id, &store): (&u64, &StoreId)) -> Option<Move> {
    Some(Move::Change(ConfChange { change_type, node_id, id: store, ..ConfChange::default() }))
}

impl Roster {
    pub(super) fn founded(intent: &Intent) -> Roster {
        let (voters, learners) = (members(&intent.voters), members(&intent.learners));
        let mut roster = Roster { voters, learners, ..Roster::default() };
        roster.intend(intent);
        roster
    }

    pub fn members(&self) -> impl Iterator<Item = (u64, StoreId)> {
        self.voters.iter().chain(&self.learners).map(|(&replica, &store)| (replica, store))
    }

    pub fn store_of(&self, replica: u64) -> Option<StoreId> {
        self.voters.get(&replica).or_else(|| self.learners.get(&replica)).copied()
    }

    pub fn intent_version(&self) -> u64 {
        self.intent_version
    }

    /// Whether the members are those intended.
    pub fn is_settled(&self) -> bool {
        self.settled
    }

    pub(super) fn intends_to_vote(&self, replica: u64) -> bool {
        self.settled || self.intent.get().voters.iter().any(|voter| voter.replica == replica)
    }

    pub(super) fn is_quorum(&self, counts: impl Fn(u64) -> bool) -> bool {
        self.voters.keys().filter(|&&voter| counts(voter)).count() > self.voters.len() / 2
    }

    pub(super) fn conf_state(&self) -> ConfState {
        ConfState::from((self.voters.keys().copied(), self.learners.keys().copied()))
    }

    pub(super) fn intend(&mut self, intent: &Intent) {
        if intent.version > self.intent_version {
            self.intent = Encoded::new(intent);
            (self.intent_version, self.preferred) = (intent.version, intent.leader);
            self.compare();
        }
    }

    pub(super) fn apply(&mut self, change: &ConfChange, index: u64) {
        self.voters.remove(&change.node_id);
        self.learners.remove(&change.node_id);
        match change.change_type {
            ConfChangeType::AddNode => self.voters.insert(change.node_id, change.id),
            ConfChangeType::AddLearnerNode => self.learners.insert(change.node_id, change.id),
            ConfChangeType::RemoveNode => None,
        };
        self.changed_at = index;
        self.compare();
    }

    fn compare(&mut self) {
        let intent = self.intent.get();
        self.settled = self.voters == members(&intent.voters) && self.learners == members(&intent.learners);
    }

    /// `fit`: the replica is up and has caught up. Voters leave only once those who replace them have.
    pub(super) fn next_move(&self, leader: u64, fit: impl Fn(u64) -> bool) -> Option<Move> {
        let intent = self.intent.get();
        let (voters, learners) = (members(&intent.voters), members(&intent.learners));
        let wanted = |replica| voters.contains_key(replica) || learners.contains_key(replica);
        if let Some(new) =
            voters.iter().chain(&learners).find(|(replica, _)| self.store_of(**replica).is_none())
        {
            return change(ConfChangeType::AddLearnerNode, new);
        }
        if let Some(unwanted) = self.learners.iter().find(|(replica, _)| !wanted(replica)) {
            return change(ConfChangeType::RemoveNode, unwanted);
        }
        let leaving = self.voters.iter().filter(|(replica, _)| !voters.contains_key(replica));
        let leaving = leaving.min_by_key(|(replica, _)| fit(**replica)).filter(|(leaving, _)| {
            let staying_fit = self.voters.keys().filter(|&voter| voter != *leaving && fit(*voter)).count();
            staying_fit > (self.voters.len() - 1) / 2
        });
        let dismiss = |leaving: (_, _)| {
            change(
                if wanted(leaving.0) { ConfChangeType::AddLearnerNode } else { ConfChangeType::RemoveNode },
                leaving,
            )
        };
        let mut waiting = self.learners.iter().filter(|(replica, _)| voters.contains_key(replica)).peekable();
        if waiting.peek().is_some() {
            let ready = waiting.find(|(replica, _)| fit(**replica))?;
            // Beside a dead voter, a new one raises the majority, and its loss would then stop the group.
            let dead = leaving.filter(|(replica, _)| !fit(**replica));
            return dead.map_or_else(|| change(ConfChangeType::AddNode, ready), dismiss);
        }
        if !voters.contains_key(&leader) {
            let heirs = voters.iter().filter(|(replica, _)| fit(**replica));
            return heirs
                .min_by_key(|(_, store)| **store != self.preferred)
                .map(|(&heir, _)| Move::HandOver(heir));
        }
        dismiss(leaving?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn intent(version: u64, voters: &[u64]) -> Intent {
        let voters = voters.iter().map(|&replica| Member { replica, store: replica * 10 }).collect();
        Intent { version, voters, ..Intent::default() }
    }

    fn moves(roster: &mut Roster, leader: u64, fit: &[u64]) -> Vec<String> {
        let mut made = Vec::new();
        while let Some(next) = roster.next_move(leader, |replica| fit.contains(&replica)) {
            let Move::Change(change) = next else {
                made.push(format!("{next:?}"));
                break;
            };
            made.push(format!("{:?} {}", change.change_type, change.node_id));
            roster.apply(&change, 1);
        }
        made
    }

    #[test]
    fn a_voter_leaves_only_after_its_replacement_has_caught_up() {
        let mut roster = Roster::founded(&intent(1, &[1, 2, 3]));
        roster.intend(&intent(2, &[1, 2, 4]));
        assert_eq!(moves(&mut roster, 1, &[1, 2, 3]), ["AddLearnerNode 4"]);
        assert_eq!(moves(&mut roster.clone(), 1, &[1, 2, 3, 4]), ["AddNode 4", "RemoveNode 3"]);
        assert_eq!(moves(&mut roster, 1, &[1, 2, 4]), ["RemoveNode 3", "AddNode 4"]);
        assert!(roster.is_settled());
    }

    #[test]
    fn a_leader_hands_over_before_it_is_removed() {
        let mut roster = Roster::founded(&intent(1, &[1, 2, 3]));
        roster.intend(&intent(2, &[3]));
        assert_eq!(moves(&mut roster, 1, &[1, 2, 3]), ["HandOver(3)"]);
        assert_eq!(moves(&mut roster, 3, &[1, 2, 3]), ["RemoveNode 1", "RemoveNode 2"]);
    }
}
