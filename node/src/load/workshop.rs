//! The source and the sink of one `load`. They tell the command what happens.

use std::path::PathBuf;

use quayside_connectors::{FileReader, Ledger, Rules, Sink, SinkError, SinkUrl};
use quayside_core::connector::{ConnectorPlan, SourceJob, SourceReply};
use quayside_core::ledger::Landing;
use quayside_core::parser::{SinkJob, SinkReply, SinkWork};
use quayside_core::source::{CutError, SourceFile, Writers};
use quayside_formats::Settings;
use quayside_protocol::internal::{Outcome, Stamp};
use tokio::sync::mpsc::UnboundedSender;

use crate::runtime::{Tool, Workshop};
use crate::workshop::decode_batch;

pub enum News {
    /// The file makes `batches` batches up to `offset`.
    Cut {
        batches: u64,
        offset: u64,
        last: bool,
    },
    Landed {
        ordinal: u64,
        outcome: Outcome,
    },
    Note(String),
    Outage(String),
    Fatal(String),
}

#[derive(Clone)]
pub struct LoadWorkshop {
    pub folder: PathBuf,
    pub name: String,
    pub stamp: Stamp,
    pub settings: Settings,
    pub url: SinkUrl,
    pub table: String,
    pub ledger: Ledger,
    pub news: UnboundedSender<News>,
}

impl LoadWorkshop {
    fn tell(&self, news: News) {
        // The command may have ended.
        drop(self.news.send(news));
    }

    fn land(&self, work: SinkWork, sink: &mut Option<Sink>) -> Result<SinkReply, SinkError> {
        let sink = match sink {
            Some(sink) => sink,
            None => {
                let rules = Rules::of(&self.settings, Some(&self.url));
                sink.insert(Sink::connect(&self.url, &self.table, self.ledger.clone())?.with_rules(rules))
            }
        };
        let SinkWork::Land { batch, .. } = work else { return Ok(SinkReply::Done) };
        let batch = decode_batch(batch)?;
        // Message ids start over with each try. A batch's place in its file does not.
        let (Landing::Fresh(outcome) | Landing::Repeat(outcome)) = sink.land(batch.ordinal, &batch)? else {
            return Err(SinkError::Invalid("another load has started this file over".into()));
        };
        self.tell(News::Landed { ordinal: batch.ordinal, outcome });
        // The database keeps the failed records. In the queue they would only fill memory.
        Ok(SinkReply::Landed { run: batch.run, landing: Landing::Fresh(Outcome::default()) })
    }
}

impl Workshop for LoadWorkshop {
    fn source(&self, _: &ConnectorPlan) -> Tool<SourceJob, SourceReply> {
        let (load, mut batches) = (self.clone(), 0);
        let mut reader = FileReader::new(&load.folder, load.settings.clone(), false);
        Box::new(move |job| {
            let SourceJob::Cut(request) = job else {
                let (name, stamp) = (load.name.clone(), load.stamp);
                let file =
                    SourceFile { name, stamp, age_ms: 0, writers: Writers::None, ends_mid_line: false };
                return SourceReply::Listed(Ok(vec![file]));
            };
            let cut = reader.cut(&request);
            reader.take_notes().into_iter().for_each(|note| load.tell(News::Note(note)));
            load.tell(match &cut {
                Ok(cut) => {
                    if cut.batch.is_some() {
                        batches = cut.to.ordinal;
                    }
                    let offset = reader.position(&load.name).unwrap_or(load.stamp.size);
                    News::Cut { batches, offset, last: cut.last }
                }
                Err(CutError::Invalid(problem) | CutError::Unavailable(problem)) => {
                    News::Fatal(problem.clone())
                }
                Err(CutError::Changed | CutError::Replaced) => {
                    News::Fatal(format!("{} changed while it was read; the table has part of it", load.name))
                }
            });
            SourceReply::Cut(cut)
        })
    }

    fn sink(&self) -> Tool<SinkJob, SinkReply> {
        let (load, mut sink) = (self.clone(), None);
        Box::new(move |job| {
            load.land(job.work, &mut sink).unwrap_or_else(|error| {
                load.tell(match error.clone() {
                    SinkError::Unavailable(problem) => News::Outage(problem),
                    SinkError::Invalid(problem) => News::Fatal(problem),
                });
                SinkReply::Failed(error.to_string())
            })
        })
    }
}
