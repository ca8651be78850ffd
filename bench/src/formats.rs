//! Bytes to typed records on one core, beside the `csv` crate's bare loop over the same rows as CSV.
//!
//! Each figure covers cutting, parsing, and reading every cell as a value of its column's type, as a sink does.
//! The clock is the thread's own CPU time, and the files are in memory.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::io::Cursor;
use std::path::Path;

use anyhow::ensure;
use bytes::Bytes;
use quayside_formats::{Cutter, JsonLines, Kind, LookupData, Occasion, Records, Settings, Unpacked};
use rustix::time::{ClockId, clock_gettime};

use crate::sample::Sample;

const FILE_BYTES: usize = 64 << 20;
const ROWS: u64 = 400_000;
/// The first columns of the sample, with one of each kind of number.
const COPYBOOK: &str = "
    01 NAVAID.
       05 ID        PIC 9(9) COMP.
       05 FILENAME  PIC X(30).
       05 IDENT     PIC X(5).
       05 NAME      PIC X(24).
       05 KIND      PIC X(7).
       05 FREQUENCY PIC 9(6).
       05 LATITUDE  PIC S9(3)V9(8) COMP-3.
       05 LONGITUDE PIC S9(3)V9(8) COMP-3.
       05 ELEVATION PIC S9(5) COMP-3.
       05 COUNTRY   PIC XX.";
/// Ten checks, of which three are ranges with two ends and two are patterns, and a lookup.
const RULES: &str = r#"
    lookup.countries = { file = "/countries.csv", key = "code" }
    [[rule]]
    name = "navaids"
    [rule.fields]
    id = { type = "integer" }
    filename = { required = true }
    ident = { pattern = "[[:print:]]{1,8}" }
    name = { required = true }
    type = { one_of = ["NDB", "NDB-DME", "VOR", "VOR-DME", "VORTAC", "TACAN", "DME"] }
    latitude_deg = { type = "decimal", min = -90, max = 90 }
    longitude_deg = { type = "decimal", min = -180, max = 180 }
    elevation_ft = { type = "integer", min = -2000, max = 30000 }
    iso_country = { pattern = "[A-Z]{2}" }
    power = { one_of = ["LOW", "MEDIUM", "HIGH", "UNKNOWN"] }
    country = { lookup = "countries.name", by = "iso_country" }"#;
/// The same, and a field that an expression computes.
const COMPUTED: &str = r#"
    elevation_m = { type = "decimal", compute = "elevation_ft == null ? null : round(elevation_ft * 0.3048, 1)" }"#;

struct Case {
    name: &'static str,
    file: Bytes,
    keys: Vec<(&'static str, String)>,
    /// In MB/s, and 0 for none.
    target: u32,
}

impl Case {
    fn new(name: &'static str, file: impl Into<Bytes>, target: u32) -> Case {
        Case { name, file: file.into(), keys: Vec::new(), target }
    }

    fn for_each_batch(&self, mut visit: impl FnMut(&Records) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let keys: BTreeMap<_, _> =
            self.keys.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
        let settings = Settings::new("", &keys).map_err(anyhow::Error::msg)?;
        let mut cutter = Cutter::open(Cursor::new(self.file.clone()), "sample", &settings, None)?;
        let lookups = [countries().map_err(anyhow::Error::msg)?];
        while let Some(batch) = cutter.cut(0, false)?.batch {
            let unpacked = Unpacked::new(&batch)?;
            let mut records = unpacked.records()?;
            if let Some(rules) = settings.rules() {
                rules.apply(&mut records, &Occasion { lookups: &lookups, ..Occasion::default() });
            }
            visit(&records)?;
        }
        Ok(())
    }

