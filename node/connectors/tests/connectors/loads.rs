//! Loads that are repeated, killed and resumed.

use std::path::Path;

use quayside_connectors::{Ledger, LoadStart, Sink, SinkError, begin_load, finish_load};
use quayside_core::ledger::Landing;
use quayside_formats::Settings;
use quayside_protocol::v1::RecordCounts;

use crate::harness::{Database, assert_mentions, batch, batches, numbered, settings};

on_both_databases!(
    a_killed_load_resumes_and_is_then_known_by_its_content,
    a_load_starts_over_when_its_rows_are_gone,
    a_half_done_load_is_not_resumed_with_other_cuts,
    a_column_that_the_user_s_table_lacks_stops_a_load,
);

fn small_batches() -> Settings {
    settings(&[("batch_bytes", "50")])
}

fn begin(database: &Database, path: &Path, again: bool) -> LoadStart {
    begin_load(&database.url, "t", path, &small_batches(), again).unwrap()
}

/// Lands up to `batches_max` batches, and finishes the load if those are all.
fn run(database: &Database, path: &Path, start: LoadStart, batches_max: usize) -> RecordCounts {
    let LoadStart::Go { ledger, .. } = start else { panic!("{start:?}") };
    let batches = batches(std::fs::read_to_string(path).unwrap(), &small_batches());
    let mut sink = Sink::connect(&database.url, "t", ledger.clone()).unwrap();
    let mut counts = RecordCounts::default();
    for batch in batches.iter().take(batches_max) {
        let (Landing::Fresh(outcome) | Landing::Repeat(outcome)) = sink.land(batch.ordinal, batch).unwrap()
        else {
            panic!("a load has no floor");
        };
        sink.raise_floor(batch.ordinal + 1).unwrap();
        counts.read += batch.records;
        counts.inserted += outcome.inserted;
        counts.failed += outcome.failed.len() as u64;
    }
    if batches_max >= batches.len() {
        finish_load(&database.url, &ledger, &counts).unwrap();
    }
    counts
}

fn load(database: &Database, path: &Path, again: bool) -> RecordCounts {
    run(database, path, begin(database, path, again), usize::MAX)
}

fn a_killed_load_resumes_and_is_then_known_by_its_content(database: &Database) {
    let content = numbered(0..30).replace("1,row 1\n2", "broken\n2");
    let (path, copy) = (database.write("a.csv", &content), database.write("b.csv", &content));
    run(database, &path, begin(database, &path, false), 2);

    let start = begin(database, &copy, false);
    assert!(matches!(start, LoadStart::Go { resumed: true, .. }));
    let counts = run(database, &copy, start, usize::MAX);
    assert_eq!(counts, RecordCounts { read: 30, inserted: 29, filtered: 0, failed: 1, discarded: 0 });
    assert_eq!(database.query("SELECT count(*), count(DISTINCT id) FROM t"), ["29|29"]);
    assert_eq!(database.query("SELECT file, line, record FROM quayside_failed"), ["test.csv|3|broken"]);
    assert_eq!(begin(database, &path, false), LoadStart::AlreadyLoaded(counts));

    run(database, &path, begin(database, &path, true), 2);
    load(database, &path, true);
    assert_eq!(database.query("SELECT count(*), count(DISTINCT id) FROM t"), ["58|29"]);
}

fn a_load_starts_over_when_its_rows_are_gone(database: &Database) {
    let (first, second) =
        (database.write("a.csv", &numbered(0..20)), database.write("b.csv", &numbered(20..25)));
    let LoadStart::Go { ledger: stale, .. } = begin(database, &first, false) else { panic!() };
    load(database, &first, false);
    for statement in ["DROP TABLE t", "DELETE FROM t"] {
        database.query(statement);
        load(database, &second, false);
        load(database, &first, false);
        assert_eq!(database.query("SELECT count(*), count(DISTINCT id) FROM t"), ["25|25"]);
    }
    let refusal = Sink::connect(&database.url, "t", stale).unwrap().land(99, &batch(&numbered([0])));
    assert_mentions(refusal.unwrap_err(), "has started over");
}

fn a_half_done_load_is_not_resumed_with_other_cuts(database: &Database) {
    let path = database.write("a.csv", &numbered(0..30));
    // With no rows landed, other settings are harmless.
    begin_load(&database.url, "t", &path, &settings(&[]), false).unwrap();
    run(database, &path, begin(database, &path, false), 1);
    let refusal = begin_load(&database.url, "t", &path, &settings(&[]), false).unwrap_err();
    assert_mentions(refusal, "read in another way (batch_bytes=50)");
}

fn a_column_that_the_user_s_table_lacks_stops_a_load(database: &Database) {
    database.query("CREATE TABLE t (id integer)");
    let path = database.write("a.csv", &numbered(0..3));
    let refusal = begin_load(&database.url, "t", &path, &small_batches(), false);
    assert!(matches!(&refusal, Err(SinkError::Invalid(reason)) if reason.contains("no column \"name\"")));
}

#[test]
fn a_file_with_only_a_header_makes_an_empty_table() {
    let database = Database::sqlite();
    let start = begin(&database, &database.write("a.csv", "id,name\n"), false);
    assert!(matches!(start, LoadStart::Go { ledger: Ledger::Load(_), resumed: false, .. }));
    assert_eq!(database.query("SELECT count(name) FROM t"), ["0"]);
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn navaids_lands_whole_in_both_databases() {
    let folder = std::env::var_os("QUAYSIDE_PUBLIC_DATA").expect("QUAYSIDE_PUBLIC_DATA names a folder");
    let file = std::fs::read_to_string(Path::new(&folder).join("csv/large/navaids.csv")).unwrap();
    for database in [Database::sqlite(), Database::postgres()] {
        let mut sink = database.sink("s");
        for batch in batches(&file, &settings(&[])) {
            sink.land(batch.ordinal, &batch).unwrap();
        }
        let sums = "SELECT count(*), sum(id), sum(elevation_ft), count(dme_latitude_deg) FROM t";
        assert_eq!(database.query(sums), ["11008|999439724|8257239|225"]);
        assert_eq!(database.query("SELECT latitude_deg FROM t WHERE id = 85051"), ["43.930599212646484"]);
    }
}
