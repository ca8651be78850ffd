//! The ledger's tables, in SQL that both databases take.

use prost::Message;
use quayside_core::ledger::Landing;
use quayside_formats::Records;
use quayside_protocol::internal::{FailedRecord, Outcome};

use super::database::{Database, Field, Lock, Stop, Transaction, quote};
use super::{Ledger, rows};

const FAILED_ROWS_PER_STATEMENT: usize = 200;

/// Names and columns. `BYTES` stands for the database's own type.
const STREAM_TABLES: [(&str, &str); 2] = [
    ("quayside_ledgers", "ledger TEXT PRIMARY KEY, floor BIGINT NOT NULL"),
    (
        "quayside_batches",
        "ledger TEXT NOT NULL, batch BIGINT NOT NULL, inserted BIGINT, outcome BYTES, \
         PRIMARY KEY (ledger, batch)",
    ),
];
const LOAD_TABLES: [(&str, &str); 2] = [
    (
        "quayside_loads",
        "ledger TEXT PRIMARY KEY, table_name TEXT NOT NULL, content TEXT NOT NULL, attempt BIGINT NOT NULL, \
         file TEXT NOT NULL, settings TEXT NOT NULL, signature TEXT NOT NULL, tables TEXT NOT NULL, \
         inserted BIGINT, filtered BIGINT, failed BIGINT, UNIQUE (table_name, content, attempt)",
    ),
    (
        "quayside_failed",
        "table_name TEXT NOT NULL, file TEXT NOT NULL, line BIGINT NOT NULL, reason TEXT NOT NULL, \
         record BYTES NOT NULL, ledger TEXT NOT NULL",
    ),
];

pub(super) fn is_reserved(table: &str) -> bool {
    STREAM_TABLES.iter().chain(&LOAD_TABLES).any(|(name, _)| name.eq_ignore_ascii_case(table))
}

impl Ledger {
    /// As the tables have it.
    pub(super) fn id(&self) -> String {
        match self {
            Ledger::Stream(name) => format!("stream {name}"),
            Ledger::Load(name) => format!("load {name}"),
        }
    }
}

