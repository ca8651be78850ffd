//! A parser's keys. Whatever they leave open is found from each file's head.

use std::collections::BTreeMap;
use std::fmt;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};

use crate::column::{Kind, fold_name};
use crate::moment::DateOrder;
use crate::number::{DecimalMark, Grouping};

const KEYS: &str = "delimiter, quote, trim, encoding, header, columns, skip_lines, decimal, thousands, \
                    date_order, null, type.COLUMN and batch_bytes";
const BATCH_BYTES_DEFAULT: usize = 2 << 20;
const BATCH_BYTES_MAX: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum SettingsError {
    #[error("the format {0:?} is not supported; the formats are: csv")]
    Format(String),
    #[error("there is no setting {0:?}; the settings are {KEYS}")]
    Key(String),
    #[error("the setting {key} cannot be {value:?}; give {expected}")]
    Value { key: String, value: String, expected: &'static str },
    #[error("the settings {0} and {1} name the same character; change one")]
    Clash(&'static str, &'static str),
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    keys: BTreeMap<String, String>,
    pub(crate) format_given: bool,
    pub(crate) delimiter: Option<u8>,
    quote: Option<Option<u8>>,
    pub(crate) trim: Option<bool>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) header: Option<bool>,
    pub(crate) columns: Option<Vec<String>>,
    pub(crate) skip_lines: Option<u64>,
    pub(crate) decimal: Option<DecimalMark>,
    pub(crate) grouping: Option<Grouping>,
    pub(crate) date_order: Option<DateOrder>,
    pub(crate) null: Option<String>,
    /// By folded column name.
    pub(crate) types: BTreeMap<String, Kind>,
    batch_bytes: Option<usize>,
}

impl Settings {
    /// An empty `format` means that it is guessed from each file.
    pub fn new(format: &str, keys: &BTreeMap<String, String>) -> Result<Settings, String> {
        Settings::read(format, keys).map_err(|error| error.to_string())
    }

    fn read(format: &str, keys: &BTreeMap<String, String>) -> Result<Settings, SettingsError> {
        if !format.is_empty() && !format.eq_ignore_ascii_case("csv") {
            return Err(SettingsError::Format(format.to_owned()));
        }
        let mut settings =
            Settings { keys: keys.clone(), format_given: !format.is_empty(), ..Settings::default() };
        for (key, value) in keys {
            settings.set(key, value)?;
        }
        if settings.delimiter.is_some() && settings.delimiter == settings.quote() {
            return Err(SettingsError::Clash("delimiter", "quote"));
        }
        if keys.contains_key("decimal") && keys.get("decimal") == keys.get("thousands") {
            return Err(SettingsError::Clash("decimal", "thousands"));
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), SettingsError> {
        let give = |expected| SettingsError::Value { key: key.to_owned(), value: value.to_owned(), expected };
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
                let expected = "an encoding such as utf-8, utf-16le, windows-1252 or shift_jis";
                self.encoding = Some(encoding(value).ok_or(give(expected))?);
            }
            "columns" => self.columns = Some(value.split(',').map(str::to_owned).collect()),
            "skip_lines" => self.skip_lines = Some(value.parse().map_err(|_| give("a whole number"))?),
            "decimal" => {
                self.decimal = Some(match value {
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
                self.grouping = Some(grouping);
                self.decimal = self.decimal.or(decimal);
            }
            "date_order" => {
                self.date_order = Some(match value.to_ascii_lowercase().as_str() {
                    "dmy" => DateOrder::Dmy,
                    "mdy" => DateOrder::Mdy,
                    "ymd" => DateOrder::Ymd,
                    _ => return Err(give("dmy, mdy or ymd")),
                });
            }
            "null" => self.null = Some(value.to_owned()),
            "batch_bytes" => {
                let bytes = value.parse().ok().filter(|bytes| (1..=BATCH_BYTES_MAX).contains(bytes));
                self.batch_bytes = Some(bytes.ok_or(give("a number from 1 to 8388608"))?);
            }
            _ => {
                let column = key.strip_prefix("type.").ok_or(SettingsError::Key(key.to_owned()))?;
                let expected = "text, integer, decimal, boolean, date, timestamp or timestamptz";
                self.types.insert(fold_name(column), declared_kind(value).ok_or(give(expected))?);
            }
        }
        Ok(())
    }

    pub(crate) fn quote(&self) -> Option<u8> {
        self.quote.unwrap_or(Some(b'"'))
    }

    pub(crate) fn batch_bytes(&self) -> usize {
        self.batch_bytes.unwrap_or(BATCH_BYTES_DEFAULT)
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<String> = self.keys.iter().map(|(key, value)| format!("{key}={value}")).collect();
        formatter.write_str(&if pairs.is_empty() { "no settings".to_owned() } else { pairs.join(" ") })
    }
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

fn declared_kind(name: &str) -> Option<Kind> {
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
