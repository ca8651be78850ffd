//! Frames: a type, a channel, a length, the payload, and an end mark.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::wire::{Cursor, long_length, put_sized};
use super::{Error, Method};

/// What a client sends first, and what a server answers to any other opening.
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\0\0\x09\x01";
/// The bytes of a frame that are not payload. `frame_max` includes them.
pub const FRAME_OVERHEAD: usize = START_BYTES + 1;

const START_BYTES: usize = 7;
const END: u8 = 0xce;
const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
/// The only class whose methods carry content.
const BASIC_CLASS: u16 = 60;

#[derive(Debug, Clone, PartialEq)]
pub enum Frame {
    Method(u16, Method),
    /// `properties` holds the flags and the property list, as yet unchecked.
    Header {
        channel: u16,
        body_size: u64,
        properties: Bytes,
    },
    Body(u16, Bytes),
    Heartbeat,
}

impl Frame {
    /// Takes the first frame off `input`, or gives `None` while that is incomplete.
    ///
    /// A `frame_max` of 0 means no limit. As in RabbitMQ the payload alone may be that large, since some
    /// clients forget the overhead. An error in the framing leaves `input` as it was; an error in a payload
    /// consumes that frame.
    pub fn decode(input: &mut BytesMut, frame_max: u32) -> Result<Option<Frame>, Error> {
        let Some(start) = input.get(..START_BYTES) else { return Ok(None) };
        let mut start = Cursor(start);
        let (kind, channel, size) = (start.u8()?, start.u16()?, start.u32()?);
        if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) {
            return Err(Error::UnknownFrame(kind));
        }
        if frame_max != 0 && size > frame_max {
            return Err(Error::FrameTooLarge { size, frame_max });
        }
        match input[START_BYTES..].get(size as usize) {
            None => return Ok(None),
            Some(&END) => {}
            Some(&other) => return Err(Error::BadFrameEnd(other)),
        }
        input.advance(START_BYTES);
        let payload = input.split_to(size as usize).freeze();
        input.advance(1);
        Ok(Some(match kind {
            METHOD => Frame::Method(channel, Method::decode(&payload)?),
            HEADER => Frame::header(channel, payload)?,
            BODY => Frame::Body(channel, payload),
            _ if channel != 0 => return Err(Error::HeartbeatOnChannel(channel)),
            _ => Cursor(&payload).finish().map(|()| Frame::Heartbeat)?,
        }))
    }

    fn header(channel: u16, mut payload: Bytes) -> Result<Frame, Error> {
        let mut cursor = Cursor(&payload);
        let (class, _weight, body_size) = (cursor.u16()?, cursor.u16()?, cursor.u64()?);
        if class != BASIC_CLASS {
            return Err(Error::ContentClass(class));
        }
        payload.advance(payload.len() - cursor.0.len());
        Ok(Frame::Header { channel, body_size, properties: payload })
    }
}

pub fn put_method(out: &mut BytesMut, channel: u16, method: &Method) {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[METHOD, high, low]);
    put_sized(out, |out| method.put(out));
    put_frame_end(out);
}

/// `properties` holds the flags and the property list: two zero bytes for a message that has none.
pub fn put_header(out: &mut BytesMut, channel: u16, body_size: u64, properties: &[u8]) {
    let mut fixed = [0; 12];
    fixed[..2].copy_from_slice(&BASIC_CLASS.to_be_bytes());
    fixed[4..].copy_from_slice(&body_size.to_be_bytes());
    put_start(out, HEADER, channel, fixed.len() + properties.len());
    out.extend_from_slice(&fixed);
    out.extend_from_slice(properties);
    put_frame_end(out);
}

/// Puts one frame: the caller cuts a body to fit `frame_max`.
pub fn put_body(out: &mut BytesMut, channel: u16, part: &[u8]) {
    put_body_start(out, channel, part.len());
    out.extend_from_slice(part);
    put_frame_end(out);
}

/// Opens a body frame whose `len` bytes the caller sends from where they lie, before [`put_frame_end`].
pub fn put_body_start(out: &mut BytesMut, channel: u16, len: usize) {
    put_start(out, BODY, channel, len);
}

pub fn put_frame_end(out: &mut BytesMut) {
    out.put_u8(END);
}

pub fn put_heartbeat(out: &mut BytesMut) {
    put_start(out, HEARTBEAT, 0, 0);
    put_frame_end(out);
}

fn put_start(out: &mut BytesMut, kind: u8, channel: u16, len: usize) {
    let mut start = [kind; START_BYTES];
    start[1..3].copy_from_slice(&channel.to_be_bytes());
    start[3..].copy_from_slice(&long_length(len));
    out.extend_from_slice(&start);
}
