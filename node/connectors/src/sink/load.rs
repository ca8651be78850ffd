//! What a database remembers of the files that were loaded into it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader};
use std::path::Path;

use quayside_formats::{ReadError, Records, Settings, Unpacked};
use quayside_protocol::internal::Batch;
use quayside_protocol::v1::RecordCounts;
use xxhash_rust::xxh3::Xxh3;

use super::database::{Database, Field, Lock, Stop, Transaction};
use super::{Ledger, SinkError, SinkUrl, ledger, located, open, resolve, table};
use crate::files::{open_cutter, open_regular};

/// Between the names of a load's tables.
const SEPARATOR: &str = "\u{1f}";
/// Of a row `l` in `quayside_loads`.
const HAS_ROWS: &str =
    "EXISTS (SELECT 1 FROM quayside_batches b WHERE b.ledger = l.ledger AND b.inserted > 0)";

#[derive(Clone, Debug, PartialEq)]
pub enum LoadStart {
    AlreadyLoaded(RecordCounts),
    /// Land every batch from the file's start. Those of an earlier try report their stored outcomes.
    Go {
        ledger: Ledger,
        resumed: bool,
        /// What the file's lines are called.
        unit: &'static str,
    },
}

struct Source {
    name: String,
    /// The hash of all its bytes, and which part of them is read.
    content: String,
    settings: String,
    signature: String,
    unit: &'static str,
    /// All that it may fill.
    tables: String,
    /// Has the columns and no records.
    header: Batch,
}

/// Creates the table if it is missing. An unfinished load is resumed even with `again`, so that repeating a
/// killed command never repeats rows.
pub fn begin_load(
    url: &SinkUrl,
    table: &str,
    path: &Path,
    settings: &Settings,
    again: bool,
) -> Result<LoadStart, SinkError> {
    let mut source = Source::read(path, settings)
        .map_err(|error| SinkError::Invalid(format!("{}: {error}", path.display())))?;
    located(url, || {
        let mut database = open(url)?;
        let unpacked = Unpacked::new(&source.header).map_err(Stop::invalid)?;
        let mut header = unpacked.records().map_err(Stop::invalid)?;
        if let Some(rules) = settings.rules() {
            rules.admit(&mut header).map_err(|reason| Stop::invalid(format!("{}: {reason}", source.name)))?;
        }
        let tables = header.tables.iter().map(|rows| resolve(&mut *database, &rows.table_name(table)));
        let tables = tables.collect::<Result<Vec<_>, _>>()?;
        let table = resolve(&mut *database, table)?;
        source.tables = tables.join(SEPARATOR);
        ledger::create_load_tables(&mut *database)?;

        let mut transaction = Transaction::begin(&mut *database)?;
        transaction.lock(&table, Lock::Exclusive)?;
        forget_vanished(&mut *transaction, &table)?;
        let start = choose_ledger(&mut *transaction, &table, &source, again)?;
        if let LoadStart::Go { resumed, .. } = start {
            prepare_tables(&mut *transaction, &tables, &header, resumed, &source.name)?;
        }
        transaction.commit()?;
        Ok(start)
    })
}

/// Records that every batch has landed.
pub fn finish_load(url: &SinkUrl, ledger: &Ledger, counts: &RecordCounts) -> Result<(), SinkError> {
    located(url, || {
        let mut database = open(url)?;
        let mut transaction = Transaction::begin(&mut *database)?;
        transaction.query(
            "UPDATE quayside_loads SET inserted = $2, filtered = $3, failed = $4 WHERE ledger = $1",
            &[Field::Text(ledger.id()), counts.inserted.into(), counts.filtered.into(), counts.failed.into()],
        )?;
        transaction.commit()
    })
}

impl Source {
    fn read(path: &Path, settings: &Settings) -> Result<Source, ReadError> {
        let cutter = open_cutter(path, settings)?;
        let mut hasher = Xxh3::new();
        io::copy(&mut BufReader::with_capacity(256 << 10, open_regular(path)?), &mut hasher)?;
        let header = cutter.header();
        // A load must not go on under other rules than it began with.
        let rules = settings.rules().map_or(String::new(), |rules| format!("-{:016x}", rules.fingerprint()));
        Ok(Source {
            name: header.source.clone(),
            content: format!("{:032x}{}", hasher.digest128(), settings.selection()),
            settings: settings.to_string(),
            signature: cutter.signature() + &rules,
            unit: cutter.unit(),
            tables: String::new(),
            header,
        })
    }
}

