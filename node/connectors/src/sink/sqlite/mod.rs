//! The SQLite sink. A transaction takes the whole database, so it needs no other lock.

mod insert;
mod schema;
mod steps;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quayside_formats::Rows;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::database::{Database, Field, Lock, Stop, quote};
use super::table::{Change, Table, Target, Written};

/// SQLite's own handler backs off so far that a busy writer would starve the others.
const BUSY_PAUSE: Duration = Duration::from_millis(2);
const BUSY_PAUSES_MAX: i32 = 15_000;
/// For a new database. Bulk inserts are faster with larger pages than the usual 4 KiB.
const PAGE_BYTES: i64 = 16 << 10;

pub(super) struct Sqlite {
    connection: Connection,
    path: PathBuf,
    inode: Option<u64>,
}

impl Sqlite {
    /// A new database gets a write-ahead log: a commit then syncs once instead of five times, and readers and
    /// writers do not wait for each other. An existing one keeps its journal mode.
    pub fn open(path: &Path) -> Result<Sqlite, Stop> {
        // An absolute path cannot be taken for a URI.
        let path = std::path::absolute(path).map_err(Stop::invalid)?;
        if let Some(folder) = path.parent().filter(|folder| !folder.is_dir()) {
            return Err(Stop::invalid(format!("there is no folder {}", folder.display())));
        }
        let mut connection = Connection::open_with_flags(&path, OpenFlags::default())?;
        connection.busy_handler(Some(|pauses| {
            std::thread::sleep(BUSY_PAUSE);
            pauses < BUSY_PAUSES_MAX
        }))?;
        if connection.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))? == 0 {
            connection.pragma_update(None, "page_size", PAGE_BYTES)?;
            switch_to_wal(&connection)?;
        }
        // FULL leaves the removal of a rollback journal unsynced, so a power cut could undo a commit.
        connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA cache_size = -8192")?;
        schema::register_functions(&connection)?;
        Ok(Sqlite { connection, inode: inode(&path), path })
    }
}

fn switch_to_wal(connection: &Connection) -> rusqlite::Result<()> {
    // When two connections switch at once, SQLite turns one away without calling the busy handler.
    for _ in 0..500 {
        match connection.pragma_update(None, "journal_mode", "wal") {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                std::thread::sleep(BUSY_PAUSE)
            }
            result => return result,
        }
    }
    Ok(())
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| metadata.ino())
}

fn unquote(table: &str) -> String {
    table[1..table.len() - 1].replace("\"\"", "\"")
}

impl Database for Sqlite {
    fn query(&mut self, sql: &str, parameters: &[Field]) -> Result<Vec<Vec<Field>>, Stop> {
        // Every other piece is inside a quoted name, which may have a dollar of its own.
        let piece = |(index, piece): (usize, &str)| {
            if index % 2 == 0 { piece.replace('$', "?") } else { piece.to_owned() }
        };
        let sql: String = sql.split_inclusive('"').enumerate().map(piece).collect();
        let mut statement = self.connection.prepare_cached(&sql)?;
        let width = statement.column_count();
        let rows = statement.query_map(params_from_iter(parameters), |row| {
            (0..width).map(|index| row.get_ref(index).map(field)).collect()
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn begin(&mut self) -> Result<(), Stop> {
        // SQLite would go on writing to a deleted file.
        if inode(&self.path) != self.inode {
            return Err(Stop::unavailable("the file was moved or deleted"));
        }
        Ok(self.connection.execute_batch("BEGIN IMMEDIATE")?)
    }

    fn commit(&mut self) -> Result<(), Stop> {
        Ok(self.connection.execute_batch("COMMIT")?)
    }

    fn roll_back(&mut self) {
        // It fails only if SQLite has rolled back already, or if the next `begin` will fail too.
        self.connection.execute_batch("ROLLBACK").ok();
    }

    fn lock(&mut self, _: &str, _: Lock) -> Result<(), Stop> {
        Ok(())
    }

    fn bytes_type(&self) -> &'static str {
        "BLOB"
    }

    fn as_text(&self, column: &str) -> String {
        format!("CAST(quayside_text({column}) AS TEXT)")
    }

    fn unique_keys(&mut self, table: &str) -> Result<Vec<Vec<Field>>, Stop> {
        // A primary key that is the row's id has no index.
        let sql = "SELECT l.name, i.name FROM pragma_index_list($1) l, pragma_index_info(l.name) i \
                   WHERE l.\"unique\" AND NOT l.partial UNION ALL SELECT '', name FROM pragma_table_info($1) WHERE pk";
        self.query(sql, &[Field::Text(unquote(table))])
    }

    fn columns_max(&self) -> usize {
        2000
    }

    fn resolve(&mut self, name: &str) -> Result<String, Stop> {
        let existing = schema::find(&self.connection, name)?;
        Ok(quote(existing.as_ref().map_or(name, |(name, _)| name)))
    }

    fn exists(&mut self, table: &str) -> Result<bool, Stop> {
        Ok(schema::find(&self.connection, &unquote(table))?.is_some())
    }

    fn is_empty(&mut self, table: &str) -> Result<bool, Stop> {
        Ok(!schema::has_triggers(&self.connection, &unquote(table))?
            && !self.connection.prepare(&format!("SELECT 1 FROM {table}"))?.exists([])?)
    }

    fn describe(&mut self, table: &str) -> Result<Option<Table>, Stop> {
        schema::describe(&self.connection, table)
    }

    fn create(&mut self, table: &str, columns: &[Change]) -> Result<(), Stop> {
        schema::create(&self.connection, table, columns)
    }

    fn alter(&mut self, table: &Table, changes: &[Change]) -> Result<(), Stop> {
        schema::alter(&self.connection, &table.name, changes)
    }

    fn insert(&mut self, table: &str, targets: &[&Target], rows: &Rows) -> Result<Written, Stop> {
        insert::insert(&self.connection, table, targets, rows)
    }
}

fn field(value: ValueRef) -> Field {
    match value {
        ValueRef::Null | ValueRef::Real(_) => Field::Null,
        ValueRef::Integer(integer) => Field::Integer(integer),
        ValueRef::Text(text) => Field::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Field::Bytes(bytes.to_vec()),
    }
}

impl ToSql for Field {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Field::Null => ValueRef::Null,
            Field::Integer(integer) => ValueRef::Integer(*integer),
            Field::Text(text) => ValueRef::Text(text.as_bytes()),
            Field::Bytes(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(assign)
    }
}

impl From<rusqlite::Error> for Stop {
    fn from(error: rusqlite::Error) -> Stop {
        use ErrorCode::*;
        match error {
            // The statement in its text can be as long as the header.
            rusqlite::Error::SqlInputError { msg, .. } => Stop::invalid(msg),
            _ => match error.sqlite_error_code() {
                Some(
                    DatabaseBusy
                    | DatabaseLocked
                    | OutOfMemory
                    | SystemIoFailure
                    | DiskFull
                    | FileLockingProtocolFailed
                    | SchemaChanged,
                ) => Stop::unavailable(error),
                _ => Stop::invalid(error),
            },
        }
    }
}
