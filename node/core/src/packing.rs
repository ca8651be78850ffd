//! Messages end to end in one buffer: for each, a length and its properties, then a length and its body.
//!
//! Replicas apply and deliver whole buffers, so their work does not grow with the number of messages.

use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};
use quayside_protocol::internal::{Advance, Chunk, Command, Parcel, Publish, command};

/// Bounds the walk to a message in the middle of a buffer.
pub const MESSAGES_MAX: u32 = 1024;
pub const PROPERTIES_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub properties: Bytes,
    pub body: Bytes,
}

/// At most what it takes in a buffer.
pub fn size(message: &Message) -> usize {
    message.properties.len() + message.body.len() + 10
}

/// All but the body's bytes.
fn pack_head(message: &Message, packed: &mut Vec<u8>) {
    encode_varint(message.properties.len() as u64, packed);
    packed.extend_from_slice(&message.properties);
    encode_varint(message.body.len() as u64, packed);
}

/// The commands that publish `messages` in order. One larger than `entry_bytes` goes in chunks.
pub fn publish(messages: &[Message], entry_bytes: usize) -> Vec<Command> {
    publish_as(&Publish::default(), messages, entry_bytes)
}

/// The same, with the priority, delay, key and position of `model`. The last two suit only a single message.
pub fn publish_as(model: &Publish, mut messages: &[Message], entry_bytes: usize) -> Vec<Command> {
    let mut commands = Vec::new();
    while let Some(first) = messages.first() {
        let mut bytes = 0;
        let fitting = messages.iter().take(MESSAGES_MAX as usize).take_while(|message| {
            bytes += size(message);
            bytes <= entry_bytes
        });
        let (some, rest) = messages.split_at(fitting.count().max(1));
        let mut pieces = if size(first) > entry_bytes { split(first, entry_bytes) } else { vec![pack(some)] };
        let (packed, chunks_before) = (pieces.pop().unwrap_or_default(), pieces.len() as u32);
        let chunks =
            pieces.into_iter().zip(0..).map(|(packed, part)| command::Kind::Chunk(Chunk { part, packed }));
        let last = command::Kind::Publish(Publish {
            count: some.len() as u32,
            packed,
            chunks_before,
            ..model.clone()
        });
        commands.extend(chunks.chain([last]).map(Command::from));
        messages = rest;
    }
    commands
}

/// The commands that publish a connector's batch. Its position moves with the last of them.
pub fn publish_batch(batch: Bytes, advance: Advance, entry_bytes: usize) -> Vec<Command> {
    let model = Publish { advance: Some(Box::new(advance)), ..Publish::default() };
    publish_as(&model, &[Message { properties: Bytes::new(), body: batch }], entry_bytes)
}

fn pack(messages: &[Message]) -> Bytes {
    let mut packed = Vec::with_capacity(messages.iter().map(size).sum());
    for message in messages {
        pack_head(message, &mut packed);
        packed.extend_from_slice(&message.body);
    }
    packed.into()
}

/// Only the first piece is a copy. It has the whole head, so that it can be read by itself.
fn split(message: &Message, piece_bytes: usize) -> Vec<Bytes> {
    let (mut first, mut body) = (Vec::new(), message.body.clone());
    pack_head(message, &mut first);
    first.extend_from_slice(&body.split_to(piece_bytes.saturating_sub(first.len()).min(body.len())));
    let rest = std::iter::from_fn(|| (!body.is_empty()).then(|| body.split_to(piece_bytes.min(body.len()))));
    std::iter::once(first.into()).chain(rest).collect()
}

fn take_field(packed: &mut impl Buf) -> Option<usize> {
    usize::try_from(decode_varint(packed).ok()?).ok().filter(|&length| length <= packed.remaining())
}

/// Takes the first message off a buffer.
pub fn take(packed: &mut Bytes) -> Option<Message> {
    let mut field = || take_field(packed).map(|length| packed.split_to(length));
    Some(Message { properties: field()?, body: field()? })
}

pub fn unpack(mut packed: Bytes) -> impl Iterator<Item = Message> {
    std::iter::from_fn(move || take(&mut packed))
}

/// Reads the start of one message: as much of it as is there, and the size of its whole body.
pub fn unpack_start(mut packed: Bytes) -> Option<(Message, u64)> {
    let properties = take_field(&mut packed).map(|length| packed.split_to(length))?;
    let body_bytes = decode_varint(&mut packed).ok()?;
    Some((Message { properties, body: packed }, body_bytes))
}

/// The `count` messages after the first `skipped`.
pub(crate) fn slice(packed: &Bytes, skipped: u64, count: u64) -> Bytes {
    let start = length_of(packed, skipped);
    packed.slice(start..start + length_of(&packed[start..], count))
}

/// The size of each body in a buffer of whole messages.
pub(crate) fn body_sizes(mut packed: &[u8]) -> impl Iterator<Item = u64> {
    let mut skip_field = move || take_field(&mut packed).inspect(|&length| packed.advance(length));
    std::iter::from_fn(move || skip_field().and_then(|_| skip_field()).map(|length| length as u64))
}

/// What a parcel counts for against a consumer's credit.
pub(crate) fn cost(parcel: &Parcel) -> u64 {
    64 + parcel.packed.len() as u64
}

/// The bytes that the first `count` messages take.
fn length_of(packed: &[u8], count: u64) -> usize {
    let mut rest = packed;
    for _ in 0..count * 2 {
        let Some(length) = take_field(&mut rest) else { break };
        rest.advance(length);
    }
    packed.len() - rest.len()
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn any_messages_survive_packing_and_chunking() {
        for seed in 0..200 {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
            let entry_bytes = rng.random_range(1..400);
            let mut field = |max| (0..rng.random_range(0..max)).map(|_| rng.random()).collect::<Bytes>();
            let messages: Vec<_> =
                (0..seed % 30).map(|_| Message { properties: field(5), body: field(300) }).collect();
            let (mut pieces, mut unpacked) = (Vec::new(), Vec::new());
            for command in publish(&messages, entry_bytes) {
                match command.kind.unwrap() {
                    command::Kind::Chunk(chunk) => pieces.push(chunk.packed),
                    command::Kind::Publish(last) => {
                        assert!(last.packed.len() <= entry_bytes.max(8));
                        assert_eq!(last.chunks_before as usize, pieces.len());
                        pieces.push(last.packed);
                        let whole = Bytes::from(std::mem::take(&mut pieces).concat());
                        assert_eq!(length_of(&whole, last.count.into()), whole.len());
                        unpacked.extend(unpack(whole));
                    }
                    other => panic!("unexpected {other:?}"),
                }
            }
            assert_eq!(unpacked, messages, "seed {seed}");
        }
    }
}
