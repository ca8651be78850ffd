//! A stored message as a client sees it. Most go out as they came in, with nothing decoded.

use bytes::Bytes;
use quayside_core::catalog;
use quayside_core::envelope::{self, Plain};
use quayside_core::queue::rules::{self, CLASSIC};
use quayside_protocol::internal::{Death, Envelope, Parcel, QueueRecord};

use crate::codec::{Properties, Table, Text, Value};
use crate::fields::properties_of;

const PERSISTENT: u8 = 2;

pub(crate) struct Heading {
    pub exchange: Text,
    pub routing_key: Text,
    pub properties: Bytes,
}

fn death_entry(death: &Death, expiration: Option<&Bytes>) -> Value {
    let mut entry = Table::default();
    entry.set("count", death.count as i64);
    entry.set("reason", rules::cause_name(death.cause()));
    entry.set("queue", death.queue.as_str());
    entry.set("time", Value::Timestamp(death.time_ms / 1000));
    entry.set("exchange", death.exchange.as_str());
    entry.set(
        "routing-keys",
        Value::Array(death.routing_keys.iter().map(|key| key.as_str().into()).collect()),
    );
    if let Some(expiration) = expiration.filter(|_| death.is_first) {
        entry.set("original-expiration", Value::Text(expiration.clone()));
    }
    entry.into()
}

/// With the API's headers, and the record of its deaths.
pub(crate) fn shown(envelope: &Envelope) -> Properties {
    let mut properties = properties_of(envelope);
    for (name, text) in &envelope.headers {
        properties.headers.get_or_insert_default().set(name.as_str(), text.as_str());
    }
    let first = envelope.deaths.iter().find(|death| death.is_first);
    if let Some((first, last)) = first.zip(envelope.deaths.first()) {
        let (expiration, headers) =
            (properties.expiration.take(), properties.headers.get_or_insert_default());
        let entries = envelope.deaths.iter().map(|death| death_entry(death, expiration.as_ref()));
        headers.set("x-death", Value::Array(entries.collect()));
        for (which, death) in [("first", first), ("last", last)] {
            headers.set(format!("x-{which}-death-reason"), rules::cause_name(death.cause()));
            headers.set(format!("x-{which}-death-queue"), death.queue.as_str());
            headers.set(format!("x-{which}-death-exchange"), death.exchange.as_str());
        }
    }
    properties
}

pub(crate) fn heading(stored: &Bytes, parcel: &Parcel, queue: &QueueRecord) -> Heading {
    let is_counted =
        parcel.earlier_deliveries > 0 && queue.spec.as_ref().is_some_and(|spec| spec.r#type != CLASSIC);
    if let Some(Plain { exchange, routing_key, amqp_properties }) =
        Plain::open(stored).filter(|_| !is_counted)
    {
        let text = |text: &str| Text::try_from(stored.slice_ref(text.as_bytes())).expect("it is a text");
        let properties = stored.slice_ref(amqp_properties);
        return Heading { exchange: text(exchange), routing_key: text(routing_key), properties };
    }
    let envelope = envelope::open(stored);
    let mut properties = shown(&envelope);
    if envelope.amqp_properties.is_empty() {
        let kind = envelope.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        properties.content_type = kind.map(|(_, kind)| kind.clone().into());
        properties.delivery_mode = Some(PERSISTENT);
        properties.priority = Some(parcel.priority as u8).filter(|&priority| priority > 0);
    }
    if is_counted {
        properties
            .headers
            .get_or_insert_default()
            .set("x-delivery-count", i64::from(parcel.earlier_deliveries));
    }
    let routing_key = envelope.routing_keys.first().map_or(catalog::name(queue), String::as_str).into();
    Heading { exchange: envelope.exchange.into(), routing_key, properties: properties.encode() }
}