    fn read_values(&self) -> anyhow::Result<()> {
        let (mut scratch, mut count) = (String::new(), 0);
        self.for_each_batch(|records| {
            ensure!(records.failed.is_empty(), "{}: {}", self.name, records.failed[0].reason);
            count += records.count();
            for rows in &records.tables {
                // Numbers stay exact, as for PostgreSQL.
                let kinds: Vec<Kind> =
                    rows.columns.iter().map(|column| column.kind.without_doubles()).collect();
                for row in 0..rows.count() {
                    for ((cell, column), &kind) in rows.row(row).zip(&rows.columns).zip(&kinds) {
                        match column.plain_value(cell, kind) {
                            Some(value) => _ = black_box(&value),
                            None => _ = black_box(&column.value(cell, kind, &mut scratch)),
                        }
                    }
                }
            }
            Ok(())
        })?;
        ensure!(count > 0, "{} gave no record", self.name);
        Ok(())
    }
}

fn countries() -> Result<LookupData, String> {
    let mut data = LookupData::default();
    for code in ('A'..='Z').flat_map(|first| ('A'..='Z').map(move |second| format!("{first}{second}"))) {
        data.add(&[code.clone(), format!("Country {code}")])?;
    }
    Ok(data)
}

pub fn run(public_data: Option<&Path>, runs: u32) -> anyhow::Result<()> {
    let (sample, folder) = (Sample::new(public_data)?, tempfile::tempdir()?);
    let path = folder.path().join("sample.csv");
    sample.write(&path, ROWS)?;
    let csv = Case::new("CSV", std::fs::read(path)?, 250);
    let (lines, records) = (as_json(&csv)?, as_copybook_records(&csv)?);
    let array = format!("[{}]", str::from_utf8(&lines)?.trim_end().replace('\n', ",\n"));
    let with_copybook =
        |text: &str, case: Case| Case { keys: vec![("copybook_text", text.to_owned())], ..case };
    let with_rules = |name, text: String| Case {
        keys: vec![("rules_text", text)],
        ..Case::new(name, csv.file.clone(), 0)
    };
    let ruled = with_rules("CSV, ten checks and a lookup", RULES.to_owned());
    let computed = with_rules("CSV, those and an expression", RULES.to_owned() + COMPUTED);
    let mut cases = vec![
        csv,
        ruled,
        computed,
        Case::new("JSON lines", lines, 150),
        Case::new("JSON array", array, 150),
        with_copybook(COPYBOOK, Case::new("copybook", records, 150)),
    ];
    if let Some(folder) = public_data {
        let repeated =
            |name: &str| std::fs::read(folder.join(name)).map(|file| file.repeat(FILE_BYTES / file.len()));
        let copybook = std::fs::read_to_string(folder.join("copybook/numeric_types/copybook.cpy"))?;
        let numbers = Case::new("copybook, all numbers", repeated("copybook/numeric_types/data.bin")?, 150);
        let mut numbers = with_copybook(&copybook, numbers);
        numbers.keys.push(("float", "ieee".to_owned()));
        cases.extend([numbers, Case::new("SMF", repeated("smf/SMF_MQ1000.dat")?, 400)]);
    }

    // They take turns, so that a change in the machine's speed meets them all.
    let (mut bare, mut best) = (0.0_f64, vec![0.0_f64; cases.len()]);
    for _ in 0..runs {
        bare = bare.max(rate(&cases[0].file, || bare_loop(&cases[0].file))?);
        for (case, best) in cases.iter().zip(&mut best) {
            *best = best.max(rate(&case.file, || case.read_values())?);
        }
    }
    println!("\nBytes to typed records on one core, {}, best of {runs}\n", sample.origin);
    println!("| Format | MB/s | Target | Of the bare loop |\n|---|---|---|---|");
    println!("| the `csv` crate's `ByteRecord` loop | {bare:.0} | | 1.00 |");
    for (case, best) in cases.iter().zip(&best) {
        let target = if case.target == 0 { String::new() } else { case.target.to_string() };
        println!("| {} | {best:.0} | {target} | {:.2} |", case.name, best / bare);
    }
    println!(
        "\nTen checks and a lookup take {:.2} times as long as no rules. The target is at most 2.",
        best[0] / best[1]
    );
    if public_data.is_none() {
        println!("\nSMF needs a real dump; give --public-data.");
    }
    Ok(())
}

/// In MB for each second of this thread's CPU time.
fn rate(file: &[u8], work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let now = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    let start = now();
    work()?;
    Ok(file.len() as f64 / 1e6 / (now() - start))
}

fn bare_loop(file: &[u8]) -> anyhow::Result<()> {
    let (mut reader, mut record) = (csv::Reader::from_reader(file), csv::ByteRecord::new());
    while reader.read_byte_record(&mut record)? {
        black_box(&record);
    }
    Ok(())
}

fn as_json(csv: &Case) -> anyhow::Result<Vec<u8>> {
    let (mut json, mut lines) = (JsonLines::default(), Vec::new());
    csv.for_each_batch(|records| {
        json.observe(records);
        ensure!(json.print(records, &mut lines).is_some(), "a column was not observed");
        Ok(())
    })?;
    Ok(lines)
}

/// By [`COPYBOOK`], in EBCDIC capitals.
fn as_copybook_records(csv: &Case) -> anyhow::Result<Vec<u8>> {
    let text = |cell: &str, width: usize| -> Vec<u8> {
        let ebcdic = |byte: u8| match byte.to_ascii_uppercase() {
            digit @ b'0'..=b'9' => digit | 0xf0,
            letter @ b'A'..=b'I' => letter + 0x80,
            letter @ b'J'..=b'R' => letter + 0x87,
            letter @ b'S'..=b'Z' => letter + 0x8f,
            _ => 0x40,
        };
        format!("{cell:width$}").bytes().take(width).map(ebcdic).collect()
    };
    let packed = |cell: &str, scale: i32, bytes: usize| {
        let value = (cell.parse().unwrap_or(0.0) * 10_f64.powi(scale)) as i64;
        let nibbles = format!("{}{}", value.unsigned_abs(), if value < 0 { 'd' } else { 'c' });
        u64::from_str_radix(&nibbles, 16).map(|packed| packed.to_be_bytes()[8 - bytes..].to_vec())
    };
    let mut file = Vec::new();
    for row in csv::Reader::from_reader(&csv.file[..]).records() {
        let row = row?;
        file.extend(row[0].parse::<u32>()?.to_be_bytes());
        [(1, 30), (2, 5), (3, 24), (4, 7)]
            .iter()
            .for_each(|&(index, width)| file.extend(text(&row[index], width)));
        file.extend(text(&format!("{:06}", row[5].parse::<u32>().unwrap_or(0)), 6));
        file.extend(
            [packed(&row[6], 8, 6)?, packed(&row[7], 8, 6)?, packed(&row[8], 0, 3)?, text(&row[9], 2)]
                .concat(),
        );
    }
    Ok(file)
}
