//! JSON.

use quayside_formats::RECORD_BYTES_MAX;

use crate::{Keys, assert_mentions, read, read_until_fault, try_read};

const GUESSED: Keys = &[("file", "feed")];

#[test]
fn lines_arrays_and_indented_values_give_the_same_records() {
    let (one, two) = (r#"{"id":1,"who":{"name":"Zoë"},"tags":["a b",2]}"#, r#"{"ID":2.50,"new":true}"#);
    let indented =
        "{\n \"id\": 1,\n \"who\": {\"name\": \"Zo\\u00eb\"},\n \"tags\": [\n  \"a b\",\n  2\n ]\n}";
    let expected = [
        r#"{"id":1,"who_name":"Zoë","tags":["a b",2],"new":null}"#,
        r#"{"id":2.50,"who_name":null,"tags":null,"new":true}"#,
    ];
    for file in
        [format!("{one}\r\n\r\n{two}"), format!("\u{feff}[{indented},\n{two}]"), format!("{indented}{two}")]
    {
        assert_eq!(read(&file, GUESSED).json, expected, "{file}");
    }
    let wrapped = format!(r#"{{"count":[2],"page":{{"items":[{one},{two}]}},"next":null}}"#);
    assert_eq!(read(&wrapped, &[("file", "a.json"), ("element", "page/items")]).json, expected);
    assert_mentions(
        &try_read(&wrapped, &[("file", "a.json"), ("element", "items")]).unwrap_err(),
        "no array \"items\"",
    );
}

#[test]
fn strings_stay_text_and_numbers_keep_every_digit() {
    let file =
        r#"{"zip":"10115","ok":"true","big":12345678901234567890.123,"e":1e3,"day":"2024-01-31","p":"$5"}"#;
    assert_eq!(read(file, GUESSED).json, [file.replace("1e3", "1000")]);
    let declared = read(format!("{file}\n{{\"zip\":\"x\"}}"), &[("file", "a.json"), ("type.zip", "integer")]);
    assert_mentions(&declared.json[0], r#"{"zip":10115,"#);
    assert_eq!(declared.failures(), [r#"2: column "zip": "x" is not a number"#]);
}

#[test]
fn a_key_that_first_comes_after_the_head_gets_a_column() {
    let file = "{\"a\":1}\n".repeat(140_000) + "{\"late\":\"007\"}\n";
    let json = read(file, GUESSED).json;
    assert_eq!([&json[0], &json[140_000]], [r#"{"a":1,"late":null}"#, r#"{"a":null,"late":"007"}"#]);
}

#[test]
fn a_bad_line_fails_alone() {
    let deep = format!("{}1{}", "{\"a\":".repeat(65), "}".repeat(65));
    let wide: Vec<String> = (0..1001).map(|key| format!("\"k{key}\":1")).collect();
    let bad = [
        "{\"a\":\"open}",
        "{\"a\":1,\"A\":2}",
        "{\"a\":\"\\u0000\"}",
        &deep,
        &format!("{{{}}}", wide.join(",")),
    ];
    let result = read(format!("{{\"a\":1}}\n{}\n{{}}\n{{\"a\":2}}", bad.join("\n")), GUESSED);
    assert_eq!(
        (&result.json[..], result.filtered),
        (&[r#"{"a":1}"#.to_owned(), r#"{"a":2}"#.to_owned()][..], 1)
    );
    let reasons =
        ["2: it is not JSON", "3: two of its fields", "NUL", "more than 64 deep", "limit of 1000 columns"];
    assert_eq!(result.failed.len(), reasons.len());
    result.failures().iter().zip(reasons).for_each(|(failure, reason)| assert_mentions(failure, reason));
    assert_eq!(result.failed[0].record, bad[0]);
}

#[test]
fn a_broken_array_stops_at_its_line_after_the_records_before_it() {
    let result = read_until_fault(b"[{\"a\":1},\n{\"a\":\n\"open},\n{\"a\":3}]", GUESSED).unwrap();
    assert_eq!(result.json, [r#"{"a":1}"#]);
    assert_mentions(&result.fault.unwrap(), "line 3: it is not JSON");
    assert_mentions(&try_read("[{\"a\":1}", GUESSED).unwrap_err(), "ends inside an array");
    let endless = format!("[{{\"a\":\"{}", "x".repeat(RECORD_BYTES_MAX + 1));
    assert_mentions(
        &try_read(endless, GUESSED).unwrap_err(),
        "longer than 16 MiB; look for an unclosed quote",
    );
}
