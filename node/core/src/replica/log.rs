//! The part of a replica's log that is in memory, as Raft's `Storage`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use raft::eraftpb::{Entry, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};

/// The term of each index, by the first index of each term.
pub(super) type Terms = BTreeMap<u64, u64>;

#[derive(Default)]
pub(super) struct Log {
    pub initial: RaftState,
    /// Raft has no entries up to here, though live ones stay on disk.
    trim_point: u64,
    terms: Terms,
    last: u64,
    /// Ends at `last`, and holds at least each entry that is not applied.
    cache: VecDeque<Entry>,
    cache_bytes: usize,
    /// Older entries, lent while a lagging replica is sent them.
    pub fetched: Vec<Entry>,
    /// Where Raft asked for entries that are only on disk.
    pub missed: RefCell<BTreeSet<u64>>,
}

pub(super) fn weight(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.data.len()
}

impl Log {
    pub fn new(trim_point: u64, terms: Terms, last: u64) -> Log {
        Log { trim_point, terms, last, ..Log::default() }
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn cache_bytes(&self) -> usize {
        self.cache_bytes
    }

    pub fn term_at(&self, index: u64) -> u64 {
        self.terms.range(..=index).next_back().map_or(0, |(_, &term)| term)
    }

    pub fn terms_through(&self, index: u64) -> Terms {
        self.terms.range(..=index).map(|(&first, &term)| (first, term)).collect()
    }

    /// Replaces the entries from this one's index on.
    pub fn append(&mut self, entry: Entry) {
        if entry.index <= self.last {
            while let Some(replaced) = self.cache.pop_back_if(|last| last.index >= entry.index) {
                self.cache_bytes -= weight(&replaced);
            }
            self.terms.split_off(&entry.index);
        }
        if self.term_at(entry.index) != entry.term {
            self.terms.insert(entry.index, entry.term);
        }
        self.last = entry.index;
        self.cache_bytes += weight(&entry);
        self.cache.push_back(entry);
    }

    pub fn trim(&mut self, point: u64) {
        let term = self.term_at(point);
        self.terms = self.terms.split_off(&point);
        self.terms.insert(point, term);
        self.trim_point = point;
    }

    /// Drops applied entries up to `unwanted`, and more while there are over `bytes_max`.
    pub fn evict(&mut self, applied: u64, unwanted: u64, bytes_max: usize) {
        while let Some(entry) = self.cache.pop_front_if(|entry| {
            entry.index <= applied && (entry.index <= unwanted || self.cache_bytes > bytes_max)
        }) {
            self.cache_bytes -= weight(&entry);
        }
    }

    fn cache_start(&self) -> u64 {
        self.last + 1 - self.cache.len() as u64
    }

    pub fn cached_after(&self, index: u64) -> Vec<Entry> {
        self.cache.iter().filter(|entry| entry.index > index).cloned().collect()
    }

    pub fn cached(&self, index: u64) -> Option<&Bytes> {
        self.cache.get(index.checked_sub(self.cache_start())? as usize).map(|entry| &entry.data)
    }
}

fn take<'a>(entries: impl Iterator<Item = &'a Entry>, high: u64, bytes_max: u64) -> Vec<Entry> {
    let mut bytes = 0;
    let fitting = entries.take_while(|entry| {
        let first = bytes == 0;
        bytes += weight(entry) as u64;
        entry.index < high && (first || bytes <= bytes_max)
    });
    fitting.cloned().collect()
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        bytes_max: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let bytes_max = bytes_max.into().unwrap_or(u64::MAX);
        if low <= self.trim_point {
            return Err(StorageError::Compacted.into());
        }
        if let Some(skipped) = low.checked_sub(self.cache_start()) {
            return Ok(take(self.cache.range(skipped as usize..), high, bytes_max));
        }
        if let Ok(start) = self.fetched.binary_search_by_key(&low, |entry| entry.index) {
            return Ok(take(self.fetched[start..].iter(), high, bytes_max));
        }
        assert!(context.can_async(), "entry {low} is not applied, so it must be in memory");
        self.missed.borrow_mut().insert(low);
        Err(StorageError::LogTemporarilyUnavailable.into())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index {
            _ if index < self.trim_point => Err(StorageError::Compacted.into()),
            _ if index > self.last => Err(StorageError::Unavailable.into()),
            _ => Ok(self.term_at(index)),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.trim_point + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last)
    }

    /// Only says that a transfer is needed: the message that carries it is never sent.
    fn snapshot(&self, _request_index: u64, _to: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        snapshot.mut_metadata().index = self.last;
        Ok(snapshot)
    }
}
