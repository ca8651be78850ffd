//! The storage engine on RocksDB. Its folder holds `rocksdb/` and the file `receipt`.

mod manifest;
mod options;
mod receipt;
mod reclaim;

use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::{fs, io, iter};

use bytes::Bytes;
use quayside_storage::{Engine, Error, Family, Key, Op, Row, Scan, Store};
use receipt::Receipt;
use rocksdb::{ColumnFamily, DB, ErrorKind, ReadOptions, WriteBatch, WriteOptions};

pub struct RocksEngine {
    db: DB,
    receipt: Receipt,
    deletions: Mutex<reclaim::Deletions>,
}

/// Opens or creates the store in `folder`. Damaged data is reported, and left as it was found.
pub fn open(folder: &Path) -> Result<Store<RocksEngine>, Error> {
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
        Store::open(RocksEngine { db, receipt, deletions: Mutex::default() })?.into_engine().receipt
    };
    let db = DB::open_cf_descriptors(&options, &db_path, options::families()).map_err(open_error)?;
    manifest::note(&db)?;
    Store::open(RocksEngine { db, receipt, deletions: Mutex::default() })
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

    fn family(&self, family: Family) -> &ColumnFamily {
        self.db.cf_handle(options::FAMILY_NAMES[family as usize]).expect("both families were opened")
    }
}

impl Engine for RocksEngine {
    fn write(&self, ops: &[Op], sync: bool) -> Result<(), Error> {
        let bytes = ops.iter().map(|op| if let Op::Put(_, _, value) = op { value.len() + 64 } else { 64 });
        let mut batch = WriteBatch::with_capacity_bytes(bytes.sum());
        for op in ops {
            match op {
                Op::Put(family, key, value) => batch.put_cf(self.family(*family), key, value),
                Op::Delete(family, key) => batch.delete_cf(self.family(*family), key),
                Op::DeleteRange(family, keys) => {
                    batch.delete_range_cf(self.family(*family), &keys.start, &keys.end);
                    if *family == Family::Log {
                        self.deletions().add(keys);
                    }
                }
            }
        }
        self.deletions().written_bytes += batch.size_in_bytes();
        let mut options = WriteOptions::default();
        options.set_sync(sync);
        self.db.write_opt(batch, &options).map_err(rocks_error)
    }

    fn scan(&self, scan: &Scan) -> Result<Vec<Row>, Error> {
        if scan.keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(scan.keys.end.to_vec());
        options.fill_cache(scan.family == Family::State);
        let mut cursor = self.db.raw_iterator_cf_opt(self.family(scan.family), options);
        cursor.seek(&scan.keys.start);
        let mut started = false;
        scan.collect(iter::from_fn(|| {
            if std::mem::replace(&mut started, true) {
                cursor.next();
            }
            let Some((key, value)) = cursor.item() else {
                return cursor.status().err().map(|error| Err(rocks_error(error)));
            };
            let key = Key::try_from(key).map_err(|_| Error::Damaged("a key is too long".into()));
            Some(key.map(|key| (key, Bytes::copy_from_slice(value))))
        }))
    }

    fn reclaim(&self) {
        let deleted = self.deletions().take_news();
        if reclaim::compact(&self.db, self.family(Family::Log), &deleted) {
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
