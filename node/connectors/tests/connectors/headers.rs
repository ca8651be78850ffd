//! Files whose header does not fit their table.

use prost::Message;
use quayside_connectors::{FileReader, Gate, begin_load, stamp};
use quayside_core::source::{CutError, CutRequest};
use quayside_protocol::internal::Batch;

use crate::harness::{Database, assert_mentions, batches, failed_lines, fresh, settings};

on_both_databases!(
    a_load_stops_before_any_row_at_a_missing_or_renamed_column,
    a_stream_holds_such_a_file_and_takes_those_behind_it,
    a_batch_that_was_not_checked_fails_instead_of_leaving_nulls,
    dates_that_turn_into_day_numbers_fail_and_leave_the_column_alone,
);

fn a_load_stops_before_any_row_at_a_missing_or_renamed_column(database: &Database) {
    let key = if database.server.is_some() { "serial" } else { "integer" };
    database.query(&format!(
        "CREATE TABLE own (n {key} PRIMARY KEY, id int, name text, origin text DEFAULT 'x')"
    ));
    database.land("id,name\n1,a\n");
    for table in ["t", "own"] {
        let begin = |file, keys| {
            begin_load(&database.url, table, &database.write("a.csv", file), &settings(keys), false)
        };
        assert_mentions(begin("id\n2\n", &[]).unwrap_err(), "a.csv: the file lacks the column \"name\" of");
        assert_mentions(begin("id,nom\n2,b\n", &[]).unwrap_err(), "and has \"nom\" instead");
        begin("NAME,id\nb,2\n", &[]).unwrap();
        begin("id\n2\n", &[("optional", "Name")]).unwrap();
    }
}

fn a_stream_holds_such_a_file_and_takes_those_behind_it(database: &Database) {
    let mut sink = database.sink("s");
    let reader = || {
        let gate = Gate::new(database.url.clone(), "t".to_owned());
        FileReader::new(database.folder.path(), settings(&[]), true).behind(Some(gate))
    };
    let cut = |reader: &mut FileReader, file: &str| {
        let stamp = stamp(&database.write("a.csv", file).metadata().unwrap());
        let cut = reader.cut(&CutRequest { name: "a.csv".to_owned(), stamp, run: 1, from: None });
        cut.map(|cut| Batch::decode(cut.batch.unwrap()).unwrap())
    };
    let assert_held = |result: Result<Batch, CutError>, column: &str| match result {
        Err(CutError::Invalid(problem)) => {
            assert_mentions(problem, &format!("a.csv: the file lacks the column {column:?}"))
        }
        other => panic!("{other:?}"),
    };
    let mut first = reader();
    let old = cut(&mut first, "id,name\n1,a\n").unwrap();
    assert_held(cut(&mut first, "id,nom\n2,b\n"), "name");
    let new = cut(&mut first, "colour,name,id\nred,c,3\n").unwrap();
    // The newer file overtakes the older, which was right when it was read.
    for (key, batch) in [new, old].iter().enumerate() {
        assert_eq!(fresh(sink.land(key as u64, batch).unwrap()).inserted, 1);
    }
    assert_eq!(database.query("SELECT id, name, colour FROM t ORDER BY id"), ["1|a|NULL", "3|c|red"]);
    assert_held(cut(&mut reader(), "id,name\n4,d\n"), "colour");
}

fn a_batch_that_was_not_checked_fails_instead_of_leaving_nulls(database: &Database) {
    database.land("id,name\n1,a\n");
    let outcome = database.land("id,nom\n2,b\n");
    assert_eq!(failed_lines(&outcome), [2]);
    assert_mentions(&outcome.failed[0].reason, "lacks the column \"name\"");
    assert_eq!(database.query("SELECT * FROM t"), ["1|a"]);
}

fn dates_that_turn_into_day_numbers_fail_and_leave_the_column_alone(database: &Database) {
    database.land("id,day\n1,2024-01-30\n");
    assert_mentions(
        &database.land("id,day\n2,45322\n").failed[0].reason,
        "the setting `day_numbers` decides",
    );
    fresh(
        database
            .sink("s")
            .land(0, &batches("id,day\n2,45322\n", &settings(&[("day_numbers", "1900")]))[0])
            .unwrap(),
    );
    assert_eq!(database.query("SELECT day FROM t ORDER BY id"), ["2024-01-30", "2024-01-31"]);
}
