//! Lines of text, which end in LF, CRLF or CR.

use memchr::{memchr2, memchr2_iter};

use crate::csv::is_blank;
use crate::format::Point;
use crate::frames::{Framer, Input, Step};

pub(crate) const CONTINUED_LINE: &str =
    "this is the rest of a line that was read when the file ended there; check the row before it";

/// The line at `start`, and where the next begins. `None` means that more must be seen.
#[inline]
pub(crate) fn line_at(input: Input<'_>, start: usize) -> Option<(&[u8], usize)> {
    let rest = &input.bytes[start..];
    let end = memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
    let line_end_bytes = match rest[end..] {
        [] | [b'\r'] if !input.complete => return None,
        [] => 0,
        [b'\r', b'\n', ..] => 2,
        _ => 1,
    };
    Some((&rest[..end], start + end + line_end_bytes))
}

/// The step of a format that has a record on each line that is not blank.
#[inline]
pub(crate) fn split(input: Input, out: &mut Framer) -> Option<Step> {
    let (line, next) = line_at(input, 0)?;
    if !is_blank(line) {
        out.push(line);
    }
    Some(Step { bytes: next, lines: u64::from(next > line.len()) })
}

pub(crate) fn skip(input: Input, mut point: Point, lines: u64) -> Point {
    while point.line <= lines
        && point.offset < input.bytes.len()
        && let Some((_, next)) = line_at(input, point.offset)
    {
        point = Point { offset: next, line: point.line + 1 };
    }
    point
}

pub(crate) fn count_ends(text: &[u8]) -> u64 {
    memchr2_iter(b'\n', b'\r', text).filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}

/// The step over so many bytes.
pub(crate) fn step_over(input: Input, bytes: usize) -> Step {
    Step { bytes, lines: count_ends(&input.bytes[..bytes]) }
}
