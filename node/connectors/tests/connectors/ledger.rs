//! Each batch takes effect once.

use std::collections::BTreeSet;

use quayside_core::ledger::Landing;

use crate::harness::{Database, batch, batches, failed_lines, fresh, numbered, settings};

on_both_databases!(
    a_repeated_batch_reports_its_first_outcome,
    a_stale_sink_is_turned_away_below_the_floor,
    racing_sinks_land_each_batch_once_while_the_table_widens,
    exactly_the_refused_rows_fail,
);

fn a_repeated_batch_reports_its_first_outcome(database: &Database) {
    let batch = batch("id,name\n1,a\nshort\n,\n2,b\0\n3,c\n");
    let outcome = fresh(database.sink("s").land(4, &batch).unwrap());
    assert_eq!((outcome.inserted, outcome.filtered, failed_lines(&outcome)), (2, 1, vec![3, 5]));
    assert_eq!(database.sink("s").land(4, &batch), Ok(Landing::Repeat(outcome.clone())));
    assert_eq!(database.query("SELECT * FROM t ORDER BY id"), ["1|a", "3|c"]);
    assert_eq!(database.sink("another stream").land(4, &batch), Ok(Landing::Fresh(outcome)));
}

fn a_stale_sink_is_turned_away_below_the_floor(database: &Database) {
    let (mut stale, mut current) = (database.sink("s"), database.sink("s"));
    for key in 0..3 {
        fresh(current.land(key, &batch(&numbered([key]))).unwrap());
    }
    current.raise_floor(2).unwrap();
    stale.raise_floor(1).unwrap();
    assert_eq!(stale.land(1, &batch(&numbered([1]))), Ok(Landing::BelowFloor));
    assert!(matches!(stale.land(2, &batch(&numbered([2]))), Ok(Landing::Repeat(_))));
    assert_eq!(database.query("SELECT id FROM t ORDER BY id"), ["0", "1", "2"]);
    assert_eq!(database.query("SELECT batch FROM quayside_batches"), ["2"]);
}

fn racing_sinks_land_each_batch_once_while_the_table_widens(database: &Database) {
    let values = ["", "1", "2.5", "12345678901234567.89", "00501"];
    let file = |key: usize| format!("id,value,extra_{}\n{key},{},x\n", key % 3, values[key % 5]);
    let batches: Vec<_> =
        (0..30).flat_map(|key| batches(file(key), &settings(&[("optional", "*")]))).collect();
    let race = |seed| {
        let mut keys: Vec<usize> = (0..batches.len()).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut keys);
        let mut sink = database.sink("s");
        keys.retain(|&key| matches!(sink.land(key as u64, &batches[key]).unwrap(), Landing::Fresh(_)));
        keys.len()
    };
    let landed: usize = std::thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|seed| scope.spawn(move || race(seed)))
            .map(|racer| racer.join().unwrap())
            .iter()
            .sum()
    });
    assert_eq!(landed, batches.len());
    let expected: Vec<_> = (0..30).map(|key| format!("{key}|{}", values[key % 5])).collect();
    assert_eq!(database.query("SELECT id, coalesce(value, '') FROM t ORDER BY id"), expected);
}

fn exactly_the_refused_rows_fail(database: &Database) {
    database.query("CREATE TABLE t (id integer PRIMARY KEY CHECK (id % 97 != 0), name text)");
    let mut random = fastrand::Rng::with_seed(5);
    // From rare duplicates to nothing else.
    let ids: Vec<u64> =
        [100_000, 300, 5].iter().flat_map(|&max| [max; 400]).map(|max| random.u64(..max)).collect();
    let mut taken = BTreeSet::new();
    let refused = (2..).zip(&ids).filter(|&(_, id)| id % 97 == 0 || !taken.insert(id));
    let expected: Vec<u64> = refused.map(|(line, _)| line).collect();

    let mut sink = database.sink("s");
    let mut lines = Vec::new();
    for batch in batches(numbered(ids.iter().copied()), &settings(&[("batch_bytes", "4000")])) {
        let outcome = fresh(sink.land(batch.ordinal, &batch).unwrap());
        assert_eq!(outcome.inserted + outcome.failed.len() as u64, batch.records);
        for failed in outcome.failed {
            let id = ids[failed.line as usize - 2];
            assert_eq!(failed.record, format!("{id},row {id}"));
            assert!(failed.reason.contains("constraint"), "{}", failed.reason);
            lines.push(failed.line);
        }
    }
    assert_eq!(lines, expected);
    assert_eq!(
        database.query("SELECT id FROM t ORDER BY id"),
        Vec::from_iter(taken.iter().map(|id| id.to_string()))
    );
}
