//! Measures Quayside beside its peers, in one run on one machine. docs/performance.md has the method.

mod formats;
mod queues;
mod sample;
mod scale;
mod tables;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;

/// As in `quayside` itself. The system's would hand each batch's pages back, and fault them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// File to SQLite, beside `sqlite3 .import`
    Sqlite,
    /// File to PostgreSQL, beside `psql \copy`
    Postgres,
    /// The same with pgloader, which takes a minute
    Pgloader,
    /// Time and memory with a file ten times the size
    Tenfold,
    /// Bytes to typed records on one core, beside the `csv` crate
    Formats,
    /// Messages through queues on three nodes, beside RabbitMQ and NATS
    Queues,
    /// Disk, while a million messages pass one that is stuck, and after a drain
    Disk,
    /// Memory and restart, with ten million messages waiting
    Backlog,
    /// Declaring a thousand queues, and the cost of ten thousand idle ones
    ManyQueues,
    /// A frozen leader, and full CPU load
    Failover,
}

/// Measures Quayside beside its peers. Run it while nothing else does
#[derive(Parser)]
struct Arguments {
    /// [default: all]
    parts: Vec<Part>,
    /// Of the file
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
    /// Each figure is the median of this many, or for formats the best
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The folder of public files. With it, the rows are those of csv/large/navaids.csv; else they are made up
    #[arg(long, env = "QUAYSIDE_PUBLIC_DATA")]
    public_data: Option<PathBuf>,
    /// The program to measure [default: the `quayside` beside this one]
    #[arg(long)]
    binary: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Queues")]
    queues: queues::Options,
}

fn main() -> anyhow::Result<()> {
    let Arguments { parts, rows, runs, public_data, binary, queues } = Arguments::parse();
    let parts = if parts.is_empty() { Part::value_variants().to_vec() } else { parts };
    let binary = std::path::absolute(binary.unwrap_or(std::env::current_exe()?.with_file_name("quayside")))?;
    anyhow::ensure!(
        binary.exists() || parts == [Part::Formats],
        "{} is missing; ./run build makes it",
        binary.display()
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if [Part::Sqlite, Part::Postgres, Part::Pgloader, Part::Tenfold].iter().any(|part| parts.contains(part)) {
        let sample = sample::Sample::new(public_data.as_deref())?;
        tables::run(&parts, tables::Setup { binary: &binary, runtime: &runtime, sample, rows, runs })?;
    }
    LocalSet::new().block_on(
        &runtime,
        until_interrupted(async {
            for part in parts {
                match part {
                    Part::Formats => formats::run(public_data.as_deref(), runs)?,
                    Part::Queues => queues::run(&binary, &queues, runs).await?,
                    Part::Disk => scale::disk(&binary).await?,
                    Part::Backlog => scale::backlog(&binary).await?,
                    Part::ManyQueues => scale::many_queues(&binary).await?,
                    Part::Failover => scale::failover(&binary).await?,
                    Part::Sqlite | Part::Postgres | Part::Pgloader | Part::Tenfold => {}
                }
            }
            Ok(())
        }),
    )
}

/// Dropping the work stops its brokers, which would outlive a process that the signal killed.
async fn until_interrupted(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => anyhow::bail!("interrupted"),
        _ = terminate.recv() => anyhow::bail!("terminated"),
    }
}
