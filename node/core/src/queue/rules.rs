//! A queue's settings, with their defaults.

use quayside_protocol::internal::Cause;
use quayside_protocol::v1::{QueueSpec, Webhook};
use serde::{Deserialize, Serialize};

pub const QUORUM: &str = "quorum";
pub const CLASSIC: &str = "classic";
pub const REPLICAS_MAX: u32 = 9;
pub const MESSAGE_BYTES_MAX: u64 = 524_288_000;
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
        r#type: or(spec.r#type.as_str(), QUORUM).to_owned(),
        replicas: replicas(spec),
        max_message_bytes: max_message_bytes(spec),
        ack_timeout_ms: or(spec.ack_timeout_ms, 30 * MINUTE_MS),
        delivery_limit: spec.delivery_limit.or(Some(20)),
        retry_delay_ms,
        retry_delay_max_ms: or(spec.retry_delay_max_ms, retry_delay_ms.max(5 * MINUTE_MS)),
        dedup_window_ms: or(spec.dedup_window_ms, 5 * MINUTE_MS),
        overflow: or(spec.overflow.as_str(), "reject-publish").to_owned(),
        max_priority: spec.max_priority.or(Some(255)),
        webhook,
        ..spec.clone()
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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Overflow {
    RejectPublish,
    RejectPublishDlx,
    DropHead,
}

/// `None` if the name is unknown.
pub fn overflow(spec: &QueueSpec) -> Option<Overflow> {
    match spec.overflow.as_str() {
        "" | "reject-publish" => Some(Overflow::RejectPublish),
        "reject-publish-dlx" => Some(Overflow::RejectPublishDlx),
        "drop-head" => Some(Overflow::DropHead),
        _ => None,
    }
}

/// A command is refused whole, so a publisher that wants such a queue filled to its limit gives each message one.
pub fn may_refuse(spec: &QueueSpec) -> bool {
    let overflows =
        spec.max_ready.or(spec.max_ready_bytes).is_some() && overflow(spec) != Some(Overflow::DropHead);
    overflows || spec.max_messages > 0 || spec.max_bytes > 0
}

/// As AMQP clients know it from `x-death`.
pub fn cause_name(cause: Cause) -> &'static str {
    match cause {
        Cause::None | Cause::Rejected => "rejected",
        Cause::Expired => "expired",
        Cause::Maxlen => "maxlen",
        Cause::DeliveryLimit => "delivery_limit",
    }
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
    pub max_ready: Option<u64>,
    pub max_ready_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letters: bool,
    pub drop_expired: bool,
    pub drop_undeliverable: bool,
    pub expires_ms: u64,
    min_priority: u32,
    max_priority: u32,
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
            max_ready: spec.max_ready,
            max_ready_bytes: spec.max_ready_bytes,
            overflow: overflow(&spec).unwrap_or(Overflow::RejectPublish),
            dead_letters: spec.dead_letter_exchange.is_some(),
            drop_expired: spec.drop_expired,
            drop_undeliverable: spec.drop_undeliverable,
            expires_ms: spec.expires_ms,
            min_priority: spec.min_priority,
            max_priority: spec.max_priority.unwrap_or(255),
            retry_delay_ms: spec.retry_delay_ms,
            retry_delay_max_ms: spec.retry_delay_max_ms,
        }
    }

    pub fn priority(&self, asked: u32) -> u8 {
        asked.max(self.min_priority).min(self.max_priority).min(255) as u8
    }

    /// Whether this many ready messages, with bodies of this many bytes, are too many.
    pub fn overflows(&self, count: u64, bytes: u64) -> bool {
        self.max_ready.is_some_and(|max| count > max) || self.max_ready_bytes.is_some_and(|max| bytes > max)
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
