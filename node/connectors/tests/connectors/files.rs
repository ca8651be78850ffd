//! Listing, reading and printing files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use prost::Message;
use quayside_connectors::{Directory, FileReader, print_records, stamp};
use quayside_core::source::{CutError, CutRequest, Writers};
use quayside_protocol::internal::{Batch, Mark};
use quayside_protocol::v1::{DirectorySpec, RecordCounts};
use tempfile::TempDir;

use crate::harness::{assert_mentions, numbered, settings};

fn directory(folder: &Path, pattern: &str) -> Result<Directory, String> {
    let path = folder.to_str().unwrap().to_owned();
    Directory::new(&DirectorySpec { path, pattern: pattern.to_owned(), settle_ms: None })
}

fn request(folder: &TempDir, from: Option<Mark>) -> CutRequest {
    let stamp = stamp(&folder.path().join("a.csv").metadata().unwrap());
    CutRequest { name: "a.csv".to_owned(), stamp, run: 3, from }
}

fn reader(folder: &TempDir) -> FileReader {
    FileReader::new(folder.path(), settings(&[("batch_bytes", "40")]), true)
}

fn folder_with(content: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.csv"), content).unwrap();
    folder
}

#[test]
fn lists_matching_files_but_no_hidden_or_temporary_ones() {
    let folder = folder_with("a\n");
    for name in ["B.CSV", ".c.csv", "~$d.csv", "e.csv.part", "f.txt"] {
        fs::write(folder.path().join(name), "a").unwrap();
    }
    fs::create_dir(folder.path().join("g.csv")).unwrap();
    let files = directory(folder.path(), "*.csv*").unwrap().list().unwrap();
    let listed: Vec<_> =
        files.iter().map(|file| (&*file.name, file.stamp.size, file.ends_mid_line)).collect();
    assert_eq!(listed, [("B.CSV", 1, true), ("a.csv", 2, false)]);
}

#[test]
fn a_missing_folder_or_a_bad_pattern_is_an_error() {
    let folder = TempDir::new().unwrap();
    assert_mentions(directory(&folder.path().join("gone"), "").unwrap().list().unwrap_err(), "gone");
    assert_mentions(directory(folder.path(), "[a").err().unwrap(), "[a");
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_has_a_writer_until_it_is_closed() {
    let folder = folder_with("a\n");
    let writer = File::options().append(true).open(folder.path().join("a.csv")).unwrap();
    let mut directory = directory(folder.path(), "").unwrap();
    assert_eq!(directory.list().unwrap()[0].writers, Writers::Some);
    drop(writer);
    // A child that another test is starting holds a copy of the descriptor for a moment.
    let closed = (0..500).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        directory.list().unwrap()[0].writers == Writers::None
    });
    assert!(closed);
}

#[test]
fn a_new_reader_or_a_repeated_request_gets_the_same_cut() {
    let folder = folder_with(&numbered(0..20));
    let mut steady = reader(&folder);
    let (mut from, mut records) = (None, 0);
    loop {
        let request = request(&folder, from);
        let cut = steady.cut(&request).unwrap();
        assert_eq!(reader(&folder).cut(&request).as_ref(), Ok(&cut));
        assert_eq!(steady.cut(&request).as_ref(), Ok(&cut));
        let batch = Batch::decode(cut.batch.unwrap()).unwrap();
        assert_eq!((batch.run, batch.first_line, batch.compressed), (3, records + 2, true));
        (from, records) = (Some(cut.to), records + cut.records);
        if cut.last {
            break;
        }
    }
    assert_eq!(records, 20);
}

#[test]
fn tells_a_grown_file_from_a_replaced_one() {
    let folder = folder_with(&numbered(0..2));
    let path = folder.path().join("a.csv");
    let mut reader = reader(&folder);
    let first = request(&folder, None);
    let mark = Some(reader.cut(&first).unwrap().to);

    File::options().append(true).open(&path).unwrap().write_all(b"2,row 2\n").unwrap();
    assert_eq!(reader.cut(&first), Err(CutError::Changed));
    assert_eq!(reader.cut(&request(&folder, mark.clone())).unwrap().records, 1);

    fs::write(&path, numbered(5..9)).unwrap();
    assert_eq!(reader.cut(&request(&folder, mark)), Err(CutError::Replaced));
    fs::remove_file(&path).unwrap();
    assert_eq!(reader.cut(&first), Err(CutError::Changed));
}

#[test]
fn unreadable_content_is_reported_with_the_file_s_name() {
    let folder = folder_with("1,2\n3,4\n");
    let error = reader(&folder).cut(&request(&folder, None));
    assert!(matches!(error, Err(CutError::Invalid(reason)) if reason.starts_with("a.csv: line 1")));
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_whose_name_is_not_utf8_is_read() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(OsStr::from_bytes(b"caf\xe9.csv")), numbered(0..2)).unwrap();
    let file = directory(folder.path(), "*.csv").unwrap().list().unwrap().remove(0);
    let request = CutRequest { name: file.name, stamp: file.stamp, run: 1, from: None };
    assert_eq!(reader(&folder).cut(&request).unwrap().records, 2);
}

#[test]
fn prints_the_first_row_in_the_type_that_the_last_one_needs() {
    let folder = folder_with(&(numbered(0..80_000) + "broken\n007,last\n"));
    let (mut out, mut failed) = (Vec::new(), Vec::new());
    let path = folder.path().join("a.csv");
    let printed = print_records(&path, &settings(&[]), Default::default(), &mut out, |_, record| {
        failed.push(record.line)
    })
    .unwrap();
    assert!(out.starts_with(b"{\"id\":\"0\",\"name\":\"row 0\"}\n"));
    assert_eq!(
        printed.counts,
        RecordCounts { read: 80_002, inserted: 80_001, filtered: 0, failed: 1, discarded: 0 }
    );
    assert_eq!(failed, [80_002]);
}
