//! Messages end to end in one buffer: for each, a length and its properties, then a length and its body.
//!
//! Replicas apply and deliver whole buffers, so their work does not grow with the number of messages.

use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};
use quayside_protocol::internal::{Advance, Chunk, Command, Parcel, Publish, command};
use quayside_protocol::v1::Message;

/// Bounds the walk to a message in the middle of a buffer.
const MESSAGES_MAX: u32 = 1024;

fn size(message: &Message) -> usize {
    message.properties.len() + message.body.len() + 10
}

fn pack(messages: &[Message]) -> Bytes {
    let mut packed = Vec::with_capacity(messages.iter().map(size).sum());
    for field in messages.iter().flat_map(|message| [&message.properties, &message.body]) {
        encode_varint(field.len() as u64, &mut packed);
        packed.extend_from_slice(field);
    }
    packed.into()
}

/// The commands that publish `messages` in order. One larger than `entry_bytes` goes in chunks.
pub fn publish(mut messages: &[Message], entry_bytes: usize) -> Vec<Command> {
    let mut commands = Vec::new();
    while !messages.is_empty() {
        let mut bytes = 0;
        let fitting = messages.iter().take(MESSAGES_MAX as usize).take_while(|message| {
            bytes += size(message);
            bytes <= entry_bytes
        });
        let (some, rest) = messages.split_at(fitting.count().max(1));
        push_chunked(&mut commands, some, None, entry_bytes);
        messages = rest;
    }
    commands
}

/// The commands that publish a connector's batch. Its position moves with the last of them.
pub fn publish_batch(batch: Bytes, advance: Advance, entry_bytes: usize) -> Vec<Command> {
    let mut commands = Vec::new();
    push_chunked(
        &mut commands,
        &[Message { properties: Bytes::new(), body: batch }],
        Some(advance),
        entry_bytes,
    );
    commands
}

fn push_chunked(
    commands: &mut Vec<Command>,
    messages: &[Message],
    advance: Option<Advance>,
    entry_bytes: usize,
) {
    let mut packed = pack(messages);
    let mut part = 0;
    while packed.len() > entry_bytes {
        commands.push(command::Kind::Chunk(Chunk { part, packed: packed.split_to(entry_bytes) }).into());
        part += 1;
    }
    let advance = advance.map(Box::new);
    commands.push(
        command::Kind::Publish(Publish {
            count: messages.len() as u32,
            packed,
            chunks_before: part,
            advance,
        })
        .into(),
    );
}

fn take_field(packed: &mut impl Buf) -> Option<usize> {
    usize::try_from(decode_varint(packed).ok()?).ok().filter(|&length| length <= packed.remaining())
}

pub fn unpack(mut packed: Bytes) -> impl Iterator<Item = Message> {
    let mut field = move || take_field(&mut packed).map(|length| packed.split_to(length));
    std::iter::from_fn(move || Some(Message { properties: field()?, body: field()? }))
}

/// What a parcel counts for against a consumer's credit.
pub(crate) fn cost(parcel: &Parcel) -> u64 {
    64 + parcel.packed.len() as u64
}

/// The bytes that the first `count` messages take.
pub(crate) fn length_of(packed: &[u8], count: u64) -> usize {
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
                        assert!(last.packed.len() <= entry_bytes);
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
