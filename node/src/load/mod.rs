//! `quayside load`: one file into one table, through an embedded node.

mod embedded;
mod workshop;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use quayside_connectors::{LoadStart, SinkError, SinkUrl, begin_load, finish_load, stamp};
use quayside_formats::Settings;
use quayside_protocol::internal::FailedRecord;
use quayside_protocol::v1::RecordCounts;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::workshop::{LoadWorkshop, News};
use crate::cli::printable;

/// How long a database that was there at the start may be away.
const OUTAGE_MAX: Duration = Duration::from_secs(300);
const FAILURES_SHOWN: usize = 10;

#[derive(Default)]
pub struct Loaded {
    pub counts: RecordCounts,
    pub already: bool,
    pub resumed: bool,
    /// What the file's lines are called.
    pub unit: &'static str,
    /// The first few, by line.
    pub failures: BTreeMap<u64, FailedRecord>,
}

pub fn load(
    path: &Path,
    settings: &Settings,
    url: &SinkUrl,
    table: &str,
    again: bool,
) -> anyhow::Result<Loaded> {
    let stamp = stamp(&path.metadata().with_context(|| format!("cannot read {}", path.display()))?);
    let name = path.file_name().and_then(|name| name.to_str());
    let name = name.with_context(|| format!("{} needs a file name in UTF-8", path.display()))?.to_owned();
    let (ledger, resumed, unit) = match begin_load(url, table, path, settings, again)? {
        LoadStart::AlreadyLoaded(counts) => return Ok(Loaded { counts, already: true, ..Loaded::default() }),
        LoadStart::Go { ledger, resumed, unit } => (ledger, resumed, unit),
    };
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {percent}% {binary_bytes_per_sec}, {eta} left")?;
    let bar = ProgressBar::new(stamp.size).with_style(style).with_message(printable(&name));
    let bar = bar.with_finish(ProgressFinish::AndClear);
    let (sender, news) = unbounded_channel();
    let workshop = LoadWorkshop {
        folder: path.parent().unwrap_or(path).to_owned(),
        name,
        stamp,
        settings: settings.clone(),
        url: url.clone(),
        table: table.to_owned(),
        ledger: ledger.clone(),
        news: sender,
    };
    // SQLite takes one writer at a time, and with one the rows keep the file's order.
    let parsers =
        if url.sqlite_path().is_some() { 1 } else { std::thread::available_parallelism()?.get().clamp(2, 4) };
    let loaded = actix::System::new().block_on(async {
        let node = embedded::start(workshop, parsers as u32).await?;
        let loaded = follow(news, &bar).await;
        node.stop();
        loaded
    })?;
    let away_since = Instant::now();
    while let Err(error) = finish_load(url, &ledger, &loaded.counts) {
        if matches!(error, SinkError::Invalid(_)) || away_since.elapsed() > OUTAGE_MAX {
            return Err(error)
                .context("all rows have landed, but that could not be noted; run the command again");
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok(Loaded { resumed, unit, ..loaded })
}

async fn follow(mut news: UnboundedReceiver<News>, bar: &ProgressBar) -> anyhow::Result<Loaded> {
    let (mut loaded, mut landed, mut total, mut outage) = (Loaded::default(), BTreeSet::new(), None, None);
    while total != Some(landed.len() as u64) {
        match news.recv().await.context("the embedded node has stopped")? {
            News::Cut { batches, offset, last } => {
                total = last.then_some(batches);
                bar.set_position(offset);
            }
            News::Landed { ordinal, outcome } if landed.insert(ordinal) => {
                outage = None;
                let (counts, failed) = (&mut loaded.counts, outcome.failed.len() as u64);
                counts.read += outcome.inserted + outcome.filtered + failed;
                counts.inserted += outcome.inserted;
                counts.filtered += outcome.filtered;
                counts.failed += failed;
                loaded
                    .failures
                    .extend(outcome.failed.into_iter().take(FAILURES_SHOWN).map(|it| (it.line, it)));
                while loaded.failures.len() > FAILURES_SHOWN {
                    loaded.failures.pop_last();
                }
            }
            News::Landed { .. } => {}
            News::Note(note) => bar.suspend(|| eprintln!("note: {}", printable(&note))),
            News::Outage(problem) => {
                let since = outage.get_or_insert_with(|| {
                    bar.suspend(|| {
                        eprintln!("waiting for the database or a lookup: {}", printable(&problem))
                    });
                    Instant::now()
                });
                if since.elapsed() > OUTAGE_MAX {
                    bail!("{problem}; run the same command again to resume");
                }
            }
            News::Fatal(problem) => bail!(problem),
        }
    }
    Ok(loaded)
}
