//! What a picture and a usage say about a field.

use crate::column::Kind;
use crate::number::DOUBLE_DIGITS;

pub(super) const DIGITS_MAX: usize = 38;
const PICTURE_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usage {
    Display,
    Binary,
    Packed,
    Float(usize),
}

impl Usage {
    pub fn named(word: &str) -> Option<Usage> {
        Some(match word.replace("COMPUTATIONAL", "COMP").as_str() {
            "DISPLAY" => Usage::Display,
            "BINARY" | "COMP" | "COMP-0" | "COMP-4" | "COMP-5" => Usage::Binary,
            "COMP-3" | "PACKED-DECIMAL" => Usage::Packed,
            "COMP-1" => Usage::Float(4),
            "COMP-2" => Usage::Float(8),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sign {
    pub leading: bool,
    pub separate: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Text,
    /// A digit to a byte, one of which may carry the sign too.
    Zoned {
        sign_leads: bool,
    },
    /// With a sign, a point or other characters written out.
    Edited {
        point: Option<char>,
    },
    Binary,
    Packed,
    Float,
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub bytes: usize,
    pub form: Form,
    pub signed: bool,
    digits: usize,
    /// Digits after an implied point. A negative one stands for zeros that are not stored.
    pub scale: i32,
}

impl Field {
    pub fn new(picture: Option<&str>, usage: Usage, sign: Option<Sign>) -> Result<Field, String> {
        if let Usage::Float(bytes) = usage {
            return Ok(Field { bytes, form: Form::Float, signed: true, digits: DOUBLE_DIGITS, scale: 0 });
        }
        let written = picture.ok_or("the item has neither a picture nor items inside it")?;
        let wrong = |problem: &str| format!("the picture {written} {problem}");
        let symbols = expand(written).ok_or_else(|| wrong("is malformed, or too long"))?;
        let count = |text: &str, wanted: &str| text.chars().filter(|symbol| wanted.contains(*symbol)).count();
        if count(&symbols, "XA9SVPZ*+-.,$B0/CRD") < symbols.len() {
            return Err(wrong("has a symbol that is not supported"));
        }
        let width = symbols.len() - count(&symbols, "SVP");
        let is_edited = count(&symbols, "9SVP") < symbols.len();
        if width == 0 || (is_edited && usage != Usage::Display) {
            return Err(wrong("does not fit its usage"));
        }
        // Slashes, blanks and zeros make dates and codes of the digits.
        if count(&symbols.replace("DB", ""), "XA/B0") > 0 {
            return Ok(Field { bytes: width, form: Form::Text, signed: false, digits: 0, scale: 0 });
        }
        let digits = count(&symbols, "9Z*+-$");
        if digits + count(&symbols, "P") > DIGITS_MAX {
            return Err(wrong(&format!("has more than {DIGITS_MAX} digits")));
        }
        let scale = match symbols.split_once('V') {
            _ if symbols.trim_start_matches(['S', 'V']).starts_with('P') => count(&symbols, "9P") as i32,
            _ if symbols.contains('P') => -(count(&symbols, "P") as i32),
            Some((_, fraction)) => count(fraction, "9Z*") as i32,
            None => 0,
        };
        let clause = sign.unwrap_or_default();
        let (form, bytes) = match usage {
            Usage::Packed => (Form::Packed, digits / 2 + 1),
            Usage::Binary => (Form::Binary, binary_bytes(digits)),
            _ if is_edited || clause.separate => {
                (Form::Edited { point: point(&symbols) }, width + usize::from(clause.separate))
            }
            _ => (Form::Zoned { sign_leads: clause.leading }, width),
        };
        Ok(Field { bytes, form, signed: symbols.starts_with('S') || sign.is_some(), digits, scale })
    }

    pub fn kind(&self) -> Kind {
        let has_fraction =
            self.scale > 0 || matches!(self.form, Form::Float | Form::Edited { point: Some(_) });
        match self.digits + (-self.scale).max(0) as usize {
            _ if self.form == Form::Text => Kind::Text,
            ..=DOUBLE_DIGITS if has_fraction => Kind::Real,
            ..=DOUBLE_DIGITS => Kind::Integer,
            ..=18 if !has_fraction => Kind::BigInteger,
            _ => Kind::Decimal,
        }
    }
}

/// Writes out repeats such as `9(4)`.
fn expand(picture: &str) -> Option<String> {
    let mut pieces = picture.split('(');
    let mut symbols = pieces.next()?.to_owned();
    for piece in pieces {
        let ((count, rest), symbol) = (piece.split_once(')')?, symbols.pop()?);
        let count = count.parse::<u32>().ok().map(|count| count as usize);
        symbols.extend(std::iter::repeat_n(
            symbol,
            count.filter(|count| symbols.len() + count <= PICTURE_BYTES_MAX)?,
        ));
        symbols.push_str(rest);
    }
    Some(symbols)
}

/// A copybook does not say whether its program swaps comma and point, but a picture such as `ZZ9,99` does.
fn point(symbols: &str) -> Option<char> {
    let (before, after) = symbols.rsplit_once([',', '.'])?;
    let last = symbols[before.len()..].chars().next()?;
    let is_thousands =
        after.chars().take_while(|symbol| "9Z*".contains(*symbol)).count() == 3 && !before.contains('.');
    (last == '.' || !is_thousands).then_some(last)
}

fn binary_bytes(digits: usize) -> usize {
    match digits {
        ..=4 => 2,
        5..=9 => 4,
        10..=18 => 8,
        // As many as hold the digits and a sign.
        _ => (10_u128.pow(digits as u32).ilog2() as usize + 2).div_ceil(8),
    }
}
