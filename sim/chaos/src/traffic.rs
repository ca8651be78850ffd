//! Publishers and consumers that move to another node at each error, and note all that they see.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytes::Buf;
use quayside_client::Client;
use quayside_client::v1::{Message, Verdict};
use quayside_sim::history::{Delivery, Fate, MessageKey, QueueHistory, Removal};
use quayside_test_cluster::Cluster;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub const QUEUE: &str = "messages";
const PATIENCE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(50);

struct Shared {
    clients: Vec<Client>,
    history: Mutex<QueueHistory>,
    next_number: AtomicU64,
    publishing: AtomicBool,
    garbled: AtomicBool,
}

pub struct Traffic {
    shared: Arc<Shared>,
    publishers: Vec<JoinHandle<()>>,
}

/// Its bytes follow from its key. A few are large enough to travel in chunks.
fn message(MessageKey { publisher, sequence }: MessageKey) -> Message {
    let key = [publisher.to_be_bytes(), sequence.to_be_bytes()].concat();
    let repeats = match (publisher * 31 + sequence) % 2003 {
        0 => 100_000,
        1..40 => 2000,
        _ => 8,
    };
    Message { body: key.repeat(repeats).into(), ..Message::default() }
}

impl Traffic {
    pub fn start(cluster: &Cluster) -> Traffic {
        let client = |url| Client::new(url, &cluster.token, "default").expect("dev gives good addresses");
        let shared = Arc::new(Shared {
            clients: cluster.nodes.iter().map(|node| client(&node.url)).collect(),
            history: Mutex::default(),
            next_number: AtomicU64::new(0),
            publishing: AtomicBool::new(true),
            garbled: AtomicBool::new(false),
        });
        for _ in 0..3 {
            let shared = shared.clone();
            tokio::spawn(async move {
                loop {
                    drop(shared.consume().await);
                    sleep(PAUSE).await;
                }
            });
        }
        let publishers = (0..3).map(|_| tokio::spawn(shared.clone().publish())).collect();
        Traffic { shared, publishers }
    }

    pub fn clients(&self) -> Vec<Client> {
        self.shared.clients.clone()
    }

    pub async fn drain(self, cluster: &Cluster) -> anyhow::Result<QueueHistory> {
        self.shared.publishing.store(false, Relaxed);
        for publisher in self.publishers {
            publisher.await?;
        }
        cluster.wait_for(0, "queue", |queue| {
            queue["leader"] != "" && queue["ready"] == 0 && queue["unacked"] == 0
        });
        ensure!(!self.shared.garbled.load(Relaxed), "a message arrived with other bytes than were published");
        Ok(self.shared.history().clone())
    }
}

impl Shared {
    fn history(&self) -> MutexGuard<'_, QueueHistory> {
        self.history.lock().expect("nothing panics under this lock")
    }

    fn any_client(&self) -> (&Client, u64) {
        (&self.clients[rand::random_range(0..self.clients.len())], self.next_number.fetch_add(1, Relaxed))
    }

    async fn publish(self: Arc<Shared>) {
        let ((mut client, mut publisher), mut next) = (self.any_client(), 0);
        while self.publishing.load(Relaxed) {
            let sequences = next..next + rand::random_range(1..20);
            next = sequences.end;
            let keys = sequences.map(move |sequence| MessageKey { publisher, sequence });
            self.history().published.extend(keys.clone().map(|key| (key, Fate::Unknown)));
            if let Ok(Ok(_)) =
                timeout(PATIENCE, client.publish(QUEUE, keys.clone().map(message).collect())).await
            {
                self.history().published.extend(keys.map(|key| (key, Fate::Confirmed)));
                sleep(PAUSE / 5).await;
            } else {
                ((client, publisher), next) = (self.any_client(), 0);
                sleep(PAUSE).await;
            }
        }
    }

    /// One subscription, until it fails or falls silent.
    async fn consume(&self) -> anyhow::Result<()> {
        let (client, number) = self.any_client();
        let mut consumer = timeout(PATIENCE, client.consume(QUEUE, rand::random_range(1..200))).await??;
        loop {
            let deliveries = timeout(PATIENCE, consumer.receive()).await??;
            let verdict = match rand::random_range(0..100) {
                0 => Verdict::Reject,
                1..8 => Verdict::Nack,
                _ => Verdict::Ack,
            };
            let removal = if verdict == Verdict::Nack { Removal::NotAsked } else { Removal::Asked };
            let mut places = Vec::new();
            for delivery in &deliveries {
                let mut key = delivery.message.as_ref().map(|it| it.body.clone()).unwrap_or_default();
                let [publisher, sequence] = [(); 2].map(|()| key.try_get_u64().unwrap_or_default());
                let key = MessageKey { publisher, sequence };
                self.garbled.fetch_or(delivery.message != Some(message(key)), Relaxed);
                let (earlier_deliveries, noted) =
                    (delivery.earlier_deliveries, &mut self.history().deliveries);
                places.push(noted.len());
                noted.push(Delivery { message: key, consumer: number, earlier_deliveries, removal });
            }
            consumer.settle(
                verdict,
                deliveries.iter().map(|delivery| delivery.number).collect(),
                "by chance",
            );
            timeout(PATIENCE, consumer.settled()).await??;
            for place in places.into_iter().filter(|_| removal == Removal::Asked) {
                self.history().deliveries[place].removal = Removal::Committed;
            }
        }
    }
}

/// A run in which nothing was confirmed has shown nothing.
pub fn summary(history: &QueueHistory) -> anyhow::Result<String> {
    match history.published.values().filter(|&&fate| fate == Fate::Confirmed).count() {
        0 => Err(anyhow!("no message was confirmed")),
        confirmed => Ok(format!(
            "{confirmed} messages confirmed and none lost, in {} deliveries",
            history.deliveries.len()
        )),
    }
}
