//! The PostgreSQL sink.

mod copy;
mod encode;
mod schema;
mod session;

use quayside_formats::Rows;
pub(super) use session::Postgres;
use xxhash_rust::xxh3::xxh3_64;

use super::database::{Database, Field, Lock, Stop};
use super::table::{Change, Table, Target, Written};

impl Database for Postgres {
    fn query(&mut self, sql: &str, parameters: &[Field]) -> Result<Vec<Vec<Field>>, Stop> {
        self.rows(sql, parameters)
    }

    fn begin(&mut self) -> Result<(), Stop> {
        // Each statement must see what was committed while it waited for a lock. And a deferred constraint
        // must refuse its row, not the commit.
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE")
    }

    fn commit(&mut self) -> Result<(), Stop> {
        self.run("COMMIT")
    }

    fn roll_back(&mut self) {
        self.abandon_transaction();
    }

    fn lock(&mut self, name: &str, lock: Lock) -> Result<(), Stop> {
        // Advisory locks are granted in turn, whereas shared row locks would starve an exclusive one.
        let key = xxh3_64(format!("quayside {name}").as_bytes()) as i64;
        let suffix = if lock == Lock::Shared { "_shared" } else { "" };
        self.run(&format!("SELECT pg_advisory_xact_lock{suffix}({key})"))
    }

    fn bytes_type(&self) -> &'static str {
        "BYTEA"
    }

    fn as_text(&self, column: &str) -> String {
        format!("{column}::text")
    }

    fn unique_keys(&mut self, table: &str) -> Result<Vec<Vec<Field>>, Stop> {
        let sql = "SELECT indexrelid::text, attname::text FROM pg_index \
                   JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1]) \
                   WHERE indrelid = to_regclass($1) AND indisunique AND indpred IS NULL AND indexprs IS NULL";
        self.rows(sql, &[table.into()])
    }

    fn columns_max(&self) -> usize {
        1600
    }

    fn resolve(&mut self, name: &str) -> Result<String, Stop> {
        schema::resolve(self, name)
    }

    fn exists(&mut self, table: &str) -> Result<bool, Stop> {
        schema::exists(self, table)
    }

    fn is_empty(&mut self, table: &str) -> Result<bool, Stop> {
        schema::is_empty(self, table)
    }

    fn describe(&mut self, table: &str) -> Result<Option<Table>, Stop> {
        schema::describe(self, table)
    }

    fn create(&mut self, table: &str, columns: &[Change]) -> Result<(), Stop> {
        schema::create(self, table, columns)
    }

    fn alter(&mut self, table: &Table, changes: &[Change]) -> Result<(), Stop> {
        schema::alter(self, table, changes)
    }

    fn insert(&mut self, table: &str, targets: &[&Target], rows: &Rows) -> Result<Written, Stop> {
        copy::insert(self, table, targets, rows)
    }
}
