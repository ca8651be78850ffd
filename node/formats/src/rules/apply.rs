//! Gives each record of a batch to its rule.

use std::collections::BTreeMap;

use super::Ruleset;
use super::file::{Others, Stray};
use super::lookup::LookupData;
use super::row::{Maker, Names};
use crate::column::fold_name;
use crate::records::{Records, Rows, Verdict, excerpt, name_cell};

/// What rules need to know beside the records.
#[derive(Default)]
pub struct Occasion<'a> {
    /// Only a stream has runs.
    pub run: Option<u64>,
    pub file: &'a str,
    pub unix_micros: i64,
    /// One for each of the ruleset's, unless there are no records.
    pub lookups: &'a [LookupData],
}

impl Ruleset {
    /// Turns a file's header into that of the rules' tables, unless it lacks a column that a rule needs.
    pub fn admit(&self, header: &mut Records) -> Result<(), String> {
        let tables = || header.tables.iter().filter(|rows| !rows.are_parts && !rows.columns.is_empty());
        let makers: Vec<_> = tables().map(|source| self.bind(source, &Occasion::default())).collect();
        for (index, rule) in self.rules.iter().enumerate().filter(|_| !makers.is_empty()) {
            let bound = || makers.iter().map(|makers| &makers[index]);
            if bound().any(|maker| maker.conditions.is_some() && maker.missing.is_none()) {
                continue;
            }
            let listed = |names: Vec<&str>| excerpt(&names.join(", "), 250).into_owned();
            let is_variant = |rows: &&Rows| {
                rule.variant.as_ref().is_none_or(|it| fold_name(it) == fold_name(&rows.suffix))
            };
            let found = tables().zip(bound()).find(|(rows, _)| is_variant(rows));
            return Err(match found.and_then(|(rows, maker)| Some((rows, maker.missing?))) {
                Some((rows, column)) => format!(
                    "the file lacks the column {column:?}, which the rule {:?} needs; it has: {}",
                    rule.name,
                    listed(rows.columns.iter().map(|column| &*column.name).collect())
                ),
                None => format!(
                    "the rule {:?} is for a variant that the format lacks; it has: {}",
                    rule.name,
                    listed(tables().map(|rows| &*rows.suffix).collect())
                ),
            });
        }
        self.apply(header, &Occasion::default());
        Ok(())
    }

    /// Puts the rules' tables in the place of the format's. Tables of parts stay, for the records that do.
    pub fn apply(&self, records: &mut Records, occasion: &Occasion) {
        let (parts, sources): (Vec<_>, Vec<_>) =
            std::mem::take(&mut records.tables).into_iter().partition(|rows| rows.are_parts);
        let mut removed = BTreeMap::new();
        for source in &sources {
            let mut makers = self.bind(source, occasion);
            for row in 0..source.count() {
                let record = source.record_of(row);
                let place = &records.places[record];
                let mut matching = makers.iter_mut().filter(|maker| maker.matches(source, row));
                let verdict = match (matching.next(), matching.next()) {
                    (Some(maker), None) => maker
                        .make(source, row, (place.line, place.bytes.len()), occasion)
                        .map_err(|reason| format!("rule {}: {reason}", maker.rule.name)),
                    (Some(one), Some(other)) => {
                        records.ambiguous += 1;
                        self.ambiguous.judge(|| {
                            format!("it matches both the rules {} and {}", one.rule.name, other.rule.name)
                        })
                    }
                    (None, _) => {
                        records.unmatched += 1;
                        self.unmatched.judge(|| explain_unmatched(&makers, source, row))
                    }
                };
                if !matches!(verdict, Ok(Verdict::Kept)) {
                    removed.insert(record, verdict.err());
                }
            }
            records.tables.extend(makers.into_iter().map(|Maker { rule, mut rows, .. }| {
                rows.rule = rule.name.clone();
                // A rule that names all its columns cannot lose one to a renaming in the file.
                rows.spared = if rule.others == Others::Drop {
                    vec!["*".to_owned()]
                } else {
                    self.columns_beside(rule)
                };
                rows.drop_empty_columns();
                rows
            }));
        }
        // Only the parts still have rows of those records.
        let made = std::mem::replace(&mut records.tables, parts);
        records.remove(&removed);
        records.tables.splice(0..0, made);
        records.failed.sort_by_key(|failure| failure.line);
    }

    fn bind<'r, 'a>(&'r self, source: &Rows<'a>, occasion: &Occasion) -> Vec<Maker<'r, 'a>> {
        let names: Names = source.columns.iter().map(|column| fold_name(&column.name)).zip(0..).collect();
        self.rules
            .iter()
            .map(|rule| Maker::new(rule, source, &names, source.count() / self.rules.len(), occasion))
            .collect()
    }
}

impl Stray {
    fn judge(self, reason: impl FnOnce() -> String) -> Result<Verdict, String> {
        if self == Stray::Ignore { Ok(Verdict::Filtered) } else { Err(reason()) }
    }
}

/// With the first cell that the rules look at, which as a rule is the record's type.
fn explain_unmatched(makers: &[Maker], source: &Rows, row: usize) -> String {
    let first =
        makers.iter().find_map(|maker| maker.rule.conditions.first().zip(maker.conditions.as_ref()?.first()));
    let Some(((name, _), (column, _))) = first else { return "it matches no rule".to_owned() };
    format!(
        "it matches no rule; {}",
        name_cell(name, column.map_or("", |column| source.cells.get(row, column)))
    )
}
