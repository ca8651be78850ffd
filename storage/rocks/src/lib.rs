//! The storage engine on RocksDB. Its folder holds `rocksdb/` and the file `receipt`.

mod halves;
mod manifest;
mod options;
mod receipt;
mod reclaim;

use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::{fs, io};

use halves::Turns;
use quayside_storage::{Engine, Error, Family, Op, Row, Scan, Store};
use receipt::Receipt;
use rocksdb::{ColumnFamily, DB, ErrorKind, FlushOptions, ReadOptions, WriteBatch, WriteOptions};

pub struct RocksEngine {
    db: DB,
    receipt: Receipt,
    deletions: Mutex<reclaim::Deletions>,
    turns: Mutex<Turns>,
}

/// Opens or creates the store in `folder`. Damaged data is reported, and left as it was found.
pub fn open(folder: &Path) -> Result<Store<RocksEngine>, Error> {
    open_with_turns(folder, halves::TURN_BYTES)
}

/// The halves of its log take turns after this many bytes. Tests make that happen often.
pub fn open_with_turns(folder: &Path, turn_bytes: usize) -> Result<Store<RocksEngine>, Error> {
    let engine = |db, receipt| RocksEngine {
        db,
        receipt,
        deletions: Mutex::default(),
        turns: Turns::new(turn_bytes).into(),
    };
    let (db_path, receipt_path) = (folder.join("rocksdb"), folder.join("receipt"));
    if !receipt_path.exists() {
        if db_path.exists() {
            return Err(Error::Damaged("its receipt file is missing".into()));
        }
        fs::create_dir_all(folder).and_then(|()| Receipt::create(&receipt_path)).map_err(io_error)?;
    }
    let receipt = Receipt::open(&receipt_path).map_err(io_error)?;
    let mut options = options::database();
    let receipt = if receipt.read()? == 0 {
        options.create_if_missing(true);
        receipt
    } else {
        // Opening for writes would discard the part of a damaged WAL that follows the damage.
        let db = DB::open_cf_descriptors_read_only(&options, &db_path, options::families(), false);
        let db = db.map_err(open_error)?;
        manifest::check(&db)?;
        Store::open(engine(db, receipt))?.into_engine().receipt
    };
    let db = DB::open_cf_descriptors(&options, &db_path, options::families()).map_err(open_error)?;
    manifest::note(&db)?;
    Store::open(engine(db, receipt))
}

fn io_error(error: io::Error) -> Error {
    Error::Io(error.to_string())
}

fn rocks_error(error: rocksdb::Error) -> Error {
    match error.kind() {
        ErrorKind::Corruption => Error::Damaged(error.into_string()),
        _ => Error::Io(error.into_string()),
    }
}

/// At open, a missing file or column family is damage too. A full disk or a refused permission is not.
fn open_error(error: rocksdb::Error) -> Error {
    let missing = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidArgument)
        || error.as_ref().contains("No such file");
    if missing { Error::Damaged(error.into_string()) } else { rocks_error(error) }
}

impl RocksEngine {
    fn deletions(&self) -> MutexGuard<'_, reclaim::Deletions> {
        self.deletions.lock().expect("nothing panics under this lock")
    }

    /// The column families that it is kept in.
    fn parts(&self, family: Family) -> Vec<&ColumnFamily> {
        let names = if family == Family::Log { &options::LOG_HALVES[..] } else { &[options::STATE] };
        names.iter().map(|name| self.db.cf_handle(name).expect("all families were opened")).collect()
    }
}

impl Engine for RocksEngine {
    fn write(&self, ops: &[Op], sync: bool) -> Result<(), Error> {
        let bytes = ops.iter().map(|op| if let Op::Put(_, _, value) = op { value.len() + 64 } else { 128 });
        let mut batch = WriteBatch::with_capacity_bytes(bytes.sum());
        let mut turns = self.turns.lock().expect("nothing panics under this lock");
        let (log, state) = (self.parts(Family::Log), self.parts(Family::State));
        let parts = |family: &Family| if *family == Family::Log { log.iter() } else { state.iter() };
        for op in ops {
            match op {
                Op::Put(Family::Log, key, value) => batch.put_cf(log[turns.half], key, value),
                Op::Put(Family::State, key, value) => batch.put_cf(state[0], key, value),
                Op::Delete(family, key) => parts(family).for_each(|part| batch.delete_cf(*part, key)),
                Op::DeleteRange(family, keys) => {
                    parts(family).for_each(|part| batch.delete_range_cf(*part, &keys.start, &keys.end));
                    if *family == Family::Log {
                        self.deletions().add(keys);
                    }
                }
            }
        }
        self.deletions().written_bytes += batch.size_in_bytes();
        let (mut options, bytes) = (WriteOptions::default(), batch.size_in_bytes());
        options.set_sync(sync);
        self.db.write_opt(batch, &options).map_err(rocks_error)?;
        if turns.note(bytes) {
            let mut options = FlushOptions::default();
            options.set_wait(false);
            self.db.flush_cfs_opt(&[log[turns.half], state[0]], &options).map_err(rocks_error)?;
        }
        Ok(())
    }

    fn scan(&self, scan: &Scan) -> Result<Vec<Row>, Error> {
        if scan.keys.is_empty() {
            return Ok(Vec::new());
        }
        let snapshot = self.db.snapshot();
        let cursors = self.parts(scan.family).into_iter().map(|part| {
            let mut options = ReadOptions::default();
            options.set_iterate_upper_bound(scan.keys.end.to_vec());
            options.fill_cache(scan.family == Family::State);
            let mut cursor = snapshot.raw_iterator_cf_opt(part, options);
            cursor.seek(&scan.keys.start);
            cursor
        });
        scan.collect(halves::merge(cursors.collect()))
    }

    fn reclaim(&self) {
        let deleted = self.deletions().take_news();
        if reclaim::compact(&self.db, &self.parts(Family::Log), &deleted) {
            self.deletions().forget(&deleted);
        }
    }

    fn write_receipt(&self, serial: u64) -> Result<(), Error> {
        self.receipt.write(serial).map_err(io_error)
    }

    fn read_receipt(&self) -> Result<u64, Error> {
        self.receipt.read()
    }
}
