use std::ops::Range;

use arrayvec::ArrayVec;
use bytes::Bytes;

pub type Key = ArrayVec<u8, 24>;
pub type Row = (Key, Bytes);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    /// Log entries: large, written once and mostly deleted soon. A key must be deleted before it is put again.
    Log,
    /// All else.
    State,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Put(Family, Key, Bytes),
    Delete(Family, Key),
    DeleteRange(Family, Range<Key>),
}

/// Reads rows in key order, up to and including the one that reaches `bytes_max`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    pub family: Family,
    pub keys: Range<Key>,
    pub bytes_max: usize,
}

impl Scan {
    pub fn all(family: Family, keys: Range<Key>) -> Scan {
        Scan { family, keys, bytes_max: usize::MAX }
    }

    /// Takes from `rows` as many as this scan allows.
    pub fn collect(&self, rows: impl Iterator<Item = Result<Row, Error>>) -> Result<Vec<Row>, Error> {
        let mut taken = Vec::new();
        let mut bytes = 0;
        for row in rows {
            let row = row?;
            bytes += size_of::<Row>() + row.1.len();
            taken.push(row);
            if bytes >= self.bytes_max {
                break;
            }
        }
        Ok(taken)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// What was stored is not what was read. The store must not be used again.
    #[error("the data is damaged: {0}")]
    Damaged(String),
    #[error(
        "the data has format version {0}, and this Quayside reads up to {max}; run the newer Quayside that wrote it",
        max = crate::FORMAT_VERSION
    )]
    NewerFormat(u32),
    #[error("{0}")]
    Io(String),
}

pub trait Engine {
    /// Applies all of `ops` or none. A crash keeps a prefix of the writes that includes each synced one.
    fn write(&self, ops: &[Op], sync: bool) -> Result<(), Error>;

    fn scan(&self, scan: &Scan) -> Result<Vec<Row>, Error>;

    /// Frees the room of deleted data, where that takes an effort. Call it every second or so; it may block.
    fn reclaim(&self) {}

    /// Durably stores a number apart from the data, so that it outlives damage to the data.
    fn write_receipt(&self, serial: u64) -> Result<(), Error>;

    /// 0 in a new engine. A crash during `write_receipt` leaves the old number or the new one.
    fn read_receipt(&self) -> Result<u64, Error>;
}
