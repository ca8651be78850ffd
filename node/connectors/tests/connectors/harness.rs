//! A database to land in, and a second connection to look at it.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use quayside_connectors::{Ledger, Sink, SinkUrl};
use quayside_core::ledger::Landing;
use quayside_formats::{Cutter, Settings};
use quayside_protocol::internal::{Batch, Outcome};
use quayside_test_postgres::Postgres;
use rusqlite::types::Value;
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};

pub struct Database {
    pub url: SinkUrl,
    pub address: String,
    pub folder: TempDir,
    pub server: Option<Arc<Postgres>>,
}

fn unique_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Database {
    pub fn sqlite() -> Database {
        let folder = TempDir::new().unwrap();
        let address = format!("sqlite:{}", folder.path().join("test.db").display());
        Database { url: SinkUrl::parse(&address).unwrap(), address, folder, server: None }
    }

    /// Tests that run at the same time share a server, and the last of them stops it.
    pub fn postgres() -> Database {
        static SHARED: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let server = shared.upgrade().unwrap_or_else(|| Arc::new(Postgres::start()));
        *shared = Arc::downgrade(&server);
        Database::on(server)
    }

    pub fn on(server: Arc<Postgres>) -> Database {
        let address = server.create_database(&format!("test_{}", unique_number()));
        let (url, folder) = (SinkUrl::parse(&address).unwrap(), TempDir::new().unwrap());
        Database { url, address, folder, server: Some(server) }
    }

    /// Each row's values, joined by bars.
    pub fn query(&self, sql: &str) -> Vec<String> {
        let rows = if self.server.is_some() { self.query_postgres(sql) } else { self.query_sqlite(sql) };
        let show = |value: Option<String>| value.unwrap_or_else(|| "NULL".to_owned());
        rows.into_iter().map(|row| row.into_iter().map(show).collect::<Vec<_>>().join("|")).collect()
    }

    fn query_sqlite(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let connection = rusqlite::Connection::open(self.url.sqlite_path().unwrap()).unwrap();
        let mut statement = connection.prepare(sql).unwrap();
        let width = statement.column_count();
        let text = |value| match value {
            Value::Null => None,
            Value::Integer(integer) => Some(integer.to_string()),
            Value::Real(real) => Some(real.to_string()),
            Value::Text(text) => Some(text),
            Value::Blob(bytes) => Some(String::from_utf8(bytes).unwrap()),
        };
        let rows = statement.query_map([], |row| (0..width).map(|index| row.get(index).map(text)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    }

    fn query_postgres(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let address = format!("{}?options=-c%20TimeZone%3DUTC%20-c%20bytea_output%3Descape", self.address);
        let (client, connection) = runtime.block_on(tokio_postgres::connect(&address, NoTls)).unwrap();
        runtime.spawn(connection);
        let values = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect())
            }
            _ => None,
        };
        runtime.block_on(client.simple_query(sql)).unwrap().into_iter().filter_map(values).collect()
    }

    /// For the table `t`.
    pub fn sink(&self, stream: &str) -> Sink {
        Sink::connect(&self.url, "t", Ledger::Stream(stream.to_owned())).unwrap()
    }

    /// Lands a small file in the table `t`, as a stream of its own.
    pub fn land(&self, file: &str) -> Outcome {
        fresh(self.sink(&unique_number().to_string()).land(0, &batch(file)).unwrap())
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }
}

pub fn settings(keys: &[(&str, &str)]) -> Settings {
    let keys: BTreeMap<_, _> = keys.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    Settings::new("csv", &keys).unwrap()
}

pub fn batches(file: impl AsRef<[u8]>, settings: &Settings) -> Vec<Batch> {
    let mut cutter = Cutter::open(Cursor::new(file.as_ref().to_vec()), "test.csv", settings, None).unwrap();
    std::iter::from_fn(|| cutter.cut(1, true).unwrap().batch).collect()
}

pub fn batch(file: &str) -> Batch {
    let [batch] = batches(file, &settings(&[])).try_into().unwrap();
    batch
}

/// A file of the columns `id` and `name`.
pub fn numbered(ids: impl IntoIterator<Item = u64>) -> String {
    ids.into_iter().fold("id,name\n".to_owned(), |file, id| file + &format!("{id},row {id}\n"))
}

#[track_caller]
pub fn fresh(landing: Landing) -> Outcome {
    let Landing::Fresh(outcome) = landing else { panic!("{landing:?} is not fresh") };
    outcome
}

pub fn failed_lines(outcome: &Outcome) -> Vec<u64> {
    outcome.failed.iter().map(|record| record.line).collect()
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{text:?} does not mention {expected:?}");
}
