//! What a replica keeps on disk besides entries and rows, and how it starts from that.

use bytes::Bytes;
use quayside_protocol::internal::{Extent, Intent, Member};
use quayside_storage::keys::{GroupKeys, GroupRecord};
use quayside_storage::{Engine, Error, Family, Op, Store, checkpoint};
use raft::eraftpb::{Entry, HardState};
use serde::{Deserialize, Serialize};

use super::log::Terms;
use super::roster::Roster;
use super::trimmer::Trimmer;
use super::{Replica, wire};
use crate::catalog::LEAP;
use crate::{GroupId, Limits, StoreId};

/// A group's whole state after one entry. It is the same on each replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub index: u64,
    pub term: u64,
    pub roster: Roster,
    /// The sessions' and the service's. Empty in a replica that has yet to be sent any.
    pub state: Bytes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub replica: u64,
    pub generation: u32,
    pub trimmer: Trimmer,
    pub terms: Terms,
    pub image: Image,
}

impl Checkpoint {
    /// For a log that starts after the image.
    pub fn starting_at(replica: u64, generation: u32, image: Image) -> Checkpoint {
        let terms = Terms::from([(image.index, image.term)]);
        Checkpoint { replica, generation, trimmer: Trimmer::starting_after(image.index), terms, image }
    }

    pub fn put(&self, group: GroupId) -> Op {
        Op::Put(Family::State, GroupRecord::Checkpoint.key(group), checkpoint::encode(self))
    }
}

pub(super) fn put_vote(group: GroupId, hard: &HardState) -> Op {
    let vote = checkpoint::encode(&(hard.term, hard.vote, hard.commit));
    Op::Put(Family::State, GroupRecord::Vote.key(group), vote)
}

/// All that a replica needs to start.
#[derive(Clone)]
pub struct Stored {
    pub(super) group: GroupId,
    pub(super) checkpoint: Checkpoint,
    pub(super) hard: HardState,
    pub(super) entries: Vec<Entry>,
}

impl Stored {
    /// Founders start after entry 1, which never exists. So each later member needs a transfer, and learns
    /// the first state and members from it.
    pub fn founder(group: GroupId, replica: u64, founders: &Intent, state: Bytes) -> Stored {
        Stored::new(group, replica, Image { index: 1, term: 1, roster: Roster::founded(founders), state })
    }

    pub fn blank(group: GroupId, replica: u64) -> Stored {
        Stored::new(group, replica, Image::default())
    }

    pub(crate) fn new(group: GroupId, replica: u64, image: Image) -> Stored {
        let hard = HardState { term: image.term, commit: image.index, ..HardState::default() };
        Stored { group, checkpoint: Checkpoint::starting_at(replica, 0, image), hard, entries: Vec::new() }
    }

    /// The write that makes a new replica exist.
    pub fn create(&self) -> Vec<Op> {
        vec![self.checkpoint.put(self.group), put_vote(self.group, &self.hard)]
    }

    pub fn load<E: Engine>(store: &Store<E>, group: GroupId) -> Result<Stored, Error> {
        let read = |record: GroupRecord| {
            let missing = || Error::Damaged(format!("group {group} has lost its {record:?}"));
            store.get(record.key(group))?.ok_or_else(missing)
        };
        let checkpoint: Checkpoint = checkpoint::decode(&read(GroupRecord::Checkpoint)?)?;
        let (term, vote, commit): (u64, u64, u64) = checkpoint::decode(&read(GroupRecord::Vote)?)?;
        let applied = checkpoint.image.index;
        let keys = GroupKeys { group, generation: checkpoint.generation };
        let rows = store.scan(&keys.scan_entries(applied + 1..u64::MAX, usize::MAX))?;
        let entries =
            rows.into_iter().map(|(_, value)| wire::decode_entry(value)).collect::<Result<Vec<_>, _>>()?;
        let whole = entries.iter().zip(applied + 1..).all(|(entry, index)| entry.index == index);
        if !whole || commit > applied + entries.len() as u64 {
            return Err(Error::Damaged(format!("group {group} has lost entries after {applied}")));
        }
        let hard = HardState { term, vote, commit: commit.max(applied), ..HardState::default() };
        Ok(Stored { group, checkpoint, hard, entries })
    }

    pub fn replica(&self) -> u64 {
        self.checkpoint.replica
    }

    pub fn image(&self) -> &Image {
        &self.checkpoint.image
    }
}

impl Replica {
    /// `None` while a write is under way.
    pub(crate) fn unapplied(&self) -> Option<Vec<Entry>> {
        self.writes.is_idle().then(|| self.node.store().cached_after(self.applied))
    }

    /// Becomes the intent's only voter, with this state. Its term and its log leap ahead of any that the former
    /// members may have, so that those who remain take it for the newer one. Returns the write that makes it so.
    pub(crate) fn secede(&mut self, intent: &Intent, state: Bytes, limits: &Limits) -> Vec<Op> {
        let (index, term) = (self.applied + LEAP, self.term() + LEAP);
        let image = Image { index, term, roster: Roster::founded(intent), state };
        let mut stored = Stored::new(self.keys.group, intent.voters[0].replica, image);
        stored.checkpoint.generation = self.keys.generation;
        let ops = stored.create();
        *self = Replica { peers: self.peers.clone(), ..Replica::new(stored, limits) };
        ops
    }

    pub fn extent(&self, store: StoreId) -> Extent {
        let (member, last_index) = (Some(Member { replica: self.id(), store }), self.last_index());
        Extent { member, last_term: self.node.store().term_at(last_index), last_index }
    }
}

/// Deletes a replica, and notes its id: if it came back blank, it would have forgotten its votes.
pub(super) fn retire(keys: GroupKeys, replica: u64) -> Vec<Op> {
    let mut ops = vec![
        Op::Delete(Family::State, GroupRecord::Checkpoint.key(keys.group)),
        Op::Delete(Family::State, GroupRecord::Vote.key(keys.group)),
        Op::Put(Family::State, GroupRecord::Retired.key(keys.group), checkpoint::encode(&replica)),
    ];
    ops.extend(keys.delete_all());
    ops.extend(keys.next_generation().delete_all());
    ops
}
