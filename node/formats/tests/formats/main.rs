//! Files in, records out.

mod cutting;
mod dialects;
mod public_data;
mod values;

use std::collections::BTreeMap;

use quayside_formats::{Cutter, JsonLines, Piece, Settings, Unpacked};
use quayside_protocol::internal::{FailedRecord, Mark};

type Keys<'a> = &'a [(&'a str, &'a str)];

fn try_settings(keys: Keys) -> Result<Settings, String> {
    let keys: BTreeMap<_, _> = keys.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    Settings::new("", &keys)
}

fn open<'a>(file: &'a [u8], keys: Keys, from: Option<&Mark>) -> Result<Cutter<&'a [u8]>, String> {
    Cutter::open(file, "test.csv", &try_settings(keys)?, from).map_err(|error| error.to_string())
}

fn cut_all(mut cutter: Cutter<&[u8]>) -> Result<Vec<Piece>, String> {
    let mut pieces: Vec<Piece> = Vec::new();
    while pieces.last().is_none_or(|piece| !piece.last) {
        pieces.push(cutter.cut(7, true).map_err(|error| error.to_string())?);
    }
    Ok(pieces)
}

#[derive(Debug, Default, PartialEq)]
struct Read {
    names: Vec<String>,
    cells: Vec<Vec<String>>,
    json: Vec<String>,
    failed: Vec<FailedRecord>,
    filtered: u64,
    notes: String,
}

fn try_read(file: impl AsRef<[u8]>, keys: Keys) -> Result<Read, String> {
    let cutter = open(file.as_ref(), keys, None)?;
    let names = cutter.columns().iter().map(|column| column.name.clone()).collect();
    let mut read = Read { names, notes: cutter.notes().join("\n"), ..Read::default() };
    let mut json = JsonLines::new(cutter.columns());
    let batches: Vec<_> = cut_all(cutter)?.into_iter().filter_map(|piece| piece.batch).collect();
    let unpacked: Vec<_> = batches.iter().map(|batch| Unpacked::new(batch).unwrap()).collect();
    // This fails unless each record that was cut is a row, filtered or failed.
    let all: Vec<_> = unpacked.iter().map(|batch| batch.records().unwrap()).collect();
    all.iter().for_each(|records| json.observe(records));
    let mut text = Vec::new();
    for records in all {
        json.print(&records, &mut text);
        read.cells.extend((0..records.row_count()).map(|row| records.row(row).map(str::to_owned).collect()));
        read.filtered += records.filtered;
        read.failed.extend(records.failed);
    }
    read.json = String::from_utf8(text).unwrap().lines().map(str::to_owned).collect();
    Ok(read)
}

fn read(file: impl AsRef<[u8]>, keys: Keys) -> Read {
    try_read(file, keys).unwrap()
}

#[track_caller]
fn assert_mentions(text: &str, expected: &str) {
    assert!(text.contains(expected), "{text:?} does not mention {expected:?}");
}