/// Forgets the table's loads if their rows are gone.
fn forget_vanished(database: &mut dyn Database, table: &str) -> Result<(), Stop> {
    // These are read first: a load that commits its first rows after the look at the table is not among them.
    let sql = format!(
        "SELECT ledger, tables FROM quayside_loads l WHERE table_name = $1 AND (inserted IS NOT NULL OR {HAS_ROWS})"
    );
    let loads = database.query(&sql, &[table.into()])?;
    let mut vanished = BTreeMap::new();
    for load in &loads {
        let tables = load[1].text();
        if !vanished.contains_key(tables) {
            let mut is_gone = true;
            for table in tables.split(SEPARATOR).filter(|table| !table.is_empty()) {
                is_gone = is_gone && (!database.exists(table)? || database.is_empty(table)?);
            }
            vanished.insert(tables, is_gone);
        }
        if vanished[tables] {
            forget(database, load[0].text())?;
        }
    }
    Ok(())
}

fn forget(database: &mut dyn Database, id: &str) -> Result<(), Stop> {
    database.lock(id, Lock::Exclusive)?;
    for table in ["quayside_ledgers", "quayside_batches", "quayside_failed", "quayside_loads"] {
        database.query(&format!("DELETE FROM {table} WHERE ledger = $1"), &[id.into()])?;
    }
    Ok(())
}

fn choose_ledger(
    database: &mut dyn Database,
    table: &str,
    source: &Source,
    again: bool,
) -> Result<LoadStart, Stop> {
    let latest = database.query(
        "SELECT ledger, attempt, settings, signature, inserted, filtered, failed FROM quayside_loads \
         WHERE table_name = $1 AND content = $2 ORDER BY attempt DESC LIMIT 1",
        &[table.into(), source.content.as_str().into()],
    )?;
    let Some([id, attempt, settings, signature, inserted, filtered, failed]) =
        latest.first().map(Vec::as_slice)
    else {
        return start_afresh(database, table, source, 1);
    };
    if *inserted != Field::Null {
        if !again {
            let (inserted, filtered, failed) = (inserted.count(), filtered.count(), failed.count());
            let read = inserted + filtered + failed;
            return Ok(LoadStart::AlreadyLoaded(RecordCounts {
                read,
                inserted,
                filtered,
                failed,
                discarded: 0,
            }));
        }
        return start_afresh(database, table, source, attempt.count() + 1);
    }

    let id_parameter = std::slice::from_ref(id);
    if signature.text() == source.signature {
        let landed =
            database.query("SELECT batch FROM quayside_batches WHERE ledger = $1 LIMIT 1", id_parameter)?;
        let name = id.text().trim_start_matches("load ").to_owned();
        return Ok(LoadStart::Go {
            ledger: Ledger::Load(name),
            resumed: !landed.is_empty(),
            unit: source.unit,
        });
    }
    database.lock(id.text(), Lock::Exclusive)?;
    let sql = format!("SELECT ledger FROM quayside_loads l WHERE ledger = $1 AND {HAS_ROWS}");
    if !again && !database.query(&sql, id_parameter)?.is_empty() {
        return Err(Stop::invalid(format!(
            "part of {} is in the table already, read in another way ({}); finish that load as it was begun, \
             empty the table, or load the whole file once more with --again",
            source.name,
            settings.text()
        )));
    }
    forget(database, id.text())?;
    start_afresh(database, table, source, attempt.count())
}

fn start_afresh(
    database: &mut dyn Database,
    table: &str,
    source: &Source,
    attempt: u64,
) -> Result<LoadStart, Stop> {
    // The name is never used again, so a sink of a forgotten load cannot write to the next.
    let ledger = Ledger::Load(format!("{:016x}", RandomState::new().hash_one((table, &source.content))));
    ledger::insert(database, &ledger)?;
    let texts = [
        &ledger.id(),
        table,
        &source.content,
        &source.name,
        &source.settings,
        &source.signature,
        &source.tables,
    ];
    let parameters: Vec<Field> = texts.into_iter().map(Field::from).chain([attempt.into()]).collect();
    database.query(
        "INSERT INTO quayside_loads (ledger, table_name, content, file, settings, signature, tables, attempt) \
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        &parameters,
    )?;
    Ok(LoadStart::Go { ledger, resumed: false, unit: source.unit })
}

/// Checks that the file fits the tables that exist, and creates the load's own. The others come with their rows.
fn prepare_tables(
    database: &mut dyn Database,
    names: &[String],
    header: &Records,
    resumed: bool,
    file: &str,
) -> Result<(), Stop> {
    for (name, rows) in names.iter().zip(&header.tables).filter(|(_, rows)| !rows.columns.is_empty()) {
        match database.describe(name)? {
            None if rows.found_own_table() => table::create(database, name, rows)?,
            // Other files may have added columns since it began.
            Some(table) if !resumed => {
                table.admit(rows, header).map_err(|reason| Stop::invalid(format!("{file}: {reason}")))?
            }
            _ => {}
        }
    }
    Ok(())
}
