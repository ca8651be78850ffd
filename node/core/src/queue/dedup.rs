//! The idempotency keys that a queue has seen lately.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

/// Forgetting a key early would let a repeat in, so past this new ones are refused.
pub(super) const KEYS_MAX: usize = 1_000_000;

pub(super) type Key = [u8; 16];

/// Only the list is stored, since the set follows from it.
#[derive(Default, Serialize, Deserialize)]
#[serde(from = "VecDeque<(u64, Key)>")]
pub(super) struct Dedup {
    by_age: VecDeque<(u64, Key)>,
    #[serde(skip)]
    keys: BTreeSet<Key>,
}

impl From<VecDeque<(u64, Key)>> for Dedup {
    fn from(by_age: VecDeque<(u64, Key)>) -> Dedup {
        Dedup { keys: by_age.iter().map(|&(_, key)| key).collect(), by_age }
    }
}

impl Dedup {
    pub fn has(&self, key: &Key) -> bool {
        self.keys.contains(key)
    }

    pub fn is_full(&self) -> bool {
        self.keys.len() >= KEYS_MAX
    }

    pub fn add(&mut self, key: Key, clock_ms: u64) {
        self.keys.insert(key);
        self.by_age.push_back((clock_ms, key));
    }

    /// When the last key is forgotten, so that an idle queue frees them.
    pub fn end_ms(&self, window_ms: u64) -> Option<u64> {
        self.by_age.back().map(|(seen_ms, _)| seen_ms.saturating_add(window_ms))
    }

    pub fn forget_old(&mut self, window_ms: u64, clock_ms: u64) {
        while let Some((_, key)) = self.by_age.pop_front_if(|(seen_ms, _)| clock_ms - *seen_ms >= window_ms) {
            self.keys.remove(&key);
        }
        if self.by_age.is_empty() {
            self.by_age.shrink_to_fit();
        }
    }
}
