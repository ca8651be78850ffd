//! Reads, creates and widens SQLite tables. Our marks are comments in the stored `CREATE TABLE` statement.

use quayside_formats::{Kind, write_real};
use rusqlite::functions::FunctionFlags;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension};

use super::unquote;
use crate::sink::database::{Stop, quote};
use crate::sink::table::{COLUMN_MARK, Change, TABLE_MARK, Table, Target};
use crate::sink::types::ColumnType;

/// The database fills a lone integer key by itself.
const COLUMNS: &str = "
    SELECT name, type, \"notnull\",
           dflt_value IS NOT NULL OR (pk = 1 AND upper(type) = 'INTEGER' AND max(pk) OVER () = 1)
    FROM pragma_table_info(?1) ORDER BY cid";

pub(super) fn register_functions(connection: &Connection) -> rusqlite::Result<()> {
    // SQLite's own conversion neither keeps every digit nor avoids exponents.
    connection.create_scalar_function("quayside_text", 1, FunctionFlags::SQLITE_UTF8, |call| {
        Ok(match call.get(0)? {
            Value::Real(real) => {
                let mut text = String::new();
                write_real(real, &mut text);
                Value::Text(text)
            }
            other => other,
        })
    })
}

/// The table's own spelling of its name, and the statement that created it.
pub(super) fn find(connection: &Connection, name: &str) -> Result<Option<(String, String)>, Stop> {
    let sql =
        "SELECT name, sql, type FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE AND type != 'trigger'";
    let read = |row: &rusqlite::Row| <(String, String, String)>::try_from(row);
    match connection.prepare_cached(sql)?.query_row([name], read).optional()? {
        Some((name, _, kind)) if kind != "table" => {
            Err(Stop::invalid(format!("{name} is no table, but of type {kind}")))
        }
        found => Ok(found.map(|(name, sql, _)| (name, sql))),
    }
}

pub(super) fn has_triggers(connection: &Connection, name: &str) -> Result<bool, Stop> {
    let sql = "SELECT 1 FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = ?1 COLLATE NOCASE";
    Ok(connection.prepare_cached(sql)?.exists([name])?)
}

pub(super) fn describe(connection: &Connection, table: &str) -> Result<Option<Table>, Stop> {
    let Some((name, sql)) = find(connection, &unquote(table))? else { return Ok(None) };
    let ours = sql.contains(TABLE_MARK);
    let mut statement = connection.prepare_cached(COLUMNS)?;
    let columns = statement.query_map([name], |row| {
        let (name, declared, not_null, has_default): (String, String, bool, bool) = row.try_into()?;
        let column_type = match marked_kind(&sql, &name).filter(|_| ours) {
            Some(kind) => ColumnType::Inferred { kind, exact: false },
            None => declared_type(&declared.to_ascii_uppercase(), not_null),
        };
        Ok(Target { name, column_type, has_default })
    })?;
    let columns = columns.collect::<Result<_, _>>()?;
    Ok(Some(Table { name: table.to_owned(), ours, columns, aliases: |_| Vec::new() }))
}

fn marked_kind(sql: &str, column: &str) -> Option<Kind> {
    let (_, rest) = sql.split_once(&format!(" {} /* {COLUMN_MARK}", quote(column)))?;
    Kind::named(rest.split_once(" */")?.0).filter(|&kind| sql.contains(&definition(column, kind)))
}

/// Follows SQLite's rules of affinity, and then the usual meanings of the names that those leave open.
fn declared_type(declared: &str, not_null: bool) -> ColumnType {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    if has(&["INT"]) {
        ColumnType::Integer { bytes: 8 }
    } else if has(&["CHAR", "CLOB", "TEXT", "BLOB"]) || declared.is_empty() {
        ColumnType::Text { chars_max: None, not_null }
    } else if has(&["REAL", "FLOA", "DOUB"]) {
        ColumnType::Float { bytes: 8 }
    } else if has(&["BOOL"]) {
        ColumnType::Boolean
    } else if has(&["DATE", "TIMESTAMP"]) {
        // It is kept as text, so a time or an offset is never lost.
        ColumnType::Instant { step_micros: 1 }
    } else {
        ColumnType::Numeric { takes_text: !has(&["NUM", "DEC", "MONEY"]) }
    }
}

