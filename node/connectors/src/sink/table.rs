//! Matches a file's columns with a table's, and plans how a table of ours must change.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use quayside_formats::{Column, Kind, Misfit, Records, Rows, excerpt, fold_name, name_cell};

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
    /// Whether the database fills it where a row has no value.
    pub has_default: bool,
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
    /// Each row's index, and the reason.
    pub refused: Vec<(usize, String)>,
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

    /// Refuses a file that would leave a column empty, or has one that cannot be added.
    pub fn admit(&self, rows: &Rows, records: &Records) -> Result<(), String> {
        let targets = self.find(&rows.columns);
        let filled: BTreeSet<&str> = targets.iter().flatten().map(|target| &*target.name).collect();
        // What a user adds to a table of ours is theirs to fill.
        let is_fed =
            |target: &&Target| !self.ours || matches!(target.column_type, ColumnType::Inferred { .. });
        let is_missing = |target: &&Target| {
            !filled.contains(&*target.name) && !target.has_default && !records.may_lack(rows, &target.name)
        };
        let list = |names: Vec<&String>| {
            let quoted: Vec<String> = names.iter().map(|name| format!("{name:?}")).collect();
            excerpt(&quoted.join(", "), 120).into_owned()
        };
        let missing =
            list(self.columns.iter().filter(is_fed).filter(is_missing).map(|target| &target.name).collect());
        if missing.is_empty() {
            return if self.ours { Ok(()) } else { self.targets(&rows.columns).map(drop) };
        }
        let new = list(
            rows.columns
                .iter()
                .zip(&targets)
                .filter(|(_, target)| target.is_none())
                .map(|(it, _)| &it.name)
                .collect(),
        );
        let instead = if new.is_empty() { new } else { format!(", and has {new} instead") };
        Err(format!(
            "the file lacks the column {missing} of the table {}{instead}; correct its header, or allow that with \
             the setting `optional`",
            self.name
        ))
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

    fn changes(&self, rows: &Rows) -> Vec<Change> {
        let change = |(index, target): (usize, Option<&Target>)| match target {
            None => Some(new_column(rows, index)),
            Some(target) => {
                let (from, to) = target.column_type.widened(|kind| rows.widen(index, kind))?;
                Some(Change { name: target.name.clone(), from: Some(from), to })
            }
        };
        self.find(&rows.columns).into_iter().enumerate().filter_map(change).collect()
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

fn new_column(rows: &Rows, index: usize) -> Change {
    Change { name: rows.columns[index].name.clone(), from: None, to: rows.widen(index, Kind::Empty) }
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

pub(super) fn create(database: &mut dyn Database, name: &str, rows: &Rows) -> Result<(), Stop> {
    check_width(database, None, &rows.columns).map_err(Stop::invalid)?;
    let columns: Vec<Change> = (0..rows.columns.len()).map(|index| new_column(rows, index)).collect();
    database.create(name, &columns)?;
    if rows.keyed {
        create_index(database, "INDEX", name, &[&columns[0].name])?;
    }
    add_key(database, name, rows)
}

fn create_index(database: &mut dyn Database, kind: &str, table: &str, columns: &[&str]) -> Result<(), Stop> {
    // A table that had this name before may have kept its index.
    let index = format!("quayside_keys_{:016x}", RandomState::new().hash_one(table));
    let columns: Vec<String> = columns.iter().map(|column| quote(column)).collect();
    database.query(&format!("CREATE {kind} {index} ON {table} ({})", columns.join(", ")), &[]).map(drop)
}

/// The columns of the rule's key, unless the table enforces it or cannot take the rows anyway.
fn missing_key<'a>(
    database: &mut dyn Database,
    table: &'a Table,
    rows: &Rows,
) -> Result<Option<Vec<&'a str>>, Stop> {
    let targets =
        Some(rows).filter(|rows| !rows.unique.is_empty()).and_then(|rows| table.targets(&rows.columns).ok());
    let Some(targets) = targets else { return Ok(None) };
    let wanted: Vec<&str> = rows.unique.iter().map(|&index| &*targets[index].name).collect();
    let pairs = database.unique_keys(&table.name)?;
    let mut keys = BTreeMap::<_, BTreeSet<&str>>::new();
    pairs.iter().for_each(|pair| _ = keys.entry(pair[0].text()).or_default().insert(pair[1].text()));
    let is_enforced = keys.values().any(|key| key.iter().all(|column| wanted.contains(column)));
    Ok((!is_enforced).then_some(wanted))
}

/// A table that is not ours is never altered, so its owner must give it the key.
pub(super) fn need_key(database: &mut dyn Database, table: &Table, rows: &Rows) -> Result<(), Stop> {
    match missing_key(database, table, rows)? {
        None => Ok(()),
        Some(_) if table.ours => Err(Stop::Narrow),
        Some(key) => Err(Stop::invalid(format!(
            "the rule {} has the key {key:?}, but the table {} has no unique index on it; add one",
            rows.rule, table.name
        ))),
    }
}

fn add_key(database: &mut dyn Database, name: &str, rows: &Rows) -> Result<(), Stop> {
    if !rows.unique.is_empty()
        && let Some(table) = database.describe(name)?
        && let Some(key) = missing_key(database, &table, rows)?
    {
        create_index(database, "UNIQUE INDEX", name, &key)?;
    }
    Ok(())
}

/// Creates or widens the table so that it holds these rows, and commits that.
pub(super) fn fit(database: &mut (dyn Database + 'static), name: &str, rows: &Rows) -> Result<(), Stop> {
    let mut transaction = Transaction::begin(database)?;
    transaction.lock(name, Lock::Exclusive)?;
    match transaction.describe(name)? {
        // The batch reports a table that would be too wide.
        table if check_width(&*transaction, table.as_ref(), &rows.columns).is_err() => {}
        None => create(&mut *transaction, name, rows)?,
        Some(table) if table.ours => {
            let mut changes = table.changes(rows);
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
            add_key(&mut *transaction, name, rows)?;
        }
        Some(_) => {}
    }
    transaction.commit()
}
