//! Numbers as people write them, read without losing a digit.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::column::Misfit;

/// A double holds any number of this many digits.
pub(crate) const DOUBLE_DIGITS: usize = 15;
const LENGTH_MAX: usize = 1000;
const EXPONENT_MAX: u32 = 400;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum DecimalMark {
    Point,
    Comma,
    /// Nothing in the file decides: `1.234` is a decimal, and `1,234` is ambiguous.
    LikelyPoint,
    /// Nothing decides, and the file looks continental: both are ambiguous.
    Unknown,
}

/// What may stand between thousands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Grouping {
    None,
    /// The other mark, an apostrophe or a no-break space.
    Usual,
    /// Plain spaces too, which otherwise suggest a telephone number.
    Spaces,
}

/// A number in plain spelling: an optional minus, digits, and perhaps a point with more digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number<'a> {
    text: &'a str,
    /// The point's index, or else the length.
    point: usize,
    spelling: Spelling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spelling {
    Usual,
    Scientific,
    /// As likely a code, such as `+4930123` or `12E4`: a number only where the column is known to hold one.
    Doubtful,
}

impl<'a> Number<'a> {
    /// For a text that was read as a number before, when [`Number::point`] was noted.
    #[inline]
    pub(crate) fn again(text: &'a str, point: usize) -> Number<'a> {
        Number { text, point, spelling: Spelling::Usual }
    }

    pub(crate) fn point(&self) -> usize {
        self.point
    }

    #[inline]
    pub fn as_str(&self) -> &'a str {
        self.text
    }

    #[inline]
    pub fn is_negative(&self) -> bool {
        self.text.starts_with('-')
    }

    /// The digits before the point.
    #[inline]
    pub fn whole(&self) -> &'a [u8] {
        &self.text.as_bytes()[usize::from(self.is_negative())..self.point]
    }

    /// The digits after the point.
    #[inline]
    pub fn fraction(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.point + 1..).unwrap_or_default()
    }

    /// How many digits after the point it needs.
    #[inline]
    pub fn scale(&self) -> usize {
        self.fraction().iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)
    }

    #[inline]
    pub fn to_integer(&self) -> Option<i64> {
        if self.scale() > 0 { None } else { self.text[..self.point].parse().ok() }
    }

    /// The nearest double, unless the number is beyond a double's range.
    #[inline]
    pub fn to_nearest_real(&self) -> Option<f64> {
        let real: f64 = fast_float2::parse(self.text).ok()?;
        (real.is_finite() && (real != 0.0 || self.scale() == 0)).then_some(real)
    }

    /// The double that prints as this number, if there is one.
    pub fn to_exact_real(&self) -> Option<f64> {
        let real = self.to_nearest_real()?;
        let scale = self.scale();
        if self.whole().len() + scale <= DOUBLE_DIGITS {
            return Some(real);
        }
        let significant = self.without_trailing_zeros().as_str();
        let mut buffer = zmij::Buffer::new();
        let shortest = buffer.format_finite(real);
        if shortest == significant {
            return Some(real);
        }
        let mut expanded = String::new();
        write_real(real, &mut expanded);
        (expanded == significant).then_some(real)
    }

    pub(crate) fn without_trailing_zeros(&self) -> Number<'a> {
        let scale = self.scale();
        Number { text: &self.text[..self.point + scale + usize::from(scale > 0)], ..*self }
    }

    #[inline]
    pub(crate) fn compare(&self, other: Number) -> Ordering {
        let is_below_zero = |it: &Number| it.is_negative() && (it.whole() != b"0" || it.scale() > 0);
        let size = || {
            let (whole, other_whole) = (self.whole(), other.whole());
            let by_whole = whole.len().cmp(&other_whole.len()).then_with(|| whole.iter().cmp(other_whole));
            by_whole.then_with(|| self.fraction()[..self.scale()].cmp(&other.fraction()[..other.scale()]))
        };
        match (is_below_zero(self), is_below_zero(&other)) {
            (false, false) => size(),
            (true, true) => size().reverse(),
            (is_below, other_is_below) => other_is_below.cmp(&is_below),
        }
    }

    pub(crate) fn spelling(&self) -> Spelling {
        self.spelling
    }
}

/// Appends the shortest plain spelling of a finite double.
pub fn write_real(real: f64, out: &mut String) {
    let mut buffer = zmij::Buffer::new();
    let mut scratch = String::new();
    let shortest = buffer.format(real);
    let Ok(number) = read(shortest, DecimalMark::Point, Grouping::None, &mut scratch) else {
        return out.push_str(shortest);
    };
    out.push_str(number.without_trailing_zeros().as_str());
}

