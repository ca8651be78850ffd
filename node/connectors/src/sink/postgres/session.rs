//! A blocking connection to PostgreSQL, on which no call waits for ever.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::error::Error as _;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Error, NoTls, Row, Statement};

use crate::sink::database::{Field, Stop};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Widening a column rewrites the table.
const REWRITE_TIMEOUT: Duration = Duration::from_secs(6 * 3600);
const STATEMENTS_MAX: usize = 32;

/// The formats are those in which a widened column's old values become text.
const SESSION_SETUP: &str = "
    SET lock_timeout = '10s';
    SET idle_in_transaction_session_timeout = '60s';
    SET DateStyle = 'ISO';
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// No timeout of the server's ends a COPY whose client is frozen, and its locks would hold up the sink that
/// took over. Ending a session only rolls its batch back.
const END_FROZEN_SINKS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = 'quayside' AND usename = session_user AND datname = current_database()
      AND xact_start IS NOT NULL AND wait_event = 'ClientRead' AND state_change < now() - interval '20s'";

pub(in crate::sink) struct Postgres {
    pub(super) client: Client,
    runtime: Runtime,
    /// Planning the same few queries for each batch would take a twentieth of the server's time.
    statements: RefCell<BTreeMap<String, Statement>>,
    /// A call was given up, so the server's state is unknown.
    broken: Cell<bool>,
    waited_for_lock: Cell<bool>,
}

impl Postgres {
    pub fn connect(config: &Config) -> Result<Postgres, Stop> {
        let mut config = config.clone();
        let timeout = *config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT);
        config.connect_timeout(timeout).tcp_user_timeout(Duration::from_secs(60));
        config.keepalives_idle(Duration::from_secs(15)).keepalives_interval(Duration::from_secs(5));
        if config.get_application_name().is_none() {
            config.application_name("quayside");
        }
        let runtime = Builder::new_current_thread().enable_all().build().map_err(Stop::unavailable)?;
        // The library's timeout covers only the socket of each host, not a server that then stays silent.
        let timeout = timeout * config.get_hosts().len() as u32;
        let connected =
            runtime.block_on(async { tokio::time::timeout(timeout, config.connect(NoTls)).await });
        let (client, connection) = connected.map_err(|_| silence(timeout))??;
        runtime.spawn(connection);
        let session = Postgres {
            client,
            runtime,
            statements: RefCell::default(),
            broken: Cell::new(false),
            waited_for_lock: Cell::new(false),
        };
        session.run(SESSION_SETUP)?;
        Ok(session)
    }

    /// The outer error is a timeout, and the inner one the call's own.
    pub(super) fn wait<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<Result<T, Error>, Stop> {
        self.wait_up_to(CALL_TIMEOUT, call)
    }

    fn wait_up_to<T>(
        &self,
        timeout: Duration,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<Result<T, Error>, Stop> {
        if self.broken.get() {
            return Err(Stop::unavailable("the connection was lost"));
        }
        let result = self.runtime.block_on(async { tokio::time::timeout(timeout, call).await });
        match &result {
            Err(_) => self.broken.set(true),
            Ok(Err(error)) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                self.waited_for_lock.set(true)
            }
            Ok(_) => {}
        }
        result.map_err(|_| silence(timeout))
    }

    pub(super) fn run(&self, statements: &str) -> Result<(), Stop> {
        Ok(self.wait(self.client.batch_execute(statements))??)
    }

    pub(super) fn rewrite(&self, statements: &str) -> Result<(), Stop> {
        Ok(self.wait_up_to(REWRITE_TIMEOUT, self.client.batch_execute(statements))??)
    }

    pub(super) fn prepare(&self, sql: &str, types: &[Type]) -> Result<Statement, Stop> {
        let mut statements = self.statements.borrow_mut();
        if let Some(statement) = statements.get(sql) {
            return Ok(statement.clone());
        }
        if statements.len() == STATEMENTS_MAX {
            statements.clear();
        }
        let statement = self.wait(self.client.prepare_typed(sql, types))??;
        statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub(super) fn rows(&self, sql: &str, parameters: &[Field]) -> Result<Vec<Vec<Field>>, Stop> {
        let (values, types): (Vec<_>, Vec<_>) = parameters.iter().map(parameter).unzip();
        let statement = self.prepare(sql, &types)?;
        let rows = self.wait(self.client.query(&statement, &values))??;
        Ok(rows
            .iter()
            .map(|row| (0..row.len()).map(|index| field(row, index)).collect())
            .collect::<Result<_, Error>>()?)
    }

    pub(super) fn abandon_transaction(&self) {
        let evict = if self.waited_for_lock.take() { END_FROZEN_SINKS } else { "" };
        if self.run(&format!("ROLLBACK; {evict}")).is_err() {
            self.broken.set(true);
        }
    }
}

fn silence(timeout: Duration) -> Stop {
    Stop::unavailable(format!("the server did not answer within {} s", timeout.as_secs()))
}

fn parameter(field: &Field) -> (&(dyn ToSql + Sync), Type) {
    match field {
        Field::Null => (&None::<i64>, Type::INT8),
        Field::Integer(integer) => (integer, Type::INT8),
        Field::Text(text) => (text, Type::TEXT),
        Field::Bytes(bytes) => (bytes, Type::BYTEA),
    }
}

fn field(row: &Row, index: usize) -> Result<Field, Error> {
    let field = match *row.columns()[index].type_() {
        Type::INT8 => row.try_get::<_, Option<_>>(index)?.map(Field::Integer),
        Type::BYTEA => row.try_get::<_, Option<_>>(index)?.map(Field::Bytes),
        _ => row.try_get::<_, Option<_>>(index)?.map(Field::Text),
    };
    Ok(field.unwrap_or(Field::Null))
}

/// The server's message with its detail, or else the error with its cause.
pub(super) fn explain(error: &Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => match error.detail() {
            Some(detail) => format!("{}: {detail}", error.message()),
            None => error.message().to_owned(),
        },
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        let reason = explain(&error);
        let Some(code) = error.code().map(SqlState::code) else {
            let is_io = error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>());
            return if is_io { Stop::unavailable(reason) } else { Stop::invalid(reason) };
        };
        match code.get(..2) {
            Some("40") => Stop::Conflict(reason),
            // Connection, transaction state (as on a standby), resources, locks, shutdown and system errors.
            Some("08" | "25" | "53" | "55" | "57" | "58") => Stop::unavailable(reason),
            _ => Stop::invalid(reason),
        }
    }
}
