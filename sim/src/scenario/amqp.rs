//! AMQP clients on a fixed set of exchanges and queues, which `workload/amqp/topology.rs` describes.

use anyhow::{Result, ensure};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::app::OVERFLOWS;
use super::generate::pick;
use super::read::within;
use crate::Rng;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AmqpLoad {
    pub publishers: usize,
    /// At least one for each queue that is consumed.
    pub consumers: usize,
    /// Each has an exclusive queue.
    pub listeners: usize,
    /// Messages a second, from all publishers together.
    pub rate: f64,
    pub burst: u64,
    pub message_bytes: usize,
    pub prefetch: u16,
    /// Of publishers' channels. The others use confirms.
    pub transaction_percent: u32,
    /// Of consumers' channels. The others consume.
    pub get_percent: u32,
    pub ttl_percent: u32,
    pub nack_percent: u32,
    pub reject_percent: u32,
    /// Of turns, in which a client cancels, closes its channel or its connection, or just goes.
    pub leave_percent: u32,
    /// Of the queues that have a limit.
    pub max_length: u32,
    pub overflow: String,
}

impl Default for AmqpLoad {
    fn default() -> AmqpLoad {
        AmqpLoad {
            publishers: 1,
            consumers: 3,
            listeners: 1,
            rate: 20.0,
            burst: 1,
            message_bytes: 100,
            prefetch: 100,
            transaction_percent: 0,
            get_percent: 0,
            ttl_percent: 0,
            nack_percent: 0,
            reject_percent: 0,
            leave_percent: 0,
            max_length: 1000,
            overflow: OVERFLOWS[0].into(),
        }
    }
}

impl AmqpLoad {
    /// The names of its durable queues.
    pub(crate) const QUEUES: [&str; 4] = ["work", "audit", "parked", "retry"];

    pub(super) fn draw(rng: &mut Rng) -> AmqpLoad {
        AmqpLoad {
            publishers: rng.random_range(1..=2),
            consumers: pick(rng, &[3, 3, 4, 5]),
            listeners: rng.random_range(0..=2),
            rate: pick(rng, &[1.0, 3.0, 6.0]),
            burst: pick(rng, &[1, 3, 10]),
            message_bytes: pick(rng, &[0, 40, 300]),
            prefetch: pick(rng, &[1, 4, 100]),
            transaction_percent: pick(rng, &[0, 40]),
            get_percent: pick(rng, &[0, 0, 30]),
            ttl_percent: pick(rng, &[0, 20]),
            nack_percent: pick(rng, &[0, 10, 30]),
            reject_percent: pick(rng, &[0, 10, 30]),
            leave_percent: pick(rng, &[0, 2, 8]),
            max_length: pick(rng, &[2, 6, 1000]),
            overflow: pick(rng, &OVERFLOWS).into(),
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        within("publishers", self.publishers, 1..=1000)?;
        within("consumers", self.consumers, 3..=1000)?;
        within("listeners", self.listeners, 0..=1000)?;
        within("rate", self.rate, 0.001..=1000.0)?;
        within("burst", self.burst, 1..=1000)?;
        within("message_bytes", self.message_bytes, 0..=1 << 20)?;
        within("prefetch", self.prefetch, 1..=u16::MAX)?;
        within("transaction_percent", self.transaction_percent, 0..=100)?;
        within("get_percent", self.get_percent, 0..=100)?;
        within("ttl_percent", self.ttl_percent, 0..=100)?;
        within("nack_percent", self.nack_percent, 0..=100)?;
        within("reject_percent", self.reject_percent, 0..=100)?;
        within("leave_percent", self.leave_percent, 0..=100)?;
        within("max_length", self.max_length, 1..=1_000_000)?;
        ensure!(OVERFLOWS.contains(&&*self.overflow), "`overflow` must be one of {OVERFLOWS:?}");
        Ok(())
    }
}
