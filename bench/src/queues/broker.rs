//! The brokers, each as three nodes with default settings in a folder of its own.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use quayside_test_cluster::{Cluster, peak_mib, stdout_of};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use walkdir::WalkDir;

use super::client::{Address, amqp, grpc, nats};
use super::peer::Peer;

pub const NODES: usize = 3;
const SETTLE_LIMIT: Duration = Duration::from_secs(60);
const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Broker {
    /// Quorum queues, over AMQP
    Rabbitmq,
    /// JetStream, which confirms without fsync
    Nats,
    /// Over AMQP
    Quayside,
    /// Over its own API
    QuaysideGrpc,
}

impl Broker {
    pub fn label(self) -> &'static str {
        match self {
            Broker::Rabbitmq => "RabbitMQ",
            Broker::Nats => "NATS, no fsync",
            Broker::Quayside => "Quayside",
            Broker::QuaysideGrpc => "Quayside, gRPC",
        }
    }
}

/// The nodes that lead a queue. They differ only in NATS.
pub struct Leaders {
    pub publishing: usize,
    pub consuming: usize,
}

enum Nodes {
    Quayside(Cluster),
    Peer(Peer),
}

/// The nodes go before their folder.
pub struct Rig {
    pub broker: Broker,
    pub version: String,
    nodes: Nodes,
    folder: TempDir,
}

impl Rig {
    pub fn start(broker: Broker, binary: &Path) -> anyhow::Result<Rig> {
        let folder = tempfile::tempdir()?;
        let nodes = match broker {
            Broker::Rabbitmq => Nodes::Peer(Peer::start("rabbitmq", folder.path())?),
            Broker::Nats => Nodes::Peer(Peer::start("nats", folder.path())?),
            Broker::Quayside | Broker::QuaysideGrpc => {
                Nodes::Quayside(Cluster::start(binary, folder.path(), NODES))
            }
        };
        let version = match &nodes {
            Nodes::Peer(peer) => peer.version()?,
            Nodes::Quayside(_) => {
                stdout_of(Command::new(binary).arg("--version")).replace("quayside", "").trim().into()
            }
        };
        Ok(Rig { broker, version, nodes, folder })
    }

    pub fn address(&self, node: usize) -> anyhow::Result<Address> {
        Ok(match &self.nodes {
            Nodes::Peer(peer) => Address { port: peer.ports[node], password: "guest".into() },
            Nodes::Quayside(cluster) if self.broker == Broker::QuaysideGrpc => api_address(cluster, node)?,
            Nodes::Quayside(cluster) => {
                Address { port: cluster.nodes[node].amqp_port, password: cluster.token.clone() }
            }
        })
    }

    /// Declares them through each node in turn, since RabbitMQ makes that node the leader.
    pub async fn declare(&self, count: usize) -> anyhow::Result<Vec<String>> {
        let queues: Vec<_> = (0..count).map(|number| format!("q{number}")).collect();
        for (number, queue) in queues.iter().enumerate() {
            let address = self.address(number % NODES)?;
            match self.broker {
                Broker::Rabbitmq | Broker::Quayside => {
                    timeout(SETTLE_LIMIT, amqp::declare(&address, queue)).await??
                }
                Broker::QuaysideGrpc => timeout(SETTLE_LIMIT, grpc::declare(&address, queue)).await??,
                Broker::Nats => once_settled(async || nats::declare(&address, queue).await).await?,
            }
        }
        Ok(queues)
    }

    /// Waits until each queue has a leader and a replica on every node.
    pub async fn leaders(&self, queues: &[String]) -> anyhow::Result<Vec<Leaders>> {
        once_settled(async || match &self.nodes {
            Nodes::Peer(_) if self.broker == Broker::Nats => {
                let mut leaders = Vec::new();
                for queue in queues {
                    let [stream, consumer] = nats::leaders(&self.address(0)?, queue).await?;
                    leaders.push(Leaders {
                        publishing: node_named(&stream)?,
                        consuming: node_named(&consumer)?,
                    });
                }
                Ok(leaders)
            }
            Nodes::Peer(peer) => {
                let listed = peer.rabbitmq_queues()?;
                leaders_of(queues, |name| {
                    let queue = listed.iter().find(|queue| queue["name"] == name)?;
                    Some((queue["leader"].as_str()?, queue["online"].as_array()?.len()))
                })
            }
            Nodes::Quayside(cluster) => {
                let listed = grpc::client(&api_address(cluster, 0)?)?.queues().await?;
                leaders_of(queues, |name| {
                    let queue = listed.iter().find(|queue| queue.name == name)?;
                    Some((&queue.leader, queue.voters.len()))
                })
            }
        })
        .await
    }

    /// Kills all nodes at once, and returns when each takes connections again.
    pub fn restart(&mut self) -> anyhow::Result<()> {
        match &mut self.nodes {
            Nodes::Peer(peer) => peer.restart()?,
            Nodes::Quayside(cluster) => {
                (0..NODES).for_each(|node| cluster.kill(node));
                (0..NODES).for_each(|node| cluster.restart(node));
                (0..NODES)
                    .for_each(|node| drop(cluster.wait_for(node, "queue", |queue| queue["leader"] != "")));
            }
        }
        Ok(())
    }

    /// Makes the kernel forget the nodes' files, so that reads reach the disk. One may vanish meanwhile.
    pub fn evict_page_cache(&self) -> anyhow::Result<()> {
        let entries = WalkDir::new(self.folder.path()).into_iter().flatten();
        for file in
            entries.filter(|entry| entry.file_type().is_file()).flat_map(|entry| File::open(entry.path()))
        {
            file.sync_data()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }

    pub fn process_ids(&self) -> Vec<u32> {
        match &self.nodes {
            Nodes::Peer(peer) => peer.process_ids.clone(),
            Nodes::Quayside(cluster) => cluster.nodes.iter().map(|node| node.process.id).collect(),
        }
    }

    /// Of the largest node.
    pub fn peak_mib(&self) -> u64 {
        self.process_ids().into_iter().filter_map(peak_mib).max().unwrap_or(0)
    }
}

fn api_address(cluster: &Cluster, node: usize) -> anyhow::Result<Address> {
    let (_, port) = cluster.nodes[node].url.rsplit_once(':').context("a node's URL has no port")?;
    Ok(Address { port: port.parse()?, password: cluster.token.clone() })
}

/// `find` gives a queue's leader and its number of replicas.
fn leaders_of<'a>(
    queues: &[String],
    find: impl Fn(&str) -> Option<(&'a str, usize)>,
) -> anyhow::Result<Vec<Leaders>> {
    let leaders = |queue: &String| {
        let (leader, replicas) =
            find(queue).with_context(|| format!("{queue} is not listed with a leader"))?;
        ensure!(replicas == NODES, "{queue} has {replicas} replicas");
        node_named(leader).map(|node| Leaders { publishing: node, consuming: node })
    };
    queues.iter().map(leaders).collect()
}

/// All brokers' nodes are named from `n1` on, and RabbitMQ adds the host.
fn node_named(name: &str) -> anyhow::Result<usize> {
    let node = (0..NODES).find(|node| name.split('@').next() == Some(&format!("n{}", node + 1)));
    node.with_context(|| format!("the leader {name:?} is no node"))
}

/// Tries again while a cluster forms or elects, when NATS may not answer at all.
async fn once_settled<T>(attempt: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let started = Instant::now();
    loop {
        match timeout(ATTEMPT_LIMIT, attempt()).await.context("no answer").flatten() {
            Err(_) if started.elapsed() < SETTLE_LIMIT => sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
}
