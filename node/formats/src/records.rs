//! A batch's records, as rows of one table or several.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use quayside_protocol::internal::FailedRecord;

use crate::cells::Cells;
use crate::column::{Column, Kind, fold_name};

const CELL_CHARS_SHOWN: usize = 80;
const REASON_CHARS_MAX: usize = 500;

/// Where a record is in its file and its batch.
pub(crate) struct Place {
    pub line: u64,
    pub bytes: Range<usize>,
}

impl Place {
    pub fn failure(&self, data: &Bytes, reason: &str) -> FailedRecord {
        // PostgreSQL could not store a reason with a NUL in it.
        let reason = excerpt(reason, REASON_CHARS_MAX).replace('\0', "\\0");
        FailedRecord { line: self.line, reason, record: Bytes::copy_from_slice(&data[self.bytes.clone()]) }
    }
}

/// What a batch has for one table.
pub struct Rows<'a> {
    /// Follows the sink's table name and an underscore. Empty for that table itself.
    pub suffix: String,
    /// The table that a rule names, in the place of the sink's.
    pub table: Option<String>,
    /// The name of the rule that made them, if any.
    pub rule: String,
    pub columns: Vec<Column>,
    /// A record has any number of rows in tables of parts, and exactly one in one of the others.
    pub are_parts: bool,
    /// The first column identifies the record, which is filtered if the table has it already.
    pub keyed: bool,
    /// The columns of a rule's key, which no two rows of the table may share.
    pub unique: Vec<usize>,
    /// How many of the first columns a rule declares.
    pub(crate) own_columns: usize,
    /// For records that name their own fields: how many columns each batch has. Later ones come with their values.
    pub(crate) sparse_after: Option<usize>,
    /// The folded names of the table's columns that a rule need not fill, or `*`.
    pub(crate) spared: Vec<String>,
    pub(crate) cells: Cells<'a>,
    /// Each row's record, as an index of the places.
    pub(crate) records: Vec<u32>,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(suffix: &str, columns: Vec<Column>) -> Rows<'a> {
        let (suffix, cells) = (suffix.to_owned(), Cells::new("", columns.len(), 0));
        let (table, rule, unique, spared, records) = Default::default();
        let (are_parts, keyed, own_columns, sparse_after) = Default::default();
        Rows {
            suffix,
            table,
            rule,
            columns,
            are_parts,
            keyed,
            unique,
            own_columns,
            sparse_after,
            spared,
            cells,
            records,
        }
    }

    /// `own` is the sink's table.
    pub fn table_name(&self, own: &str) -> String {
        let name = self.table.as_deref().unwrap_or(own);
        if self.suffix.is_empty() { name.to_owned() } else { format!("{name}_{}", self.suffix) }
    }

    /// Whether they go to the sink's own table, and the file's head tells the columns to create it with.
    pub fn found_own_table(&self) -> bool {
        self.suffix.is_empty()
            && self.table.is_none()
            && (self.rule.is_empty() || self.sparse_after.is_none())
    }

    /// Of records that name their own fields, a rule's table gets only those that its own records fill. They come
    /// in the order of their first values, which does not depend on where the file was cut.
    pub(crate) fn drop_empty_columns(&mut self) {
        let Some(known) = self.sparse_after else { return };
        let first_value = |index: usize| {
            let row = self.column(index).position(|cell| !cell.is_empty())?;
            Some((row, index.min(known), &self.columns[index].name, index))
        };
        let mut filled: Vec<_> = (self.own_columns..self.columns.len()).filter_map(first_value).collect();
        filled.sort_unstable();
        let kept: Vec<usize> =
            (0..self.own_columns).chain(filled.into_iter().map(|(.., index)| index)).collect();
        if !kept.is_empty() && !kept.iter().copied().eq(0..self.columns.len()) {
            self.cells.select(&kept);
            self.columns = kept.into_iter().map(|index| self.columns[index].clone()).collect();
        }
    }

    pub fn count(&self) -> usize {
        self.records.len()
    }

    /// About how many its cells have in all.
    pub fn text_bytes(&self) -> usize {
        self.cells.end()
    }

    #[inline]
    pub fn row(&self, row: usize) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.cells.row(row, self.columns.len())
    }

    pub fn column(&self, index: usize) -> impl Iterator<Item = &str> {
        self.cells.column(index)
    }

    /// The record that a row came from, for [`Records::remove`].
    pub fn record_of(&self, row: usize) -> usize {
        self.records[row] as usize
    }

    /// What a column of `kind` becomes when it must hold this batch's column `index` too.
    pub fn widen(&self, index: usize, kind: Kind) -> Kind {
        let (column, mut scratch) = (&self.columns[index], String::new());
        match column.starting_kind(kind) {
            kind @ (Kind::Text | Kind::Mixed) => kind,
            kind => self.column(index).fold(kind, |kind, cell| column.widen(kind, cell, &mut scratch)),
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        self.cells.retain_rows(|row| keep(self.records[row] as usize));
        self.records.retain(|&record| keep(record as usize));
    }
}

