//! Where a lookup's data is, and that data once someone has read it.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::field::plain_text;
use super::file::{Flaw, LookupKeys, Reading, Text, flaw};
use crate::column::fold_name;
use crate::records::{Records, excerpt};

const REFRESH_S_DEFAULT: u32 = 300;
const DATA_BYTES_MAX: usize = 256 << 20;
/// About what the map and the allocator take for each text.
const TEXT_OVERHEAD_BYTES: usize = 32;

#[derive(Debug)]
pub struct Lookup {
    pub name: String,
    pub source: LookupSource,
    /// The key, and then those that the rules take.
    pub columns: Vec<String>,
    pub refresh: Duration,
}

pub enum LookupSource {
    File(PathBuf),
    /// Without a URL, it is in the sink's database.
    Table {
        url: Option<String>,
        table: String,
    },
}

impl fmt::Debug for LookupSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LookupSource::File(path) => path.fmt(formatter),
            LookupSource::Table { table, .. } => table.fmt(formatter),
        }
    }
}

impl Lookup {
    pub const ROWS_MAX: usize = 1_000_000;

    pub(super) fn new(
        name: &Text,
        keys: &LookupKeys,
        reading: &Reading,
        folder: &str,
    ) -> Result<Lookup, Flaw> {
        let whole_path = |path: &str, place: &Text| {
            let advice = "give an absolute path, since these rules did not come from a folder";
            Some(Path::new(folder).join(path))
                .filter(|path| path.is_absolute())
                .ok_or_else(|| flaw(place, advice))
        };
        let whole_url = |place: &Text| match reading.string(place)?.as_str() {
            url if let Some(path) = url.strip_prefix("sqlite:") => Ok(format!(
                "sqlite:{}",
                whole_path(path.strip_prefix("//").unwrap_or(path), place)?.display()
            )),
            url if url.starts_with("postgres://") || url.starts_with("postgresql://") => Ok(url.to_owned()),
            _ => Err(flaw(place, "a lookup's URL is that of an SQLite file or a PostgreSQL database")),
        };
        let source = match (&keys.file, &keys.url, &keys.table) {
            (Some(file), None, None) => LookupSource::File(whole_path(&reading.string(file)?, file)?),
            (None, url, Some(table)) => LookupSource::Table {
                url: url.as_ref().map(whole_url).transpose()?,
                table: reading.string(table)?,
            },
            _ => return Err(flaw(name, "a lookup has either a `file`, or a `table` and perhaps a `url`")),
        };
        let refresh = Duration::from_secs(keys.refresh_s.unwrap_or(REFRESH_S_DEFAULT).into());
        Ok(Lookup { name: name.get_ref().clone(), source, columns: vec![keys.key.clone()], refresh })
    }

    /// Where the column's values will be among those of a key.
    pub(super) fn want(&mut self, column: &str) -> usize {
        self.columns[1..].iter().position(|known| known == column).unwrap_or_else(|| {
            self.columns.push(column.to_owned());
            self.columns.len() - 2
        })
    }
}

#[derive(Default)]
pub struct LookupData {
    values: HashMap<Box<str>, Box<[Box<str>]>>,
    /// These two count the rows that were left out too, so that a source need not be read past the limit.
    rows: usize,
    bytes: usize,
}

impl LookupData {
    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// `row` has a cell for each of the lookup's columns. One without a key is left out.
    pub fn add(&mut self, row: &[String]) -> Result<(), String> {
        let (key, values) = (row[0].trim(), row[1..].iter().map(|cell| cell.as_str().into()).collect());
        self.bytes += row.iter().map(|cell| cell.len() + TEXT_OVERHEAD_BYTES).sum::<usize>();
        self.rows += 1;
        if self.rows > Lookup::ROWS_MAX || self.bytes > DATA_BYTES_MAX {
            return Err(format!(
                "it has more than {} rows, or {} MiB",
                Lookup::ROWS_MAX,
                DATA_BYTES_MAX >> 20
            ));
        }
        match self.values.get(key) {
            Some(known) if *known != values => {
                return Err(format!("it has the key {:?} twice, with different values", excerpt(key, 80)));
            }
            None if !key.is_empty() => _ = self.values.insert(key.into(), values),
            _ => {}
        }
        Ok(())
    }

    /// Adds a batch of the lookup's file. Keys stay as written, and values get their plain spelling.
    pub fn add_records(&mut self, lookup: &Lookup, records: &Records) -> Result<(), String> {
        if let Some(failure) = records.failed.first() {
            return Err(format!("line {}: {}", failure.line, failure.reason));
        }
        let Some(rows) = records.tables.first() else { return Ok(()) };
        let find = |name: &String| {
            let index = rows.columns.iter().position(|column| fold_name(&column.name) == fold_name(name));
            index.ok_or_else(|| format!("it has no column {name:?}"))
        };
        let indexes = lookup.columns.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        (0..rows.count()).try_for_each(|row| {
            let cell = |(place, &index): (usize, &usize)| match rows.cells.get(row, index) {
                key if place == 0 => key.to_owned(),
                value => plain_text(&rows.columns[index], value),
            };
            self.add(&indexes.iter().enumerate().map(cell).collect::<Vec<_>>())
        })
    }

    #[inline]
    pub(super) fn get(&self, key: &str, column: usize) -> Option<&str> {
        self.values.get(key).map(|values| &*values[column])
    }
}
