//! A queue's settings, as callers give and see them.

use std::collections::BTreeMap;

use quayside_core::queue::rules::{self, CLASSIC, MESSAGE_BYTES_MAX, QUORUM, REPLICAS_MAX};
use quayside_protocol::v1::{QueueSpec, Webhook};
use serde_json::{Value, json};

use super::messages::PRIORITY_MAX;
use crate::config::check_name;
use crate::poster;

const CONCURRENCY_MAX: u32 = 256;
/// That of an AMQP short string.
const ROUTE_BYTES_MAX: usize = 255;
const WEBHOOK_TEXT_BYTES_MAX: usize = 4096;

pub fn check(kind: &str, spec: &QueueSpec) -> Result<(), String> {
    check_name(kind, &spec.name)?;
    check_settings(&rules::with_defaults(spec))
        .map_err(|problem| format!("{kind} {:?}: {problem}", spec.name))
}

fn check_settings(spec: &QueueSpec) -> Result<(), String> {
    let require = |holds: bool, problem: String| if holds { Ok(()) } else { Err(problem) };
    require(
        [QUORUM, CLASSIC].contains(&spec.r#type.as_str()),
        format!("type must be {QUORUM} or {CLASSIC}"),
    )?;
    require(!spec.transient || spec.r#type == CLASSIC, format!("only a {CLASSIC} queue can be transient"))?;
    require(spec.replicas <= REPLICAS_MAX, format!("replicas may be at most {REPLICAS_MAX}"))?;
    require(
        spec.max_message_bytes <= MESSAGE_BYTES_MAX,
        format!("max_message_bytes may be at most {MESSAGE_BYTES_MAX}"),
    )?;
    require(
        rules::overflow(spec).is_some(),
        "overflow must be reject-publish, reject-publish-dlx or drop-head".into(),
    )?;
    require(spec.max_priority <= Some(PRIORITY_MAX), format!("max_priority may be at most {PRIORITY_MAX}"))?;
    require(
        Some(spec.min_priority) <= spec.max_priority,
        format!(
            "min_priority may be at most max_priority, which is {}",
            spec.max_priority.unwrap_or_default()
        ),
    )?;
    require(
        spec.dead_letter_exchange.is_some() || spec.dead_letter_routing_key.is_none(),
        "dead_letter_routing_key needs dead_letter_exchange, which is \"\" for the default exchange".into(),
    )?;
    require(
        spec.dead_letter_exchange().len().max(spec.dead_letter_routing_key().len()) <= ROUTE_BYTES_MAX,
        format!("dead_letter_exchange and dead_letter_routing_key may each have {ROUTE_BYTES_MAX} bytes"),
    )?;
    let Some(Webhook { url, secret, timeout_ms, concurrency }) = &spec.webhook else { return Ok(()) };
    require(
        url.len().max(secret.len()) <= WEBHOOK_TEXT_BYTES_MAX,
        "webhook.url or webhook.secret is too long".into(),
    )?;
    poster::origin(url)?;
    poster::signing_key(secret)?;
    require(
        *concurrency <= CONCURRENCY_MAX,
        format!("webhook.concurrency may be at most {CONCURRENCY_MAX}"),
    )?;
    require(
        u64::from(*timeout_ms) < spec.ack_timeout_ms,
        "webhook.timeout_ms must be below ack_timeout_ms".into(),
    )?;
    require(
        !spec.auto_delete,
        "a queue with a webhook cannot have auto_delete, as a webhook moves between nodes".into(),
    )
}

/// With no secret in it.
pub fn shown(spec: &QueueSpec) -> QueueSpec {
    let hide = |webhook: Webhook| Webhook {
        url: poster::origin(&webhook.url).unwrap_or_default(),
        secret: String::new(),
        ..webhook
    };
    QueueSpec { webhook: spec.webhook.clone().map(hide), ..spec.clone() }
}

/// The fields of a message that are not as in `default`.
pub fn differing(prefix: &str, value: Value, default: Value) -> Vec<(String, Value)> {
    let Value::Object(fields) = value else { return Vec::new() };
    let set = fields.into_iter().filter(|(key, value)| *value != default[key]);
    set.map(|(key, value)| (format!("{prefix}{key}"), value)).collect()
}

/// The settings that are set, under dotted keys.
fn set_values(spec: &QueueSpec) -> BTreeMap<String, Value> {
    let of_webhook = differing("webhook.", json!(spec.webhook), json!(Webhook::default()));
    let own = differing("", json!(spec), json!(QueueSpec::default()));
    own.into_iter().chain(of_webhook).filter(|(key, _)| key != "name" && key != "webhook").collect()
}

/// For people: those that are set, with no secret among them.
pub fn settings(spec: &QueueSpec) -> BTreeMap<String, String> {
    // An empty text keeps its quotes, or it would not be seen.
    let text = |value: Value| {
        value.as_str().filter(|it| !it.is_empty()).map_or_else(|| value.to_string(), String::from)
    };
    set_values(&shown(spec)).into_iter().map(|(key, value)| (key, text(value))).collect()
}

/// `spec` with the settings in `reset` at their defaults, and then those that `patch` sets.
pub fn patched(spec: &QueueSpec, patch: &QueueSpec, reset: &[String]) -> Result<QueueSpec, String> {
    if !patch.name.is_empty() && patch.name != spec.name {
        return Err("a queue cannot be renamed; duplicate it".into());
    }
    let (mut values, known) =
        (set_values(spec), json!(QueueSpec { webhook: Some(Webhook::default()), ..QueueSpec::default() }));
    for key in reset {
        if key == "name" || known.pointer(&format!("/{}", key.replace('.', "/"))).is_none() {
            return Err(format!("there is no setting {key:?}"));
        }
        values.retain(|set, _| set != key && !set.starts_with(&format!("{key}.")));
    }
    let mut whole = json!({"name": spec.name});
    for (key, value) in values.into_iter().chain(set_values(patch)) {
        *key.split('.').fold(&mut whole, |place, part| &mut place[part]) = value;
    }
    serde_json::from_value(whole).map_err(|error| error.to_string())
}
