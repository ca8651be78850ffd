//! Records as lines of JSON.

use std::io::Write;

use crate::column::{Column, Kind, Value};
use crate::records::Records;

/// Prints a file's records, once all of them were [observed](JsonLines::observe).
pub struct JsonLines {
    /// What stands before each value, such as `,"name":`.
    keys: Vec<Vec<u8>>,
    kinds: Vec<Kind>,
}

impl JsonLines {
    pub fn new(columns: &[Column]) -> JsonLines {
        let key = |(index, column): (usize, &Column)| {
            let mut key = vec![if index == 0 { b'{' } else { b',' }];
            push_string(&column.name, &mut key);
            key.push(b':');
            key
        };
        JsonLines {
            keys: columns.iter().enumerate().map(key).collect(),
            kinds: columns.iter().map(|column| column.kind.without_doubles()).collect(),
        }
    }

    /// Widens the columns as a table's would be.
    pub fn observe(&mut self, records: &Records) {
        for (index, kind) in self.kinds.iter_mut().enumerate() {
            *kind = records.widen(index, *kind).without_doubles();
        }
    }

    pub fn print(&self, records: &Records, out: &mut Vec<u8>) {
        let mut scratch = String::new();
        for row in 0..records.row_count() {
            for (index, cell) in records.row(row).enumerate() {
                out.extend_from_slice(&self.keys[index]);
                let value = records.columns[index].value(cell, self.kinds[index], &mut scratch);
                push_value(value.unwrap_or(Value::Text(cell)), out);
            }
            out.extend_from_slice(b"}\n");
        }
    }
}

fn push_value(value: Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Boolean(boolean) => write!(out, "{boolean}").expect("a Vec takes any bytes"),
        Value::Integer(integer) => serde_json::to_writer(out, &integer).expect("a Vec takes any bytes"),
        Value::Real(_, number) | Value::Decimal(number) => out.extend_from_slice(number.as_str().as_bytes()),
        Value::Moment(moment) => push_string(moment.as_str(), out),
        Value::Text(text) => push_string(text, out),
    }
}

fn push_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a Vec takes any bytes");
}
