//! All of a message but its body, as it is stored. The first byte says in which form.
//!
//! Nearly all AMQP messages have the plain form, which is written and read without decoding anything.

use std::collections::BTreeMap;

use bytes::{BufMut, Bytes, BytesMut};
use prost::Message;
use quayside_protocol::internal::Envelope;

/// An encoded [`Envelope`].
const FULL: u8 = 1;
/// The exchange and the routing key, each behind a byte of length, and then the AMQP properties.
const PLAIN: u8 = 2;

/// By name, each value as JSON.
pub type Headers = BTreeMap<String, String>;

/// What routing needs from a message's properties.
#[derive(Default)]
pub struct Traits {
    pub headers: Headers,
    pub priority: Option<u8>,
}

/// Reading AMQP's tables takes its codec, which is built on this crate.
pub type ReadTraits = fn(&Envelope) -> Traits;

#[derive(Clone, Copy)]
pub struct Plain<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub amqp_properties: &'a [u8],
}

fn take_text<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    let length = *rest.split_off_first()?;
    str::from_utf8(rest.split_off(..usize::from(length))?).ok()
}

impl<'a> Plain<'a> {
    /// `None` if it has another form.
    pub fn open(stored: &'a [u8]) -> Option<Plain<'a>> {
        let mut rest = stored.strip_prefix(&[PLAIN])?;
        Some(Plain {
            exchange: take_text(&mut rest)?,
            routing_key: take_text(&mut rest)?,
            amqp_properties: rest,
        })
    }

    /// Cuts it from `buffer`, which spares each message an allocation. Both texts must be short strings.
    pub fn seal(self, buffer: &mut BytesMut) -> Bytes {
        buffer.put_u8(PLAIN);
        for text in [self.exchange, self.routing_key] {
            buffer.put_u8(text.len() as u8);
            buffer.put_slice(text.as_bytes());
        }
        buffer.put_slice(self.amqp_properties);
        buffer.split().freeze()
    }
}

/// An empty one takes no room.
pub fn seal(envelope: &Envelope) -> Bytes {
    match envelope.encode_to_vec().as_slice() {
        [] => Bytes::new(),
        encoded => [&[FULL], encoded].concat().into(),
    }
}

pub fn open(stored: &Bytes) -> Envelope {
    match Plain::open(stored) {
        Some(plain) => Envelope {
            exchange: plain.exchange.into(),
            routing_keys: vec![plain.routing_key.into()],
            amqp_properties: Bytes::copy_from_slice(plain.amqp_properties),
            ..Envelope::default()
        },
        None if stored.starts_with(&[FULL]) => Envelope::decode(stored.slice(1..)).unwrap_or_default(),
        None => Envelope::default(),
    }
}
