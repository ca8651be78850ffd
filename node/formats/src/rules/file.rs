//! A rule file as it is written, with the place of each part.

use std::collections::BTreeMap;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::number::{self, DecimalMark, Grouping};

const PATTERN_BYTES_MAX: usize = 4 << 20;

pub(super) type Text = Spanned<String>;
pub(super) type Scalar = Spanned<Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleFile {
    #[serde(default)]
    pub unmatched: Stray,
    #[serde(default)]
    pub ambiguous: Stray,
    #[serde(default)]
    pub parameters: BTreeMap<String, Scalar>,
    #[serde(default)]
    pub lookup: BTreeMap<Text, LookupKeys>,
    #[serde(default)]
    pub rule: Vec<RuleKeys>,
    #[serde(default)]
    pub test: Vec<CaseKeys>,
}

/// What becomes of a record that has not exactly one rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stray {
    #[default]
    Fail,
    Ignore,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LookupKeys {
    pub file: Option<Text>,
    pub url: Option<Text>,
    pub table: Option<Text>,
    pub key: String,
    pub refresh_s: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RuleKeys {
    pub name: Text,
    #[serde(default, rename = "match")]
    pub conditions: BTreeMap<String, Scalar>,
    pub variant: Option<String>,
    pub table: Option<Text>,
    pub key: Option<Scalar>,
    pub filter: Option<Text>,
    #[serde(default)]
    pub checks: Vec<Text>,
    #[serde(default)]
    pub other_fields: Others,
    #[serde(default)]
    pub fields: BTreeMap<Text, FieldKeys>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Others {
    #[default]
    Keep,
    Drop,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FieldKeys {
    pub from: Option<String>,
    pub compute: Option<Text>,
    pub lookup: Option<Text>,
    pub by: Option<Text>,
    pub lineage: Option<Lineage>,
    pub value: Option<Scalar>,
    pub part: Option<Text>,
    #[serde(rename = "type")]
    pub kind: Option<Text>,
    pub default: Option<Scalar>,
    #[serde(default)]
    pub required: bool,
    #[serde(default)]
    pub optional: bool,
    pub min: Option<Scalar>,
    pub max: Option<Scalar>,
    pub one_of: Option<Scalar>,
    pub pattern: Option<Text>,
    pub store: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Lineage {
    Run,
    File,
    Line,
    LoadTime,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CaseKeys {
    pub name: String,
    pub input: String,
    pub file: Option<String>,
    pub format: Option<String>,
    #[serde(default)]
    pub rows: BTreeMap<Text, Vec<BTreeMap<String, Scalar>>>,
    #[serde(default)]
    pub failed: Vec<String>,
    #[serde(default)]
    pub filtered: u64,
}

/// What is wrong, and at which byte of the file.
pub(super) struct Flaw {
    pub at: usize,
    pub message: String,
}

pub(super) fn flaw<T>(place: &Spanned<T>, message: impl Into<String>) -> Flaw {
    Flaw { at: place.span().start, message: message.into() }
}

impl Flaw {
    pub fn in_syntax(text: &str, error: &toml::de::Error) -> Flaw {
        let at = text.floor_char_boundary(error.span().map_or(0, |span| span.start));
        let line = text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or_default();
        // Text that was copied from a page has these, and they look like the right ones.
        let has_lookalike = line.contains(['\u{a0}', '\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']);
        let hint = if has_lookalike { "; the line has a no-break space or a curly quote" } else { "" };
        Flaw { at, message: format!("{}{hint}", error.message()) }
    }

    pub fn locate(&self, text: &str) -> String {
        let before = &text[..text.floor_char_boundary(self.at)];
        let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
        format!("rules line {}, column {column}: {}", before.matches('\n').count() + 1, self.message)
    }
}

/// A parameter has the type of its default.
pub(super) enum Parameter {
    Text(String),
    Number(String),
    Boolean(bool),
}

/// Gives values their exact text, with the parameters filled in.
pub(super) struct Reading<'a> {
    pub text: &'a str,
    pub parameters: BTreeMap<String, Parameter>,
}

fn plain_number(text: &str) -> Option<String> {
    let mut scratch = String::new();
    let number = number::read(text.trim(), DecimalMark::Point, Grouping::None, &mut scratch);
    number.ok().map(|number| number.as_str().to_owned())
}

impl<'a> Reading<'a> {
    pub fn new(
        text: &'a str,
        defaults: &BTreeMap<String, Scalar>,
        given: &BTreeMap<&str, &str>,
    ) -> Result<Reading<'a>, Flaw> {
        let (bare, mut parameters) = (Reading { text, parameters: BTreeMap::new() }, BTreeMap::new());
        for (name, default) in defaults {
            let value = given.get(name.as_str()).map_or(bare.scalar(default)?, |&value| value.to_owned());
            let wrong = |expected| flaw(default, format!("the setting parameter.{name} must be {expected}"));
            let parameter = match default.get_ref() {
                Value::Integer(_) | Value::Float(_) => Parameter::Number(
                    plain_number(&value).ok_or_else(|| wrong("a number, as its default is"))?,
                ),
                Value::Boolean(_) => Parameter::Boolean(value.parse().map_err(|_| wrong("true or false"))?),
                _ => Parameter::Text(value),
            };
            parameters.insert(name.clone(), parameter);
        }
        Ok(Reading { text, parameters })
    }

    pub fn scalar(&self, scalar: &Scalar) -> Result<String, Flaw> {
        match scalar.get_ref() {
            // A double would lose digits, so these come from the file's own text.
            Value::Float(_) => plain_number(&self.text[scalar.span()].replace('_', ""))
                .ok_or_else(|| flaw(scalar, "this is no decimal number")),
            value => self.item(value, scalar),
        }
    }

    /// One value, or several in brackets.
    pub fn list(&self, scalar: &Scalar) -> Result<Vec<String>, Flaw> {
        match scalar.get_ref() {
            Value::Array(items) if items.is_empty() => Err(flaw(scalar, "this list is empty")),
            Value::Array(items) => items.iter().map(|item| self.item(item, scalar)).collect(),
            _ => Ok(vec![self.scalar(scalar)?]),
        }
    }

    fn item(&self, value: &Value, place: &Scalar) -> Result<String, Flaw> {
        match value {
            Value::String(text) => self.fill(text, place),
            Value::Float(_) => {
                Err(flaw(place, "put each decimal of a list in quotes, so that it stays exact"))
            }
            Value::Array(_) | Value::Table(_) => Err(flaw(place, "give one text, number or date here")),
            Value::Datetime(moment) => Ok(moment.to_string()),
            other => Ok(other.to_string()),
        }
    }

    pub fn string(&self, text: &Text) -> Result<String, Flaw> {
        self.fill(text.get_ref(), text)
    }

    /// A text that is `${NAME}` stands for that parameter.
    fn fill<T>(&self, text: &str, place: &Spanned<T>) -> Result<String, Flaw> {
        // Its password is hidden by a search of the file's lines, which an escape would elude.
        if text.contains("://") && (text.contains('\n') || !self.text[place.span()].contains(text)) {
            return Err(flaw(place, "write a URL on one line, and with no backslash escapes"));
        }
        match text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
            None if text.contains("${") => {
                Err(flaw(place, "a parameter must be the whole text, as in \"${name}\""))
            }
            None if text.contains('\0') => Err(flaw(place, "this text holds a NUL")),
            None => Ok(text.to_owned()),
            Some(name) => match self.parameters.get(name) {
                Some(Parameter::Text(text) | Parameter::Number(text)) => Ok(text.clone()),
                Some(Parameter::Boolean(boolean)) => Ok(boolean.to_string()),
                None => Err(flaw(place, format!("there is no parameter {name:?}"))),
            },
        }
    }

    /// One that must match a whole cell.
    pub fn whole_pattern<T>(&self, text: &str, place: &Spanned<T>) -> Result<Pattern, Flaw> {
        let source = self.fill(text, place)?;
        // Alone first, since `a)(b` would pass between the brackets.
        let regex = regex(&source).and_then(|_| regex(&format!(r"\A(?:{source})\z")));
        Ok(Pattern { regex: regex.map_err(|problem| flaw(place, problem))?, source })
    }
}

#[derive(Debug)]
pub(super) struct Pattern {
    pub regex: Regex,
    pub source: String,
}

pub(super) fn regex(source: &str) -> Result<Regex, String> {
    RegexBuilder::new(source).size_limit(PATTERN_BYTES_MAX).build().map_err(|error| {
        let text = error.to_string();
        format!(
            "this pattern is invalid: {}",
            text.lines().last().unwrap_or_default().trim_start_matches("error: ")
        )
    })
}

/// A table's entries in the order of the file.
pub(super) fn in_order<T>(table: &BTreeMap<Text, T>) -> Vec<(&Text, &T)> {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(name, _)| name.span().start);
    entries
}
