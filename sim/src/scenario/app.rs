//! An application: a queue with any settings, and clients that use all its features.

use std::time::Duration;

use anyhow::{Result, ensure};
use quayside_core::queue::rules::{self, CLASSIC, QUORUM};
use quayside_protocol::v1::{QueueSpec, Webhook};
use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::generate::pick;
use super::read::within;
use crate::Rng;

pub(super) const OVERFLOWS: [&str; 3] = ["reject-publish", "reject-publish-dlx", "drop-head"];
/// No queue has this name, so an app's dead letters end in its failed list.
const NOWHERE: &str = "nowhere";

/// What an operator does to a queue while it is in use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    Browse,
    Replay,
    Discard,
    Purge,
    Edit,
    Delete,
    Touch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppLoad {
    pub publishers: usize,
    pub consumers: usize,
    pub getters: usize,
    /// Messages a second, from all publishers together.
    pub rate: f64,
    pub burst: u64,
    pub message_bytes: usize,
    pub prefetch: u32,
    pub priorities: u32,
    /// The longest that a publisher or a nack delays a message.
    #[serde(with = "humantime_serde")]
    pub delay: Duration,
    pub key_percent: u32,
    /// Of requests, whose messages have a TTL of their own.
    pub ttl_percent: u32,
    /// Of consumers.
    pub exclusive_percent: u32,
    /// Of messages, which kill each consumer that gets them.
    pub poison_percent: u32,
    /// Of deliveries. A webhook's endpoint fails and stalls as often as consumers nack and stall.
    pub nack_percent: u32,
    pub stall_percent: u32,
    pub reject_percent: u32,
    pub leave_percent: u32,
    pub chores: Vec<Chore>,
    pub queue: QueueSpec,
}

impl Default for AppLoad {
    fn default() -> AppLoad {
        AppLoad {
            publishers: 1,
            consumers: 1,
            getters: 0,
            rate: 20.0,
            burst: 1,
            message_bytes: 100,
            prefetch: 100,
            priorities: 1,
            delay: Duration::ZERO,
            key_percent: 0,
            ttl_percent: 0,
            exclusive_percent: 0,
            poison_percent: 0,
            nack_percent: 0,
            stall_percent: 0,
            reject_percent: 0,
            leave_percent: 0,
            chores: Vec::new(),
            queue: QueueSpec::default(),
        }
    }
}

/// Draws anew the settings that may change under load. Timers stay short enough for a run to finish.
pub(crate) fn edit(spec: &mut QueueSpec, rng: &mut Rng) {
    spec.message_ttl_ms = pick(rng, &[0, 0, 0, 0, 1, 300, 300, 3000, 3000]);
    spec.max_messages = pick(rng, &[0, 0, 0, 8, 50]);
    spec.max_bytes = pick(rng, &[0, 0, 0, 1500]);
    spec.ack_timeout_ms = pick(rng, &[700, 2000, 8000]);
    spec.delivery_limit = Some(pick(rng, &[1, 2, 5]));
    spec.retry_delay_ms = pick(rng, &[0, 30, 400]);
    spec.retry_delay_max_ms = pick(rng, &[500, 2000]);
    spec.dedup_window_ms = pick(rng, &[0, 0, 1500]);
    spec.single_active_consumer = rng.random_ratio(1, 4);
    spec.max_ready = pick(rng, &[None, None, None, None, Some(0), Some(3), Some(3), Some(20)]);
    spec.max_ready_bytes = pick(rng, &[None, None, None, Some(900)]);
    spec.overflow = pick(rng, &OVERFLOWS).into();
    spec.dead_letter_exchange = rng.random_ratio(1, 4).then(String::new);
    spec.dead_letter_routing_key = spec.dead_letter_exchange.as_ref().map(|_| NOWHERE.into());
    (spec.drop_expired, spec.drop_undeliverable) = (rng.random(), rng.random_ratio(1, 3));
    (spec.min_priority, spec.max_priority) = pick(rng, &[(0, None), (0, None), (0, Some(1)), (1, Some(100))]);
    if let Some(webhook) = &mut spec.webhook {
        (webhook.concurrency, webhook.timeout_ms) = (pick(rng, &[1, 4]), pick(rng, &[300, 1500]));
    }
}

