//! Inserts a batch's rows into SQLite, one by one, so that a refused row costs no more than another.

use std::collections::BTreeMap;

use quayside_formats::{Records, Value};
use rusqlite::types::Null;
use rusqlite::{Connection, ErrorCode, Statement};

use super::{schema, unquote};
use crate::sink::database::{Stop, quote};
use crate::sink::table::{Target, Written};

pub(super) fn insert(
    connection: &Connection,
    table: &str,
    targets: &[&Target],
    records: &Records,
    fatal_rows: &mut BTreeMap<usize, String>,
) -> Result<Written, Stop> {
    let names: Vec<String> = targets.iter().map(|target| quote(&target.name)).collect();
    let sql =
        format!("INSERT INTO {table} ({}) VALUES ({})", names.join(", "), vec!["?"; names.len()].join(", "));
    let mut statement = connection.prepare_cached(&sql)?;
    // A trigger's RAISE(FAIL) reports an error and yet keeps the row.
    let guarded = schema::has_triggers(connection, &unquote(table))?;
    let run = |sql| connection.prepare_cached(sql)?.execute([]);

    let mut written = Written::default();
    let mut binder = Binder { targets, records, bound: vec![None; targets.len()], scratch: String::new() };
    let mut rolled_back = None;
    for row in 0..records.row_count() {
        let refusal = match fatal_rows.get(&row) {
            Some(reason) => Some(reason.clone()),
            None => binder.bind(&mut statement, row)?,
        };
        if let Some(reason) = refusal {
            written.failed.push(records.failure(row, &reason));
            continue;
        }
        if guarded {
            run("SAVEPOINT row")?;
        }
        match statement.raw_execute() {
            Ok(count) => written.skipped += u64::from(count == 0),
            Err(error) if !is_refusal(&error) => return Err(error.into()),
            // The table says ROLLBACK. The rest of this pass only looks for more such rows, to be left out of
            // the next.
            Err(error) if connection.is_autocommit() => {
                fatal_rows.insert(row, error.to_string());
                rolled_back = Some(error.to_string());
                run("BEGIN IMMEDIATE")?;
                continue;
            }
            Err(error) => {
                written.failed.push(records.failure(row, &error.to_string()));
                if guarded {
                    run("ROLLBACK TO row")?;
                }
            }
        }
        if guarded {
            run("RELEASE row")?;
        }
    }
    rolled_back.map_or(Ok(written), |reason| Err(Stop::Conflict(reason)))
}

fn is_refusal(error: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    // A function in a check or an index that rejects its argument gives the unspecific code.
    matches!(error.sqlite_error_code(), Some(ConstraintViolation | TypeMismatch | TooBig | Unknown))
}

struct Binder<'a> {
    targets: &'a [&'a Target],
    records: &'a Records<'a>,
    /// The cell that each parameter holds. Many cells repeat the one above, the empty ones most of all.
    bound: Vec<Option<&'a str>>,
    scratch: String,
}

impl Binder<'_> {
    /// Returns the reason if the row cannot be stored.
    #[inline]
    fn bind(&mut self, statement: &mut Statement, row: usize) -> Result<Option<String>, Stop> {
        for (index, (cell, bound)) in self.records.row(row).zip(&mut self.bound).enumerate() {
            if bound.is_some_and(|bound| is_same(bound, cell)) {
                continue;
            }
            let (column, target) = (&self.records.columns[index], self.targets[index]);
            let number = index + 1;
            match target.column_type.value(column, cell, &mut self.scratch) {
                Ok(Value::Null) => statement.raw_bind_parameter(number, Null),
                Ok(Value::Boolean(boolean)) => statement.raw_bind_parameter(number, boolean),
                Ok(Value::Integer(integer)) => statement.raw_bind_parameter(number, integer),
                Ok(Value::Real(real, _)) => statement.raw_bind_parameter(number, real),
                Ok(Value::Decimal(decimal)) => statement.raw_bind_parameter(number, decimal.as_str()),
                Ok(Value::Moment(moment)) => statement.raw_bind_parameter(number, moment.as_str()),
                Ok(Value::Text(text)) => statement.raw_bind_parameter(number, text),
                Err(misfit) => return target.refuse(column, cell, misfit).map(Some),
            }?;
            *bound = Some(cell);
        }
        Ok(None)
    }
}

/// Most cells that differ do so in their last byte, which spares a call to compare the rest.
#[inline]
fn is_same(left: &str, right: &str) -> bool {
    left.len() == right.len()
        && left.bytes().last() == right.bytes().last()
        && (left.is_empty() || left == right)
}
