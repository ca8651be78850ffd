//! What a column holds, and how its cells become values.

use serde::{Deserialize, Serialize};

use crate::moment::{self, DateStyle, Moment};
use crate::number::{self, DOUBLE_DIGITS, DecimalMark, Grouping, Number, Spelling};

/// The narrowest type that holds some cells exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// No value so far.
    Empty,
    Boolean,
    /// Small enough for a double too.
    Integer,
    BigInteger,
    /// Each value is what some double prints as.
    Real,
    Decimal,
    Date,
    Timestamp,
    /// A timestamp with an offset from UTC.
    Instant,
    /// Text that began as another kind. Values of that kind keep their plain spelling, so that the rows
    /// stored before and after the change agree.
    Mixed,
    Text,
}

const KIND_NAMES: [(Kind, &str); 11] = [
    (Kind::Empty, "empty"),
    (Kind::Boolean, "boolean"),
    (Kind::Integer, "integer"),
    (Kind::BigInteger, "big integer"),
    (Kind::Real, "real"),
    (Kind::Decimal, "decimal"),
    (Kind::Date, "date"),
    (Kind::Timestamp, "timestamp"),
    (Kind::Instant, "timestamp with offset"),
    (Kind::Mixed, "mixed"),
    (Kind::Text, "text"),
];