#[inline]
pub(crate) fn read<'a>(
    cell: &'a str,
    mark: DecimalMark,
    grouping: Grouping,
    scratch: &'a mut String,
) -> Result<Number<'a>, Misfit> {
    if let Some(number) = read_plain(cell, mark) {
        return Ok(number);
    }
    let spelling = match mark {
        DecimalMark::Point => respell(cell, '.', grouping, scratch)?,
        DecimalMark::Comma => respell(cell, ',', grouping, scratch)?,
        DecimalMark::LikelyPoint | DecimalMark::Unknown => respell_undecided(cell, grouping, scratch)?,
    };
    Ok(Number { text: scratch, point: scratch.find('.').unwrap_or(scratch.len()), spelling })
}

/// Reads a number that may have this currency symbol.
pub(crate) fn read_amount<'a>(
    cell: &str,
    symbol: char,
    mark: DecimalMark,
    grouping: Grouping,
    scratch: &'a mut String,
) -> Result<Number<'a>, Misfit> {
    let bare = split_currency(cell).filter(|(found, _)| *found == symbol).map(|(_, bare)| bare);
    let mut respelled = String::new();
    let number = read(bare.as_deref().unwrap_or(cell), mark, grouping, &mut respelled)?;
    scratch.clear();
    scratch.push_str(number.text);
    // Beside a symbol, brackets are plainly a sign.
    let spelling = if bare.is_some() { Spelling::Usual } else { number.spelling };
    Ok(Number { text: scratch, point: number.point, spelling })
}

/// The symbol that stands before or after the digits, and the cell without it.
pub(crate) fn split_currency(cell: &str) -> Option<(char, String)> {
    // Unicode's block of currency symbols begins with old ones and holds the euro's.
    let is_symbol = |character| matches!(character, '$' | '£' | '¥' | '\u{20a0}'..='\u{20bf}');
    let (at, symbol) = cell.char_indices().find(|&(_, character)| is_symbol(character))?;
    let (before, after) = (cell[..at].trim_end(), cell[at + symbol.len_utf8()..].trim_start());
    let is_sign = |text: &str| matches!(text, "" | "-" | "+" | "(" | ")" | "\u{2212}");
    (is_sign(before) || is_sign(after)).then(|| (symbol, [before, after].concat()))
}

/// As [`write_scaled`], for ASCII digits that may have leading zeros.
#[inline]
pub(crate) fn write_digits(negative: bool, mut digits: &[u8], scale: i32, out: &mut String) {
    while let [b'0', rest @ ..] = digits {
        digits = rest;
    }
    write_scaled(negative, str::from_utf8(digits).expect("digits are ASCII"), scale, out);
}

/// Appends the number that has these digits, the last `scale` of them after the point. A negative scale adds
/// zeros, at most 40.
#[inline(always)]
pub(crate) fn write_scaled(negative: bool, digits: &str, scale: i32, out: &mut String) {
    const ZEROS: &str = "0000000000000000000000000000000000000000";
    let digits = if digits == "0" { "" } else { digits };
    if negative && !digits.is_empty() {
        out.push('-');
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.max(0) as usize));
    if whole.is_empty() {
        out.push('0');
    } else {
        out.push_str(whole);
    }
    if scale > 0 {
        out.push('.');
        if fraction.len() < scale as usize {
            out.push_str(&ZEROS[fraction.len()..scale as usize]);
        }
        out.push_str(fraction);
    } else if scale < 0 && !whole.is_empty() {
        out.push_str(&ZEROS[..-scale as usize]);
    }
}

/// The commonest spelling of a number, which needs no rewriting.
#[inline]
pub(crate) fn read_plain(cell: &str, mark: DecimalMark) -> Option<Number<'_>> {
    let point = find_plain_point(cell.as_bytes())?;
    let is_plain = point == cell.len() || matches!(mark, DecimalMark::Point | DecimalMark::LikelyPoint);
    is_plain.then_some(Number { text: cell, point, spelling: Spelling::Usual })
}

