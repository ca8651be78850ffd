//! Prints a file's records as lines of JSON.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use quayside_formats::{Cutter, JsonLines, Records, Settings, Unpacked};
use quayside_protocol::internal::FailedRecord;
use quayside_protocol::v1::RecordCounts;

use super::{open_cutter, with_header};
use crate::sink::{Rules, SinkUrl};

#[derive(Clone, Debug, PartialEq)]
pub struct Printed {
    /// `inserted` counts the printed records.
    pub counts: RecordCounts,
    /// What was guessed about the file, or left as text, and which setting decides.
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Printing<'a> {
    /// Where lookups without a URL are.
    pub sink: Option<&'a SinkUrl>,
    /// For a glance at a large file: the sink's table, to name each record's, and how many batches to read.
    pub sample: Option<(&'a str, usize)>,
}

/// Prints the values that a load into a new table would leave there. The file is read twice, since its last
/// row may widen a column. An error of `out` is passed on as it is; any other names the file. `on_failed` is
/// told what the file's lines are called.
pub fn print_records(
    path: &Path,
    settings: &Settings,
    Printing { sink, sample }: Printing,
    mut out: impl Write,
    mut on_failed: impl FnMut(&str, &FailedRecord),
) -> io::Result<Printed> {
    let open = || open_cutter(path, settings).map_err(|error| unreadable(path, error));
    let cutter = open()?;
    let (signature, unit) = (cutter.signature(), cutter.unit());
    let notes = cutter.notes().iter().map(|note| format!("{}: {note}", path.display())).collect();
    with_header(&cutter, settings, |_| ()).map_err(|reason| unreadable(path, reason))?;
    let mut rules = Rules::of(settings, sink);
    rules.as_mut().map(Rules::refresh).transpose().map_err(io::Error::other)?;
    let (rules, batches) = (rules.as_ref(), sample.map_or(usize::MAX, |(_, batches)| batches));
    let mut json = sample.map_or_else(JsonLines::default, |(table, _)| JsonLines::with_tables(table));
    // The second pass meets any fault again, once it has printed the records before it.
    drop(for_each_batch(path, cutter, rules, batches, |records| {
        json.observe(records);
        Ok(())
    }));

    let cutter = open()?;
    let changed = || unreadable(path, "it changed while it was read");
    if cutter.signature() != signature {
        return Err(changed());
    }
    let mut counts = RecordCounts::default();
    let mut text = Vec::new();
    for_each_batch(path, cutter, rules, batches, |records| {
        records.failed.iter().for_each(|failure| on_failed(unit, failure));
        counts.inserted += records.count() as u64;
        counts.filtered += records.filtered;
        counts.failed += records.failed.len() as u64;
        text.clear();
        json.print(records, &mut text).ok_or_else(changed)?;
        out.write_all(&text)
    })?;
    out.flush()?;
    counts.read = counts.inserted + counts.filtered + counts.failed;
    Ok(Printed { counts, notes })
}

fn for_each_batch(
    path: &Path,
    mut cutter: Cutter,
    rules: Option<&Rules>,
    batches_max: usize,
    mut visit: impl FnMut(&Records) -> io::Result<()>,
) -> io::Result<()> {
    for _ in 0..batches_max {
        let piece = cutter.cut(0, false).map_err(|error| unreadable(path, error))?;
        if let Some(batch) = &piece.batch {
            let unpacked = Unpacked::new(batch).map_err(io::Error::other)?;
            let mut records = unpacked.records().map_err(io::Error::other)?;
            rules.iter().for_each(|rules| rules.apply(&mut records, None, &batch.source));
            visit(&records)?;
        }
        if piece.last {
            break;
        }
    }
    Ok(())
}

fn unreadable(path: &Path, reason: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{}: {reason}", path.display()))
}
