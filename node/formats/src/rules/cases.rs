//! The test cases in a rule file.

use std::collections::BTreeMap;
use std::io::Cursor;

use super::field::plain_text;
use super::file::{CaseKeys, Flaw, Reading, flaw};
use super::rule::Rule;
use super::{LookupData, Occasion, Ruleset};
use crate::column::{Kind, fold_name};
use crate::number::{DecimalMark, read_plain};
use crate::{Cutter, Settings, Unpacked};

/// Cells in plain spelling, by folded column name.
type Row = BTreeMap<String, String>;

#[derive(Debug)]
pub struct Case {
    pub name: String,
    input: String,
    file: String,
    /// If set, the input is read in this format and with none of the stream's settings.
    format: Option<String>,
    expected: Results,
}

#[derive(Debug, Default)]
struct Results {
    /// By rule.
    rows: BTreeMap<String, Vec<Row>>,
    failed: Vec<String>,
    filtered: u64,
}

impl Case {
    pub(super) fn new(keys: &CaseKeys, reading: &Reading, rules: &[Rule]) -> Result<Case, Flaw> {
        let mut expected =
            Results { failed: keys.failed.clone(), filtered: keys.filtered, ..Results::default() };
        for (rule, rows) in &keys.rows {
            if !rules.iter().any(|known| known.name == *rule.get_ref()) {
                return Err(flaw(rule, format!("there is no rule {:?}", rule.get_ref())));
            }
            let row = |row: &BTreeMap<String, _>| {
                row.iter().map(|(column, value)| Ok((fold_name(column), reading.scalar(value)?))).collect()
            };
            expected.rows.insert(rule.get_ref().clone(), rows.iter().map(row).collect::<Result<_, Flaw>>()?);
        }
        let file = keys.file.clone().unwrap_or_else(|| "test".to_owned());
        Ok(Case {
            name: keys.name.clone(),
            input: keys.input.clone(),
            file,
            format: keys.format.clone(),
            expected,
        })
    }

    /// Returns the first difference from what it expects.
    pub fn run(&self, ruleset: &Ruleset, settings: &Settings, lookups: &[LookupData]) -> Result<(), String> {
        let (found, expected) = (self.results(ruleset, settings, lookups)?, &self.expected);
        let has_reasons =
            found.failed.iter().zip(&expected.failed).all(|(reason, part)| reason.contains(part));
        if found.failed.len() != expected.failed.len() || !has_reasons {
            return Err(format!("the failures are {:?}, not {:?}", found.failed, expected.failed));
        }
        if found.filtered != expected.filtered {
            return Err(format!("{} records are filtered, not {}", found.filtered, expected.filtered));
        }
        for Rule { name, fields, .. } in &ruleset.rules {
            let [rows, wanted] =
                [&found, expected].map(|it| it.rows.get(name).map_or(&[][..], Vec::as_slice));
            if rows.len() != wanted.len() {
                return Err(format!("the rule {name} makes {} rows, not {}", rows.len(), wanted.len()));
            }
            for ((row, wanted), number) in rows.iter().zip(wanted).zip(1..) {
                for (column, value) in wanted {
                    let field = fields.iter().find(|field| fold_name(&field.name) == *column);
                    let is_text =
                        field.and_then(|it| it.typed.as_ref()).is_some_and(|it| it.kind == Kind::Text);
                    match row.get(column) {
                        Some(cell) if cell == value || (!is_text && is_same_number(cell, value)) => {}
                        Some(cell) => {
                            return Err(format!(
                                "row {number} of {name} has {column} = {cell:?}, not {value:?}"
                            ));
                        }
                        None => return Err(format!("row {number} of {name} has no column {column:?}")),
                    }
                }
            }
        }
        Ok(())
    }

    fn results(
        &self,
        ruleset: &Ruleset,
        settings: &Settings,
        lookups: &[LookupData],
    ) -> Result<Results, String> {
        let own = self.format.as_ref().map(|format| Settings::new(format, &BTreeMap::new())).transpose()?;
        let (input, settings) =
            (Cursor::new(self.input.clone().into_bytes()), own.as_ref().unwrap_or(settings));
        let mut cutter =
            Cutter::open(input, &self.file, settings, None).map_err(|error| error.to_string())?;
        let (occasion, mut found) =
            (Occasion { run: Some(1), file: &self.file, unix_micros: 0, lookups }, Results::default());
        while let Some(batch) = cutter.cut(0, false).map_err(|error| error.to_string())?.batch {
            let unpacked = Unpacked::new(&batch).map_err(|error| error.to_string())?;
            let mut records = unpacked.records().map_err(|error| error.to_string())?;
            ruleset.apply(&mut records, &occasion);
            found.filtered += records.filtered;
            found.failed.extend(records.failed.iter().map(|failure| failure.reason.clone()));
            for rows in records.tables.iter().filter(|rows| !rows.are_parts) {
                let row = |row| {
                    let cells = rows.columns.iter().zip(rows.row(row));
                    cells.map(|(column, cell)| (fold_name(&column.name), plain_text(column, cell))).collect()
                };
                found.rows.entry(rows.rule.clone()).or_default().extend((0..rows.count()).map(row));
            }
        }
        Ok(found)
    }
}

fn is_same_number(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|text| read_plain(text, DecimalMark::Point));
    one.zip(other).is_some_and(|(one, other)| one.compare(other).is_eq())
}
