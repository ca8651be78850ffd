//! A group has at most one leader in a term.

use std::collections::BTreeMap;

use quayside_core::GroupId;
use quayside_core::replica::Replica;

use crate::Checked;
use crate::history::require;
use crate::paths::{Path, Paths};

#[derive(Default)]
pub struct Leaders(BTreeMap<(GroupId, u64), u64>);

impl Leaders {
    /// Called when a replica has won.
    pub fn check(&mut self, winner: &Replica, paths: &mut Paths) -> Checked {
        let (group, term, id) = (winner.keys().group, winner.term(), winner.id());
        let before = self.0.range((group, 0)..(group, term)).next_back();
        paths.reach_if(Path::LeaderChanged, before.is_some_and(|(_, &before)| before != id));
        // A sole voter wins at once, so a crash before its vote is stored lets it win that term again.
        let other = self.0.insert((group, term), id).filter(|&other| other != id);
        require!(
            "one leader per term",
            other.is_none(),
            "{other:?} and {id} won term {term} of group {group}"
        );
        Ok(())
    }
}
