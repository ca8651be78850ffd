//! The AMQP port: moves bytes and notices to and from each connection's machine, which decides everything.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use quayside_amqp::{Connection, Doorkeeper, Setup, View};
use quayside_core::StoreId;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::either::Either;

use super::Api;
use super::quotas::Quotas;
use crate::data_folder::hash_token;
use crate::runtime;
use crate::transport::seats::Seat;
use crate::transport::{self, Closing, STRANGER_LIMIT, TlsAcceptor, tls};

/// Of unconfirmed messages in all connections. Past it, only one that holds nothing is read.
const HELD_BYTES_MAX: usize = 128 << 20;
/// A connection's reads grow from the first to the second while they come back full.
const READ_BYTES: (usize, usize) = (4 << 10, 1 << 20);
/// For the last bytes to reach a client.
const LINGER: Duration = Duration::from_secs(3);
/// A deadline may be too far off for a clock to hold.
const TIMER_MAX: Duration = Duration::from_secs(3600);

pub struct AmqpPort {
    pub listener: std::net::TcpListener,
    pub tls: Option<TlsAcceptor>,
    /// Whether it serves clients without TLS.
    pub takes_plain: bool,
    pub allow_guest: bool,
}

struct Keeper(Arc<Quotas>);

impl Doorkeeper for Keeper {
    fn hash_token(&self, token: &str) -> Bytes {
        hash_token(token)
    }

    fn admit(&self, env: &str, count: u64) -> Result<(), String> {
        self.0.admit(env, count).map_err(|status| status.message().to_owned())
    }

    fn refund(&self, env: &str, count: u64) {
        self.0.refund(env, count);
    }
}

/// One connection's part of the bytes that all hold.
struct Share {
    all: Arc<AtomicUsize>,
    own: usize,
}

