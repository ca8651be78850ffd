//! Files as people save them.

use crate::{assert_mentions, read, try_read, try_settings};

const CLEAN: &str = "id,name,amount,day\n1,Zoë Müller,1234.50,2024-01-31\n2,José,-7.25,2024-02-03\n";

#[test]
fn other_ways_to_save_a_table_give_the_same_records() {
    let continental = "id;name;amount;day\n1;Zoë Müller;1.234,50;31.01.2024\n2;José;-7,25;03.02.2024\n";
    let american = "id,name,amount,day\n1,Zoë Müller,\"1,234.50\",1/31/2024\n2,José,(7.25),2/3/2024\n";
    let with_mark = format!("\u{feff}{CLEAN}");
    let variants: [(&str, Vec<u8>); 17] = [
        ("CRLF", CLEAN.replace('\n', "\r\n").into()),
        ("CR", CLEAN.replace('\n', "\r").into()),
        ("no last line end", CLEAN.trim_end().into()),
        ("tabs", CLEAN.replace(',', "\t").into()),
        ("bars", CLEAN.replace(',', "|").into()),
        ("padded", CLEAN.replace(',', ", ").replace(" José", "\"José\"").into()),
        ("trailing delimiter", CLEAN.replace('\n', ",\n").into()),
        ("empty rows", CLEAN.replace('\n', "\n\n,,,\n").into()),
        ("title", format!("Sales report\n\n{CLEAN}").into()),
        ("padded title", format!("Sales report,,,\nExported,today,,\n,,,\n{CLEAN}").into()),
        ("announced delimiter", format!("sep=^\n{}", CLEAN.replace(',', "^")).into()),
        ("continental", continental.into()),
        ("American", american.into()),
        ("UTF-8 mark", with_mark.clone().into()),
        ("UTF-16LE", with_mark.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", with_mark.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("Latin-1", CLEAN.chars().map(|character| character as u8).collect()),
    ];
    let clean = read(CLEAN, &[]);
    assert_eq!(clean.json[0], r#"{"id":1,"name":"Zoë Müller","amount":1234.50,"day":"2024-01-31"}"#);
    assert_eq!(clean.notes, "");
    for (name, file) in variants {
        let variant = read(file, &[]);
        assert_eq!((&variant.json, variant.failed), (&clean.json, vec![]), "{name}");
    }
}

#[test]
fn each_guess_is_reported_with_the_setting_that_decides() {
    assert_mentions(&read(format!("Report\n{CLEAN}"), &[]).notes, "line 2 is taken as the header");
    assert_mentions(&read(b"a,b\nZo\xeb M\xfcller,x\n", &[]).notes, "`encoding`");
    assert_mentions(&read(CLEAN.replace(',', ", "), &[]).notes, "`trim`");
    assert_mentions(&read("Places,\ncity,country\nOslo,Norway\n", &[]).notes, "gives column 2 no name");
}

#[test]
fn a_bad_record_fails_with_its_line_and_bytes_and_spares_the_others() {
    let result = read(
        b"\xef\xbb\xbfa,b\n1,\"two\nlines\"\n2\n3,\"stray\n4,ok\n5,\0\n6,\xff\n7,x,y\n,\n8,5\" disk\n",
        &[],
    );
    assert_eq!(result.cells, [["1", "two\nlines"], ["4", "ok"], ["8", "5\" disk"]]);
    assert_eq!(result.filtered, 1);
    let expected: [(u64, &[u8], &str); 5] = [
        (4, b"2", "the number of fields is 1, but the header has 2"),
        (5, b"3,\"stray", "is not closed"),
        (7, b"5,\0", "NUL byte"),
        (8, b"6,\xff", "not valid UTF-8"),
        (9, b"7,x,y", "the number of fields is 3"),
    ];
    assert_eq!(result.failed.len(), expected.len());
    for (failed, (line, bytes, reason)) in result.failed.iter().zip(expected) {
        assert_eq!((failed.line, &failed.record[..]), (line, bytes));
        assert_mentions(&failed.reason, reason);
    }
}

#[test]
fn a_first_line_of_numbers_needs_a_setting() {
    assert_mentions(&try_read("1,2\n3,4\n", &[]).unwrap_err(), "set header=false");
    assert_eq!(read("1,2\n", &[("header", "false")]).json, [r#"{"column_1":1,"column_2":2}"#]);
    assert_eq!(read("1,2\n", &[("header", "false"), ("columns", "x,y")]).json, [r#"{"x":1,"y":2}"#]);
}

#[test]
fn empty_and_repeated_names_become_unique() {
    assert_eq!(read("a,A,,a_2,a\n1,2,3,4,5\n", &[]).names, ["a", "A_3", "column_3", "a_2", "a_4"]);
}

#[test]
fn a_single_column_keeps_its_commas() {
    assert_eq!(read("price\n1,5\n2,25\n", &[]).json, [r#"{"price":1.5}"#, r#"{"price":2.25}"#]);
}

#[test]
fn files_without_records_have_no_rows() {
    for file in ["", "\n\n", "a,b", "a,b\n\n"] {
        assert_eq!(read(file, &[]).cells.len(), 0, "{file:?}");
    }
}

#[test]
fn binary_content_is_refused() {
    assert_mentions(&try_read(b"MZ\x03\x04\x14\0\0\0\n", &[]).unwrap_err(), "not CSV text");
}

#[test]
fn wrong_settings_are_refused_by_name() {
    assert_mentions(&try_settings(&[("delimeter", ";")]).unwrap_err(), "no setting \"delimeter\"");
    assert_mentions(&try_settings(&[("delimiter", ";;")]).unwrap_err(), "one ASCII character");
    assert_mentions(&try_settings(&[("delimiter", "\"")]).unwrap_err(), "delimiter and quote");
    assert_mentions(&try_read(CLEAN, &[("type.price", "text")]).unwrap_err(), "type.price names no column");
}

#[test]
fn a_late_byte_of_another_encoding_fails_its_record_until_a_setting_names_it() {
    let file =
        [format!("a,b\n{}", format!("1,{}\n", "x".repeat(1000)).repeat(1100)).as_bytes(), b"2,caf\xe9\n"]
            .concat();
    assert_mentions(&read(&file, &[]).failed[0].reason, "set `encoding`");
    assert_eq!(read(&file, &[("encoding", "latin-1")]).cells[1100], ["2", "café"]);
}
