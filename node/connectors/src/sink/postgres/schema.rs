//! Reads, creates and widens PostgreSQL tables. Our marks are comments on the table and its columns.

use std::collections::BTreeSet;

use quayside_formats::{Kind, fold_name};
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::Postgres;
use crate::sink::database::{Field, Stop, quote};
use crate::sink::table::{COLUMN_MARK, Change, TABLE_MARK, Table, Target};
use crate::sink::types::ColumnType;

const NAME_BYTES_MAX: usize = 63;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// A domain counts as the type that it is built on.
const COLUMNS: &str = "
    SELECT a.attname::text,
           (CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.oid END)::int8,
           (CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE a.atttypmod END)::int8,
           a.attnotnull::int::int8,
           (SELECT description FROM pg_description
            WHERE objoid = a.attrelid AND classoid = 'pg_class'::regclass AND objsubid = a.attnum),
           (a.atthasdef OR a.attidentity != '' OR t.typdefault IS NOT NULL)::int::int8
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid = to_regclass($1) AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
    ORDER BY a.attnum";

/// A name is tried as it is written and then in lower case, as SQL would read it. What comes before a dot is
/// a schema, if there is such a schema.
pub(super) fn resolve(session: &Postgres, name: &str) -> Result<String, Stop> {
    let (mut schema, mut table) = (None, name);
    if let Some((before, after)) = name.split_once('.').filter(|(_, after)| !after.is_empty()) {
        let sql = "SELECT nspname::text FROM pg_namespace WHERE nspname::text IN ($1, lower($1)) \
                   ORDER BY nspname::text = $1 DESC";
        if let Some(row) = session.rows(sql, &[before.into()])?.first() {
            (schema, table) = (Some(row[0].text().to_owned()), after);
        }
    }
    if table.len() > NAME_BYTES_MAX {
        return Err(Stop::invalid(format!("the table name {table:?} is longer than {NAME_BYTES_MAX} bytes")));
    }
    let prefix = schema.as_ref().map_or(String::new(), |schema| format!("{}.", quote(schema)));
    let lower = table.to_ascii_lowercase();
    let qualified = |table: &str| format!("{prefix}{}", quote(table));
    if !exists(session, &qualified(table))? && exists(session, &qualified(&lower))? {
        table = &lower;
    }
    // Both ways to name one table must give one text, since loads and locks are keyed by it.
    let sql = "SELECT coalesce((SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
               WHERE c.oid = to_regclass($1)), current_schema())::text";
    let schema = match schema {
        Some(schema) => schema,
        None => session.rows(sql, &[Field::Text(quote(table))])?[0][0].text().to_owned(),
    };
    if schema.is_empty() {
        return Err(Stop::invalid("the search path has no schema that this user may use"));
    }
    Ok(format!("{}.{}", quote(&schema), quote(table)))
}

/// The table's comment, or `None` if there is no table.
fn comment(session: &Postgres, table: &str) -> Result<Option<Field>, Stop> {
    // `to_regclass` may answer from a cache, which an advisory lock does not refresh. Locking any table for
    // the first time in a transaction does.
    let sql = "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE oid = to_regclass($1)";
    Ok(session.rows(sql, &[table.into()])?.pop().and_then(|mut row| row.pop()))
}

pub(super) fn exists(session: &Postgres, table: &str) -> Result<bool, Stop> {
    Ok(comment(session, table)?.is_some())
}

pub(super) fn is_empty(session: &Postgres, table: &str) -> Result<bool, Stop> {
    let sql = "SELECT 'plain' FROM pg_class c WHERE oid = to_regclass($1) AND NOT relrowsecurity \
               AND has_table_privilege(oid, 'SELECT') \
               AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)";
    Ok(!session.rows(sql, &[table.into()])?.is_empty()
        && session.rows(&format!("SELECT 'row' FROM {table} LIMIT 1"), &[])?.is_empty())
}

pub(super) fn describe(session: &Postgres, table: &str) -> Result<Option<Table>, Stop> {
    let Some(comment) = comment(session, table)? else { return Ok(None) };
    session.run(&format!("LOCK TABLE ONLY {table} IN ROW EXCLUSIVE MODE"))?;
    let ours = comment.text().contains(TABLE_MARK);
    let target = |row: Vec<Field>| {
        let base = Type::from_oid(row[1].count() as u32);
        let modifier = row[2].count() as i32;
        let marked = row[4].text().strip_prefix(COLUMN_MARK).and_then(Kind::named);
        let column_type = match marked.filter(|&kind| ours && modifier < 0 && base == Some(sql_type(kind))) {
            Some(kind) => ColumnType::Inferred { kind, exact: true },
            None => {
                base.map_or(ColumnType::Other, |base| declared_type(&base, modifier, row[3].count() != 0))
            }
        };
        Target { name: row[0].text().to_owned(), column_type, has_default: row[5].count() != 0 }
    };
    let columns = session.rows(COLUMNS, &[table.into()])?.into_iter().map(target).collect();
    Ok(Some(Table { name: table.to_owned(), ours, columns, aliases }))
}

