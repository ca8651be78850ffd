//! Dates and times in their usual spellings.

use std::fmt::Write;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::column::Misfit;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DateStyle {
    pub order: Option<DateOrder>,
    /// Whether `24` is a year. Only a setting can say so, since 01-02-03 proves nothing.
    pub short_years: bool,
    /// How a spreadsheet's day numbers are counted. Only a setting can say so, since nothing in them tells.
    pub day_numbers: Option<DayNumbers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum DayNumbers {
    From1900,
    From1904,
}

/// A date, perhaps with a time of day to the microsecond, and perhaps with an offset from UTC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment<'a> {
    text: &'a str,
    civil: DateTime,
    has_time: bool,
    offset_seconds: Option<i32>,
}

impl<'a> Moment<'a> {
    /// In ISO 8601: as written, if it was written so.
    pub fn as_str(&self) -> &'a str {
        self.text
    }

    pub fn has_time(&self) -> bool {
        self.has_time
    }

    pub fn has_offset(&self) -> bool {
        self.offset_seconds.is_some()
    }

    pub fn is_midnight(&self) -> bool {
        self.civil.time() == Time::midnight()
    }

    /// Since 1970 began: in UTC if it has an offset, and otherwise on its own clock.
    pub fn unix_micros(&self) -> i64 {
        let offset_micros = i64::from(self.offset_seconds.unwrap_or(0)) * 1_000_000;
        self.civil.duration_since(EPOCH).as_micros() as i64 - offset_micros
    }
}

/// With `compact`, eight bare digits are a date too.
pub(crate) fn read<'a>(
    cell: &'a str,
    style: DateStyle,
    compact: bool,
    scratch: &'a mut String,
) -> Result<Moment<'a>, Misfit> {
    let mut cursor = Cursor { rest: cell.as_bytes(), iso: true };
    let compact = compact && cell.len() == 8 && cell.bytes().all(|byte| byte.is_ascii_digit());
    let Some(parts) = (if compact { cursor.compact_parts(style) } else { cursor.date_parts() }) else {
        return read_day_number(cell, style, scratch);
    };
    let has_time = !cursor.rest.is_empty();
    let clock = if has_time { cursor.clock() } else { Some((Time::midnight(), None)) };
    let (time, offset_seconds) = clock.filter(|_| cursor.rest.is_empty()).ok_or(Misfit::NotDate)?;
    let date = parts.resolve(style)?;
    let moment = Moment { text: cell, civil: date.to_datetime(time), has_time, offset_seconds };
    if cursor.iso {
        return Ok(moment);
    }

    scratch.clear();
    let written = match (has_time, offset_seconds) {
        (false, _) => write!(scratch, "{date}"),
        (true, None) => write!(scratch, "{date} {time}"),
        (true, Some(offset)) => {
            let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
            write!(scratch, "{date} {time}{sign}{:02}:{:02}", minutes / 60, minutes % 60)
        }
    };
    written.expect("a String takes any text");
    Ok(Moment { text: scratch, ..moment })
}

/// Five digits reach from 1927 to 2173. A fraction is the time of day.
fn read_day_number<'a>(cell: &str, style: DateStyle, scratch: &'a mut String) -> Result<Moment<'a>, Misfit> {
    let (days, fraction) = cell.split_once(['.', ',']).unwrap_or((cell, "0"));
    let are_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if days.len() != 5 || days.starts_with('0') || !are_digits(days) || !are_digits(fraction) {
        return Err(Misfit::NotDate);
    }
    let day_zero = match style.day_numbers.ok_or(Misfit::DayNumber)? {
        DayNumbers::From1900 => DateTime::constant(1899, 12, 30, 0, 0, 0, 0),
        DayNumbers::From1904 => DateTime::constant(1904, 1, 1, 0, 0, 0, 0),
    };
    let days: f64 = format!("{days}.{fraction}").parse().map_err(|_| Misfit::NotDate)?;
    let civil = day_zero + SignedDuration::from_secs((days * 86_400.0).round() as i64);
    let has_time = civil.time() != Time::midnight();
    scratch.clear();
    write_civil(civil, scratch);
    Ok(Moment {
        text: if has_time { scratch } else { &scratch[.."1999-12-31".len()] },
        civil,
        has_time,
        offset_seconds: None,
    })
}

