//! Lands batches in SQL tables, each exactly once.
//!
//! A batch is one transaction, which holds its rows and its entry in the ledger. If it finds a table missing
//! or too narrow, it rolls back, the table is changed in a transaction of its own, and the batch starts again.
//! So no transaction that holds rows ever waits to alter the table.

mod database;
mod gate;
mod ledger;
mod load;
mod postgres;
mod rows;
mod rules;
mod sqlite;
mod table;
mod types;
mod url;

use std::collections::BTreeMap;

use database::{Database, Lock, Stop, Transaction};
pub use gate::{Gate, probe};
pub use load::{LoadStart, begin_load, finish_load};
use quayside_core::ledger::{Landing, land};
use quayside_formats::{Records, Rows, Unpacked};
use quayside_protocol::internal::Batch;
pub use rules::{Rules, check_lookups};
use url::Address;
pub use url::SinkUrl;

/// Each attempt but the last ends in a wider table or a conflict, and a few of those are the most to expect.
const ATTEMPTS_MAX: usize = 20;

/// Whose batches a sink lands. The name must differ from that of any other ledger in the database.
#[derive(Clone, Debug, PartialEq)]
pub enum Ledger {
    Stream(String),
    /// As [`begin_load`] returned it. The keys are the batches' ordinals.
    Load(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SinkError {
    /// Worth another try. The batch may have landed, which that try then reports.
    #[error("{0}")]
    Unavailable(String),
    /// It stays so until someone changes the database or the settings.
    #[error("{0}")]
    Invalid(String),
}

pub struct Sink {
    url: SinkUrl,
    table_name: String,
    ledger: Ledger,
    rules: Option<Rules>,
    /// Dropped at any error, and made again by the next call.
    connection: Option<Connection>,
    floor_raised: u64,
}

struct Connection {
    database: Box<dyn Database>,
    /// The sink's own table, and all by the names that were given, as the database resolved them.
    table: String,
    tables: BTreeMap<String, String>,
}

impl Sink {
    /// The table is created by the first batch, if it is missing.
    pub fn connect(url: &SinkUrl, table: &str, ledger: Ledger) -> Result<Sink, SinkError> {
        let table_name = table.to_owned();
        let mut sink =
            Sink { url: url.clone(), table_name, ledger, rules: None, connection: None, floor_raised: 0 };
        sink.with_connection(|_, _| Ok(()))?;
        Ok(sink)
    }

    pub fn with_rules(self, rules: Option<Rules>) -> Sink {
        Sink { rules, ..self }
    }

    /// The outcome's failed records are in the order of their lines.
    pub fn land(&mut self, key: u64, batch: &Batch) -> Result<Landing, SinkError> {
        if i64::try_from(key).is_err() {
            return Err(SinkError::Invalid(format!("the key {key} is beyond what a ledger holds")));
        }
        let unpacked = Unpacked::new(batch).map_err(|error| SinkError::Invalid(error.to_string()))?;
        let mut records = unpacked.records().map_err(|error| SinkError::Invalid(error.to_string()))?;
        // A batch that comes again meets neither the rules nor their lookups, which may have changed or be down.
        if self.rules.is_some()
            && let Some(landing) =
                self.with_connection(|it, ledger| ledger::recall(&mut *it.database, ledger, key))?
        {
            return Ok(landing);
        }
        if let Some(rules) = &mut self.rules {
            rules.refresh()?;
            rules.apply(
                &mut records,
                matches!(self.ledger, Ledger::Stream(_)).then_some(batch.run),
                &batch.source,
            );
        }
        let name = self.table_name.clone();
        self.with_connection(|connection, ledger| {
            let tables = records.tables.iter().map(|rows| connection.table_of(&name, rows));
            let tables = tables.collect::<Result<Vec<_>, _>>()?;
            connection.land(ledger, key, &batch.source, &tables, &mut records)
        })
    }

    /// Forgets the batches below `floor`, and turns them away from now on. It waits for the ledger's open
    /// transactions, so call it now and then, not for each batch.
    ///
    /// A load keeps all its batches, since it counts their outcomes again when it resumes.
    pub fn raise_floor(&mut self, floor: u64) -> Result<(), SinkError> {
        if floor > self.floor_raised && matches!(self.ledger, Ledger::Stream(_)) {
            self.with_connection(|connection, name| {
                ledger::raise_floor(&mut *connection.database, name, floor)
            })?;
            self.floor_raised = floor;
        }
        Ok(())
    }

    fn with_connection<T>(
        &mut self,
        work: impl FnOnce(&mut Connection, &Ledger) -> Result<T, Stop>,
    ) -> Result<T, SinkError> {
        located(&self.url, || {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    let mut database = open(&self.url)?;
                    let table = resolve(&mut *database, &self.table_name)?;
                    ledger::prepare(&mut *database, &self.ledger)?;
                    Connection {
                        database,
                        tables: BTreeMap::from([(self.table_name.clone(), table.clone())]),
                        table,
                    }
                }
            };
            let result = work(&mut connection, &self.ledger)?;
            self.connection = Some(connection);
            Ok(result)
        })
    }
}

