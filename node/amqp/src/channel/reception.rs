//! A published message on its way in: a method, a header and the pieces of its body.

use std::sync::Arc;

use bytes::Bytes;
use quayside_core::envelope::{self, Plain};
use quayside_core::packing::Message;
use quayside_core::queue::rules::MESSAGE_BYTES_MAX;
use quayside_protocol::internal::Envelope;

use super::queues::REPLY_TO;
use crate::arguments::TTL_MAX_MS;
use crate::codec::{Glance, Properties, Table, Text, Value};
use crate::exception::{Code, Outcome};
use crate::fields::as_headers;
use crate::port::Port;
use crate::routes::Route;

/// Room for the largest message, and small ones beside it.
const UNFINISHED_BYTES_MAX: usize = MESSAGE_BYTES_MAX as usize + (64 << 20);

/// What the messages of one command must share.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Terms {
    pub priority: u8,
    pub ttl_ms: Option<u64>,
}

pub(super) struct Received {
    pub message: Message,
    pub route: Arc<Route>,
    pub terms: Terms,
    pub mandatory: bool,
}

#[derive(Default)]
pub(super) enum Reception {
    #[default]
    Idle,
    Announced {
        exchange: Text,
        routing_key: Text,
        mandatory: bool,
    },
    /// A body of one piece is never copied into `pieces`.
    Arriving {
        received: Received,
        pieces: Vec<u8>,
        missing: usize,
    },
}

pub(super) fn hold_unfinished(bytes: usize, port: &mut Port) -> Outcome {
    Code::PreconditionFailed.unless(port.unfinished_bytes + bytes <= UNFINISHED_BYTES_MAX, || {
        format!(
            "a connection may have {} MiB in open transactions and unfinished messages",
            UNFINISHED_BYTES_MAX >> 20
        )
    })?;
    port.unfinished_bytes += bytes;
    Ok(())
}

fn read_expiration(text: &[u8]) -> Outcome<u64> {
    let ttl_ms =
        str::from_utf8(text).ok().and_then(|text| text.parse().ok()).filter(|&ttl_ms| ttl_ms <= TTL_MAX_MS);
    ttl_ms.ok_or_else(|| {
        Code::PreconditionFailed.because(format!("invalid expiration '{}'", text.escape_ascii()))
    })
}

/// For the rare message whose properties must change. Returns its envelope, and the keys that it does not show.
fn rewrite(mut envelope: Envelope, reply_queue: Option<&str>) -> Outcome<(Envelope, Vec<String>)> {
    let keys_in =
        |value: Option<Value>, name| match value {
            None => Ok(Vec::new()),
            Some(Value::Array(keys)) => Ok(keys
                .iter()
                .filter_map(Value::as_str)
                .filter(|key| key.len() <= 255)
                .map(String::from)
                .collect()),
            Some(_) => Err(Code::PreconditionFailed
                .because(format!("invalid message: the header {name} must be an array"))),
        };
    let mut properties = Properties::decode(envelope.amqp_properties)?;
    let headers = &mut properties.headers;
    envelope.routing_keys.extend(keys_in(headers.as_ref().and_then(|it| it.get("CC")).cloned(), "CC")?);
    let hidden = keys_in(headers.as_mut().and_then(|it| it.remove("BCC")), "BCC")?;
    if properties.reply_to.as_deref() == Some(REPLY_TO.as_bytes()) {
        let missing = || Code::PreconditionFailed.because("fast reply consumer does not exist");
        properties.reply_to = Some(reply_queue.ok_or_else(missing)?.to_owned().into());
    }
    Ok((Envelope { amqp_properties: properties.encode(), ..envelope }, hidden))
}

impl Reception {
    pub fn expect_method(&self) -> Outcome {
        Code::UnexpectedFrame
            .unless(matches!(self, Reception::Idle), || "expected content, got a method".into())
    }

    pub fn begin(&mut self, exchange: Text, routing_key: Text, mandatory: bool) {
        *self = Reception::Announced { exchange, routing_key, mandatory };
    }

    pub fn header(
        &mut self,
        body_size: u64,
        raw: Bytes,
        reply_queue: Option<&str>,
        port: &mut Port,
    ) -> Outcome {
        let Reception::Announced { exchange, routing_key, mandatory } = self else {
            return Err(Code::UnexpectedFrame.because("a content header must follow basic.publish"));
        };
        let glance = Glance::of(&raw)?;
        Code::PreconditionFailed
            .unless(glance.user_id.is_none_or(|user| user == port.login.user.as_bytes()), || {
                format!("the user_id property differs from the user that logged in, '{}'", port.login.user)
            })?;
        let ttl_ms = glance.expiration.map(read_expiration).transpose()?;
        let headers = || {
            let entries = glance.headers.map(|entries| raw.slice_ref(entries)).unwrap_or_default();
            as_headers(&Table::decode(entries).unwrap_or_default())
        };
        let (catalog, env) = (&port.view.catalog, &port.login.env);
        let (properties, route) = if glance.has_cc_or_bcc || glance.reply_to == Some(REPLY_TO.as_bytes()) {
            let (exchange, routing_keys) = (exchange.to_string(), vec![routing_key.to_string()]);
            let envelope =
                Envelope { exchange, routing_keys, amqp_properties: raw.clone(), ..Envelope::default() };
            let (envelope, hidden) = rewrite(envelope, reply_queue)?;
            let keys: Vec<_> = envelope.routing_keys.iter().chain(&hidden).map(String::as_str).collect();
            (envelope::seal(&envelope), port.routes.find(catalog, env, &envelope.exchange, &keys, headers)?)
        } else {
            let route = port.routes.find(catalog, env, exchange, &[routing_key], headers)?;
            (Plain { exchange, routing_key, amqp_properties: &raw }.seal(&mut port.envelopes), route)
        };
        Code::PreconditionFailed.unless(body_size <= route.body_bytes_max, || {
            format!("message size {body_size} is larger than max_message_bytes, {}", route.body_bytes_max)
        })?;
        let terms = Terms { priority: glance.priority.unwrap_or(0), ttl_ms };
        let message = Message { properties, body: Bytes::new() };
        let received = Received { message, route, terms, mandatory: *mandatory };
        *self = Reception::Arriving { received, pieces: Vec::new(), missing: body_size as usize };
        Ok(())
    }

    pub fn body(&mut self, piece: Bytes, port: &mut Port) -> Outcome {
        let Reception::Arriving { received, pieces, missing } = self else {
            return Err(Code::UnexpectedFrame.because("a body must follow a content header"));
        };
        let too_long = || Code::FrameError.because("a body is longer than its header says");
        *missing = missing.checked_sub(piece.len()).ok_or_else(too_long)?;
        if *missing == 0 && pieces.capacity() == 0 {
            received.message.body = piece;
        } else {
            if pieces.capacity() == 0 {
                hold_unfinished(piece.len() + *missing, port)?;
                *pieces = Vec::with_capacity(piece.len() + *missing);
            }
            pieces.extend_from_slice(&piece);
        }
        Ok(())
    }

    pub fn take_whole(&mut self, port: &mut Port) -> Option<Received> {
        if matches!(self, Reception::Arriving { missing: 0, .. }) { self.abandon(port) } else { None }
    }

    /// Returns as much as there is.
    pub fn abandon(&mut self, port: &mut Port) -> Option<Received> {
        let Reception::Arriving { mut received, pieces, .. } = std::mem::take(self) else { return None };
        port.unfinished_bytes -= pieces.capacity();
        if !pieces.is_empty() {
            received.message.body = pieces.into();
        }
        Some(received)
    }
}
