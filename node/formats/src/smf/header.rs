//! The standard and the extended header. Offsets count the RDW.

use std::ops::Range;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::values::{CLOCK_UNITS_PER_MICRO, packed_date, time_of_day, unsigned};
use crate::cells::Cells;
use crate::column::{Column, Kind};
use crate::ebcdic::{Alphabet, hex};
use crate::moment::{to_utc, write_civil, write_utc};

const FLAGS: usize = 4;
const TYPE: usize = 5;
/// With the date.
pub(super) const TIME: Range<usize> = 6..14;
const SYSTEM: Range<usize> = 14..18;
const SUBSYSTEM: Range<usize> = 18..22;
const SUBTYPE: Range<usize> = 22..24;
const EXTENDED_ZONE: Range<usize> = 44..52;
const EXTENDED_TYPE: Range<usize> = 52..54;
const HAS_SUBTYPE: u8 = 0x40;
const IS_EXTENDED: u8 = 0x20;
/// The type of every record that has an extended header.
const EXTENDED: u8 = 126;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct RecordType {
    pub number: u16,
    pub subtype: Option<u16>,
}

impl RecordType {
    /// From `30` or `115.2`.
    pub fn named(name: &str) -> Option<RecordType> {
        Some(match name.split_once('.') {
            Some((number, subtype)) => {
                RecordType { number: number.parse().ok()?, subtype: Some(subtype.parse().ok()?) }
            }
            None => RecordType { number: name.parse().ok()?, subtype: None },
        })
    }

    /// `None` if the record is too short for its header.
    pub fn of(record: &[u8]) -> Option<RecordType> {
        record.get(SYSTEM)?;
        let halfword = |range| record.get(range).map(|bytes| unsigned(bytes) as u16);
        let number = if is_extended(record) { halfword(EXTENDED_TYPE)? } else { record[TYPE].into() };
        let subtype = if record[FLAGS] & HAS_SUBTYPE != 0 { Some(halfword(SUBTYPE)?) } else { None };
        Some(RecordType { number, subtype })
    }

    pub fn includes(self, other: RecordType) -> bool {
        self.number == other.number && (self.subtype.is_none() || self.subtype == other.subtype)
    }
}

fn is_extended(record: &[u8]) -> bool {
    record[TYPE] == EXTENDED && record[FLAGS] & (HAS_SUBTYPE | IS_EXTENDED) == HAS_SUBTYPE | IS_EXTENDED
}

/// From hundredths of a second and a packed date.
pub(super) fn read_time(bytes: &[u8]) -> Option<DateTime> {
    Some(packed_date(bytes.get(4..8)?)?.to_datetime(time_of_day(&bytes[..4])?))
}

pub(super) fn columns() -> Vec<Column> {
    use Kind::*;
    let columns = [
        ("type", Integer),
        ("subtype", Integer),
        ("system", Text),
        ("subsystem", Text),
        ("time", Timestamp),
        ("time_utc", Instant),
        ("length", Integer),
    ];
    columns.map(|(name, kind)| Column::typed(name, kind)).into()
}

pub(super) struct Header<'a> {
    record: &'a [u8],
    pub record_type: RecordType,
    time: DateTime,
}

impl Header<'_> {
    pub fn read(record: &[u8]) -> Result<Header<'_>, String> {
        let record_type = RecordType::of(record).ok_or("it is too short for its SMF header")?;
        let time = read_time(&record[TIME])
            .ok_or_else(|| format!("X'{}' in its header is no time and date", hex(&record[TIME])))?;
        Ok(Header { record, record_type, time })
    }

    pub fn push_cells(&self, alphabet: &Alphabet, zone: Option<&TimeZone>, cells: &mut Cells) {
        let mut digits = itoa::Buffer::new();
        let RecordType { number, subtype } = self.record_type;
        cells.push(digits.format(number));
        cells.push(subtype.map_or("", |subtype| digits.format(subtype)));
        for name in [&self.record[SYSTEM], subtype.map_or(&[], |_| &self.record[SUBSYSTEM])] {
            cells.push_with(|out| alphabet.write(alphabet.trim(name), out));
        }
        cells.push_with(|out| write_civil(self.time, out));
        let instant = zone
            .and_then(|zone| to_utc(self.time, zone))
            .or_else(|| self.own_offset()?.to_timestamp(self.time).ok());
        cells.push_with(|out| instant.map(|instant| write_utc(instant, out)));
        cells.push(digits.format(self.record.len()));
    }

    /// That of an extended header, if it is one that a zone can have.
    fn own_offset(&self) -> Option<Offset> {
        const QUARTER_HOUR_SECONDS: i64 = 900;
        let units = unsigned(self.record.get(EXTENDED_ZONE).filter(|_| is_extended(self.record))?) as i64;
        let seconds = (units as f64 / CLOCK_UNITS_PER_MICRO as f64 / 1e6).round() as i64;
        // The system keeps the offset to about a second.
        let rounded =
            (seconds + QUARTER_HOUR_SECONDS / 2).div_euclid(QUARTER_HOUR_SECONDS) * QUARTER_HOUR_SECONDS;
        Offset::from_seconds(rounded.try_into().ok()?).ok().filter(|_| (seconds - rounded).abs() <= 2)
    }
}
