//! Inserts a batch's rows into SQLite, one by one, so that a refused row costs no more than another.

use quayside_formats::Rows;
use rusqlite::types::Null;
use rusqlite::{Connection, ErrorCode, Statement};

use super::steps::{self, Step};
use super::{schema, unquote};
use crate::sink::database::{Refusals, Stop, quote};
use crate::sink::table::{Target, Written};

/// If some rows make the database roll back the whole transaction, the batch must start again without them.
pub(super) fn insert(
    connection: &Connection,
    table: &str,
    targets: &[&Target],
    rows: &Rows,
) -> Result<Written, Stop> {
    let names: Vec<String> = targets.iter().map(|target| quote(&target.name)).collect();
    let places = vec!["?"; names.len()].join(", ");
    let definition = schema::find(connection, &unquote(table))?.unwrap_or_default().1;
    // ON CONFLICT ROLLBACK would undo the good rows too.
    let verb =
        if definition.to_ascii_uppercase().contains(" ROLLBACK") { "INSERT OR ABORT" } else { "INSERT" };
    let mut statement = connection
        .prepare_cached(&format!("{verb} INTO {table} ({}) VALUES ({places})", names.join(", ")))?;
    // A trigger's RAISE(FAIL) reports an error and yet keeps the row.
    let guarded = schema::has_triggers(connection, &unquote(table))?;

    let mut written = Written::default();
    let mut fatal = Refusals::new();
    steps::for_each(targets, rows, |step| {
        match *step {
            Step::BindNull(number) => statement.raw_bind_parameter(number, Null)?,
            Step::BindInteger(number, integer) => statement.raw_bind_parameter(number, integer)?,
            Step::BindReal(number, real) => statement.raw_bind_parameter(number, real)?,
            Step::BindText(number, ref text) => statement.raw_bind_parameter(number, &**text)?,
            Step::Fail { row, ref reason } => written.refused.push((row, reason.to_string())),
            Step::Insert { row } => match insert_row(connection, &mut statement, guarded)? {
                Verdict::Inserted => {}
                Verdict::Skipped => written.skipped += 1,
                Verdict::Refused(reason) => written.refused.push((row, reason)),
                Verdict::RolledBack(reason) => {
                    // The rest of this pass only looks for more such rows, and is rolled back too.
                    connection.execute_batch("BEGIN IMMEDIATE")?;
                    fatal.insert(rows.record_of(row), Some(reason));
                }
            },
        }
        Ok(())
    })?;
    if fatal.is_empty() { Ok(written) } else { Err(Stop::Undone(fatal)) }
}

enum Verdict {
    Inserted,
    Skipped,
    Refused(String),
    /// A trigger answered with ROLLBACK, which ends the whole transaction.
    RolledBack(String),
}

#[inline]
fn insert_row(connection: &Connection, statement: &mut Statement, guarded: bool) -> Result<Verdict, Stop> {
    let guard = |sql| if guarded { connection.prepare_cached(sql)?.execute([]) } else { Ok(0) };
    guard("SAVEPOINT one_row")?;
    let verdict = match statement.raw_execute() {
        Ok(0) => Verdict::Skipped,
        Ok(_) => Verdict::Inserted,
        Err(error) if !is_refusal(&error) => return Err(error.into()),
        Err(error) if connection.is_autocommit() => return Ok(Verdict::RolledBack(error.to_string())),
        Err(error) => {
            guard("ROLLBACK TO one_row")?;
            Verdict::Refused(error.to_string())
        }
    };
    guard("RELEASE one_row")?;
    Ok(verdict)
}

fn is_refusal(error: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    // A function in a check or an index that rejects its argument gives the unspecific code.
    matches!(error.sqlite_error_code(), Some(ConstraintViolation | TypeMismatch | TooBig | Unknown))
}
