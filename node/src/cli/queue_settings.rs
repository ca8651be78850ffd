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
            ..QueueSpec::default()
        }
    }
}
