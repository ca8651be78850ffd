//! Connections between nodes. Each carries frames one way, each behind its length.
//!
//! Frames are dropped when a peer is out of reach or too far behind. The cores send again what matters.

mod handshake;

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prost::Message;
use quayside_core::StoreId;
use quayside_protocol::FRAME_BYTES_MAX;
use quayside_protocol::internal::{Frame, Heartbeat, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::StreamExt;
use tokio_util::codec::LengthDelimitedCodec;

pub use self::handshake::Credentials;
use self::handshake::{PATIENCE, Role, Stream};
use crate::runtime::Node;
use crate::transport::seats::{self, Seat};

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const WRITE_BYTES: usize = 256 << 10;
/// Each other node makes two.
const CONNECTIONS_MAX: usize = 512;
const COMPLAINT_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Lane {
    Heartbeats,
    Data,
}

/// A frame, and its share of the link's buffer.
type Queued = (Frame, OwnedSemaphorePermit);

struct Link {
    frames: mpsc::UnboundedSender<Queued>,
    room: Arc<Semaphore>,
}

pub struct Links {
    credentials: Credentials,
    /// As each store gave it in a handshake.
    addresses: Mutex<HashMap<StoreId, Arc<str>>>,
    open: Mutex<HashMap<(Arc<str>, Lane), Link>>,
    complained: Mutex<Option<Instant>>,
}

impl Links {
    pub fn new(credentials: Credentials) -> Arc<Links> {
        Arc::new(Links {
            credentials,
            addresses: Mutex::default(),
            open: Mutex::default(),
            complained: Mutex::default(),
        })
    }

    pub fn send(self: &Arc<Links>, frame: Frame) {
        let address = self.addresses.lock().get(&frame.to).cloned();
        if let Some(address) = address {
            self.queue(address, Lane::Data, frame);
        }
    }

    pub fn beat(self: &Arc<Links>, addresses: &[String], heartbeat: &Heartbeat) {
        for address in addresses {
            let frame = Frame { body: Some(frame::Body::Heartbeat(heartbeat.clone())), ..Frame::default() };
            self.queue(address.as_str().into(), Lane::Heartbeats, frame);
        }
    }

    fn queue(self: &Arc<Links>, address: Arc<str>, lane: Lane, frame: Frame) {
        let mut open = self.open.lock();
        let link = open.entry((address, lane)).or_insert_with_key(|key| {
            let (frames, queued) = mpsc::unbounded_channel();
            tokio::spawn(self.clone().call(key.clone(), queued));
            Link { frames, room: Arc::new(Semaphore::new(FRAME_BYTES_MAX)) }
        });
        let bytes = (size_of::<Queued>() + frame.encoded_len()) as u32;
        if let Ok(share) = link.room.clone().try_acquire_many_owned(bytes) {
            drop(link.frames.send((frame, share)));
        }
    }

    async fn call(self: Arc<Links>, key: (Arc<str>, Lane), queued: mpsc::UnboundedReceiver<Queued>) {
        if let Err(error) = self.write_frames(&key.0, queued).await {
            self.complain(&key.0, &error);
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
        self.open.lock().remove(&key);
    }

    async fn shake(&self, stream: TcpStream, role: Role<'_>) -> io::Result<(Stream, StoreId)> {
        let (stream, greeting) = self.credentials.shake(stream, role).await?;
        self.addresses.lock().insert(greeting.store, greeting.address.into());
        Ok((stream, greeting.store))
    }

    async fn write_frames(
        &self,
        address: &str,
        mut queued: mpsc::UnboundedReceiver<Queued>,
    ) -> io::Result<()> {
        let stream = tokio::time::timeout(PATIENCE, TcpStream::connect(address)).await??;
        let (mut stream, _) = self.shake(stream, Role::Caller(address)).await?;
        let mut buffer = Vec::new();
        loop {
            let mut next = tokio::select! {
                biased;
                next = queued.recv() => next,
                // Nothing is ever sent back, so this tells at once when the peer has gone.
                _ = stream.read_u8() => return Ok(()),
            };
            while let Some((frame, _share)) = next {
                buffer.extend((frame.encoded_len() as u32).to_be_bytes());
                frame.encode(&mut buffer)?;
                next = if buffer.len() < WRITE_BYTES { queued.try_recv().ok() } else { None };
            }
            stream.write_all(&buffer).await?;
            stream.flush().await?;
            buffer.clear();
            buffer.shrink_to(8 * WRITE_BYTES);
        }
    }

    pub async fn listen(self: Arc<Links>, listener: TcpListener, node: Arc<Node>) {
        seats::accept(listener, CONNECTIONS_MAX, |stream, seat| {
            let (links, node) = (self.clone(), node.clone());
            async move {
                let Ok(from) = stream.peer_addr() else { return };
                if let Err(error) = links.read_frames(stream, seat, &node).await {
                    links.complain(&from.to_string(), &error);
                }
            }
        })
        .await;
    }

    async fn read_frames(&self, stream: TcpStream, seat: Seat, node: &Node) -> io::Result<()> {
        let (stream, from) = self.shake(stream, Role::Listener).await?;
        let _busy = seat.busy();
        let mut frames = LengthDelimitedCodec::builder().max_frame_length(FRAME_BYTES_MAX).new_read(stream);
        while let Some(bytes) = frames.try_next().await? {
            if let Some((address, event)) =
                quayside_core::receive(node.store, from, Frame::decode(bytes.freeze())?)
            {
                node.tell(address, event);
            }
        }
        Ok(())
    }

    /// A peer that is merely down shows in `node list`. One that is refused needs an operator.
    fn complain(&self, peer: &str, error: &io::Error) {
        let mut complained = self.complained.lock();
        let is_refusal = matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData);
        if is_refusal && complained.is_none_or(|last| last.elapsed() > COMPLAINT_PAUSE) {
            *complained = Some(Instant::now());
            tracing::warn!(
                "refused the peer at {peer}: {}",
                quayside_client::explain_tls(&error.to_string())
            );
        }
    }
}
