//! What cells become.

use fastrand::Rng;
use quayside_formats::Kind;

use crate::{Keys, Read, assert_mentions, open, read};

fn read_column(cells: &[&str], keys: Keys) -> Read {
    read(cells.iter().fold("k\tv\n".to_owned(), |file, cell| format!("{file}x\t{cell}\n")), keys)
}

/// The cells of one column as JSON values, joined by spaces.
fn values(cells: &[&str], keys: Keys) -> String {
    let json = read_column(cells, keys).json;
    let values: Vec<&str> = json.iter().map(|line| &line[r#"{"k":"x","v":"#.len()..line.len() - 1]).collect();
    values.join(" ")
}

#[test]
fn numbers_keep_every_digit() {
    assert_eq!(values(&["12345678901234567.89", "0.10", ""], &[]), "12345678901234567.89 0.10 null");
    assert_eq!(values(&["99999999999999999999", "-1"], &[]), "99999999999999999999 -1");
    assert_eq!(values(&["1.5E+3", "2.5e-3", ".5"], &[]), "1500 0.0025 0.5");
}

#[test]
fn codes_that_look_like_numbers_stay_text() {
    for code in ["00501", "+4930123", "12E4", "192.168.100.200", "0x1F"] {
        assert_eq!(values(&["10115", code], &[]), format!("\"10115\" \"{code}\""));
    }
}

#[test]
fn dates_become_iso_dates() {
    assert_eq!(values(&["31/01/2024", "01/02/2024"], &[]), r#""2024-01-31" "2024-02-01""#);
    assert_eq!(values(&["Jan 5, 2024", "5-FEB-2024"], &[]), r#""2024-01-05" "2024-02-05""#);
    assert_eq!(values(&["1/31/2024 1:05 PM"], &[]), r#""2024-01-31 13:05:00""#);
    assert_eq!(values(&["31.02.2024"], &[]), r#""31.02.2024""#);
}

#[test]
fn an_ambiguous_column_stays_text_until_a_setting_decides() {
    assert_eq!(values(&["01/02/2024"], &[]), r#""01/02/2024""#);
    assert_mentions(&read_column(&["01/02/2024"], &[]).notes, "`date_order` decides");
    assert_eq!(values(&["01/02/2024"], &[("date_order", "mdy")]), r#""2024-01-02""#);

    assert_eq!(values(&["1,234"], &[]), r#""1,234""#);
    assert_mentions(&read_column(&["1,234"], &[]).notes, "`decimal` decides");
    assert_eq!(values(&["1,234"], &[("decimal", ".")]), "1234");
    assert_eq!(values(&["1,234"], &[("decimal", ",")]), "1.234");
}

#[test]
fn the_cell_that_makes_a_column_of_numbers_text_is_named() {
    let cells = ["1", "2", "n/a", "4"];
    assert_mentions(&read_column(&cells, &[]).notes, r#"column "v": "n/a" is not a number"#);
    assert_eq!(values(&cells, &[("null", "n/a")]), "1 2 null 4");
}

#[test]
fn a_declared_type_fails_the_records_that_do_not_fit() {
    let result = read_column(&["1.5", "12,5O"], &[("type.V", "decimal")]);
    assert_eq!(result.json, [r#"{"k":"x","v":1.5}"#]);
    assert_eq!(result.failed[0].reason, r#"column "v": "12,5O" is not a number"#);
}

#[test]
fn the_short_cut_agrees_with_the_full_reading() {
    let pieces = ["0", "1", "9", "12345678", "7", "-", ".", ",", " ", "e", ":", "/"];
    let mut random = Rng::with_seed(3);
    let mut compared = 0;
    for file in ["a;b\n1.5;x\n", "a;b\n1,5;x\n", "a;b\n1;x\n"] {
        let column = crate::columns(&open(file.as_bytes(), &[], None).unwrap()).remove(0);
        for _ in 0..5000 {
            let cell: String =
                (0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            for kind in [Kind::Integer, Kind::BigInteger, Kind::Real, Kind::Decimal] {
                let Some(value) = column.plain_value(&cell, kind) else { continue };
                assert!(cell.parse::<f64>().is_ok(), "{cell:?}");
                assert_eq!(column.value(&cell, kind, &mut String::new()), Ok(value), "{cell:?} as {kind:?}");
                compared += 1;
            }
        }
    }
    assert!(compared > 5000, "only {compared} cells took the short cut");
}

#[test]
fn amounts_in_one_currency_are_numbers() {
    let result = read("a,b,c\n$12.50,\"1.234,50 €\",$1\n\"($1,000.00)\",-7 €,€1\n-$3,2,$2\n", &[]);
    assert_eq!(
        result.json,
        [
            r#"{"a":12.50,"b":1234.50,"c":"$1"}"#,
            r#"{"a":-1000.00,"b":-7,"c":"€1"}"#,
            r#"{"a":-3,"b":2,"c":"$2"}"#
        ]
    );
    assert_mentions(&result.notes, "column \"a\": amounts are stored without their $");
    assert_mentions(&read("a;b\n$1,234;x\n", &[]).notes, "the setting `decimal` decides");
}

#[test]
fn day_numbers_are_dates_only_by_a_setting() {
    let (file, date) = ("day,n\n45322,45322\n", ("type.day", "date"));
    assert_mentions(&read(file, &[]).notes, "column \"day\": \"45322\" may be a spreadsheet's day number");
    assert_mentions(&read(file, &[date]).failed[0].reason, "the setting `day_numbers` decides");
    assert_eq!(read(file, &[date, ("day_numbers", "1900")]).json, [r#"{"day":"2024-01-31","n":45322}"#]);
    let at = read("at,n\n43860.75,1\n", &[("type.at", "timestamp"), ("day_numbers", "1904")]);
    assert_eq!(at.json, [r#"{"at":"2024-01-31 18:00:00","n":1}"#]);
}

#[test]
fn rows_of_totals_are_filtered_but_not_a_record_of_that_name() {
    for (records, totals) in [
        ("id,n\n1,5\n2,6\n", "Total,12"),
        ("a,b,n\nx,p,5\ny,q,6\n", "TOTAL:,,12"),
        ("a,n\nx,5\ny,6\n", "Sum,11"),
    ] {
        let file = format!("{records}{totals}\n");
        let result = read(&file, &[]);
        assert_eq!((result.json, result.filtered), (read(records, &[]).json, 1));
        assert_mentions(&result.notes, "line 4 is taken as totals");
        assert_eq!(read(&file, &[("totals", "keep")]).json.len(), 3);
    }
    let firms = read("firm,n\nShell,5\nBP,6\nTotal,7\n", &[]);
    assert_eq!(firms.json.len(), 3);
    assert_mentions(&firms.notes, "line 4 may hold totals, but is kept");
}
