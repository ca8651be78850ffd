//! Which cells a table's column holds unchanged.

use quayside_formats::{Column, Kind, Misfit, Number, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ColumnType {
    /// A column that we created, and widen when a cell does not fit.
    Inferred {
        kind: Kind,
        /// Whether the database has exact decimals, which then hold all fractions.
        exact: bool,
    },
    Boolean,
    Integer {
        bytes: u8,
    },
    /// The one type that rounds.
    Float {
        bytes: u8,
    },
    /// With the precision and scale, if it has them.
    Decimal(Option<(i32, i32)>),
    /// SQLite's NUMERIC: an integer or a double, or else text if `takes_text`.
    Numeric {
        takes_text: bool,
    },
    Text {
        chars_max: Option<usize>,
        /// An empty cell is then the empty string.
        not_null: bool,
    },
    Date,
    /// It keeps multiples of `step_micros`.
    Timestamp {
        step_micros: i64,
    },
    Instant {
        step_micros: i64,
    },
    /// The database reads the text, and refuses it if it must.
    Other,
}

impl ColumnType {
    /// The column's kind and the one that `widen` makes of it, if the column is ours and they differ.
    pub fn widened(self, widen: impl FnOnce(Kind) -> Kind) -> Option<(Kind, Kind)> {
        let ColumnType::Inferred { kind, exact } = self else { return None };
        let wider = if exact { widen(kind).without_doubles() } else { widen(kind) };
        (wider != kind).then_some((kind, wider))
    }

    /// The kind for which [`Column::plain_value`] is a short cut to [`ColumnType::value`], if there is one.
    pub fn plain_kind(self) -> Option<Kind> {
        match self {
            ColumnType::Inferred { kind, .. } => Some(kind),
            ColumnType::Text { chars_max: None, not_null: false } => Some(Kind::Text),
            ColumnType::Integer { bytes: 8 } => Some(Kind::Integer),
            ColumnType::Decimal(None) => Some(Kind::Decimal),
            _ => None,
        }
    }

    pub fn value<'a>(
        self,
        column: &Column,
        cell: &'a str,
        scratch: &'a mut String,
    ) -> Result<Value<'a>, Misfit> {
        let trimmed = cell.trim_ascii();
        match self {
            ColumnType::Inferred { kind, .. } => column.value(cell, kind, scratch),
            ColumnType::Text { not_null: true, .. } if cell.is_empty() => Ok(Value::Text("")),
            _ if cell.is_empty() => Ok(Value::Null),
            ColumnType::Text { chars_max: Some(max), .. }
                if cell.len() > max && cell.chars().count() > max =>
            {
                Err(Misfit::TooLong)
            }
            ColumnType::Text { .. } | ColumnType::Other => Ok(Value::Text(cell)),
            _ if trimmed.is_empty() => Ok(Value::Null),
            ColumnType::Boolean => column.boolean(trimmed).map(Value::Boolean),
            ColumnType::Integer { bytes } => integer(column.number(trimmed, scratch)?, bytes),
            ColumnType::Float { bytes } => float(column.number(trimmed, scratch)?, bytes),
            ColumnType::Decimal(digits) => decimal(column.number(trimmed, scratch)?, digits),
            // SQLite would turn any text that looks like a number into one.
            ColumnType::Numeric { takes_text: true } if trimmed.parse::<f64>().is_err() => {
                Ok(Value::Text(cell))
            }
            ColumnType::Numeric { .. } => {
                let number = column.number(trimmed, scratch)?;
                let real = || number.to_exact_real().map(|real| Value::Real(real, number));
                number.to_integer().map(Value::Integer).or_else(real).ok_or(Misfit::TooPrecise)
            }
            ColumnType::Date | ColumnType::Timestamp { .. } | ColumnType::Instant { .. } => {
                let moment = column.moment(trimmed, scratch)?;
                match self {
                    ColumnType::Date | ColumnType::Timestamp { .. } if moment.has_offset() => {
                        Err(Misfit::HasOffset)
                    }
                    ColumnType::Date if !moment.is_midnight() => Err(Misfit::HasTime),
                    ColumnType::Timestamp { step_micros } | ColumnType::Instant { step_micros }
                        if moment.unix_micros() % step_micros != 0 =>
                    {
                        Err(Misfit::TooPrecise)
                    }
                    _ => Ok(Value::Moment(moment)),
                }
            }
        }
    }
}

fn integer(number: Number<'_>, bytes: u8) -> Result<Value<'_>, Misfit> {
    if number.scale() > 0 {
        return Err(Misfit::NotInteger);
    }
    let max = i64::MAX >> (64 - 8 * bytes);
    number
        .to_integer()
        .filter(|integer| (-max - 1..=max).contains(integer))
        .map(Value::Integer)
        .ok_or(Misfit::OutOfRange)
}

fn float(number: Number<'_>, bytes: u8) -> Result<Value<'_>, Misfit> {
    let in_range =
        |&real: &f64| bytes == 8 || real == 0.0 || ((real as f32).is_finite() && real as f32 != 0.0);
    number.to_nearest_real().filter(in_range).map(|real| Value::Real(real, number)).ok_or(Misfit::OutOfRange)
}

fn decimal(number: Number<'_>, digits: Option<(i32, i32)>) -> Result<Value<'_>, Misfit> {
    let Some((precision, scale)) = digits.filter(|_| number.whole() != b"0" || number.scale() > 0) else {
        return Ok(Value::Decimal(number));
    };
    // A negative scale rounds to tens, hundreds and so on.
    let scale_needed = match number.scale() {
        0 => -(number.whole().iter().rev().take_while(|&&digit| digit == b'0').count() as i32),
        decimals => decimals as i32,
    };
    if scale_needed > scale {
        Err(Misfit::TooPrecise)
    } else if number.whole() != b"0" && number.whole().len() as i32 > precision - scale {
        Err(Misfit::OutOfRange)
    } else {
        Ok(Value::Decimal(number))
    }
}