impl Share {
    /// Returns whether there is room for more.
    fn set(&mut self, own: usize) -> bool {
        let change = own.wrapping_sub(std::mem::replace(&mut self.own, own));
        self.all.fetch_add(change, Relaxed).wrapping_add(change) < HELD_BYTES_MAX || own == 0
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

pub async fn serve(
    AmqpPort { listener, tls, takes_plain, allow_guest }: AmqpPort,
    api: Api,
    closing: Closing,
) -> anyhow::Result<()> {
    let held = Arc::new(AtomicUsize::new(0));
    transport::accept_clients(listener, closing, |stream, seat| {
        let (api, tls, share) = (api.clone(), tls.clone(), Share { all: held.clone(), own: 0 });
        async move {
            let is_local = |from: SocketAddr| from.ip().to_canonical().is_loopback();
            let allow_guest = allow_guest && stream.peer_addr().is_ok_and(is_local);
            match timeout(STRANGER_LIMIT, open(stream, tls, takes_plain)).await?? {
                Either::Left(stream) => converse(stream, &api, allow_guest, seat, share).await,
                Either::Right(stream) => converse(stream, &api, allow_guest, seat, share).await,
            }
            Ok(())
        }
    })
    .await
}

async fn open(
    stream: TcpStream,
    acceptor: Option<TlsAcceptor>,
    takes_plain: bool,
) -> io::Result<Either<impl AsyncRead + AsyncWrite, TcpStream>> {
    match acceptor {
        Some(acceptor) if !takes_plain || tls::is_offered(&stream).await? => {
            acceptor.accept(stream).await.map(Either::Left)
        }
        _ => Ok(Either::Right(stream)),
    }
}

fn view_of(view: &runtime::View, me: StoreId, in_touch: bool) -> View {
    let runtime::View { catalog, peers, agreed, announced, .. } = view;
    let disk_low = peers.up().find(|peer| peer.disk_low).map(|peer| peer.node.name.clone());
    View {
        catalog: catalog.clone(),
        agreed: *agreed,
        announced: *announced,
        disk_low,
        in_touch: in_touch && catalog.revision > 0,
        leaving: peers.is_leaving(me),
    }
}

/// It can be dropped half way. `unflushed` says that TLS may still hold bytes.
async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    output: &mut impl Buf,
    unflushed: &mut bool,
) -> io::Result<()> {
    if output.has_remaining() {
        writer.write_buf(output).await?;
    }
    *unflushed = true;
    writer.flush().await?;
    *unflushed = false;
    Ok(())
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite,
    api: &Api,
    allow_guest: bool,
    seat: Seat,
    mut share: Share,
) {
    let (node, started) = (&api.node, Instant::now());
    let (mut views, mut in_touch, mut clients) =
        (node.views(), api.in_touch.subscribe(), node.client_block());
    let setup = Setup {
        store: node.store,
        boot: node.boot,
        client: clients.first,
        limits: node.limits,
        seed: rand::random(),
        allow_guest,
        doorkeeper: Box::new(Keeper(api.quotas.clone())),
    };
    let mut connection = Connection::new(setup, view_of(&views.borrow(), node.store, *in_touch.borrow()), 0);
    let (mut reader, mut writer) = tokio::io::split(stream);
    let (mut input, mut read_bytes, mut notices) = (BytesMut::new(), READ_BYTES.0, Vec::new());
    let (mut timer, mut timer_ms) = (pin!(sleep(Duration::ZERO)), None);
    let (mut busy, mut is_stale, mut unflushed) = (None, false, false);
    // A client that has gone may have left bytes in the socket and in `input`, and those still count.
    let (mut can_read, mut can_write) = (true, true);
    while !connection.is_finished() {
        connection.set_time(started.elapsed().as_millis() as u64);
        if std::mem::take(&mut is_stale) || views.has_changed().unwrap_or(false) {
            connection.show(view_of(&views.borrow_and_update(), node.store, *in_touch.borrow_and_update()));
        }
        notices.drain(..).for_each(|(client, notice)| connection.notice(client, notice));
        connection.receive(&mut input);
        if !can_write {
            let output = connection.output();
            output.advance(output.remaining());
        }
        let is_there = if connection.wants_input() { can_read } else { can_write };
        if !is_there {
            connection.hang_up();
        }
        let (has_room, was_held_up) = (share.set(connection.held_bytes()), !connection.wants_input());
        if !has_room {
            connection.heard();
        }
        let due_ms = connection.flush();
        connection.requests().for_each(|(client, group, request)| clients.request(client, group, request));
        if connection.is_open() {
            busy.get_or_insert_with(|| seat.busy());
        }
        if let Some(due_ms) = due_ms.filter(|&due_ms| timer_ms.is_none_or(|set_ms| due_ms < set_ms)) {
            let wait = Duration::from_millis(due_ms).saturating_sub(started.elapsed());
            timer.as_mut().reset(Instant::now() + wait.min(TIMER_MAX));
            timer_ms = Some(due_ms);
        }
        let reads = can_read && has_room && connection.wants_input();
        if reads && input.capacity() - input.len() < read_bytes / 2 {
            input.reserve(read_bytes);
        }
        let writes = (can_write && unflushed) || connection.output().has_remaining();
        let goes_on = connection.is_finished() || (was_held_up && connection.wants_input());
        tokio::select! {
            () = async {}, if goes_on => {}
            written = write(&mut writer, connection.output(), &mut unflushed), if writes => can_write = written.is_ok(),
            read = reader.read_buf(&mut input), if reads => {
                can_read = read.is_ok_and(|count| count > 0);
                if input.len() == input.capacity() {
                    read_bytes = READ_BYTES.1.min(2 * read_bytes);
                }
                connection.set_time(started.elapsed().as_millis() as u64);
                connection.heard();
            }
            _ = clients.notices.recv_many(&mut notices, usize::MAX) => {}
            _ = views.changed() => is_stale = true,
            _ = in_touch.changed() => is_stale = true,
            () = &mut timer, if timer_ms.is_some() => timer_ms = None,
        }
    }
    // Closing a socket with unread bytes resets it, and the client may then miss the reason.
    let part = async {
        writer.write_all_buf(connection.output()).await?;
        writer.shutdown().await?;
        tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
    };
    drop(timeout(LINGER, part).await);
}
