//! What a sink needs of a database.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use quayside_formats::Rows;

use super::SinkError;
use super::table::{Change, Table, Target, Written};

/// Records to take out of a batch, each with the reason for which it fails. One without is filtered.
pub(super) type Refusals = BTreeMap<usize, Option<String>>;

/// Why a transaction ended early.
#[derive(Debug)]
pub(super) enum Stop {
    /// The table must be created or widened first.
    Narrow,
    /// The database rolled it back, and it may succeed at once if it runs alone.
    Conflict(String),
    /// It is rolled back for the sake of these records, and the next try leaves them out.
    Undone(Refusals),
    Failed(SinkError),
}

impl Stop {
    pub fn invalid(reason: impl ToString) -> Stop {
        Stop::Failed(SinkError::Invalid(reason.to_string()))
    }

    pub fn unavailable(reason: impl ToString) -> Stop {
        Stop::Failed(SinkError::Unavailable(reason.to_string()))
    }
}

/// A value in one of our own tables.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Field {
    Null,
    Integer(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Field {
    pub fn count(&self) -> u64 {
        if let Field::Integer(count) = self { *count as u64 } else { 0 }
    }

    pub fn text(&self) -> &str {
        if let Field::Text(text) = self { text } else { "" }
    }
}

impl From<u64> for Field {
    fn from(count: u64) -> Field {
        Field::Integer(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<&str> for Field {
    fn from(text: &str) -> Field {
        Field::Text(text.to_owned())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lock {
    Shared,
    Exclusive,
}

/// One connection. A `table` is a name as [`Database::resolve`] returned it.
pub(super) trait Database: Send {
    /// Runs one statement, whose parameters are `$1`, `$2` and so on.
    fn query(&mut self, sql: &str, parameters: &[Field]) -> Result<Vec<Vec<Field>>, Stop>;

    fn begin(&mut self) -> Result<(), Stop>;

    /// Returns once the transaction is on disk.
    fn commit(&mut self) -> Result<(), Stop>;

    fn roll_back(&mut self);

    /// Holds a lock of this name until the transaction ends.
    fn lock(&mut self, name: &str, lock: Lock) -> Result<(), Stop>;

    /// The SQL type of a string of bytes.
    fn bytes_type(&self) -> &'static str;

    /// SQL for a column's value as text, with every digit.
    fn as_text(&self, column: &str) -> String;

    /// The columns of each key that the table enforces on all its rows, as pairs of key and column.
    fn unique_keys(&mut self, table: &str) -> Result<Vec<Vec<Field>>, Stop>;

    fn columns_max(&self) -> usize;

    /// The quoted name of the table that a user means, whether or not it exists.
    fn resolve(&mut self, name: &str) -> Result<String, Stop>;

    fn exists(&mut self, table: &str) -> Result<bool, Stop>;

    /// Whether the table has no rows, and no trigger or policy that could have hidden them.
    fn is_empty(&mut self, table: &str) -> Result<bool, Stop>;

    /// The table's columns, which then stay as they are until the transaction ends.
    fn describe(&mut self, table: &str) -> Result<Option<Table>, Stop>;

    fn create(&mut self, table: &str, columns: &[Change]) -> Result<(), Stop>;

    fn alter(&mut self, table: &Table, changes: &[Change]) -> Result<(), Stop>;

    /// `targets` has the table's column for each of the rows' columns.
    fn insert(&mut self, table: &str, targets: &[&Target], rows: &Rows) -> Result<Written, Stop>;
}

/// Rolls back unless it is committed.
pub(super) struct Transaction<'a> {
    database: &'a mut (dyn Database + 'static),
    committed: bool,
}

impl<'a> Transaction<'a> {
    pub fn begin(database: &'a mut (dyn Database + 'static)) -> Result<Transaction<'a>, Stop> {
        database.begin()?;
        Ok(Transaction { database, committed: false })
    }

    pub fn commit(mut self) -> Result<(), Stop> {
        self.database.commit()?;
        self.committed = true;
        Ok(())
    }
}

impl Deref for Transaction<'_> {
    type Target = dyn Database;

    fn deref(&self) -> &Self::Target {
        self.database
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.database
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.committed {
            self.database.roll_back();
        }
    }
}

pub(super) fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
