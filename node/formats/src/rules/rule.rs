//! One rule: which records it takes, and the steps that make each one's row.

use toml::Value;

use super::expression::Expression;
use super::field::{Field, position};
use super::file::{Flaw, Others, Pattern, Reading, RuleKeys, Scalar, flaw, in_order};
use super::lookup::Lookup;

const FIELDS_MAX: usize = 1000;

#[derive(Debug)]
pub(super) struct Rule {
    pub name: String,
    /// By the name of the file's column. All must hold.
    pub conditions: Vec<(String, Condition)>,
    /// The suffix of the one table whose records it takes, where the format has several.
    pub variant: Option<String>,
    pub table: Option<String>,
    /// These and the steps count among the fields.
    pub key: Vec<usize>,
    pub steps: Vec<Step>,
    pub fields: Vec<Field>,
    pub others: Others,
}

#[derive(Debug)]
pub(super) enum Condition {
    OneOf(Vec<String>),
    Pattern(Pattern),
}

#[derive(Debug)]
pub(super) enum Step {
    Field(usize),
    Filter(Expression),
    Check(Expression),
}

impl Condition {
    fn compile(value: &Scalar, reading: &Reading) -> Result<Condition, Flaw> {
        let Value::Table(table) = value.get_ref() else { return reading.list(value).map(Condition::OneOf) };
        let pattern = table.get("pattern").and_then(Value::as_str).filter(|_| table.len() == 1);
        let pattern = pattern.ok_or_else(|| flaw(value, "give a value, a list, or { pattern = '...' }"))?;
        reading.whole_pattern(pattern, value).map(Condition::Pattern)
    }

    #[inline]
    pub fn holds(&self, cell: &str) -> bool {
        match self {
            Condition::OneOf(values) => values.iter().any(|value| value == cell),
            Condition::Pattern(pattern) => pattern.regex.is_match(cell),
        }
    }
}

impl Rule {
    pub fn compile(keys: &RuleKeys, reading: &Reading, lookups: &mut [Lookup]) -> Result<Rule, Flaw> {
        if keys.fields.len() > FIELDS_MAX {
            return Err(flaw(&keys.name, format!("a rule may have {FIELDS_MAX} fields")));
        }
        let mut fields = Vec::new();
        for entry in in_order(&keys.fields) {
            fields.push(Field::compile(entry, reading, &fields, lookups)?);
        }
        if keys.other_fields == Others::Drop && !fields.iter().any(|field| field.stored) {
            return Err(flaw(&keys.name, "the rule stores no field"));
        }
        let mut key = Vec::new();
        if let Some(place) = &keys.key {
            for name in reading.list(place)? {
                let index =
                    position(&fields, &name).filter(|index| fields[*index].stored && !key.contains(index));
                let index = index.ok_or_else(|| {
                    flaw(place, format!("{name:?} must be a stored field of the rule, named once"))
                })?;
                fields[index].required = true;
                key.push(index);
            }
        }
        let table = |place| match reading.string(place)? {
            name if name.trim().is_empty() => Err(flaw(place, "a table needs a name")),
            name => Ok(name),
        };
        let condition = |(name, value): (&String, _)| Ok((name.clone(), Condition::compile(value, reading)?));
        let compile = |text| Expression::compile(text, reading, &fields);
        let mut steps = in_steps(&fields, keys.filter.as_ref().map(compile).transpose()?);
        for check in &keys.checks {
            steps.push(Step::Check(compile(check)?));
        }
        Ok(Rule {
            name: keys.name.get_ref().clone(),
            conditions: keys.conditions.iter().map(condition).collect::<Result<_, Flaw>>()?,
            variant: keys.variant.clone(),
            table: keys.table.as_ref().map(table).transpose()?,
            key,
            steps,
            fields,
            others: keys.other_fields,
        })
    }
}

/// The filter comes as early as it can, so that a record which is not wanted does not fail for its other fields.
fn in_steps(fields: &[Field], filter: Option<Expression>) -> Vec<Step> {
    let mut is_needed = vec![false; fields.len()];
    filter.iter().flat_map(|filter| &filter.fields).for_each(|&index| is_needed[index] = true);
    for (index, field) in fields.iter().enumerate().rev() {
        if is_needed[index] {
            field.inputs().iter().for_each(|&input| is_needed[input] = true);
        }
    }
    let (before, after): (Vec<_>, Vec<_>) = (0..fields.len()).partition(|&index| is_needed[index]);
    let before = before.into_iter().map(Step::Field);
    before.chain(filter.map(Step::Filter)).chain(after.into_iter().map(Step::Field)).collect()
}
