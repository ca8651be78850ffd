//! Seeded, so that a failure repeats. `QUAYSIDE_FUZZ_SEEDS` asks for a longer run.

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use quayside_amqp::codec::{Frame, Glance, Properties, Table, Value};

use crate::{FRAME_MAX, decode, encode, samples};

fn for_each_seed(check: impl Fn(u64, &mut Rng)) {
    let seeds = std::env::var("QUAYSIDE_FUZZ_SEEDS").map_or(500, |count| count.parse().expect("a number"));
    (0..seeds).for_each(|seed| check(seed, &mut Rng::with_seed(seed)));
}

fn mutate(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..=bytes.len());
        match (rng.u8(..8), bytes.get_mut(at)) {
            (0..=2, Some(byte)) => *byte = rng.u8(..),
            (3..=4, Some(byte)) => *byte = *rng.choice(b"\0\x01\x7f\xffAFSVLx").unwrap(),
            (5, Some(_)) => drop(bytes.remove(at)),
            (6, _) => bytes.truncate(at),
            _ => drop(bytes.splice(at..at, samples::noise(rng, 8))),
        }
    }
    bytes
}

/// A byte of input can be a whole value, and a growing list has up to four places for each that it fills.
fn within_memory_bound<T>(input_bytes: usize, decode: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let peak = allocation_counter::measure(|| outcome = Some(decode())).bytes_max as usize;
    assert!(peak <= 256 + 4 * size_of::<Value>() * input_bytes, "{peak} bytes for {input_bytes} of input");
    outcome.unwrap()
}

#[test]
fn damaged_frames_are_refused_or_survive_a_round_trip() {
    for_each_seed(|seed, rng| {
        for (frame, _) in samples::frames(rng) {
            let whole = encode(&frame);
            // Damage within intact framing gets past the first checks.
            let payload = mutate(rng, &whole[7..whole.len() - 1]);
            let reframed = [&whole[..3], &(payload.len() as u32).to_be_bytes(), &payload, &[0xce]].concat();
            for input in [reframed, mutate(rng, &whole), samples::noise(rng, 40)] {
                if let Ok(Some(frame)) = within_memory_bound(input.len(), || decode(&input)) {
                    // Bytes are compared, since a NaN differs from itself.
                    let written = encode(&frame);
                    assert_eq!(encode(&decode(&written).unwrap().unwrap()), written, "seed {seed}");
                }
            }
        }
    });
}

#[test]
fn a_glance_allocates_nothing_and_refuses_just_what_decoding_refuses() {
    for_each_seed(|seed, rng| {
        let intact = samples::properties(rng).0.encode();
        for _ in 0..100 {
            let raw =
                Bytes::from(if rng.u8(..8) == 0 { samples::noise(rng, 40) } else { mutate(rng, &intact) });
            let mut refusal = None;
            assert_eq!(allocation_counter::measure(|| refusal = Glance::of(&raw).err()).count_total, 0);
            let decoded = within_memory_bound(raw.len(), || Properties::decode(raw.clone()));
            assert_eq!(refusal, decoded.err(), "seed {seed}");
        }
    });
}

#[test]
fn the_densest_tables_stay_within_the_memory_bound() {
    let voids = Table::from_iter([("", Value::Array(vec![Value::Void; 4097]))]);
    for table in [voids, Table(vec![("".into(), Value::Void); 4097])] {
        let entries = table.encode();
        assert_eq!(within_memory_bound(entries.len(), || Table::decode(entries.clone())), Ok(table));
    }
}

#[test]
fn any_split_of_the_stream_gives_the_same_frames() {
    for_each_seed(|seed, rng| {
        let mut sent: Vec<_> = samples::frames(rng).into_iter().map(|(ours, _)| ours).collect();
        rng.shuffle(&mut sent);
        let mut stream: BytesMut = sent.iter().flat_map(encode).collect();
        let (mut input, mut received, read_max) = (BytesMut::new(), Vec::new(), 1 << rng.u8(..11));
        while !stream.is_empty() {
            input.extend_from_slice(&stream.split_to(rng.usize(1..=read_max).min(stream.len())));
            received.extend(std::iter::from_fn(|| Frame::decode(&mut input, FRAME_MAX).unwrap()));
        }
        assert_eq!((received, input.len()), (sent, 0), "seed {seed}");
    });
}
