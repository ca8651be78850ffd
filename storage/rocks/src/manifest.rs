//! Notices a manifest that has lost its end.
//!
//! RocksDB takes that for a torn write, and goes on without the files that the end named. While it runs, both
//! families' files are named in one record, so `Store` finds the gap. At an open each family gets its own, and the
//! log's could vanish alone. So the manifest's length after each open is kept in the data.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use quayside_storage::Error;
use rocksdb::{DB, WriteOptions};

use crate::{io_error, rocks_error};

/// After all of the store's keys.
const KEY: &[u8] = b"\xff\xffmanifest";

fn current(folder: &Path) -> io::Result<(String, File)> {
    let name = fs::read_to_string(folder.join("CURRENT"))?.trim().to_owned();
    File::open(folder.join(&name)).map(|file| (name, file))
}

pub fn note(db: &DB) -> Result<(), Error> {
    let (name, file) = current(db.path()).map_err(io_error)?;
    // A compaction may have added to it, and not synced that yet.
    let length = file.metadata().and_then(|about| file.sync_all().map(|()| about.len())).map_err(io_error)?;
    let mut options = WriteOptions::default();
    options.set_sync(true);
    db.put_opt(KEY, [&length.to_be_bytes(), name.as_bytes()].concat(), &options).map_err(rocks_error)
}

pub fn check(db: &DB) -> Result<(), Error> {
    let noted = db.get(KEY).map_err(rocks_error)?.unwrap_or_default();
    let Some((length, noted_name)) = noted.split_first_chunk() else { return Ok(()) };
    let (name, file) = current(db.path()).map_err(io_error)?;
    if name.as_bytes() == noted_name && file.metadata().map_err(io_error)?.len() < u64::from_be_bytes(*length)
    {
        return Err(Error::Damaged(format!("{name} has lost its end")));
    }
    Ok(())
}
