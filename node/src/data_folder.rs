//! A node's data folder.
//!
//! | Name | Holds |
//! |---|---|
//! | `lock` | nothing; the running node locks it |
//! | `admin.token` | the token of the first start |
//! | `store/` | all replicas; with a file `damaged` in it, once the node has found it so |
//! | `damaged-N/` | stores that were set aside |

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use bytes::Bytes;
use quayside_core::Limits;
use quayside_core::boot::{self, Booted, Settings};
use quayside_rocks::RocksEngine;
use quayside_storage::{Error, Store};

use crate::config::Config;

pub const TOKEN_FILE: &str = "admin.token";

pub fn random_secret() -> String {
    format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

pub fn new_token() -> String {
    format!("qs_{}", random_secret())
}

/// Tokens are long and random, so a fast hash is enough.
pub fn hash_token(token: &str) -> Bytes {
    Bytes::copy_from_slice(blake3::hash(token.as_bytes()).as_bytes())
}

/// The file appears whole and durable, and only its owner can read it.
pub fn write_private(path: &Path, content: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

pub struct DataFolder {
    pub path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn lock(path: &Path) -> anyhow::Result<DataFolder> {
        let cannot = || format!("cannot use {} for data", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(cannot)?;
        let lock = File::create(path.join("lock")).with_context(cannot)?;
        lock.try_lock().with_context(|| format!("another node is running on {}", path.display()))?;
        Ok(DataFolder { path: path.canonicalize()?, _lock: lock })
    }

    fn store(&self) -> PathBuf {
        self.path.join("store")
    }

    fn aside(&self, number: u32) -> PathBuf {
        self.path.join(format!("damaged-{number}"))
    }

    /// Damage found while running may not show when the store is opened.
    pub fn mark_damaged(&self, reason: &str) -> io::Result<()> {
        write_private(&self.store().join("damaged"), reason)
    }

    pub fn recover(&self, config: &Config, limits: &Limits) -> anyhow::Result<(Store<RocksEngine>, Booted)> {
        let reason = match self.open(config, limits) {
            Err(Error::Damaged(reason)) => reason,
            opened => return opened.with_context(|| format!("cannot open {}", self.store().display())),
        };
        if config.is_alone() {
            bail!(
                "the data in {} is damaged: {reason}. It is left as it is. Restore it from a backup or, if other \
                 nodes have replicas, list them in seeds",
                self.store().display()
            );
        }
        let aside =
            (1..).map(|number| self.aside(number)).find(|path| !path.exists()).expect("numbers abound");
        fs::rename(self.store(), &aside).and_then(|()| File::open(&self.path)?.sync_all())?;
        tracing::error!(
            "the data is damaged: {reason}. It is now in {}; other nodes rebuild it",
            aside.display()
        );
        Ok(self.open(config, limits)?)
    }

    fn open(&self, config: &Config, limits: &Limits) -> Result<(Store<RocksEngine>, Booted), Error> {
        if let Ok(reason) = fs::read_to_string(self.store().join("damaged")) {
            return Err(Error::Damaged(reason));
        }
        let store = quayside_rocks::open(&self.store())?;
        let new_token_hash = match boot::identity(&store)? {
            Some(_) => Bytes::new(),
            None => {
                hash_token(self.token().map_err(|error| Error::Io(format!("{TOKEN_FILE}: {error}")))?.trim())
            }
        };
        let settings = Settings {
            read_traits: quayside_amqp::fields::read_traits,
            name: config.name.clone(),
            address: config.address(),
            seeds: config.seeds.clone(),
            may_found: !self.aside(1).exists(),
            new_store: rand::random_range(1..u64::MAX),
            new_token_hash,
        };
        let booted = boot::recover(&store, settings, limits)?;
        Ok((store, booted))
    }

    fn token(&self) -> io::Result<String> {
        let path = self.path.join(TOKEN_FILE);
        if let Some(token) = fs::read_to_string(&path).ok().filter(|token| !token.trim().is_empty()) {
            return Ok(token);
        }
        let token = new_token() + "\n";
        write_private(&path, &token)?;
        tracing::info!("wrote an admin token to {}", path.display());
        Ok(token)
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.path)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
