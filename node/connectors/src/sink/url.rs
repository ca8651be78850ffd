//! Where a sink's database is.

use std::fmt;
use std::path::{Path, PathBuf};

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

/// Nothing that it prints, and no error about it, holds the password.
#[derive(Clone, PartialEq)]
pub struct SinkUrl(pub(super) Address);

#[derive(Clone, PartialEq)]
pub(super) enum Address {
    Sqlite(PathBuf),
    Postgres(Box<Config>),
}

impl SinkUrl {
    pub fn parse(url: &str) -> Result<SinkUrl, String> {
        match url.split_once(':') {
            Some(("sqlite", path)) => match path.strip_prefix("//").unwrap_or(path) {
                "" | ":memory:" => Err("an SQLite sink needs a file: sqlite:PATH".to_owned()),
                path => Ok(SinkUrl(Address::Sqlite(PathBuf::from(path)))),
            },
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => parse_postgres(url),
            _ => Err("a sink's URL is sqlite:PATH or postgres://USER@HOST/DATABASE".to_owned()),
        }
    }

    /// The URL without credentials and options.
    pub fn location(&self) -> String {
        let config = match &self.0 {
            Address::Sqlite(path) => return format!("sqlite:{}", path.display()),
            Address::Postgres(config) => config,
        };
        let ports = config.get_ports();
        let server = |(index, host): (usize, &Host)| {
            let port = ports.get(index).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(name) if name.contains(':') => format!("[{name}]:{port}"),
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => format!("{}:{port}", folder.to_string_lossy().replace('/', "%2F")),
            }
        };
        let servers: Vec<String> = config.get_hosts().iter().enumerate().map(server).collect();
        let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
        format!("postgres://{}/{database}", servers.join(","))
    }

    pub fn sqlite_path(&self) -> Option<&Path> {
        match &self.0 {
            Address::Sqlite(path) => Some(path),
            Address::Postgres(_) => None,
        }
    }
}

fn parse_postgres(url: &str) -> Result<SinkUrl, String> {
    // After a second @, or in the parser's own message, part of a password could show.
    let config = url.parse::<Config>().ok().filter(|_| url.matches('@').count() <= 1).ok_or(
        "the PostgreSQL URL is malformed or has an unknown option; write \
         postgres://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @ inside a part",
    )?;
    if config.get_hosts().is_empty() {
        return Err("the PostgreSQL URL names no host".to_owned());
    }
    if config.get_ssl_mode() == SslMode::Require {
        return Err("TLS to PostgreSQL is not supported; connect over a socket or a tunnel".to_owned());
    }
    Ok(SinkUrl(Address::Postgres(Box::new(config))))
}

impl fmt::Display for SinkUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.location())
    }
}

impl fmt::Debug for SinkUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