impl Kind {
    /// Tables keep these names, so they never change.
    pub fn name(self) -> &'static str {
        KIND_NAMES.iter().find(|(kind, _)| *kind == self).expect("each kind has a name").1
    }

    pub fn named(name: &str) -> Option<Kind> {
        KIND_NAMES.iter().find(|(_, known)| *known == name).map(|&(kind, _)| kind)
    }

    /// What a column of this kind becomes when it must hold `other` too.
    pub fn widen(self, other: Kind) -> Kind {
        use Kind::*;
        match (self, other) {
            _ if self == other => self,
            (Text, _) => Text,
            (Empty, kind) | (kind, Empty) => kind,
            (Integer, kind @ (BigInteger | Real)) | (kind @ (BigInteger | Real), Integer) => kind,
            (Integer | BigInteger | Real | Decimal, Integer | BigInteger | Real | Decimal) => Decimal,
            (Date | Timestamp, Date | Timestamp) => Timestamp,
            _ => Mixed,
        }
    }

    /// For those who keep every number exactly, and need not know whether a double could.
    pub fn without_doubles(self) -> Kind {
        match self {
            Kind::Integer => Kind::BigInteger,
            Kind::Real => Kind::Decimal,
            other => other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    /// With the number as it was written.
    Real(f64, Number<'a>),
    Decimal(Number<'a>),
    Moment(Moment<'a>),
    Text(&'a str),
}

/// Why a cell is no value of some type. It reads as the end of a sentence that begins with the cell.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Misfit {
    #[error("is not a number")]
    NotNumber,
    #[error("is not a whole number")]
    NotInteger,
    #[error("would lose its leading zeros as a number")]
    LeadingZeros,
    #[error("is out of the column's range")]
    OutOfRange,
    #[error("has more digits than the column keeps")]
    TooPrecise,
    #[error("is longer than the column allows")]
    TooLong,
    #[error("is not true or false")]
    NotBoolean,
    #[error("is not a date, or a date and time to the microsecond")]
    NotDate,
    #[error("has a time of day, which the column would lose")]
    HasTime,
    #[error("has a UTC offset, which the column would lose")]
    HasOffset,
    #[error("has no UTC offset")]
    NoOffset,
    #[error("is ambiguous as a number; the setting `decimal` decides")]
    AmbiguousNumber,
    #[error("is ambiguous as a date; the setting `date_order` decides")]
    AmbiguousDate,
    #[error("is no date, unless it is a spreadsheet's day number; the setting `day_numbers` decides")]
    DayNumber,
}

impl Misfit {
    pub(crate) fn is_ambiguity(self) -> bool {
        matches!(self, Misfit::AmbiguousNumber | Misfit::AmbiguousDate)
    }
}

/// Columns match by this form of their names.
pub fn fold_name(name: &str) -> String {
    name.trim().to_lowercase()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Never empty, and unique in its file even when folded.
    pub name: String,
    /// Of the cells in the file's head.
    pub kind: Kind,
    /// Whether a setting gave the kind. Records that do not fit it then fail.
    pub(crate) declared: bool,
    /// Whether a setting or the format gave the kind, so that a table's column must hold all of that kind.
    pub(crate) firm: bool,
    /// Some cells are JSON arrays.
    pub(crate) holds_json: bool,
    /// The symbol that its numbers may have.
    pub(crate) currency: Option<char>,
    pub(crate) decimal: DecimalMark,
    pub(crate) grouping: Grouping,
    pub(crate) dates: DateStyle,
}

impl Column {
    pub(crate) fn text(name: String) -> Column {
        Column {
            name,
            kind: Kind::Text,
            declared: false,
            firm: false,
            holds_json: false,
            currency: None,
            decimal: DecimalMark::Point,
            grouping: Grouping::None,
            dates: DateStyle::default(),
        }
    }

    /// For cells that the format itself spells, in plain notation.
    pub(crate) fn typed(name: &str, kind: Kind) -> Column {
        Column { kind, firm: true, ..Column::text(name.to_owned()) }
    }

    /// Reads a trimmed cell that is known to be meant as a number.
    #[inline]
    pub fn number<'a>(&self, cell: &'a str, scratch: &'a mut String) -> Result<Number<'a>, Misfit> {
        match self.currency {
            None => number::read(cell, self.decimal, self.grouping, scratch),
            Some(symbol) => number::read_amount(cell, symbol, self.decimal, self.grouping, scratch),
        }
    }

    /// A short cut to [`Column::value`] for the commonest cells. `None` says nothing about the cell.
    #[inline(always)]
    pub fn plain_value<'a>(&self, cell: &'a str, kind: Kind) -> Option<Value<'a>> {
        match kind {
            _ if cell.is_empty() => Some(Value::Null),
            Kind::Text => Some(Value::Text(cell)),
            Kind::Integer | Kind::BigInteger => number::read_short_integer(cell).map(Value::Integer),
            Kind::Decimal => number::read_plain(cell, self.decimal).map(Value::Decimal),
            Kind::Real => {
                let number = number::read_plain(cell, self.decimal);
                let number = number.filter(|number| number.whole().len() <= DOUBLE_DIGITS)?;
                number.to_exact_real().map(|real| Value::Real(real, number))
            }
            _ => None,
        }
    }

    /// Reads a trimmed cell that is known to be meant as a date, so that `20240131` is one too.
    pub fn moment<'a>(&self, cell: &'a str, scratch: &'a mut String) -> Result<Moment<'a>, Misfit> {
        moment::read(cell, self.dates, true, scratch)
    }

    /// Reads a trimmed cell that is known to be meant as true or false.
    pub fn boolean(&self, cell: &str) -> Result<bool, Misfit> {
        let is_any = |words: [&str; 6]| words.iter().any(|word| cell.eq_ignore_ascii_case(word));
        if is_any(["true", "t", "yes", "y", "on", "1"]) {
            Ok(true)
        } else if is_any(["false", "f", "no", "n", "off", "0"]) {
            Ok(false)
        } else {
            Err(Misfit::NotBoolean)
        }
    }

    /// The cell as a value of an inferred kind, which takes only spellings that leave no doubt.
    #[inline]
    pub fn value<'a>(&self, cell: &'a str, kind: Kind, scratch: &'a mut String) -> Result<Value<'a>, Misfit> {
        if cell.is_empty() {
            return Ok(Value::Null);
        }
        let trimmed = match kind {
            Kind::Text => return Ok(Value::Text(cell)),
            Kind::Mixed => return Ok(Value::Text(self.mixed_text(cell, scratch))),
            _ => cell.trim_ascii(),
        };
        match kind {
            _ if trimmed.is_empty() => Ok(Value::Null),
            Kind::Integer | Kind::BigInteger | Kind::Real | Kind::Decimal => {
                self.number_value(trimmed, kind, scratch)
            }
            Kind::Date | Kind::Timestamp | Kind::Instant => self.moment_value(trimmed, kind, scratch),
            Kind::Boolean if self.declared || trimmed.len() > "yes".len() => {
                self.boolean(trimmed).map(Value::Boolean)
            }
            Kind::Boolean => Err(Misfit::NotBoolean),
            Kind::Empty | Kind::Mixed | Kind::Text => Err(Misfit::TooLong),
        }
    }

    #[inline]
    fn number_value<'a>(
        &self,
        cell: &'a str,
        kind: Kind,
        scratch: &'a mut String,
    ) -> Result<Value<'a>, Misfit> {
        let number = self.number(cell, scratch)?;
        let long = number.whole().len() > DOUBLE_DIGITS;
        match kind {
            _ if number.spelling() == Spelling::Doubtful && !self.declared => Err(Misfit::NotNumber),
            Kind::Decimal => Ok(Value::Decimal(number)),
            Kind::Real if long && number.spelling() != Spelling::Scientific => Err(Misfit::TooPrecise),
            Kind::Real => {
                number.to_exact_real().map(|real| Value::Real(real, number)).ok_or(Misfit::TooPrecise)
            }
            _ if !number.fraction().is_empty() && (!self.declared || number.scale() > 0) => {
                Err(Misfit::NotInteger)
            }
            Kind::Integer if long => Err(Misfit::OutOfRange),
            _ => number.to_integer().map(Value::Integer).ok_or(Misfit::OutOfRange),
        }
    }

    fn moment_value<'a>(
        &self,
        cell: &'a str,
        kind: Kind,
        scratch: &'a mut String,
    ) -> Result<Value<'a>, Misfit> {
        let moment = moment::read(cell, self.dates, self.declared, scratch)?;
        match kind {
            Kind::Instant if !moment.has_offset() => Err(Misfit::NoOffset),
            Kind::Date | Kind::Timestamp if moment.has_offset() => Err(Misfit::HasOffset),
            Kind::Date if moment.has_time() => Err(Misfit::HasTime),
            _ => Ok(Value::Moment(moment)),
        }
    }

    fn mixed_text<'a>(&self, cell: &'a str, scratch: &'a mut String) -> &'a str {
        let kind = match self.kind.widen(self.kind_of(cell, scratch)) {
            Kind::Text | Kind::Mixed => return cell,
            Kind::Integer | Kind::BigInteger | Kind::Real => Kind::Decimal,
            kind => kind,
        };
        match self.value(cell, kind, scratch) {
            Ok(Value::Boolean(true)) => "true",
            Ok(Value::Boolean(false)) => "false",
            Ok(Value::Decimal(number)) => number.as_str(),
            Ok(Value::Moment(moment)) => moment.as_str(),
            _ => cell,
        }
    }

    pub(crate) fn kind_of(&self, cell: &str, scratch: &mut String) -> Kind {
        use Kind::*;
        let kinds = [Empty, Integer, Real, BigInteger, Decimal, Boolean, Date, Timestamp, Instant];
        kinds.into_iter().find(|&kind| self.value(cell, kind, scratch).is_ok()).unwrap_or(Text)
    }

    /// What a table's column of `kind` becomes before it sees any of this column's cells.
    pub fn starting_kind(&self, kind: Kind) -> Kind {
        if self.firm || kind == Kind::Empty { kind.widen(self.kind) } else { kind }
    }

    /// What a column of `kind` becomes when it must hold this cell too.
    #[inline]
    pub fn widen(&self, kind: Kind, cell: &str, scratch: &mut String) -> Kind {
        if kind == Kind::Mixed {
            return kind;
        }
        match self.value(cell, kind, scratch) {
            Ok(_) => kind,
            // A file that happens to be ambiguous must not turn the dates of earlier files into text.
            Err(misfit) if misfit.is_ambiguity() && self.kind == Kind::Text => kind,
            // Nor must one whose dates have lost their format in a spreadsheet.
            Err(Misfit::DayNumber) if matches!(self.kind, Kind::Integer | Kind::Real) => kind,
            Err(_) => kind.widen(self.kind_of(cell, scratch)),
        }
    }
}
