//! JSON: a value on each line, or the elements of arrays, or values one after another.

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use serde::{Deserialize, Serialize};

use crate::column::{Column, Kind};
use crate::fields::{self, DEPTH_MAX, Fields, SEPARATOR};
use crate::format::{self, Head, Point, TextHead};
use crate::frames::{Fault, Framer, Frames, Input, Nesting, Reader, Step};
use crate::lines::{self, count_ends, step_over};
use crate::number::{self, DecimalMark, Grouping};
use crate::records::Records;

const LINES_SAMPLED: usize = 20;
/// What follows the chosen array is passed in steps of this size.
const TAIL_STEP_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// A malformed line fails alone.
    Lines,
    Values,
    /// One array inside the document.
    Member,
}

pub(crate) fn read_head(head: TextHead) -> Result<Head, String> {
    let mut settings = head.settings.clone();
    (settings.notation.decimal, settings.notation.grouping) =
        (Some(DecimalMark::Point), Some(Grouping::None));
    let mut head = TextHead { settings: &settings, ..head };
    let (shape, nesting) = match settings.get("element") {
        None if has_lines(head.input) => (Shape::Lines, Nesting::Nothing),
        None => (Shape::Values, Nesting::Nothing),
        Some(path) => {
            let bytes = find_array(head.input.bytes, path)
                .ok_or(format!("the setting `element`: no array {path:?} begins in the first MiB"))?;
            let line = head.start.line + count_ends(&head.input.bytes[..bytes]);
            (head.start, head.input.bytes) =
                (Point { offset: head.start.offset + bytes, line }, &head.input.bytes[bytes..]);
            (Shape::Member, Nesting::Array)
        }
    };
    head.infer(format::Shape::Json(shape), Vec::new(), nesting)
}

/// Whether most of the first lines are whole objects, or all begin like one.
fn has_lines(head: Input) -> bool {
    let lines = head.bytes.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii);
    let lines: Vec<&[u8]> = lines.filter(|line| !line.is_empty()).take(LINES_SAMPLED).collect();
    let is_object = |line: &[u8]| {
        let mut parser = Jiter::new(line);
        line[0] == b'{' && parser.next_skip().and_then(|()| parser.finish()).is_ok()
    };
    let whole = lines.iter().filter(|line| is_object(line)).count();
    whole > 0
        && !lines[0].starts_with(b"[")
        && (whole * 2 > lines.len() || lines.iter().all(|line| line[0] == b'{'))
}

/// The offset after the bracket of the array at this path of keys.
fn find_array(head: &[u8], path: &str) -> Option<usize> {
    let mut parser = Jiter::new(head);
    for wanted in path.split('/') {
        let mut found = parser.next_object().ok()?? == wanted;
        while !found {
            parser.next_skip().ok()?;
            found = parser.next_key().ok()?? == wanted;
        }
    }
    (parser.peek().ok()? == Peek::Array).then(|| parser.current_index() + 1)
}

impl Reader for Shape {
    fn split(&self, input: Input, nesting: &mut Nesting, out: &mut Framer) -> Result<Option<Step>, Fault> {
        if let Shape::Lines = self {
            return Ok(lines::split(input, out));
        }
        if *nesting == Nesting::Past {
            let whole = input.complete || input.bytes.len() >= TAIL_STEP_BYTES;
            return Ok(whole.then(|| Step { bytes: input.bytes.len().min(TAIL_STEP_BYTES), lines: 0 }));
        }
        let in_array = *nesting == Nesting::Array;
        let is_gap = |byte: &&u8| byte.is_ascii_whitespace() || **byte == 0x1a || **byte == b',';
        let start = input.bytes.iter().take_while(is_gap).count();
        let end = match (input.bytes.get(start), in_array) {
            (None, _) if !input.complete => return Ok(None),
            (None, _) => start,
            (Some(b'['), false) => {
                *nesting = Nesting::Array;
                start + 1
            }
            (Some(b']'), true) => {
                *nesting = if let Shape::Member = self { Nesting::Past } else { Nesting::Nothing };
                start + 1
            }
            _ => {
                let Some(end) = value_end(input, start)? else { return Ok(None) };
                out.push_tagged(&input.bytes[start..end], count_ends(&input.bytes[..start]), 0);
                end
            }
        };
        Ok(Some(step_over(input, end)))
    }

    fn read<'a>(&self, frames: Frames<'a>) -> Records<'a> {
        let mut flattener = Flattener::default();
        fields::read_all(frames, |record, fields| flattener.read(record, fields))
    }

    fn is_by_lines(&self) -> bool {
        matches!(self, Shape::Lines)
    }

    fn advice(&self) -> &'static str {
        "look for an unclosed quote or bracket there; if the records are an array inside it, set `element`"
    }
}

