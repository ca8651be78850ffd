//! The functions that expressions may call.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use cel::common::functions::Function;
use cel::common::types::{CelBool, CelInt, CelNull, CelString, DYN_TYPE, Kind, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{Env, ExecutionError, RuntimeOptions};
use jiff::Span;
use jiff::civil::Date;
use regex::Regex;

use super::decimal::{Decimal, failure, own_value};

/// Turns a number into CEL's own integer, for an index. No user can write this name.
pub(super) const TO_INDEX: &str = "@index";
const ITERATIONS_MAX: u64 = 10_000;
const TEXT_BYTES_MAX: usize = 1 << 20;

type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// CEL's methods, with the least and the most arguments, the receiver among them.
pub(super) const METHODS: [(&str, usize, usize); 12] = [
    ("size", 1, 1),
    ("contains", 2, 2),
    ("startsWith", 2, 2),
    ("endsWith", 2, 2),
    ("substring", 2, 3),
    ("charAt", 2, 2),
    ("indexOf", 2, 3),
    ("lastIndexOf", 2, 3),
    ("lowerAscii", 1, 1),
    ("upperAscii", 1, 1),
    ("trim", 1, 1),
    ("split", 2, 3),
];

/// So many of the first functions are only for the rewritten tree.
pub(super) const HIDDEN_FUNCTIONS: usize = 2;
/// Ours, with the number of their arguments. They are declared with an `@` before the name.
pub(super) const FUNCTIONS: [(&str, usize, Function); 10] = [
    ("index", 1, index),
    ("equals", 2, equals),
    ("decimal", 1, decimal),
    ("string", 1, |it| Ok(CowVal::owned(CelString::from(to_text(it[0].as_ref())?)))),
    ("round", 2, |it| Decimal::of(it[0].as_ref())?.round(integer(&it[1])?).map(CowVal::owned)),
    ("abs", 1, |it| Ok(CowVal::owned(Decimal::of(it[0].as_ref())?.abs()))),
    ("days", 2, |it| Ok(CowVal::owned(Decimal::whole((date(&it[1])? - date(&it[0])?).get_days().into())))),
    ("addDays", 2, add_days),
    ("matches", 2, matches),
    ("replace", 3, replace),
];

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(ITERATIONS_MAX));
    env.add_extension(cel::extensions::strings).expect("it is added once");
    for (name, count, function) in FUNCTIONS {
        env.add_overload(
            &format!("@{name}"),
            name,
            (0..count).map(|_| DYN_TYPE).collect::<Vec<_>>(),
            function,
        )
        .expect("the names differ");
    }
    Arc::new(env)
});

static PATTERN_TYPE: Type = Type::simple_type(Kind::Opaque, "pattern");

/// CEL's own `matches` would compile its pattern for each record.
#[derive(Clone, Debug)]
pub(super) struct Compiled(pub Regex);

impl Val for Compiled {
    own_value!(PATTERN_TYPE);
}

impl StaticVal for Compiled {}

/// As a cell.
pub(super) fn to_text(value: &dyn Val) -> Result<String, ExecutionError> {
    if let Some(decimal) = value.downcast_ref::<Decimal>() {
        decimal.to_text()
    } else if let Some(boolean) = value.downcast_ref::<CelBool>() {
        Ok(boolean.inner().to_string())
    } else if value.downcast_ref::<CelNull>().is_some() {
        Ok(String::new())
    } else {
        Some(text(value)?)
            .filter(|text| !text.contains('\0'))
            .map(String::from)
            .ok_or_else(|| failure("a text holds a NUL"))
    }
}

fn text<'b>(value: &'b (dyn Val + '_)) -> Result<&'b str, ExecutionError> {
    let text = value.downcast_ref::<CelString>().map(CelString::inner);
    text.ok_or_else(|| failure(format!("a text is needed, not {}", value.get_type().name())))
}

fn integer(value: &CowVal) -> Result<i64, ExecutionError> {
    Decimal::of(value.as_ref())?.to_integer()
}

fn date(value: &CowVal) -> Result<Date, ExecutionError> {
    text(value.as_ref())?.parse().map_err(|_| failure("a date is needed"))
}

fn index<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    match arguments[0].downcast_ref::<Decimal>() {
        Some(number) => Ok(CowVal::owned(CelInt::from(number.to_integer()?))),
        None => Ok(arguments.remove(0)),
    }
}

/// To CEL, `5` and `'5'` merely differ, so a filter with that slip would drop every record.
fn equals<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (one, other) = (arguments[0].as_ref(), arguments[1].as_ref());
    let names = [one, other].map(|value| value.get_type().name());
    if names[0] != names[1] && [one, other].iter().all(|value| value.downcast_ref::<CelNull>().is_none()) {
        return Err(failure(format!("it compares a {} with a {}", names[0], names[1])));
    }
    Ok(CowVal::owned(CelBool::from(one.equals(other))))
}

fn decimal<'b, 'v>(mut arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    if let Some(integer) = arguments[0].downcast_ref::<CelInt>() {
        return Ok(CowVal::owned(Decimal::whole(*integer.inner())));
    }
    if arguments[0].downcast_ref::<Decimal>().is_some() {
        return Ok(arguments.remove(0));
    }
    Decimal::parse(text(arguments[0].as_ref())?).map(CowVal::owned)
}

fn add_days<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let (start, days) = (date(&arguments[0])?, integer(&arguments[1])?);
    let end = Span::new().try_days(days).and_then(|days| start.checked_add(days));
    Ok(CowVal::owned(CelString::from(end.map_err(|_| failure("the date is out of range"))?.to_string())))
}

fn matches<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let Compiled(pattern) =
        arguments[1].downcast_ref().expect("the pattern was compiled with its expression");
    Ok(CowVal::owned(CelBool::from(pattern.is_match(text(arguments[0].as_ref())?))))
}

/// CEL's own has no bound, and a few in a row could fill the memory.
fn replace<'b, 'v>(arguments: Arguments<'b, 'v>) -> Outcome<'b, 'v> {
    let [whole, old, new] = [0, 1, 2].map(|index| text(arguments[index].as_ref()));
    let (whole, old, new) = (whole?, old?, new?);
    if whole.matches(old).count().saturating_mul(new.len()) > TEXT_BYTES_MAX {
        return Err(failure(format!("replace would add more than {} MiB", TEXT_BYTES_MAX >> 20)));
    }
    Ok(CowVal::owned(CelString::from(whole.replace(old, new))))
}
