//! Counts a request's values before it is decoded. An empty message takes two bytes on the wire and a
//! hundred in memory, so a limit on bytes alone would let one request cost gigabytes.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{Kind, MessageDescriptor};
use tonic::Status;

const VALUES_MAX: usize = 500_000;
const DEPTH_MAX: usize = 32;

fn check(values: usize) -> Result<(), Status> {
    if values > VALUES_MAX {
        return Err(Status::out_of_range(format!("the request has more than {VALUES_MAX} values; split it")));
    }
    Ok(())
}

/// The parser bounds the depth by itself.
pub fn check_json(text: &[u8]) -> Result<(), Status> {
    let (mut values, mut is_quoted, mut bytes) = (0, false, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !is_quoted => values += 1,
            _ => {}
        }
    }
    check(values)
}

pub fn check_protobuf(bytes: &[u8], message: &MessageDescriptor) -> Result<(), Status> {
    // Each value takes a byte or more.
    if bytes.len() <= VALUES_MAX {
        return Ok(());
    }
    let malformed = || Status::invalid_argument(format!("the request is not a valid {}", message.name()));
    check(count(bytes, message, DEPTH_MAX).ok_or_else(malformed)?)
}

fn count(mut bytes: &[u8], message: &MessageDescriptor, depth_left: usize) -> Option<usize> {
    let mut values = 0;
    while !bytes.is_empty() && values <= VALUES_MAX {
        values += 1;
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        if wire_type != WireType::LengthDelimited {
            skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
            continue;
        }
        let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
        let content = bytes.split_off(..length)?;
        values += match message.get_field(number).map(|field| field.kind()) {
            Some(Kind::Message(inner)) => count(content, &inner, depth_left.checked_sub(1)?)?,
            Some(Kind::String | Kind::Bytes) | None => 0,
            // Packed numbers, each of which ends with such a byte.
            Some(_) => content.iter().filter(|&&byte| byte < 0x80).count(),
        };
    }
    Some(values)
}
