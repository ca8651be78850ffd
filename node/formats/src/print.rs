//! Records as lines of JSON.

use std::collections::BTreeMap;
use std::io::Write;

use crate::column::{Kind, Value, fold_name};
use crate::records::{Records, Rows};

/// Prints a file's records, once all of them were [observed](JsonLines::observe).
#[derive(Default)]
pub struct JsonLines {
    tables: Vec<Table>,
    /// The sink's table, if each record is printed with the name of its own.
    sink_table: Option<String>,
}

/// The columns that a new table would have in the end.
#[derive(Default)]
struct Table {
    members: Vec<Member>,
    /// By folded name.
    places: BTreeMap<String, usize>,
}

struct Member {
    /// Such as `"name":`.
    key: Vec<u8>,
    kind: Kind,
    /// Some cells were arrays.
    holds_json: bool,
    /// All cells were.
    only_json: bool,
}

impl JsonLines {
    /// Prints each record as `{"table":NAME,"row":RECORD}`.
    pub fn with_tables(sink_table: &str) -> JsonLines {
        JsonLines { sink_table: Some(sink_table.to_owned()), ..JsonLines::default() }
    }

    /// Adds and widens columns as a table's would be.
    pub fn observe(&mut self, records: &Records) {
        self.tables.resize_with(records.tables.len(), Table::default);
        for (table, rows) in self.tables.iter_mut().zip(&records.tables).filter(|(_, rows)| rows.count() > 0)
        {
            for (index, column) in rows.columns.iter().enumerate() {
                let place = *table.places.entry(fold_name(&column.name)).or_insert(table.members.len());
                if place == table.members.len() {
                    let key = key(&column.name);
                    table.members.push(Member { key, kind: Kind::Empty, holds_json: false, only_json: true });
                }
                let member = &mut table.members[place];
                member.kind = rows.widen(index, member.kind.without_doubles()).without_doubles();
                member.holds_json |= column.holds_json;
                member.only_json =
                    member.only_json && rows.column(index).all(|cell| cell.is_empty() || is_array(cell));
            }
        }
    }

    /// A record's rows in tables of parts are its `sections`. Returns `None` for a column that was not observed.
    pub fn print(&self, records: &Records, out: &mut Vec<u8>) -> Option<()> {
        let printer = |(table, rows)| Printer::new(table, rows);
        let mut printers: Vec<Printer> =
            self.tables.iter().zip(&records.tables).map(printer).collect::<Option<_>>()?;
        let has_parts = records.tables.iter().any(|rows| rows.are_parts);
        for record in 0..records.places.len() {
            let Some(whole) =
                printers.iter_mut().find(|printer| !printer.rows.are_parts && printer.is_at(record))
            else {
                continue;
            };
            if let Some(own) = &self.sink_table {
                out.extend_from_slice(b"{\"table\":");
                push_string(&whole.rows.table_name(own), out);
                out.extend_from_slice(b",\"row\":");
            }
            whole.open_object(out);
            if has_parts {
                out.extend_from_slice(b"\"sections\":{");
                for parts in printers.iter_mut().filter(|printer| printer.is_at(record)) {
                    out.extend(key(&parts.rows.suffix).into_iter().chain([b'[']));
                    while parts.is_at(record) {
                        parts.open_object(out);
                        close(b"},", out);
                    }
                    close(b"],", out);
                }
                close(b"}", out);
            }
            close(if self.sink_table.is_some() { b"}}\n" } else { b"}\n" }, out);
        }
        Some(())
    }
}

/// Goes through one table's rows.
struct Printer<'a> {
    table: &'a Table,
    rows: &'a Rows<'a>,
    /// Each member's column in this batch.
    columns: Vec<Option<usize>>,
    next_row: usize,
    cells: Vec<&'a str>,
    scratch: String,
}

impl<'a> Printer<'a> {
    fn new(table: &'a Table, rows: &'a Rows<'a>) -> Option<Printer<'a>> {
        let mut columns = vec![None; table.members.len()];
        for (index, column) in rows.columns.iter().enumerate().filter(|_| rows.count() > 0) {
            columns[*table.places.get(&fold_name(&column.name))?] = Some(index);
        }
        Some(Printer { table, rows, columns, next_row: 0, cells: Vec::new(), scratch: String::new() })
    }

    fn is_at(&self, record: usize) -> bool {
        self.next_row < self.rows.count() && self.rows.record_of(self.next_row) == record
    }

    /// Prints the next row, with a comma after each member.
    fn open_object(&mut self, out: &mut Vec<u8>) {
        self.cells.clear();
        self.cells.extend(self.rows.row(self.next_row));
        self.next_row += 1;
        out.push(b'{');
        // A part's first column is the key of the record in which it is printed.
        for (member, column) in self.table.members.iter().zip(&self.columns).skip(self.rows.are_parts.into())
        {
            out.extend_from_slice(&member.key);
            match column.map(|index| (&self.rows.columns[index], self.cells[index])) {
                None | Some((_, "")) => push_value(Value::Null, out),
                Some((_, cell)) if member.holds_json && member.only_json => {
                    out.extend_from_slice(cell.as_bytes())
                }
                Some((column, cell)) => push_value(
                    column.value(cell, member.kind, &mut self.scratch).unwrap_or(Value::Text(cell)),
                    out,
                ),
            }
            out.push(b',');
        }
    }
}

fn is_array(cell: &str) -> bool {
    cell.starts_with('[')
        && !cell.contains(['\n', '\r'])
        && serde_json::from_str::<serde::de::IgnoredAny>(cell).is_ok()
}

/// Puts `ending` in the place of a last comma.
fn close(ending: &[u8], out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(ending);
}

fn key(name: &str) -> Vec<u8> {
    let mut key = Vec::new();
    push_string(name, &mut key);
    key.push(b':');
    key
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
