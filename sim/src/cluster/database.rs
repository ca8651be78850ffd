//! One stream's table and ledger in one database, with the locks that a SQL server would keep.
//!
//! [`ledger::land`] runs from start to end, but its steps must interleave with those of other parsers. So it is
//! run again for each step: the steps done before answer from memory, one more is done, and the next yields.

use std::collections::{BTreeMap, BTreeSet};

use quayside_core::ledger::{self, Landing, Transaction};
use quayside_protocol::internal::{Batch, FailedRecord, Outcome};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::source::{pack, unpack};

#[derive(Default)]
pub struct Database {
    pub rows: Vec<u64>,
    pub filtered: Vec<u64>,
    /// The last record of each batch that has landed.
    pub last_records: BTreeSet<u64>,
    /// Each outcome, and the rules that made it.
    pub(super) keys: BTreeMap<u64, (Outcome, u64)>,
    floor: u64,
    floor_readers: BTreeSet<u64>,
    /// The open transaction that has inserted each key.
    claims: BTreeMap<u64, u64>,
}

pub(super) enum Halt {
    Yielded,
    Blocked,
}

/// What an open transaction has done so far.
#[derive(Default)]
pub(super) struct Work {
    floor: Option<u64>,
    claim: Option<Option<Outcome>>,
    written: Option<(Outcome, Vec<u64>, Vec<u64>)>,
}

struct Step<'a> {
    database: &'a mut Database,
    id: u64,
    work: &'a mut Work,
    batch: &'a Batch,
    rules: u64,
    spent: bool,
}

impl Database {
    pub(super) fn land(
        &mut self,
        id: u64,
        work: &mut Work,
        key: u64,
        batch: &Batch,
        rules: u64,
    ) -> Result<Landing, Halt> {
        ledger::land(Step { database: self, id, work, batch, rules, spent: false }, key)
    }

    pub(super) fn raise_floor(&mut self, floor: u64) -> Result<(), Halt> {
        if !self.floor_readers.is_empty() {
            return Err(Halt::Blocked);
        }
        self.floor = self.floor.max(floor);
        self.keys = self.keys.split_off(&self.floor);
        Ok(())
    }

    pub(super) fn release(&mut self, id: u64) {
        self.floor_readers.remove(&id);
        self.claims.retain(|_, holder| *holder != id);
    }
}

impl Step<'_> {
    fn spend(&mut self) -> Result<(), Halt> {
        if std::mem::replace(&mut self.spent, true) { Err(Halt::Yielded) } else { Ok(()) }
    }
}

impl Transaction for Step<'_> {
    type Error = Halt;

    fn lock_floor(&mut self) -> Result<u64, Halt> {
        if self.work.floor.is_none() {
            self.spend()?;
            self.database.floor_readers.insert(self.id);
        }
        Ok(*self.work.floor.get_or_insert(self.database.floor))
    }

    fn claim(&mut self, key: u64) -> Result<Option<Outcome>, Halt> {
        if let Some(stored) = &self.work.claim {
            return Ok(stored.clone());
        }
        self.spend()?;
        let holder = *self.database.claims.entry(key).or_insert(self.id);
        if holder != self.id {
            return Err(Halt::Blocked);
        }
        let stored = self.database.keys.get(&key).map(|(outcome, _)| outcome.clone());
        Ok(self.work.claim.insert(stored).clone())
    }

    fn write_rows(&mut self) -> Result<Outcome, Halt> {
        if let Some((outcome, ..)) = &self.work.written {
            return Ok(outcome.clone());
        }
        self.spend()?;
        let (mut rows, mut filtered, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        for (record, line) in unpack(&self.batch.data).zip(self.batch.first_line..) {
            match xxh3_64_with_seed(&record.to_be_bytes(), self.rules) % 12 {
                0 => failed.push(FailedRecord { line, reason: "a rule".into(), record: pack(&[record]) }),
                1 => filtered.push(record),
                _ => rows.push(record),
            }
        }
        let outcome = Outcome {
            inserted: rows.len() as u64,
            filtered: filtered.len() as u64,
            failed,
            ..Outcome::default()
        };
        self.work.written = Some((outcome.clone(), rows, filtered));
        Ok(outcome)
    }

    fn commit(mut self, key: u64, outcome: &Outcome) -> Result<(), Halt> {
        self.spend()?;
        let (_, rows, filtered) = self.work.written.take().unwrap_or_default();
        self.database.last_records.extend(unpack(&self.batch.data).last());
        self.database.rows.extend(rows);
        self.database.filtered.extend(filtered);
        self.database.keys.insert(key, (outcome.clone(), self.rules));
        Ok(())
    }
}
