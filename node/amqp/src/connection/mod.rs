//! One client's connection: its frames go to their channels, as fast as the cluster and the client keep up.

mod ending;
mod handshake;

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BytesMut};
use quayside_core::router::{Notice, Request};
use quayside_core::{ClientId, GroupId};

use self::ending::Ending;
use self::handshake::{CHANNEL_MAX, FRAME_MAX, FRAME_MIN, HEARTBEAT_S};
use crate::channel::{Channel, unexpected};
use crate::codec::{self, Frame, Method, PROTOCOL_HEADER};
use crate::exception::{Code, Outcome};
use crate::output::Output;
use crate::port::{Port, Setup, View, channel_of};

const HANDSHAKE_MS: u64 = 10_000;
/// For the client's answer to `connection.close`.
const FAREWELL_MS: u64 = 3000;
/// Of a frame before the login.
const STRANGER_FRAME_MAX: u32 = 8192;
/// Of requests that are unanswered and frames that wait, before the client's further bytes are left unread.
const HELD_BYTES_MAX: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Header,
    Starting,
    Tuning,
    Opening,
    Open,
    /// The client has sent `connection.close`, and waits for the answer.
    Closing,
    /// The other way round.
    Refusing,
    HungUp,
}

pub struct Connection {
    port: Port,
    stage: Stage,
    /// Of the handshake, or of the farewell.
    stage_deadline_ms: u64,
    channel_max: u16,
    channels: BTreeMap<u16, Channel>,
    /// The channels that may have something to flush, and those that may be waiting.
    touched: BTreeSet<u16>,
    waiting: BTreeSet<u16>,
    backlog_bytes: usize,
    /// It has tried to publish while a disk is low.
    blocked: bool,
    /// 0 for none.
    heartbeat_ms: u64,
    heard_ms: u64,
    beat_ms: u64,
    ending: Option<Ending>,
}

impl Connection {
    pub fn new(setup: Setup, view: View, now_ms: u64) -> Connection {
        let mut port = Port::new(setup, now_ms);
        (port.view, port.output.frame_max) = (view, STRANGER_FRAME_MAX);
        Connection {
            port,
            stage: Stage::Header,
            stage_deadline_ms: now_ms + HANDSHAKE_MS,
            channel_max: CHANNEL_MAX,
            channels: BTreeMap::new(),
            touched: BTreeSet::new(),
            waiting: BTreeSet::new(),
            backlog_bytes: 0,
            blocked: false,
            heartbeat_ms: 0,
            heard_ms: now_ms,
            beat_ms: now_ms,
            ending: None,
        }
    }

    /// Comes first in each turn. The clock is monotonic.
    pub fn set_time(&mut self, now_ms: u64) {
        self.port.now_ms = now_ms;
    }

    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    /// The socket may be closed once the output is written.
    pub fn has_hung_up(&self) -> bool {
        self.stage == Stage::HungUp
    }

    /// It has hung up, and needs no more notices.
    pub fn is_finished(&self) -> bool {
        self.has_hung_up() && self.ending.as_ref().is_none_or(|ending| ending.is_over(&self.port))
    }

    /// What the node holds for it until the cluster has answered.
    pub fn held_bytes(&self) -> usize {
        self.port.unanswered_bytes + self.backlog_bytes
    }

    pub fn wants_input(&self) -> bool {
        match self.stage {
            Stage::Closing | Stage::HungUp => false,
            // A node that has been away would route by old bindings, and confirm what reached no queue.
            Stage::Open if self.port.view.catalog.revision < self.port.view.announced => false,
            Stage::Open if self.port.view.leaving => false,
            Stage::Open => !self.blocked && self.held_bytes() < HELD_BYTES_MAX && self.port.output.is_read(),
            _ => true,
        }
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.port.output
    }

    pub fn requests(&mut self) -> impl Iterator<Item = (ClientId, GroupId, Request)> {
        self.port.requests.drain(..)
    }

    /// Takes whole frames off `input` for as long as it wants any.
    pub fn receive(&mut self, input: &mut BytesMut) {
        if self.stage == Stage::Header {
            if !PROTOCOL_HEADER.starts_with(&input[..input.len().min(PROTOCOL_HEADER.len())]) {
                self.port.output.tail.extend_from_slice(PROTOCOL_HEADER);
                self.stage = Stage::HungUp;
            } else if input.len() >= PROTOCOL_HEADER.len() {
                input.advance(PROTOCOL_HEADER.len());
                self.port.output.method(0, &handshake::start());
                self.stage = Stage::Starting;
            }
        }
        while self.stage != Stage::Header && self.wants_input() {
            let before = input.len();
            let outcome = match Frame::decode(input, self.port.output.frame_max) {
                Ok(None) => return,
                Ok(Some(frame)) => self.handle(frame, before - input.len()),
                Err(error) => Err(error.into()),
            };
            self.conclude(outcome);
            if input.len() == before {
                // There is no telling where the next frame starts.
                self.hang_up();
            }
        }
    }

    /// Bytes have come from the client, or could have if they were being read.
    pub fn heard(&mut self) {
        self.heard_ms = self.port.now_ms;
    }

