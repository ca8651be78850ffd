//! Files that other people made, against what other programs read in them.

use serde_json::Value;

use crate::{public_file, public_text, read};

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn reads_the_csv_spectrum_cases() {
    for case in
        ["comma_in_quotes", "empty", "escaped_quotes", "newlines_crlf", "simple", "simple_crlf", "utf8"]
    {
        let result = read(public_file(&format!("csv/spectrum/{case}.csv")), &[]);
        let object = |row: Vec<String>| result.names.iter().cloned().zip(row).collect::<Value>();
        let expected: Vec<Value> =
            serde_json::from_slice(&public_file(&format!("csv/spectrum/{case}.json"))).unwrap();
        assert_eq!(result.cells.iter().cloned().map(object).collect::<Vec<_>>(), expected, "{case}");
    }
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn reads_real_files_with_no_settings() {
    let expected: Value = serde_json::from_slice(&public_file("csv/expected.json")).unwrap();
    for (name, facts) in expected["files"].as_object().unwrap() {
        let result = read(public_file(&format!("csv/{name}")), &[]);
        assert_eq!(result.failed, [], "{name}");
        assert_eq!(result.cells.len() as u64 + result.filtered, facts["data_rows"], "{name}");
        assert_eq!(result.filtered, facts["data_rows_all_cells_empty"], "{name}");
        assert_eq!(result.names[1], facts["header"][1].as_str().unwrap().trim(), "{name}");
        let first_row: Vec<String> = serde_json::from_value(facts["first_row"].clone()).unwrap();
        assert_eq!(result.cells[0], first_row[..result.names.len()], "{name}");
    }
}

fn expected_rows(name: &str) -> Vec<Vec<String>> {
    let file = public_file(name);
    csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(&file[..])
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn reads_the_census_by_its_layout() {
    let layout = public_text("fixed/census_2000/layout.csv");
    let result =
        read(public_file("fixed/census_2000/data.txt"), &[("file", "data.txt"), ("layout_text", &layout)]);
    let expected = expected_rows("fixed/census_2000/expected.csv");
    assert_eq!((result.failed.len(), result.cells.len()), (0, 1555));
    assert_eq!((&result.names, &result.cells[..]), (&expected[0], &expected[1..]));
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn reads_the_kafka_log_by_a_pattern() {
    let pattern = r"^\[(?<time>[^\]]+)\] (?<level>\w+) (?<message>.*) \((?<logger>[\w.]+)\)$";
    let result = read(public_file("logs/kafka_state_change.log"), &[("pattern", pattern), ("start", r"^\[")]);
    let expected = expected_rows("logs/kafka_state_change.expected.csv");
    assert_eq!((result.failed.len(), result.cells.len()), (0, 2000));
    assert!(result.cells.iter().zip(&expected[1..]).all(|(row, expected)| *row == expected[1..]));
    assert_eq!(result.objects()[0]["time"], "2016-12-19 20:44:59.21");
}
