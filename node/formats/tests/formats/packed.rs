//! Compressed files and workbooks.

use crate::samples::{gzip, sheet_row, workbook, zipped};
use crate::{assert_mentions, read, try_read};

const JSON: &[u8] = b"{\"a\":1}\n{\"a\":2}\n";

#[test]
fn each_packing_gives_the_records_of_the_plain_file() {
    let files = [
        [gzip(&JSON[..5]), gzip(&JSON[5..])].concat(),
        zstd::encode_all(JSON, 1).unwrap(),
        zipped(&[("__MACOSX/._a.json", b"junk"), ("a.json", JSON)]),
    ];
    for file in files {
        assert_eq!(read(&file, &[("file", "a.json.GZ")]).json, [r#"{"a":1}"#, r#"{"a":2}"#]);
        assert_mentions(&try_read(&file[..file.len() - 3], &[]).unwrap_err(), "cannot be unpacked");
    }
    assert_mentions(&try_read(gzip(&gzip(JSON)), &[]).unwrap_err(), "holds another archive");
}

#[test]
fn one_of_several_files_in_an_archive_must_be_named() {
    let file = zipped(&[("readme.txt", b"hello"), ("out/b-7.csv", b"x\n1\n")]);
    assert_mentions(
        &try_read(&file, &[]).unwrap_err(),
        "set `entry` to exactly one of the archive's files: readme.txt, out/b-7.csv",
    );
    assert_eq!(read(&file, &[("entry", "*.csv")]).json, [r#"{"x":1}"#]);
}

#[test]
fn a_file_that_unpacks_beyond_the_limit_is_refused() {
    let file = zstd::encode_all(format!("{}\n", " ".repeat(1 << 16)).as_bytes(), 1).unwrap().repeat(1100);
    assert_mentions(
        &try_read(&file, &[("format", "syslog")]).unwrap_err(),
        "more than `expansion_max` times",
    );
    assert_eq!(read(&file, &[("format", "syslog"), ("expansion_max", "100000")]).failed, []);
}

#[test]
fn a_sheet_gives_the_records_of_the_clean_csv_file() {
    let rows = [
        sheet_row(2, &["Sales report"]),
        sheet_row(4, &["zip", " Note ", "amount", "day", "at"]),
        sheet_row(5, &["00501", "two\n\"lines\", one cell", "=1.234", "@45322", "@45322.5"]),
        sheet_row(7, &["10001", "1,5", "=0.30000000000000004"]),
        sheet_row(9, &["x", "", "many"]),
        sheet_row(10, &["Total", "", "=1.534"]),
    ];
    let file =
        workbook(&[("Sales", &rows.concat()), ("Other", &(sheet_row(1, &["n"]) + &sheet_row(2, &["=7"])))]);
    let clean = "zip,Note,amount,day,at\n00501,\"two\n\"\"lines\"\", one cell\",1.234,2024-01-31,2024-01-31 12:00:00\n10001,\"1,5\",0.3,,\n";
    let result = read(&file, &[("file", "a.xlsx"), ("type.amount", "decimal")]);
    assert_eq!((&result.json, result.filtered), (&read(clean, &[("decimal", ".")]).json, 1));
    assert_eq!(result.failures(), [r#"9: column "amount": "many" is not a number"#]);
    assert_mentions(&result.notes, "only \"Sales\" is read; the setting `sheet` decides");
    assert_eq!(read(&file, &[("sheet", "other")]).json, [r#"{"n":7}"#]);
    assert_mentions(&try_read(&file, &[("sheet", "none")]).unwrap_err(), "\"Sales\", \"Other\"");
    assert_mentions(&try_read("a,b\n", &[("file", "a.xlsx")]).unwrap_err(), "no .xlsx workbook");
}

#[test]
fn a_table_is_found_behind_a_sheet_of_remarks_and_away_from_the_corner() {
    let table = sheet_row(3, &["", "a", "b"]) + &sheet_row(4, &["", "=1", "x"]);
    let file = workbook(&[("Read me", &sheet_row(1, &["Exported today"])), ("Data", &table)]);
    assert_eq!(read(file, &[]).json, [r#"{"a":1,"b":"x"}"#]);
}