    /// The client has gone, or is to be treated so.
    pub fn hang_up(&mut self) {
        self.ending.get_or_insert_with(|| Ending::new(true, &self.port));
        self.stage = Stage::HungUp;
    }

    pub fn show(&mut self, view: View) {
        self.port.view = view;
        if self.is_open()
            && let Some(objection) = handshake::objection(&self.port)
        {
            self.conclude(Err(Code::ConnectionForced.because(objection)));
        }
        if self.blocked && self.port.view.disk_low.is_none() {
            self.set_blocked(None);
        }
    }

    pub fn notice(&mut self, client: ClientId, notice: Notice) {
        let number = match &notice {
            Notice::Done { ticket, result } => {
                self.port.answered(*ticket);
                self.ending
                    .iter_mut()
                    .for_each(|ending| ending.done(*ticket, *result.as_ref().unwrap_or(&0)));
                channel_of(*ticket)
            }
            _ => self.port.consumers.get(&client).copied().unwrap_or(0),
        };
        let outcome = self.with_channel(number, |channel, port| {
            match notice {
                Notice::Done { ticket, result } => return channel.done(ticket, result, port),
                Notice::Delivered { consumer, parcels, cost, .. } => {
                    channel.delivered(client, consumer, parcels, cost, port)
                }
                Notice::Ended { refused, .. } => channel.ended(client, refused, port),
                Notice::Answer(_) => {}
            }
            channel.advance(port)
        });
        self.conclude(outcome.unwrap_or(Ok(())));
    }

    /// Ends each turn, and is due again at the time that it returns.
    pub fn flush(&mut self) -> Option<u64> {
        for number in self.waiting.clone() {
            let outcome = self.with_channel(number, Channel::advance);
            self.conclude(outcome.unwrap_or(Ok(())));
        }
        while self.is_open()
            && !self.port.output.is_full()
            && let Some(client) = self.port.turns.pop_front()
        {
            let number = self.port.consumers.get(&client).copied().unwrap_or(0);
            self.with_channel(number, |channel, port| channel.take_turn(client, port));
        }
        while let Some(number) = self.touched.pop_first() {
            self.channels.get_mut(&number).into_iter().for_each(|channel| channel.flush(&mut self.port));
        }
        // Each publish that was read is confirmed first, so the client has none whose fate it does not know.
        if self.port.view.leaving && self.is_open() && self.held_bytes() == 0 {
            self.conclude(Err(Code::ConnectionForced.because("this node is stopping; connect to another")));
        }
        let own_ms = self.keep_time();
        let waits = self.waiting.iter().filter_map(|number| self.channels.get(number)?.deadline_ms());
        let ending_ms =
            self.ending.as_ref().map(|ending| ending.deadline_ms).filter(|&ms| ms > self.port.now_ms);
        waits.chain(own_ms).chain(ending_ms).min()
    }

    fn keep_time(&mut self) -> Option<u64> {
        let now_ms = self.port.now_ms;
        if !self.wants_input() {
            self.heard();
        }
        let silence_ms = (self.heartbeat_ms > 0).then_some(self.heard_ms + 2 * self.heartbeat_ms);
        let deadline_ms = match self.stage {
            Stage::Open => silence_ms,
            Stage::Closing | Stage::HungUp => None,
            _ => Some(self.stage_deadline_ms),
        };
        if deadline_ms.is_some_and(|deadline_ms| now_ms >= deadline_ms) {
            self.hang_up();
        }
        if let Some(ending) = &mut self.ending {
            ending.advance(false, &mut self.channels, &mut self.port);
            if self.stage == Stage::Closing && (ending.is_over(&self.port) || now_ms >= ending.deadline_ms) {
                self.port.output.method(0, &Method::ConnectionCloseOk {});
                self.stage = Stage::HungUp;
            }
        }
        if self.heartbeat_ms == 0 || !matches!(self.stage, Stage::Open | Stage::Closing) {
            return deadline_ms.filter(|_| !self.has_hung_up());
        }
        if now_ms >= self.beat_ms + self.heartbeat_ms / 2 {
            self.beat_ms = now_ms;
            codec::put_heartbeat(&mut self.port.output.tail);
        }
        quayside_core::earliest(deadline_ms, Some(self.beat_ms + self.heartbeat_ms / 2))
    }

    fn with_channel<T>(&mut self, number: u16, act: impl FnOnce(&mut Channel, &mut Port) -> T) -> Option<T> {
        let channel = self.channels.get_mut(&number)?;
        let (backlog_bytes, was_waiting) = (channel.backlog_bytes, channel.deadline_ms().is_some());
        let result = act(channel, &mut self.port);
        self.backlog_bytes = self.backlog_bytes + channel.backlog_bytes - backlog_bytes;
        match channel.deadline_ms() {
            Some(_) => drop(self.waiting.insert(number)),
            None if was_waiting => drop(self.waiting.remove(&number)),
            None => {}
        }
        if channel.is_closed() {
            self.channels.remove(&number);
        }
        self.touched.insert(number);
        Some(result)
    }

