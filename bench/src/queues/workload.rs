//! What is measured, and by how much Quayside means to lead.

use clap::ValueEnum;

use super::broker::Broker;

/// How many deliveries a consumer may hold unacknowledged.
pub const PREFETCH: u16 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Workload {
    /// 100 B, with 1,000 unconfirmed
    #[value(name = "100b")]
    Small,
    /// 1 KiB, with 1,000 unconfirmed
    #[value(name = "1k")]
    Medium,
    /// 64 KiB, with 100 unconfirmed
    #[value(name = "64k")]
    Large,
    /// 1 KiB, one message at a time
    Single,
    /// 1 KiB, 5,000 times a second
    Steady,
    /// As 1k, through a node that is not the leader. Not for NATS
    Follower,
    /// 100 queues, each with a publisher and a consumer on connections of their own. Not for NATS
    Many,
    /// A backlog from disk, after a restart. Not for NATS
    Drain,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub body_bytes: usize,
    /// How many messages each publisher may leave unconfirmed.
    pub window: usize,
    pub queues: usize,
    /// Without this, a publisher sends whenever its window has room.
    pub per_second: Option<u32>,
    pub through_follower: bool,
}

/// The figure by which a workload is judged.
#[derive(Clone, Copy, PartialEq)]
pub enum Metric {
    Rate,
    ConfirmP50,
    EndToEndP99,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Metric::Rate => "msg/s",
            Metric::ConfirmP50 => "confirm p50",
            Metric::EndToEndP99 => "end-to-end p99",
        }
    }
}

impl Workload {
    pub fn label(self) -> &'static str {
        match self {
            Workload::Small => "100 B",
            Workload::Medium => "1 KiB",
            Workload::Large => "64 KiB",
            Workload::Single => "one message at a time",
            Workload::Steady => "a steady 5,000 msg/s",
            Workload::Follower => "1 KiB, not through the leader",
            Workload::Many => "1 KiB, 100 queues, 200 connections",
            Workload::Drain => "1 KiB, a backlog from disk",
        }
    }

    pub fn shape(self) -> Shape {
        let usual =
            Shape { body_bytes: 1024, window: 1000, queues: 1, per_second: None, through_follower: false };
        match self {
            Workload::Small => Shape { body_bytes: 100, ..usual },
            Workload::Medium | Workload::Drain => usual,
            Workload::Large => Shape { body_bytes: 64 << 10, window: 100, ..usual },
            Workload::Single => Shape { window: 1, ..usual },
            Workload::Steady => Shape { per_second: Some(5000), ..usual },
            Workload::Follower => Shape { through_follower: true, ..usual },
            Workload::Many => Shape { queues: 100, window: 100, ..usual },
        }
    }

    pub fn metric(self) -> Metric {
        match self {
            Workload::Single => Metric::ConfirmP50,
            Workload::Steady => Metric::EndToEndP99,
            _ => Metric::Rate,
        }
    }

    pub fn is_for(self, broker: Broker) -> bool {
        broker != Broker::Nats || !matches!(self, Workload::Follower | Workload::Many | Workload::Drain)
    }

    /// Quayside's figure over the peer's: the least for a rate, and the most for a time.
    pub fn goal(self, peer: Broker) -> Option<f64> {
        let (rabbitmq, nats) = match self {
            Workload::Small => (15.0, Some(4.0)),
            Workload::Medium => (7.0, Some(2.0)),
            Workload::Large => (1.0, Some(1.5)),
            Workload::Single => (0.6, None),
            Workload::Steady => (0.5, None),
            Workload::Follower | Workload::Many | Workload::Drain => (7.0, None),
        };
        match peer {
            Broker::Rabbitmq => Some(rabbitmq),
            Broker::Nats => nats,
            Broker::Quayside | Broker::QuaysideGrpc => None,
        }
    }
}
