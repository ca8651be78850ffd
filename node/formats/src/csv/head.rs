//! Finds a file's delimiter, header and columns from its first bytes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Shape;
use super::parse::{Start, parse, split_decoded};
use super::scan::Dialect;
use super::totals::Totals;
use crate::batch::Layout;
use crate::cells::Cells;
use crate::column::Column;
use crate::encoding::Charset;
use crate::format::{self, Head, Point};
use crate::frames::Input;
use crate::inference::{infer_columns, looks_like_data, unique_names};
use crate::number::DecimalMark;
use crate::records::Rows;
use crate::settings::Settings;

/// Of two that fit equally, the later is taken: it is the less likely to be part of the text.
const DELIMITERS: [u8; 4] = *b",|;\t";
const NO_DELIMITER: u8 = b'\n';
const SAMPLE_LINES_MAX: usize = 200;
const TITLE_LINES_MAX: usize = 30;
const COLUMNS_MAX: usize = 10_000;

/// A record near the start of the file.
struct Line {
    start: Point,
    next: Point,
    /// Or why it has none.
    cells: Result<Vec<String>, String>,
}

impl Line {
    fn cells(&self) -> &[String] {
        self.cells.as_deref().unwrap_or_default()
    }

    fn filled(&self) -> impl Iterator<Item = &String> {
        self.cells().iter().filter(|cell| !cell.trim().is_empty())
    }

    fn is_empty(&self) -> bool {
        self.cells.is_ok() && self.filled().next().is_none()
    }

    /// The number of cells up to the last that is filled.
    fn reach(&self) -> usize {
        self.cells().iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }

    fn has_data(&self) -> bool {
        self.filled().any(|cell| looks_like_data(cell))
    }

    fn is_all_data(&self) -> bool {
        self.has_data() && self.filled().all(|cell| looks_like_data(cell))
    }
}

pub(crate) fn read_head(head: Input, is_sheet: bool, settings: &Settings) -> Result<Head, String> {
    let Input { bytes: head, complete } = head;
    let mut settings = settings.clone();
    if is_sheet {
        (settings.encoding, settings.delimiter) = (Some(encoding_rs::UTF_8), Some(b','));
        // What its cells of text prove must not change how its numbers are read.
        settings.notation.decimal.get_or_insert(DecimalMark::LikelyPoint);
    }
    let settings = &settings;
    let (charset, mark_bytes) = Charset::detect(head, settings.encoding);
    let sampler = Sampler { head, units: &charset.units(head), complete, is_sheet, charset, settings };
    let (start, announced) = sampler.skip_preamble(Point { offset: mark_bytes, line: 1 });
    let given = settings.delimiter.or(announced);
    let delimiter = given.unwrap_or_else(|| sampler.choose_delimiter(start));
    let mut shape = sampler.shape(delimiter);
    let lines = sampler.lines(start, &shape);
    let mut notes = Vec::new();
    notes.extend(charset.note().filter(|_| settings.encoding.is_none() && mark_bytes == 0));

    let Some(first) = lines.iter().position(|line| !line.is_empty()) else {
        if !complete {
            return Err("its first MiB holds no whole header; check for an unclosed quote".to_owned());
        }
        return Ok(Head::at(start, Layout::new(format::Shape::Csv(shape), Vec::new(), settings), notes));
    };
    let has_header = settings.header != Some(false);
    let titles = if has_header && settings.skip_lines.is_none() { count_titles(&lines[first..]) } else { 0 };
    let (header, below) = lines[first + titles..].split_first().expect("a header follows the titles");
    if titles > 0 {
        let line = header.start.line;
        notes.push(format!("line {line} is taken as the header; the setting `skip_lines` decides"));
    }
    let table = &lines[first + titles..];
    let mut names =
        if has_header { header_names(header, settings)? } else { vec![String::new(); usual_width(table).0] };
    shape.fields_max = names.len().max(usual_width(below).0.min(names.len() + 1));
    if has_header {
        // Delimiters at the ends of all lines make no column.
        let reaches = table.iter().map(Line::reach).filter(|&reach| reach <= names.len());
        names.truncate(reaches.max().unwrap_or(0));
    }
    if let Some(given) = &settings.columns {
        names.clone_from(given);
    }
    if names.len() > COLUMNS_MAX {
        return Err(format!("it has {} columns; the limit is {COLUMNS_MAX}", names.len()));
    }
    if given.is_none() && has_header && header.cells().len() == 1 {
        (shape.dialect.delimiter, shape.fields_max) = (NO_DELIMITER, 1);
    }
    shape.dialect.trim = settings.trim.unwrap_or_else(|| sampler.pads_delimiters(table, shape.dialect));
    if shape.dialect.trim && settings.trim.is_none() {
        notes.push("spaces around fields are dropped; the setting `trim` decides".to_owned());
    }
    if let Some(index) = names.iter().position(|name| name.trim().is_empty()).filter(|_| has_header) {
        let (line, column) = (header.start.line, index + 1);
        notes.push(format!(
            "line {line} gives column {column} no name; if the header is further down, set `skip_lines`"
        ));
    }

    let data_start = if has_header { header.next } else { header.start };
    let columns = sampler.infer(unique_names(&names), data_start, &mut shape, &mut notes)?;
    Ok(Head::at(data_start, Layout::new(format::Shape::Csv(shape), columns, settings), notes))
}

