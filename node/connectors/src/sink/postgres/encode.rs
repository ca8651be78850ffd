//! Rows in the two formats of COPY.

use std::io::Write;

use quayside_formats::{Kind, Number, Value};

use crate::sink::types::ColumnType;

/// PostgreSQL counts from the year 2000.
const EPOCH_UNIX_MICROS: i64 = 946_684_800_000_000;
const DAY_MICROS: i64 = 86_400_000_000;

pub(super) trait Format {
    const NAME: &str;
    const HEADER: &[u8];
    const TRAILER: &[u8];

    fn begin_row(width: usize, out: &mut Vec<u8>);
    fn push(value: Value, column_type: &ColumnType, out: &mut Vec<u8>);
    fn end_row(out: &mut Vec<u8>);
}

/// Spares the server all parsing.
pub(super) struct Binary;

impl Binary {
    /// Only the server can read the other types, or knows the time zone of a time that has no offset.
    pub fn has(column_type: ColumnType) -> bool {
        !matches!(column_type, ColumnType::Other | ColumnType::Instant { .. })
    }
}

impl Format for Binary {
    const NAME: &str = "binary";
    const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
    const TRAILER: &[u8] = b"\xff\xff";

    fn begin_row(width: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&(width as u16).to_be_bytes());
    }

    #[inline(always)]
    fn push(value: Value, column_type: &ColumnType, out: &mut Vec<u8>) {
        match (value, column_type) {
            (Value::Null, _) => out.extend_from_slice(&(-1_i32).to_be_bytes()),
            (Value::Text(text), _) => push_sized(text.as_bytes(), out),
            (Value::Boolean(boolean), _) => push_sized(&[boolean.into()], out),
            (Value::Integer(integer), ColumnType::Integer { bytes: 2 }) => {
                push_sized(&(integer as i16).to_be_bytes(), out)
            }
            (Value::Integer(integer), ColumnType::Integer { bytes: 4 }) => {
                push_sized(&(integer as i32).to_be_bytes(), out)
            }
            (Value::Integer(integer), _) => push_sized(&integer.to_be_bytes(), out),
            (Value::Real(real, _), ColumnType::Float { bytes: 4 }) => {
                push_sized(&(real as f32).to_be_bytes(), out)
            }
            (Value::Real(real, _), _) => push_sized(&real.to_be_bytes(), out),
            (Value::Decimal(number), _) => push_numeric(number, out),
            (Value::Moment(moment), ColumnType::Date | ColumnType::Inferred { kind: Kind::Date, .. }) => {
                let days = (moment.unix_micros() - EPOCH_UNIX_MICROS) / DAY_MICROS;
                push_sized(&(days as i32).to_be_bytes(), out);
            }
            (Value::Moment(moment), _) => {
                push_sized(&(moment.unix_micros() - EPOCH_UNIX_MICROS).to_be_bytes(), out)
            }
        }
    }

    fn end_row(_: &mut Vec<u8>) {}
}

#[inline(always)]
fn push_sized(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(bytes.len() as u32).to_be_bytes());
    out.extend_from_slice(bytes);
}

/// Digits in base 10,000, counted from the point. The server strips zeros at either end.
fn push_numeric(number: Number, out: &mut Vec<u8>) {
    let (whole, fraction) = (number.whole(), number.fraction());
    let whole_groups = whole.len().div_ceil(4);
    let groups = whole_groups + fraction.len().div_ceil(4);
    let sign = if number.is_negative() { 0x4000 } else { 0 };
    out.extend_from_slice(&(8 + 2 * groups as u32).to_be_bytes());
    let header = [groups, whole_groups - 1, sign, fraction.len()].map(|word| (word as u16).to_be_bytes());
    out.extend_from_slice(header.as_flattened());

    let value = |digits: &[u8]| digits.iter().fold(0, |value, digit| value * 10 + u16::from(digit - b'0'));
    let (first, whole) = whole.as_rchunks::<4>();
    let (fraction, last) = fraction.as_chunks::<4>();
    if !first.is_empty() {
        out.extend_from_slice(&value(first).to_be_bytes());
    }
    for group in whole.iter().chain(fraction) {
        out.extend_from_slice(&value(group).to_be_bytes());
    }
    if !last.is_empty() {
        out.extend_from_slice(&(value(last) * [1000, 100, 10][last.len() - 1]).to_be_bytes());
    }
}

pub(super) struct Text;

impl Format for Text {
    const NAME: &str = "text";
    const HEADER: &[u8] = b"";
    const TRAILER: &[u8] = b"";

    fn begin_row(_: usize, _: &mut Vec<u8>) {}

    fn push(value: Value, _: &ColumnType, out: &mut Vec<u8>) {
        match value {
            Value::Null => out.extend_from_slice(b"\\N"),
            Value::Boolean(boolean) => out.push(if boolean { b't' } else { b'f' }),
            Value::Integer(integer) => write!(out, "{integer}").expect("a Vec takes any bytes"),
            Value::Real(_, number) | Value::Decimal(number) => {
                out.extend_from_slice(number.as_str().as_bytes())
            }
            Value::Moment(moment) => out.extend_from_slice(moment.as_str().as_bytes()),
            Value::Text(text) => {
                for byte in text.bytes() {
                    match byte {
                        b'\\' => out.extend_from_slice(b"\\\\"),
                        b'\t' => out.extend_from_slice(b"\\t"),
                        b'\n' => out.extend_from_slice(b"\\n"),
                        b'\r' => out.extend_from_slice(b"\\r"),
                        _ => out.push(byte),
                    }
                }
            }
        }
        out.push(b'\t');
    }

    fn end_row(out: &mut Vec<u8>) {
        out.pop();
        out.push(b'\n');
    }
}
