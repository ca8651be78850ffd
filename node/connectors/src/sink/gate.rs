//! Holds a stream's file before any of it is queued, if its header does not fit the table.
//!
//! Where the database cannot be asked, the file is queued all the same. The sink then checks each batch, and
//! fails the records of one that does not fit.

use std::time::{Duration, Instant};

use quayside_formats::{Kind, Unpacked};
use quayside_protocol::internal::Batch;

use super::database::{Stop, Transaction};
use super::table::{Table, Target};
use super::types::ColumnType;
use super::{SinkUrl, open, resolve};

/// For so long, the last file's columns may still be on their way to the table; and a database that could not
/// be reached is left alone, since each try may take its whole timeout.
const MEMORY: Duration = Duration::from_secs(30);

pub struct Gate {
    url: SinkUrl,
    table: String,
    /// The table as the last admitted file leaves it, and when that was.
    last: Option<(Table, Instant)>,
    unreachable_at: Option<Instant>,
}

impl Gate {
    pub fn new(url: SinkUrl, table: String) -> Gate {
        Gate { url, table, last: None, unreachable_at: None }
    }

    /// Returns whether the file is known to fit, or why it is held.
    pub(crate) fn admit(&mut self, header: &Batch) -> Result<bool, String> {
        let unpacked = Unpacked::new(header).map_err(|error| error.to_string())?;
        let records = unpacked.records().map_err(|error| error.to_string())?;
        let Some(rows) =
            records.tables.first().filter(|rows| records.has_header() && !rows.columns.is_empty())
        else {
            return Ok(false);
        };
        let names = || rows.columns.iter().map(|column| &column.name);
        let last =
            self.last.as_ref().filter(|(_, since)| self.unreachable_at.is_some() || since.elapsed() < MEMORY);
        // Most files are like the one before.
        if last.is_some_and(|(last, _)| last.columns.iter().map(|target| &target.name).eq(names())) {
            return Ok(true);
        }
        let last = last.map(|(last, _)| last.clone());
        let found = self.describe();
        let is_ours = found.iter().flatten().all(|table| table.ours);
        for table in found.iter().flatten().chain(last.iter().filter(|_| is_ours)) {
            table.admit(rows, &records)?;
        }
        let admitted = found.is_some() || last.is_some();
        if admitted {
            let column_type = ColumnType::Inferred { kind: Kind::Text, exact: true };
            let columns =
                names().map(|name| Target { name: name.clone(), column_type, has_default: false }).collect();
            let table = Table { name: self.table.clone(), ours: true, columns, aliases: |_| Vec::new() };
            self.last = Some((table, Instant::now()));
        }
        Ok(admitted)
    }

    /// `None` if the database cannot be asked, and `Some(None)` if it has no such table.
    fn describe(&mut self) -> Option<Option<Table>> {
        // The file may be on another node, and must not be created on this one.
        let is_elsewhere = self.url.sqlite_path().is_some_and(|path| !path.exists());
        if is_elsewhere || self.unreachable_at.is_some_and(|since| since.elapsed() < MEMORY) {
            return None;
        }
        let ask = || -> Result<_, Stop> {
            let mut database = open(&self.url)?;
            let table = resolve(&mut *database, &self.table)?;
            Transaction::begin(&mut *database)?.describe(&table)
        };
        let found = ask().ok();
        self.unreachable_at = found.is_none().then(Instant::now);
        found
    }
}
