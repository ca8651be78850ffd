//! A client's end of a connection, with one channel at a time: it writes frames, and matches replies to requests.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use quayside_amqp::codec::{self, Frame, Method, PROTOCOL_HEADER, Properties, Table};

use crate::cluster::Life;
use crate::history::{Violation, require};

const NAME: &str = "the server keeps to the protocol";
const FRAME_MAX: u32 = 4096;

pub struct Content {
    pub properties: Properties,
    pub body: Bytes,
}

pub struct Heard {
    pub method: Method,
    pub content: Option<Content>,
    /// For how long the oldest unanswered request had been the oldest.
    pub waited_us: u64,
}

pub struct Line {
    /// Of its socket.
    pub number: usize,
    pub life: Life,
    pub input: BytesMut,
    pub output: BytesMut,
    /// It has asked to close the channel or the connection, and may send nothing more on it.
    pub closing: bool,
    channel: u16,
    /// The ids of the unanswered requests.
    requests: VecDeque<(u16, u16)>,
    /// When it last had none, or got a reply.
    since_us: u64,
    arriving: Option<Arriving>,
}

/// A method whose content is on its way: then its properties and the size of its body, and the body so far.
type Arriving = (Method, Option<(Properties, u64)>, Vec<u8>);

/// The id of the request that a method answers.
fn request_of(method: &Method) -> Option<(u16, u16)> {
    let (class, number) = method.id();
    match method {
        Method::BasicGetEmpty {} => Some((class, number - 2)),
        _ => method.name().ends_with("-ok").then_some((class, number - 1)),
    }
}

impl Line {
    /// It logs in without waiting for the server's part.
    pub fn new(number: usize, life: Life, now_us: u64) -> Line {
        let mut line = Line {
            number,
            life,
            input: BytesMut::new(),
            output: PROTOCOL_HEADER.as_slice().into(),
            closing: false,
            channel: 0,
            requests: VecDeque::new(),
            since_us: now_us,
            arriving: None,
        };
        let capabilities =
            Table::from_iter(["consumer_cancel_notify", "connection.blocked"].map(|it| (it, true.into())));
        line.send(&Method::ConnectionStartOk {
            client_properties: Table::from_iter([("capabilities", capabilities.into())]),
            mechanism: "PLAIN".into(),
            response: "\0guest\0guest".into(),
            locale: "en_US".into(),
        });
        line.send(&Method::ConnectionTuneOk { channel_max: 0, frame_max: FRAME_MAX, heartbeat: 0 });
        line.call(&Method::ConnectionOpen { virtual_host: "/".into() });
        line
    }

    pub fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn note_time(&mut self, now_us: u64) {
        if self.is_idle() {
            self.since_us = now_us;
        }
    }

    pub fn send(&mut self, method: &Method) {
        codec::put_method(&mut self.output, self.channel, method);
    }

    pub fn call(&mut self, method: &Method) {
        self.requests.push_back(method.id());
        self.send(method);
    }

    pub fn publish(&mut self, method: &Method, Content { properties, body }: &Content) {
        self.send(method);
        codec::put_header(&mut self.output, self.channel, body.len() as u64, &properties.encode());
        for piece in body.chunks(FRAME_MAX as usize - codec::FRAME_OVERHEAD) {
            codec::put_body(&mut self.output, self.channel, piece);
        }
    }

    /// It takes the same number again, so what is left of the last channel would show.
    pub fn open_channel(&mut self) {
        (self.channel, self.closing) = (1, false);
        self.call(&Method::ChannelOpen {});
    }

    pub fn close_channel(&mut self) {
        self.closing = true;
        self.call(&Method::ChannelClose {
            reply_code: 200,
            reply_text: "".into(),
            class_id: 0,
            method_id: 0,
        });
    }

    pub fn close(&mut self) {
        (self.channel, self.closing) = (0, true);
        self.call(&Method::ConnectionClose {
            reply_code: 200,
            reply_text: "".into(),
            class_id: 0,
            method_id: 0,
        });
    }

    /// The next whole method or message in `input`.
    pub fn hear(&mut self, now_us: u64) -> Result<Option<Heard>, Violation> {
        let broken = |detail| Violation { checker: NAME, detail };
        let (method, content) = loop {
            let Some(frame) =
                Frame::decode(&mut self.input, FRAME_MAX).map_err(|it| broken(it.to_string()))?
            else {
                return Ok(None);
            };
            match (frame, &mut self.arriving) {
                (Frame::Method(_, method), None) => match method {
                    Method::BasicDeliver { .. } | Method::BasicGetOk { .. } | Method::BasicReturn { .. } => {
                        self.arriving = Some((method, None, Vec::new()));
                    }
                    _ => break (method, None),
                },
                (Frame::Header { body_size, properties, .. }, Some((_, header @ None, _))) => {
                    *header = Some((
                        Properties::decode(properties).map_err(|it| broken(it.to_string()))?,
                        body_size,
                    ));
                }
                (Frame::Body(_, piece), Some((_, Some(_), body))) => body.extend_from_slice(&piece),
                (frame, _) => return Err(broken(format!("{frame:?} is out of place"))),
            }
            let whole = self
                .arriving
                .take_if(|(_, header, body)| header.as_ref().is_some_and(|it| it.1 == body.len() as u64));
            if let Some((method, Some((properties, _)), body)) = whole {
                break (method, Some(Content { properties, body: body.into() }));
            }
        };
        self.note_time(now_us);
        let waited_us = now_us - self.since_us;
        if let Some(request) = request_of(&method) {
            // A connection that closes need not finish the methods before.
            let asked = match method {
                Method::ConnectionCloseOk {} => self.requests.pop_back(),
                _ => self.requests.pop_front(),
            };
            require!(NAME, asked == Some(request), "{} answers {asked:?}", method.name());
            self.since_us = now_us;
        }
        Ok(Some(Heard { method, content, waited_us }))
    }
}
