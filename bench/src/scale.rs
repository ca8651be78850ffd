//! What three nodes cost with a stuck message, a long backlog or many queues, and how they take a failure.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use quayside_client::v1::{ApplyRequest, CreateQueueRequest, GetRequest, Message, QueueSpec, Verdict};
use quayside_client::{Client, Consumer};
use quayside_test_cluster::{Cluster, Signal, cpu_seconds, peak_mib};
use tempfile::TempDir;
use tokio::time::sleep;

const QUEUE: &str = "bench";
const BULK: u64 = 500;

/// The cluster goes before its folder.
struct Rig {
    cluster: Cluster,
    clients: Vec<Client>,
    _folder: TempDir,
}

impl Rig {
    fn start(binary: &Path) -> anyhow::Result<Rig> {
        let folder = tempfile::tempdir()?;
        let cluster = Cluster::start(binary, folder.path(), 3);
        cluster.apply(&format!("[[queue]]\nname = '{QUEUE}'"));
        let clients = cluster.nodes.iter().map(|node| Client::new(&node.url, &cluster.token, ""));
        Ok(Rig { clients: clients.collect::<Result<_, _>>()?, cluster, _folder: folder })
    }

    fn leader(&self) -> usize {
        let leader = self.cluster.wait_for(0, "queue", |queue| queue["leader"] != "")["leader"].clone();
        self.cluster.nodes.iter().position(|node| leader == node.name).expect("a node leads")
    }

    fn largest(&self, figure: impl Fn(usize) -> u64) -> u64 {
        (0..self.clients.len()).map(figure).max().unwrap_or(0)
    }

    fn disk_mib(&self) -> u64 {
        self.largest(|node| self.cluster.disk_mib(node))
    }

    fn peak_mib(&self) -> u64 {
        self.largest(|node| peak_mib(self.cluster.nodes[node].process.id).unwrap_or(0))
    }

    /// Each node's first answer to a get, counted from now.
    async fn time_until_serving(&self, node: usize) -> anyhow::Result<Duration> {
        let (started, request) =
            (Instant::now(), GetRequest { queue: QUEUE.into(), ..GetRequest::default() });
        while !self.clients[node].get(request.clone()).await.is_ok_and(|got| !got.deliveries.is_empty()) {
            ensure!(started.elapsed().as_secs() < 120, "the node serves nothing");
            sleep(Duration::from_millis(5)).await;
        }
        Ok(started.elapsed())
    }
}

fn random_messages(count: u64, bytes: usize) -> Vec<Message> {
    (0..count)
        .map(|_| Message { body: rand::random_iter().take(bytes).collect::<Bytes>(), ..Message::default() })
        .collect()
}

async fn publish(client: &Client, count: u64, bytes: usize) -> anyhow::Result<()> {
    let bulk = random_messages(BULK, bytes);
    let calls = stream::iter(0..count / BULK).map(|_| client.publish(QUEUE, bulk.clone()));
    Ok(calls.buffer_unordered(4).try_for_each(async |_| Ok(())).await?)
}

async fn drain(
    consumer: &mut Consumer,
    mut count: u64,
    mut now_and_then: impl FnMut(),
) -> anyhow::Result<()> {
    let mut looked = Instant::now();
    while count > 0 {
        let deliveries = consumer.receive().await?;
        consumer.settle(Verdict::Ack, deliveries.iter().map(|delivery| delivery.number).collect(), "");
        count -= deliveries.len() as u64;
        if looked.elapsed().as_millis() > 100 {
            now_and_then();
            looked = Instant::now();
        }
    }
    Ok(consumer.settled().await?)
}

pub async fn disk(binary: &Path) -> anyhow::Result<()> {
    let rig = Rig::start(binary)?;
    let client = &rig.clients[rig.leader()];
    client.publish(QUEUE, random_messages(1, 1024)).await?;
    let stuck = client.get(GetRequest { queue: QUEUE.into(), ..GetRequest::default() }).await?.deliveries;
    ensure!(stuck.len() == 1, "no message is held");
    let (mut consumer, mut peak) = (client.consume(QUEUE, 10_000).await?, 0);
    tokio::try_join!(
        publish(client, 1_000_000, 1024),
        drain(&mut consumer, 1_000_000, || peak = peak.max(rig.disk_mib()))
    )?;
    println!("\nOne message held while 1,000,000 of 1 KiB pass: a node's disk peaks at {peak} MiB");
    drop(consumer);
    publish(client, 500_000, 1024).await?;
    let full = rig.disk_mib();
    drain(&mut client.consume(QUEUE, 10_000).await?, 500_000, || ()).await?;
    let drained = rig.disk_mib();
    sleep(Duration::from_secs(8)).await;
    println!(
        "A backlog of 500,000: {full} MiB; drained: {drained} MiB; 8 s later, with no traffic: {} MiB",
        rig.disk_mib()
    );
    Ok(())
}

