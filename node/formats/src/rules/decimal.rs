//! The one kind of number in expressions. CEL's own are integers and doubles, and a double would lose cents.

use std::any::Any;
use std::cmp::Ordering;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use cel::ExecutionError;
use cel::common::traits::{Adder, Comparer, Divider, Modder, Multiplier, Negator, Subtractor};
use cel::common::types::{Kind, Type};
use cel::common::value::{CowVal, StaticVal, Val};

/// Before the point, and after it.
const DIGITS_MAX: i64 = 400;
static DECIMAL_TYPE: Type = Type::simple_type(Kind::Opaque, "decimal");

#[derive(Clone, Debug)]
pub(super) struct Decimal {
    value: BigDecimal,
    /// False after a division that does not come out even, until it is rounded.
    exact: bool,
}

pub(super) fn failure(message: impl ToString) -> ExecutionError {
    ExecutionError::function_error("", message)
}

impl Decimal {
    fn new(value: BigDecimal, exact: bool) -> Result<Decimal, ExecutionError> {
        let scale = value.fractional_digit_count();
        if scale > DIGITS_MAX || (value.digits() as i64).saturating_sub(scale) > DIGITS_MAX {
            return Err(failure(format!("a number has more than {DIGITS_MAX} digits")));
        }
        Ok(Decimal { value, exact })
    }

    pub fn parse(text: &str) -> Result<Decimal, ExecutionError> {
        let value =
            Some(text.trim_ascii()).filter(|text| text.len() as i64 <= 2 * DIGITS_MAX && !text.contains('_'));
        Decimal::new(
            value.and_then(|text| text.parse().ok()).ok_or_else(|| failure("a text is not a number"))?,
            true,
        )
    }

    pub fn whole(integer: i64) -> Decimal {
        Decimal { value: integer.into(), exact: true }
    }

    pub fn of(value: &dyn Val) -> Result<&Decimal, ExecutionError> {
        value
            .downcast_ref()
            .ok_or_else(|| failure(format!("a number is needed, not {}", value.get_type().name())))
    }

    pub fn to_integer(&self) -> Result<i64, ExecutionError> {
        self.value
            .to_i64()
            .filter(|_| self.value.is_integer())
            .ok_or_else(|| failure("a whole number is needed"))
    }

    pub fn to_text(&self) -> Result<String, ExecutionError> {
        if !self.exact {
            return Err(failure("a division does not come out even; use round(NUMBER, PLACES)"));
        }
        Ok(self.value.to_plain_string())
    }

    /// Halves go away from zero, as in SQL.
    pub fn round(&self, places: i64) -> Result<Decimal, ExecutionError> {
        if !(-50..=50).contains(&places) {
            return Err(failure("round takes at most 50 places"));
        }
        Decimal::new(
            self.value.with_scale_round(places, RoundingMode::HalfUp).with_scale(places.max(0)),
            true,
        )
    }

    pub fn abs(&self) -> Decimal {
        Decimal { value: self.value.abs(), ..*self }
    }

    fn combine<'b, 'v>(
        &self,
        other: &dyn Val,
        operation: impl FnOnce(&BigDecimal, &BigDecimal) -> Option<(BigDecimal, bool)>,
    ) -> Result<CowVal<'b, 'v>, ExecutionError> {
        let other = Decimal::of(other)?;
        let (value, exact) =
            operation(&self.value, &other.value).ok_or_else(|| failure("division by zero"))?;
        Decimal::new(value, exact && self.exact && other.exact).map(CowVal::owned)
    }
}

/// Each line gives the trait, its method, the method of `Val` that finds it, and the result with its exactness.
macro_rules! arithmetic {
    ($($operator:ident $method:ident $finder:ident $operation:expr;)+) => {
        $(impl $operator for Decimal {
            fn $method<'b, 'v>(&'b self, other: &(dyn Val + 'v)) -> Result<CowVal<'b, 'v>, ExecutionError>
            where
                Self: 'v,
            {
                self.combine(other, $operation)
            }
        })+

        impl Val for Decimal {
            $(fn $finder<'b, 'v>(&'b self) -> Option<&'b (dyn $operator + 'v)>
            where
                Self: 'v,
            {
                Some(self)
            })+

            fn as_negator<'b, 'v>(&'b self) -> Option<&'b (dyn Negator + 'v)>
            where
                Self: 'v,
            {
                Some(self)
            }

            fn as_comparer(&self) -> Option<&dyn Comparer> {
                Some(self)
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref::<Decimal>().is_some_and(|other| self.value == other.value)
            }

            own_value!(DECIMAL_TYPE);
        }
    };
}

/// The methods that any value of ours needs.
macro_rules! own_value {
    ($type:ident) => {
        fn get_type(&self) -> &Type {
            &$type
        }

        fn cel_type() -> &'static Type {
            &$type
        }

        fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v>
        where
            Self: 'v,
        {
            Box::new(self.clone())
        }

        fn as_any(&self) -> Option<&dyn Any> {
            Some(self)
        }
    };
}
pub(super) use own_value;

arithmetic! {
    Adder add as_adder |one, other| Some((one + other, true));
    Subtractor sub as_subtractor |one, other| Some((one - other, true));
    Multiplier mul as_multiplier |one, other| Some((one * other, true));
    Modder modulo as_modder |one, other| (!other.is_zero()).then(|| (one % other, true));
    Divider div as_divider |one, other| {
        let quotient = (!other.is_zero()).then(|| one / other)?;
        let exact = &quotient * other == *one;
        Some((quotient, exact))
    };
}

impl StaticVal for Decimal {}

impl Negator for Decimal {
    fn negate<'v>(&self) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Box::new(Decimal { value: -&self.value, ..*self }))
    }
}

impl Comparer for Decimal {
    fn compare(&self, other: &dyn Val) -> Result<Ordering, ExecutionError> {
        Ok(self.value.cmp(&Decimal::of(other)?.value))
    }
}
