//! What to simulate: the nodes, the workload, and the faults with their times.

mod amqp;
mod app;
mod fault;
mod generate;
mod limits;
mod placement;
mod read;

use std::time::Duration;

use quayside_protocol::v1::{ClusterSettings, Supervision};
use serde::{Deserialize, Serialize};

pub use self::amqp::AmqpLoad;
pub(crate) use self::app::edit;
pub use self::app::{AppLoad, Chore};
pub use self::fault::{Fault, Kind, LEADER, THERE};
pub(crate) use self::generate::pick;
pub use self::limits::Sizes;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub title: String,
    /// Decides all that the scenario leaves open.
    pub seed: u64,
    pub nodes: usize,
    /// Of the workload and the faults. The run goes on until all work is done.
    #[serde(with = "humantime_serde")]
    pub duration: Duration,
    pub limits: Sizes,
    #[serde(with = "humantime_serde")]
    pub network_latency: Duration,
    #[serde(with = "humantime_serde")]
    pub fsync_latency: Duration,
    /// Of each step of a transaction.
    #[serde(with = "humantime_serde")]
    pub sink_latency: Duration,
    /// How often a machine's thread is busy when an event arrives.
    pub busy_percent: u32,
    /// Whether a minority stays broken after `duration`, until all work is done without it.
    pub broken_minority: bool,
    /// Whether environments, tokens and the messaging switch are changed all the while.
    pub administrator: bool,
    /// The nodes take turns to be in each of this many.
    pub zones: usize,
    /// Whether files come at even times and are all alike. Without faults, placement must then come to rest.
    pub steady: bool,
    /// In a steady run: how far above the mean the busiest node may end.
    pub busiest_percent: Option<u32>,
    pub settings: ClusterSettings,
    #[serde(rename = "queue", skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<QueueLoad>,
    #[serde(rename = "stream", skip_serializing_if = "Vec::is_empty")]
    pub streams: Vec<StreamLoad>,
    #[serde(rename = "app", skip_serializing_if = "Vec::is_empty")]
    pub apps: Vec<AppLoad>,
    pub amqp: Option<AmqpLoad>,
    #[serde(rename = "fault", skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueLoad {
    pub name: String,
    pub replicas: u32,
    pub publishers: usize,
    pub consumers: usize,
    /// Messages a second, from all publishers together.
    pub rate: f64,
    /// The most messages in one request.
    pub burst: u64,
    /// The largest body.
    pub message_bytes: usize,
    pub prefetch: u32,
    /// The longest that a consumer holds a message.
    #[serde(with = "humantime_serde")]
    pub work_time: Duration,
    pub nack_percent: u32,
    pub reject_percent: u32,
    /// How often a consumer leaves without settling what it holds, and how often it settles twice.
    pub leave_percent: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StreamLoad {
    pub name: String,
    pub replicas: u32,
    pub parsers: u32,
    pub files: u64,
    /// The most records in a file.
    pub file_records: u64,
    pub batch_records: usize,
    /// Whether the sink is a file, which ties the parsers to one node.
    pub sqlite: bool,
    /// How often its queue is purged.
    pub purges: u64,
    pub connectors: u32,
    /// How long a parser computes for one batch.
    #[serde(with = "humantime_serde")]
    pub parse_time: Duration,
    /// Makes this many streams. From one to the next, `parse_time` falls as the square root of their number rises.
    pub copies: u32,
    /// Of both its connector and its parser.
    pub supervision: Supervision,
}

impl Default for Scenario {
    fn default() -> Scenario {
        Scenario {
            title: String::new(),
            seed: 0,
            nodes: 3,
            duration: Duration::from_secs(60),
            limits: Sizes::Production,
            network_latency: Duration::from_micros(500),
            fsync_latency: Duration::from_millis(2),
            sink_latency: Duration::from_millis(4),
            busy_percent: 0,
            broken_minority: false,
            administrator: false,
            zones: 1,
            steady: false,
            busiest_percent: None,
            settings: ClusterSettings::default(),
            apps: Vec::new(),
            amqp: None,
            queues: Vec::new(),
            streams: Vec::new(),
            faults: Vec::new(),
        }
    }
}

impl Default for QueueLoad {
    fn default() -> QueueLoad {
        QueueLoad {
            name: "queue".into(),
            replicas: 3,
            publishers: 1,
            consumers: 1,
            rate: 20.0,
            burst: 1,
            message_bytes: 100,
            prefetch: 100,
            work_time: Duration::from_millis(5),
            nack_percent: 0,
            reject_percent: 0,
            leave_percent: 0,
        }
    }
}

impl Default for StreamLoad {
    fn default() -> StreamLoad {
        let name = "stream".into();
        StreamLoad {
            name,
            replicas: 3,
            parsers: 2,
            files: 10,
            file_records: 1000,
            batch_records: 100,
            sqlite: false,
            purges: 0,
            connectors: 1,
            parse_time: Duration::ZERO,
            copies: 1,
            supervision: Supervision::default(),
        }
    }
}

impl Scenario {
    /// With each copy on its own.
    pub(crate) fn all_streams(&self) -> impl Iterator<Item = StreamLoad> {
        self.streams.iter().flat_map(|load| {
            (1..=load.copies).map(|copy| StreamLoad {
                name: if load.copies > 1 { format!("{}{copy}", load.name) } else { load.name.clone() },
                parse_time: load.parse_time.div_f64(f64::from(copy).sqrt()),
                copies: 1,
                ..load.clone()
            })
        })
    }

    /// With those that join later.
    pub fn all_nodes(&self) -> usize {
        self.nodes + self.faults.iter().filter(|fault| fault.kind == Kind::Join).count()
    }
}

pub fn node_name(node: usize) -> String {
    format!("n{}", node + 1)
}

pub(crate) fn node_named(name: &str) -> Option<usize> {
    name.strip_prefix('n')?.parse::<usize>().ok()?.checked_sub(1)
}
