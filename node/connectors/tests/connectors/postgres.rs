//! What only PostgreSQL does.

use std::net::TcpListener;
use std::sync::Arc;

use quayside_connectors::{Ledger, Sink, SinkError, SinkUrl};
use quayside_core::ledger::Landing;
use quayside_test_postgres::Postgres;

use crate::harness::{Database, assert_mentions, batch, failed_lines, fresh, numbered};

#[test]
fn a_sink_rides_out_a_crash_of_the_server() {
    let server = Arc::new(Postgres::start());
    let database = Database::on(server.clone());
    database.query("ALTER ROLE postgres SET synchronous_commit = off");
    let mut sink = database.sink("s");
    let (first, second) = (batch(&numbered([0])), batch(&numbered([1])));
    fresh(sink.land(0, &first).unwrap());
    server.stop();
    for _ in 0..2 {
        assert!(matches!(sink.land(1, &second), Err(SinkError::Unavailable(_))));
    }
    server.restart();
    assert!(matches!(sink.land(0, &first), Ok(Landing::Repeat(_))));
    fresh(sink.land(1, &second).unwrap());
    assert_eq!(database.query("SELECT id FROM t ORDER BY id"), ["0", "1"]);
}

#[test]
fn a_silent_server_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://me:secret@{}/db?connect_timeout=1", listener.local_addr().unwrap());
    let error = Sink::connect(&SinkUrl::parse(&url).unwrap(), "t", Ledger::Stream("s".to_owned())).err();
    assert!(matches!(error, Some(SinkError::Unavailable(reason)) if !reason.contains("secret")));
}

#[test]
fn a_url_never_shows_its_password() {
    let url = SinkUrl::parse("postgres://me:secret@localhost/db?password=secret").unwrap();
    assert_eq!(format!("{url:?}"), "postgres://localhost:5432/db");
    for url in
        ["postgres://me:x@secret@host/db", "postgres://me:secret/db", "mysql://me:secret@host", "secret"]
    {
        assert!(!SinkUrl::parse(url).unwrap_err().contains("secret"), "{url}");
    }
}

#[test]
fn any_decimal_arrives_digit_for_digit() {
    let mut random = fastrand::Rng::with_seed(9);
    let mut number = |_| {
        let mut digits =
            |count| (0..random.usize(count)).map(|_| random.choice(['0', '0', '1', '9']).unwrap()).collect();
        let (whole, fraction): (String, String) = (digits(1..25), digits(0..25));
        let whole: u128 = whole.parse().unwrap();
        let sign = if whole % 2 == 1 { "-" } else { "" };
        format!("{sign}{whole}.{fraction}").trim_end_matches('.').to_owned()
    };
    let rows: Vec<String> =
        (0..1000).map(&mut number).enumerate().map(|(id, text)| format!("{id}|{text}")).collect();
    let database = Database::postgres();
    database.land(&format!("id|n\n{}\n", rows.join("\n")));
    assert_eq!(database.query("SELECT id, n + 0 FROM t ORDER BY id"), rows);
}

#[test]
fn a_value_that_its_column_would_change_fails() {
    let cases = [
        ("smallint", "-32768", "32768"),
        ("integer", "2147483647", "1.5"),
        ("real", "0.5", "1e39"),
        ("numeric(5, 2)", "999.99", "1.005"),
        ("numeric(5, 2)", "-0.10", "1000"),
        ("varchar(3)", "été", "abc "),
        ("boolean", "t", "perhaps"),
        ("date", "1969-07-20", "2024-01-31 10:00"),
        ("timestamp(0)", "2024-01-31 10:00:01", "2024-01-31 10:00:01.5"),
        ("timestamp", "1999-01-31 10:00:01.5", "2024-01-31 10:00:01Z"),
        ("timestamptz", "2024-01-31 10:00:01+00", "noon"),
        ("json", "[\"\\\\\"]", "{"),
        ("cents", "1.25", "1.255"),
    ];
    let database = Database::postgres();
    database.query("CREATE DOMAIN cents AS numeric(9, 2)");
    for (sql_type, good, bad) in cases {
        database.query(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (k text, v {sql_type})"));
        let outcome = database.land(&format!("k,v\na,{good}\nb,{bad}\nc,\n"));
        assert_eq!(failed_lines(&outcome), [3], "{sql_type}");
        assert_eq!(database.query("SELECT v FROM t ORDER BY k"), [good, "NULL"], "{sql_type}");
    }
}

#[test]
fn a_deferred_constraint_fails_its_row_and_not_the_batch() {
    let database = Database::postgres();
    database.query(
        "CREATE TABLE known (id int PRIMARY KEY); INSERT INTO known VALUES (1), (3);
         CREATE TABLE t (id int REFERENCES known DEFERRABLE INITIALLY DEFERRED, name text)",
    );
    let outcome = database.land(&numbered(1..4));
    assert_eq!((outcome.inserted, failed_lines(&outcome)), (2, vec![3]));
    assert_mentions(&outcome.failed[0].reason, "Key (id)=(2) is not present");
}

#[test]
fn batches_that_deadlock_on_their_keys_both_land() {
    let database = Database::postgres();
    database.query(
        "CREATE TABLE t (id int PRIMARY KEY, name text);
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN PERFORM pg_sleep(0.1); RETURN new; END';
         CREATE TRIGGER dawdle BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION dawdle()",
    );
    let work = [(0, [1, 2]), (1, [2, 1])].map(|(key, ids)| (database.sink("s"), key, batch(&numbered(ids))));
    let racers = work.map(|(mut sink, key, batch)| std::thread::spawn(move || sink.land(key, &batch)));
    let [first, second] = racers.map(|racer| fresh(racer.join().unwrap().unwrap()));
    assert_eq!((first.inserted + second.inserted, first.failed.len() + second.failed.len()), (2, 2));
}

#[test]
fn a_dot_names_a_schema_only_if_there_is_one() {
    let database = Database::postgres();
    database.query("CREATE SCHEMA sales");
    for (name, sql_name) in [("Sales.orders", "sales.orders"), ("report.2024", "\"report.2024\"")] {
        let mut sink = Sink::connect(&database.url, name, Ledger::Stream(name.to_owned())).unwrap();
        fresh(sink.land(0, &batch(&numbered([7]))).unwrap());
        assert_eq!(database.query(&format!("SELECT id FROM {sql_name}")), ["7"]);
    }
}
