//! All replicas apply the same entries, and have the same state after them.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use quayside_core::group::{Group, Service};
use quayside_core::replica::{Image, Replica, Roster};
use quayside_protocol::internal::{LogEntry, Proposal, command, step};
use quayside_storage::{Engine, checkpoint};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Checked;
use crate::cluster::SimEngine;
use crate::history::{Violation, require};
use crate::paths::{Path, Paths};

const NAME: &str = "replicas agree";
/// A difference between states lasts, so it is enough to compare some.
const COMPARE_EVERY: u64 = 16;
/// Founders start with entry 1 applied.
pub const FIRST_INDEX: u64 = 2;

/// A group's history, as the first replica to apply each entry had it.
#[derive(Default)]
pub struct Canon {
    /// From `FIRST_INDEX`: each entry's term, and the entry as it is stored.
    pub entries: Vec<(u64, Bytes)>,
    /// By index.
    pub states: BTreeMap<u64, u64>,
    pub roster: Roster,
}

pub fn hash(image: &Image) -> u64 {
    xxh3_64_with_seed(&image.state, xxh3_64(&checkpoint::encode(&image.roster)))
}

/// Those that routers submitted in these entries.
pub fn commands(entries: impl Iterator<Item = (u64, Bytes)>) -> impl Iterator<Item = command::Kind> {
    let proposals =
        entries.filter_map(|(_, entry)| Proposal::decode(LogEntry::decode(entry).ok()?.data).ok());
    let commands = proposals.flat_map(|it| it.steps).flat_map(|step| match step.kind {
        Some(step::Kind::Submit(submit)) => submit.commands,
        _ => Vec::new(),
    });
    commands.filter_map(|command| command.kind)
}

impl Canon {
    pub fn last(&self) -> u64 {
        FIRST_INDEX - 1 + self.entries.len() as u64
    }

    /// Returns how many messages were published in the entries that go.
    pub fn forget_after(&mut self, index: u64) -> u64 {
        self.states.split_off(&(index + 1));
        let lost = self.entries.drain((index + 1 - FIRST_INDEX) as usize..);
        let counts = commands(lost).map(|command| match command {
            command::Kind::Publish(publish) => u64::from(publish.count),
            _ => 0,
        });
        counts.sum()
    }

    /// Called when a replica has applied more. Returns the hash of its state, if that was compared.
    pub fn check<S: Service>(
        &mut self,
        group: &Group<S>,
        engine: &SimEngine,
        paths: &mut Paths,
    ) -> Result<u64, Violation> {
        let replica = group.replica();
        let (id, number, index) = (replica.id(), replica.keys().group, replica.applied());
        if index > self.last() {
            self.extend(replica, engine, paths)?;
        }
        let Some(place) = index.checked_sub(FIRST_INDEX) else { return Ok(0) };
        let (term, its_term) = (self.entries[place as usize].0, replica.applied_term());
        require!(
            NAME,
            term == its_term,
            "entry {index} of group {number} was applied in terms {term} and {its_term}"
        );
        if !index.is_multiple_of(COMPARE_EVERY) {
            return Ok(0);
        }
        let state = hash(&group.image());
        let agreed = *self.states.entry(index).or_insert(state);
        require!(
            NAME,
            state == agreed,
            "replica {id} of group {number} has another state after entry {index}"
        );
        Ok(state)
    }

    fn extend(&mut self, replica: &Replica, engine: &SimEngine, paths: &mut Paths) -> Checked {
        let (keys, index) = (replica.keys(), replica.applied());
        let scan = keys.scan_entries(self.last() + 1..index + 1, usize::MAX);
        for (_, stored) in engine.peek(|engine| engine.scan(&scan)).unwrap_or_default() {
            self.entries.push((LogEntry::decode(&mut stored.clone()).map_or(0, |entry| entry.term), stored));
        }
        require!(
            NAME,
            self.last() == index,
            "group {} applied entry {index} before it was stored",
            keys.group
        );
        if self.roster != *replica.roster() {
            let (before, after) = (self.roster.voters.len(), replica.roster().voters.len());
            paths.reach_if(Path::VoterAdded, (1..after).contains(&before));
            paths.reach_if(
                Path::LearnerAdded,
                before > 0 && replica.roster().learners.len() > self.roster.learners.len(),
            );
            paths.reach_if(Path::VoterRemoved, after < before);
            self.roster = replica.roster().clone();
        }
        Ok(())
    }
}
