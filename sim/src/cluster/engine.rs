//! A storage engine that can lose what a disk can.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use quayside_storage::{Engine, Error, Family, Key, Op, Row, Scan};
use rand::RngExt;

use crate::Rng;

/// How far back damage to the write-ahead log can reach.
const SYNCED_WRITES_KEPT: usize = 8;

/// Clones share one disk.
#[derive(Clone, Default)]
pub struct SimEngine(Rc<RefCell<Platter>>);

/// The step of a commit that will not happen.
#[derive(Clone, Copy, PartialEq)]
pub enum Failing {
    Write,
    Sync,
    Receipt,
}

#[derive(Default)]
struct Platter {
    families: [BTreeMap<Key, Bytes>; 2],
    receipt: u64,
    /// For each recent write, the values that it replaced.
    undo: VecDeque<Vec<(Family, Key, Option<Bytes>)>>,
    unsynced: usize,
    failing: Option<Failing>,
    /// The keys from here on fail their checksum.
    rotten: Option<(Family, Key)>,
}

impl Platter {
    fn undo(&mut self, writes: usize) {
        let kept = self.undo.len().saturating_sub(writes);
        for (family, key, value) in self.undo.drain(kept..).flatten().rev() {
            match value {
                Some(value) => self.families[family as usize].insert(key, value),
                None => self.families[family as usize].remove(&key),
            };
        }
    }

    fn attempt(&self, step: Failing) -> Result<(), Error> {
        if self.failing == Some(step) { Err(Error::Io("the simulated disk failed".into())) } else { Ok(()) }
    }
}

impl SimEngine {
    pub fn fail(&self, step: Option<Failing>) {
        self.0.borrow_mut().failing = step;
    }

    /// Loses the last of the unsynced writes, and returns how many. A torn write is one of them, as it fails
    /// its checksum.
    pub fn cut_power(&self, rng: &mut Rng) -> usize {
        let platter = &mut *self.0.borrow_mut();
        let unsynced = std::mem::take(&mut platter.unsynced);
        let lost = if rng.random() { unsynced } else { rng.random_range(0..=unsynced) };
        platter.undo(lost);
        lost
    }

    /// Loses writes that were synced.
    pub fn lose_tail(&self, rng: &mut Rng) {
        let platter = &mut *self.0.borrow_mut();
        let lost = std::mem::take(&mut platter.unsynced) + rng.random_range(1..=SYNCED_WRITES_KEPT);
        platter.undo(lost);
    }

    pub fn rot(&self, rng: &mut Rng) {
        let platter = &mut *self.0.borrow_mut();
        let family = if rng.random() { Family::Log } else { Family::State };
        let rows = &platter.families[family as usize];
        let key = rows.keys().nth(rng.random_range(0..=rows.len()));
        platter.rotten = Some((family, key.cloned().unwrap_or_default()));
    }

    /// Reads without regard to damage, for the checkers.
    pub fn peek<T>(&self, read: impl FnOnce(&SimEngine) -> T) -> T {
        let rotten = self.0.borrow_mut().rotten.take();
        let found = read(self);
        self.0.borrow_mut().rotten = rotten;
        found
    }
}

impl Engine for SimEngine {
    fn write(&self, ops: &[Op], sync: bool) -> Result<(), Error> {
        let platter = &mut *self.0.borrow_mut();
        platter.attempt(Failing::Write)?;
        let spare = platter.undo.len() > platter.unsynced + SYNCED_WRITES_KEPT;
        let mut undo = platter.undo.pop_front_if(|_| spare).unwrap_or_default();
        undo.clear();
        for op in ops {
            match op {
                Op::Put(family, key, value) => {
                    let old = platter.families[*family as usize].insert(key.clone(), value.clone());
                    assert!(*family == Family::State || old.is_none(), "a log entry was put over another");
                    undo.push((*family, key.clone(), old));
                }
                Op::Delete(family, key) => {
                    undo.push((*family, key.clone(), platter.families[*family as usize].remove(key)));
                }
                Op::DeleteRange(family, keys) => {
                    let deleted = platter.families[*family as usize].extract_if(keys.clone(), |_, _| true);
                    undo.extend(deleted.map(|(key, old)| (*family, key, Some(old))));
                }
            }
        }
        platter.undo.push_back(undo);
        platter.unsynced += 1;
        if sync {
            platter.attempt(Failing::Sync)?;
            platter.unsynced = 0;
        }
        Ok(())
    }

    fn scan(&self, scan: &Scan) -> Result<Vec<Row>, Error> {
        let platter = self.0.borrow();
        let rotten = platter.rotten.as_ref().filter(|(family, _)| *family == scan.family);
        let rows = platter.families[scan.family as usize].range(scan.keys.start.clone()..);
        scan.collect(rows.take_while(|(key, _)| **key < scan.keys.end).map(|(key, value)| match rotten {
            Some((_, first)) if key >= first => Err(Error::Damaged("a block fails its checksum".into())),
            _ => Ok((key.clone(), value.clone())),
        }))
    }

    fn write_receipt(&self, serial: u64) -> Result<(), Error> {
        let platter = &mut *self.0.borrow_mut();
        platter.attempt(Failing::Receipt)?;
        platter.receipt = serial;
        Ok(())
    }

    fn read_receipt(&self) -> Result<u64, Error> {
        Ok(self.0.borrow().receipt)
    }
}

#[cfg(test)]
mod tests {
    use quayside_storage::{Store, contract};
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn keeps_the_engine_contract_through_power_cuts() {
        for seed in 0..20 {
            let (engine, mut rng) = (SimEngine::default(), Rng::seed_from_u64(seed));
            contract::check(seed, || {
                engine.cut_power(&mut rng);
                Store::open(engine.clone()).unwrap()
            });
        }
    }

    #[test]
    #[should_panic(expected = "it kept no prefix of the writes")]
    fn the_contract_objects_to_the_loss_of_synced_writes() {
        let (engine, mut rng) = (SimEngine::default(), Rng::seed_from_u64(0));
        contract::check(0, || {
            engine.lose_tail(&mut rng);
            engine.write_receipt(0).unwrap();
            Store::open(engine.clone()).unwrap()
        });
    }
}
