//! Tables for people, and JSON for programs.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::Value;

/// Shows control characters as escapes, so that a file's text cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let shown = |character: char| match character.is_control() {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(shown).collect()
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

pub fn print_list<T: Serialize, const N: usize>(
    items: &[T],
    json: bool,
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    if json {
        return print_json(&items);
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(items.iter().map(|item| row(item).map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

/// One thing, with a line for each of its fields.
pub fn print_fields(kind: &str, name: &str, fields: &[(String, &Value)]) -> io::Result<()> {
    fn text(value: &Value) -> String {
        match value {
            Value::Null => "-".into(),
            Value::String(text) if !text.is_empty() => text.clone(),
            Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
            other => other.to_string(),
        }
    }
    print_list(fields, false, [kind, &printable(name)], |(key, value)| [key.clone(), text(value)])
}

/// The outcome of a change: `value` for programs, and `sentence` for people.
pub fn print_outcome(value: &impl Serialize, json: bool, sentence: String) -> io::Result<()> {
    if json { print_json(value) } else { writeln!(io::stdout(), "{}", printable(&sentence)) }
}

pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn moment(time_ms: u64) -> String {
    let time = jiff::Timestamp::from_millisecond(time_ms as i64).ok().filter(|_| time_ms > 0);
    time.map_or_else(|| "-".into(), |time| time.strftime("%F %T").to_string())
}

pub fn percent(percent: f64) -> String {
    format!("{percent:.0}%")
}

/// The first few, for a message.
pub fn some_of(names: &[String]) -> String {
    match names.split_at_checked(5) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