fn header_names(header: &Line, settings: &Settings) -> Result<Vec<String>, String> {
    let line = header.start.line;
    let names = header.cells.clone().map_err(|reason| format!("line {line}, the header: {reason}"))?;
    if names.iter().any(|name| name.contains(|character: char| character < '\t')) {
        return Err(format!(
            "line {line} holds control characters, so this is not CSV text; \
             for UTF-16 without a byte order mark, set encoding=utf-16le"
        ));
    }
    if settings.header.is_none() && header.is_all_data() {
        return Err(format!(
            "line {line} holds only numbers or dates; set header=false if it is a record, \
             or header=true if it names the columns"
        ));
    }
    Ok(names)
}

/// The commonest number of fields, and how many lines have it.
fn usual_width(lines: &[Line]) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for line in lines.iter().filter(|line| line.reach() > 0) {
        *counts.entry(line.cells().len()).or_insert(0) += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).unwrap_or((0, 0))
}

/// How many lines stand above the header. In doubt none do, since the header is then at least not a record.
fn count_titles(lines: &[Line]) -> usize {
    let (width, _) = usual_width(lines);
    let reach = lines.iter().filter(|line| line.cells().len() == width).map(Line::reach).max().unwrap_or(0);
    let top = &lines[..lines.len().min(TITLE_LINES_MAX)];

    // A title is a single cell above a table of several.
    let is_title = |line: &Line| {
        line.filled().count() <= 1 && line.cells.is_ok() && (reach > 2 || line.cells().len() < width)
    };
    let titles = top.iter().position(|line| !line.is_empty() && !is_title(line));
    let titles = titles.filter(|&index| !top[index].is_all_data()).unwrap_or(0);

    // Details of an export, or names of groups, are short lines above a full line of names.
    let Some(full) = top.iter().position(|line| line.filled().count() >= reach).filter(|&full| full > titles)
    else {
        return titles;
    };
    let set_apart = top[full - 1].is_empty();
    let is_short = |line: &Line| line.filled().count() * 2 <= reach || line.cells().len() < reach;
    let heads_data = lines[full + 1..].iter().any(Line::has_data);
    let all_short = top[titles..full].iter().all(is_short);
    let is_header =
        !top[full].has_data() && (set_apart && all_short || heads_data && (set_apart || all_short));
    if is_header { full } else { titles }
}

struct Sampler<'a> {
    head: &'a [u8],
    units: &'a [u8],
    complete: bool,
    is_sheet: bool,
    charset: Charset,
    settings: &'a Settings,
}