impl Connection {
    /// Empty where there are no rows, since most batches fill few of the tables that they could.
    fn table_of(&mut self, name: &str, rows: &Rows) -> Result<String, Stop> {
        let name = rows.table_name(name);
        if rows.count() > 0 && !self.tables.contains_key(&name) {
            self.tables.insert(name.clone(), resolve(&mut *self.database, &name)?);
        }
        Ok(self.tables.get(&name).cloned().unwrap_or_default())
    }

    fn land(
        &mut self,
        ledger: &Ledger,
        key: u64,
        source: &str,
        tables: &[String],
        records: &mut Records,
    ) -> Result<Landing, Stop> {
        let mut lock = Lock::Shared;
        let mut attempts = 1;
        loop {
            let transaction = Transaction::begin(&mut *self.database)?;
            let table = &self.table;
            let attempt = ledger::Attempt { transaction, ledger, lock, table, tables, source, records };
            let stop = match land(attempt, key) {
                Ok(landing) => return Ok(landing),
                Err(Stop::Narrow) => {
                    let mut filled = tables.iter().zip(&records.tables).filter(|(_, rows)| rows.count() > 0);
                    let fitted =
                        filled.try_for_each(|(table, rows)| table::fit(&mut *self.database, table, rows));
                    fitted.err().unwrap_or(Stop::Narrow)
                }
                Err(stop) => stop,
            };
            match stop {
                // This is bounded by the batch's records.
                Stop::Undone(refusals) => records.remove(&refusals),
                Stop::Narrow if attempts < ATTEMPTS_MAX => attempts += 1,
                // Two batches with the same unique keys deadlock, and would again if they ran side by side.
                Stop::Conflict(_) if attempts < ATTEMPTS_MAX => {
                    (attempts, lock) = (attempts + 1, Lock::Exclusive)
                }
                stop => return Err(stop),
            }
        }
    }
}

fn open(url: &SinkUrl) -> Result<Box<dyn Database>, Stop> {
    Ok(match &url.0 {
        Address::Sqlite(path) => Box::new(sqlite::Sqlite::open(path)?),
        Address::Postgres(config) => Box::new(postgres::Postgres::connect(config)?),
    })
}

fn resolve(database: &mut dyn Database, name: &str) -> Result<String, Stop> {
    if name.is_empty() || name.contains('\0') {
        return Err(Stop::invalid(format!("{name:?} cannot name a table")));
    }
    if ledger::is_reserved(name) {
        return Err(Stop::invalid(format!("the table {name} is Quayside's own; choose another name")));
    }
    database.resolve(name)
}

/// Names the database in any error.
fn located<T>(url: &SinkUrl, work: impl FnOnce() -> Result<T, Stop>) -> Result<T, SinkError> {
    work().map_err(|stop| match stop {
        Stop::Narrow | Stop::Undone(_) => SinkError::Unavailable(format!("{url}: the table keeps changing")),
        Stop::Conflict(reason) | Stop::Failed(SinkError::Unavailable(reason)) => {
            SinkError::Unavailable(format!("{url}: {reason}"))
        }
        Stop::Failed(SinkError::Invalid(reason)) => SinkError::Invalid(format!("{url}: {reason}")),
    })
}
