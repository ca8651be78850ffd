//! Rules on the way into a database.

use std::fs;

use quayside_connectors::{Ledger, LoadStart, Rules, Sink, SinkError, begin_load};
use quayside_core::ledger::Landing;
use quayside_formats::Settings;

use crate::harness::{Database, assert_mentions, batch, batches, failed_lines, fresh, settings};

on_both_databases!(
    a_key_fails_repeats_also_where_two_rules_share_the_table,
    a_table_of_the_user_s_must_have_the_key,
    a_table_lookup_is_cached_and_refreshed,
    a_missing_lookup_is_an_outage_and_no_obstacle_to_a_repeat,
    a_load_does_not_resume_under_other_rules,
);

fn ruled(database: &Database, rules: &str) -> Settings {
    settings(&[
        ("rules_text", rules),
        ("rules_folder", database.folder.path().to_str().unwrap()),
        ("batch_bytes", "1"),
    ])
}

fn sink(database: &Database, rules: &str) -> Sink {
    database.sink("s").with_rules(Rules::of(&ruled(database, rules), Some(&database.url)))
}

fn looking_up(source: &str) -> String {
    format!(
        "lookup.l = {{ {source}, key = 'code' }}\n[[rule]]\nname = 'r'\nfields.id = {{}}\n\
         fields.rate = {{ lookup = 'l.rate', by = 'id', type = 'decimal' }}"
    )
}

fn a_key_fails_repeats_also_where_two_rules_share_the_table(database: &Database) {
    let rule = |side| {
        format!(
            "[[rule]]\nname = '{side}'\nmatch.side = '{side}'\ntable = 'deals'\nkey = ['id', 'day']\n\
             fields = {{ id = {{}}, day = {{ type = 'date' }}, {side} = {{ from = 'n' }} }}\n"
        )
    };
    let mut sink = sink(database, &(rule("buy") + &rule("sell")));
    let file = "side,id,day,n\nbuy,1,2024-01-31,5\nsell,2,2024-01-31,6\nsell,1,31.01.2024,7\nbuy,,2024-01-31,8\nhold,3,,\n";
    let outcome = fresh(sink.land(0, &batch(file)).unwrap());
    assert_eq!((outcome.inserted, outcome.unmatched, failed_lines(&outcome)), (2, 1, vec![4, 5, 6]));
    // Widening the key's column keeps the key.
    let outcome =
        fresh(sink.land(1, &batch("side,id,day,n\nbuy,x,2024-01-31,9\nbuy,2,2024-01-31,9\n")).unwrap());
    assert_eq!(failed_lines(&outcome), [3]);
    assert_eq!(
        database.query("SELECT id, buy, sell FROM deals ORDER BY id"),
        ["1|5|NULL", "2|NULL|6", "x|9|NULL"]
    );
}

fn a_table_of_the_user_s_must_have_the_key(database: &Database) {
    database.query("CREATE TABLE t (id integer, n integer, UNIQUE (id, n))");
    let (mut sink, file) =
        (sink(database, "[[rule]]\nname = 'r'\nkey = 'id'\nfields.id = {}"), batch("id,n\n1,1\n1,2\n"));
    assert_mentions(sink.land(0, &file).unwrap_err(), "has no unique index");
    database.query("CREATE UNIQUE INDEX by_id ON t (id)");
    assert_eq!(failed_lines(&fresh(sink.land(0, &file).unwrap())), [3]);
}

fn a_table_lookup_is_cached_and_refreshed(database: &Database) {
    database.query("CREATE TABLE rates (code integer, rate double precision)");
    database.query("INSERT INTO rates VALUES (1, 0.30000000000000004)");
    let mut sinks =
        ["", ", refresh_s = 0"].map(|more| sink(database, &looking_up(&format!("table = 'rates'{more}"))));
    let mut land = |sink: usize, key, file| sinks[sink].land(key, &batch(file)).map(|it| fresh(it).inserted);
    assert_eq!([land(0, 0, "id\n1\n"), land(1, 1, "id\n2\n")], [Ok(1), Ok(0)]);
    database.query("INSERT INTO rates VALUES (2, 5)");
    assert_eq!([land(0, 2, "id\n2\n"), land(1, 3, "id\n2\n")], [Ok(0), Ok(1)]);
    assert_eq!(database.query("SELECT rate FROM t ORDER BY id"), ["0.30000000000000004", "5"]);
    database.query("INSERT INTO rates VALUES (2, 6)");
    assert_mentions(land(1, 4, "id\n2\n").unwrap_err(), "has the key \"2\" twice");
    database.query("ALTER TABLE rates RENAME COLUMN rate TO price");
    assert_mentions(land(1, 4, "id\n2\n").unwrap_err(), "t.rate");
}

fn a_missing_lookup_is_an_outage_and_no_obstacle_to_a_repeat(database: &Database) {
    let (mut sink, file) =
        (sink(database, &looking_up("file = 'l.csv', refresh_s = 0")), batch("id\n1\n2\n"));
    assert!(matches!(sink.land(0, &file), Err(SinkError::Unavailable(_))));
    let path = database.write("l.csv", "Code;Rate\r\n1;1.234,5\r\n");
    let outcome = fresh(sink.land(0, &file).unwrap());
    assert_eq!(
        (database.query("SELECT * FROM t"), failed_lines(&outcome)),
        (vec!["1|1234.5".to_owned()], vec![3])
    );
    fs::remove_file(path).unwrap();
    assert_eq!(sink.land(0, &file), Ok(Landing::Repeat(outcome)));
    assert!(matches!(sink.land(1, &file), Err(SinkError::Unavailable(_))));
}

fn a_load_does_not_resume_under_other_rules(database: &Database) {
    let [first, other] =
        ["1", "2"].map(|value| ruled(database, &format!("[[rule]]\nname = 'r'\nfields.v.value = {value}")));
    let begin =
        |settings| begin_load(&database.url, "t", &database.write("a.csv", "id\n1\n2\n"), settings, false);
    let Ok(LoadStart::Go { ledger: ledger @ Ledger::Load(_), .. }) = begin(&first) else {
        panic!("it is new")
    };
    let mut sink = Sink::connect(&database.url, "t", ledger).unwrap().with_rules(Rules::of(&first, None));
    assert_eq!(fresh(sink.land(0, &batches("id\n1\n2\n", &first)[0]).unwrap()).inserted, 1);
    assert_mentions(begin(&other).unwrap_err(), "read in another way");
    assert!(matches!(begin(&first), Ok(LoadStart::Go { resumed: true, .. })));
}
