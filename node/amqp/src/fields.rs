//! AMQP's tables as the rest of Quayside has them.

use std::collections::BTreeMap;

use quayside_core::envelope::{Headers, Traits};
use quayside_protocol::internal::Envelope;
use serde_json::json;

use crate::codec::{Properties, Table, Value};

/// Integers of any width are equal, as in RabbitMQ, and a text never equals a number.
fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Bool(value) => json!(value),
        Value::F32(value) => json!(value),
        Value::F64(value) => json!(value),
        Value::Decimal(places, digits) => json!({"digits": digits, "places": places}),
        Value::Timestamp(seconds) => json!(seconds),
        Value::Text(bytes) | Value::Bytes(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| json!({"hex": format!("{bytes:x}")}), |text| json!(text))
        }
        Value::Array(values) => values.iter().map(to_json).collect(),
        Value::Table(table) => {
            table.0.iter().map(|(name, value)| (name.to_string(), to_json(value))).collect()
        }
        other => json!(other.as_i64()),
    }
}

pub(crate) fn as_headers(table: &Table) -> Headers {
    table.0.iter().map(|(name, value)| (name.to_string(), to_json(value).to_string())).collect()
}

/// Those of a message from the API are empty.
pub(crate) fn properties_of(envelope: &Envelope) -> Properties {
    Properties::decode(envelope.amqp_properties.clone()).unwrap_or_default()
}

pub fn read_traits(envelope: &Envelope) -> Traits {
    let Properties { headers, priority, .. } = properties_of(envelope);
    let mut headers = as_headers(&headers.unwrap_or_default());
    headers.extend(envelope.headers.iter().map(|(name, text)| (name.clone(), json!(text).to_string())));
    Traits { headers, priority }
}

/// A message's headers as the API shows them: texts as they are, and all else as JSON. AMQP's properties are among them.
pub fn text_headers(envelope: Envelope) -> BTreeMap<String, String> {
    if envelope.amqp_properties.is_empty() && envelope.deaths.is_empty() {
        return envelope.headers;
    }
    let it = crate::content::shown(&envelope);
    let named = [
        ("content-type", it.content_type),
        ("content-encoding", it.content_encoding),
        ("correlation-id", it.correlation_id),
        ("reply-to", it.reply_to),
        ("message-id", it.message_id),
        ("type", it.kind),
        ("app-id", it.app_id),
    ];
    let named = named.into_iter().filter_map(|(name, text)| Some((name.into(), Value::Text(text?))));
    let text = |value: &Value| value.as_str().map_or_else(|| to_json(value).to_string(), String::from);
    named
        .chain(it.headers.unwrap_or_default().0)
        .map(|(name, value)| (name.to_string(), text(&value)))
        .collect()
}
