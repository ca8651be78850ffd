//! A queue's settings, as options.

use quayside_client::v1::{QueueSpec, Webhook};

/// Takes a duration such as `500ms`, `30s` or `2h`.
pub fn milliseconds(text: &str) -> Result<u64, humantime::DurationError> {
    humantime::parse_duration(text).map(|duration| duration.as_millis().try_into().unwrap_or(u64::MAX))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// [default: quorum]
    #[arg(long = "type", value_parser = ["quorum", "classic"])]
    kind: Option<String>,
    /// For a classic queue: delete it after all its nodes were down together
    #[arg(long)]
    transient: bool,
    /// [default: 3, or 1 for a classic queue]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    replicas: Option<u32>,
    /// Delete the queue when its last consumer leaves
    #[arg(long)]
    auto_delete: bool,
    /// Move a message that has waited this long, such as 90s or 2h, to the failed list
    #[arg(long, value_name = "TIME", value_parser = positive_milliseconds)]
    message_ttl: Option<u64>,
    /// Refuse publishes past this many messages
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_messages: Option<u64>,
    /// Refuse publishes past this many bytes
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_bytes: Option<u64>,
    /// [default: 16777216]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_message_bytes: Option<u64>,
    /// Take back a message that is unacknowledged for this long [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = positive_milliseconds)]
    ack_timeout: Option<u64>,
    /// Move a message that has failed this often to the failed list; 0 never does [default: 20]
    #[arg(long, value_name = "N")]
    delivery_limit: Option<u32>,
    /// Wait this long after a first failed delivery, and twice as long each time after
    #[arg(long, value_name = "TIME", value_parser = positive_milliseconds)]
    retry_delay: Option<u64>,
    /// [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = positive_milliseconds)]
    retry_delay_max: Option<u64>,
    /// How long an idempotency key is remembered [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = positive_milliseconds)]
    dedup_window: Option<u64>,
    /// Deliver only to the consumer that came first
    #[arg(long)]
    single_active_consumer: bool,
    /// Overflow past this many ready messages
    #[arg(long, value_name = "N")]
    max_ready: Option<u64>,
    /// Overflow past this many bytes in the ready messages' bodies
    #[arg(long, value_name = "N")]
    max_ready_bytes: Option<u64>,
    /// Refuse the new message, also dead-letter it, or push out the next one [default: reject-publish]
    #[arg(long, value_parser = ["reject-publish", "reject-publish-dlx", "drop-head"])]
    overflow: Option<String>,
    /// Route here what is rejected, expires, overflows or passes the delivery limit; '' is the default exchange
    #[arg(long, value_name = "EXCHANGE")]
    dead_letter_exchange: Option<String>,
    /// [default: the message's own]
    #[arg(long, value_name = "KEY")]
    dead_letter_routing_key: Option<String>,
    /// Discard what passes the message TTL, instead of keeping it in the failed list
    #[arg(long)]
    drop_expired: bool,
    /// Discard what passes the delivery limit, instead of keeping it in the failed list
    #[arg(long)]
    drop_undeliverable: bool,
    /// Delete the queue once it has had no consumer and no get for this long
    #[arg(long, value_name = "TIME", value_parser = positive_milliseconds)]
    expires: Option<u64>,
    /// Count a lower priority as this one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    min_priority: Option<u8>,
    /// Count a higher priority as this one [default: 255]
    #[arg(long, value_name = "N")]
    max_priority: Option<u8>,
    /// POST each message here
    #[arg(long, value_name = "URL")]
    webhook_url: Option<String>,
    /// A file with the secret that signs the POSTs
    #[arg(long, value_name = "FILE", value_parser = |path: &str| std::fs::read_to_string(path))]
    webhook_secret_file: Option<String>,
    /// [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = positive_milliseconds)]
    webhook_timeout: Option<u64>,
    /// [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    webhook_concurrency: Option<u32>,
}

/// The API takes 0 to mean that nothing was said.
fn positive_milliseconds(text: &str) -> Result<u64, String> {
    match milliseconds(text).map_err(|error| error.to_string())? {
        0 => Err("it must be 1ms or more; `queue edit --reset` goes back to the default".into()),
        positive => Ok(positive),
    }
}

impl Settings {
    pub fn into_spec(self, name: String) -> QueueSpec {
        let webhook = Webhook {
            url: self.webhook_url.unwrap_or_default(),
            secret: self.webhook_secret_file.unwrap_or_default().trim().to_owned(),
            timeout_ms: self.webhook_timeout.unwrap_or(0).try_into().unwrap_or(u32::MAX),
            concurrency: self.webhook_concurrency.unwrap_or(0),
        };
        QueueSpec {
            name,
            r#type: self.kind.unwrap_or_default(),
            transient: self.transient,
            replicas: self.replicas.unwrap_or(0),
            auto_delete: self.auto_delete,
            message_ttl_ms: self.message_ttl.unwrap_or(0),
            max_messages: self.max_messages.unwrap_or(0),
            max_bytes: self.max_bytes.unwrap_or(0),
            max_message_bytes: self.max_message_bytes.unwrap_or(0),
            ack_timeout_ms: self.ack_timeout.unwrap_or(0),
            delivery_limit: self.delivery_limit,
            retry_delay_ms: self.retry_delay.unwrap_or(0),
            retry_delay_max_ms: self.retry_delay_max.unwrap_or(0),
            dedup_window_ms: self.dedup_window.unwrap_or(0),
            single_active_consumer: self.single_active_consumer,
            webhook: Some(webhook).filter(|webhook| *webhook != Webhook::default()),
            max_ready: self.max_ready,
            max_ready_bytes: self.max_ready_bytes,
            overflow: self.overflow.unwrap_or_default(),
            dead_letter_exchange: self.dead_letter_exchange,
            dead_letter_routing_key: self.dead_letter_routing_key,
            drop_expired: self.drop_expired,
            drop_undeliverable: self.drop_undeliverable,
            expires_ms: self.expires.unwrap_or(0),
            min_priority: self.min_priority.map_or(0, u32::from),
            max_priority: self.max_priority.map(u32::from),
        }
    }
}
