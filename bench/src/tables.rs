//! File to table. The tools take turns, each into a new table, and the rows are counted afterwards.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::ensure;
use hdrhistogram::Histogram;
use quayside_client::Client;
use quayside_test_cluster::{Cluster, peak_mib, query, stream_spec};
use quayside_test_postgres::Postgres;
use tokio::runtime::Runtime;

use crate::Part;
use crate::sample::{COLUMNS, Sample};

pub struct Setup<'a> {
    pub binary: &'a Path,
    pub runtime: &'a Runtime,
    pub sample: Sample,
    pub rows: u64,
    pub runs: u32,
}

#[derive(Clone, Copy)]
enum Tool {
    SqliteImport,
    LoadSqlite,
    PsqlCopy,
    LoadPostgres,
    ThreeNodes,
    Pgloader,
}

impl Tool {
    fn label(self) -> &'static str {
        match self {
            Tool::SqliteImport => "sqlite3 .import",
            Tool::LoadSqlite => "quayside load, SQLite",
            Tool::PsqlCopy => "psql \\copy",
            Tool::LoadPostgres => "quayside load, PostgreSQL",
            Tool::ThreeNodes => "three nodes, PostgreSQL",
            Tool::Pgloader => "pgloader",
        }
    }
}

struct Bench<'a> {
    setup: &'a Setup<'a>,
    postgres: &'a Postgres,
    folder: &'a Path,
    file: PathBuf,
    rows: u64,
}

pub fn run(parts: &[Part], setup: Setup) -> anyhow::Result<()> {
    let (folder, postgres) = (tempfile::tempdir()?, Postgres::start());
    let with_rows = |rows| -> anyhow::Result<Bench> {
        let file = folder.path().join("navaids.csv");
        setup.sample.write(&file, rows)?;
        println!("\n{rows} rows, {} MB ({})", file.metadata()?.len() / 1_000_000, setup.sample.origin);
        Ok(Bench { setup: &setup, postgres: &postgres, folder: folder.path(), file, rows })
    };
    let bench = with_rows(setup.rows)?;
    if parts.contains(&Part::Sqlite) {
        bench.compare(&[Tool::SqliteImport, Tool::LoadSqlite], setup.runs)?;
    }
    if parts.contains(&Part::Postgres) {
        bench.compare(&[Tool::PsqlCopy, Tool::LoadPostgres, Tool::ThreeNodes], setup.runs)?;
    }
    if parts.contains(&Part::Pgloader) {
        bench.compare(&[Tool::Pgloader, Tool::ThreeNodes], 1)?;
    }
    if parts.contains(&Part::Tenfold) {
        let bench = with_rows(10 * setup.rows)?;
        bench.compare(&[Tool::SqliteImport, Tool::LoadSqlite], 1)?;
        bench.compare(&[Tool::PsqlCopy, Tool::LoadPostgres, Tool::ThreeNodes], 1)?;
    }
    Ok(())
}

