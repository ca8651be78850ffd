//! Tells rows of totals from records.
//!
//! A label such as "Total" beside numbers is not enough, since a company may have that name. The row must also
//! be unlike the records, or be the file's last and hold the sum of a column.

use serde::{Deserialize, Serialize};

use crate::column::{Column, Kind, Value};
use crate::inference::looks_like_data;
use crate::records::{Records, Rows};

const LABELS: [&str; 12] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sub-total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "totaal",
    "totale",
    "total général",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Totals {
    /// The columns that every record in the file's head fills.
    filled: Vec<usize>,
    /// Of a last row that holds a sum.
    line: Option<u64>,
}

#[inline]
pub(super) fn is_label(cell: &str) -> bool {
    let cell = cell.trim_ascii();
    matches!(cell.as_bytes(), [b't' | b'T' | b's' | b'S' | b'g' | b'G', _, _, ..])
        && LABELS.iter().any(|label| label.eq_ignore_ascii_case(cell.trim_end_matches(':')))
}

/// The label's column, in a row that has a label and then only numbers.
fn find_label<'a>(cells: impl Iterator<Item = &'a str>) -> Option<usize> {
    let mut filled = cells.enumerate().filter(|(_, cell)| !cell.trim_ascii().is_empty()).peekable();
    let (column, _) = filled.next().filter(|(_, cell)| is_label(cell))?;
    filled.peek()?;
    filled.all(|(_, cell)| looks_like_data(cell)).then_some(column)
}

impl Totals {
    /// Also returns the columns that `infer` finds without such rows. `complete` says that the sample is all.
    pub fn find(
        sample: &mut Records,
        complete: bool,
        notes: &mut Vec<String>,
        infer: impl FnOnce(&Rows, &mut Vec<String>) -> Vec<Column>,
    ) -> (Totals, Vec<Column>) {
        let rows = &mut sample.tables[0];
        let last = rows.count().checked_sub(1).filter(|_| complete);
        let labelled: Vec<(usize, Vec<String>)> = (0..rows.count())
            .filter(|&row| find_label(rows.row(row)).is_some())
            .map(|row| (row, rows.row(row).map(str::to_owned).collect()))
            .collect();
        // In the sample, each record is the row of the same index.
        rows.retain(|record| labelled.binary_search_by_key(&record, |(row, _)| *row).is_err());
        let columns = infer(rows, notes);
        let is_filled =
            |&index: &usize| rows.count() > 0 && rows.column(index).all(|cell| !cell.trim_ascii().is_empty());
        let sum =
            labelled.last().filter(|(row, cells)| Some(*row) == last && holds_a_sum(cells, rows, &columns));
        let line = sum.map(|(row, _)| sample.places[*row].line);
        let totals = Totals { filled: (0..columns.len()).filter(is_filled).collect(), line };

        let is_total = |(row, cells): &&(usize, Vec<String>)| {
            totals.include(sample.places[*row].line, cells.iter().map(String::as_str), &columns)
        };
        if let Some((row, _)) = labelled.iter().find(is_total) {
            let line = sample.places[*row].line;
            notes.push(format!("line {line} is taken as totals, and filtered; the setting `totals` decides"));
        }
        if let Some((row, _)) = labelled.iter().find(|row| !is_total(row)) {
            let line = sample.places[*row].line;
            notes.push(format!("line {line} may hold totals, but is kept, as it has the form of a record"));
        }
        (totals, columns)
    }

    #[cold]
    pub fn include<'a>(&self, line: u64, cells: impl Iterator<Item = &'a str>, columns: &[Column]) -> bool {
        let cells: Vec<&str> = cells.collect();
        let Some(label) = find_label(cells.iter().copied()).and_then(|index| columns.get(index)) else {
            return false;
        };
        let lacks = |&index: &usize| cells.get(index).is_none_or(|cell| cell.trim_ascii().is_empty());
        self.line == Some(line)
            || !matches!(label.kind, Kind::Text | Kind::Empty)
            || self.filled.iter().any(lacks)
    }
}

fn holds_a_sum(cells: &[String], rows: &Rows, columns: &[Column]) -> bool {
    let mut scratch = String::new();
    columns.iter().zip(cells).enumerate().any(|(index, (column, cell))| {
        let mut real = |cell: &str| match column.value(cell, Kind::Decimal, &mut scratch) {
            Ok(Value::Decimal(number)) => number.to_nearest_real(),
            _ => None,
        };
        let sum: f64 = rows.column(index).filter_map(&mut real).sum();
        rows.count() > 1
            && real(cell).is_some_and(|total| total != 0.0 && (total - sum).abs() <= total.abs() * 1e-9)
    })
}
