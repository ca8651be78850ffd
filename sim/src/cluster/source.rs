//! Folders that all nodes see. A record is a number, and an offset counts records.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use quayside_core::connector::{SourceJob, SourceReply};
use quayside_core::source::{Cut, CutError, CutRequest, SourceFile, Writers};
use quayside_protocol::internal::{Batch, Mark, Stamp};

use super::Cluster;
use crate::MS;
use crate::paths::{Path, Paths};

pub struct Folder {
    pub files: BTreeMap<String, File>,
    batch_records: usize,
}

pub struct File {
    records: Vec<u64>,
    modified_us: u64,
}

impl File {
    pub fn records(&self) -> &[u64] {
        &self.records
    }

    fn stamp(&self) -> Stamp {
        Stamp { size: self.records.len() as u64, modified_ns: self.modified_us as i64 * 1000, inode: 0 }
    }

    /// Records are unique and files only grow, so the last record before a point stands for all.
    fn fingerprint(&self, offset: usize) -> Option<Bytes> {
        Some(pack(self.records.get(offset.saturating_sub(1)..offset)?))
    }
}

pub(super) fn pack(records: &[u64]) -> Bytes {
    records.iter().flat_map(|record| record.to_be_bytes()).collect()
}

pub(super) fn unpack(data: &[u8]) -> impl Iterator<Item = u64> {
    data.as_chunks().0.iter().map(|record| u64::from_be_bytes(*record))
}

impl Folder {
    pub fn new(batch_records: usize) -> Folder {
        Folder { files: BTreeMap::new(), batch_records }
    }

    /// Creates the file if it is missing.
    pub fn append(&mut self, name: &str, records: impl Iterator<Item = u64>, now_us: u64) {
        let file = self.files.entry(name.to_owned()).or_insert(File { records: Vec::new(), modified_us: 0 });
        file.records.extend(records);
        file.modified_us = now_us.max(file.modified_us + 1);
    }

    fn list(&self, now_us: u64) -> Vec<SourceFile> {
        let describe = |(name, file): (&String, &File)| SourceFile {
            name: name.clone(),
            stamp: file.stamp(),
            age_ms: now_us.saturating_sub(file.modified_us) / MS,
            writers: if file.modified_us.is_multiple_of(2) { Writers::None } else { Writers::Unknown },
            ends_mid_line: false,
        };
        self.files.iter().map(describe).collect()
    }

    fn cut(&self, request: CutRequest, paths: &mut Paths) -> Result<Cut, CutError> {
        let Some(file) = self.files.get(&request.name).filter(|file| file.stamp() == request.stamp) else {
            paths.reach(Path::FileChangedWhileRead);
            return Err(CutError::Changed);
        };
        let from = request.from.unwrap_or(Mark { line: 1, ..Mark::default() });
        let start = from.offset as usize;
        if file.fingerprint(start) != Some(from.fingerprint) {
            paths.reach(Path::FileReplaced);
            return Err(CutError::Replaced);
        }
        paths.reach_if(Path::FileResumed, start > 0);
        let end = file.records.len().min(start + self.batch_records);
        let records = (end - start) as u64;
        let batch = Batch {
            run: request.run,
            source: request.name,
            ordinal: from.ordinal,
            first_line: from.line,
            records,
            data: pack(&file.records[start..end]),
            ..Batch::default()
        };
        let to = Mark {
            offset: end as u64,
            fingerprint: file.fingerprint(end).expect("the end is in the file"),
            line: from.line + records,
            ordinal: from.ordinal + records.min(1),
            ..Mark::default()
        };
        let batch = (records > 0).then(|| batch.encode_to_vec().into());
        Ok(Cut { batch, records, to, last: end == file.records.len(), notes: Vec::new() })
    }
}

impl Cluster {
    pub(super) fn serve_source(&mut self, node: usize, path: &str, job: SourceJob) -> SourceReply {
        let folder = Some(&self.folders[path]).filter(|_| !self.nodes[node].ailments.source_down);
        let folder = folder.ok_or_else(|| format!("{path} is out of reach"));
        match job {
            SourceJob::List => SourceReply::Listed(folder.map(|folder| folder.list(self.now_us()))),
            SourceJob::Cut(request) => SourceReply::Cut(
                folder.map_err(CutError::Unavailable).and_then(|folder| folder.cut(request, &mut self.paths)),
            ),
        }
    }
}
