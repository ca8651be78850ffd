//! Records that become rows of several tables.

use std::collections::BTreeMap;

use quayside_connectors::{LoadStart, Rules, Sink, begin_load, finish_load};
use quayside_formats::Settings;
use quayside_protocol::internal::{Batch, Outcome};
use quayside_protocol::v1::RecordCounts;

use crate::harness::{Database, assert_mentions, batches, failed_lines, fresh, settings};

on_both_databases!(
    overlapping_dumps_land_each_record_once,
    a_refused_section_takes_its_whole_record_out,
    sections_follow_their_record_through_a_rule,
    a_load_into_several_tables_starts_over_only_when_all_are_gone,
    a_json_field_may_be_missing_or_new,
);

/// A record of type 115.215 for each time, whose two buffer pools are numbered after it.
fn dump(times: std::ops::Range<u32>) -> Batch {
    let record = |time: u32| {
        let header =
            [60 << 16, 0x5e73_0000 | time >> 16, time << 16 | 0x0126, 0x141f_e2e8, 0xe2c1_4040, 0x4040_00d7];
        let words = [&header[..], &[0, 0, 0], &[44, 16 << 16 | 2], &[0, 0, time, 7], &[0, 0, time + 1000, 7]]
            .concat();
        let mut bytes: Vec<u8> = words.into_iter().flat_map(u32::to_be_bytes).collect();
        bytes[1] = bytes.len() as u8;
        bytes
    };
    batches(times.flat_map(record).collect::<Vec<u8>>(), &Settings::new("smf", &BTreeMap::new()).unwrap())
        .remove(0)
}

fn counts(outcome: &Outcome) -> (u64, u64, usize) {
    (outcome.inserted, outcome.filtered, outcome.failed.len())
}

fn overlapping_dumps_land_each_record_once(database: &Database) {
    let racers = [0..600, 300..900, 0..900].map(|times| {
        let mut sink = database.sink(&format!("{times:?}"));
        std::thread::spawn(move || counts(&fresh(sink.land(0, &dump(times)).unwrap())))
    });
    let total = racers
        .map(|racer| racer.join().unwrap())
        .into_iter()
        .reduce(|a, b| (a.0 + b.0, a.1 + b.1, a.2 + b.2));
    assert_eq!(total, Some((900, 1200, 0)));
    let joined =
        "SELECT count(*), count(DISTINCT qpstpool), min(system) FROM t JOIN t_qpst USING (record_key)";
    assert_eq!(database.query(joined), ["1800|1800|SYSA"]);
}

fn a_refused_section_takes_its_whole_record_out(database: &Database) {
    let mut sink = database.sink("s");
    fresh(sink.land(0, &dump(0..1)).unwrap());
    database.query("CREATE UNIQUE INDEX one_pool ON t_qpst (qpstpool)");
    database.query("INSERT INTO t_qpst (qpstpool) VALUES (1002)");
    let outcome = fresh(sink.land(1, &dump(0..4)).unwrap());
    assert_eq!((counts(&outcome), failed_lines(&outcome)), ((2, 1, 1), vec![3]));
    assert_mentions(&outcome.failed[0].reason, "qpst: ");
    assert_eq!(
        database.query("SELECT qpstpool FROM t_qpst WHERE qpstpool < 1000 ORDER BY 1"),
        ["0", "1", "3"]
    );
    assert_eq!(database.query("SELECT count(*) FROM t"), ["3"]);
}

fn sections_follow_their_record_through_a_rule(database: &Database) {
    let rules = "[[rule]]\nname = 'r'\nmatch.type = 115\ntable = 'mq'\nother_fields = 'drop'\nfilter = 'n != 2'\n\
                 fields = { lpar = { from = 'system' }, n = { lineage = 'line', max = 3 } }";
    let mut sink = database.sink("s").with_rules(Rules::of(&settings(&[("rules_text", rules)]), None));
    assert_eq!(counts(&fresh(sink.land(0, &dump(0..4)).unwrap())), (2, 1, 1));
    assert_eq!(counts(&fresh(sink.land(1, &dump(0..1)).unwrap())), (0, 1, 0));
    let sql = "SELECT lpar, n, qpstpool FROM t_qpst LEFT JOIN mq USING (record_key) WHERE qpstpool < 1000 ORDER BY 3";
    assert_eq!(database.query(sql), ["SYSA|1|0", "SYSA|3|2"]);
}

fn a_load_into_several_tables_starts_over_only_when_all_are_gone(database: &Database) {
    let copybook = "01 R. 05 K PIC X. 05 WORD PIC XX. 05 N REDEFINES WORD PIC 99.";
    let keys = [("copybook_text", copybook), ("select", "K"), ("when.W", "WORD"), ("when.N", "N")];
    let settings = Settings::new("", &keys.map(|(key, value)| (key.into(), value.into())).into()).unwrap();
    let path = database.write("mixed.txt", "W07\nN07\n");
    let load = || {
        let LoadStart::Go { ledger, .. } = begin_load(&database.url, "t", &path, &settings, false).unwrap()
        else {
            return false;
        };
        let mut sink = Sink::connect(&database.url, "t", ledger.clone()).unwrap();
        assert_eq!(fresh(sink.land(0, &batches("W07\nN07\n", &settings)[0]).unwrap()).inserted, 2);
        finish_load(&database.url, &ledger, &RecordCounts::default()).is_ok()
    };
    assert!(load() && !load());
    assert_eq!(database.query("SELECT * FROM t_word, t_n"), ["W|07|N|7"]);
    database.query("DROP TABLE t_word");
    assert!(!load());
    database.query("DELETE FROM t_n");
    assert!(load());
}

fn a_json_field_may_be_missing_or_new(database: &Database) {
    let settings = Settings::new("json", &BTreeMap::new()).unwrap();
    let mut sink = database.sink("s");
    for (key, file) in [r#"{"a":1,"b":[1]}"#, r#"{"a":"02","c":{"d":true}}"#].into_iter().enumerate() {
        assert_eq!(fresh(sink.land(key as u64, &batches(file, &settings)[0]).unwrap()).inserted, 1);
    }
    assert_eq!(
        database.query("SELECT a, b FROM t WHERE c_d IS NULL OR c_d ORDER BY a"),
        ["02|NULL", "1|[1]"]
    );
}
