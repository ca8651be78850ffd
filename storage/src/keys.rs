//! Every key that a node stores. Numbers are big-endian, so that keys sort by them.
//!
//! | Family | Key | Value |
//! |---|---|---|
//! | State | `0 kind` | format version; identity |
//! | State | `1 serial` | nothing: only the last write's key exists |
//! | State | `2 group kind` | checkpoint; vote; the last replica id retired |
//! | State | `3 group generation table number` | a row of a [`Table`] |
//! | Log | `3 group generation index` | log entry |

use std::ops::Range;

use crate::{Family, Key, Op, Scan};

const NODE: u8 = 0;
const SERIAL: u8 = 1;
const GROUP: u8 = 2;
const DATA: u8 = 3;
const DATA_PREFIX_BYTES: usize = 13;

fn key(parts: &[&[u8]]) -> Key {
    let mut key = Key::new();
    for part in parts {
        key.try_extend_from_slice(part).expect("keys are short");
    }
    key
}

/// The range that holds just `key`.
pub fn only(key: Key) -> Range<Key> {
    let next = after(&key);
    key..next
}

/// The first possible key after `key`.
pub fn after(key: &Key) -> Key {
    self::key(&[key, &[0]])
}

/// The number that ends an entry's, a row's or a serial's key.
pub fn number(key: &Key) -> u64 {
    key.last_chunk().map_or(0, |tail| u64::from_be_bytes(*tail))
}

pub fn format() -> Key {
    key(&[&[NODE, 0]])
}

pub fn identity() -> Key {
    key(&[&[NODE, 1]])
}

pub fn serial(serial: u64) -> Key {
    key(&[&[SERIAL], &serial.to_be_bytes()])
}

pub fn serials() -> Range<Key> {
    key(&[&[SERIAL]])..key(&[&[SERIAL + 1]])
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupRecord {
    Checkpoint = 0,
    Vote = 1,
    Retired = 2,
}

impl GroupRecord {
    pub fn key(self, group: u64) -> Key {
        key(&[&[GROUP], &group.to_be_bytes(), &[self as u8]])
    }

    pub fn all() -> Range<Key> {
        key(&[&[GROUP]])..key(&[&[GROUP + 1]])
    }

    pub fn parse(key: &Key) -> Option<(u64, GroupRecord)> {
        let (group, [kind]) = key.strip_prefix(&[GROUP])?.split_first_chunk()? else { return None };
        let kinds = [GroupRecord::Checkpoint, GroupRecord::Vote, GroupRecord::Retired];
        Some((u64::from_be_bytes(*group), *kinds.get(usize::from(*kind))?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Table {
    IndexPages = 0,
    Failures = 1,
    Runs = 2,
    Audit = 3,
    Moves = 4,
    ConnectorLog = 5,
    ParserLog = 6,
    FineSamples = 7,
    CoarseSamples = 8,
}

/// Where a replica's entries and rows are. A transfer fills the next generation, which then takes over in
/// one write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupKeys {
    pub group: u64,
    pub generation: u32,
}

impl GroupKeys {
    pub fn next_generation(self) -> GroupKeys {
        GroupKeys { generation: self.generation + 1, ..self }
    }

    fn with(self, suffix: &[u8]) -> Key {
        key(&[&[DATA], &self.group.to_be_bytes(), &self.generation.to_be_bytes(), suffix])
    }

    pub fn entry(self, index: u64) -> Key {
        self.with(&index.to_be_bytes())
    }

    pub fn entries(self, indexes: Range<u64>) -> Range<Key> {
        self.entry(indexes.start)..self.entry(indexes.end)
    }

    pub fn scan_entries(self, indexes: Range<u64>, bytes_max: usize) -> Scan {
        Scan { family: Family::Log, keys: self.entries(indexes), bytes_max }
    }

    pub fn row(self, table: Table, number: u64) -> Key {
        self.with(&key(&[&[table as u8], &number.to_be_bytes()]))
    }

    pub fn scan_rows(self, table: Table, numbers: Range<u64>, bytes_max: usize) -> Scan {
        let keys = self.row(table, numbers.start)..self.row(table, numbers.end);
        Scan { family: Family::State, keys, bytes_max }
    }

    /// This generation's keys, in either family.
    pub fn all(self) -> Range<Key> {
        self.with(&[])..self.next_generation().with(&[])
    }

    pub fn delete_all(self) -> [Op; 2] {
        [Family::Log, Family::State].map(|family| Op::DeleteRange(family, self.all()))
    }

    /// The part of a key that is the same on every replica.
    pub fn suffix(key: &Key) -> &[u8] {
        &key[DATA_PREFIX_BYTES..]
    }

    /// The inverse of [`GroupKeys::suffix`]. `None` if it is too long to be one.
    pub fn adopt(self, suffix: &[u8]) -> Option<Key> {
        (suffix.len() <= 9).then(|| self.with(suffix))
    }
}
