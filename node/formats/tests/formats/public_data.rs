//! Files that other people made, against what other programs read in them.

use std::path::Path;

use serde_json::Value;

use crate::read;

fn public_file(name: &str) -> Vec<u8> {
    let folder = std::env::var_os("QUAYSIDE_PUBLIC_DATA").expect("QUAYSIDE_PUBLIC_DATA names a folder");
    std::fs::read(Path::new(&folder).join("csv").join(name)).unwrap()
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn reads_the_csv_spectrum_cases() {
    for case in
        ["comma_in_quotes", "empty", "escaped_quotes", "newlines_crlf", "simple", "simple_crlf", "utf8"]
    {
        let result = read(public_file(&format!("spectrum/{case}.csv")), &[]);
        let object = |row: Vec<String>| result.names.iter().cloned().zip(row).collect::<Value>();
        let expected: Vec<Value> =
            serde_json::from_slice(&public_file(&format!("spectrum/{case}.json"))).unwrap();
        assert_eq!(result.cells.iter().cloned().map(object).collect::<Vec<_>>(), expected, "{case}");
    }
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn reads_real_files_with_no_settings() {
    let expected: Value = serde_json::from_slice(&public_file("expected.json")).unwrap();
    for (name, facts) in expected["files"].as_object().unwrap() {
        let result = read(public_file(name), &[]);
        assert_eq!(result.failed, [], "{name}");
        assert_eq!(result.cells.len() as u64 + result.filtered, facts["data_rows"], "{name}");
        assert_eq!(result.filtered, facts["data_rows_all_cells_empty"], "{name}");
        assert_eq!(result.names[1], facts["header"][1].as_str().unwrap().trim(), "{name}");
        let first_row: Vec<String> = serde_json::from_value(facts["first_row"].clone()).unwrap();
        assert_eq!(result.cells[0], first_row[..result.names.len()], "{name}");
    }
}
