//! The log is two column families, which take turns to be written.
//!
//! A flush writes the entries that are still live, and in one family the newest always are. So each half is flushed
//! only as its next turn begins. By then a queue that keeps up has deleted all of it, and its messages have reached
//! the disk once, in the write-ahead log.

use bytes::Bytes;
use quayside_storage::{Error, Key, Row};
use rocksdb::DBRawIterator;

use crate::rocks_error;

/// More than is on its way through a busy node's queues at one time.
pub const TURN_BYTES: usize = 24 << 20;

pub struct Turns {
    pub half: usize,
    turn_bytes: usize,
    written_bytes: usize,
}

impl Turns {
    pub fn new(turn_bytes: usize) -> Turns {
        Turns { half: 0, turn_bytes, written_bytes: 0 }
    }

    /// Returns whether the other half's turn has begun.
    pub fn note(&mut self, bytes: usize) -> bool {
        self.written_bytes += bytes;
        let is_over = self.written_bytes >= self.turn_bytes;
        if is_over {
            (self.half, self.written_bytes) = (1 - self.half, 0);
        }
        is_over
    }
}

/// The rows of all these cursors, in the order of their keys. A cursor moves on only when a further row is asked for.
pub fn merge(mut cursors: Vec<DBRawIterator>) -> impl Iterator<Item = Result<Row, Error>> {
    let mut taken: Option<usize> = None;
    std::iter::from_fn(move || {
        taken.into_iter().for_each(|place| cursors[place].next());
        if let Some(error) = cursors.iter().filter(|it| !it.valid()).find_map(|it| it.status().err()) {
            return Some(Err(rocks_error(error)));
        }
        let items = cursors.iter().enumerate().filter_map(|(place, cursor)| Some((place, cursor.item()?)));
        let (place, (key, value)) = items.min_by_key(|(_, (key, _))| *key)?;
        taken = Some(place);
        let key = Key::try_from(key).map_err(|_| Error::Damaged("a key is too long".into()));
        Some(key.map(|key| (key, Bytes::copy_from_slice(value))))
    })
}
