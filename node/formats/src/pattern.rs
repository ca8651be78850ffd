//! Records of one line or several, whose fields are the named groups of a regular expression.

use std::borrow::Cow;

use regex::{Regex, RegexBuilder, bytes};
use serde::{Deserialize, Serialize};

use crate::csv::is_blank;
use crate::format::{self, Head, TextHead};
use crate::frames::{Fault, Framer, Frames, Input, Nesting, Reader, Step};
use crate::inference::unique_names;
use crate::lines::{self, line_at, step_over};
use crate::records::{Records, Verdict};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shape {
    pattern: String,
    start: Option<String>,
}

pub(crate) struct Pattern {
    record: Regex,
    /// The indexes of the named groups.
    groups: Vec<usize>,
    /// Matches the first line of each record. Without it, each line is one.
    start: Option<bytes::Regex>,
}

impl Shape {
    pub fn open(&self) -> Result<Pattern, String> {
        let wrong = |key: &str, error: regex::Error| format!("the setting `{key}` is wrong: {error}");
        let record = RegexBuilder::new(&self.pattern).dot_matches_new_line(true).build();
        let record = record.map_err(|error| wrong("pattern", error))?;
        let start = self
            .start
            .as_deref()
            .map(bytes::Regex::new)
            .transpose()
            .map_err(|error| wrong("start", error))?;
        let groups: Vec<usize> =
            record.capture_names().enumerate().filter_map(|(index, name)| name.map(|_| index)).collect();
        if groups.is_empty() {
            return Err("the setting `pattern` needs a named group for each column, such as (?<level>\\w+)"
                .to_owned());
        }
        Ok(Pattern { record, groups, start })
    }
}

pub(crate) fn read_head(head: TextHead) -> Result<Head, String> {
    let pattern = head.settings.get("pattern").ok_or("the format regex needs the setting `pattern`")?;
    let shape = Shape { pattern: pattern.to_owned(), start: head.settings.get("start").map(str::to_owned) };
    let names: Vec<String> = shape.open()?.record.capture_names().flatten().map(str::to_owned).collect();
    head.infer(format::Shape::Regex(shape), unique_names(&names), Nesting::Nothing)
}

impl Reader for Pattern {
    fn split(&self, input: Input, _: &mut Nesting, out: &mut Framer) -> Result<Option<Step>, Fault> {
        let Some((first, mut next)) = line_at(input, 0) else { return Ok(None) };
        let Some(start) = self.start.as_ref().filter(|_| !is_blank(first)) else {
            return Ok(lines::split(input, out));
        };
        let mut end = first.len();
        while next < input.bytes.len() || !input.complete {
            let Some((line, after)) = line_at(input, next) else { return Ok(None) };
            if start.is_match(line) {
                break;
            }
            if !is_blank(line) {
                end = next + line.len();
            }
            next = after;
        }
        out.push(&input.bytes[..end]);
        Ok(Some(step_over(input, next)))
    }

    fn read<'a>(&self, frames: Frames<'a>) -> Records<'a> {
        let mut found = self.record.capture_locations();
        frames.read_text(|record, rows| {
            let record = match record.contains('\r') {
                true => Cow::Owned(record.replace("\r\n", "\n").replace('\r', "\n")),
                false => Cow::Borrowed(record),
            };
            self.record
                .captures_read(&mut found, &record)
                .ok_or("it does not match the setting `pattern`")?;
            for &group in &self.groups {
                rows.cells.push(found.get(group).map_or("", |(start, end)| &record[start..end]));
            }
            Ok(Verdict::Kept)
        })
    }

    fn is_by_lines(&self) -> bool {
        true
    }

    fn advice(&self) -> &'static str {
        "check that the setting `start` matches the first line of each record"
    }
}
