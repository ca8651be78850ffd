//! One field of a rule: where its value comes from, and what it must be.

use std::cmp::Ordering;

use regex::Regex;

use super::expression::Expression;
use super::file::{FieldKeys, Flaw, Lineage, Pattern, Reading, Scalar, Text, flaw, regex};
use super::lookup::Lookup;
use crate::column::{Column, Kind, Misfit, Value, fold_name};
use crate::moment::Moment;
use crate::number::{self, Number};
use crate::records::{excerpt, name_cell};
use crate::settings::{KIND_WORDS, declared_kind};

/// Any integer of so many digits fits 64 bits.
const SHORT_INTEGER_DIGITS: usize = 18;

#[derive(Debug)]
pub(super) struct Field {
    pub name: String,
    pub origin: Origin,
    /// The column of a field with a type, whose cells are in plain spelling. Without one, the file's decides.
    pub typed: Option<Column>,
    pub part: Option<Regex>,
    pub default: Option<String>,
    pub required: bool,
    pub stored: bool,
    min: Option<Bound>,
    max: Option<Bound>,
    one_of: Vec<Bound>,
    pattern: Option<Pattern>,
}

#[derive(Debug)]
pub(super) enum Origin {
    /// An `optional` one may be missing from the file.
    Record {
        name: String,
        optional: bool,
    },
    Computed(Expression),
    /// By index: a lookup, one of its columns, and the field that holds the key.
    Lookup {
        lookup: usize,
        column: usize,
        by: usize,
    },
    Lineage(Lineage),
    Constant(String),
}

/// A value to compare cells with.
#[derive(Debug, Default)]
struct Bound {
    text: String,
    /// Of a number, and of a date.
    point: usize,
    unix_micros: i64,
}

/// A cell that has its field's type.
#[derive(Clone, Copy)]
pub(super) enum Typed<'a> {
    Number(Number<'a>),
    Moment(Moment<'a>),
    Text(&'a str),
}

impl<'a> Typed<'a> {
    /// `column` tells how the cell is spelled.
    #[inline]
    pub fn read(column: &Column, kind: Kind, cell: &'a str, scratch: &'a mut String) -> Result<Self, Misfit> {
        let is_whole = kind == Kind::Integer;
        match kind {
            Kind::Text => return Ok(Typed::Text(cell)),
            Kind::Integer | Kind::Real => match number::read_plain(cell, column.decimal) {
                Some(it)
                    if !is_whole
                        || (it.fraction().is_empty() && it.whole().len() <= SHORT_INTEGER_DIGITS) =>
                {
                    return Ok(Typed::Number(it));
                }
                _ => {}
            },
            _ => {}
        }
        if is_whole {
            column.value(cell, Kind::BigInteger, scratch)?;
            return Ok(Typed::Number(column.number(cell.trim_ascii(), scratch)?.without_trailing_zeros()));
        }
        Ok(Typed::of(column.value(cell, kind.without_doubles(), scratch)?, cell))
    }

    fn of(value: Value<'a>, cell: &'a str) -> Typed<'a> {
        match value {
            Value::Real(_, number) | Value::Decimal(number) => Typed::Number(number),
            Value::Moment(moment) => Typed::Moment(moment),
            Value::Boolean(boolean) => Typed::Text(if boolean { "true" } else { "false" }),
            Value::Null | Value::Integer(_) | Value::Text(_) => Typed::Text(cell),
        }
    }

    #[inline]
    pub fn as_str(self) -> &'a str {
        match self {
            Typed::Number(number) => number.as_str(),
            Typed::Moment(moment) => moment.as_str(),
            Typed::Text(text) => text,
        }
    }

    #[inline]
    fn compare(self, bound: &Bound) -> Ordering {
        match self {
            Typed::Number(number) => number.compare(Number::again(&bound.text, bound.point)),
            Typed::Moment(moment) => moment.unix_micros().cmp(&bound.unix_micros),
            Typed::Text(text) => text.cmp(&bound.text),
        }
    }

    #[inline]
    fn is(self, bound: &Bound) -> bool {
        if let Typed::Text(text) = self { text == bound.text } else { self.compare(bound).is_eq() }
    }
}

