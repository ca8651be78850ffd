//! A queue's settings, with their defaults.

use quayside_protocol::v1::{QueueSpec, Webhook};
use serde::{Deserialize, Serialize};

pub const QUORUM: &str = "quorum";
pub const CLASSIC: &str = "classic";
const MINUTE_MS: u64 = 60_000;

fn or<T: Default + PartialEq>(set: T, default: T) -> T {
    if set == T::default() { default } else { set }
}

pub fn with_defaults(spec: &QueueSpec) -> QueueSpec {
    let webhook = spec.webhook.clone().map(|webhook| Webhook {
        timeout_ms: or(webhook.timeout_ms, 10_000),
        concurrency: or(webhook.concurrency, 4),
        ..webhook
    });
    let retry_delay_ms = or(spec.retry_delay_ms, if webhook.is_some() { 1000 } else { 0 });
    QueueSpec {
        name: spec.name.clone(),
        r#type: or(spec.r#type.as_str(), QUORUM).to_owned(),
        replicas: replicas(spec),
        max_message_bytes: max_message_bytes(spec),
        ack_timeout_ms: or(spec.ack_timeout_ms, 30 * MINUTE_MS),
        delivery_limit: spec.delivery_limit.or(Some(20)),
        retry_delay_ms,
        retry_delay_max_ms: or(spec.retry_delay_max_ms, retry_delay_ms.max(5 * MINUTE_MS)),
        dedup_window_ms: or(spec.dedup_window_ms, 5 * MINUTE_MS),
        webhook,
        ..*spec
    }
}

/// With its defaults fixed, and without the webhook's secrets.
pub(crate) fn for_the_log(spec: &QueueSpec) -> QueueSpec {
    QueueSpec { webhook: None, ..with_defaults(spec) }
}

pub fn replicas(spec: &QueueSpec) -> u32 {
    or(spec.replicas, if spec.r#type == CLASSIC { 1 } else { 3 })
}

pub fn max_message_bytes(spec: &QueueSpec) -> u64 {
    or(spec.max_message_bytes, 16 << 20)
}

/// Those that applying goes by. A limit of 0 is none.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Rules {
    pub revision: u64,
    pub transient: bool,
    pub auto_delete: bool,
    pub single_active_consumer: bool,
    pub message_ttl_ms: u64,
    pub max_messages: u64,
    pub max_bytes: u64,
    pub ack_timeout_ms: u64,
    pub delivery_limit: u32,
    pub dedup_window_ms: u64,
    retry_delay_ms: u64,
    retry_delay_max_ms: u64,
}

impl Default for Rules {
    fn default() -> Rules {
        Rules::new(0, &QueueSpec::default())
    }
}

impl Rules {
    pub fn new(revision: u64, spec: &QueueSpec) -> Rules {
        let spec = with_defaults(spec);
        Rules {
            revision,
            transient: spec.transient,
            auto_delete: spec.auto_delete,
            single_active_consumer: spec.single_active_consumer,
            message_ttl_ms: spec.message_ttl_ms,
            max_messages: spec.max_messages,
            max_bytes: spec.max_bytes,
            ack_timeout_ms: spec.ack_timeout_ms,
            delivery_limit: spec.delivery_limit.unwrap_or(0),
            dedup_window_ms: spec.dedup_window_ms,
            retry_delay_ms: spec.retry_delay_ms,
            retry_delay_max_ms: spec.retry_delay_max_ms,
        }
    }

    /// After this many failed deliveries.
    pub fn backoff_ms(&self, failures: u32) -> u64 {
        self.retry_delay_ms
            .saturating_mul(2u64.saturating_pow(failures.saturating_sub(1)))
            .min(self.retry_delay_max_ms)
    }
}

/// Rounds a moment up by a small share of the wait that goes with it, so that neighbours can share one record.
pub(super) fn coarsen(moment_ms: u64, wait_ms: u64) -> u64 {
    let step_ms = (wait_ms / 128).clamp(1, 1024).next_power_of_two();
    moment_ms.checked_next_multiple_of(step_ms).unwrap_or(u64::MAX)
}