    fn conclude(&mut self, outcome: Outcome) {
        let Err(exception) = outcome else { return };
        // What it holds has done nothing wrong if the server ends it.
        let ending = self
            .ending
            .get_or_insert_with(|| Ending::new(exception.code != Code::ConnectionForced, &self.port));
        ending.advance(true, &mut self.channels, &mut self.port);
        if !matches!(self.stage, Stage::Refusing | Stage::HungUp) {
            self.port.output.method(0, &exception.close(0));
            (self.stage, self.stage_deadline_ms) = (Stage::Refusing, self.port.now_ms + FAREWELL_MS);
        }
    }

    fn set_blocked(&mut self, node: Option<String>) {
        self.blocked = node.is_some();
        let reason = node.map(|node| format!("the disk of node {node} is nearly full").into());
        if self.port.login.hears_of_blocks {
            let news =
                reason.map_or(Method::ConnectionUnblocked {}, |reason| Method::ConnectionBlocked { reason });
            self.port.output.method(0, &news);
        }
    }

    fn handle(&mut self, frame: Frame, bytes: usize) -> Outcome {
        let number = match frame {
            Frame::Heartbeat => return Ok(()),
            Frame::Method(0, method) => {
                let cause = method.id();
                return self.perform(method).map_err(|exception| exception.about(cause));
            }
            _ if self.stage == Stage::Refusing => return Ok(()),
            Frame::Method(number, _) | Frame::Header { channel: number, .. } | Frame::Body(number, _) => {
                number
            }
        };
        Code::UnexpectedFrame.unless(number > 0, || "channel 0 takes no content".into())?;
        Code::ChannelError.unless(self.is_open(), || "the connection is not open yet".into())?;
        match frame {
            Frame::Method(_, Method::BasicPublish { .. }) if self.port.view.disk_low.is_some() => {
                self.set_blocked(self.port.view.disk_low.clone());
            }
            Frame::Method(_, Method::ChannelOpen {}) if !self.channels.contains_key(&number) => {
                let most = self.channel_max;
                Code::NotAllowed.unless(number <= most, || format!("channel_max is {most}"))?;
                self.channels.insert(number, Channel::new(number));
                self.port.output.method(number, &Method::ChannelOpenOk {});
                return Ok(());
            }
            Frame::Method(_, Method::ChannelCloseOk {}) if !self.channels.contains_key(&number) => {
                return Ok(());
            }
            _ => {}
        }
        let outcome = self.with_channel(number, |channel, port| channel.receive(frame, bytes, port));
        outcome.unwrap_or_else(|| Err(Code::ChannelError.because("expected 'channel.open'")))
    }

    fn perform(&mut self, method: Method) -> Outcome {
        let port = &mut self.port;
        match (method, self.stage) {
            (Method::ConnectionCloseOk {}, Stage::Refusing) => self.stage = Stage::HungUp,
            (Method::ConnectionClose { .. }, Stage::Refusing) => {
                port.output.method(0, &Method::ConnectionCloseOk {})
            }
            (_, Stage::Refusing) => {}
            (Method::ConnectionClose { .. }, _) => {
                (self.stage, self.ending) = (Stage::Closing, Some(Ending::new(true, port)))
            }
            (Method::ConnectionStartOk { client_properties, mechanism, response, .. }, Stage::Starting) => {
                handshake::log_in(&client_properties, &mechanism, response, port)?;
                let tune = Method::ConnectionTune {
                    channel_max: CHANNEL_MAX,
                    frame_max: FRAME_MAX,
                    heartbeat: HEARTBEAT_S,
                };
                port.output.method(0, &tune);
                self.stage = Stage::Tuning;
            }
            (Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }, Stage::Tuning) => {
                let frame_max = if frame_max == 0 { FRAME_MAX } else { frame_max };
                Code::NotAllowed.unless((FRAME_MIN..=FRAME_MAX).contains(&frame_max) && channel_max <= CHANNEL_MAX, || {
                    format!("frame_max must be from {FRAME_MIN} to {FRAME_MAX}, and channel_max at most {CHANNEL_MAX}")
                })?;
                self.channel_max = if channel_max == 0 { CHANNEL_MAX } else { channel_max };
                (port.output.frame_max, self.heartbeat_ms) = (frame_max, u64::from(heartbeat) * 1000);
                self.stage = Stage::Opening;
            }
            (Method::ConnectionOpen { virtual_host }, Stage::Opening) => {
                handshake::open(&virtual_host, port)?;
                port.output.method(0, &Method::ConnectionOpenOk {});
                self.stage = Stage::Open;
            }
            (Method::ConnectionUpdateSecret { new_secret, .. }, Stage::Open) => {
                // Clients expect consent, as RabbitMQ gives it to any password. Without a new token the old one stays.
                if let Ok(token) =
                    handshake::find_token(str::from_utf8(&new_secret).unwrap_or_default(), port)
                {
                    handshake::check_env(&port.login.env, &token, port)?;
                    port.login.token = token;
                }
                port.output.method(0, &Method::ConnectionUpdateSecretOk {});
            }
            (other, _) => return Err(unexpected(&other)),
        }
        Ok(())
    }
}