/// The cell as its column's kind spells it, or else as it is.
pub(super) fn plain_text(column: &Column, cell: &str) -> String {
    let kind = match column.kind {
        Kind::Integer | Kind::BigInteger | Kind::Real => Kind::Decimal,
        kind => kind,
    };
    column
        .value(cell, kind, &mut String::new())
        .map_or(cell, |value| Typed::of(value, cell).as_str())
        .to_owned()
}

pub(super) fn position(fields: &[Field], name: &str) -> Option<usize> {
    let name = fold_name(name);
    fields.iter().position(|field| fold_name(&field.name) == name)
}

impl Origin {
    fn compile(
        (name, keys): (&Text, &FieldKeys),
        reading: &Reading,
        earlier: &[Field],
        lookups: &mut [Lookup],
    ) -> Result<Origin, Flaw> {
        if keys.by.is_some() != keys.lookup.is_some() {
            return Err(flaw(name, "`lookup` and `by` go together: `by` names the field that holds the key"));
        }
        let origin = match (
            &keys.from,
            &keys.compute,
            keys.lookup.as_ref().zip(keys.by.as_ref()),
            keys.lineage,
            &keys.value,
        ) {
            (from, None, None, None, None) => {
                let name = from.as_ref().unwrap_or(name.get_ref()).clone();
                return Ok(Origin::Record { name, optional: keys.optional });
            }
            (None, Some(_), None, None, None) if keys.kind.is_none() => {
                return Err(flaw(name, format!("a computed field needs a `type`: {KIND_WORDS}")));
            }
            (None, Some(text), None, None, None) => {
                Origin::Computed(Expression::compile(text, reading, earlier)?)
            }
            (None, None, Some((text, by)), None, None) => {
                let found = text.get_ref().split_once('.').and_then(|(lookup, column)| {
                    Some((lookups.iter().position(|known| known.name == lookup)?, column))
                });
                let (lookup, column) = found
                    .ok_or_else(|| flaw(text, "give NAME.COLUMN, where the file has a [lookup.NAME]"))?;
                let unknown = || flaw(by, format!("the rule has no field {:?} above this one", by.get_ref()));
                let by = position(earlier, by.get_ref()).ok_or_else(unknown)?;
                Origin::Lookup { lookup, column: lookups[lookup].want(column), by }
            }
            (None, None, None, Some(lineage), None) => Origin::Lineage(lineage),
            (None, None, None, None, Some(value)) => Origin::Constant(reading.scalar(value)?),
            _ => {
                return Err(flaw(
                    name,
                    "give only one of `from`, `compute`, `lookup`, `lineage` and `value`",
                ));
            }
        };
        if keys.optional {
            return Err(flaw(name, "only a field that comes from the file can be `optional`"));
        }
        Ok(origin)
    }
}

