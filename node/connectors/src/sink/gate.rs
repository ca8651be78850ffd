//! Holds a stream's file before any of it is queued, if its header does not fit the table.
//!
//! Where the database cannot be asked, the file is queued all the same. The sink then checks each batch, and
//! fails the records of one that does not fit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use quayside_formats::{Kind, Records};

use super::database::{Database, Stop, Transaction};
use super::table::{Table, Target, need_key};
use super::types::ColumnType;
use super::{SinkError, SinkUrl, located, open, resolve};

/// For so long, the last file's columns may still be on their way to the table; and a database that could not
/// be reached is left alone, since each try may take its whole timeout.
const MEMORY: Duration = Duration::from_secs(30);

pub struct Gate {
    url: SinkUrl,
    table: String,
    /// For each of a header's tables: as the last admitted file leaves it, and when that was.
    last: BTreeMap<usize, (Table, Instant)>,
    unreachable_at: Option<Instant>,
}

impl Gate {
    pub fn new(url: SinkUrl, table: String) -> Gate {
        Gate { url, table, last: BTreeMap::new(), unreachable_at: None }
    }

    /// Returns whether the file is known to fit, or why it is held. `header` is as any rules leave it.
    pub(crate) fn admit(&mut self, header: &Records) -> Result<bool, String> {
        let (mut admitted, mut fitting) = (header.has_header(), Vec::new());
        for (index, rows) in header.tables.iter().enumerate().filter(|_| header.has_header()) {
            let names = || rows.columns.iter().map(|column| &column.name);
            let last = self.last.get(&index);
            let last = last.filter(|(_, since)| self.unreachable_at.is_some() || since.elapsed() < MEMORY);
            if rows.columns.is_empty() {
                return Ok(false);
            }
            // Most files are like the one before.
            if last.is_some_and(|(last, _)| last.columns.iter().map(|target| &target.name).eq(names())) {
                continue;
            }
            let (last, name) = (last.map(|(last, _)| last.clone()), rows.table_name(&self.table));
            let found = self.describe(&name);
            let is_ours = found.iter().flatten().all(|table| table.ours);
            for table in found.iter().flatten().chain(last.iter().filter(|_| is_ours)) {
                table.admit(rows, header)?;
            }
            if found.is_none() && last.is_none() {
                admitted = false;
                continue;
            }
            let column_type = ColumnType::Inferred { kind: Kind::Text, exact: true };
            let columns =
                names().map(|name| Target { name: name.clone(), column_type, has_default: false }).collect();
            fitting.push((
                index,
                (Table { name, ours: true, columns, aliases: |_| Vec::new() }, Instant::now()),
            ));
        }
        self.last.extend(fitting);
        Ok(admitted)
    }

    /// `None` if the database cannot be asked, and `Some(None)` if it has no such table.
    fn describe(&mut self, name: &str) -> Option<Option<Table>> {
        // The file may be on another node, and must not be created on this one.
        let is_elsewhere = self.url.sqlite_path().is_some_and(|path| !path.exists());
        if is_elsewhere || self.unreachable_at.is_some_and(|since| since.elapsed() < MEMORY) {
            return None;
        }
        let found = open(&self.url).and_then(|mut database| describe(&mut *database, name)).ok();
        self.unreachable_at = found.is_none().then(Instant::now);
        found
    }
}

fn describe(database: &mut (dyn Database + 'static), name: &str) -> Result<Option<Table>, Stop> {
    let table = resolve(database, name)?;
    Transaction::begin(database)?.describe(&table)
}

/// Checks that the database answers, and that a file's header fits those of its tables that exist. It writes nothing.
pub fn probe(url: &SinkUrl, table: &str, header: Option<&Records>) -> Result<(), SinkError> {
    located(url, || {
        if let Some(path) =
            url.sqlite_path().filter(|path| path.metadata().map_or(true, |file| file.len() == 0))
        {
            let folder = path.parent().filter(|folder| !folder.is_dir());
            return folder
                .map_or(Ok(()), |it| Err(Stop::invalid(format!("there is no folder {}", it.display()))));
        }
        let mut database = open(url)?;
        describe(&mut *database, table)?;
        let Some(header) = header else { return Ok(()) };
        for rows in header.tables.iter().filter(|rows| !rows.columns.is_empty()) {
            if let Some(found) = describe(&mut *database, &rows.table_name(table))? {
                found.admit(rows, header).map_err(Stop::invalid)?;
                if !found.ours {
                    need_key(&mut *database, &found, rows)?;
                }
            }
        }
        Ok(())
    })
}
