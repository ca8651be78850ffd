//! The gRPC API. It runs on a thread of its own, so that no client delays replication.

mod admin;
mod apply;
mod changes;
mod consume;
mod listings;
mod queues;

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use quayside_client::stubs::admin_server::AdminServer;
use quayside_client::stubs::queues_server::QueuesServer;
use quayside_core::catalog::DEFAULT_ENV;
use quayside_protocol::internal::{QueueRecord, Reason, Refusal};
use tokio::sync::{Semaphore, oneshot};
use tonic::Status;
use tonic::service::Routes;

use crate::data_folder::hash_token;
use crate::runtime::Node;
use crate::transport::{self, REQUEST_BYTES_MAX, TlsAcceptor};
use crate::workshop::OwnFiles;

/// For a group to answer, which covers an election or two.
const LEADER_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Api {
    node: Arc<Node>,
    own_files: OwnFiles,
    /// One permit for each byte that is published through this node and not yet confirmed.
    publishing: Arc<Semaphore>,
}

/// Returns a future that ends only if the API does.
pub fn start(
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    node: Arc<Node>,
    own_files: OwnFiles,
    _token_grace: Duration,
) -> impl Future<Output = anyhow::Error> {
    let api = Api { node, own_files, publishing: Arc::new(Semaphore::new(2 * REQUEST_BYTES_MAX)) };
    let (sender, ended) = oneshot::channel();
    actix::Arbiter::new().spawn(async move { drop(sender.send(serve(listener, tls, api).await)) });
    async {
        ended.await.ok().and_then(Result::err).unwrap_or_else(|| anyhow::anyhow!("its thread has ended"))
    }
}

async fn serve(listener: std::net::TcpListener, tls: Option<TlsAcceptor>, api: Api) -> anyhow::Result<()> {
    let node = api.node.clone();
    let grpc = Routes::new(AdminServer::new(api.clone()).max_decoding_message_size(REQUEST_BYTES_MAX))
        .add_service(QueuesServer::new(api).max_decoding_message_size(REQUEST_BYTES_MAX));
    let gate = move |headers: &HeaderMap| authenticate(headers, &node);
    transport::serve(listener, tls, grpc.into_axum_router(), axum::Router::new(), gate).await
}

fn authenticate(headers: &HeaderMap, node: &Node) -> Result<(), Status> {
    let header = headers.get("authorization").and_then(|header| header.to_str().ok());
    let Some((_, token)) =
        header.and_then(|it| it.split_once(' ')).filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
    else {
        return Err(Status::unauthenticated(
            "a token is needed; the first one is in admin.token, in a node's data folder",
        ));
    };
    let catalog = node.view().catalog;
    if catalog.revision == 0 {
        return Err(Status::unavailable(
            "this node has not joined its cluster yet; a new one forms once all seeds run",
        ));
    }
    if !catalog.token_hashes.contains(&hash_token(token)) {
        return Err(Status::unauthenticated("the token is not valid in this cluster"));
    }
    Ok(())
}

fn environment(name: &str) -> Result<&'static str, Status> {
    match name {
        "" | DEFAULT_ENV => Ok(DEFAULT_ENV),
        _ => Err(Status::not_found(format!("there is no environment {name:?}"))),
    }
}

fn refused(refusal: Refusal) -> Status {
    let status = match refusal.reason() {
        Reason::DiskLow => Status::resource_exhausted,
        Reason::OutcomeUnknown => Status::unavailable,
        Reason::Invalid | Reason::NotOwner | Reason::Outdated | Reason::NotHeld => {
            Status::failed_precondition
        }
    };
    status(refusal.message)
}

async fn from_leader<T>(of: &str, answer: impl Future<Output = T>) -> Result<T, Status> {
    let leaderless =
        |_| Status::unavailable(format!("{of} has no leader; a majority of its nodes must be up"));
    tokio::time::timeout(LEADER_WAIT, answer).await.map_err(leaderless)
}

impl Api {
    fn queue(&self, env: &str, name: &str) -> Result<Arc<QueueRecord>, Status> {
        let queue = self.node.view().catalog.queue(environment(env)?, name).cloned();
        queue.ok_or_else(|| Status::not_found(format!("there is no queue or stream {name:?}")))
    }
}
