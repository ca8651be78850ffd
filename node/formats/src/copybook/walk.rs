//! Follows a plan through one record.

use super::picture::{Field, Form};
use super::plan::Node;
use super::values::Decoder;
use crate::cells::Cells;
use crate::ebcdic::hex;

pub(super) enum Stop {
    /// The record ends before this field does.
    Short(String),
    Wrong(String),
}

/// Where values go.
pub(super) enum Out<'o, 'a> {
    Cells(&'o mut Cells<'a>),
    /// Each followed by a comma. In an object, each is preceded by its name.
    Json {
        text: &'o mut String,
        named: bool,
    },
    /// Only the record's length is wanted.
    Nowhere,
}

pub(super) struct Walk<'a> {
    pub decoder: &'a Decoder,
    pub record: &'a [u8],
    pub position: usize,
    /// `None` where the field held no count.
    pub counters: Vec<Option<usize>>,
    /// Whether a list takes the room of its most occurrences, however many it has.
    pub lists_are_full: bool,
    pub nulls_bad_numbers: bool,
    /// Whether the record may have lost its trailing spaces.
    pub is_line: bool,
    pub scratch: String,
}

impl Walk<'_> {
    pub fn nodes(&mut self, nodes: &[Node], out: &mut Out) -> Result<(), Stop> {
        for node in nodes {
            match node {
                Node::Skip(bytes) => self.position += bytes,
                Node::Value { name, field, counter, doubtful } => {
                    if let Some(counter) = counter {
                        self.counters[*counter] = self.decoded(name, field, *doubtful)?.parse().ok();
                    }
                    self.value(name, field, *doubtful, out)?;
                    self.position += field.bytes;
                }
                Node::Overlay { views, bytes } => {
                    let start = self.position;
                    for view in views {
                        self.position = start;
                        self.nodes(view, out)?;
                    }
                    self.position = start + bytes;
                }
                Node::List { name, has_objects, body, bytes_each, max, counter } => {
                    let count = counter
                        .map_or(Some(*max), |counter| self.counters[counter])
                        .filter(|count| count <= max);
                    let count = count
                        .ok_or_else(|| Stop::Wrong(format!("the count of {name} is not from 0 to {max}")))?;
                    let start = self.position;
                    match out {
                        Out::Cells(cells) => {
                            cells.push_with(|text| self.list(body, count, *has_objects, text))?
                        }
                        Out::Json { text, .. } => {
                            push_name(name, text);
                            self.list(body, count, *has_objects, text)?;
                            text.push(',');
                        }
                        Out::Nowhere => (0..count).try_for_each(|_| self.nodes(body, &mut Out::Nowhere))?,
                    }
                    if self.lists_are_full {
                        self.position = start + max * bytes_each;
                    }
                }
            }
        }
        Ok(())
    }

    fn list(&mut self, body: &[Node], count: usize, named: bool, text: &mut String) -> Result<(), Stop> {
        let close = |ending: &str, text: &mut String| {
            text.truncate(text.len() - usize::from(text.ends_with(',')));
            text.push_str(ending);
        };
        text.push('[');
        // Occurrences beyond the record's end would all be empty, however many the copybook allows.
        for _ in 0..count.min(self.record.len().saturating_sub(self.position) + 1) {
            text.extend(named.then_some('{'));
            self.nodes(body, &mut Out::Json { text, named })?;
            if named {
                close("},", text);
            }
        }
        close("]", text);
        Ok(())
    }

    #[inline]
    fn value(&mut self, name: &str, field: &Field, doubtful: bool, out: &mut Out) -> Result<(), Stop> {
        match out {
            Out::Cells(cells) => cells.push_with(|text| self.write(name, field, doubtful, text))?,
            Out::Json { text, named } => {
                if *named {
                    push_name(name, text);
                }
                match self.decoded(name, field, doubtful)? {
                    "" => text.push_str("null"),
                    cell if field.form == Form::Text => push_string(cell, text),
                    number => text.push_str(number),
                }
                text.push(',');
            }
            Out::Nowhere => {}
        }
        Ok(())
    }

    fn decoded(&mut self, name: &str, field: &Field, doubtful: bool) -> Result<&str, Stop> {
        let mut cell = std::mem::take(&mut self.scratch);
        cell.clear();
        self.write(name, field, doubtful, &mut cell)?;
        self.scratch = cell;
        Ok(&self.scratch)
    }

    #[inline]
    fn write(&self, name: &str, field: &Field, doubtful: bool, out: &mut String) -> Result<(), Stop> {
        let rest = self.record.get(self.position..).unwrap_or_default();
        let bytes = match rest.get(..field.bytes) {
            Some(bytes) => bytes,
            None if (doubtful || self.is_line) && matches!(field.form, Form::Text | Form::Edited { .. }) => {
                rest
            }
            None if doubtful || (self.is_line && rest.is_empty()) => return Ok(()),
            None => return Err(Stop::Short(name.to_owned())),
        };
        if self.decoder.write(field, bytes, out).is_some() || doubtful || self.nulls_bad_numbers {
            return Ok(());
        }
        Err(Stop::Wrong(format!(
            "{name} at byte {} holds X'{}', which is no number of its picture; check the copybook, or set bad_numbers=null",
            self.position + 1,
            hex(bytes)
        )))
    }
}

fn push_name(name: &str, out: &mut String) {
    push_string(name, out);
    out.push(':');
}

#[inline]
fn push_string(text: &str, out: &mut String) {
    if text.bytes().fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.extend(["\"", text, "\""]);
    }
}
