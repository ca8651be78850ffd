//! Inserts a batch's rows into SQLite, one by one, so that a refused row costs no more than another.

use std::collections::BTreeMap;

use quayside_formats::{Records, Value};
use rusqlite::types::ValueRef;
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
    let mut scratch = String::new();
    let mut rolled_back = None;
    for row in 0..records.row_count() {
        let refusal = match fatal_rows.get(&row) {
            Some(reason) => Some(reason.clone()),
            None => bind(&mut statement, targets, records, row, &mut scratch)?,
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

/// Returns the reason if the row cannot be stored.
#[inline]
fn bind(
    statement: &mut Statement,
    targets: &[&Target],
    records: &Records,
    row: usize,
    scratch: &mut String,
) -> Result<Option<String>, Stop> {
    for (index, ((cell, column), target)) in records.row(row).zip(records.columns).zip(targets).enumerate() {
        let value = match target.column_type.value(column, cell, scratch) {
            Ok(Value::Null) => ValueRef::Null,
            Ok(Value::Boolean(boolean)) => ValueRef::Integer(boolean.into()),
            Ok(Value::Integer(integer)) => ValueRef::Integer(integer),
            Ok(Value::Real(real, _)) => ValueRef::Real(real),
            Ok(Value::Decimal(number)) => ValueRef::Text(number.as_str().as_bytes()),
            Ok(Value::Moment(moment)) => ValueRef::Text(moment.as_str().as_bytes()),
            Ok(Value::Text(text)) => ValueRef::Text(text.as_bytes()),
            Err(misfit) => return target.refuse(column, cell, misfit).map(Some),
        };
        statement.raw_bind_parameter(index + 1, value)?;
    }
    Ok(None)
}
