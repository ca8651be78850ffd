//! The commands that need no server.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use quayside_connectors::{Printing, Rules, SinkError, SinkUrl, inline_files, print_records};
use quayside_formats::{Settings, unpacked_name};
use quayside_protocol::internal::FailedRecord;
use quayside_protocol::v1::{RecordCounts, SinkSpec, StreamSpec};
use serde_json::json;

use super::{Finish, WrongCall, printable, spec_file};
use crate::load::Loaded;

#[derive(clap::Args)]
pub struct Reading {
    /// The file's format [default: guessed]
    #[arg(long, value_name = "F")]
    format: Option<String>,
    /// Set a parser key, such as delimiter=';' or type.zip=text
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
    settings: Vec<(String, String)>,
    /// Take the parser's keys and rules, and the table, from the one stream in this file
    #[arg(long, value_name = "SPEC")]
    stream: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Load {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The database: sqlite:PATH or postgres://...
    #[arg(long, value_name = "URL")]
    into: String,
    /// [default: each file's stem]
    #[arg(long, value_name = "T")]
    table: Option<String>,
    /// Load a file that is in the table already
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    reading: Reading,
}

pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("it has no =")
}

impl Reading {
    /// Returns the settings, and the stream's sink.
    fn resolve(self) -> anyhow::Result<(Settings, Option<SinkSpec>)> {
        let stream = match &self.stream {
            None => StreamSpec::default(),
            Some(path) => match <[_; 1]>::try_from(spec_file::read(path)?.streams) {
                Ok([stream]) => stream,
                Err(_) => {
                    return Err(
                        WrongCall(format!("{} must declare exactly one stream", path.display())).into()
                    );
                }
            },
        };
        let mut parser = stream.parser.unwrap_or_default();
        parser.settings.extend(self.settings);
        inline_files(&mut parser.settings, Path::new("")).map_err(WrongCall)?;
        let format = self.format.or(parser.settings.remove("format")).unwrap_or(parser.format);
        Ok((Settings::new(&format, &parser.settings).map_err(WrongCall)?, stream.sink))
    }
}

fn show_failure(path: &Path, unit: &str, failure: &FailedRecord) {
    eprintln!("{}", printable(&format!("{} {unit} {}: {}", path.display(), failure.line, failure.reason)));
}

fn finish(failed: u64) -> Finish {
    if failed > 0 { Finish::SomeFailed } else { Finish::Done }
}

pub fn parse(path: &Path, reading: Reading) -> anyhow::Result<Finish> {
    let (settings, sink) = reading.resolve()?;
    let sink = sink.map(|sink| SinkUrl::parse(&sink.url)).transpose().map_err(WrongCall)?;
    let printing = Printing { sink: sink.as_ref(), sample: None };
    let printed = print_records(path, &settings, printing, stdout().lock(), |unit, failure| {
        show_failure(path, unit, failure)
    })?;
    printed.notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
    Ok(finish(printed.counts.failed))
}

pub fn load(Load { files, into, table, again, reading }: Load, json: bool) -> anyhow::Result<Finish> {
    let url = SinkUrl::parse(&into).map_err(WrongCall)?;
    let (settings, sink) = reading.resolve()?;
    let stream_table = sink.map(|sink| sink.table);
    // An outage is waited out later, but a lookup that is away from the start is more likely misnamed.
    Rules::of(&settings, Some(&url)).as_mut().map(Rules::refresh).transpose()?;
    // A mistyped name should stop the command before it has loaded the files in front of it.
    for path in &files {
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    }
    let (mut failed, mut refused) = (0, 0);
    for path in &files {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem =
            || Path::new(unpacked_name(&name)).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let (table, started) = (table.clone().or(stream_table.clone()).unwrap_or_else(stem), Instant::now());
        let loaded = match crate::load::load(path, &settings, &url, &table, again) {
            // One odd file must not hold up those behind it.
            Err(error)
                if files.len() > 1 && !matches!(error.downcast_ref(), Some(SinkError::Unavailable(_))) =>
            {
                eprintln!("error: {}", printable(&format!("{error:#}")));
                refused += 1;
                continue;
            }
            loaded => loaded?,
        };
        loaded.failures.values().for_each(|failure| show_failure(path, loaded.unit, failure));
        failed += loaded.counts.failed;
        let line = if json {
            let Loaded { counts, already, resumed, .. } = loaded;
            let file = path.to_string_lossy();
            json!({"file": file, "table": table, "records": counts, "already_loaded": already, "resumed": resumed}).to_string()
        } else {
            let tables = settings.rules().map_or(table.clone(), |rules| rules.tables(&table).join(", "));
            printable(&format!("{}: {}", path.display(), summary(&loaded, &tables, started)))
        };
        writeln!(stdout(), "{line}")?;
    }
    ensure!(refused == 0, "{refused} of {} files could not be loaded", files.len());
    Ok(finish(failed))
}

fn summary(loaded: &Loaded, table: &str, started: Instant) -> String {
    let RecordCounts { inserted, filtered, failed, .. } = loaded.counts;
    let rows = if inserted == 1 { "1 row".into() } else { format!("{inserted} rows") };
    let failures =
        if failed == 0 { String::new() } else { format!("; {failed} failed, see the table quayside_failed") };
    let failures = if filtered == 0 { failures } else { format!("; {filtered} filtered{failures}") };
    if loaded.already {
        return format!("already loaded, {rows} in {table}{failures}. To load it once more, add --again");
    }
    let resumed = if loaded.resumed { "resumed, " } else { "" };
    format!("{resumed}{rows} into {table} in {:.1} s{failures}", started.elapsed().as_secs_f64())
}
