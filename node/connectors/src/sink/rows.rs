//! Writes a batch's rows to their tables. A record lands with all its rows, or with none.

use std::collections::{BTreeMap, BTreeSet};

use quayside_formats::{Records, Rows};

use super::Ledger;
use super::database::{Database, Field, Lock, Refusals, Stop, quote};
use super::table::{Written, check_width, need_key};

const KEYS_PER_STATEMENT: usize = 500;

/// `tables` names the table of each of the records' own. Returns how many records the database dropped, as by
/// a trigger, and those that it refused.
pub(super) fn write(
    database: &mut dyn Database,
    ledger: &Ledger,
    tables: &[String],
    records: &mut Records,
) -> Result<(u64, Refusals), Stop> {
    for (index, table) in tables.iter().enumerate() {
        let repeats = find_repeats(database, table, &records.tables[index])?;
        records.remove(&repeats);
    }
    let (mut skipped, mut refusals) = (0, Refusals::new());
    for (table, rows) in tables.iter().zip(&records.tables).filter(|(_, rows)| rows.count() > 0) {
        let written = insert(database, ledger, table, rows, records)?;
        skipped += if rows.are_parts { 0 } else { written.skipped };
        for (row, reason) in written.refused {
            let reason = if rows.are_parts { format!("{}: {reason}", rows.suffix) } else { reason };
            refusals.entry(rows.record_of(row)).or_insert(Some(reason));
        }
    }
    if !refusals.is_empty() && records.tables.iter().any(|rows| rows.are_parts) {
        return Err(Stop::Undone(refusals));
    }
    Ok((skipped, refusals))
}

/// The records whose key is in the table, or in an earlier row.
fn find_repeats(database: &mut dyn Database, name: &str, rows: &Rows) -> Result<Refusals, Stop> {
    if !rows.keyed || rows.count() == 0 {
        return Ok(BTreeMap::new());
    }
    // Two batches with a record in common must not both find it missing.
    database.lock(&format!("keys of {name}"), Lock::Exclusive)?;
    let mut known = BTreeSet::new();
    let table = database.describe(name)?;
    if let Some(Ok(targets)) = table.as_ref().map(|table| table.targets(&rows.columns[..1])) {
        let column = quote(&targets[0].name);
        let keys: Vec<Field> = rows.column(0).map(Field::from).collect();
        for keys in keys.chunks(KEYS_PER_STATEMENT) {
            let places: Vec<String> = (1..=keys.len()).map(|number| format!("${number}")).collect();
            let sql = format!("SELECT {column} FROM {name} WHERE {column} IN ({})", places.join(", "));
            known.extend(database.query(&sql, keys)?.iter().map(|row| row[0].text().to_owned()));
        }
    }
    let repeats = rows.column(0).enumerate().filter(|&(_, key)| !known.insert(key.to_owned()));
    Ok(repeats.map(|(row, _)| (rows.record_of(row), None)).collect())
}

fn insert(
    database: &mut dyn Database,
    ledger: &Ledger,
    name: &str,
    rows: &Rows,
    records: &Records,
) -> Result<Written, Stop> {
    let is_load = matches!(ledger, Ledger::Load(_));
    let reason = match database.describe(name)? {
        // A new table would lack the earlier batches.
        None if is_load && rows.found_own_table() && has_landed_rows(database, ledger)? => {
            format!("the table {name} was dropped; load the file again")
        }
        None => check_width(database, None, &rows.columns).err().ok_or(Stop::Narrow)?,
        // A load was checked when it began.
        Some(table) => match if is_load { Ok(()) } else { table.admit(rows, records) } {
            Err(reason) => reason,
            Ok(()) => match table.targets(&rows.columns) {
                Ok(targets) if table.must_widen_for(&targets, &rows.columns) => return Err(Stop::Narrow),
                Ok(targets) => {
                    need_key(database, &table, rows)?;
                    return database.insert(name, &targets, rows);
                }
                Err(reason) if !table.ours => reason,
                Err(_) => check_width(database, Some(&table), &rows.columns).err().ok_or(Stop::Narrow)?,
            },
        },
    };
    if is_load {
        return Err(Stop::invalid(reason));
    }
    // One odd file must not hold up those behind it.
    Ok(Written { refused: (0..rows.count()).map(|row| (row, reason.clone())).collect(), skipped: 0 })
}

fn has_landed_rows(database: &mut dyn Database, ledger: &Ledger) -> Result<bool, Stop> {
    let sql = "SELECT batch FROM quayside_batches WHERE ledger = $1 AND inserted > 0 LIMIT 1";
    Ok(!database.query(sql, &[Field::Text(ledger.id())])?.is_empty())
}