fn value_end(input: Input, start: usize) -> Result<Option<usize>, Fault> {
    use JsonErrorType::*;
    let mut parser = Jiter::new(&input.bytes[start..]);
    let result = parser.next_skip();
    let end = start + result.as_ref().map_or_else(|error| error.index, |()| parser.current_index());
    match result {
        // What is seen so far may be the front of a longer number, word or escape.
        _ if !input.complete && end + "\\ud83d\\ude00".len() > input.bytes.len() => Ok(None),
        Ok(()) => Ok(Some(end)),
        Err(JiterError {
            error_type:
                JiterErrorType::JsonError(
                    EofWhileParsingList
                    | EofWhileParsingObject
                    | EofWhileParsingString
                    | EofWhileParsingValue,
                ),
            ..
        }) => Ok(None),
        Err(error) => Err(Fault {
            lines: count_ends(&input.bytes[..end.min(input.bytes.len())]),
            reason: format!("it is not JSON: {}", error.error_type),
        }),
    }
}

fn malformed(error: JiterError) -> String {
    format!("it is not JSON: {} at byte {}", error.error_type, error.index + 1)
}

/// Gives each value of an object a column, named by the keys on the way to it.
#[derive(Default)]
struct Flattener {
    name: String,
    scratch: String,
}

impl Flattener {
    fn read(&mut self, record: &str, fields: &mut Fields) -> Result<(), String> {
        let mut parser = Jiter::new(record.as_bytes());
        self.name.clear();
        match parser.peek().map_err(malformed)? {
            Peek::Object => self.read_object(&mut parser, record, fields, 1)?,
            _ => {
                self.name.push_str("value");
                self.read_value(&mut parser, record, fields, 1)?;
            }
        }
        parser.finish().map_err(malformed)
    }

    fn read_object(
        &mut self,
        parser: &mut Jiter,
        record: &str,
        fields: &mut Fields,
        depth: usize,
    ) -> Result<(), String> {
        if depth > DEPTH_MAX {
            return Err(format!("it is nested more than {DEPTH_MAX} deep"));
        }
        let stem = self.name.len();
        let mut next = parser.known_object().map_err(malformed)?;
        while let Some(key) = next {
            self.name.truncate(stem);
            self.name.push_str(key);
            self.read_value(parser, record, fields, depth)?;
            next = parser.next_key().map_err(malformed)?;
        }
        Ok(())
    }

    #[inline]
    fn read_value(
        &mut self,
        parser: &mut Jiter,
        record: &str,
        fields: &mut Fields,
        depth: usize,
    ) -> Result<(), String> {
        let peek = parser.peek().map_err(malformed)?;
        if peek == Peek::Object {
            self.name.push(SEPARATOR);
            return self.read_object(parser, record, fields, depth + 1);
        }
        if peek == Peek::String {
            let text = parser.known_str().map_err(malformed)?;
            let column = fields.set(&self.name, text)?;
            if !column.firm && is_quoted_scalar(column, text, &mut self.scratch) {
                (column.kind, column.firm) = (Kind::Text, true);
            }
            return Ok(());
        }
        let start = parser.current_index();
        parser.known_skip(peek).map_err(malformed)?;
        let written = &record[start..parser.current_index()];
        let cell = match peek {
            Peek::Null => "",
            Peek::Array => without_spaces(written, &mut self.scratch),
            // `1e3` is a doubtful number as text, but not here.
            _ if peek.is_num() && written.bytes().any(|byte| byte | 0x20 == b'e') => {
                number::read(written, DecimalMark::Point, Grouping::None, &mut self.scratch)
                    .map_or(written, |number| number.as_str())
            }
            _ => written,
        };
        fields.set(&self.name, cell)?.holds_json |= peek == Peek::Array;
        Ok(())
    }
}

/// Whether a string would be taken for a number or a boolean, which its quotes say that it is not.
#[inline]
fn is_quoted_scalar(column: &Column, text: &str, scratch: &mut String) -> bool {
    let kind = match text.trim_ascii_start().as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', ..] => return false,
        [b't' | b'T' | b'f' | b'F', ..] => Kind::Boolean,
        [b'0'..=b'9' | b'-' | b'+' | b'(' | b'.', ..] => Kind::Decimal,
        _ => return false,
    };
    column.value(text, kind, scratch).is_ok()
}

/// So that a value is stored alike however its file was indented.
fn without_spaces<'a>(json: &str, out: &'a mut String) -> &'a str {
    let (mut in_string, mut escaped) = (false, false);
    out.clear();
    out.extend(json.chars().filter(|&character| {
        in_string ^= character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        in_string || !character.is_ascii_whitespace()
    }));
    out
}
