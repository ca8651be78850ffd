//! The API's calls. They run on a thread of their own, so that no client delays replication.

mod access;
mod admin;
mod amqp;
mod apply;
mod backup;
mod changes;
mod cluster;
mod consume;
mod discard;
mod exchanges;
mod get;
mod history;
mod item_infos;
mod items;
mod listings;
mod messages;
mod nodes;
mod plain;
mod publish;
mod queues;
mod quotas;
mod rules;
mod specs;
mod tenancy;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use quayside_client::stubs::admin_server::AdminServer;
use quayside_client::stubs::cluster_server::ClusterServer;
use quayside_client::stubs::items_server::ItemsServer;
use quayside_client::stubs::queues_server::QueuesServer;
use quayside_client::stubs::tenancy_server::TenancyServer;
use quayside_protocol::internal::{Reason, Refusal};
use tokio::sync::{oneshot, watch};
use tonic::service::Routes;
use tonic::{Response, Status};

pub use self::amqp::AmqpPort;
pub use self::exchanges::describe_arguments;
pub use self::messages::headers_of;
use crate::config::check_name;
use crate::runtime::Node;
use crate::transport::{self, Closing, REQUEST_BYTES_MAX, TlsAcceptor};
use crate::workshop::OwnFiles;

/// For a group to answer, which covers an election or two.
const LEADER_WAIT: Duration = Duration::from_secs(10);

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Api {
    node: Arc<Node>,
    own_files: OwnFiles,
    door: Arc<Door>,
    room: Arc<publish::Room>,
    quotas: Arc<quotas::Quotas>,
    /// Whether this node has heard from the catalog lately enough to trust what it knows of tokens.
    in_touch: watch::Sender<bool>,
}

/// What a node that joins must know.
pub struct Door {
    pub secret: String,
    pub has_peer_tls: bool,
}

pub struct Ports {
    pub listener: std::net::TcpListener,
    pub tls: Option<TlsAcceptor>,
    pub amqp: AmqpPort,
    pub closing: Closing,
}

/// Returns a future that ends only if the API fails.
pub fn start(
    ports: Ports,
    node: Arc<Node>,
    own_files: OwnFiles,
    door: Door,
    token_grace: Duration,
) -> impl Future<Output = anyhow::Error> {
    let api = Api {
        node,
        own_files,
        door: door.into(),
        room: Arc::default(),
        quotas: Arc::default(),
        in_touch: watch::Sender::default(),
    };
    let (sender, ended) = oneshot::channel();
    actix::Arbiter::new().spawn(async move { drop(sender.send(serve(ports, api, token_grace).await)) });
    async {
        match ended.await {
            Ok(Ok(())) => std::future::pending().await,
            Ok(Err(error)) => error,
            Err(_) => anyhow::anyhow!("its thread has ended"),
        }
    }
}

async fn serve(
    Ports { listener, tls, amqp, closing }: Ports,
    api: Api,
    token_grace: Duration,
) -> anyhow::Result<()> {
    tokio::spawn(api.clone().watch_touch(token_grace));
    tokio::spawn(api.clone().watch_quotas());
    let grpc = Routes::new(AdminServer::new(api.clone()).max_decoding_message_size(REQUEST_BYTES_MAX))
        .add_service(ClusterServer::new(api.clone()))
        .add_service(ItemsServer::new(api.clone()))
        .add_service(TenancyServer::new(api.clone()))
        .add_service(QueuesServer::new(api.clone()).max_decoding_message_size(REQUEST_BYTES_MAX));
    let amqp = amqp::serve(amqp, api.clone(), closing.clone());
    let gate = move |headers: &HeaderMap| api.authenticate(headers);
    let api = transport::serve(listener, tls, grpc.into_axum_router(), plain::routes(), closing, gate);
    tokio::try_join!(amqp, api).map(drop)
}

fn unix_ms() -> u64 {
    jiff::Timestamp::now().as_millisecond() as u64
}

fn named(kind: &str, name: &str) -> Result<(), Status> {
    check_name(kind, name).map_err(Status::invalid_argument)
}

fn refused(refusal: Refusal) -> Status {
    let status = match refusal.reason() {
        Reason::DiskLow | Reason::Full | Reason::Overflow => Status::resource_exhausted,
        Reason::OutcomeUnknown => Status::unavailable,
        Reason::NotFound => Status::not_found,
        Reason::Exists => Status::already_exists,
        Reason::Outdated => Status::aborted,
        Reason::Invalid | Reason::NotOwner | Reason::NotHeld => Status::failed_precondition,
    };
    status(refusal.message)
}

async fn from_leader<T>(of: &str, answer: impl Future<Output = T>) -> Result<T, Status> {
    let leaderless =
        |_| Status::unavailable(format!("{of} has no leader; a majority of its nodes must be up"));
    tokio::time::timeout(LEADER_WAIT, answer).await.map_err(leaderless)
}

/// The same for a change, which the router goes on trying.
async fn committed(of: &str, result: impl Future<Output = Result<u64, Refusal>>) -> Result<u64, Status> {
    let unsure =
        |status: Status| Status::unavailable(format!("{}. The change may yet take effect", status.message()));
    from_leader(of, result).await.map_err(unsure)?.map_err(refused)
}

/// An empty `value` passes.
fn one_of(what: &str, value: &str, choices: &[&str]) -> Result<(), Status> {
    if value.is_empty() || choices.contains(&value) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!("the {what} must be one of: {}", choices.join(", "))))
}
