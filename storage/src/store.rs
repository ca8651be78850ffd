//! An engine that is known not to have forgotten anything.
//!
//! A write-ahead log that lost its end looks just like one that a power cut tore, but only the second is
//! harmless. So writes are numbered, and after each fsync the number goes to a receipt outside the log,
//! before anyone is told. Data older than its receipt has lost a write that may have been acknowledged.
//! Each write also deletes the number of the one before, so a gap in the middle leaves two numbers behind,
//! and one at the start takes the format version with it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use crate::{Engine, Error, FORMAT_VERSION, Family, Key, Op, Row, Scan, checkpoint, keys};

/// Any thread may read. Only one may commit.
pub struct Store<E> {
    engine: E,
    serial: AtomicU64,
}

impl<E: Engine> Store<E> {
    /// Writes nothing, so it can judge an engine that was opened read-only.
    pub fn open(engine: E) -> Result<Store<E>, Error> {
        let store = Store { engine, serial: AtomicU64::new(0) };
        let version = store.get(keys::format())?;
        version.as_deref().map(checkpoint::check_version).transpose()?;
        let serial = match store.scan(&Scan::all(Family::State, keys::serials()))?.as_slice() {
            [] => 0,
            [(key, _)] => keys::number(key),
            [(key, _), ..] => {
                return Err(Error::Damaged(format!("writes after number {} are missing", keys::number(key))));
            }
        };
        if serial > 0 && version.is_none() {
            return Err(Error::Damaged("its first writes are missing".into()));
        }
        let receipt = store.engine.read_receipt()?;
        if serial < receipt {
            return Err(Error::Damaged(format!(
                "it ends at write {serial}, but write {receipt} was fsynced"
            )));
        }
        store.serial.store(serial, Relaxed);
        Ok(store)
    }

    /// After an error, the state of the disk is unknown and the node must stop.
    pub fn commit(&self, mut ops: Vec<Op>, sync: bool) -> Result<(), Error> {
        if ops.is_empty() {
            return Ok(());
        }
        let previous = self.serial.fetch_add(1, Relaxed);
        ops.push(match previous {
            0 => Op::Put(Family::State, keys::format(), FORMAT_VERSION.to_be_bytes().to_vec().into()),
            _ => Op::Delete(Family::State, keys::serial(previous)),
        });
        ops.push(Op::Put(Family::State, keys::serial(previous + 1), Bytes::new()));
        self.engine.write(&ops, sync)?;
        if sync {
            self.engine.write_receipt(previous + 1)?;
        }
        Ok(())
    }

    pub fn scan(&self, scan: &Scan) -> Result<Vec<Row>, Error> {
        self.engine.scan(scan)
    }

    /// Reads one key of the state family.
    pub fn get(&self, key: Key) -> Result<Option<Bytes>, Error> {
        Ok(self.scan(&Scan::all(Family::State, keys::only(key)))?.pop().map(|(_, value)| value))
    }

    pub fn engine(&self) -> &E {
        &self.engine
    }

    pub fn into_engine(self) -> E {
        self.engine
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryEngine;

    fn put() -> Vec<Op> {
        vec![Op::Put(Family::State, keys::identity(), Bytes::from_static(b"x"))]
    }

    fn after_three_commits() -> MemoryEngine {
        let store = Store::open(MemoryEngine::default()).unwrap();
        for _ in 0..3 {
            store.commit(put(), true).unwrap();
        }
        store.into_engine()
    }

    #[test]
    fn opens_data_that_is_ahead_of_its_receipt() {
        let engine = after_three_commits();
        engine.write_receipt(2).unwrap();
        assert_eq!(Store::open(engine).unwrap().get(keys::identity()).unwrap().unwrap(), "x");
    }

    #[test]
    fn notices_a_lost_tail() {
        let engine = after_three_commits();
        engine.write_receipt(4).unwrap();
        assert!(matches!(Store::open(engine), Err(Error::Damaged(_))));
    }

    #[test]
    fn notices_a_gap() {
        let engine = after_three_commits();
        engine.write(&[Op::Put(Family::State, keys::serial(1), Bytes::new())], true).unwrap();
        assert!(matches!(Store::open(engine), Err(Error::Damaged(_))));
    }

    #[test]
    fn refuses_a_newer_format() {
        let engine = after_three_commits();
        let newer = (FORMAT_VERSION + 1).to_be_bytes().to_vec();
        engine.write(&[Op::Put(Family::State, keys::format(), newer.into())], true).unwrap();
        assert_eq!(Store::open(engine).err(), Some(Error::NewerFormat(FORMAT_VERSION + 1)));
    }
}
