//! Copies a batch's rows into PostgreSQL, and finds those that it refuses.
//!
//! One refused row fails a whole COPY. The failed stretch is then halved until that row is alone, and the
//! stretches after it start at one row and double. So the rows sent for each refused one are in proportion to
//! the good ones before it, and a batch takes linear time however many are refused.

use std::ops::Range;
use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use quayside_formats::Rows;
use tokio_postgres::{Error, Statement};

use super::Postgres;
use super::encode::{Binary, Format, Text};
use super::session::explain;
use crate::sink::database::{Stop, quote};
use crate::sink::table::{Target, Written};

/// The server reads a whole message before it starts on the rows in it.
const MESSAGE_BYTES: usize = 64 << 10;

/// The rows that fit their columns.
struct Encoded {
    data: Bytes,
    /// Where each begins in `data`, and then the end.
    offsets: Vec<usize>,
    /// The index of each among all rows.
    indexes: Vec<usize>,
}

pub(super) fn insert(
    session: &Postgres,
    table: &str,
    targets: &[&Target],
    rows: &Rows,
) -> Result<Written, Stop> {
    if targets.iter().all(|target| Binary::has(target.column_type)) {
        insert_as::<Binary>(session, table, targets, rows)
    } else {
        insert_as::<Text>(session, table, targets, rows)
    }
}

fn insert_as<F: Format>(
    session: &Postgres,
    table: &str,
    targets: &[&Target],
    rows: &Rows,
) -> Result<Written, Stop> {
    let mut written = Written::default();
    let encoded = encode::<F>(targets, rows, &mut written)?;
    let names: Vec<String> = targets.iter().map(|target| quote(&target.name)).collect();
    let sql = format!("COPY {table} ({}) FROM STDIN (FORMAT {})", names.join(", "), F::NAME);
    let statement = session.prepare(&sql, &[])?;
    session.run("SAVEPOINT stretch")?;

    let count = encoded.indexes.len();
    let (mut start, mut length) = (0, count);
    // A refused row is known to come before this.
    let mut suspect_end = 0;
    while start < count {
        let end = count.min(start + length);
        let bytes = encoded.offsets[start]..encoded.offsets[end];
        match session.wait(copy::<F>(session, &statement, &encoded.data, bytes))? {
            Ok(copied) => {
                written.skipped += ((end - start) as u64).saturating_sub(copied);
                start = end;
                if start < count {
                    session.run("RELEASE stretch; SAVEPOINT stretch")?;
                }
            }
            Err(error) if is_refusal(&error) => {
                session.run("ROLLBACK TO stretch")?;
                suspect_end = end;
                if end - start == 1 {
                    written.refused.push((encoded.indexes[start], explain(&error)));
                    (start, length) = (end, 0);
                }
            }
            Err(error) => return Err(error.into()),
        }
        length = if start < suspect_end { (suspect_end - start) / 2 } else { length * 2 }.max(1);
    }
    Ok(written)
}

fn encode<F: Format>(targets: &[&Target], rows: &Rows, written: &mut Written) -> Result<Encoded, Stop> {
    let mut data = Vec::with_capacity(rows.text_bytes() + rows.count() * targets.len() * 8);
    let (mut offsets, mut indexes) = (vec![0], Vec::with_capacity(rows.count()));
    let mut scratch = String::new();
    let plain_kinds: Vec<_> = targets.iter().map(|target| target.column_type.plain_kind()).collect();
    'rows: for row in 0..rows.count() {
        F::begin_row(targets.len(), &mut data);
        for (((cell, column), target), kind) in
            rows.row(row).zip(&rows.columns).zip(targets).zip(&plain_kinds)
        {
            if let Some(kind) = *kind
                && let Some(value) = column.plain_value(cell, kind)
            {
                F::push(value, &target.column_type, &mut data);
                continue;
            }
            match target.column_type.value(column, cell, &mut scratch) {
                Ok(value) => F::push(value, &target.column_type, &mut data),
                Err(misfit) => {
                    written.refused.push((row, target.refuse(column, cell, misfit)?));
                    data.truncate(offsets[indexes.len()]);
                    continue 'rows;
                }
            }
        }
        F::end_row(&mut data);
        offsets.push(data.len());
        indexes.push(row);
    }
    Ok(Encoded { data: data.into(), offsets, indexes })
}

/// Returns how many rows the table took.
async fn copy<F: Format>(
    session: &Postgres,
    statement: &Statement,
    data: &Bytes,
    range: Range<usize>,
) -> Result<u64, Error> {
    let mut sink = pin!(session.client.copy_in(statement).await?);
    sink.feed(Bytes::from_static(F::HEADER)).await?;
    for start in range.clone().step_by(MESSAGE_BYTES) {
        sink.feed(data.slice(start..range.end.min(start + MESSAGE_BYTES))).await?;
    }
    sink.feed(Bytes::from_static(F::TRAILER)).await?;
    sink.finish().await
}

/// Whether the error is about a row: its data, a constraint, a trigger's objection, or its size.
fn is_refusal(error: &Error) -> bool {
    let class = error.code().and_then(|state| state.code().get(..2));
    matches!(class, Some("22" | "23" | "27" | "44" | "45" | "54" | "P0"))
}
