//! Matches a file's columns with a table's, and plans how a table of ours must change.

use std::collections::{BTreeMap, BTreeSet};

use quayside_formats::{Column, Kind, Misfit, Records, excerpt, fold_name, name_cell};
use quayside_protocol::internal::FailedRecord;

use super::database::{Database, Lock, Stop, Transaction, quote};
use super::types::ColumnType;

/// The comment that marks a table as ours. It goes with the table, so a later one of that name lacks it.
pub(super) const TABLE_MARK: &str = "Created by Quayside, which adds and widens columns as rows need.";
/// Begins the comment that gives a column's kind, which its SQL type alone does not tell.
pub(super) const COLUMN_MARK: &str = "quayside: ";

#[derive(Clone)]
pub(super) struct Table {
    pub name: String,
    /// Whether we created it, and so may alter it.
    pub ours: bool,
    /// Those that take values.
    pub columns: Vec<Target>,
    /// The names that a file's column may have in this database, beside its own.
    pub aliases: fn(&str) -> Vec<String>,
}

#[derive(Clone)]
pub(super) struct Target {
    pub name: String,
    pub column_type: ColumnType,
}

/// A column to add or to widen.
pub(super) struct Change {
    pub name: String,
    /// `None` for a new column.
    pub from: Option<Kind>,
    pub to: Kind,
}

/// The rows that were not inserted.
#[derive(Default)]
pub(super) struct Written {
    pub failed: Vec<FailedRecord>,
    /// Dropped without an error, by a trigger or a conflict clause.
    pub skipped: u64,
}

impl Table {
    /// The table's column for each of the file's, or why there is none.
    pub fn targets(&self, columns: &[Column]) -> Result<Vec<&Target>, String> {
        let explain = |column: &Column| {
            let names: Vec<&str> = self.columns.iter().map(|target| target.name.as_str()).collect();
            format!(
                "the table {} has no column {:?}; add it, or rename the file's with the setting `columns`; \
                 the table has: {}",
                self.name,
                excerpt(&column.name, 80),
                excerpt(&names.join(", "), 250)
            )
        };
        self.find(columns)
            .into_iter()
            .zip(columns)
            .map(|(target, column)| target.ok_or_else(|| explain(column)))
            .collect()
    }

    fn find(&self, columns: &[Column]) -> Vec<Option<&Target>> {
        let exact: BTreeMap<&str, &Target> =
            self.columns.iter().map(|target| (&*target.name, target)).collect();
        let folded: BTreeMap<String, &Target> =
            self.columns.iter().map(|target| (fold_name(&target.name), target)).collect();
        let by_name = |name: &str| exact.get(name).or_else(|| folded.get(&fold_name(name))).copied();
        let mut targets: Vec<Option<&Target>> = columns.iter().map(|column| by_name(&column.name)).collect();
        let mut taken: BTreeSet<&str> = targets.iter().flatten().map(|target| &*target.name).collect();
        for (target, column) in targets.iter_mut().zip(columns).filter(|(target, _)| target.is_none()) {
            let mut aliases = (self.aliases)(&column.name);
            aliases.push(column.name.replace([' ', '-'], "_"));
            *target =
                aliases.iter().filter_map(|alias| by_name(alias)).find(|target| taken.insert(&target.name));
        }
        targets
    }

    /// Whether the file's head or settings call for a wider column, whatever this batch holds.
    pub fn must_widen_for(&self, targets: &[&Target], columns: &[Column]) -> bool {
        targets
            .iter()
            .zip(columns)
            .any(|(target, column)| target.column_type.widened(|kind| column.starting_kind(kind)).is_some())
    }

    fn changes(&self, records: &Records) -> Vec<Change> {
        let change = |(index, target): (usize, Option<&Target>)| match target {
            None => Some(new_column(records, index)),
            Some(target) => {
                let (from, to) = target.column_type.widened(|kind| records.widen(index, kind))?;
                Some(Change { name: target.name.clone(), from: Some(from), to })
            }
        };
        self.find(records.columns).into_iter().enumerate().filter_map(change).collect()
    }
}

impl Target {
    /// Why a row fails for this cell, unless the column can be widened to hold it.
    #[cold]
    pub fn refuse(&self, column: &Column, cell: &str, misfit: Misfit) -> Result<String, Stop> {
        match self.column_type.widened(|kind| column.widen(kind, cell, &mut String::new())) {
            Some(_) => Err(Stop::Narrow),
            None => Ok(format!("{} {misfit}", name_cell(&column.name, cell))),
        }
    }
}

fn new_column(records: &Records, index: usize) -> Change {
    Change { name: records.columns[index].name.clone(), from: None, to: records.widen(index, Kind::Empty) }
}

/// Whether the database allows a table that has these columns too.
pub(super) fn check_width(
    database: &dyn Database,
    table: Option<&Table>,
    columns: &[Column],
) -> Result<(), String> {
    let with_new = |table: &Table| {
        table.columns.len() + table.find(columns).iter().filter(|target| target.is_none()).count()
    };
    let (width, max) = (table.map_or(columns.len(), with_new), database.columns_max());
    if width > max {
        return Err(format!("the table would have {width} columns, and the database allows {max}"));
    }
    Ok(())
}

pub(super) fn create(database: &mut dyn Database, name: &str, records: &Records) -> Result<(), Stop> {
    check_width(database, None, records.columns).map_err(Stop::invalid)?;
    let columns: Vec<Change> = (0..records.columns.len()).map(|index| new_column(records, index)).collect();
    database.create(name, &columns)
}

/// Creates or widens the table so that it holds these records, and commits that.
pub(super) fn fit(
    database: &mut (dyn Database + 'static),
    name: &str,
    records: &Records,
) -> Result<(), Stop> {
    let mut transaction = Transaction::begin(database)?;
    transaction.lock(name, Lock::Exclusive)?;
    match transaction.describe(name)? {
        None => create(&mut *transaction, name, records)?,
        Some(table) if table.ours => {
            let mut changes = table.changes(records);
            for change in changes.iter_mut().filter(|change| change.from == Some(Kind::Empty)) {
                // Someone else may have written to a column that we never filled.
                let sql =
                    format!("SELECT 'found' FROM {name} WHERE {} IS NOT NULL LIMIT 1", quote(&change.name));
                if !transaction.query(&sql, &[])?.is_empty() {
                    change.to = Kind::Text;
                }
            }
            if !changes.is_empty() {
                transaction.alter(&table, &changes)?;
            }
        }
        Some(_) => {}
    }
    transaction.commit()
}
