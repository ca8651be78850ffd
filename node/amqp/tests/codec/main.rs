//! The codec, against `amq-protocol` and against hostile input.

mod fuzz;
mod limits;
mod oracle;
mod samples;

use bytes::BytesMut;
use quayside_amqp::codec::{self, Error, Frame};

const FRAME_MAX: u32 = 128 << 10;

fn encode(frame: &Frame) -> BytesMut {
    let mut out = BytesMut::new();
    match frame {
        Frame::Method(channel, method) => codec::put_method(&mut out, *channel, method),
        Frame::Header { channel, body_size, properties } => {
            codec::put_header(&mut out, *channel, *body_size, properties);
        }
        Frame::Body(channel, part) => codec::put_body(&mut out, *channel, part),
        Frame::Heartbeat => codec::put_heartbeat(&mut out),
    }
    out
}

fn decode(bytes: &[u8]) -> Result<Option<Frame>, Error> {
    Frame::decode(&mut bytes.into(), FRAME_MAX)
}
