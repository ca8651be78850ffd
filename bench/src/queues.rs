//! Messages through a queue with three replicas: one publisher, and one consumer that acknowledges them all.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hdrhistogram::Histogram;
use quayside_client::Client;
use quayside_client::v1::{Message, Verdict};
use quayside_test_cluster::{Cluster, peak_mib};

const DURATION: Duration = Duration::from_secs(4);
const PREFETCH: u32 = 1000;
const CALLS_MAX: usize = 4;
/// The size of a body, and how many may be unconfirmed.
const WORKLOADS: [(usize, usize); 4] = [(100, 1000), (1024, 1000), (64 << 10, 100), (1024, 1)];

pub async fn run(binary: &Path) -> anyhow::Result<()> {
    println!(
        "\n{:>7}{:>8}{:>12}{:>16}{:>9}{:>10}",
        "bytes", "window", "messages/s", "confirm p50 ms", "p99 ms", "peak MiB"
    );
    for (bytes, window) in WORKLOADS {
        let folder = tempfile::tempdir()?;
        let cluster = Cluster::start(binary, folder.path(), 3);
        cluster.apply("[[queue]]\nname = 'bench'");
        let leader = cluster.wait_for(0, "queue", |queue| queue["leader"] != "")["leader"].clone();
        let node = cluster.nodes.iter().find(|node| leader == node.name).expect("a node leads");
        let client = || Client::new(&node.url, &cluster.token, "default");
        let started = Instant::now();
        let ((published, confirms_us), received) =
            tokio::try_join!(publish(client()?, bytes, window), consume(client()?))?;
        let rate = received as f64 / started.elapsed().as_secs_f64();
        ensure!(published == received, "{published} messages were confirmed, and {received} received");
        let [p50, p99] = [0.5, 0.99].map(|share| confirms_us.value_at_quantile(share) as f64 / 1000.0);
        let peak = cluster.nodes.iter().filter_map(|node| peak_mib(node.process.id)).max().unwrap_or(0);
        println!("{bytes:>7}{window:>8}{rate:>12.0}{p50:>16.2}{p99:>9.2}{peak:>10}");
    }
    Ok(())
}

/// Ends with an empty message.
async fn publish(client: Client, bytes: usize, window: usize) -> anyhow::Result<(u64, Histogram<u64>)> {
    let calls = window.min(CALLS_MAX);
    let message =
        |_| Message { body: rand::random_iter().take(bytes).collect::<Bytes>(), ..Message::default() };
    let messages: Vec<_> = (0..window / calls).map(message).collect();
    let call = || async {
        let sent = Instant::now();
        client.publish("bench", messages.clone()).await.map(|_| sent.elapsed())
    };
    let (started, mut confirms_us) = (Instant::now(), Histogram::new(3)?);
    let mut unconfirmed: FuturesUnordered<_> = (0..calls).map(|_| call()).collect();
    while let Some(waited) = unconfirmed.next().await {
        confirms_us.record_n(waited?.as_micros() as u64, messages.len() as u64)?;
        if started.elapsed() < DURATION {
            unconfirmed.push(call());
        }
    }
    client.publish("bench", vec![Message::default()]).await?;
    Ok((confirms_us.len(), confirms_us))
}

async fn consume(client: Client) -> anyhow::Result<u64> {
    let (mut consumer, mut received) = (client.consume("bench", PREFETCH).await?, 0);
    loop {
        let deliveries = consumer.receive().await?;
        consumer.settle(Verdict::Ack, deliveries.iter().map(|delivery| delivery.number).collect(), "");
        received += deliveries.len() as u64;
        if deliveries.last().and_then(|last| last.message.as_ref()).is_some_and(|last| last.body.is_empty()) {
            consumer.settled().await?;
            return Ok(received - 1);
        }
    }
}
