//! The nodes that a client may call, and when it is safe to turn to the next.

use std::error::Error as _;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::{Error, connection};

pub(crate) type Line = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub(crate) struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

pub(crate) struct Nodes {
    lines: Vec<Line>,
    /// The one that took the last call.
    current: AtomicUsize,
}

impl Nodes {
    pub fn new(servers: &str, token: &str, authority: Option<&Path>) -> Result<Nodes, Error> {
        let mut header: AsciiMetadataValue =
            format!("Bearer {}", token.trim()).parse().map_err(|_| Error::Token)?;
        header.set_sensitive(true);
        let line = |server: &str| {
            Ok(Line::new(connection::channel(server.trim(), authority)?, Bearer(header.clone())))
        };
        Ok(Nodes {
            lines: servers.split(',').map(line).collect::<Result<_, Error>>()?,
            current: AtomicUsize::new(0),
        })
    }

    /// Tries each node once, for as long as the call is sure to have had no effect.
    pub async fn call<Q: Clone, R, F>(&self, request: Q, call: impl Fn(Line, Q) -> F) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let mut place = self.current.load(Relaxed);
        for _ in 1..self.lines.len() {
            match call(self.lines[place].clone(), request.clone()).await {
                Err(status) if was_not_taken(&status) => place = (place + 1) % self.lines.len(),
                result => return Ok(result?.into_inner()),
            }
            self.current.store(place, Relaxed);
        }
        Ok(call(self.lines[place].clone(), request).await?.into_inner())
    }
}

const NOT_TAKEN: &str = "quayside-not-taken";

/// How a node marks the refusal of a call that has had no effect, and that another node may well take.
pub fn not_taken(mut status: Status) -> Status {
    status.metadata_mut().insert(NOT_TAKEN, AsciiMetadataValue::from_static("true"));
    status
}

/// The node says so, or there was no connection, or the node closed it in good order before this call.
fn was_not_taken(status: &Status) -> bool {
    status.metadata().contains_key(NOT_TAKEN)
        || std::iter::successors(status.source(), |&error| error.source()).any(|error| {
            let was_turned_away = |it: &h2::Error| {
                it.is_remote() && (it.is_go_away() || it.reason() == Some(h2::Reason::REFUSED_STREAM))
            };
            error.is::<tonic::ConnectError>()
                || error.downcast_ref().is_some_and(hyper::Error::is_canceled)
                || error.downcast_ref().is_some_and(was_turned_away)
        })
}