impl Field {
    /// It may use the `earlier` fields of its rule.
    pub fn compile(
        (name, keys): (&Text, &FieldKeys),
        reading: &Reading,
        earlier: &[Field],
        lookups: &mut [Lookup],
    ) -> Result<Field, Flaw> {
        let column = name.get_ref().trim();
        if column.is_empty() || column.contains('\0') || position(earlier, column).is_some() {
            return Err(flaw(name, "a field needs a name of its own, whatever the letter case"));
        }
        let origin = Origin::compile((name, keys), reading, earlier, lookups)?;
        let kind = match (&keys.kind, &origin) {
            (Some(word), _) => {
                Some(declared_kind(word.get_ref()).ok_or_else(|| flaw(word, format!("give {KIND_WORDS}")))?)
            }
            _ if keys.part.is_some() => Some(Kind::Text),
            (None, Origin::Record { .. }) if keys.default.is_none() => None,
            (None, Origin::Lineage(Lineage::Run | Lineage::Line)) => Some(Kind::Integer),
            (None, Origin::Lineage(Lineage::LoadTime)) => Some(Kind::Instant),
            (None, _) => Some(Kind::Text),
        };
        let typed = kind.map(|kind| Column { declared: true, ..Column::typed(column, kind) });
        let bound = |text: String, place: &Scalar| {
            let (Some(column), mut scratch) = (&typed, String::new()) else {
                return Ok(Bound { text, ..Bound::default() });
            };
            match Typed::read(column, column.kind, &text, &mut scratch) {
                Ok(_) if column.kind != Kind::Text && text.trim_ascii().is_empty() => {
                    Err(flaw(place, "this is empty"))
                }
                Ok(Typed::Moment(it)) => {
                    Ok(Bound { text: it.as_str().to_owned(), point: 0, unix_micros: it.unix_micros() })
                }
                Ok(Typed::Number(it)) => {
                    Ok(Bound { text: it.as_str().to_owned(), point: it.point(), unix_micros: 0 })
                }
                Ok(Typed::Text(text)) => Ok(Bound { text: text.to_owned(), ..Bound::default() }),
                Err(misfit) => Err(flaw(place, format!("{text:?} {misfit}"))),
            }
        };
        let value = |place: &Scalar| bound(reading.scalar(place)?, place);
        let limit = |place: &Scalar| match kind {
            None | Some(Kind::Text | Kind::Boolean) => {
                Err(flaw(place, "a range needs the `type` of a number or a date"))
            }
            Some(_) => value(place),
        };
        let list = |place: &Scalar| reading.list(place)?.into_iter().map(|text| bound(text, place)).collect();
        let part =
            |place: &Text| match regex(&reading.string(place)?).map_err(|problem| flaw(place, problem))? {
                part if part.captures_len() == 2 => Ok(part),
                _ => Err(flaw(
                    place,
                    "put the part that is wanted in one pair of brackets, and use (?:...) for others",
                )),
            };
        if keys.part.is_none() {
            keys.value.as_ref().map(value).transpose()?;
        }
        Ok(Field {
            name: column.to_owned(),
            origin,
            part: keys.part.as_ref().map(part).transpose()?,
            default: keys.default.as_ref().map(value).transpose()?.map(|bound| bound.text),
            required: keys.required,
            stored: keys.store.unwrap_or(true),
            min: keys.min.as_ref().map(limit).transpose()?,
            max: keys.max.as_ref().map(limit).transpose()?,
            one_of: keys.one_of.as_ref().map_or(Ok(Vec::new()), list)?,
            pattern: keys.pattern.as_ref().map(|it| reading.whole_pattern(it.get_ref(), it)).transpose()?,
            typed,
        })
    }

    /// The name of the file's column that it takes.
    pub fn source(&self) -> Option<&str> {
        if let Origin::Record { name, .. } = &self.origin { Some(name) } else { None }
    }

    /// The earlier fields that it is made from.
    pub fn inputs(&self) -> &[usize] {
        match &self.origin {
            Origin::Computed(expression) => &expression.fields,
            Origin::Lookup { by, .. } => std::slice::from_ref(by),
            _ => &[],
        }
    }

    /// Checks a cell that is spelled as `column` tells, and returns what to store.
    #[inline]
    pub fn admit<'a>(
        &'a self,
        column: &Column,
        cell: &'a str,
        scratch: &'a mut String,
    ) -> Result<&'a str, String> {
        if cell.trim_ascii_start().is_empty() {
            return match &self.default {
                Some(default) => Ok(default),
                None if self.required => Err(format!("column {:?} is empty, but is required", column.name)),
                None if self.typed.as_ref().is_some_and(|typed| typed.kind != Kind::Text) => Ok(""),
                None => Ok(cell),
            };
        }
        let kind = self.typed.as_ref().map_or(Kind::Text, |typed| typed.kind);
        let value =
            Typed::read(column, kind, cell, scratch).map_err(|misfit| refuse(column, cell, misfit))?;
        if let Some(min) = self.min.as_ref().filter(|min| value.compare(min).is_lt()) {
            return Err(refuse(column, cell, format_args!("is below the minimum {}", min.text)));
        }
        if let Some(max) = self.max.as_ref().filter(|max| value.compare(max).is_gt()) {
            return Err(refuse(column, cell, format_args!("is above the maximum {}", max.text)));
        }
        if !self.one_of.is_empty() && !self.one_of.iter().any(|choice| value.is(choice)) {
            let choices: Vec<&str> = self.one_of.iter().take(20).map(|choice| &*choice.text).collect();
            return Err(refuse(
                column,
                cell,
                format_args!("is not one of {}", excerpt(&choices.join(", "), 120)),
            ));
        }
        match &self.pattern {
            Some(Pattern { regex, source }) if !regex.is_match(value.as_str()) => {
                Err(refuse(column, cell, format_args!("does not match the pattern {source}")))
            }
            _ => Ok(value.as_str()),
        }
    }
}

#[cold]
pub(super) fn refuse(column: &Column, cell: &str, ending: impl std::fmt::Display) -> String {
    format!("{} {ending}", name_cell(&column.name, cell))
}
