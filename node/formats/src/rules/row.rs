//! A rule, bound to the columns of one batch, makes its rows.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use jiff::Timestamp;

use super::apply::Occasion;
use super::field::{Field, Origin, refuse};
use super::file::{Lineage, Others};
use super::rule::{Condition, Rule, Step};
use crate::column::{Column, Kind, fold_name};
use crate::moment::write_utc;
use crate::records::{Rows, Verdict, name_cell};

/// A row's new text may be this much, and four times its record. So a batch's rows are bounded as it is.
const GROWTH_BYTES_MAX: usize = 16 << 10;

/// Of one of the batch's tables: its columns, by folded name.
pub(super) type Names = BTreeMap<String, usize>;

pub(super) struct Maker<'r, 'a> {
    pub rule: &'r Rule,
    /// A column that the rule needs, and that the file should have but has not.
    pub missing: Option<&'r str>,
    /// With the file's column. `None` if the rule takes no records of this table.
    pub conditions: Option<Vec<(Option<usize>, &'r Condition)>>,
    /// One for each field.
    fields: Vec<BoundField>,
    /// The cells that pass unchanged: from a column of the file to a slot.
    copies: Vec<(usize, usize)>,
    /// For each slot: the file's column that it starts out as. Most cells need no more than that.
    template: Vec<Option<usize>>,
    /// Whether that worked for the row being made.
    is_prefilled: bool,
    pub rows: Rows<'a>,
    made: String,
    scratch: String,
}

struct BoundField {
    source: Option<usize>,
    /// Its place in a row. Those of the fields that are not stored come after the columns.
    slot: usize,
    /// How its cells are spelled when they come.
    column: Column,
    /// Its cell, if that is the same for the whole batch.
    constant: String,
}

impl<'r, 'a> Maker<'r, 'a> {
    pub fn new(
        rule: &'r Rule,
        source: &Rows<'a>,
        names: &Names,
        rows_expected: usize,
        occasion: &Occasion,
    ) -> Maker<'r, 'a> {
        let mut missing = None;
        let mut find = |name: &'r str, optional: bool| {
            let index = names.get(&fold_name(name)).copied();
            missing =
                missing.or((index.is_none() && !optional && source.sparse_after.is_none()).then_some(name));
            index
        };
        let conditions: Vec<_> = rule.conditions.iter().map(|(name, it)| (find(name, false), it)).collect();
        let mut fields = Vec::new();
        for field in &rule.fields {
            let (index, constant) = match &field.origin {
                Origin::Record { name, optional } => (find(name, *optional), String::new()),
                origin => (None, constant(origin, occasion)),
            };
            let column = match (index.map(|index| source.columns[index].clone()), &field.typed) {
                (Some(column), typed) => Column { declared: column.declared || typed.is_some(), ..column },
                (None, Some(typed)) => typed.clone(),
                (None, None) => Column { kind: Kind::Empty, ..Column::text(field.name.clone()) },
            };
            fields.push(BoundField { source: index, slot: 0, column, constant });
        }

        // A record's key ties its sections to it, so it stays, and stays first.
        let mut columns: Vec<Column> = source.columns[..usize::from(source.keyed)].to_vec();
        let mut copies: Vec<_> = (0..columns.len()).map(|index| (index, index)).collect();
        let is_stored = |field: &Field| {
            field.stored && !(source.keyed && fold_name(&field.name) == source.columns[0].name)
        };
        for (field, bound) in rule.fields.iter().zip(&mut fields).filter(|(field, _)| is_stored(field)) {
            bound.slot = columns.len();
            let inherited = || Column { name: field.name.clone(), ..bound.column.clone() };
            columns.push(field.typed.clone().unwrap_or_else(inherited));
        }
        let own_columns = columns.len();
        let taken: BTreeSet<String> = columns.iter().map(|column| fold_name(&column.name)).collect();
        let used: BTreeSet<usize> = fields.iter().filter_map(|field| field.source).collect();
        for (index, column) in source.columns.iter().enumerate().filter(|_| rule.others == Others::Keep) {
            if !used.contains(&index) && !taken.contains(&fold_name(&column.name)) {
                copies.push((index, columns.len()));
                columns.push(column.clone());
            }
        }
        let mut slots = columns.len();
        for (_, bound) in rule.fields.iter().zip(&mut fields).filter(|(field, _)| !is_stored(field)) {
            (bound.slot, slots) = (slots, slots + 1);
        }

        let mut template = vec![None; slots.max(1)];
        copies.iter().for_each(|&(from, slot)| template[slot] = Some(from));
        fields.iter().for_each(|field| template[field.slot] = field.source);

        let in_head =
            |known| copies.iter().filter(|&&(from, slot)| from < known && slot >= own_columns).count();
        let rows = Rows {
            table: rule.table.clone(),
            keyed: source.keyed,
            unique: rule
                .key
                .iter()
                .map(|&field| Some(fields[field].slot).filter(|&slot| slot < own_columns).unwrap_or(0))
                .collect(),
            own_columns,
            sparse_after: source.sparse_after.map(|known| own_columns + in_head(known)),
            cells: source.cells.beside(template.len(), rows_expected),
            ..Rows::new(if rule.table.is_some() { "" } else { &source.suffix }, columns)
        };
        let is_for_table =
            rule.variant.as_ref().is_none_or(|name| fold_name(name) == fold_name(&source.suffix));
        let can_match =
            source.sparse_after.is_some() || conditions.iter().all(|(column, _)| column.is_some());
        let (conditions, missing) = ((is_for_table && can_match).then_some(conditions), missing);
        Maker {
            rule,
            missing,
            conditions,
            fields,
            copies,
            template,
            is_prefilled: false,
            rows,
            made: String::new(),
            scratch: String::new(),
        }
    }

