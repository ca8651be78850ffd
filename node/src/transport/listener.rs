//! The connections of the API's port, from the first byte to the gate.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use quayside_client::WINDOW_BYTES;
use rustix::net::sockopt;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tonic::Status;

use super::passes::Passes;
use super::seats::{self, Seat};
use super::{Failure, Routes, is_grpc, tls};

const CONNECTIONS_MAX: u64 = 4096;
/// Of one HTTP/2 connection.
const CALLS_MAX: u32 = 1024;
const HEADER_BYTES_MAX: u32 = 64 << 10;
/// For the TLS handshake, and again for a first request that passes the gate.
pub const STRANGER_LIMIT: Duration = Duration::from_secs(10);
/// For the headers of each HTTP/1.1 request, counted from the end of the one before.
const HEADER_LIMIT: Duration = Duration::from_secs(60);
const IDLE_LIMIT: Duration = Duration::from_secs(300);
/// For the calls of a withdrawn pass to tell their caller why they end.
const WITHDRAWN_LIMIT: Duration = Duration::from_secs(3);
/// Connections end this long after the port has closed. By then a new one has made its call, and a client that
/// connects again is refused.
const CLOSING_DELAY: Duration = Duration::from_millis(200);
/// A consumer whose machine has vanished must not hold its messages for ever.
const PROBE_PAUSE: Duration = Duration::from_secs(30);

/// The usual soft limit, 1,024, is less than the connections alone may need.
pub fn raise_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // HTTP/1.1 has no pings of its own, and an AMQP client may do without.
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, PROBE_PAUSE)?;
    sockopt::set_tcp_keepintvl(stream, PROBE_PAUSE)?;
    Ok(sockopt::set_tcp_keepcnt(stream, 2)?)
}

/// Says when the ports take no more clients. The node waits for all copies to be dropped.
#[derive(Clone)]
pub struct Closing(pub watch::Receiver<bool>);

impl Closing {
    pub async fn begun(&mut self) {
        drop(self.0.wait_for(|&closing| closing).await);
    }
}

/// Serves each connection of a port for clients, until it is closing.
pub async fn accept_clients<F>(
    listener: std::net::TcpListener,
    mut closing: Closing,
    serve: impl Fn(TcpStream, Seat) -> F,
) -> anyhow::Result<()>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    listener.set_nonblocking(true)?;
    // The store stops the node if it cannot open a file, so clients get only a part of them.
    let seats = CONNECTIONS_MAX.min(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4);
    let for_connections = closing.clone();
    let accepting = seats::accept(TcpListener::from_std(listener)?, seats as usize, |stream, seat| {
        let (served, closing) = (tune(&stream).map(|()| serve(stream, seat)), for_connections.clone());
        // Anyone can break a connection, so that is not worth a line in the log.
        async { drop((async { served?.await }.await, closing)) }
    });
    tokio::select! {
        // A client that is waiting to be accepted would be reset, and could not tell what became of its call.
        biased;
        () = accepting => anyhow::bail!("it takes no more connections"),
        () = closing.begun() => Ok(()),
    }
}

pub async fn listen(
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Arc<Routes>,
    closing: Closing,
) -> anyhow::Result<()> {
    let serve = |stream, seat| serve(stream, seat, tls.clone(), routes.clone(), closing.clone());
    accept_clients(listener, closing.clone(), serve).await
}

fn protocols() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_LIMIT)
        .max_buf_size(HEADER_BYTES_MAX as usize)
        .http2()
        .timer(TokioTimer::new())
        .max_header_list_size(HEADER_BYTES_MAX)
        .max_concurrent_streams(CALLS_MAX)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .keep_alive_interval(PROBE_PAUSE)
        .keep_alive_timeout(PROBE_PAUSE);
    builder
}

async fn serve(
    stream: TcpStream,
    seat: Seat,
    tls: Option<TlsAcceptor>,
    routes: Arc<Routes>,
    mut closing: Closing,
) -> io::Result<()> {
    // Nor may a client that stops reading hold a response for ever.
    sockopt::set_tcp_user_timeout(&stream, 2 * PROBE_PAUSE.as_millis() as u32)?;
    let opening = async {
        io::Result::Ok(match &tls {
            Some(acceptor) if tls::is_offered(&stream).await? => Either::Left(acceptor.accept(stream).await?),
            _ => Either::Right(stream),
        })
    };
    let stream = timeout(STRANGER_LIMIT, opening).await??;
    let lacks_tls = tls.is_some() && matches!(stream, Either::Right(_));
    let passes = Arc::new(Passes::default());
    let service = service_fn(|request: Request<Incoming>| {
        let (routes, seat, passes) = (routes.clone(), seat.clone(), passes.clone());
        async move {
            Ok::<_, Infallible>(respond(&routes, &seat, &passes, lacks_tls, request.map(Body::new)).await)
        }
    });
    let protocols = protocols();
    let mut connection = pin!(protocols.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        result = &mut connection => return result.map_err(io::Error::other),
        () = seat.idle(STRANGER_LIMIT, IDLE_LIMIT) => {}
        () = passes.any_withdrawn() => {}
        () = closing.begun().then(|()| sleep(CLOSING_DELAY)) => {}
    }
    connection.as_mut().graceful_shutdown();
    // A call may have crossed the farewell, and a large response may still be on its way.
    tokio::select! {
        result = connection => result.map_err(io::Error::other),
        () = seat.idle(Duration::from_secs(1), IDLE_LIMIT) => Ok(()),
        () = passes.all_withdrawn().then(|()| sleep(WITHDRAWN_LIMIT)) => Ok(()),
    }
}

async fn respond(
    routes: &Routes,
    seat: &Seat,
    passes: &Passes,
    lacks_tls: bool,
    mut request: Request,
) -> Response {
    let is_grpc = is_grpc(&request);
    let refuse = |status: Status| if is_grpc { status.into_http() } else { Failure(status).into_response() };
    if lacks_tls {
        return refuse(Status::failed_precondition("this port takes only TLS; use https:// in its address"));
    }
    if let Err(status) = (routes.gate)(&mut request, passes) {
        return refuse(status);
    }
    let busy = seat.busy();
    let response = routes.answer(request).await.unwrap_or_else(refuse);
    // The closure is there to own `busy`, for as long as the response streams.
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _ = &busy;
            error
        }))
    })
}
