//! A parser's keys. Whatever they leave open is found from each file's head.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use quayside_protocol::RULES_KEY;

use crate::column::{Kind, fold_name};
use crate::ebcdic::CodePage;
use crate::format::Format::{self, *};
use crate::inference::Notation;
use crate::moment::{DateOrder, DayNumbers};
use crate::number::{DecimalMark, Grouping};
use crate::records::excerpt;
use crate::rules::{Ruleset, hide_urls};

/// Each names a file, whose content the command line puts under the second key. So nodes never look for it.
pub const FILE_KEYS: [(&str, &str); 3] =
    [("copybook", "copybook_text"), ("layout", "layout_text"), ("rules", RULES_KEY)];
/// Where the rule file was, and so where its lookups' relative paths start.
pub const RULES_FOLDER_KEY: &str = "rules_folder";
pub(crate) const KIND_WORDS: &str = "text, integer, decimal, boolean, date, timestamp or timestamptz";

const ALL: &[Format] = &[Csv, Xlsx, Json, Xml, Fixed, Regex, Syslog, Smf, Copybook];
const AS_PEOPLE_WRITE: &[Format] = &[Csv, Xlsx, Xml, Fixed, Regex];
const INFERRED: &[Format] = &[Csv, Xlsx, Json, Xml, Fixed, Regex];
/// With the formats that take each. One that ends in a dot is followed by a name.
const KEYS: [(&str, &[Format]); 42] = [
    ("delimiter", &[Csv]),
    ("quote", &[Csv]),
    ("trim", &[Csv, Fixed, Copybook]),
    ("encoding", &[Csv, Json, Xml, Fixed, Regex, Syslog, Smf, Copybook]),
    ("header", &[Csv, Xlsx]),
    ("columns", &[Csv, Xlsx, Fixed]),
    ("optional", &[Csv, Xlsx]),
    ("totals", &[Csv, Xlsx]),
    ("skip_lines", &[Csv, Xlsx, Json, Fixed, Regex, Syslog]),
    ("decimal", AS_PEOPLE_WRITE),
    ("thousands", AS_PEOPLE_WRITE),
    ("date_order", &[Csv, Xlsx, Json, Xml, Fixed, Regex, Copybook]),
    ("day_numbers", INFERRED),
    ("null", INFERRED),
    ("type.", &[Csv, Xlsx, Json, Xml, Fixed, Regex, Copybook]),
    ("sheet", &[Xlsx]),
    ("element", &[Json, Xml]),
    ("lists", &[Xml]),
    ("widths", &[Fixed]),
    ("layout", &[]),
    ("layout_text", &[Fixed, Smf]),
    ("pattern", &[Regex]),
    ("start", &[Regex]),
    ("year", &[Syslog]),
    ("zone", &[Syslog, Smf]),
    ("types", &[Smf]),
    ("copybook", &[]),
    ("copybook_text", &[Copybook]),
    ("framing", &[Copybook]),
    ("record_bytes", &[Copybook]),
    ("float", &[Copybook]),
    ("occurs", &[Copybook]),
    ("bad_numbers", &[Copybook]),
    ("select", &[Copybook]),
    ("when.", &[Copybook]),
    ("rules", &[]),
    (RULES_KEY, ALL),
    (RULES_FOLDER_KEY, ALL),
    ("parameter.", ALL),
    ("entry", ALL),
    ("expansion_max", ALL),
    ("batch_bytes", ALL),
];
/// Those without which their format cannot be read, so that they tell it.
const TELLING_KEYS: [(&str, Format); 3] =
    [("copybook_text", Copybook), ("pattern", Regex), ("widths", Fixed)];
/// Those that pick a part of a file.
const SELECTING_KEYS: [&str; 4] = ["entry", "sheet", "element", "types"];
const TEXT_BYTES_MAX: usize = 256 << 10;
const BATCH_BYTES_DEFAULT: usize = 2 << 20;
const BATCH_BYTES_MAX: usize = 8 << 20;
const EXPANSION_MAX_DEFAULT: u64 = 250;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    keys: BTreeMap<String, String>,
    /// `None` if each file tells.
    pub(crate) format: Option<Format>,
    pub(crate) delimiter: Option<u8>,
    quote: Option<Option<u8>>,
    pub(crate) trim: Option<bool>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) code_page: Option<CodePage>,
    pub(crate) header: Option<bool>,
    pub(crate) columns: Option<Vec<String>>,
    /// Folded.
    pub(crate) optional: Vec<String>,
    pub(crate) skip_lines: Option<u64>,
    pub(crate) notation: Notation,
    batch_bytes: Option<usize>,
    expansion_max: Option<u64>,
    rules: Option<Arc<Ruleset>>,
}

