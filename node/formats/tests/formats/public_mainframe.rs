//! Dumps and copybook files that other people made, against what other programs read in them.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Keys, assert_mentions, public_file, public_text, read};

const DUMPS: [(&str, &str); 5] = [
    ("SMF_MQ1000.dat", "SMF_MQ1000"),
    ("derived/SMF_MQ1000.bdw27998.dat", "SMF_MQ1000"),
    ("TEST115.dat", "TEST115"),
    ("TEST116.dat", "TEST116"),
    ("derived/TEST116.bdw2048.dat", "TEST116"),
];
const MQ_LAYOUTS: [&str; 2] =
    [include_str!("../../layouts/115.toml"), include_str!("../../layouts/116.toml")];

type Row = BTreeMap<String, String>;

fn rows(file: &[u8]) -> Vec<Row> {
    let text = String::from_utf8_lossy(file);
    let mut reader =
        csv::ReaderBuilder::new().flexible(true).trim(csv::Trim::All).from_reader(text.as_bytes());
    let names = reader.headers().unwrap().clone();
    let row = |row: csv::StringRecord| {
        names.iter().zip(&row).map(|(name, cell)| (name.into(), cell.into())).collect()
    };
    reader.records().map(Result::unwrap).map(row).collect()
}

fn dump(name: &str) -> Vec<Value> {
    let result = read(public_file(&format!("smf/{name}")), &[("file", "dump")]);
    assert_eq!(result.failures(), [""; 0], "{name}");
    result.objects()
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Without the zeros that end a fraction.
fn time(date: &str, time: &str) -> String {
    let text = format!("{} {}", date.replace('/', "-"), time.replace(',', "."));
    text.trim_end_matches('0').trim_end_matches('.').trim().to_owned()
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn each_dump_has_the_expected_headers() {
    for (name, answers) in DUMPS {
        let (found, expected) =
            (dump(name), rows(&public_file(&format!("smf/{answers}.expected/records.csv"))));
        assert_eq!(found.len(), expected.len(), "{name}");
        for (record, row) in found.iter().zip(&expected) {
            for key in ["type", "subtype", "system", "subsystem", "length"] {
                assert_eq!(plain(&record[key]), row[key], "{name} {row:?}");
            }
            assert_eq!(record["time"], time(&row["date"], &row["time"]));
        }
        let keys: std::collections::BTreeSet<_> =
            found.iter().map(|record| plain(&record["record_key"])).collect();
        assert_eq!(keys.len(), found.len(), "{name}");
    }
    assert!(dump(DUMPS[0].0) == dump(DUMPS[1].0) && dump(DUMPS[3].0) == dump(DUMPS[4].0));
}

/// Each section's fields that have a heading: name, form and heading.
fn headings() -> BTreeMap<&'static str, Vec<[&'static str; 3]>> {
    let (mut sections, mut section) = (BTreeMap::<_, Vec<_>>::new(), "");
    for line in MQ_LAYOUTS.iter().flat_map(|layout| layout.lines()) {
        match (&line.split('"').collect::<Vec<_>>()[..], line.split_once("], # ")) {
            (["name = ", name, _], _) => section = name,
            ([_, form, _, name, _], Some((_, heading))) => {
                sections.entry(section).or_default().push([*name, *form, heading])
            }
            _ => {}
        }
    }
    sections
}

/// `None` where the formatter prints no such column.
fn formatted(row: &Row, form: &str, heading: &str) -> Option<String> {
    let part = |suffix: &str| row.get(&format!("{heading}{suffix}"));
    Some(match form {
        "duration" => {
            (part("(S)")?.parse::<u64>().ok()? * 1_000_000 + part("(US)")?.parse::<u64>().ok()?).to_string()
        }
        "stck" => time(part(" (DATE)")?, part(" (TIME)")?),
        // It prints a zero byte as a dot.
        "text" => part("")?.trim_matches(['.', ' ']).to_owned(),
        _ => part("")?.clone(),
    })
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn each_section_equals_the_output_of_ibm_s_formatter() {
    let (mut compared, mut differences) = (0, Vec::new());
    for name in ["SMF_MQ1000", "TEST115", "TEST116"] {
        let records = dump(&format!("{name}.dat"));
        for (section, fields) in headings() {
            let found: Vec<&Value> = records
                .iter()
                .filter_map(|record| record["sections"][section].as_array())
                .flatten()
                .collect();
            if found.is_empty() {
                assert_ne!(name, "SMF_MQ1000", "it has every section, and {section} too");
                continue;
            }
            let file = if section == "qwhc" { "QMAC".to_owned() } else { section.to_uppercase() };
            let expected = rows(&public_file(&format!("smf/{name}.expected/mqsmfcsv/SMF-{file}.csv")));
            assert_eq!(found.len(), expected.len(), "{name} {section}");
            for ((found, row), [field, form, heading]) in
                found.iter().zip(&expected).flat_map(|pair| fields.iter().map(move |field| (pair, field)))
            {
                let ours = plain(&found[*field]);
                // For a field that an older release lacks, the formatter prints a stand-in.
                if !(found[*field].is_null() && !["text", "stck"].contains(form) && name != "SMF_MQ1000") {
                    let theirs = formatted(row, form, heading);
                    compared += 1;
                    if theirs.as_ref() != Some(&ours) {
                        differences.push((*field, ours, theirs));
                    }
                }
            }
        }
    }
    // The formatter prints -1 for a minimum that was never set, and drops the sign bit of a negative amount.
    differences.retain(|(field, ours, theirs)| match (*field, theirs.as_deref()) {
        ("getminms" | "putminms", Some("-1")) => ours != "268435455",
        ("qsrsaval64", Some(theirs)) => ours.parse::<i64>().map(|ours| ours & i64::MAX) != theirs.parse(),
        _ => true,
    });
    assert!(differences.is_empty(), "{differences:?}");
    println!("{compared} values were compared");
    assert!(compared > 70_000, "only {compared} values were compared");
}

/// Cobrix reads the upper control characters as spaces, and swaps CR and LF.
fn is_control(character: char) -> bool {
    matches!(character, '\0' | '\r' | '\n' | '\u{80}'..='\u{9f}')
}

/// The elementary values by name, each in the JSON that was printed, so that no digit is lost.
fn leaves(json: &str, path: &str, found: &mut BTreeMap<String, String>) {
    if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json) {
        let stem = &path[..path.rfind(']').map_or(0, |end| end + 1)];
        members.iter().for_each(|(name, value)| leaves(value.get(), &format!("{stem}{name}"), found));
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        items
            .iter()
            .enumerate()
            .for_each(|(index, item)| leaves(item.get(), &format!("{path}[{index}]"), found));
    } else if !["File_Id", "Record_", "Seg_Id"].iter().any(|added| path.starts_with(added)) {
        let text = serde_json::from_str::<String>(json).map(|text| text.replace(is_control, " "));
        let float = || json.parse::<f64>().ok().filter(|_| json.contains('E')).map(|real| real.to_string());
        let number = if json.contains('.') { json.trim_end_matches('0').trim_end_matches('.') } else { json };
        let value = text.ok().or_else(float).unwrap_or(number.to_owned());
        found.extend((!value.is_empty() && json != "null").then(|| (path.to_owned(), value)));
    }
}

fn read_case(case: &str, keys: Keys) -> crate::Read {
    let copybook = public_text(&format!("copybook/{case}/copybook.cpy"));
    read(
        public_file(&format!("copybook/{case}/data.bin")),
        &[&[("copybook_text", copybook.as_str())], keys].concat(),
    )
}

/// The names and values that only one side has.
fn differences(case: &str, answers: &str, keys: Keys, records: usize) -> Vec<String> {
    let mut result = read_case(case, keys);
    assert_eq!((result.failures(), result.json.len()), (Vec::new(), records), "{case}");
    if case == "numeric_types" {
        result.json.sort_by_key(|line| line[6..line.find(',').unwrap()].parse::<u32>().unwrap());
    }
    let mut differences = Vec::new();
    for (ours, theirs) in
        result.json.iter().zip(public_text(&format!("copybook/{case}/{answers}")).split_terminator('\n'))
    {
        let (mut found, mut expected) = (BTreeMap::new(), BTreeMap::new());
        leaves(ours, "", &mut found);
        leaves(theirs, "", &mut expected);
        // Unless it is given a code page, Cobrix reads all but ASCII's visible characters as spaces.
        if keys.iter().all(|(key, _)| *key != "encoding") {
            found.retain(|_, value| {
                *value = value.replace(|it: char| !it.is_ascii_graphic(), " ").trim().to_owned();
                !value.is_empty()
            });
        }
        assert!(!expected.is_empty());
        let only = |side: &Row, other: &Row, mark: char| {
            let own = side.iter().filter(|(name, value)| other.get(*name) != Some(value));
            own.map(|(name, value)| format!("{mark}{name}={value:?}")).collect::<Vec<_>>()
        };
        differences.extend([only(&found, &expected, '+'), only(&expected, &found, '-')].concat());
    }
    differences
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn copybook_files_give_the_values_that_cobrix_reads() {
    let none = [""; 0];
    assert_eq!(differences("nested_odo", "expected_test21.txt", &[], 5), none);
    assert_eq!(differences("numeric_types", "expected_test6.txt", &[("float", "ieee")], 67), none);
    for page in ["cp037", "cp273", "cp500", "cp1140", "cp1141", "cp1148"] {
        let answers = format!("expected_test9_{}.txt", page.replace("037", "037_ext"));
        assert_eq!(
            differences("code_pages", &answers, &[("encoding", page), ("trim", "false")], 1000),
            none,
            "{page}"
        );
    }
    // Cobrix makes 0.00 of a blank decimal, and nothing of other blank numbers.
    let found = differences("display_numbers", "expected_test19.txt", &[("bad_numbers", "null")], 7);
    assert_eq!(found, ["-WS_AMOUNT_FRACTION=\"0\""]);
    assert_mentions(
        &read_case("display_numbers", &[]).failures().concat(),
        "7: WS_DATE_NUM at byte 1 holds X'C1C2C3",
    );

    assert_eq!(differences("occurs_comp3", "expected_test1.txt", &[], 10), none);
    // This field views text as a number, which Cobrix leaves out where it overflows a signed integer.
    let mut found = differences("rdw_multisegment", "expected_test5b.txt", &[], 1000);
    let overflows = |number: &str| number.trim_matches('"').parse::<i32>().is_err();
    found.retain(|it| !it.strip_prefix("+TAXPAYER_NUM=").is_some_and(overflows));
    assert_eq!(found, none);
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn segments_are_told_apart_by_their_field() {
    let keys = [("select", "SEGMENT-ID"), ("when.C", "STATIC-DETAILS"), ("when.P", "CONTACTS")];
    let records = read_case("rdw_multisegment", &keys).objects();
    assert_eq!(records.len(), 1000);
    for (record, line) in
        records.iter().zip(public_text("copybook/rdw_multisegment/expected_test5b.txt").lines())
    {
        let expected: Value = serde_json::from_str(line).unwrap();
        let (group, own, other) = match expected["SEGMENT_ID"].as_str() {
            Some("C") => ("STATIC_DETAILS", "COMPANY_NAME", "CONTACT_PERSON"),
            _ => ("CONTACTS", "CONTACT_PERSON", "COMPANY_NAME"),
        };
        assert_eq!((&record[own], record.get(other)), (&expected[group][own], None));
    }
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn variable_records_give_the_values_that_aws_s_utilities_read() {
    let (records, expected) =
        (read_case("vb_odo", &[]).objects(), public_text("copybook/vb_odo/expected_COBVBFM2.ASCII.txt"));
    assert_eq!((records.len(), expected.lines().count()), (20, 20));
    for (record, line) in records.iter().zip(expected.lines()) {
        let padded = |value: &Value, width: usize| format!("{:0>width$}", plain(value));
        let mut cells = vec![
            plain(&record["OUTK_TYPE"]),
            padded(&record["OUTK_SEQT"], 2),
            padded(&record["OUT_REC_CNT"], 3),
        ];
        for item in record["OUT_REC"].as_array().unwrap() {
            cells.extend([padded(&item["OUT_REC_NO"], 9), plain(&item["OUT_NAME"])]);
        }
        assert_eq!(cells.join("|"), line.trim_end_matches('|'));
    }
}
