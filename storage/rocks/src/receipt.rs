//! The file that holds the number of the last fsynced write.
//!
//! It has two slots, in blocks of their own, that are overwritten in turn: a torn write spoils only one.
//! Its size never changes, so its fsync needs no commit of the file system's journal.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use quayside_storage::Error;
use xxhash_rust::xxh3::xxh3_64;

const SLOT_BYTES: u64 = 4096;

pub struct Receipt {
    file: File,
    writes: AtomicU64,
}

fn slot(serial: u64) -> [u8; 16] {
    (u128::from(serial) << 64 | u128::from(xxh3_64(&serial.to_be_bytes()))).to_be_bytes()
}

impl Receipt {
    /// Appears whole or not at all.
    pub fn create(path: &Path) -> io::Result<()> {
        let draft = path.with_extension("new");
        let mut block = slot(0).to_vec();
        block.resize(SLOT_BYTES as usize, 0);
        fs::write(&draft, block.repeat(2))?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, path)?;
        path.ancestors().skip(1).take(2).try_for_each(|folder| File::open(folder)?.sync_all())
    }

    pub fn open(path: &Path) -> io::Result<Receipt> {
        let receipt = Receipt { file: File::options().read(true).write(true).open(path)?, writes: 0.into() };
        let [first, second] = receipt.slots();
        receipt.writes.store(u64::from(first > second), Relaxed);
        Ok(receipt)
    }

    fn slots(&self) -> [Option<u64>; 2] {
        [0, SLOT_BYTES].map(|offset| {
            let mut bytes = [0; 16];
            self.file.read_exact_at(&mut bytes, offset).ok()?;
            let serial = (u128::from_be_bytes(bytes) >> 64) as u64;
            (slot(serial) == bytes).then_some(serial)
        })
    }

    pub fn read(&self) -> Result<u64, Error> {
        let newest = self.slots().into_iter().flatten().max();
        newest.ok_or_else(|| Error::Damaged("its receipt file cannot be read".into()))
    }

    pub fn write(&self, serial: u64) -> io::Result<()> {
        self.file.write_all_at(&slot(serial), self.writes.fetch_add(1, Relaxed) % 2 * SLOT_BYTES)?;
        self.file.sync_data()
    }
}
