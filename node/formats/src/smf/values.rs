//! The forms that a section's fields have.

use std::fmt::Write;
use std::ops::RangeInclusive;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use serde::Deserialize;

use crate::column::Kind;
use crate::copybook::{signed, write_packed};
use crate::ebcdic::{Alphabet, hex, write_hex};
use crate::moment::write_civil;

pub(super) const CLOCK_UNITS_PER_MICRO: u64 = 4096;
const CLOCK_EPOCH: DateTime = DateTime::constant(1900, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Form {
    Unsigned,
    Signed,
    Packed,
    Text,
    Hex,
    Date,
    Time,
    Stck,
    Stcke,
    /// In clock units, stored as microseconds.
    Duration,
    SignedDuration,
}

impl Form {
    /// A length of 0 is the rest of the section.
    pub fn lengths(self) -> RangeInclusive<usize> {
        match self {
            Form::Text | Form::Hex => 0..=usize::from(u16::MAX),
            Form::Unsigned | Form::Signed | Form::Packed => 1..=8,
            Form::Date | Form::Time => 4..=4,
            Form::Stck | Form::Duration | Form::SignedDuration => 8..=8,
            Form::Stcke => 16..=16,
        }
    }

    pub fn kind(self, length: usize) -> Kind {
        match self {
            Form::Unsigned | Form::Signed | Form::Packed if length <= 6 => Kind::Integer,
            Form::Unsigned | Form::Signed | Form::Packed | Form::Duration | Form::SignedDuration => {
                Kind::BigInteger
            }
            Form::Text | Form::Hex | Form::Time => Kind::Text,
            Form::Date => Kind::Date,
            Form::Stck | Form::Stcke => Kind::Timestamp,
        }
    }

    /// Appends nothing for a date or a clock value that is not set.
    #[inline]
    pub fn write(self, bytes: &[u8], alphabet: &Alphabet, out: &mut String) -> Result<(), String> {
        let mut digits = itoa::Buffer::new();
        let wrong = |what| format!("X'{}' is no {what}", hex(bytes));
        match self {
            Form::Unsigned => out.push_str(digits.format(unsigned(bytes))),
            Form::Duration => out.push_str(digits.format(unsigned(bytes) / CLOCK_UNITS_PER_MICRO)),
            Form::Signed => out.push_str(digits.format(signed(bytes) as i64)),
            Form::SignedDuration => {
                out.push_str(digits.format(signed(bytes) as i64 / CLOCK_UNITS_PER_MICRO as i64))
            }
            Form::Text => alphabet.write(alphabet.trim(bytes), out),
            Form::Hex => write_hex(bytes, out),
            Form::Time => write_plain(time_of_day(bytes).ok_or_else(|| wrong("time of day"))?, out),
            Form::Date if unsigned(bytes) >> 4 == 0 => {}
            _ if bytes.iter().all(|&byte| byte == 0) => {}
            Form::Date => write_plain(packed_date(bytes).ok_or_else(|| wrong("date"))?, out),
            Form::Packed => write_packed(bytes, 0, out).ok_or_else(|| wrong("packed number"))?,
            Form::Stck | Form::Stcke => {
                // The extended form has a byte more in front, which counts the clock's wraps.
                let (wraps, clock) = if self == Form::Stck { (0, bytes) } else { (bytes[0], &bytes[1..9]) };
                let micros = (i64::from(wraps) << 52) + (unsigned(clock) / CLOCK_UNITS_PER_MICRO) as i64;
                let civil = CLOCK_EPOCH.checked_add(SignedDuration::from_micros(micros));
                write_civil(civil.map_err(|_| wrong("clock value"))?, out);
            }
        }
        Ok(())
    }
}

fn write_plain(value: impl std::fmt::Display, out: &mut String) {
    write!(out, "{value}").expect("a String takes any text");
}

#[inline]
pub(super) fn unsigned(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d] => u32::from_be_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_be_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

/// From hundredths of a second since midnight.
pub(super) fn time_of_day(bytes: &[u8]) -> Option<Time> {
    Time::midnight().checked_add(SignedDuration::from_millis(unsigned(bytes) as i64 * 10)).ok()
}

/// From `0cyydddF`, where `c` counts the centuries since 1900.
pub(super) fn packed_date(bytes: &[u8]) -> Option<Date> {
    let packed = unsigned(bytes);
    let digit = |value: i32, place: u32| {
        Some((packed >> (4 * place) & 15) as i32).filter(|&it| it < 10).map(|it| value * 10 + it)
    };
    let number = (1..8)
        .rev()
        .try_fold(0, digit)
        .filter(|&number| number < 300_000 && matches!(packed & 15, 12 | 15))?;
    Date::new(1900 + (number / 1000) as i16, 1, 1)
        .ok()?
        .with()
        .day_of_year((number % 1000) as i16)
        .build()
        .ok()
}