/// The well-formed records of a batch as rows, and what became of the others.
pub struct Records<'a> {
    /// All that the layout can fill, in the same order for each batch. Some may have no rows.
    pub tables: Vec<Rows<'a>>,
    pub failed: Vec<FailedRecord>,
    pub filtered: u64,
    /// Of the failed or filtered ones, those that matched no rule, and those that matched several.
    pub unmatched: u64,
    pub ambiguous: u64,
    /// For a file that names its own columns: the folded names of those that it may lack, or `*`.
    pub(crate) optional: Option<&'a [String]>,
    pub(crate) places: Vec<Place>,
    data: &'a Bytes,
}

impl<'a> Records<'a> {
    pub(crate) fn new(tables: Vec<Rows<'a>>, data: &'a Bytes) -> Records<'a> {
        Records {
            tables,
            failed: Vec::new(),
            filtered: 0,
            unmatched: 0,
            ambiguous: 0,
            optional: None,
            places: Vec::new(),
            data,
        }
    }

    /// Of those that have rows.
    pub fn count(&self) -> usize {
        self.tables.iter().filter(|rows| !rows.are_parts).map(Rows::count).sum()
    }

    /// Whether the file names its own columns, and has yet to be checked against its table.
    pub fn has_header(&self) -> bool {
        self.optional.is_some()
    }

    /// Whether the file may lack this column of its table. If not, it was probably renamed or left out by mistake.
    pub fn may_lack(&self, rows: &Rows, column: &str) -> bool {
        let is_it = |name: &String| name == "*" || *name == fold_name(column);
        self.optional.is_none_or(|names| names.iter().chain(&rows.spared).any(is_it))
    }

    /// Takes these records' rows out of every table. One with a reason fails, and one without is filtered.
    pub fn remove(&mut self, records: &BTreeMap<usize, Option<String>>) {
        if records.is_empty() {
            return;
        }
        let mut kept = vec![true; self.places.len()];
        for (&record, reason) in records {
            kept[record] = false;
            match reason {
                Some(reason) => self.failed.push(self.failure(record, reason)),
                None => self.filtered += 1,
            }
        }
        self.tables.iter_mut().for_each(|rows| rows.retain(|record| kept[record]));
    }

    pub fn failure(&self, record: usize, reason: &str) -> FailedRecord {
        self.places[record].failure(self.data, reason)
    }

    /// Makes a row of the record being read out of the cells that were added to this table.
    #[inline]
    pub(crate) fn end_row(&mut self, table: usize) {
        self.tables[table].records.push(self.places.len() as u32);
    }

    /// Ends the record being read. Unless it is kept, its rows and any loose cells are dropped.
    #[inline]
    pub(crate) fn end_record(&mut self, place: Place, verdict: Result<Verdict, String>) {
        match verdict {
            Ok(Verdict::Kept) => return self.places.push(place),
            Ok(Verdict::Filtered) => self.filtered += 1,
            Err(reason) => self.failed.push(place.failure(self.data, &reason)),
        }
        for rows in &mut self.tables {
            while rows.records.pop_if(|record| *record as usize == self.places.len()).is_some() {}
            rows.cells.keep_rows(rows.records.len());
        }
    }
}

pub(crate) enum Verdict {
    Kept,
    Filtered,
}

/// The start of a reason: `column "amount": "12,5O"`.
pub fn name_cell(column: &str, cell: &str) -> String {
    format!("column {:?}: {:?}", excerpt(column, CELL_CHARS_SHOWN), excerpt(cell, CELL_CHARS_SHOWN))
}

pub fn excerpt(text: &str, chars_max: usize) -> Cow<'_, str> {
    match text.char_indices().nth(chars_max) {
        Some((end, _)) => Cow::Owned(format!("{}...", &text[..end])),
        None => Cow::Borrowed(text),
    }
}