fn declared_type(base: &Type, modifier: i32, not_null: bool) -> ColumnType {
    // Lengths and precisions are stored with the size of a value's header added.
    let limit = (modifier >= 4).then(|| modifier - 4);
    let step_micros = || if modifier < 0 { 1 } else { 10_i64.pow(6 - modifier.min(6) as u32) };
    match *base {
        Type::BOOL => ColumnType::Boolean,
        Type::INT2 => ColumnType::Integer { bytes: 2 },
        Type::INT4 => ColumnType::Integer { bytes: 4 },
        Type::INT8 => ColumnType::Integer { bytes: 8 },
        Type::FLOAT4 => ColumnType::Float { bytes: 4 },
        Type::FLOAT8 => ColumnType::Float { bytes: 8 },
        // The scale is the low 11 bits, with a sign.
        Type::NUMERIC => ColumnType::Decimal(limit.map(|bits| (bits >> 16, ((bits & 0x7ff) ^ 1024) - 1024))),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR => {
            ColumnType::Text { chars_max: limit.map(|chars| chars as usize), not_null }
        }
        Type::DATE => ColumnType::Date,
        Type::TIMESTAMP => ColumnType::Timestamp { step_micros: step_micros() },
        Type::TIMESTAMPTZ => ColumnType::Instant { step_micros: step_micros() },
        _ => ColumnType::Other,
    }
}

fn sql_type(kind: Kind) -> Type {
    match kind {
        Kind::Boolean => Type::BOOL,
        Kind::Integer | Kind::BigInteger => Type::INT8,
        Kind::Real | Kind::Decimal => Type::NUMERIC,
        Kind::Date => Type::DATE,
        Kind::Timestamp => Type::TIMESTAMP,
        Kind::Instant => Type::TIMESTAMPTZ,
        Kind::Empty | Kind::Mixed | Kind::Text => Type::TEXT,
    }
}

/// For a name that PostgreSQL does not take, the ones to use instead, best first.
fn aliases(name: &str) -> Vec<String> {
    let hash = xxh3_64(fold_name(name).as_bytes()) as u32;
    let prefix = |bytes| &name[..name.floor_char_boundary(bytes)];
    let hashed = format!("{}_{hash:08x}", prefix(NAME_BYTES_MAX - 9));
    if name.len() > NAME_BYTES_MAX {
        // The second is what the server makes of the name in a user's own table.
        vec![hashed, prefix(NAME_BYTES_MAX).to_owned()]
    } else if SYSTEM_COLUMNS.contains(&fold_name(name).as_str()) {
        vec![format!("{name}_"), hashed]
    } else {
        Vec::new()
    }
}

/// The quoted name for each change.
fn column_names(existing: &[Target], changes: &[Change]) -> Vec<String> {
    let names = existing.iter().map(|target| &target.name).chain(changes.iter().map(|change| &change.name));
    let taken: BTreeSet<String> = names.map(|name| fold_name(name)).collect();
    let name = |change: &Change| {
        let is_free = |alias: &String| change.from.is_none() && !taken.contains(&fold_name(alias));
        quote(&aliases(&change.name).into_iter().find(is_free).unwrap_or_else(|| change.name.clone()))
    };
    changes.iter().map(name).collect()
}

fn marks(table: &str, names: &[String], changes: &[Change]) -> String {
    let mark = |(name, change): (&String, &Change)| {
        format!("COMMENT ON COLUMN {table}.{name} IS '{COLUMN_MARK}{}';", change.to.without_doubles().name())
    };
    names.iter().zip(changes).map(mark).collect()
}

pub(super) fn create(session: &Postgres, table: &str, columns: &[Change]) -> Result<(), Stop> {
    let names = column_names(&[], columns);
    let definitions: Vec<String> =
        names.iter().zip(columns).map(|(name, column)| format!("{name} {}", sql_type(column.to))).collect();
    session.run(&format!(
        "CREATE TABLE {table} ({}); COMMENT ON TABLE {table} IS '{TABLE_MARK}'; {}",
        definitions.join(", "),
        marks(table, &names, columns)
    ))
}

pub(super) fn alter(session: &Postgres, table: &Table, changes: &[Change]) -> Result<(), Stop> {
    let names = column_names(&table.columns, changes);
    let action = |(name, change): (&String, &Change)| {
        let to = sql_type(change.to);
        match change.from.map(sql_type) {
            None => Some(format!("ADD COLUMN {name} {to}")),
            Some(from) => (from != to).then(|| format!("ALTER COLUMN {name} TYPE {to} USING {name}::{to}")),
        }
    };
    let actions: Vec<String> = names.iter().zip(changes).filter_map(action).collect();
    let table = &table.name;
    if !actions.is_empty() {
        let setup = "SET LOCAL TimeZone = 'UTC'; SET LOCAL statement_timeout = 0";
        session.rewrite(&format!("{setup}; ALTER TABLE {table} {}", actions.join(", ")))?;
    }
    session.run(&marks(table, &names, changes))
}
