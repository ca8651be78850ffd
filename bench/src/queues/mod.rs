//! Messages through queues with three replicas, on each broker in turn.
//!
//! Each pair of broker and workload gets a new cluster and a warm-up. `traffic` drives every broker with the same
//! loops on one thread, and `audit` checks each message. Only the wire protocols in `client` differ.

mod audit;
mod broker;
mod chart;
mod client;
mod metronome;
mod peer;
mod report;
mod traffic;
mod window;
mod workload;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use broker::{Broker, Rig};
use clap::{Args, ValueEnum};
use report::Outcome;
use traffic::{Figures, Lane, Roles, Until};
use workload::{Shape, Workload};

const WARM_UP: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Options {
    /// Separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    brokers: Vec<Broker>,
    /// Separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// How long each run publishes
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// How many messages each run of `drain` finds waiting
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1..))]
    backlog: u64,
    /// The folder that gets queues.md and queues.svg
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
}

pub async fn run(binary: &Path, options: &Options, runs: u32) -> anyhow::Result<()> {
    let mut outcomes = Vec::new();
    println!();
    for workload in chosen(&options.workloads) {
        for broker in chosen(&options.brokers).filter(|&broker| workload.is_for(broker)) {
            let outcome = measure(binary, broker, workload, options, runs).await;
            let outcome = outcome.with_context(|| format!("{}: {}", broker.label(), workload.label()))?;
            println!("{outcome}");
            outcomes.push(outcome);
        }
    }
    anyhow::ensure!(!outcomes.is_empty(), "none of these workloads is for these brokers; see --help");
    let tables = report::markdown(&outcomes, runs, options.seconds);
    fs::create_dir_all(&options.out)?;
    fs::write(options.out.join("queues.md"), &tables)?;
    fs::write(options.out.join("queues.svg"), chart::svg(&outcomes))?;
    println!("\n{tables}\nWrote queues.md and queues.svg in {}", options.out.display());
    Ok(())
}

fn chosen<T: ValueEnum + PartialEq + Copy>(named: &[T]) -> impl Iterator<Item = T> {
    T::value_variants().iter().copied().filter(|each| named.is_empty() || named.contains(each))
}

async fn measure(
    binary: &Path,
    broker: Broker,
    workload: Workload,
    options: &Options,
    runs: u32,
) -> anyhow::Result<Outcome> {
    let mut rig = Rig::start(broker, binary)?;
    let figures = match workload {
        Workload::Drain => drain(&mut rig, workload.shape(), options.backlog, runs).await?,
        _ => flow(&rig, workload.shape(), Duration::from_secs(options.seconds), runs).await?,
    };
    Ok(Outcome::new(broker, rig.version.clone(), workload, figures, rig.peak_mib()))
}

async fn flow(rig: &Rig, shape: Shape, duration: Duration, runs: u32) -> anyhow::Result<Vec<Figures>> {
    let queues = rig.declare(shape.queues).await?;
    let mut figures = Vec::new();
    for duration in std::iter::once(WARM_UP).chain((0..runs).map(|_| duration)) {
        let lanes: Vec<_> = queues.iter().map(|queue| Lane::new(queue, shape)).collect();
        figures.push(traffic::run(rig, &lanes, Roles::Both(Until::Elapsed(duration))).await?);
    }
    Ok(figures.split_off(1))
}

/// Fills one queue for each run, so that a single restart serves them all.
async fn drain(rig: &mut Rig, shape: Shape, backlog: u64, runs: u32) -> anyhow::Result<Vec<Figures>> {
    let queues = rig.declare(runs as usize).await?;
    let lanes: Vec<_> = queues.iter().map(|queue| Lane::new(queue, shape)).collect();
    for lane in lanes.chunks(1) {
        traffic::run(rig, lane, Roles::Publisher(Until::Sent(backlog))).await?;
    }
    rig.restart()?;
    rig.leaders(&queues).await?;
    let mut figures = Vec::new();
    for lane in lanes.chunks(1) {
        rig.evict_page_cache()?;
        figures.push(traffic::run(rig, lane, Roles::Consumer).await?);
    }
    Ok(figures)
}