impl Bench<'_> {
    /// The first tool is the yardstick.
    fn compare(&self, tools: &[Tool], runs: u32) -> anyhow::Result<()> {
        let mut results = vec![(Histogram::<u32>::new(4)?, 0); tools.len()];
        for _ in 0..runs {
            for (&tool, (times_ms, peak)) in tools.iter().zip(&mut results) {
                let (time, mib) = self.measure(tool)?;
                times_ms.record(time.as_millis() as u64)?;
                *peak = mib.max(*peak);
            }
        }
        println!(
            "\n{:<28}{:>9}{:>15}{:>8}{:>10}",
            format!("runs: {runs}"),
            "median s",
            "range",
            "speed",
            "peak MiB"
        );
        let seconds = |times_ms: &Histogram<u32>, share| times_ms.value_at_quantile(share) as f64 / 1000.0;
        for (tool, (times_ms, peak)) in tools.iter().zip(&results) {
            let (median, range) = (
                seconds(times_ms, 0.5),
                format!("{:.2}-{:.2}", seconds(times_ms, 0.0), seconds(times_ms, 1.0)),
            );
            let speed = seconds(&results[0].0, 0.5) / median;
            println!("{:<28}{median:>9.2}{range:>15}{speed:>7.2}x{peak:>10}", tool.label());
        }
        Ok(())
    }

    fn measure(&self, tool: Tool) -> anyhow::Result<(Duration, u64)> {
        let scratch = tempfile::tempdir_in(self.folder)?;
        let (file, sqlite) =
            (self.file.display().to_string(), scratch.path().join("bench.db").display().to_string());
        let url = match tool {
            Tool::SqliteImport | Tool::LoadSqlite => format!("sqlite:{sqlite}"),
            _ => self.postgres.create_database("bench"),
        };
        query(&url, &format!("CREATE TABLE navaids ({COLUMNS})"));
        // So that no tool pays for the writes of the one before.
        query(&self.postgres.url(), "CHECKPOINT");
        quayside_test_cluster::stdout_of(&mut Command::new("sync"));
        let measured = match tool {
            Tool::SqliteImport => {
                time("sqlite3", &[&sqlite, &format!(".import --csv --skip 1 '{file}' navaids")])
            }
            Tool::PsqlCopy => {
                time("psql", &["-X", &url, "-c", &format!("\\copy navaids FROM '{file}' CSV HEADER")])
            }
            Tool::LoadSqlite | Tool::LoadPostgres => {
                time(self.setup.binary, &["load", &file, "--into", &url])
            }
            Tool::ThreeNodes => self.time_cluster(scratch.path(), &url),
            Tool::Pgloader => {
                let (root, into) = (
                    scratch.path().display().to_string(),
                    format!("{url}?sslmode=disable&tablename=navaids"),
                );
                let options = ["--with", "skip header = 1", "--with", "fields terminated by ','"];
                time(
                    "pgloader",
                    &[&["--root-dir", &root, "--type", "csv"], &options[..], &[&file, &into]].concat(),
                )
            }
        }?;
        let (landed, rows) = (query(&url, "SELECT count(*), sum(id) FROM navaids"), self.rows);
        ensure!(landed == format!("{rows}|{}", rows * (rows + 1) / 2), "{} landed {landed}", tool.label());
        query(&self.postgres.url(), "DROP DATABASE IF EXISTS bench WITH (FORCE)");
        Ok(measured)
    }

    /// From the file's arrival until the stream has counted its last row. The peak is that of the largest node.
    fn time_cluster(&self, dir: &Path, url: &str) -> anyhow::Result<(Duration, u64)> {
        let cluster = Cluster::start(self.setup.binary, dir, 3);
        cluster.apply(&stream_spec("navaids", url));
        cluster.wait_for(0, "stream", |stream| stream["status"] == "ready");
        let time = self.setup.runtime.block_on(async {
            let client = Client::new(&cluster.nodes[0].url, &cluster.token, "default")?;
            let started = Instant::now();
            fs::hard_link(&self.file, dir.join("inbox/navaids.csv"))?;
            loop {
                tokio::time::sleep(Duration::from_millis(20)).await;
                let stream = client.streams().await?.remove(0);
                let counts = stream.records.unwrap_or_default();
                ensure!(stream.problems.is_empty() && counts.failed == 0, "{stream:?}");
                if counts.inserted >= self.rows {
                    return Ok(started.elapsed());
                }
            }
        })?;
        Ok((time, cluster.nodes.iter().filter_map(|node| peak_mib(node.process.id)).max().unwrap_or(0)))
    }
}

fn time(program: impl AsRef<Path>, arguments: &[&str]) -> anyhow::Result<(Duration, u64)> {
    let started = Instant::now();
    let mut child = Command::new(program.as_ref()).args(arguments).stdout(Stdio::null()).spawn()?;
    let id = child.id();
    let watcher = std::thread::spawn(move || {
        let peaks = std::iter::from_fn(|| peak_mib(id));
        peaks.inspect(|_| std::thread::sleep(Duration::from_millis(50))).max().unwrap_or(0)
    });
    let (status, time) = (child.wait()?, started.elapsed());
    ensure!(status.success(), "{} failed", program.as_ref().display());
    Ok((time, watcher.join().expect("it only reads a file")))
}
