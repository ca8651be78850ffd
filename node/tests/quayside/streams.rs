//! From a watched folder to a table.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use quayside_test_cluster::{Cluster, query, stream_spec};
use quayside_test_postgres::Postgres;
use serde_json::Value;

use crate::{assert_each_trade_once, assert_says, cluster, inserted, write_trades};

pub fn sqlite(cluster: &Cluster, name: &str) -> String {
    format!("sqlite:{}/{name}.db", cluster.dir.display())
}

pub fn wait_for_rows(cluster: &Cluster, count: u64) -> Value {
    cluster.wait_for(0, "stream", |stream| inserted(stream) >= count && stream["status"] == "ready")
}

fn same_cell(written: &str, stored: &str) -> bool {
    written == stored || written.parse::<f64>().is_ok_and(|number| stored.parse() == Ok(number))
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn navaids_lands_cell_for_cell_in_both_databases() {
    let file = Path::new(&std::env::var_os("QUAYSIDE_PUBLIC_DATA").unwrap()).join("csv/large/navaids.csv");
    let mut reader = csv::Reader::from_path(&file).unwrap();
    let names: Vec<_> = reader.headers().unwrap().iter().map(|name| format!("\"{name}\"")).collect();
    let mut rows: Vec<_> = reader.records().map(Result::unwrap).collect();
    rows.sort_by_key(|row| row[0].parse::<u64>().unwrap());
    assert_eq!(rows.len(), 11_008);
    let postgres = Postgres::start();
    for in_sqlite in [true, false] {
        let (_folder, cluster) = cluster(3);
        let url = if in_sqlite { sqlite(&cluster, "w") } else { postgres.url() };
        cluster.apply(&stream_spec("navaids", &url).replace("settle_ms = 0\n", ""));
        fs::copy(&file, cluster.dir.join("inbox/navaids.csv")).unwrap();
        assert_eq!(wait_for_rows(&cluster, 11_008)["records"]["failed"], 0);
        // SQLite's client would print only 15 digits.
        let exact = |name| format!("CASE typeof({name}) WHEN 'real' THEN quote({name}) ELSE {name} END");
        let columns: Vec<_> =
            names.iter().map(|name| if in_sqlite { exact(name) } else { name.clone() }).collect();
        let table = query(&url, &format!("SELECT {} FROM navaids ORDER BY id", columns.join(", ")));
        assert_eq!(table.lines().count(), rows.len());
        for (row, line) in rows.iter().zip(table.lines()) {
            assert!(
                row.iter().zip(line.split('|')).all(|(a, b)| same_cell(a, b)),
                "{row:?} is stored as {line}"
            );
        }
    }
}

#[test]
fn refused_rows_go_to_the_failed_list_while_the_rest_land() {
    let (postgres, (_folder, cluster)) = (Postgres::start(), cluster(3));
    query(&postgres.url(), "CREATE TABLE pay (id int PRIMARY KEY, zip text, amount numeric)");
    cluster.apply(&stream_spec("pay", &postgres.url()));
    let file = "id,zip,amount\n1,00501,12345678901234567.89\n1,twice,1\n2,nul\0,1\nx,word,1\n3,10001,2\n";
    fs::write(cluster.dir.join("inbox/pay.csv"), file).unwrap();
    assert_eq!(wait_for_rows(&cluster, 2)["records"]["failed"], 3);
    assert_eq!(
        query(&postgres.url(), "SELECT * FROM pay ORDER BY id"),
        "1|00501|12345678901234567.89\n3|10001|2"
    );

    let failed = cluster.json(2, &["stream", "failed", "pay"]).unwrap();
    for (failure, (line, cause)) in
        failed.as_array().unwrap().iter().zip([(3, "duplicate"), (4, "NUL"), (5, "\"x\"")])
    {
        assert_eq!((&failure["source"], &failure["line"]), (&"pay.csv".into(), &line.into()));
        assert!(failure["reason"].as_str().unwrap().contains(cause), "{failure}");
    }
    assert_eq!(failed[2]["record"].as_str().unwrap().trim_end(), "x,word,1");
    assert_says(cluster.command(1, &["stream", "failed", "pay", "--limit", "1"]), 0, "--from 1");
}

#[test]
fn a_file_is_taken_only_once_its_writer_has_closed_it() {
    let (_folder, cluster) = cluster(1);
    let (url, inbox) = (sqlite(&cluster, "w"), cluster.dir.join("inbox"));
    cluster.apply(&stream_spec("notes", &url));
    let mut slow = File::create(inbox.join("a.csv")).unwrap();
    slow.write_all(b"id,note\n1,whole\n2,cut sh").unwrap();
    fs::write(inbox.join("b.csv"), "id,note\n3,later\n").unwrap();
    assert_eq!(inserted(&wait_for_rows(&cluster, 1)), 1);
    slow.write_all(b"ort\n").unwrap();
    drop(slow);
    wait_for_rows(&cluster, 3);
    assert_eq!(query(&url, "SELECT note FROM notes ORDER BY id"), "whole\ncut short\nlater");
}

#[test]
fn an_appended_file_is_read_on_and_a_replaced_one_afresh() {
    let (_folder, cluster) = cluster(1);
    let (url, file) = (sqlite(&cluster, "w"), cluster.dir.join("inbox/today.csv"));
    cluster.apply(&stream_spec("trades", &url));
    for (ids, total) in [(0..10, 10), (0..15, 15), (15..18, 18)] {
        write_trades(&file, ids);
        wait_for_rows(&cluster, total);
    }
    assert_each_trade_once(&url, 18);
    let runs = cluster.json(0, &["stream", "runs", "trades"]).unwrap();
    assert_eq!(runs.as_array().unwrap().iter().map(inserted).collect::<Vec<_>>(), [10, 5, 3]);
}

#[test]
fn an_unreadable_file_is_named_and_holds_up_no_other() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(&stream_spec("trades", &sqlite(&cluster, "w")));
    fs::write(cluster.dir.join("inbox/a.csv"), b"PK\x03\x04\0\0\0\0\n").unwrap();
    write_trades(&cluster.dir.join("inbox/b.csv"), 0..5);
    let stream = cluster.wait_for(0, "stream", |stream| inserted(stream) == 5 && stream["status"] == "error");
    assert!(stream["problems"][0].as_str().unwrap().contains("a.csv"), "{stream}");
    fs::remove_file(cluster.dir.join("inbox/a.csv")).unwrap();
    wait_for_rows(&cluster, 5);
}

#[test]
fn a_stream_moves_to_another_database_without_reading_its_files_again() {
    let (_folder, cluster) = cluster(3);
    for (database, ids) in [("old", 0..7), ("new", 7..10)] {
        cluster.apply(&stream_spec("trades", &sqlite(&cluster, database)));
        write_trades(&cluster.dir.join(format!("inbox/{database}.csv")), ids.clone());
        wait_for_rows(&cluster, ids.end);
    }
    assert_each_trade_once(&sqlite(&cluster, "old"), 7);
    assert_eq!(query(&sqlite(&cluster, "new"), "SELECT count(*), min(id) FROM trades"), "3|7");
}

#[test]
fn no_stream_reads_the_clusters_secrets() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(&stream_spec("leak", &sqlite(&cluster, "w")));
    std::os::unix::fs::symlink(cluster.dir.join("cluster.json"), cluster.dir.join("inbox/a.csv")).unwrap();
    let stream = cluster.wait_for(0, "stream", |stream| stream["status"] == "error");
    assert!(stream["problems"][0].as_str().unwrap().contains("own files"), "{stream}");
    assert_eq!(stream["records"]["read"], 0);
}