    #[inline]
    pub fn matches(&self, source: &Rows, row: usize) -> bool {
        let holds = |&(column, condition): &(Option<usize>, &Condition)| {
            condition.holds(column.map_or("", |column| source.cells.get(row, column).trim()))
        };
        self.conditions.as_ref().is_some_and(|conditions| conditions.iter().all(holds))
    }

    /// Adds the row for this one of `source`, unless it is filtered or fails.
    #[inline]
    pub fn make(
        &mut self,
        source: &Rows<'a>,
        row: usize,
        place: (u64, usize),
        occasion: &Occasion,
    ) -> Result<Verdict, String> {
        if let Some(name) = self.missing {
            return Err(format!("the record has no column {name:?}"));
        }
        let text_end = self.rows.cells.end();
        self.is_prefilled = self.rows.cells.push_row_of(&source.cells, row, &self.template);
        let verdict = self.take_steps(source, row, place, occasion);
        if let Ok(Verdict::Kept) = verdict {
            if !self.is_prefilled {
                self.rows.cells.copy(&source.cells, row, &self.copies);
            }
            self.rows.records.push(source.records[row]);
        } else {
            self.rows.cells.keep_rows(self.rows.count());
            self.rows.cells.keep_text(text_end);
        }
        verdict
    }

    #[inline]
    fn take_steps(
        &mut self,
        source: &Rows<'a>,
        row: usize,
        (line, record_bytes): (u64, usize),
        occasion: &Occasion,
    ) -> Result<Verdict, String> {
        let Maker { rule, fields, rows, made, scratch, is_prefilled, .. } = self;
        let (own_row, text_end_max) = (rows.count(), rows.cells.end() + GROWTH_BYTES_MAX + 4 * record_bytes);
        for step in &rule.steps {
            let cell_of = |field: usize| rows.cells.get(own_row, fields[field].slot);
            let (field, bound) = match step {
                Step::Field(index) => (&rule.fields[*index], &fields[*index]),
                Step::Filter(filter) if !filter.holds(&rule.fields, cell_of)? => {
                    return Ok(Verdict::Filtered);
                }
                Step::Check(check) if !check.holds(&rule.fields, cell_of)? => {
                    return Err(check.explain("does not hold", &rule.fields, cell_of));
                }
                Step::Filter(_) | Step::Check(_) => continue,
            };
            let mut cell = match &field.origin {
                Origin::Record { .. } => bound.source.map_or("", |column| source.cells.get(row, column)),
                Origin::Computed(expression) => {
                    *made = expression.text(&rule.fields, cell_of)?;
                    made.as_str()
                }
                &Origin::Lookup { lookup, column, by } => match cell_of(by).trim() {
                    key if let Some(found) = occasion.lookups[lookup].get(key, column) => found,
                    key if key.is_empty() || field.default.is_some() => "",
                    key => {
                        let (cell, name) = (name_cell(&rule.fields[by].name, key), &field.name);
                        return Err(format!("{cell} is not in the lookup for {name:?}"));
                    }
                },
                Origin::Lineage(Lineage::Line) => {
                    made.clear();
                    write!(made, "{line}").expect("a String takes any text");
                    made.as_str()
                }
                Origin::Lineage(_) | Origin::Constant(_) => &bound.constant,
            };
            if let Some(part) = field.part.as_ref().filter(|_| !cell.is_empty()) {
                cell = match part.captures(cell) {
                    Some(found) => found.get(1).map_or("", |group| group.as_str()),
                    None if field.default.is_some() => "",
                    None => return Err(refuse(&bound.column, cell, format_args!("has no part {part}"))),
                };
            }
            let admitted = field.admit(&bound.column, cell, scratch)?;
            if *is_prefilled && bound.source.is_some() && field.part.is_none() && std::ptr::eq(admitted, cell)
            {
                continue;
            }
            rows.cells.put(bound.slot, admitted);
            if rows.cells.end() > text_end_max {
                return Err(format!("column {:?} makes the row too long for its record", field.name));
            }
        }
        Ok(Verdict::Kept)
    }
}

fn constant(origin: &Origin, occasion: &Occasion) -> String {
    match origin {
        Origin::Constant(text) => text.clone(),
        Origin::Lineage(Lineage::Run) => occasion.run.map_or(String::new(), |run| run.to_string()),
        Origin::Lineage(Lineage::File) => occasion.file.to_owned(),
        Origin::Lineage(Lineage::LoadTime) => {
            let mut text = String::new();
            write_utc(Timestamp::from_microsecond(occasion.unix_micros).unwrap_or_default(), &mut text);
            text
        }
        _ => String::new(),
    }
}
