//! `quayside stream test`: tries the streams of a file from this machine, and writes nothing.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use quayside_connectors::{
    Directory, Printing, Rules, SinkUrl, open_cutter, print_records, probe, with_header,
};
use quayside_formats::Settings;
use quayside_protocol::v1::connector_spec::Source;
use quayside_protocol::v1::{RecordCounts, StreamSpec};
use serde::Serialize;

use super::output::{count, print_json};
use super::{Finish, WrongCall, printable, spec_file};

/// So much of a sample is read, whatever its size.
const SAMPLE_BATCHES: usize = 1;

#[derive(clap::Args)]
pub struct Test {
    #[arg(value_name = "SPEC")]
    spec: PathBuf,
    /// Only this one of its streams
    name: Option<String>,
    /// [default: the first file in the connector's folder]
    #[arg(long, value_name = "FILE")]
    sample: Option<PathBuf>,
    /// How many of the sample's rows to show, and how many of its failures
    #[arg(long, value_name = "N", default_value_t = 10)]
    rows: usize,
}

#[derive(Default, Serialize)]
struct Report {
    stream: String,
    checks: Vec<Check>,
    /// Of the sample's first batch, as lines of JSON, since a JSON value would round their decimals.
    rows: Vec<String>,
    failures: Vec<String>,
    records: RecordCounts,
}

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    detail: String,
}

pub fn run(Test { spec, name, sample, rows }: Test, json: bool) -> anyhow::Result<Finish> {
    let mut streams = spec_file::read(&spec)?.streams;
    streams.retain(|stream| name.as_ref().is_none_or(|name| *name == stream.name));
    if streams.is_empty() || (streams.len() > 1 && sample.is_some()) {
        return Err(WrongCall(format!("name one stream that {} declares", spec.display())).into());
    }
    let reports: Vec<_> =
        streams.into_iter().map(|stream| Report::new(stream, sample.clone(), rows)).collect();
    if json {
        print_json(&reports)?;
    } else {
        reports
            .iter()
            .flat_map(Report::lines)
            .try_for_each(|line| writeln!(stdout(), "{}", printable(&line)))?;
    }
    let failed = reports.iter().flat_map(|report| &report.checks).filter(|check| !check.ok).count();
    ensure!(failed == 0, "{} failed", count(failed as u64, "check"));
    Ok(if reports.iter().any(|report| report.records.failed > 0) { Finish::SomeFailed } else { Finish::Done })
}

impl Report {
    fn new(stream: StreamSpec, sample: Option<PathBuf>, rows: usize) -> Report {
        let mut report = Report { stream: stream.name.clone(), ..Report::default() };
        let (parser, source) = (stream.parser.unwrap_or_default(), stream.connector.and_then(|it| it.source));
        let settings = report.check("settings and rules", || {
            Ok((Settings::new(&parser.format, &parser.settings).map_err(anyhow::Error::msg)?, String::new()))
        });
        let first_file = report.check("connector", || {
            let Source::Directory(spec) = source.context("the stream needs one")?;
            let files =
                Directory::new(&spec).and_then(|mut folder| folder.list()).map_err(anyhow::Error::msg)?;
            let first = files.first().map(|file| Path::new(&spec.path).join(&file.name));
            Ok((first, format!("{} in {}", count(files.len() as u64, "file"), spec.path)))
        });
        let table = stream.sink.as_ref().map_or(stream.name, |sink| sink.table.clone());
        let url = report.check("sink", || {
            let url = SinkUrl::parse(&stream.sink.context("the stream needs one")?.url)
                .map_err(anyhow::Error::msg)?;
            probe(&url, &table, None)?;
            Ok((url.clone(), url.location()))
        });
        if let Some(settings) = settings
            && report.try_rules(&settings, url.as_ref()).is_some()
            && let Some(path) = sample.or(first_file.flatten())
        {
            report.try_sample(&path, &settings, url.as_ref(), &table, rows);
        }
        report
    }

    /// `work` returns its result, and a detail to show.
    fn check<T>(&mut self, name: &str, work: impl FnOnce() -> anyhow::Result<(T, String)>) -> Option<T> {
        let (result, detail) =
            work().map_or_else(|error| (None, format!("{error:#}")), |(it, detail)| (Some(it), detail));
        self.checks.push(Check { name: name.to_owned(), ok: result.is_some(), detail });
        result
    }

    /// `None` if the lookups cannot be read.
    fn try_rules(&mut self, settings: &Settings, sink: Option<&SinkUrl>) -> Option<()> {
        let Some((ruleset, mut rules)) = settings.rules().zip(Rules::of(settings, sink)) else {
            return Some(());
        };
        let lookups = self.check("lookups", || {
            let data = rules.refresh()?;
            let sizes = ruleset.lookups().iter().zip(data);
            let sizes = sizes
                .map(|(lookup, data)| format!("{} has {}", lookup.name, count(data.count() as u64, "key")));
            Ok((data, sizes.collect::<Vec<_>>().join(", ")))
        })?;
        for case in ruleset.cases() {
            let run = || {
                case.run(ruleset, settings, lookups).map(|()| ((), String::new())).map_err(anyhow::Error::msg)
            };
            self.check(&format!("test {:?}", case.name), run);
        }
        Some(())
    }

    fn try_sample(
        &mut self,
        path: &Path,
        settings: &Settings,
        sink: Option<&SinkUrl>,
        table: &str,
        rows: usize,
    ) {
        let (mut text, mut failures) = (Vec::new(), Vec::new());
        let records = self.check("sample", || {
            let printing = Printing { sink, sample: Some((table, SAMPLE_BATCHES)) };
            let printed = print_records(path, settings, printing, &mut text, |unit, failure| {
                failures.push(format!("{unit} {}: {}", failure.line, failure.reason))
            })?;
            let RecordCounts { read, inserted, filtered, failed, .. } = printed.counts;
            let file = path.display();
            let summary = format!(
                "{file}: of the first {read}, {inserted} would land, {filtered} are filtered, {failed} fail"
            );
            Ok((printed.counts, [summary].into_iter().chain(printed.notes).collect::<Vec<_>>().join("; ")))
        });
        if let Some(url) = sink.filter(|_| records.is_some()) {
            self.check("tables", || {
                let fits = with_header(&open_cutter(path, settings)?, settings, |header| {
                    probe(url, table, Some(header))
                });
                fits.map_err(|reason| anyhow!(reason))??;
                Ok(((), String::new()))
            });
        }
        failures.truncate(rows);
        self.rows = String::from_utf8_lossy(&text).lines().take(rows).map(String::from).collect();
        (self.failures, self.records) = (failures, records.unwrap_or_default());
    }

    fn lines(&self) -> Vec<String> {
        let check = |Check { name, ok, detail }: &Check| {
            let (verdict, colon) =
                (if *ok { "ok" } else { "FAILED" }, if detail.is_empty() { "" } else { ": " });
            format!("  {verdict:6} {name}{colon}{detail}")
        };
        let sample = self.rows.iter().chain(&self.failures).map(|line| format!("  {line}"));
        [format!("stream {}", self.stream)]
            .into_iter()
            .chain(self.checks.iter().map(check))
            .chain(sample)
            .collect()
    }
}
