//! Drops files into one stream's folder, changes them, purges its queue, and compares the table with them at the end.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Buf;
use prost::Message;
use quayside_core::ClientId;
use quayside_core::router::{Notice, Request};
use quayside_protocol::internal::{Batch, command};
use rand::RngExt;
use rand::seq::IteratorRandom;

use super::audit::Audit;
use super::{Port, Workload, backlog, group_of};
use crate::Checked;
use crate::checkers::trail::{self, End};
use crate::cluster::{Cluster, Folder};
use crate::history::{StreamHistory, Violation, require};
use crate::paths::Path;
use crate::scenario::{Fault, Kind, StreamLoad};

const BATCH_HEADER_BYTES: usize = 40;
/// The token of a purge. Any other is the number of a file.
const PURGE: usize = usize::MAX;

pub struct Stream {
    load: StreamLoad,
    steady: bool,
    next_record: u64,
    withdrawn: BTreeSet<u64>,
    audit: Audit,
}

impl Stream {
    pub fn new(load: StreamLoad, steady: bool) -> Stream {
        Stream { load, steady, next_record: 0, withdrawn: BTreeSet::new(), audit: Audit::default() }
    }

    fn folder<'a>(&self, cluster: &'a mut Cluster) -> &'a mut Folder {
        cluster.folders.entry(self.load.name.clone()).or_insert_with(|| Folder::new(self.load.batch_records))
    }

    fn append(&mut self, name: &str, counts: Range<u64>, cluster: &mut Cluster) {
        let (first, now_us) = (self.next_record, cluster.now_us());
        self.next_record += cluster.rng.random_range(counts);
        self.folder(cluster).append(name, first..self.next_record, now_us);
    }

    /// The records of the batches that were purged.
    fn discarded(&self, cluster: &Cluster) -> Result<Vec<u64>, Violation> {
        let Some(group) = group_of(&self.load.name, cluster).filter(|_| self.load.purges > 0) else {
            return Ok(Vec::new());
        };
        let mut records = Vec::new();
        for taken in trail::follow(group, cluster)?.taken.into_iter().filter(|it| it.end == Some(End::Purged))
        {
            let mut data = Batch::decode(taken.message.body).expect("a connector publishes batches").data;
            records.extend(std::iter::from_fn(|| data.try_get_u64().ok()));
        }
        Ok(records)
    }

    fn source<'a>(&self, cluster: &'a Cluster) -> impl Iterator<Item = &'a [u64]> {
        cluster.folders[&self.load.name].files.values().map(|file| file.records())
    }
}

impl Workload for Stream {
    fn start(&mut self, port: &mut Port) {
        self.folder(port.cluster);
        let batch_bytes = size_of::<u64>() * self.load.batch_records + BATCH_HEADER_BYTES;
        port.cluster.watch.body_bytes.insert(self.load.name.clone(), batch_bytes);
        let pause_us = port.end_us / self.load.files;
        let first_us = port.cluster.rng.random_range(0..=pause_us);
        for token in (0..self.load.files as usize).chain((0..self.load.purges).map(|_| PURGE)) {
            let is_timed = self.steady && token != PURGE;
            let at_us = if is_timed {
                first_us + token as u64 * pause_us
            } else {
                port.cluster.rng.random_range(0..port.end_us)
            };
            port.wake_after(at_us, token);
        }
    }

    fn wake(&mut self, token: usize, port: &mut Port) -> Checked {
        if token != PURGE {
            let fewest = if self.steady { self.load.file_records } else { 0 };
            self.append(&format!("{token}.csv"), fewest..self.load.file_records + 1, port.cluster);
        } else if let Some(connection) =
            group_of(&self.load.name, port.cluster).and_then(|group| port.connect(group))
        {
            port.request(connection, Request::one(0, command::Kind::Purge(true)));
        }
        Ok(())
    }

    fn notice(&mut self, _client: ClientId, notice: Notice, port: &mut Port) -> Checked {
        if let Notice::Answer(answer) = notice {
            self.audit.answered(*answer, port);
        }
        Ok(())
    }

    fn fault(&mut self, fault: &Fault, port: &mut Port) {
        let cluster = &mut *port.cluster;
        let names = cluster.folders[&self.load.name].files.keys().filter(|_| fault.kind == Kind::ChangeFile);
        let Some(name) = names.choose(&mut cluster.rng).cloned() else { return };
        let any = 0..self.load.file_records + 1;
        match cluster.rng.random_range(0..4) {
            0 => self.append(&name, 0..1, cluster),
            1 => self.append(&name, any, cluster),
            change => {
                let old = self.folder(cluster).files.remove(&name);
                self.withdrawn.extend(old.iter().flat_map(|file| file.records()));
                // The run of a file that is gone stays open until the file is forgotten.
                if change == 2 || cluster.limits.forget_ms > 60_000 {
                    self.append(&name, any, cluster);
                }
            }
        }
    }

    fn unfinished(&self, cluster: &Cluster) -> Option<String> {
        let name = &self.load.name;
        backlog(name, cluster).or_else(|| self.audit.unfinished(name)).or_else(|| {
            // A broken rule is for `judge` to report.
            let discarded = self.discarded(cluster).ok()?;
            // Only the last record of each file, so that one lost before it is reported as lost.
            let unread = self.source(cluster).filter_map(|records| records.last()).find(|&&last| {
                !discarded.contains(&last)
                    && !cluster.sink.databases_of(name).any(|database| database.last_records.contains(&last))
            });
            unread.map(|record| format!("{name} has not landed record {record}"))
        })
    }

    fn audit(&mut self, port: &mut Port) {
        self.audit.start(&self.load.name, port);
    }

    fn judge(&mut self, cluster: &mut Cluster) -> Result<Option<String>, Violation> {
        let discarded = self.discarded(cluster)?;
        cluster.paths.reach_if(Path::BatchPurged, !discarded.is_empty());
        let (name, Audit { status, failures, runs, .. }) = (&self.load.name, &self.audit);
        let databases = || cluster.sink.databases_of(name);
        let history = StreamHistory {
            source: self.source(cluster).flatten().copied().collect(),
            withdrawn: std::mem::take(&mut self.withdrawn),
            table: databases().flat_map(|database| &database.rows).copied().collect(),
            filtered: databases().flat_map(|database| &database.filtered).copied().collect(),
            failed: failures
                .iter()
                .map(|failure| failure.record.clone().try_get_u64().unwrap_or(u64::MAX))
                .collect(),
            discarded,
            counts: status.records.unwrap_or_default(),
            runs: Some(runs.iter().map(|run| run.records.unwrap_or_default()).collect()),
        };
        history.check()?;
        let nameless = failures.iter().find(|failure| failure.source.is_empty());
        require!(
            "each record exactly once",
            nameless.is_none(),
            "{nameless:?} has lost its place in the source"
        );
        let counts = history.counts;
        Ok(Some(format!(
            "{name}: {} records read; {} inserted, {} filtered, {} failed, {} discarded",
            counts.read, counts.inserted, counts.filtered, counts.failed, counts.discarded
        )))
    }
}