/// Reads, in one pass, a plain integer that is short enough for every numeric kind.
#[inline]
pub(crate) fn read_short_integer(cell: &str) -> Option<i64> {
    let (sign, digits) = match cell.as_bytes() {
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    if matches!(digits, [] | [b'0', _, ..]) || digits.len() > DOUBLE_DIGITS {
        return None;
    }
    let push = |value: i64, digit: &u8| digit.is_ascii_digit().then(|| value * 10 + i64::from(digit - b'0'));
    digits.iter().try_fold(0, push).map(|value| sign * value)
}

/// `None` unless the cell is in plain spelling already.
#[inline(always)]
fn find_plain_point(cell: &[u8]) -> Option<usize> {
    let start = usize::from(cell.first() == Some(&b'-'));
    let digits = cell[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    if digits == 0 || (digits > 1 && cell[start] == b'0') || cell.len() > LENGTH_MAX {
        return None;
    }
    let point = start + digits;
    match &cell[point..] {
        [] => Some(point),
        [b'.', fraction @ ..] if !fraction.is_empty() && are_digits(fraction) => Some(point),
        _ => None,
    }
}

#[inline]
fn are_digits(bytes: &[u8]) -> bool {
    // A digit's high half is 3, and stays so when 6 is added.
    let (words, rest) = bytes.as_chunks::<8>();
    let high_halves = |word: u64| word & 0xf0f0_f0f0_f0f0_f0f0 == 0x3030_3030_3030_3030;
    let is_digits = |word: u64| high_halves(word) && high_halves(word + 0x0606_0606_0606_0606);
    words.iter().all(|&word| is_digits(u64::from_ne_bytes(word))) && rest.iter().all(u8::is_ascii_digit)
}

/// The decimal mark that this cell alone proves, if any.
pub(crate) fn evidence(cell: &str, scratch: &mut String) -> Option<DecimalMark> {
    let mut reads_with = |mark| respell(cell, mark, Grouping::Spaces, scratch).is_ok();
    match (reads_with('.'), reads_with(',')) {
        (true, false) => Some(DecimalMark::Point),
        // Points alone prove nothing: 192.168.100.200 is an address.
        (false, true) if cell.contains(',') => Some(DecimalMark::Comma),
        _ => None,
    }
}

fn respell_undecided(cell: &str, grouping: Grouping, out: &mut String) -> Result<Spelling, Misfit> {
    if cell.contains([',', '.']) && respell(cell, ',', grouping, out).is_ok() {
        return Err(Misfit::AmbiguousNumber);
    }
    respell(cell, '.', grouping, out)
}

/// Leaves the plain spelling in `out`.
fn respell(cell: &str, mark: char, grouping: Grouping, out: &mut String) -> Result<Spelling, Misfit> {
    if cell.len() > LENGTH_MAX {
        return Err(Misfit::NotNumber);
    }
    let (negative, unusual_sign, unsigned) = split_sign(cell);
    let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent)),
        None => (unsigned, None),
    };
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    if !are_digits(fraction.as_bytes()) || (whole.is_empty() && fraction.is_empty()) {
        return Err(Misfit::NotNumber);
    }

    out.clear();
    out.extend(negative.then_some('-'));
    let start = out.len();
    push_whole(whole, grouping, out)?;
    let whole_digits = out.len() - start;
    out.push_str(fraction);
    let shift = match exponent {
        None => 0,
        Some(exponent) => {
            let shift = exponent.parse::<i32>().ok().filter(|shift| shift.unsigned_abs() <= EXPONENT_MAX);
            shift.ok_or(Misfit::NotNumber)?
        }
    };
    place_point(out, start, whole_digits as isize + shift as isize);

    let bare_exponent = exponent.is_some_and(|exponent| !exponent.starts_with(['+', '-']));
    Ok(if fraction.is_empty() && (unusual_sign || bare_exponent || mantissa.ends_with(mark)) {
        Spelling::Doubtful
    } else if exponent.is_some() {
        Spelling::Scientific
    } else {
        Spelling::Usual
    })
}

/// Whether it is negative, whether the sign is other than a leading minus, and the rest.
fn split_sign(cell: &str) -> (bool, bool, &str) {
    let in_brackets = || cell.strip_prefix('(')?.strip_suffix(')');
    if let Some(rest) = cell.strip_prefix(['-', '\u{2212}']) {
        (true, false, rest)
    } else if let Some(rest) = cell.strip_suffix('-').or_else(in_brackets) {
        (true, true, rest)
    } else if let Some(rest) = cell.strip_prefix('+') {
        (false, true, rest)
    } else {
        (false, false, cell)
    }
}

fn push_whole(whole: &str, grouping: Grouping, out: &mut String) -> Result<(), Misfit> {
    match whole.chars().find(|character| !character.is_ascii_digit()) {
        None if whole.len() > 1 && whole.starts_with('0') => return Err(Misfit::LeadingZeros),
        None => out.push_str(whole),
        Some(separator) => {
            let allowed = match separator {
                ',' | '.' | '\'' | '\u{2019}' | '\u{a0}' | '\u{202f}' | '\u{2009}' => {
                    grouping != Grouping::None
                }
                ' ' => grouping == Grouping::Spaces,
                _ => false,
            };
            if !allowed || whole.starts_with('0') {
                return Err(Misfit::NotNumber);
            }
            for (index, group) in whole.split(separator).enumerate() {
                let lengths = if index == 0 { 1..=3 } else { 3..=3 };
                if !lengths.contains(&group.len()) || !are_digits(group.as_bytes()) {
                    return Err(Misfit::NotNumber);
                }
                out.push_str(group);
            }
        }
    }
    Ok(())
}

/// Puts the point after `whole_digits` of the digits at `start`, padding with zeros on either side.
fn place_point(out: &mut String, start: usize, whole_digits: isize) {
    for _ in whole_digits..1 {
        out.insert(start, '0');
    }
    let point = start + whole_digits.max(1) as usize;
    if point < out.len() {
        out.insert(point, '.');
    } else {
        out.extend(std::iter::repeat_n('0', point - out.len()));
    }
    let zeros = out[start..point - 1].bytes().take_while(|&digit| digit == b'0').count();
    out.drain(start..start + zeros);
}
