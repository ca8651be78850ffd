//! Tables that we create, and those that users did.

use quayside_connectors::{Ledger, Sink, SinkError};

use crate::harness::{Database, assert_mentions, batch, failed_lines, fresh};

on_both_databases!(
    a_new_table_keeps_values_as_they_are,
    widening_keeps_earlier_values_and_indexes,
    a_column_that_someone_else_filled_keeps_its_values,
    a_user_s_table_is_never_altered,
    a_user_s_table_under_the_name_of_a_dropped_one_is_the_user_s,
    any_text_can_name_a_table_or_a_column,
    words_in_a_header_find_a_column_with_underscores,
    a_file_with_too_many_columns_fails_without_stopping_the_stream,
);

fn a_new_table_keeps_values_as_they_are(database: &Database) {
    let row =
        "00501,12345678901234567.89,-9223372036854775808,52.55889892578125,1999-12-31,2024-01-31 10:15:00.5";
    database.land(&format!("zip,amount,big,real,day,time,nothing,text\n{row},,\"a\\b\t\"\"é\"\"\n\"\n"));
    assert_eq!(database.query("SELECT * FROM t"), [row.replace(',', "|") + "|NULL|a\\b\t\"é\"\n"]);
    assert_eq!(database.query("SELECT count(*) FROM t WHERE real > 9 AND big < 0"), ["1"]);
}

fn widening_keeps_earlier_values_and_indexes(database: &Database) {
    database.land("id,a,b,c,d,e\n1,10115,0.30000000000000004,true,2024-01-31,\n");
    database.query("CREATE UNIQUE INDEX by_id ON t (id)");
    let outcome = database.land("ID,A,b,c,d,e,f\n2,00501,12345678901234567.89,maybe,soon,7,new\n1,,,,,,\n");
    assert_eq!(failed_lines(&outcome), [3]);
    assert_eq!(
        database.query("SELECT * FROM t ORDER BY id"),
        [
            "1|10115|0.30000000000000004|true|2024-01-31|NULL|NULL",
            "2|00501|12345678901234567.89|maybe|soon|7|new"
        ]
    );
    assert_eq!(database.query("SELECT id FROM t WHERE e < 10"), ["2"]);
}

fn a_column_that_someone_else_filled_keeps_its_values(database: &Database) {
    database.land("id,note\n1,\n");
    database.query("UPDATE t SET note = '007'");
    database.land("id,note\n2,5\n");
    assert_eq!(database.query("SELECT note FROM t ORDER BY id"), ["007", "5"]);
}

fn a_user_s_table_is_never_altered(database: &Database) {
    database.query("CREATE TABLE T (id integer, code text NOT NULL, day date, origin text DEFAULT 'file')");
    let outcome = database.land("Code,ID,day\n1.50,1,31.01.2024\nx,00501,\nx,2.5,\nx,3,never\n,4.0,\n");
    assert_eq!(database.query("SELECT * FROM t ORDER BY id"), ["1|1.50|2024-01-31|file", "4||NULL|file"]);
    assert_eq!(failed_lines(&outcome), [3, 4, 5]);
    assert_eq!(outcome.failed[0].reason, r#"column "ID": "00501" would lose its leading zeros as a number"#);

    let outcome = database.land("id,code,day,colour\n5,,,red\n6,,,blue\n");
    assert_eq!(failed_lines(&outcome), [2, 3]);
    assert_mentions(&outcome.failed[0].reason, "has no column \"colour\"");
}

fn a_user_s_table_under_the_name_of_a_dropped_one_is_the_user_s(database: &Database) {
    let mut sink = database.sink("s");
    fresh(sink.land(0, &batch("id\n1\n")).unwrap());
    database.query("DROP TABLE t");
    database.query("CREATE TABLE t (id bigint)");
    assert_eq!(failed_lines(&fresh(sink.land(1, &batch("id\n2\nthree\n")).unwrap())), [3]);
}

fn any_text_can_name_a_table_or_a_column(database: &Database) {
    let long = "é".repeat(40);
    let header = format!("\"x\"\"); DROP TABLE t; --\",$1 ?,it's */ a,xmin,{long}1,{long}2");
    let mut sink =
        Sink::connect(&database.url, "my \"t\".$1; --", Ledger::Stream("it's".to_owned())).unwrap();
    for (key, row) in ["1,,3,4,5,6", "a,b,c,d,e,f"].into_iter().enumerate() {
        assert_eq!(fresh(sink.land(key as u64, &batch(&format!("{header}\n{row}\n"))).unwrap()).inserted, 1);
    }
    assert_eq!(
        database.query(r#"SELECT * FROM "my ""t"".$1; --" ORDER BY 1"#),
        ["1|NULL|3|4|5|6", "a|b|c|d|e|f"]
    );
    for name in ["", "a\0", "quayside_batches"] {
        let refusal = Sink::connect(&database.url, name, Ledger::Stream("s".to_owned())).err();
        assert!(matches!(refusal, Some(SinkError::Invalid(_))), "{name:?}");
    }
}

fn words_in_a_header_find_a_column_with_underscores(database: &Database) {
    database.query("CREATE TABLE t (first_name text, e_mail text)");
    database.land("E-Mail,First Name\nann@example.org,Ann\n");
    assert_eq!(database.query("SELECT * FROM t"), ["Ann|ann@example.org"]);
}

fn a_file_with_too_many_columns_fails_without_stopping_the_stream(database: &Database) {
    let line = ["a"; 2001].join(",");
    for _ in ["without a table", "with one"] {
        let outcome = database.land(&format!("id,{line}\n1,{line}\n"));
        assert_mentions(&outcome.failed[0].reason, "columns, and the database allows");
        assert_eq!(database.land("id\n1\n").inserted, 1);
    }
}
