//! Splits a batch into cells, and sets aside the records that are no rows.

use bytes::Bytes;
use memchr::memchr;

use super::Shape;
use super::scan::{Dialect, Extent, Quoting, is_blank};
use super::totals::is_label;
use crate::cells::Cells;
use crate::column::Column;
use crate::lines::CONTINUED_LINE;
use crate::records::{Place, Records, Rows, Verdict};

const BROKEN_QUOTE: &str = "a quoted field is not closed, or has text after its closing quote; \
                            double the quotes inside fields, or set quote=none";

/// Where in its file a batch begins.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub line: u64,
    pub mid_line: bool,
}

pub(crate) fn parse<'a>(
    data: &'a Bytes,
    shape: &Shape,
    columns: &[Column],
    start: Start,
    rows_expected: usize,
) -> Records<'a> {
    let text = simdutf8::basic::from_utf8(data).ok().filter(|_| shape.charset.reads_utf8());
    let cells = Cells::new(text.unwrap_or_default(), columns.len(), rows_expected);
    let mut records = Records::new(vec![Rows { cells, ..Rows::new("", columns.to_vec()) }], data);
    let check_cells = memchr(0, data).is_some() || columns.iter().any(|column| column.declared);
    let units = shape.charset.units(data);
    let mut delimiters = Vec::new();
    let (mut position, mut line) = (0, start.line);
    while position < units.len() {
        let extent =
            shape.dialect.scan(&units, position, true, &mut delimiters).expect("the batch is complete");
        if !is_blank(&units[position..extent.end]) {
            let place = Place { line, bytes: shape.charset.byte_range(position..extent.end, data) };
            let rows = &mut records.tables[0];
            let split = match text {
                _ if start.mid_line && position == 0 => Err(CONTINUED_LINE.to_owned()),
                _ if extent.quoting == Quoting::Broken => Err(BROKEN_QUOTE.to_owned()),
                Some(text) => {
                    split_in_place(text, position, extent, &delimiters, shape.dialect, &mut rows.cells);
                    Ok(())
                }
                None => split_decoded(&data[place.bytes.clone()], shape, &mut delimiters, &mut rows.cells),
            };
            let verdict = split.and_then(|()| check_row(rows, shape, extent, line, check_cells));
            if let Ok(Verdict::Kept) = verdict {
                let row = rows.count();
                rows.cells.keep_rows(row + 1);
                records.end_row(0);
            }
            records.end_record(place, verdict);
        }
        (position, line) = (extent.next, line + shape.lines_of(extent));
    }
    records
}

#[inline]
fn split_in_place(
    text: &str,
    mut start: usize,
    extent: Extent,
    delimiters: &[usize],
    dialect: Dialect,
    cells: &mut Cells,
) {
    let simple = extent.quoting == Quoting::Simple && !dialect.trim;
    for &end in delimiters.iter().chain([&extent.end]) {
        if simple {
            // An empty field's first byte is the one that ends it, which is no quote.
            let quotes = usize::from(text.as_bytes().get(start).copied() == dialect.quote);
            cells.push_span(start + quotes..end - quotes);
        } else {
            push_field(&text[start..end], dialect, cells);
        }
        start = end + 1;
    }
}

/// Adds the cells of one record, in any encoding.
pub(super) fn split_decoded(
    record: &[u8],
    shape: &Shape,
    delimiters: &mut Vec<usize>,
    cells: &mut Cells,
) -> Result<(), String> {
    let Some(text) = shape.charset.decode(record) else {
        return Err(format!(
            "it is not valid {}; if the file has another encoding, set `encoding`",
            shape.charset.name()
        ));
    };
    let extent = shape.dialect.scan(text.as_bytes(), 0, true, delimiters).expect("the record is complete");
    if extent.quoting == Quoting::Broken || extent.end < text.len() {
        return Err(BROKEN_QUOTE.to_owned());
    }
    let extent = Extent { quoting: Quoting::Intricate, ..extent };
    split_in_place(&text, 0, extent, delimiters, shape.dialect, cells);
    Ok(())
}

fn push_field(field: &str, dialect: Dialect, cells: &mut Cells) {
    let trimmed = field.trim_matches(' ');
    let quote = dialect.quote.map(char::from);
    match quote.and_then(|quote| Some((quote, trimmed.strip_prefix(quote)?.strip_suffix(quote)?))) {
        // Quotes come in pairs here, so every other piece is the second of a pair.
        Some((quote, inside)) => cells.push_pieces(inside.split_inclusive(quote).step_by(2)),
        None => cells.push_pieces([if dialect.trim { trimmed } else { field }]),
    }
}

/// Judges the cells that were just added.
#[inline]
fn check_row(
    rows: &mut Rows,
    shape: &Shape,
    extent: Extent,
    line: u64,
    check_cells: bool,
) -> Result<Verdict, String> {
    let (row, width) = (rows.count(), rows.columns.len());
    let is_empty = |cell: &str| cell.trim_ascii().is_empty();
    let Some(first) = rows.cells.after(row).find(|cell| !is_empty(cell)) else {
        return Ok(Verdict::Filtered);
    };
    if is_label(first)
        && let Some(totals) = &shape.totals
        && totals.include(line, rows.cells.after(row), &rows.columns)
    {
        return Ok(Verdict::Filtered);
    }
    let fields = rows.cells.after(row).len();
    if fields != width
        && (fields < width || fields > shape.fields_max || !rows.cells.after(row).skip(width).all(is_empty))
    {
        let hint = match extent.lines {
            0 | 1 => String::new(),
            lines => format!("; quotes join {lines} lines into this record"),
        };
        return Err(format!("the number of fields is {fields}, but the header has {width}{hint}"));
    }
    if let Some(null) = &shape.null {
        rows.cells.clear_word(row, null);
    }
    if check_cells {
        rows.cells.check(row, &rows.columns)?;
    }
    Ok(Verdict::Kept)
}
