//! A batch's records, split into cells of text.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use quayside_protocol::internal::FailedRecord;

use crate::column::{Column, Kind};

const CELL_CHARS_SHOWN: usize = 80;
const REASON_CHARS_MAX: usize = 500;

/// Cells as spans, so that none needs an allocation.
pub(crate) struct Rows<'a> {
    /// The batch, where it is UTF-8 as it stands.
    text: &'a str,
    /// Cells that had to be decoded or unescaped. Their spans count on from the end of `text`.
    rewritten: String,
    cells: Vec<Range<u32>>,
    width: usize,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, width: usize, rows_expected: usize) -> Rows<'a> {
        let cells = Vec::with_capacity(rows_expected.saturating_mul(width).min(text.len()));
        Rows { text, rewritten: String::new(), cells, width }
    }

    #[inline]
    pub fn push_span(&mut self, span: Range<usize>) {
        self.cells.push(span.start as u32..span.end as u32);
    }

    /// Adds a cell that is these pieces, joined.
    pub fn push_pieces<'b>(&mut self, pieces: impl IntoIterator<Item = &'b str>) {
        let start = self.text.len() + self.rewritten.len();
        self.rewritten.extend(pieces);
        self.push_span(start..self.text.len() + self.rewritten.len());
    }

    /// The cells after the first `rows` rows, however many they are.
    pub fn cells_after(&self, rows: usize) -> impl ExactSizeIterator<Item = &str> {
        self.cells[rows * self.width..].iter().map(|span| self.resolve(span))
    }

    /// Empties those cells after the first `rows` rows that are `word`.
    pub fn clear_word(&mut self, rows: usize, word: &str) {
        for index in rows * self.width..self.cells.len() {
            if self.resolve(&self.cells[index]).trim_ascii() == word {
                self.cells[index] = 0..0;
            }
        }
    }

    pub fn keep_rows(&mut self, rows: usize) {
        self.cells.truncate(rows * self.width);
    }

    pub fn column(&self, index: usize) -> impl Iterator<Item = &str> {
        self.cells.iter().skip(index).step_by(self.width).map(|span| self.resolve(span))
    }

    #[inline]
    fn resolve(&self, span: &Range<u32>) -> &str {
        let (start, end) = (span.start as usize, span.end as usize);
        match start.checked_sub(self.text.len()) {
            None => &self.text[start..end],
            Some(start) => &self.rewritten[start..end - self.text.len()],
        }
    }
}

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

/// The well-formed records of a batch as rows, and what became of the others.
pub struct Records<'a> {
    pub columns: &'a [Column],
    pub failed: Vec<FailedRecord>,
    pub filtered: u64,
    pub(crate) rows: Rows<'a>,
    pub(crate) places: Vec<Place>,
    pub(crate) data: &'a Bytes,
}

impl Records<'_> {
    pub fn row_count(&self) -> usize {
        self.places.len()
    }

    /// Of the batch, as it was in the file.
    pub fn size_bytes(&self) -> usize {
        self.data.len()
    }

    #[inline]
    pub fn row(&self, row: usize) -> impl Iterator<Item = &str> {
        let rows = &self.rows;
        rows.cells[row * rows.width..][..rows.width].iter().map(|span| rows.resolve(span))
    }

    pub fn column(&self, index: usize) -> impl Iterator<Item = &str> {
        self.rows.column(index)
    }

    /// What a column of `kind` becomes when it must hold this batch's column `index` too.
    pub fn widen(&self, index: usize, kind: Kind) -> Kind {
        let (column, mut scratch) = (&self.columns[index], String::new());
        match column.starting_kind(kind) {
            kind @ (Kind::Text | Kind::Mixed) => kind,
            kind => self.column(index).fold(kind, |kind, cell| column.widen(kind, cell, &mut scratch)),
        }
    }

    pub fn failure(&self, row: usize, reason: &str) -> FailedRecord {
        self.places[row].failure(self.data, reason)
    }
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
