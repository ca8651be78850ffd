//! The sources and sinks of a cluster's streams.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use quayside_connectors::{Directory, FileReader, Gate, Ledger, Rules, Sink, SinkError, SinkUrl};
use quayside_core::connector::{ConnectorPlan, SourceJob, SourceReply};
use quayside_core::parser::{SinkJob, SinkReply, SinkWork};
use quayside_core::source::{Cut, CutError};
use quayside_formats::Settings;
use quayside_protocol::internal::Batch;
use quayside_protocol::v1::SinkSpec;

use crate::runtime::{Tool, Workshop};

/// The node's data, secrets and configuration, which no stream may read or write.
#[derive(Clone)]
pub struct OwnFiles(Arc<[PathBuf]>);

/// Follows links, also where the file itself does not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let in_parent = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_parent).unwrap_or_else(|| path.to_owned())
}

impl OwnFiles {
    pub fn new(paths: impl IntoIterator<Item = PathBuf>) -> OwnFiles {
        OwnFiles(paths.into_iter().map(|path| resolve(&path)).collect())
    }

    pub fn check(&self, path: &Path) -> Result<(), String> {
        let resolved = resolve(path);
        if self.0.iter().any(|own| resolved.starts_with(own)) {
            return Err(format!(
                "{} is one of Quayside's own files, which no stream may use",
                path.display()
            ));
        }
        Ok(())
    }
}

pub struct StreamWorkshop(pub OwnFiles);

pub fn decode_batch(batch: Bytes) -> Result<Batch, SinkError> {
    Batch::decode(batch).map_err(|error| SinkError::Invalid(format!("a message is not a batch: {error}")))
}

impl Workshop for StreamWorkshop {
    fn source(&self, plan: &ConnectorPlan) -> Tool<SourceJob, SourceReply> {
        let (own, folder) = (self.0.clone(), PathBuf::from(&plan.directory.path));
        let url = SinkUrl::parse(&plan.sink.url).ok();
        let url = url.filter(|url| url.sqlite_path().is_none_or(|path| own.check(path).is_ok()));
        let gate = url.map(|url| Gate::new(url, plan.sink.table.clone()));
        let mut opened = Settings::new(&plan.parser.format, &plan.parser.settings).and_then(|settings| {
            Ok((Directory::new(&plan.directory)?, FileReader::new(&folder, settings, true).behind(gate)))
        });
        Box::new(move |job| match (job, &mut opened) {
            (SourceJob::List, Ok((directory, _))) => SourceReply::Listed(directory.list()),
            (SourceJob::Cut(request), Ok((_, reader))) => {
                let allowed = own.check(&folder.join(&request.name)).map_err(CutError::Invalid);
                let cut = allowed.and_then(|()| reader.cut(&request));
                let notes = reader.take_notes();
                SourceReply::Cut(cut.map(|cut| Cut { notes, ..cut }))
            }
            (SourceJob::List, Err(problem)) => SourceReply::Listed(Err(problem.clone())),
            (SourceJob::Cut(_), Err(problem)) => SourceReply::Cut(Err(CutError::Invalid(problem.clone()))),
        })
    }

    fn sink(&self) -> Tool<SinkJob, SinkReply> {
        let (own, mut open) = (self.0.clone(), None);
        Box::new(move |job| {
            work(job, &mut open, &own).unwrap_or_else(|error| SinkReply::Failed(error.to_string()))
        })
    }
}

fn work(job: SinkJob, open: &mut Option<(SinkSpec, Sink)>, own: &OwnFiles) -> Result<SinkReply, SinkError> {
    let mut sink = match open.take() {
        Some((spec, sink)) if spec == job.sink => sink,
        _ => {
            let url = SinkUrl::parse(&job.sink.url).map_err(SinkError::Invalid)?;
            url.sqlite_path().map_or(Ok(()), |path| own.check(path)).map_err(SinkError::Invalid)?;
            let settings = job
                .parser
                .map(|parser| Settings::new(&parser.format, &parser.settings))
                .transpose()
                .map_err(SinkError::Invalid)?;
            let (rules, own) = (settings.and_then(|settings| Rules::of(&settings, Some(&url))), own.clone());
            let rules = rules.map(|rules| rules.guarded(move |path| own.check(path)));
            Sink::connect(&url, &job.sink.table, Ledger::Stream(job.ledger))?.with_rules(rules)
        }
    };
    let reply = match job.work {
        SinkWork::Connect => SinkReply::Done,
        SinkWork::RaiseFloor(floor) => sink.raise_floor(floor).map(|()| SinkReply::Done)?,
        SinkWork::Land { key, batch } => {
            let batch = decode_batch(batch)?;
            SinkReply::Landed { run: batch.run, landing: sink.land(key, &batch)? }
        }
    };
    *open = Some((job.sink, sink));
    Ok(reply)
}