impl AppLoad {
    pub(super) fn draw(rng: &mut Rng) -> AppLoad {
        let (classic, hooked) = (rng.random_ratio(1, 3), rng.random_ratio(1, 4));
        let mut queue = QueueSpec {
            name: "app".into(),
            r#type: if classic { CLASSIC } else { QUORUM }.into(),
            replicas: if classic { pick(rng, &[1, 1, 2, 3]) } else { pick(rng, &[3, 3, 5]) },
            transient: classic && rng.random_ratio(2, 3),
            auto_delete: rng.random_ratio(1, 8),
            expires_ms: pick(rng, &[0, 0, 0, 0, 0, 0, 400, 2500]),
            webhook: hooked.then(|| Webhook { url: "http://endpoint/app".into(), ..Webhook::default() }),
            ..QueueSpec::default()
        };
        edit(&mut queue, rng);
        let consumers = if hooked { pick(rng, &[0, 0, 1]) } else { rng.random_range(0..=3) };
        let chores = [
            Chore::Browse,
            Chore::Replay,
            Chore::Discard,
            Chore::Purge,
            Chore::Edit,
            Chore::Delete,
            Chore::Touch,
        ];
        // Large messages are few, and may time out on their way.
        let message_bytes = pick(rng, &[0, 40, 400, 1500]);
        AppLoad {
            publishers: rng.random_range(1..=3),
            consumers,
            getters: if consumers == 0 && !hooked { 2 } else { pick(rng, &[0, 1]) },
            rate: if message_bytes > 1000 { 4.0 } else { pick(rng, &[1.0, 6.0, 15.0]) },
            burst: pick(rng, &[1, 3, 12]),
            message_bytes,
            prefetch: pick(rng, &[1, 5, 100]),
            priorities: pick(rng, &[1, 3, 256]),
            delay: Duration::from_millis(pick(rng, &[0, 200, 4000])),
            key_percent: pick(rng, &[0, 30]),
            ttl_percent: pick(rng, &[0, 0, 30]),
            exclusive_percent: pick(rng, &[0, 0, 0, 40]),
            poison_percent: pick(rng, &[0, 0, 4]),
            nack_percent: pick(rng, &[0, 10, 40]),
            stall_percent: pick(rng, &[0, 0, 5]),
            reject_percent: pick(rng, &[0, 5]),
            leave_percent: pick(rng, &[0, 0, 5]),
            chores: chores.into_iter().filter(|_| rng.random()).collect(),
            queue,
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let queue = &self.queue;
        within("replicas", queue.replicas, 0..=9)?;
        within("publishers", self.publishers, 1..=1000)?;
        within("consumers", self.consumers, 0..=1000)?;
        within("getters", self.getters, 0..=1000)?;
        within("rate", self.rate, 0.001..=1000.0)?;
        within("burst", self.burst, 1..=10_000)?;
        within("message_bytes", self.message_bytes, 0..=16 << 20)?;
        within("prefetch", self.prefetch, 1..=1_000_000)?;
        within("priorities", self.priorities, 1..=256)?;
        within("delay", self.delay, Duration::ZERO..=Duration::from_secs(60))?;
        within("key_percent", self.key_percent, 0..=100)?;
        within("ttl_percent", self.ttl_percent, 0..=100)?;
        within("exclusive_percent", self.exclusive_percent, 0..=100)?;
        within("poison_percent", self.poison_percent, 0..=100)?;
        within("nack_percent", self.nack_percent, 0..=100)?;
        within("stall_percent", self.stall_percent, 0..=100)?;
        within("reject_percent", self.reject_percent, 0..=100)?;
        within("leave_percent", self.leave_percent, 0..=100)?;
        ensure!(
            ["", QUORUM, CLASSIC].contains(&&*queue.r#type),
            "`type` must be \"{QUORUM}\" or \"{CLASSIC}\""
        );
        ensure!(!queue.transient || queue.r#type == CLASSIC, "`transient` needs `type = \"{CLASSIC}\"`");
        ensure!(
            self.consumers + self.getters > 0 || queue.webhook.is_some(),
            "it needs a consumer, a getter or a webhook"
        );
        ensure!(rules::overflow(queue).is_some(), "`overflow` must be one of {OVERFLOWS:?}");
        ensure!(
            queue.dead_letter_exchange.is_none() || queue.dead_letter_routing_key() == NOWHERE,
            "`dead_letter_exchange` needs `dead_letter_routing_key = \"{NOWHERE}\"`; `[amqp]` has letters that arrive"
        );
        within("expires_ms", queue.expires_ms, 0..=60_000)?;
        let times_out = (1..=60_000).contains(&queue.ack_timeout_ms);
        ensure!(
            self.stall_percent == 0 || times_out,
            "`stall_percent` needs an `ack_timeout_ms` of up to 60000"
        );
        ensure!(
            self.poison_percent == 0 || queue.delivery_limit != Some(0),
            "`poison_percent` needs a delivery limit"
        );
        Ok(())
    }
}
