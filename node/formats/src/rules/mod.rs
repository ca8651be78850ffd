//! Rulesets: each record is given to the one rule that matches it, which checks it and makes its row.
//!
//! A [`Ruleset`] is compiled once from its file. For each batch, its rules are bound to the columns that the
//! batch has. Whoever applies it brings the lookups' data and the time, since nothing here does I/O.

mod apply;
mod cases;
mod decimal;
mod expression;
mod field;
mod file;
mod functions;
mod lookup;
mod row;
mod rule;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

pub use self::apply::Occasion;
pub use self::cases::Case;
use self::file::{Flaw, Reading, RuleFile, Stray, flaw, in_order};
pub use self::lookup::{Lookup, LookupData, LookupSource};
use self::rule::Rule;
use crate::column::fold_name;

const RULES_MAX: usize = 200;

#[derive(Debug)]
pub struct Ruleset {
    rules: Vec<Rule>,
    unmatched: Stray,
    ambiguous: Stray,
    lookups: Vec<Lookup>,
    cases: Vec<Case>,
    fingerprint: u64,
}

impl Ruleset {
    /// The paths of lookups are relative to `folder`. An error gives the line and the column.
    pub(crate) fn compile(
        text: &str,
        folder: &str,
        parameters: &BTreeMap<&str, &str>,
    ) -> Result<Ruleset, String> {
        let text = text.trim_start_matches('\u{feff}');
        let locate = |flaw: Flaw| hide_urls(&flaw.locate(text));
        let file: RuleFile = toml::from_str(text).map_err(|error| locate(Flaw::in_syntax(text, &error)))?;
        if let Some(name) = parameters.keys().find(|&&name| !file.parameters.contains_key(name)) {
            let names: Vec<&String> = file.parameters.keys().collect();
            return Err(format!("the rules have no parameter {name:?}; they have {names:?}"));
        }
        let reading = Reading::new(text, &file.parameters, parameters).map_err(locate)?;
        let fingerprint = xxh3_64(format!("{text}{parameters:?}").as_bytes());
        Ruleset::build(&file, &reading, folder, fingerprint).map_err(locate)
    }

    fn build(file: &RuleFile, reading: &Reading, folder: &str, fingerprint: u64) -> Result<Ruleset, Flaw> {
        if file.rule.is_empty() {
            return Err(Flaw { at: 0, message: "the file has no [[rule]]".to_owned() });
        }
        if let Some(rule) = file.rule.get(RULES_MAX) {
            return Err(flaw(&rule.name, format!("a file may have {RULES_MAX} rules")));
        }
        let lookups =
            in_order(&file.lookup).into_iter().map(|(name, keys)| Lookup::new(name, keys, reading, folder));
        let (mut lookups, mut rules) = (lookups.collect::<Result<Vec<_>, _>>()?, Vec::<Rule>::new());
        for keys in &file.rule {
            if rules.iter().any(|rule| rule.name == *keys.name.get_ref()) {
                return Err(flaw(&keys.name, "another rule has this name"));
            }
            rules.push(Rule::compile(keys, reading, &mut lookups)?);
        }
        let cases =
            file.test.iter().map(|keys| Case::new(keys, reading, &rules)).collect::<Result<_, _>>()?;
        Ok(Ruleset {
            rules,
            unmatched: file.unmatched,
            ambiguous: file.ambiguous,
            lookups,
            cases,
            fingerprint,
        })
    }

    /// Of the text and the parameters.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub fn lookups(&self) -> &[Lookup] {
        &self.lookups
    }

    pub fn cases(&self) -> &[Case] {
        &self.cases
    }

    /// Those that the rules fill, each once. `own` is the sink's.
    pub fn tables<'a>(&'a self, own: &'a str) -> Vec<&'a str> {
        let mut tables: Vec<&str> =
            self.rules.iter().map(|rule| rule.table.as_deref().unwrap_or(own)).collect();
        tables.sort_unstable();
        tables.dedup();
        tables
    }

    /// The folded names of the columns that other rules for the same table may fill, and this one need not.
    fn columns_beside(&self, rule: &Rule) -> Vec<String> {
        let others = self.rules.iter().filter(|other| other.table == rule.table && other.name != rule.name);
        let mut names: Vec<String> =
            others.flat_map(|other| &other.fields).map(|field| fold_name(&field.name)).collect();
        if self.rules.iter().filter(|other| other.table == rule.table).count() > 1 {
            names.extend(rule.fields.iter().filter_map(|field| field.source()).map(fold_name));
        }
        names
    }
}

/// Cuts each PostgreSQL URL off at its scheme, with the rest of its line, since a password may be anywhere in it.
pub fn hide_urls(text: &str) -> String {
    static URL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?i)(postgres(?:ql)?://)[^\n]*").expect("a valid pattern"));
    URL.replace_all(text, "$1(hidden)").into_owned()
}