fn definition(name: &str, kind: Kind) -> String {
    let declared = match kind {
        Kind::Boolean => "BOOLEAN",
        Kind::Integer | Kind::BigInteger => "INTEGER",
        Kind::Real => "REAL",
        // Any other affinity would round a long decimal.
        _ => "TEXT",
    };
    format!(" {} /* {COLUMN_MARK}{} */ {declared}", quote(name), kind.name())
}

pub(super) fn create(connection: &Connection, table: &str, columns: &[Change]) -> Result<(), Stop> {
    let columns: Vec<String> = columns.iter().map(|column| definition(&column.name, column.to)).collect();
    connection
        .execute(&format!("CREATE TABLE {table} ( /* {TABLE_MARK} */\n {}\n)", columns.join(",\n ")), [])?;
    Ok(())
}

pub(super) fn alter(connection: &Connection, table: &str, changes: &[Change]) -> Result<(), Stop> {
    if changes.iter().any(|change| change.from.is_some()) {
        rebuild(connection, table, changes)?;
    }
    for change in changes.iter().filter(|change| change.from.is_none()) {
        connection
            .execute(&format!("ALTER TABLE {table} ADD COLUMN{}", definition(&change.name, change.to)), [])?;
    }
    Ok(())
}

/// SQLite cannot change a column's type, so the rows move to a new table, with their indexes and triggers.
fn rebuild(connection: &Connection, table: &str, changes: &[Change]) -> Result<(), Stop> {
    let (name, mut sql) = find(connection, &unquote(table))?.ok_or(Stop::Narrow)?;
    let strings = |query: &str| -> rusqlite::Result<Vec<String>> {
        connection.prepare(query)?.query_map([&name], |row| row.get(0))?.collect()
    };
    // Dropping the old table would delete the rows that refer to it, or fail.
    let referrers = strings(
        "SELECT s.name FROM sqlite_schema s, pragma_foreign_key_list(s.name) k \
         WHERE s.type = 'table' AND k.\"table\" = ?1 COLLATE NOCASE",
    )?;
    if let Some(referrer) = referrers.first() {
        return Err(Stop::invalid(format!(
            "{table} needs a wider column, but a foreign key of {referrer} refers to it"
        )));
    }
    let dependents = strings(
        "SELECT sql FROM sqlite_schema WHERE tbl_name = ?1 COLLATE NOCASE \
         AND type != 'table' AND sql IS NOT NULL",
    )?;

    let (mut columns, mut values) = (Vec::new(), Vec::new());
    for column in strings("SELECT name FROM pragma_table_info(?1)")? {
        let quoted = quote(&column);
        let change = changes.iter().find(|change| change.name == column);
        if let Some(Change { from: Some(from), to, .. }) = change {
            sql = sql.replacen(&definition(&column, *from), &definition(&column, *to), 1);
        }
        values.push(match change.and_then(|change| change.from) {
            Some(Kind::Real) => format!("quayside_text({quoted})"),
            Some(Kind::Boolean) => {
                format!("CASE {quoted} WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE {quoted} END")
            }
            _ => quoted.clone(),
        });
        columns.push(quoted);
    }
    let body = sql.find(&format!("( /* {TABLE_MARK}")).map(|start| &sql[start..]);
    let body =
        body.ok_or_else(|| Stop::invalid(format!("{table} needs a wider column, but was redefined")))?;
    let (columns, values) = (columns.join(", "), values.join(", "));
    // The legacy rename leaves views alone, where the usual one would fail on their missing table.
    connection.execute_batch(&format!(
        "CREATE TABLE quayside_widened {body};
         INSERT INTO quayside_widened ({columns}) SELECT {values} FROM {table};
         DROP TABLE {table};
         PRAGMA legacy_alter_table = ON;
         ALTER TABLE quayside_widened RENAME TO {table};
         PRAGMA legacy_alter_table = OFF"
    ))?;
    Ok(dependents.iter().try_for_each(|statement| connection.execute_batch(statement))?)
}