/// Creates what the ledger lacks. A load's ledger is made when the load begins, and never again.
pub(super) fn prepare(database: &mut (dyn Database + 'static), ledger: &Ledger) -> Result<(), Stop> {
    if let Ledger::Stream(_) = ledger {
        create_tables(database, &STREAM_TABLES)?;
        let mut transaction = Transaction::begin(database)?;
        insert(&mut *transaction, ledger)?;
        transaction.commit()?;
    }
    Ok(())
}

pub(super) fn create_load_tables(database: &mut (dyn Database + 'static)) -> Result<(), Stop> {
    create_tables(database, &[STREAM_TABLES, LOAD_TABLES].concat())
}

fn create_tables(database: &mut (dyn Database + 'static), tables: &[(&str, &str)]) -> Result<(), Stop> {
    let mut transaction = Transaction::begin(database)?;
    transaction.lock("ledger tables", Lock::Exclusive)?;
    for (name, columns) in tables {
        // `IF NOT EXISTS` would need the right to create tables even when there is nothing to create.
        if !transaction.exists(&quote(name))? {
            let columns = columns.replace("BYTES", transaction.bytes_type());
            transaction.query(&format!("CREATE TABLE {name} ({columns})"), &[])?;
        }
    }
    transaction.commit()
}

pub(super) fn insert(database: &mut dyn Database, ledger: &Ledger) -> Result<(), Stop> {
    let sql = "INSERT INTO quayside_ledgers (ledger, floor) VALUES ($1, 0) ON CONFLICT DO NOTHING";
    database.query(sql, &[Field::Text(ledger.id())]).map(drop)
}

pub(super) fn raise_floor(
    database: &mut (dyn Database + 'static),
    ledger: &Ledger,
    floor: u64,
) -> Result<(), Stop> {
    let mut transaction = Transaction::begin(database)?;
    transaction.lock(&ledger.id(), Lock::Exclusive)?;
    let parameters = [Field::Text(ledger.id()), floor.into()];
    transaction
        .query("UPDATE quayside_ledgers SET floor = $2 WHERE ledger = $1 AND floor < $2", &parameters)?;
    transaction.query("DELETE FROM quayside_batches WHERE ledger = $1 AND batch < $2", &parameters)?;
    transaction.commit()
}

fn lock_floor(database: &mut dyn Database, ledger: &Ledger, lock: Lock) -> Result<u64, Stop> {
    database.lock(&ledger.id(), lock)?;
    let sql = "SELECT floor FROM quayside_ledgers WHERE ledger = $1";
    match (database.query(sql, &[Field::Text(ledger.id())])?.first(), ledger) {
        (Some(row), _) => Ok(row[0].count()),
        (None, Ledger::Load(_)) => Err(Stop::invalid("another load of this file has started over")),
        (None, Ledger::Stream(_)) => Err(Stop::unavailable("the stream's ledger was deleted")),
    }
}

fn stored_outcome(database: &mut dyn Database, ledger: &Ledger, key: u64) -> Result<Option<Outcome>, Stop> {
    let sql = "SELECT outcome FROM quayside_batches WHERE ledger = $1 AND batch = $2";
    match database.query(sql, &[Field::Text(ledger.id()), key.into()])?.first().map(|row| &row[0]) {
        None => Ok(None),
        Some(Field::Bytes(bytes)) => Outcome::decode(bytes.as_slice()).map(Some).map_err(|_| damaged(key)),
        Some(_) => Err(damaged(key)),
    }
}

fn damaged(key: u64) -> Stop {
    Stop::invalid(format!("batch {key} in quayside_batches is damaged"))
}

/// What became of the batch, if it has landed. It claims nothing.
pub(super) fn recall(
    database: &mut (dyn Database + 'static),
    ledger: &Ledger,
    key: u64,
) -> Result<Option<Landing>, Stop> {
    let mut transaction = Transaction::begin(database)?;
    if key < lock_floor(&mut *transaction, ledger, Lock::Shared)? {
        return Ok(Some(Landing::BelowFloor));
    }
    Ok(stored_outcome(&mut *transaction, ledger, key)?.map(Landing::Repeat))
}

/// One try at landing a batch.
pub(super) struct Attempt<'a, 'b> {
    pub transaction: Transaction<'a>,
    pub ledger: &'a Ledger,
    /// How the floor is locked.
    pub lock: Lock,
    /// The sink's own.
    pub table: &'a str,
    /// One for each of the records' tables.
    pub tables: &'a [String],
    pub source: &'a str,
    pub records: &'a mut Records<'b>,
}

impl quayside_core::ledger::Transaction for Attempt<'_, '_> {
    type Error = Stop;

    fn lock_floor(&mut self) -> Result<u64, Stop> {
        lock_floor(&mut *self.transaction, self.ledger, self.lock)
    }

    fn claim(&mut self, key: u64) -> Result<Option<Outcome>, Stop> {
        let parameters = [Field::Text(self.ledger.id()), key.into()];
        let sql = "INSERT INTO quayside_batches (ledger, batch) VALUES ($1, $2) \
                   ON CONFLICT DO NOTHING RETURNING batch";
        if !self.transaction.query(sql, &parameters)?.is_empty() {
            return Ok(None);
        }
        stored_outcome(&mut *self.transaction, self.ledger, key)?.map(Some).ok_or_else(|| damaged(key))
    }

    fn write_rows(&mut self) -> Result<Outcome, Stop> {
        let (skipped, refusals) =
            rows::write(&mut *self.transaction, self.ledger, self.tables, self.records)?;
        let records = &*self.records;
        let refused =
            refusals.iter().filter_map(|(&record, reason)| Some(records.failure(record, reason.as_ref()?)));
        let mut failed: Vec<FailedRecord> = refused.chain(records.failed.iter().cloned()).collect();
        failed.sort_by_key(|record| record.line);
        let inserted = (records.count() - refusals.len()) as u64 - skipped;
        let Records { filtered, unmatched, ambiguous, .. } = *records;
        Ok(Outcome { inserted, filtered: filtered + skipped, failed, unmatched, ambiguous })
    }

    fn commit(mut self, key: u64, outcome: &Outcome) -> Result<(), Stop> {
        if let Ledger::Load(_) = self.ledger {
            outcome
                .failed
                .chunks(FAILED_ROWS_PER_STATEMENT)
                .try_for_each(|failed| self.keep_failed(failed))?;
        }
        self.transaction.query(
            "UPDATE quayside_batches SET inserted = $3, outcome = $4 WHERE ledger = $1 AND batch = $2",
            &[
                Field::Text(self.ledger.id()),
                key.into(),
                outcome.inserted.into(),
                Field::Bytes(outcome.encode_to_vec()),
            ],
        )?;
        self.transaction.commit()
    }
}

impl Attempt<'_, '_> {
    fn keep_failed(&mut self, failed: &[FailedRecord]) -> Result<(), Stop> {
        let table = self.table.trim_matches('"').replace("\".\"", ".").replace("\"\"", "\"");
        let mut parameters = vec![Field::Text(self.ledger.id()), Field::Text(table), self.source.into()];
        let mut rows = Vec::new();
        for record in failed {
            let last = parameters.len();
            rows.push(format!("($1, $2, $3, ${}, ${}, ${})", last + 1, last + 2, last + 3));
            parameters.extend([
                record.line.into(),
                record.reason.as_str().into(),
                Field::Bytes(record.record.to_vec()),
            ]);
        }
        let sql = "INSERT INTO quayside_failed (ledger, table_name, file, line, reason, record) VALUES";
        self.transaction.query(&format!("{sql} {}", rows.join(", ")), &parameters).map(drop)
    }
}
