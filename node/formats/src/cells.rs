//! The cells of a table's rows, as spans of text, so that none needs an allocation.

use std::ops::Range;

use crate::column::Column;
use crate::records::name_cell;

pub(crate) struct Cells<'a> {
    /// The batch, where it is UTF-8 as it stands.
    text: &'a str,
    /// Cells that had to be decoded or unescaped. Their spans count on from the end of `text`.
    rewritten: String,
    spans: Vec<Range<u32>>,
    /// Spans to a row. It exceeds the number of columns where more may come.
    stride: usize,
}

impl<'a> Cells<'a> {
    pub fn new(text: &'a str, stride: usize, rows_expected: usize) -> Cells<'a> {
        let spans = Vec::with_capacity(rows_expected.saturating_mul(stride).min(text.len()));
        Cells { text, rewritten: String::new(), spans, stride }
    }

    /// Empty ones, which can point into the same batch.
    pub fn beside(&self, stride: usize, rows_expected: usize) -> Cells<'a> {
        Cells::new(self.text, stride, rows_expected)
    }

    /// Growing step by step would copy all cells again and again.
    pub fn reserve(&mut self, rows: usize, text_bytes: usize) {
        self.spans.reserve(rows.saturating_mul(self.stride).min(text_bytes));
        self.rewritten.reserve(text_bytes);
    }

    #[inline]
    pub fn push_span(&mut self, span: Range<usize>) {
        self.spans.push(span.start as u32..span.end as u32);
    }

    #[inline]
    pub fn push(&mut self, cell: &str) {
        self.push_with(|out| out.push_str(cell));
    }

    /// Adds a cell that is these pieces, joined.
    pub fn push_pieces<'b>(&mut self, pieces: impl IntoIterator<Item = &'b str>) {
        self.push_with(|out| out.extend(pieces));
    }

    /// Adds a cell that is what `write` appends.
    #[inline]
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut String) -> T) -> T {
        let start = self.end();
        let result = write(&mut self.rewritten);
        self.push_span(start..self.end());
        result
    }

    /// Adds a row of empty cells, for [`Cells::set`] to fill.
    pub fn push_empty_row(&mut self) {
        self.spans.resize(self.spans.len() + self.stride, 0..0);
    }

    /// Fills a cell of the last row. Returns whether it was empty.
    #[inline]
    pub fn set(&mut self, column: usize, cell: &str) -> bool {
        let (start, index) = (self.end() as u32, self.spans.len() - self.stride + column);
        self.rewritten.push_str(cell);
        std::mem::replace(&mut self.spans[index], start..start + cell.len() as u32).is_empty()
    }

    /// Fills a cell of the last row, without a copy if `cell` is a part of the batch.
    #[inline]
    pub fn put(&mut self, column: usize, cell: &str) {
        let start = cell.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        if start < self.text.len() {
            let index = self.spans.len() - self.stride + column;
            self.spans[index] = start as u32..(start + cell.len()) as u32;
        } else {
            self.set(column, cell);
        }
    }

    /// Adds a row with these columns of a row of the same batch. Returns whether all are parts of the batch; if not,
    /// each must be filled again before it is read.
    #[inline]
    pub fn push_row_of(&mut self, source: &Cells<'a>, row: usize, columns: &[Option<usize>]) -> bool {
        let (spans, mut end) = (&source.spans[row * source.stride..], 0);
        self.spans.extend(columns.iter().map(|column| {
            let span = column.map_or(0..0, |column| spans[column].clone());
            end = end.max(span.end);
            span
        }));
        end as usize <= self.text.len()
    }

    /// Fills cells of the last row from a row of the same batch: from each first column to the second.
    #[inline]
    pub fn copy(&mut self, source: &Cells<'a>, row: usize, columns: &[(usize, usize)]) {
        columns.iter().for_each(|&(from, to)| self.put(to, source.get(row, from)));
    }

    /// Leaves each row with these columns, in this order.
    pub fn select(&mut self, columns: &[usize]) {
        let rows = self.spans.chunks(self.stride);
        self.spans = rows.flat_map(|row| columns.iter().map(|&column| row[column].clone())).collect();
        self.stride = columns.len();
    }

    /// Forgets the text that was added since [`Cells::end`] returned `end`.
    pub fn keep_text(&mut self, end: usize) {
        self.rewritten.truncate(end - self.text.len());
    }

    #[inline]
    pub fn get(&self, row: usize, column: usize) -> &str {
        self.resolve(&self.spans[row * self.stride + column])
    }

    /// Makes room for so many columns in each of the `rows` rows.
    pub fn make_room(&mut self, columns: usize, rows: usize) {
        if columns > self.stride {
            let stride = columns.max(self.stride * 2);
            let mut spans = vec![0..0; rows * stride];
            for (new, old) in spans.chunks_mut(stride).zip(self.spans.chunks(self.stride.max(1))) {
                new[..old.len()].clone_from_slice(old);
            }
            (self.spans, self.stride) = (spans, stride);
        }
    }

    /// The cells after the first `rows` rows, however many they are.
    #[inline]
    pub fn after(&self, rows: usize) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.spans[rows * self.stride..].iter().map(|span| self.resolve(span))
    }

    #[inline]
    pub fn row(&self, row: usize, columns: usize) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.spans[row * self.stride..][..columns].iter().map(|span| self.resolve(span))
    }

    pub fn column(&self, index: usize) -> impl Iterator<Item = &str> {
        self.spans.iter().skip(index).step_by(self.stride).map(|span| self.resolve(span))
    }

    /// Empties those cells after the first `rows` rows that are `word`.
    pub fn clear_word(&mut self, rows: usize, word: &str) {
        for index in rows * self.stride..self.spans.len() {
            if self.resolve(&self.spans[index]).trim_ascii() == word {
                self.spans[index] = 0..0;
            }
        }
    }

    /// Why the row after the first `rows` rows cannot be stored, or does not fit a declared type.
    pub fn check(&self, rows: usize, columns: &[Column]) -> Result<(), String> {
        let mut scratch = String::new();
        for (column, cell) in columns.iter().zip(self.after(rows)) {
            if cell.contains('\0') {
                return Err(format!("{} holds a NUL byte", name_cell(&column.name, cell)));
            }
            if column.declared
                && let Err(misfit) = column.value(cell, column.kind.without_doubles(), &mut scratch)
            {
                return Err(format!("{} {misfit}", name_cell(&column.name, cell)));
            }
        }
        Ok(())
    }

    pub fn keep_rows(&mut self, rows: usize) {
        self.spans.truncate(rows * self.stride);
    }

    pub fn retain_rows(&mut self, keep: impl Fn(usize) -> bool) {
        let mut indexes = 0..;
        self.spans.retain(|_| indexes.next().is_some_and(|index| keep(index / self.stride)));
    }

    /// Of all text that spans can point to.
    #[inline]
    pub fn end(&self) -> usize {
        self.text.len() + self.rewritten.len()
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
