//! Gives the room of deleted entries back to the file system.
//!
//! RocksDB drops deleted data only when new writes make it compact, so a queue that has drained and fallen idle
//! would keep its files for good.

use std::collections::BTreeMap;
use std::ops::Range;

use quayside_storage::Key;
use rocksdb::{ColumnFamily, DB, properties};

/// Written between two looks. Past this, the writes will bring on compactions themselves.
const BUSY_BYTES: usize = 4 << 20;
const WORTH_BYTES: u64 = 4 << 20;
/// Compacting rewrites the live data too, so it waits until this share of the log is dead.
const WORTH_SHARE: u64 = 4;
const RANGES_MAX: usize = 65_536;

#[derive(Default)]
pub struct Deletions {
    /// Their starts, by their ends, so that a trim joins on to the one before.
    ranges: BTreeMap<Key, Key>,
    pub written_bytes: usize,
    has_new: bool,
}

impl Deletions {
    pub fn add(&mut self, keys: &Range<Key>) {
        let start = self.ranges.remove(&keys.start).unwrap_or_else(|| keys.start.clone());
        if self.ranges.len() < RANGES_MAX {
            self.ranges.insert(keys.end.clone(), start);
        }
        self.has_new = true;
    }

    /// The deleted ranges, if there are new ones and the store has been quiet since the last call.
    pub fn take_news(&mut self) -> Vec<Range<Key>> {
        if std::mem::take(&mut self.written_bytes) > BUSY_BYTES || !std::mem::take(&mut self.has_new) {
            return Vec::new();
        }
        self.ranges.iter().map(|(end, start)| start.clone()..end.clone()).collect()
    }

    pub fn forget(&mut self, compacted: &[Range<Key>]) {
        compacted.iter().for_each(|keys| drop(self.ranges.remove(&keys.end)));
    }
}

/// Returns whether it was worth doing. `deleted` is in the order of its ends.
pub fn compact(db: &DB, log: &[&ColumnFamily], deleted: &[Range<Key>]) -> bool {
    let Some((first, last)) = deleted.iter().map(|keys| &keys.start).min().zip(deleted.last()) else {
        return false;
    };
    let ranges: Vec<_> = deleted.iter().map(|keys| rocksdb::Range::new(&keys.start, &keys.end)).collect();
    let dead_bytes: u64 = log.iter().flat_map(|half| db.get_approximate_sizes_cf(*half, &ranges)).sum();
    let sizes = log.iter().flat_map(|half| db.property_int_value_cf(*half, properties::LIVE_SST_FILES_SIZE));
    let all_bytes: u64 = sizes.flatten().sum();
    let is_worth_it = dead_bytes >= WORTH_BYTES.max(all_bytes / WORTH_SHARE);
    if is_worth_it {
        log.iter().for_each(|half| db.compact_range_cf(*half, Some(first), Some(&last.end)));
    }
    is_worth_it
}
