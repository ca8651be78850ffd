//! A ruleset with its lookups, which are read whole and kept until they are due again.

use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use quayside_formats::{
    Lookup, LookupData, LookupSource, Occasion, ReadError, Records, Ruleset, Settings, Unpacked,
};

use super::database::{Field, Stop, quote};
use super::{SinkError, SinkUrl, located, open, resolve};
use crate::files::{open_cutter, stamp};

type Guard = Box<dyn Fn(&Path) -> Result<(), String> + Send>;

pub struct Rules {
    ruleset: Arc<Ruleset>,
    /// Has the tables of lookups that name no database.
    sink: Option<SinkUrl>,
    guard: Guard,
    /// These two have an entry for each lookup.
    data: Vec<LookupData>,
    read_at: Vec<Option<Instant>>,
}

/// Why a lookup may not be read, whatever the state of its source. `guard` judges each file.
pub fn check_lookups(ruleset: &Ruleset, guard: impl Fn(&Path) -> Result<(), String>) -> Result<(), String> {
    ruleset.lookups().iter().try_for_each(|lookup| {
        let checked = match &lookup.source {
            LookupSource::File(path) => guard(path),
            LookupSource::Table { url: None, .. } => Ok(()),
            LookupSource::Table { url: Some(url), .. } => {
                SinkUrl::parse(url).and_then(|url| url.sqlite_path().map_or(Ok(()), &guard))
            }
        };
        checked.map_err(|problem| format!("lookup {}: {problem}", lookup.name))
    })
}

impl Rules {
    /// `None` if the settings have no ruleset.
    pub fn of(settings: &Settings, sink: Option<&SinkUrl>) -> Option<Rules> {
        let ruleset = settings.rules()?.clone();
        let (data, read_at) = ruleset.lookups().iter().map(|_| (LookupData::default(), None)).unzip();
        Some(Rules { ruleset, sink: sink.cloned(), guard: Box::new(|_| Ok(())), data, read_at })
    }

    /// Asks `guard` before each read of a file, since a link may have come to point elsewhere.
    pub fn guarded(self, guard: impl Fn(&Path) -> Result<(), String> + Send + 'static) -> Rules {
        Rules { guard: Box::new(guard), ..self }
    }

    /// Reads the lookups that are due, and returns all. Stale data is never used in the place of a source that is down.
    pub fn refresh(&mut self) -> Result<&[LookupData], SinkError> {
        for (index, lookup) in self.ruleset.lookups().iter().enumerate() {
            if self.read_at[index].is_some_and(|time| time.elapsed() < lookup.refresh) {
                continue;
            }
            check_lookups(&self.ruleset, &self.guard).map_err(SinkError::Invalid)?;
            self.data[index] = LookupData::default();
            self.data[index] = self.read(lookup).map_err(|error| match error {
                SinkError::Unavailable(problem) => {
                    SinkError::Unavailable(format!("lookup {}: {problem}", lookup.name))
                }
                SinkError::Invalid(problem) => {
                    SinkError::Invalid(format!("lookup {}: {problem}", lookup.name))
                }
            })?;
            self.read_at[index] = Some(Instant::now());
        }
        Ok(&self.data)
    }

    /// With the lookups as they were last refreshed.
    pub(crate) fn apply(&self, records: &mut Records, run: Option<u64>, file: &str) {
        let unix_micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        self.ruleset.apply(records, &Occasion { run, file, unix_micros, lookups: &self.data });
    }

    fn read(&self, lookup: &Lookup) -> Result<LookupData, SinkError> {
        match &lookup.source {
            LookupSource::File(path) => read_file(lookup, path).map_err(|error| match error {
                ReadError::Invalid(problem) => SinkError::Invalid(format!("{}: {problem}", path.display())),
                ReadError::Replaced => SinkError::Unavailable(format!("{} is being written", path.display())),
                ReadError::Io(error) => {
                    SinkError::Unavailable(format!("cannot read {}: {error}", path.display()))
                }
            }),
            LookupSource::Table { url, table } => {
                let own = url.as_deref().map(SinkUrl::parse).transpose().map_err(SinkError::Invalid)?;
                let homeless = || SinkError::Invalid("it has no `url`, and there is no sink".to_owned());
                let url = own.as_ref().or(self.sink.as_ref()).ok_or_else(homeless)?;
                located(url, || read_table(lookup, url, table))
            }
        }
    }
}

fn read_file(lookup: &Lookup, path: &Path) -> Result<LookupData, ReadError> {
    let (before, mut data) = (stamp(&path.metadata()?), LookupData::default());
    let mut read = || {
        let mut cutter = open_cutter(path, &Settings::default())?;
        let mut next = Some(cutter.header());
        while let Some(batch) = next {
            let unpacked = Unpacked::new(&batch).map_err(|error| error.to_string())?;
            data.add_records(lookup, &unpacked.records().map_err(|error| error.to_string())?)?;
            next = cutter.cut(0, false)?.batch;
        }
        Ok::<_, ReadError>(())
    };
    let result = read();
    // Half a file would fail the records whose keys are in its other half.
    if before.size == 0 || stamp(&path.metadata()?) != before {
        return Err(ReadError::Replaced);
    }
    result.map(|()| data)
}

fn read_table(lookup: &Lookup, url: &SinkUrl, table: &str) -> Result<LookupData, Stop> {
    // Opening it would create it.
    if url.sqlite_path().is_some_and(|path| !path.exists()) {
        return Err(Stop::unavailable("there is no such file"));
    }
    let mut database = open(url)?;
    let table = resolve(&mut *database, table)?;
    // SQLite would take an unknown name that stands alone for a text.
    let columns: Vec<String> =
        lookup.columns.iter().map(|name| database.as_text(&format!("t.{}", quote(name)))).collect();
    let sql = format!("SELECT {} FROM {table} t LIMIT {}", columns.join(", "), Lookup::ROWS_MAX + 1);
    let (rows, mut data) = (database.query(&sql, &[])?, LookupData::default());
    for row in rows {
        let text = |field: Field| if let Field::Text(text) = field { text } else { String::new() };
        data.add(&row.into_iter().map(text).collect::<Vec<_>>()).map_err(Stop::invalid)?;
    }
    Ok(data)
}
