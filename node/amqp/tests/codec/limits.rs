//! Bounds, refusals and what the oracle cannot express.

use bytes::{Bytes, BytesMut};
use quayside_amqp::codec::{self, Error, Frame, Glance, MAX_NESTING, Method, Properties, Table, Value};

use crate::{FRAME_MAX, decode, encode};

#[test]
fn an_oversized_frame_is_refused_from_its_first_seven_bytes() {
    let start = |size: u32| {
        let mut out = BytesMut::new();
        codec::put_body_start(&mut out, 1, size as usize);
        out
    };
    let size = FRAME_MAX + 1;
    assert_eq!(start(size).len(), 7);
    assert_eq!(decode(&start(size)), Err(Error::FrameTooLarge { size, frame_max: FRAME_MAX }));
    assert_eq!(decode(&start(FRAME_MAX)), Ok(None));
    assert_eq!(Frame::decode(&mut start(u32::MAX), 0), Ok(None));
}

/// The codes are those that RabbitMQ 4.2 gave for the same faults.
#[test]
fn faults_get_rabbitmqs_reply_codes() {
    let faults: [(&[u8], _, _); 7] = [
        (b"\x09\0\x01\0\0\0\0\xce", Error::UnknownFrame(9), 501),
        (b"\x08\0\0\0\0\0\0\x01", Error::BadFrameEnd(1), 501),
        (b"\x08\0\x01\0\0\0\0\xce", Error::HeartbeatOnChannel(1), 505),
        (b"\x02\0\x01\0\0\0\x0e\0\x32\0\0\0\0\0\0\0\0\0\0\0\0\xce", Error::ContentClass(50), 505),
        (b"\x01\0\x01\0\0\0\x05\0\x3c\0\x50\0\xce", Error::Truncated, 501),
        (b"\x01\0\x01\0\0\0\x05\0\x5a\0\x0a\0\xce", Error::TrailingBytes(1), 501),
        (b"\x01\0\x01\0\0\0\x09\0\x32\0\x1e\0\0\x01\xff\0\xce", Error::NotUtf8, 501),
    ];
    for (input, error, code) in faults {
        assert_eq!((decode(input), error.reply_code()), (Err(error), code));
    }
}

#[test]
fn nesting_is_bounded_for_tables_and_arrays() {
    let in_table = |value| Table::from_iter([("k", value)]);
    let wrappers: [&dyn Fn(Value) -> Value; 2] =
        [&|value| in_table(value).into(), &|value| Value::Array(vec![value])];
    for wrap in wrappers {
        for (levels, refusal) in [(MAX_NESTING, None), (MAX_NESTING + 1, Some(Error::TooDeep))] {
            let headers = in_table((1..levels).fold(Value::Void, |value, _| wrap(value)));
            assert_eq!(Table::decode(headers.encode()).err(), refusal);
            let raw = Properties { headers: Some(headers), ..Properties::default() }.encode();
            assert_eq!(Glance::of(&raw).err(), refusal);
        }
    }
}

#[test]
fn a_message_is_decoded_in_place_without_allocating() {
    let publish = Method::BasicPublish {
        exchange: "e".into(),
        routing_key: "k".into(),
        mandatory: true,
        immediate: false,
    };
    let mut input = encode(&Frame::Heartbeat);
    codec::put_method(&mut input, 1, &publish);
    codec::put_header(&mut input, 1, 5, &[0, 0]);
    codec::put_body(&mut input, 1, b"hello");
    let buffer = input.as_ptr_range();
    // The first split of a buffer allocates its reference count.
    Frame::decode(&mut input, FRAME_MAX).unwrap();
    let mut frames = Vec::with_capacity(3);
    let read = || frames.extend((0..3).filter_map(|_| Frame::decode(&mut input, FRAME_MAX).unwrap()));
    assert_eq!(allocation_counter::measure(read).count_total, 0);
    let [Frame::Method(..), Frame::Header { properties, .. }, Frame::Body(_, body)] = &frames[..] else {
        panic!("{frames:?}");
    };
    assert!(buffer.contains(&properties.as_ptr()) && buffer.contains(&body.as_ptr()));
}

#[test]
fn a_long_text_is_cut_between_characters() {
    let blocked = |count| Frame::Method(0, Method::ConnectionBlocked { reason: "é".repeat(count).into() });
    assert_eq!(decode(&encode(&blocked(200))), Ok(Some(blocked(127))));
}

#[test]
fn both_tags_of_a_long_integer_are_read() {
    let table =
        Table::decode(Bytes::from_static(b"\x01aL\0\0\0\x01\0\0\0\0\x01bl\0\0\0\x01\0\0\0\0")).unwrap();
    assert_eq!(table, Table::from_iter([("a", Value::I64(1 << 32)), ("b", Value::I64(1 << 32))]));
}

#[test]
fn properties_need_not_be_utf8() {
    let properties =
        Properties::decode(Bytes::from_static(b"\x24\0\0\0\0\x03\x01\xffV\x02\xfe\xff")).unwrap();
    assert_eq!(properties.headers, Some(Table::from_iter([("\u{fffd}", Value::Void)])));
    assert_eq!(properties.correlation_id.as_deref(), Some(&b"\xfe\xff"[..]));
}

#[test]
fn a_second_word_of_property_flags_is_refused() {
    assert_eq!(Glance::of(&[0, 1, 0, 0]), Err(Error::UnknownProperty(1)));
}

#[test]
fn the_first_of_repeated_keys_counts_and_all_are_removed() {
    let mut table = Table::from_iter([("a", Value::U8(1)), ("b", "text".into()), ("a", Value::I16(2))]);
    assert_eq!(table.get("a").and_then(Value::as_i64), Some(1));
    assert_eq!(table.remove("a"), Some(Value::U8(1)));
    table.set("b", true);
    assert_eq!(table, Table::from_iter([("b", Value::Bool(true))]));
}
