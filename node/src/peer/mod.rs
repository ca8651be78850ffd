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
use self::handshake::{PATIENCE, Role};
use crate::runtime::Node;

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const WRITE_BYTES: usize = 256 << 10;
const HANDSHAKES_MAX: usize = 256;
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

    async fn shake(&self, stream: &mut TcpStream, role: Role) -> io::Result<StoreId> {
        let greeting = self.credentials.shake(stream, role).await?;
        self.addresses.lock().insert(greeting.store, greeting.address.into());
        Ok(greeting.store)
    }

    async fn write_frames(
        &self,
        address: &str,
        mut queued: mpsc::UnboundedReceiver<Queued>,
    ) -> io::Result<()> {
        let mut stream = tokio::time::timeout(PATIENCE, TcpStream::connect(address)).await??;
        self.shake(&mut stream, Role::Caller).await?;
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
            buffer.clear();
            buffer.shrink_to(8 * WRITE_BYTES);
        }
    }

    pub async fn listen(self: Arc<Links>, listener: TcpListener, node: Arc<Node>) {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        loop {
            let turn = handshakes.clone().acquire_owned().await.expect("it is never closed");
            let Ok((stream, from)) = listener.accept().await else {
                tokio::time::sleep(RECONNECT_PAUSE).await;
                continue;
            };
            let (links, node) = (self.clone(), node.clone());
            tokio::spawn(async move {
                if let Err(error) = links.read_frames(stream, turn, &node).await {
                    links.complain(&from.to_string(), &error);
                }
            });
        }
    }

    async fn read_frames(
        &self,
        mut stream: TcpStream,
        turn: OwnedSemaphorePermit,
        node: &Node,
    ) -> io::Result<()> {
        let from = self.shake(&mut stream, Role::Listener).await?;
        drop(turn);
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
            tracing::warn!("refused the peer at {peer}: {error}");
        }
    }
}