impl Settings {
    /// An empty `format` means that it is guessed from each file.
    pub fn new(format: &str, keys: &BTreeMap<String, String>) -> Result<Settings, String> {
        let told = TELLING_KEYS.iter().find(|(key, _)| keys.contains_key(*key)).map(|&(_, format)| format);
        let format = if format.is_empty() { told } else { Some(Format::named(format)?) };
        let mut settings = Settings { keys: keys.clone(), format, ..Settings::default() };
        for (key, value) in keys {
            settings.set(key, value)?;
        }
        let clash =
            |one, other| Err(format!("the settings {one} and {other} name the same character; change one"));
        if settings.delimiter.is_some() && settings.delimiter == settings.quote() {
            return clash("delimiter", "quote");
        }
        if keys.contains_key("decimal") && keys.get("decimal") == keys.get("thousands") {
            return clash("decimal", "thousands");
        }
        if let Some(format) = format {
            settings.check_keys(format)?;
            format.check(&settings)?;
        }
        settings.rules = settings.compile_rules()?.map(Arc::new);
        Ok(settings)
    }

    fn compile_rules(&self) -> Result<Option<Ruleset>, String> {
        let (parameters, folder): (BTreeMap<_, _>, _) =
            (self.family("parameter.").collect(), self.get(RULES_FOLDER_KEY));
        match (self.get(RULES_KEY), parameters.keys().next()) {
            (Some(text), _) => Ruleset::compile(text, folder.unwrap_or_default(), &parameters).map(Some),
            (None, Some(name)) => Err(format!("the setting parameter.{name} needs the setting rules")),
            (None, None) => Ok(None),
        }
    }

    pub fn rules(&self) -> Option<&Arc<Ruleset>> {
        self.rules.as_ref()
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let give = |expected| wrong_value(key, value, expected);
        if formats_of(key).is_none() {
            return Err(format!("there is no setting {key:?}; the settings are {}", key_names(self.format)));
        }
        if let Some((_, text_key)) = FILE_KEYS.iter().find(|(file_key, _)| *file_key == key) {
            return Err(format!(
                "the setting {key} names a file, which only the command line reads; give {text_key}"
            ));
        }
        if value.len() > TEXT_BYTES_MAX {
            return Err(format!("the setting {key} is longer than {} KiB", TEXT_BYTES_MAX >> 10));
        }
        let flag = || value.to_ascii_lowercase().parse().map_err(|_| give("true or false"));
        match key {
            "delimiter" => {
                self.delimiter = Some(character(value).ok_or(give("one ASCII character, tab or space"))?);
            }
            "quote" if value == "none" || value.is_empty() => self.quote = Some(None),
            "quote" => {
                let quote = character(value).filter(u8::is_ascii_punctuation);
                self.quote = Some(Some(quote.ok_or(give("one punctuation character, or none"))?));
            }
            "trim" => self.trim = Some(flag()?),
            "header" => self.header = Some(flag()?),
            "encoding" => {
                let expected = "an encoding such as utf-8, utf-16le, windows-1252, shift_jis or cp037";
                (self.encoding, self.code_page) = (encoding(value), CodePage::named(value));
                (self.encoding.is_some() || self.code_page.is_some()).then_some(()).ok_or(give(expected))?;
            }
            "columns" => self.columns = Some(value.split(',').map(str::to_owned).collect()),
            "skip_lines" => self.skip_lines = Some(value.parse().map_err(|_| give("a whole number"))?),
            "decimal" => {
                self.notation.decimal = Some(match value {
                    "." => DecimalMark::Point,
                    "," => DecimalMark::Comma,
                    _ => return Err(give("\".\" or \",\"")),
                });
            }
            "thousands" => {
                let (grouping, decimal) = match value {
                    "," => (Grouping::Usual, Some(DecimalMark::Point)),
                    "." => (Grouping::Usual, Some(DecimalMark::Comma)),
                    "'" => (Grouping::Usual, None),
                    " " | "space" => (Grouping::Spaces, None),
                    "none" => (Grouping::None, None),
                    _ => return Err(give("\",\", \".\", \"'\", space or none")),
                };
                self.notation.grouping = Some(grouping);
                self.notation.decimal = self.notation.decimal.or(decimal);
            }
            "date_order" => {
                self.notation.date_order = Some(match value.to_ascii_lowercase().as_str() {
                    "dmy" => DateOrder::Dmy,
                    "mdy" => DateOrder::Mdy,
                    "ymd" => DateOrder::Ymd,
                    _ => return Err(give("dmy, mdy or ymd")),
                });
            }
            "null" => self.notation.null = Some(value.to_owned()),
            "day_numbers" => {
                let choices = [("1900", DayNumbers::From1900), ("1904", DayNumbers::From1904)];
                self.notation.day_numbers = self.choice(key, &choices)?;
            }
            "optional" => self.optional = self.list(key).map(fold_name).collect(),
            "totals" if !["keep", "skip"].contains(&value) => return Err(give("keep or skip")),
            "batch_bytes" => self.batch_bytes = self.number(key, 1..=BATCH_BYTES_MAX)?,
            "expansion_max" => self.expansion_max = self.number(key, 1..=1_000_000)?,
            _ if let Some(column) = key.strip_prefix("type.") => {
                self.notation.types.insert(fold_name(column), declared_kind(value).ok_or(give(KIND_WORDS))?);
            }
            // Their formats read the others.
            _ => {}
        }
        Ok(())
    }

