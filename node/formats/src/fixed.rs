//! Lines whose fields have fixed places.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::column::{Kind, fold_name};
use crate::format::{self, Head, TextHead};
use crate::frames::{Fault, Framer, Frames, Input, Nesting, Reader, Step};
use crate::inference::unique_names;
use crate::records::{Records, Verdict, excerpt};
use crate::settings::Settings;
use crate::{Cutter, Unpacked, lines};

const FIELDS_MAX: usize = 2000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// In characters, from 0.
    fields: Vec<Range<usize>>,
    /// With the fillers.
    width: usize,
    trim: bool,
}

type Field = (String, Range<usize>);

pub(crate) fn read_head(head: TextHead) -> Result<Head, String> {
    let settings = head.settings;
    let mut fields = match (settings.get("layout_text"), settings.get("widths")) {
        (Some(layout), None) => read_layout(layout).map_err(|problem| format!("the layout: {problem}"))?,
        (None, Some(_)) => read_widths(settings)?,
        _ => return Err("the format fixed needs either the setting `layout` or `widths`".to_owned()),
    };
    let width = fields.iter().map(|(_, range)| range.end).max().unwrap_or(0);
    fields.retain(|(name, _)| fold_name(name) != "filler");
    if !(1..=FIELDS_MAX).contains(&fields.len()) {
        return Err(format!("a line must have from 1 to {FIELDS_MAX} fields"));
    }
    let (names, fields): (Vec<_>, _) = fields.into_iter().unzip();
    let shape = Shape { fields, width, trim: settings.trim.unwrap_or(true) };
    head.infer(format::Shape::Fixed(shape), unique_names(&names), Nesting::Nothing)
}

fn read_widths(settings: &Settings) -> Result<Vec<Field>, String> {
    let count = settings.list("widths").count();
    let names = settings.columns.clone().unwrap_or_else(|| vec![String::new(); count]);
    if names.len() != count {
        return Err(format!("the setting `widths` has {count} items, but `columns` has {}", names.len()));
    }
    let mut end = 0;
    let field = |(name, width): (String, &str)| {
        let parsed = width.parse::<u32>().ok().filter(|&width| width > 0);
        let start = end;
        end +=
            parsed.ok_or(format!("the setting `widths` cannot hold {width:?}; give whole numbers"))? as usize;
        Ok((name, start..end))
    };
    names.into_iter().zip(settings.list("widths")).map(field).collect()
}

/// A CSV file with a row for each field.
fn read_layout(text: &str) -> Result<Vec<Field>, Box<dyn std::error::Error>> {
    let settings = Settings::new("csv", &BTreeMap::new())?;
    let piece = Cutter::open(Cursor::new(text.to_owned()), "layout", &settings, None)?.cut(0, false)?;
    let batch = piece.batch.ok_or("it has no fields")?;
    let unpacked = Unpacked::new(&batch)?;
    let records = unpacked.records()?;
    if let Some(failed) = records.failed.first() {
        return Err(format!("line {}: {}", failed.line, failed.reason).into());
    }
    let rows = &records.tables[0];
    let column = |names: &[&str]| {
        let position = |name: &&str| rows.columns.iter().position(|column| fold_name(&column.name) == *name);
        names.iter().find_map(position).map(|index| rows.column(index).map(str::trim))
    };
    let numbers = |names: &[&str]| {
        let number = |cell: &str| {
            cell.parse::<u32>().map(|number| number as usize).map_err(|_| format!("{cell:?} is no position"))
        };
        column(names).map(|cells| cells.map(number).collect::<Result<Vec<_>, _>>()).transpose()
    };
    let (starts, ends, lengths) = (numbers(&["start"])?, numbers(&["end"])?, numbers(&["length", "width"])?);
    const COLUMNS: &str = "it needs the columns `column`, `start`, and `length` or `end`";
    let (names, starts) = column(&["column", "name", "field"]).zip(starts).ok_or(COLUMNS)?;
    let base = usize::from(!starts.contains(&0));
    let field = |(index, name): (usize, &str)| {
        let start = starts[index];
        let end = lengths
            .as_ref()
            .map(|lengths| start + lengths[index])
            .or(ends.as_ref().map(|ends| ends[index] + 1));
        match end.ok_or(COLUMNS)? {
            end if end > start => Ok((name.to_owned(), start - base..end - base)),
            _ => Err(format!("the field {name:?} ends before it starts").into()),
        }
    };
    names.enumerate().map(field).collect()
}

impl Reader for Shape {
    fn split(&self, input: Input, _: &mut Nesting, out: &mut Framer) -> Result<Option<Step>, Fault> {
        Ok(lines::split(input, out))
    }

    fn read<'a>(&self, frames: Frames<'a>) -> Records<'a> {
        let (mut offsets, mut unpadded) = (Vec::new(), String::new());
        frames.read_text(|line, rows| {
            offsets.clear();
            let is_ascii = line.is_ascii();
            if !is_ascii {
                offsets.extend(line.char_indices().map(|(offset, _)| offset));
            }
            // Editors drop the spaces at the end of a line.
            let offset = |chars: usize| {
                if is_ascii { chars } else { *offsets.get(chars).unwrap_or(&usize::MAX) }.min(line.len())
            };
            let rest = line[offset(self.width)..].trim();
            if !rest.is_empty() {
                return Err(format!(
                    "the line has {:?} after its last field, which ends at {}",
                    excerpt(rest, 40),
                    self.width
                ));
            }
            for (field, column) in self.fields.iter().zip(&rows.columns) {
                let cell = &line[offset(field.start)..offset(field.end)];
                let is_number = column.declared && matches!(column.kind, Kind::Integer | Kind::Real);
                rows.cells.push(match cell.trim_ascii() {
                    trimmed if is_number => without_padding(trimmed, &mut unpadded),
                    trimmed if self.trim => trimmed,
                    _ => cell,
                });
            }
            Ok(Verdict::Kept)
        })
    }

    fn is_by_lines(&self) -> bool {
        true
    }
}

/// In a field that is declared a number, leading zeros only fill the width.
fn without_padding<'a>(cell: &str, out: &'a mut String) -> &'a str {
    let mut digits = cell.strip_prefix(['-', '+']).unwrap_or(cell);
    out.clear();
    out.push_str(&cell[..cell.len() - digits.len()]);
    while let [b'0', b'0'..=b'9', ..] = digits.as_bytes() {
        digits = &digits[1..];
    }
    out.push_str(digits);
    out
}
