//! What only SQLite does.

use quayside_connectors::{Ledger, Sink, SinkError, SinkUrl};

use crate::harness::{Database, assert_mentions, batch, failed_lines, fresh, numbered};

#[test]
fn a_table_that_rolls_back_at_a_conflict_fails_only_those_rows() {
    let database = Database::sqlite();
    database.query("CREATE TABLE t (id INTEGER UNIQUE ON CONFLICT ROLLBACK, name TEXT)");
    let outcome = database.land(&numbered((0..100).chain(0..100).chain([100])));
    assert_eq!(failed_lines(&outcome), Vec::from_iter(102..202));
    assert_eq!(database.query("SELECT count(*) FROM t"), ["101"]);
}

#[test]
fn a_trigger_that_rolls_back_fails_only_its_rows() {
    let database = Database::sqlite();
    database.query("CREATE TABLE t (id INTEGER, name TEXT)");
    database.query(
        "CREATE TRIGGER even BEFORE INSERT ON t WHEN new.id % 2 BEGIN SELECT RAISE(ROLLBACK, 'odd'); END",
    );
    assert_eq!(failed_lines(&database.land(&numbered(0..6))), [3, 5, 7]);
    assert_eq!(database.query("SELECT id FROM t"), ["0", "2", "4"]);
    assert_eq!(database.query("SELECT inserted FROM quayside_batches"), ["3"]);
}

#[test]
fn ignored_rows_are_filtered_and_a_trigger_s_failure_leaves_no_row() {
    let database = Database::sqlite();
    database.query("CREATE TABLE t (id INTEGER UNIQUE ON CONFLICT IGNORE, name TEXT)");
    database.query(
        "CREATE TRIGGER no_2 AFTER INSERT ON t WHEN new.id = 2 BEGIN SELECT RAISE(FAIL, 'not 2'); END",
    );
    let outcome = database.land(&numbered([1, 1, 2, 3]));
    assert_eq!((outcome.inserted, outcome.filtered, &*outcome.failed[0].reason), (2, 1, "not 2"));
    assert_eq!(database.query("SELECT id FROM t ORDER BY id"), ["1", "3"]);
}

#[test]
fn a_numeric_column_fails_what_sqlite_would_round() {
    let database = Database::sqlite();
    database.query("CREATE TABLE t (amount DECIMAL(20, 2), code STRING)");
    let outcome = database.land("amount,code\n1.25,abc\n12345678901234567.89,abc\n1,00501\n");
    assert_eq!(failed_lines(&outcome), [3, 4]);
    assert_eq!(database.query("SELECT * FROM t"), ["1.25|abc"]);
}

#[test]
fn widening_keeps_a_user_s_views_and_added_columns() {
    let database = Database::sqlite();
    database.land("id,code\n1,2\n");
    database.query("ALTER TABLE t ADD COLUMN mine INTEGER DEFAULT 9");
    database.query("CREATE VIEW v AS SELECT code, mine FROM t ORDER BY id");
    database.land("id,code\n2,007\n");
    assert_eq!(database.query("SELECT * FROM v"), ["2|9", "007|9"]);
}

#[test]
fn a_deleted_database_is_not_written_to() {
    let database = Database::sqlite();
    let mut sink = database.sink("s");
    fresh(sink.land(0, &batch(&numbered([0]))).unwrap());
    std::fs::remove_file(database.url.sqlite_path().unwrap()).unwrap();
    assert!(matches!(sink.land(1, &batch(&numbered([1]))), Err(SinkError::Unavailable(_))));
    fresh(sink.land(1, &batch(&numbered([1]))).unwrap());
    assert_eq!(database.query("SELECT id FROM t"), ["1"]);
}

#[test]
fn a_path_that_cannot_be_a_database_is_invalid() {
    let database = Database::sqlite();
    let text = database.write("notes.txt", &"not a database\n".repeat(50));
    for (path, reason) in [(text, "not a database"), (database.folder.path().join("no/a.db"), "no folder")] {
        let url = SinkUrl::parse(&format!("sqlite:{}", path.display())).unwrap();
        let Err(SinkError::Invalid(message)) = Sink::connect(&url, "t", Ledger::Stream("s".to_owned()))
        else {
            panic!("{url} was not refused");
        };
        assert_mentions(message, reason);
    }
}
