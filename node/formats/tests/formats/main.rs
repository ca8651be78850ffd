//! Files in, records out.

mod copybook;
mod cuts;
mod cutting;
mod dialects;
mod expressions;
mod fuzz;
mod json;
mod lines;
mod packed;
mod public_data;
mod public_mainframe;
mod rules;
mod samples;
mod smf;
mod values;
mod xml;

use std::collections::BTreeMap;
use std::io::Cursor;

use quayside_formats::{Column, Cutter, JsonLines, LookupData, Occasion, Piece, Settings, Unpacked};
use quayside_protocol::internal::{FailedRecord, Mark};

type Keys<'a> = &'a [(&'a str, &'a str)];

/// The key `file` gives the file's name, and `format` its format.
fn try_settings(keys: Keys) -> Result<Settings, String> {
    let mut keys: BTreeMap<_, _> =
        keys.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    keys.remove("file");
    Settings::new(&keys.remove("format").unwrap_or_default(), &keys)
}

fn open(file: &[u8], keys: Keys, from: Option<&Mark>) -> Result<Cutter, String> {
    let name = keys.iter().find(|(key, _)| *key == "file").map_or("test.csv", |(_, name)| name);
    Cutter::open(Cursor::new(file.to_vec()), name, &try_settings(keys)?, from)
        .map_err(|error| error.to_string())
}

fn cut_all(cutter: Cutter) -> Result<Vec<Piece>, String> {
    let (pieces, fault) = cut_until_fault(cutter);
    fault.map_or(Ok(pieces), Err)
}

fn cut_until_fault(mut cutter: Cutter) -> (Vec<Piece>, Option<String>) {
    let mut pieces: Vec<Piece> = Vec::new();
    while pieces.last().is_none_or(|piece| !piece.last) {
        match cutter.cut(7, true) {
            Ok(piece) => pieces.push(piece),
            Err(error) => return (pieces, Some(error.to_string())),
        }
    }
    (pieces, None)
}

#[derive(Debug, Default, PartialEq)]
struct Read {
    /// Of the first table.
    names: Vec<String>,
    cells: Vec<Vec<String>>,
    json: Vec<String>,
    failed: Vec<FailedRecord>,
    filtered: u64,
    /// Those that matched no rule, and those that matched several.
    strays: [u64; 2],
    notes: String,
    /// Why the file stopped before its end.
    fault: Option<String>,
}

impl Read {
    fn objects(&self) -> Vec<serde_json::Value> {
        self.json.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn failures(&self) -> Vec<String> {
        self.failed.iter().map(|record| format!("{}: {}", record.line, record.reason)).collect()
    }
}

fn try_read(file: impl AsRef<[u8]>, keys: Keys) -> Result<Read, String> {
    let read = read_until_fault(file.as_ref(), keys)?;
    read.fault.clone().map_or(Ok(read), Err)
}

fn read_until_fault(file: &[u8], keys: Keys) -> Result<Read, String> {
    let cutter = open(file, keys, None)?;
    let names = columns(&cutter).into_iter().map(|column| column.name).collect();
    let notes = cutter.notes().join("\n");
    let rules = try_settings(keys)?.rules().cloned();
    if let Some(rules) = &rules {
        rules.admit(&mut Unpacked::new(&cutter.header()).unwrap().records().unwrap())?;
    }
    let (pieces, fault) = cut_until_fault(cutter);
    let (mut read, mut json) = (Read { names, notes, fault, ..Read::default() }, JsonLines::default());
    let batches: Vec<_> = pieces.into_iter().filter_map(|piece| piece.batch).collect();
    let unpacked: Vec<_> = batches.iter().map(|batch| Unpacked::new(batch).unwrap()).collect();
    // This fails unless each record that was cut is a row, filtered or failed.
    let mut all: Vec<_> = unpacked.iter().map(|batch| batch.records().unwrap()).collect();
    if let Some(rules) = rules {
        let mut lookups = [LookupData::default()];
        lookups[0].add(&["x".to_owned(), "found".to_owned()]).unwrap();
        let occasion = Occasion { run: Some(7), file: "test.csv", unix_micros: 1_000_000, lookups: &lookups };
        all.iter_mut().for_each(|records| rules.apply(records, &occasion));
    }
    all.iter().for_each(|records| json.observe(records));
    let mut text = Vec::new();
    for records in all {
        json.print(&records, &mut text).unwrap();
        if let Some(rows) = records.tables.first() {
            read.cells.extend((0..rows.count()).map(|row| rows.row(row).map(str::to_owned).collect()));
        }
        read.filtered += records.filtered;
        read.strays = [read.strays[0] + records.unmatched, read.strays[1] + records.ambiguous];
        read.failed.extend(records.failed);
    }
    read.json = String::from_utf8(text).unwrap().lines().map(str::to_owned).collect();
    Ok(read)
}

fn columns(cutter: &Cutter) -> Vec<Column> {
    let header = cutter.header();
    Unpacked::new(&header)
        .unwrap()
        .records()
        .unwrap()
        .tables
        .first()
        .map_or(Vec::new(), |rows| rows.columns.clone())
}

fn public_file(name: &str) -> Vec<u8> {
    let folder = std::env::var_os("QUAYSIDE_PUBLIC_DATA").expect("QUAYSIDE_PUBLIC_DATA names a folder");
    std::fs::read(std::path::Path::new(&folder).join(name)).unwrap()
}

fn public_text(name: &str) -> String {
    String::from_utf8(public_file(name)).unwrap()
}

#[track_caller]
fn read(file: impl AsRef<[u8]>, keys: Keys) -> Read {
    try_read(file, keys).unwrap()
}

#[track_caller]
fn assert_mentions(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text:?} does not mention {expected:?}");
}