pub(crate) fn write_civil(civil: DateTime, out: &mut String) {
    write!(out, "{} {}", civil.date(), civil.time()).expect("a String takes any text");
}

/// To the microsecond.
pub(crate) fn write_utc(instant: Timestamp, out: &mut String) {
    let civil = TimeZone::UTC.to_datetime(instant);
    write_civil(civil - SignedDuration::from_nanos(civil.nanosecond().into()), out);
    out.push('Z');
}

/// `None` for a time that the zone's clocks skipped, or showed twice.
pub(crate) fn to_utc(civil: DateTime, zone: &TimeZone) -> Option<Timestamp> {
    zone.to_ambiguous_timestamp(civil).unambiguous().ok()
}

pub(crate) fn find_zone(name: &str) -> Result<TimeZone, String> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name).map_err(|_| {
        format!("the setting zone cannot be {name:?}; give a name such as Europe/Paris, UTC or +01:00")
    })
}

/// The order that this cell alone proves, if any.
pub(crate) fn evidence(cell: &str) -> Option<DateOrder> {
    let parts = Cursor { rest: cell.as_bytes(), iso: true }.date_parts()?;
    let fits = |order| parts.resolve(DateStyle { order: Some(order), ..DateStyle::default() }).is_ok();
    match (fits(DateOrder::Dmy), fits(DateOrder::Mdy)) {
        (true, false) => Some(DateOrder::Dmy),
        (false, true) => Some(DateOrder::Mdy),
        _ => None,
    }
}

#[derive(Clone, Copy)]
enum Part {
    /// The value, and how many digits it has.
    Digits(i32, usize),
    Month(i32),
}

struct DateParts {
    parts: [Part; 3],
    dotted: bool,
}

impl DateParts {
    fn resolve(&self, style: DateStyle) -> Result<Date, Misfit> {
        use Part::{Digits, Month};
        let date = |year: i32, month: i32, day: i32| {
            Date::new(year as i16, month as i8, day as i8).ok().filter(|_| year > 0).ok_or(Misfit::NotDate)
        };
        let full_year = |part| match part {
            Digits(year, 4) => Ok(year),
            // The pivot is that of POSIX.
            Digits(year, 2) if style.short_years => Ok(year + if year < 69 { 2000 } else { 1900 }),
            Digits(_, 2) => Err(Misfit::AmbiguousDate),
            _ => Err(Misfit::NotDate),
        };
        match self.parts {
            [Digits(year, 4), Digits(month, ..=2) | Month(month), Digits(day, ..=2)] => {
                date(year, month, day)
            }
            [year, Digits(month, ..=2) | Month(month), Digits(day, ..=2)]
                if style.order == Some(DateOrder::Ymd) =>
            {
                date(full_year(year)?, month, day)
            }
            [Digits(day, ..=2), Month(month), year] | [Month(month), Digits(day, ..=2), year] => {
                date(full_year(year)?, month, day)
            }
            [Digits(first, ..=2), Digits(second, ..=2), year] => {
                let year = full_year(year)?;
                let (day_first, month_first) = (date(year, second, first), date(year, first, second));
                match style.order {
                    Some(DateOrder::Dmy) => day_first,
                    Some(DateOrder::Mdy) => month_first,
                    // No country writes the month first with dots.
                    _ if self.dotted => day_first,
                    _ if day_first.is_ok() && month_first.is_ok() && first != second => {
                        Err(Misfit::AmbiguousDate)
                    }
                    _ => day_first.or(month_first),
                }
            }
            _ => Err(Misfit::NotDate),
        }
    }
}

struct Cursor<'a> {
    rest: &'a [u8],
    /// Whether all so far is ISO 8601, in a form that SQL databases read.
    iso: bool,
}