pub async fn backlog(binary: &Path) -> anyhow::Result<()> {
    let mut rig = Rig::start(binary)?;
    let leader = rig.leader();
    publish(&rig.clients[leader], 10_000_000, 100).await?;
    ensure!(rig.clients[leader].queues().await?[0].ready == 10_000_000, "some are missing");
    println!("\nA backlog of 10,000,000 of 100 B: a node's memory peaks at {} MiB", rig.peak_mib());
    rig.cluster.restart(leader);
    println!(
        "After kill -9, the leader's node serves a get in {:.2?}",
        rig.time_until_serving(leader).await?
    );
    (0..3).for_each(|node| rig.cluster.kill(node));
    (0..3).for_each(|node| rig.cluster.restart(node));
    println!("After kill -9 of all three, a node does in {:.2?}", rig.time_until_serving(0).await?);
    Ok(())
}

async fn await_leaders(client: &Client, started: Instant) -> anyhow::Result<()> {
    while client.queues().await?.iter().any(|queue| queue.leader.is_empty()) {
        ensure!(started.elapsed().as_secs() < 120, "some queues find no leader");
    }
    Ok(())
}

pub async fn many_queues(binary: &Path) -> anyhow::Result<()> {
    let rig = Rig::start(binary)?;
    let (client, spec) =
        (&rig.clients[0], |number: u32| QueueSpec { name: format!("q{number}"), ..QueueSpec::default() });
    println!();
    for (first, at_once) in [(0, 1), (1000, 16)] {
        let started = Instant::now();
        let create = |number| {
            client.create_queue(CreateQueueRequest { spec: Some(spec(number)), ..Default::default() })
        };
        let _: Vec<_> =
            stream::iter(first..first + 1000).map(create).buffer_unordered(at_once).try_collect().await?;
        let declared = started.elapsed();
        await_leaders(client, started).await?;
        println!(
            "1,000 quorum queues, {at_once} at once: declared in {declared:.2?}, and all listed with a leader in {:.2?}",
            started.elapsed()
        );
        sleep(Duration::from_secs(3)).await;
    }
    let started = Instant::now();
    client
        .apply(ApplyRequest { queues: (2000..9999).map(spec).collect(), ..ApplyRequest::default() })
        .await?;
    await_leaders(client, started).await?;
    println!("8,000 more in one apply, until each has a leader: {:.2?}", started.elapsed());
    sleep(Duration::from_secs(10)).await;
    let used = || {
        rig.cluster
            .nodes
            .iter()
            .map(|node| cpu_seconds(node.process.id))
            .sum::<Option<f64>>()
            .context("a node has died")
    };
    let (before, started) = (used()?, Instant::now());
    sleep(Duration::from_secs(10)).await;
    let cores = (used()? - before) / started.elapsed().as_secs_f64();
    println!(
        "10,000 idle queues: {cores:.3} cores on all nodes together; a node's memory peaked at {} MiB",
        rig.peak_mib()
    );
    Ok(())
}

pub async fn failover(binary: &Path) -> anyhow::Result<()> {
    let rig = Rig::start(binary)?;
    let mut pauses = Vec::new();
    for round in 0..6 {
        let leader = rig.leader();
        let (publisher, mut consumer) =
            (&rig.clients[(leader + 1) % 3], rig.clients[(leader + 2) % 3].consume(QUEUE, 10).await?);
        publisher.publish(QUEUE, random_messages(1, 1024)).await?;
        drain(&mut consumer, 1, || ()).await?;
        // Every other time, the queue has fallen asleep.
        sleep(Duration::from_secs(round % 2 * 4)).await;
        rig.cluster.nodes[leader].process.signal(Signal::STOP);
        let frozen = Instant::now();
        publisher.publish(QUEUE, random_messages(1, 1024)).await?;
        let confirmed = frozen.elapsed();
        drain(&mut consumer, 1, || ()).await?;
        pauses.push((confirmed, frozen.elapsed()));
        consumer.finish().await?;
        rig.cluster.nodes[leader].process.signal(Signal::CONT);
        // Until it has its leadership back, so that the next round freezes the leader too.
        sleep(Duration::from_secs(5)).await;
    }
    pauses.sort();
    let ((best, _), (worst, _), received) =
        (pauses[0], pauses[5], pauses.iter().map(|pause| pause.1).max().unwrap_or_default());
    println!(
        "\nThe leader frozen 6 times: the next confirm in {best:.2?} to {worst:.2?}, its delivery within {received:.2?}"
    );

    let (client, spinning) = (&rig.clients[0], Arc::new(AtomicBool::new(true)));
    let (term, threads) = (client.queues().await?[0].term, 4 * std::thread::available_parallelism()?.get());
    let (started, limit) = (Instant::now(), Duration::from_secs(15));
    for spinning in vec![spinning.clone(); threads] {
        std::thread::spawn(move || while spinning.load(Relaxed) && started.elapsed() < 4 * limit {});
    }
    let mut consumer = client.consume(QUEUE, 1000).await?;
    while started.elapsed() < limit {
        tokio::try_join!(publish(client, 10_000, 1024), drain(&mut consumer, 10_000, || ()))?;
    }
    spinning.store(false, Relaxed);
    let elections = client.queues().await?[0].term - term;
    println!("{threads} busy threads and full traffic for {limit:?}: {elections} elections");
    Ok(())
}