impl Sampler<'_> {
    fn shape(&self, delimiter: u8) -> Shape {
        let dialect = Dialect { delimiter, quote: self.settings.quote(), trim: false };
        let null = self.settings.notation.null.clone();
        Shape { charset: self.charset, dialect, fields_max: 0, null, totals: None, is_sheet: self.is_sheet }
    }

    /// The units of the record at `start`, and the point after it.
    fn step(&self, start: Point, dialect: Dialect) -> Option<(std::ops::Range<usize>, Point)> {
        let unit = start.offset.div_ceil(self.charset.unit_bytes());
        let extent =
            dialect.scan(self.units, unit, self.complete, &mut ()).filter(|_| unit < self.units.len())?;
        let offset = self.charset.byte_range(unit..extent.next, self.head).end;
        Some((
            unit..extent.end,
            Point { offset, line: start.line + if self.is_sheet { 1 } else { extent.lines } },
        ))
    }

    /// Passes `skip_lines`, or Excel's `sep=;` line, whose delimiter it returns.
    fn skip_preamble(&self, mut start: Point) -> (Point, Option<u8>) {
        let by_line = Dialect { delimiter: NO_DELIMITER, quote: None, trim: false };
        let by_line = if self.is_sheet { self.shape(b',').dialect } else { by_line };
        let mut announced = None;
        while let Some((units, next)) = self.step(start, by_line) {
            match &self.units[units] {
                [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter]
                | [b'"', b's', b'e', b'p', b'=', delimiter, b'"']
                    if start.line == 1
                        && delimiter.is_ascii()
                        && Some(*delimiter) != self.settings.quote() =>
                {
                    announced = Some(*delimiter);
                }
                _ if start.line <= self.settings.skip_lines.unwrap_or(0) => {}
                _ => break,
            }
            start = next;
        }
        (start, announced)
    }

    fn lines(&self, mut start: Point, shape: &Shape) -> Vec<Line> {
        let mut lines: Vec<Line> = Vec::new();
        while lines.len() < SAMPLE_LINES_MAX
            && let Some((units, next)) = self.step(start, shape.dialect)
        {
            let mut cells = Cells::new("", 1, 0);
            let record = &self.head[self.charset.byte_range(units, self.head)];
            let split = split_decoded(record, shape, &mut Vec::new(), &mut cells);
            let line =
                Line { start, next, cells: split.map(|()| cells.column(0).map(str::to_owned).collect()) };
            // One empty line stands for a run of them.
            if !line.is_empty() || lines.last().is_some_and(|last| !last.is_empty()) {
                lines.push(line);
            }
            start = next;
        }
        lines
    }

    /// The delimiter that splits the most lines alike.
    fn choose_delimiter(&self, start: Point) -> u8 {
        let fit = |&delimiter: &u8| {
            let mut lines = self.lines(start, &self.shape(delimiter));
            let count = lines.iter().filter(|line| !line.is_empty()).count();
            let splits_first = lines.first().is_some_and(|line| line.cells().len() > 1);
            lines.retain(|line| line.cells().len() > 1);
            let (width, alike) = usual_width(&lines);
            // The header has the delimiter too, which it has not where the commas are decimal ones.
            let has_names = lines.iter().take(TITLE_LINES_MAX).any(|line| !line.is_all_data());
            (splits_first || has_names && alike * 2 >= count).then_some((alike, splits_first, width))
        };
        let candidates = DELIMITERS.into_iter().filter(|&delimiter| Some(delimiter) != self.settings.quote());
        let best = candidates
            .filter_map(|delimiter| Some((fit(&delimiter)?, delimiter)))
            .max_by_key(|(fit, _)| *fit);
        best.map_or(NO_DELIMITER, |(_, delimiter)| delimiter)
    }

    /// Whether a space follows some delimiters, and all of those that have unquoted text after them.
    fn pads_delimiters(&self, lines: &[Line], dialect: Dialect) -> bool {
        let (mut padded, mut delimiters) = (false, Vec::new());
        for line in lines {
            let units = self.charset.units(&self.head[line.start.offset..line.next.offset]);
            dialect.scan(&units, 0, true, &mut delimiters);
            for (&at, cell) in delimiters.iter().zip(line.cells().iter().skip(1)) {
                match units.get(at + 1).copied() {
                    Some(b' ') => padded = true,
                    next if cell.is_empty() || next == dialect.quote => {}
                    _ => return false,
                }
            }
        }
        padded
    }

    fn infer(
        &self,
        names: Vec<String>,
        start: Point,
        shape: &mut Shape,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Column>, String> {
        let mut end = start;
        while let Some((_, next)) = self.step(end, shape.dialect) {
            end = next;
        }
        let data = Bytes::copy_from_slice(&self.head[start.offset..end.offset]);
        let as_text: Vec<Column> = names.iter().cloned().map(Column::text).collect();
        let notation = &self.settings.notation;
        notation.check_types(&as_text)?;
        let mut sample = parse(&data, shape, &as_text, Start { line: start.line, mid_line: false }, 0);
        let infer =
            |sample: &Rows, notes: &mut _| infer_columns(sample, shape.dialect.delimiter, notation, notes);
        if self.settings.get("totals") == Some("keep") {
            return Ok(infer(&sample.tables[0], notes));
        }
        let (totals, columns) = Totals::find(&mut sample, self.complete, notes, infer);
        shape.totals = Some(totals);
        Ok(columns)
    }
}