impl<'a> Cursor<'a> {
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(self.rest.iter().take_while(|byte| wanted(byte)).count());
        self.rest = rest;
        taken
    }

    fn skip(&mut self, word: &[u8]) -> bool {
        let found = self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.rest = &self.rest[word.len()..];
        }
        found
    }

    /// The value, and how many digits it has.
    fn digits(&mut self, lengths: std::ops::RangeInclusive<usize>) -> Option<(i32, usize)> {
        let digits = self.take_while(u8::is_ascii_digit);
        let value = || digits.iter().fold(0, |value, digit| value * 10 + i32::from(digit - b'0'));
        lengths.contains(&digits.len()).then(|| (value(), digits.len()))
    }

    fn part(&mut self) -> Option<Part> {
        if self.rest.first()?.is_ascii_digit() {
            return self.digits(1..=4).map(|(value, length)| Part::Digits(value, length));
        }
        let name = self.take_while(u8::is_ascii_alphabetic);
        let month = strtime::parse(if name.len() == 3 { "%b" } else { "%B" }, name).ok()?.month()?;
        Some(Part::Month(month.into()))
    }

    fn date_parts(&mut self) -> Option<DateParts> {
        let is_separator = |byte: &u8| b"-/., ".contains(byte);
        let first = self.part()?;
        let separator = self.take_while(is_separator);
        let second = self.part()?;
        let other_separator = self.take_while(is_separator);
        let parts = [first, second, self.part()?];
        let named = parts.iter().any(|part| matches!(part, Part::Month(_)));
        if !named && (separator != other_separator || !matches!(separator, b"-" | b"/" | b"." | b". ")) {
            return None;
        }
        self.iso = separator == b"-"
            && matches!(parts, [Part::Digits(_, 4), Part::Digits(_, 2), Part::Digits(_, 2)]);
        Some(DateParts { parts, dotted: separator.starts_with(b".") })
    }

    fn compact_parts(&mut self, style: DateStyle) -> Option<DateParts> {
        use Part::Digits;
        let (all, _) = self.digits(8..=8)?;
        self.iso = false;
        let parts = [Digits(all / 10_000, 4), Digits(all / 100 % 100, 2), Digits(all % 100, 2)];
        // 01020304 may as well end in its year.
        (all >= 13_000_000 || style.order == Some(DateOrder::Ymd))
            .then_some(DateParts { parts, dotted: false })
    }

    /// The time of day, and the offset in seconds.
    fn clock(&mut self) -> Option<(Time, Option<i32>)> {
        if !self.skip(b"T") && !self.skip(b" ") {
            self.iso = false;
            // Web servers' logs have a colon here.
            (self.skip(b", ") || self.skip(b":")).then_some(())?;
        }
        let (mut hour, hour_digits) = self.digits(1..=2)?;
        self.skip(b":").then_some(())?;
        let (minute, _) = self.digits(2..=2)?;
        let (second, _) = if self.skip(b":") { self.digits(2..=2)? } else { (0, 0) };
        let has_comma = self.skip(b",");
        self.iso &= !has_comma;
        let (fraction, fraction_digits) =
            if has_comma || self.skip(b".") { self.digits(1..=9)? } else { (0, 0) };
        let nanosecond = fraction * 10_i32.pow(9 - fraction_digits as u32);

        let spaced = self.skip(b" ");
        let (morning, afternoon) = (self.skip(b"AM"), self.skip(b"PM"));
        if morning || afternoon {
            (morning != afternoon && (1..=12).contains(&hour)).then_some(())?;
            hour = hour % 12 + if afternoon { 12 } else { 0 };
            self.skip(b" ");
        }
        self.iso &= hour_digits == 2 && !spaced && !morning && !afternoon;
        let offset = if self.rest.is_empty() { None } else { Some(self.offset()?) };
        // Databases keep microseconds, and would round anything finer.
        let time = Time::new(hour as i8, minute as i8, second as i8, nanosecond).ok()?;
        (nanosecond % 1000 == 0).then_some((time, offset))
    }

    fn offset(&mut self) -> Option<i32> {
        if self.skip(b"Z") {
            return Some(0);
        }
        if self.skip(b"UTC") || self.skip(b"GMT") {
            self.iso = false;
            return Some(0);
        }
        let sign = if self.skip(b"-") { -1 } else { self.skip(b"+").then_some(1)? };
        let (hours, minutes) = match self.digits(2..=4)? {
            (hours, 2) if self.skip(b":") => (hours, self.digits(2..=2)?.0),
            (hours, 2) => (hours, 0),
            (both, 4) => (both / 100, both % 100),
            _ => return None,
        };
        (hours < 16 && minutes < 60).then_some(sign * (hours * 3600 + minutes * 60))
    }
}