    /// Refuses the keys that would have no effect.
    pub(crate) fn check_keys(&self, format: Format) -> Result<(), String> {
        if let Some(key) =
            self.keys.keys().find(|key| formats_of(key).is_some_and(|formats| !formats.contains(&format)))
        {
            let (name, keys) = (format.name(), key_names(Some(format)));
            return Err(format!("the format {name} has no setting {key:?}; its settings are {keys}"));
        }
        match (self.get("encoding"), format) {
            (Some(label), Smf | Copybook) if self.code_page.is_none() => Err(wrong_value(
                "encoding",
                label,
                "cp037, cp273, cp500, cp1047, cp1140, cp1141, cp1148 or ascii",
            )),
            (Some(label), _) if self.encoding.is_none() && ![Smf, Copybook].contains(&format) => {
                Err(format!("only the formats smf and copybook read the encoding {label}"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.keys.get(key).map(String::as_str)
    }

    /// The items between commas.
    pub(crate) fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    /// The keys that begin with `stem`, without it, and their values.
    pub(crate) fn family(&self, stem: &str) -> impl Iterator<Item = (&str, &str)> {
        self.keys.iter().filter_map(move |(key, value)| Some((key.strip_prefix(stem)?, value.as_str())))
    }

    pub(crate) fn number<T>(&self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>, String>
    where
        T: FromStr + PartialOrd + Display,
    {
        let read = |value: &str| {
            let number = value.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                wrong_value(key, value, &format!("a number from {} to {}", range.start(), range.end()))
            })
        };
        self.get(key).map(read).transpose()
    }

    pub(crate) fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, String> {
        let read = |value: &str| {
            let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
            let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
            found.map(|&(_, choice)| choice).ok_or_else(|| wrong_value(key, value, &words.join(" or ")))
        };
        self.get(key).map(read).transpose()
    }

    /// Which part of a file is read. Empty for all of it.
    pub fn selection(&self) -> String {
        SELECTING_KEYS.iter().filter_map(|key| Some(format!(" {key}={}", self.get(key)?))).collect()
    }

    pub(crate) fn expansion_max(&self) -> u64 {
        self.expansion_max.unwrap_or(EXPANSION_MAX_DEFAULT)
    }

    pub(crate) fn quote(&self) -> Option<u8> {
        self.quote.unwrap_or(Some(b'"'))
    }

    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch_bytes.unwrap_or(BATCH_BYTES_DEFAULT)
    }
}

impl Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(key, value): (&String, &String)| match &self.rules {
            Some(rules) if key == RULES_KEY => {
                format!("rules with the fingerprint {:016x}", rules.fingerprint())
            }
            _ => format!("{key}={}", excerpt(&hide_urls(value), 200)),
        };
        let pairs: Vec<String> = self.keys.iter().map(pair).collect();
        formatter.write_str(&if pairs.is_empty() { "no settings".to_owned() } else { pairs.join(" ") })
    }
}

fn formats_of(key: &str) -> Option<&'static [Format]> {
    let stem = key.find('.').map_or(key, |dot| &key[..=dot]);
    KEYS.iter().find(|(known, _)| *known == stem).map(|&(_, formats)| formats)
}

/// Those of one format, or of all.
fn key_names(format: Option<Format>) -> String {
    let keys = KEYS
        .iter()
        .filter(|(_, formats)| format.map_or(!formats.is_empty(), |format| formats.contains(&format)));
    let names: Vec<String> =
        keys.map(|(key, _)| key.trim_end_matches("_text").replace('.', ".NAME")).collect();
    names.join(", ")
}

pub(crate) fn wrong_value(key: &str, value: &str, expected: &str) -> String {
    format!("the setting {key} cannot be {value:?}; give {expected}")
}

fn character(value: &str) -> Option<u8> {
    match value.as_bytes() {
        b"tab" | b"\\t" => Some(b'\t'),
        b"space" => Some(b' '),
        [b'\0' | b'\r' | b'\n'] => None,
        &[byte] => Some(byte),
        _ => None,
    }
}

/// Only those in which line ends and quotes can be found without decoding.
fn encoding(label: &str) -> Option<&'static Encoding> {
    Encoding::for_label(label.as_bytes())
        .or_else(|| Encoding::for_label(label.replace(['-', '_'], "").as_bytes()))
        .filter(|&encoding| encoding.is_ascii_compatible() || encoding == UTF_16LE || encoding == UTF_16BE)
}

pub(crate) fn declared_kind(name: &str) -> Option<Kind> {
    Some(match name {
        "text" => Kind::Text,
        "integer" => Kind::Integer,
        "decimal" => Kind::Real,
        "boolean" => Kind::Boolean,
        "date" => Kind::Date,
        "timestamp" => Kind::Timestamp,
        "timestamptz" => Kind::Instant,
        _ => return None,
    })
}
