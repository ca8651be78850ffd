use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;

use crate::{Engine, Error, Key, Op, Row, Scan};

/// An engine that keeps nothing past its process, for a node whose queues are all transient.
#[derive(Default)]
pub struct MemoryEngine(Mutex<Contents>);

#[derive(Clone, Default)]
struct Contents {
    families: [BTreeMap<Key, Bytes>; 2],
    receipt: u64,
}

impl MemoryEngine {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl Clone for MemoryEngine {
    fn clone(&self) -> Self {
        MemoryEngine(Mutex::new(self.contents().clone()))
    }
}

impl Engine for MemoryEngine {
    fn write(&self, ops: &[Op], _sync: bool) -> Result<(), Error> {
        let families = &mut self.contents().families;
        for op in ops {
            match op {
                Op::Put(family, key, value) => {
                    drop(families[*family as usize].insert(key.clone(), value.clone()))
                }
                Op::Delete(family, key) => drop(families[*family as usize].remove(key)),
                Op::DeleteRange(family, keys) => {
                    families[*family as usize].extract_if(keys.clone(), |_, _| true).for_each(drop);
                }
            }
        }
        Ok(())
    }

    fn scan(&self, scan: &Scan) -> Result<Vec<Row>, Error> {
        let contents = self.contents();
        let rows = contents.families[scan.family as usize].range(scan.keys.start.clone()..);
        let rows = rows.take_while(|(key, _)| **key < scan.keys.end);
        scan.collect(rows.map(|(key, value)| Ok((key.clone(), value.clone()))))
    }

    fn write_receipt(&self, serial: u64) -> Result<(), Error> {
        self.contents().receipt = serial;
        Ok(())
    }

    fn read_receipt(&self) -> Result<u64, Error> {
        Ok(self.contents().receipt)
    }
}
