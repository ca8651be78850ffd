//! Three real nodes and a real PostgreSQL under faults, judged from what their clients saw.

mod feed;
mod links;
mod nemesis;
mod small_disk;
mod traffic;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use quayside_test_cluster::{Cluster, stream_spec};
use quayside_test_postgres::Postgres;

use self::links::Links;
use self::nemesis::Nemesis;
use self::small_disk::SmallDisk;

const NODES: usize = 3;

/// Kills, freezes, cuts off and damages real nodes under load, and checks that nothing is lost or repeated
#[derive(Parser)]
struct Arguments {
    /// Of faults. Each kind is tried at least once, however long that takes
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Picks the faults. Timing still differs from run to run [default: random]
    #[arg(long)]
    seed: Option<u64>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { seconds, seed } = Arguments::parse();
    let can_mount = small_disk::enter_namespace()?;
    let seed = seed.unwrap_or_else(|| rand::random::<u32>().into());
    let mut folder = tempfile::Builder::new().prefix("quayside-chaos-").disable_cleanup(true).tempdir()?;
    println!("seed {seed}, in {}", folder.path().display());
    run(folder.path(), seed, Duration::from_secs(seconds), can_mount)
        .with_context(|| format!("seed {seed} failed; the logs are in {}", folder.path().display()))?;
    folder.disable_cleanup(false);
    Ok(())
}

fn run(dir: &Path, seed: u64, duration: Duration, can_mount: bool) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let _inside = runtime.enter();
    // Damage may lie unnoticed, so only ever damaging one node is what keeps it to a minority.
    let victim = seed as usize % NODES;
    let disk = can_mount.then(|| SmallDisk::mount(&dir.join(format!("n{}", victim + 1)))).transpose()?;
    let (postgres, links) = (Postgres::start(), Links::start(dir)?);
    let mut cluster = Cluster::start(std::env::current_exe()?.with_file_name("quayside"), dir, NODES);
    let stream = stream_spec(feed::STREAM, &postgres.url()) + feed::PARSER;
    cluster.apply(&format!("[[queue]]\nname = '{}'\ndelivery_limit = 0\n{stream}", traffic::QUEUE));

    let (traffic, feed) = (traffic::Traffic::start(&cluster), feed::Feed::start(dir.join("inbox")));
    let mut nemesis = Nemesis::new(seed, victim, &mut cluster, &postgres, &links, disk.as_ref());
    let started = Instant::now();
    while started.elapsed() < duration || !nemesis.has_tried_all() {
        nemesis.strike(started)?;
    }
    nemesis.wait_until_whole()?;
    println!("\nfaults in {} s: {}", started.elapsed().as_secs(), nemesis.summary());

    let (source, clients) = (feed.stop(), traffic.clients());
    let queue = runtime.block_on(traffic.drain(&cluster))?;
    let stream = runtime.block_on(feed::history(source, &cluster, &clients[0], &postgres.url()))?;
    queue.check()?;
    stream.check()?;
    for node in 0..NODES {
        ensure!(!fs::read_to_string(cluster.log(node))?.contains("panicked"), "node n{} panicked", node + 1);
    }
    println!("{}", traffic::summary(&queue)?);
    let (read, landed, failed) = (stream.source.len(), stream.table.len(), stream.failed.len());
    println!("{read} records: {landed} in the table and {failed} bad ones in the failed list, each once");
    Ok(())
}
