//! A node's data folder.
//!
//! | Name | Holds |
//! |---|---|
//! | `lock` | nothing; the running node locks it |
//! | `admin.token` | the token of the first start |
//! | `cluster.secret` | what lets nodes in, where the configuration has neither a secret nor TLS |
//! | `joined.toml` | the seeds and the secret that `quayside join` was given |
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
use quayside_protocol::internal::NodeRecord;
use quayside_rocks::RocksEngine;
use quayside_storage::{Error, Store};
use serde::{Deserialize, Serialize};

use crate::config::{Config, read_toml};

pub const TOKEN_FILE: &str = "admin.token";
const SECRET_FILE: &str = "cluster.secret";
const JOINED_FILE: &str = "joined.toml";

fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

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

/// How a node reaches its peers, and proves that it is one.
#[derive(Deserialize, Serialize)]
pub struct Entry {
    pub seeds: Vec<String>,
    pub secret: String,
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

    pub fn store(&self) -> PathBuf {
        self.path.join("store")
    }

    fn aside(&self, number: u32) -> PathBuf {
        self.path.join(format!("damaged-{number}"))
    }

    /// Damage found while running may not show when the store is opened.
    pub fn mark_damaged(&self, reason: &str) -> io::Result<()> {
        write_private(&self.store().join("damaged"), reason)
    }

    pub fn has_joined(&self) -> bool {
        self.path.join(JOINED_FILE).exists()
    }

    pub fn join(&self, entry: &Entry) -> anyhow::Result<()> {
        Ok(write_private(&self.path.join(JOINED_FILE), &toml::to_string(entry)?)?)
    }

    /// The configuration's secret goes first. With TLS and no secret, the certificates alone decide who gets in.
    pub fn entry(&self, config: &Config) -> anyhow::Result<Entry> {
        let joined: Option<(Entry, _)> =
            self.has_joined().then(|| read_toml(&self.path.join(JOINED_FILE))).transpose()?;
        let (seeds, secret) = joined.map(|(entry, _)| (entry.seeds, entry.secret)).unzip();
        let secret = match config.secret()?.or(secret) {
            Some(secret) => secret,
            None if config.peer_tls.is_some() => String::new(),
            None => self.kept(SECRET_FILE, random_secret).context(SECRET_FILE)?,
        };
        Ok(Entry { seeds: seeds.unwrap_or_else(|| config.seeds.clone()), secret })
    }

    /// For a new store.
    pub fn new_node(&self, config: &Config) -> io::Result<NodeRecord> {
        Ok(NodeRecord {
            store: rand::random_range(1..u64::MAX),
            name: config.name.clone(),
            address: config.address(),
            token_hash: hash_token(&self.kept(TOKEN_FILE, new_token)?),
            labels: config.all_labels(),
            cores: cores(),
        })
    }

    pub fn recover(
        &self,
        config: &Config,
        seeds: &[String],
        limits: &Limits,
    ) -> anyhow::Result<(Store<RocksEngine>, Booted)> {
        let reason = match self.open(config, seeds, limits) {
            Err(Error::Damaged(reason)) => reason,
            opened => return opened.with_context(|| format!("cannot open {}", self.store().display())),
        };
        if seeds.iter().all(|seed| *seed == config.address()) {
            bail!(
                "the data in {} is damaged: {reason}. It is left as it is. Restore it from a backup or, if other \
                 nodes have replicas, move the folder away and run `quayside join`",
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
        Ok(self.open(config, seeds, limits)?)
    }

    fn open(
        &self,
        config: &Config,
        seeds: &[String],
        limits: &Limits,
    ) -> Result<(Store<RocksEngine>, Booted), Error> {
        if let Ok(reason) = fs::read_to_string(self.store().join("damaged")) {
            return Err(Error::Damaged(reason));
        }
        let store = quayside_rocks::open(&self.store())?;
        let new_token_hash = match boot::identity(&store)? {
            Some(_) => Bytes::new(),
            None => {
                self.new_node(config).map_err(|error| Error::Io(format!("{TOKEN_FILE}: {error}")))?.token_hash
            }
        };
        let settings = Settings {
            read_traits: quayside_amqp::fields::read_traits,
            name: config.name.clone(),
            address: config.address(),
            labels: config.all_labels(),
            cores: cores(),
            seeds: seeds.to_vec(),
            may_found: !self.aside(1).exists() && !self.has_joined(),
            new_store: rand::random_range(1..u64::MAX),
            new_token_hash,
        };
        let booted = boot::recover(&store, settings, limits)?;
        Ok((store, booted))
    }

    /// A secret that is made once.
    fn kept(&self, name: &str, make: fn() -> String) -> io::Result<String> {
        let path = self.path.join(name);
        if let Some(secret) = fs::read_to_string(&path).ok().filter(|secret| !secret.trim().is_empty()) {
            return Ok(secret.trim().to_owned());
        }
        let secret = make();
        write_private(&path, &format!("{secret}\n"))?;
        tracing::info!("wrote {}", path.display());
        Ok(secret)
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.path)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}
