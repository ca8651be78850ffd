//! Reads requests' bodies, within limits on their size, their pace, and their sum.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use bytes::{Buf, Bytes, BytesMut};
use futures_util::stream::{Stream, TryStreamExt, try_unfold};
use prost_reflect::MethodDescriptor;
use tokio::time::{Instant, timeout};
use tonic::Status;

use super::values;

/// Of one message of a call, as it travels.
pub const REQUEST_BYTES_MAX: usize = 32 << 20;
/// A flag for compression, and a length.
pub const GRPC_PREFIX_BYTES: usize = 5;
/// Of all the requests that are being read or answered.
const BUDGET_BYTES: usize = 256 << 20;
/// The part of the budget that only small requests get, so that consumers go on while publishers are refused.
const RESERVE_BYTES: usize = 32 << 20;
const SMALL_BYTES: usize = 64 << 10;
const STALL_LIMIT: Duration = Duration::from_secs(20);
/// A sender that is slower than this runs out of patience too, so that a trickle cannot last for ever.
const TIME_PER_BYTE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Budget(AtomicUsize);

/// What one request has of the budget.
pub struct Share {
    budget: Arc<Budget>,
    bytes: AtomicUsize,
}

impl Budget {
    pub fn share(self: &Arc<Budget>) -> Arc<Share> {
        Arc::new(Share { budget: self.clone(), bytes: AtomicUsize::new(0) })
    }
}

impl Share {
    /// It refuses and never waits: calls that waited would fill their connection's window, and so block
    /// the very calls that they wait for.
    fn resize(&self, bytes: usize) -> Result<(), Status> {
        let limit = BUDGET_BYTES - if bytes > SMALL_BYTES { RESERVE_BYTES } else { 0 };
        let before = self.bytes.load(Relaxed);
        let resized = |total| Some(total - before + bytes).filter(|&total| total <= limit || bytes <= before);
        self.budget.0.fetch_update(Relaxed, Relaxed, resized).map_err(|_| {
            Status::resource_exhausted(format!(
                "this node is at its limit of {} MiB of requests at once; send this one again shortly",
                BUDGET_BYTES >> 20
            ))
        })?;
        self.bytes.store(bytes, Relaxed);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

/// Only the time spent waiting for the sender counts, and not that in which the node did not read.
struct Paced {
    chunks: BodyDataStream,
    patience: Duration,
}

impl Paced {
    fn new(body: Body) -> Paced {
        Paced { chunks: body.into_data_stream(), patience: STALL_LIMIT }
    }

    async fn next_whenever(&mut self) -> Result<Option<Bytes>, Status> {
        self.patience = STALL_LIMIT;
        self.chunks.try_next().await.map_err(|error| {
            Status::try_from_error(error.into())
                .unwrap_or_else(|error| Status::invalid_argument(format!("the request broke off: {error}")))
        })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        let (patience, start) = (self.patience, Instant::now());
        let stalled = |_| Status::deadline_exceeded("the request's body stalled, or came too slowly");
        let chunk = timeout(patience, self.next_whenever()).await.map_err(stalled)??;
        let earned = TIME_PER_BYTE * chunk.as_ref().map_or(0, Bytes::len) as u32;
        self.patience = STALL_LIMIT.min((patience + earned).saturating_sub(start.elapsed()));
        Ok(chunk)
    }
}

/// For plain routes, which set their own limits on size.
pub fn paced(body: Body) -> Body {
    if body.is_end_stream() {
        return body;
    }
    Body::from_stream(try_unfold(Paced::new(body), |mut body| async move {
        Ok::<_, Status>(body.next().await?.map(|chunk| (chunk, body)))
    }))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// Each message comes behind its prefix, and keeps it.
    Grpc,
    Lines,
    Whole,
}

/// Cuts the body of a call into its messages.
pub struct Reader {
    body: Paced,
    framing: Framing,
    method: MethodDescriptor,
    share: Arc<Share>,
    buffer: BytesMut,
    /// So much of the buffer is known to have no line break.
    searched: usize,
    is_first: bool,
    has_ended: bool,
}

fn check_size(bytes: u64) -> Result<(), Status> {
    if bytes > REQUEST_BYTES_MAX as u64 {
        let limit = REQUEST_BYTES_MAX >> 20;
        return Err(Status::out_of_range(format!("the request is larger than the limit of {limit} MiB")));
    }
    Ok(())
}

impl Reader {
    pub fn new(
        body: Body,
        framing: Framing,
        method: MethodDescriptor,
        share: Arc<Share>,
    ) -> Result<Reader, Status> {
        if framing == Framing::Whole {
            check_size(body.size_hint().lower())?;
        }
        let (body, buffer) = (Paced::new(body), BytesMut::new());
        Ok(Reader { body, framing, method, share, buffer, searched: 0, is_first: true, has_ended: false })
    }

    pub fn messages(self) -> impl Stream<Item = Result<Bytes, Status>> + Send {
        try_unfold(
            self,
            |mut reader| async move { Ok(reader.next().await?.map(|message| (message, reader))) },
        )
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        let is_stream = self.method.is_client_streaming();
        loop {
            if !is_stream && !self.is_first && !self.buffer.is_empty() {
                return Err(Status::invalid_argument("this call takes one message"));
            }
            if let Some(length) = self.whole_message()? {
                (self.is_first, self.searched) = (false, 0);
                let message = self.buffer.split_to(length).freeze();
                if self.buffer.is_empty() {
                    // Or the rest would keep the message's memory.
                    self.buffer = BytesMut::new();
                }
                match self.framing {
                    Framing::Grpc => {
                        values::check_protobuf(&message[GRPC_PREFIX_BYTES..], &self.method.input())?
                    }
                    Framing::Lines | Framing::Whole => values::check_json(&message)?,
                }
                return Ok(Some(message));
            }
            if self.has_ended {
                let cut_short = || Status::invalid_argument("the request ends in the middle of a message");
                return if self.buffer.is_empty() { Ok(None) } else { Err(cut_short()) };
            }
            let may_rest = is_stream && !self.is_first && self.buffer.is_empty();
            match if may_rest { self.body.next_whenever().await? } else { self.body.next().await? } {
                Some(chunk) => {
                    self.share.resize(self.buffer.len() + chunk.len())?;
                    self.buffer.extend_from_slice(&chunk);
                }
                None => self.has_ended = true,
            }
        }
    }

    /// The length of the buffer's first message, if all of it is there.
    fn whole_message(&mut self) -> Result<Option<usize>, Status> {
        let buffered = self.buffer.len();
        let length = match self.framing {
            Framing::Grpc => {
                let Some(mut declared) = self.buffer.get(1..GRPC_PREFIX_BYTES) else { return Ok(None) };
                let declared = declared.get_u32();
                check_size(declared.into())?;
                return Ok(Some(GRPC_PREFIX_BYTES + declared as usize).filter(|&length| length <= buffered));
            }
            Framing::Lines => {
                let from = std::mem::replace(&mut self.searched, buffered);
                let end = self.buffer[from..].iter().position(|&byte| byte == b'\n');
                end.map(|end| from + end + 1).or((self.has_ended && buffered > 0).then_some(buffered))
            }
            Framing::Whole => (self.has_ended && self.is_first).then_some(buffered),
        };
        check_size(length.unwrap_or(buffered) as u64)?;
        Ok(length)
    }
}
