//! `parse` and `load`.

use std::fs;
use std::process::Stdio;

use quayside_test_cluster::{query, stdout_of, wait_for};
use quayside_test_postgres::Postgres;

use crate::{MILLION, assert_each_trade_once, assert_says, outcome, quayside, write_trades};

const MESSY: &str = "zip;amount\n00501;12345678901234567.89\n1;2;3\n10001;5.5\n";

fn landed_batches(url: &str) -> u64 {
    query(url, "SELECT count(*) FROM quayside_batches").parse().unwrap()
}

/// Makes the ledger's tables, so that they can be watched from the start.
fn load_another_table(folder: &std::path::Path, url: &str) {
    write_trades(&folder.join("other.csv"), 0..1);
    stdout_of(&mut quayside(folder, &["load", "other.csv", "--into", url]));
}

#[test]
fn a_killed_load_resumes_from_any_folder_and_lands_each_row_once() {
    let (folder, postgres) = (tempfile::tempdir().unwrap(), Postgres::start());
    let file = folder.path().join("trades.csv");
    write_trades(&file, 0..MILLION);
    for url in [format!("sqlite:{}/w.db", folder.path().display()), postgres.url()] {
        if url.starts_with("sqlite:") {
            // Else the watching reader would be locked out until the end.
            query(&url, "PRAGMA journal_mode = WAL");
        }
        load_another_table(folder.path(), &url);
        let load = |from: &str| quayside(from.as_ref(), &["load", file.to_str().unwrap(), "--into", &url]);
        for _ in 0..2 {
            let before = landed_batches(&url);
            let mut child = load("/").stdout(Stdio::null()).spawn().unwrap();
            wait_for("a batch", || (landed_batches(&url) > before).then_some(()));
            child.kill().unwrap();
            assert_eq!(child.wait().unwrap().code(), None, "the load ended before it was killed");
        }
        assert_says(load(folder.path().to_str().unwrap()), 0, "resumed, 1000000 rows");
        assert_says(load("/"), 0, "already loaded");
        assert_each_trade_once(&url, MILLION);
    }
}

#[test]
fn a_load_waits_for_a_database_that_restarts() {
    let (folder, postgres) = (tempfile::tempdir().unwrap(), Postgres::start());
    let url = postgres.url();
    write_trades(&folder.path().join("trades.csv"), 0..MILLION);
    load_another_table(folder.path(), &url);
    let load = quayside(folder.path(), &["load", "trades.csv", "--into", &url]);
    let loading = std::thread::spawn(move || assert_says(load, 0, "waiting for the database"));
    wait_for("a batch", || (landed_batches(&url) > 1).then_some(()));
    postgres.restart();
    loading.join().unwrap();
    assert_each_trade_once(&url, MILLION);
}

#[test]
fn parse_prints_what_load_inserts_and_both_name_the_bad_line() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pay.csv"), MESSY).unwrap();
    let (status, text) = outcome(quayside(folder.path(), &["parse", "pay.csv"]));
    assert_eq!(status, 3);
    assert!(
        text.starts_with(r#"{"zip":"00501","amount":"#) && text.contains("12345678901234567.89"),
        "{text}"
    );
    assert!(text.contains("pay.csv line 3"), "{text}");

    let url = format!("sqlite:{}/w.db", folder.path().display());
    assert_says(quayside(folder.path(), &["load", "pay.csv", "--into", &url]), 3, "pay.csv line 3");
    assert_eq!(query(&url, "SELECT * FROM pay"), "00501|12345678901234567.89\n10001|5.5");
    assert_eq!(query(&url, "SELECT line FROM quayside_failed"), "3");
    assert_says(quayside(folder.path(), &["load", "pay.csv", "--into", &url, "--again"]), 3, "2 rows");
    assert_eq!(query(&url, "SELECT count(*) FROM pay"), "4");
}

#[test]
fn a_file_with_only_a_header_makes_an_empty_table() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("none.csv"), "id,name\n").unwrap();
    let url = format!("sqlite:{}/w.db", folder.path().display());
    assert_says(quayside(folder.path(), &["load", "none.csv", "--into", &url]), 0, "0 rows");
    assert_eq!(query(&url, "SELECT count(name) FROM none"), "0");
}

#[test]
fn a_streams_file_gives_the_settings_and_the_table() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.csv"), "1|2\n").unwrap();
    let spec = "[[stream]]\nname = 's'\nsink = { url = 'sqlite:x.db', table = 'pairs' }\n\
                [stream.parser]\ndelimiter = '|'\nheader = false\ncolumns = ['a', 'b']\ntype.b = 'text'";
    fs::write(folder.path().join("s.toml"), spec).unwrap();
    stdout_of(&mut quayside(
        folder.path(),
        &["load", "a.csv", "--into", "sqlite:w.db", "--stream", "s.toml"],
    ));
    let url = format!("sqlite:{}/w.db", folder.path().display());
    assert_eq!(query(&url, "SELECT a, typeof(b) FROM pairs"), "1|text");
}

#[test]
fn the_exit_status_tells_a_wrong_call_from_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("pay.csv"), MESSY).unwrap();
    let run = |arguments: &[&str]| quayside(folder.path(), arguments);
    assert_says(run(&["load", "pay.csv"]), 2, "--into");
    assert_says(run(&["load", "pay.csv", "--into", "w.db"]), 2, "sqlite:");
    assert_says(run(&["parse", "pay.csv", "--set", "delimeter=;"]), 2, "delimiter");
    assert_says(run(&["parse", "absent.csv"]), 1, "absent.csv");
    assert_says(run(&["load", "pay.csv", "absent.csv", "--into", "sqlite:w.db"]), 1, "absent.csv");
    assert!(!folder.path().join("w.db").exists());
}
