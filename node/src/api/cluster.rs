//! The `Cluster` service.

use quayside_client::stubs::cluster_server::Cluster;
use quayside_core::catalog::tenants::{Act, JOIN};
use quayside_core::catalog::{Catalog, settings};
use quayside_core::placement::{Survey, preview};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::v1::*;
use serde_json::json;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::access::{self, Call};
use super::nodes::store_named;
use super::{Api, Reply, item_infos, named, refused, specs, unix_ms};

const JOIN_TOKEN_MS: u64 = 3_600_000;

fn open<T>(request: Request<T>, act: Act) -> Result<(Call, T), Status> {
    let (call, request) = access::open(request, act)?;
    call.need_all_envs("manage the cluster")?;
    Ok((call, request))
}

#[tonic::async_trait]
impl Cluster for Api {
    type BackupStream = ReceiverStream<Result<BackupPiece, Status>>;

    async fn get_settings(&self, request: Request<GetSettingsRequest>) -> Reply<ClusterSettings> {
        Ok(Response::new(open(request, Act::Read)?.0.catalog().settings()))
    }

    async fn update_settings(&self, request: Request<ClusterSettings>) -> Reply<ClusterSettings> {
        let (call, patch) = open(request, Act::Administer)?;
        let wanted = settings::patched(call.catalog().settings(), patch);
        let wanted = wanted.map_err(|refusal| Status::invalid_argument(refusal.message))?;
        let set = specs::differing("", json!(patch), json!(ClusterSettings::default()));
        let set = set.iter().map(|(key, value)| format!("{key}: {value}"));
        call.change(Change::Settings(patch), "", "cluster settings", "", set.collect::<Vec<_>>().join("; "))
            .await?;
        Ok(Response::new(wanted))
    }

    async fn plan_moves(&self, request: Request<PlanMovesRequest>) -> Reply<MovesResponse> {
        let (call, PlanMovesRequest { drain }) = open(request, Act::Read)?;
        let mut catalog = Catalog::clone(&*call.recent_catalog().await?);
        for name in drain {
            catalog.change(Change::Drain(store_named(&catalog, &name)?)).map_err(refused)?;
        }
        let (survey, peers) = (item_infos::survey(&self.node).await, self.node.view().peers);
        let moves = preview(catalog, &peers, &Survey { is_check: true, ..survey });
        Ok(Response::new(MovesResponse { moves }))
    }

    async fn list_moves(&self, request: Request<ListMovesRequest>) -> Reply<MovesResponse> {
        let (call, ListMovesRequest { count }) = open(request, Act::Read)?;
        Ok(Response::new(MovesResponse { moves: call.moves(count).await? }))
    }

    async fn create_join_token(
        &self,
        request: Request<CreateJoinTokenRequest>,
    ) -> Reply<CreateJoinTokenResponse> {
        let (call, CreateJoinTokenRequest { valid_ms }) = open(request, Act::Administer)?;
        let expires_ms = unix_ms().saturating_add(if valid_ms == 0 { JOIN_TOKEN_MS } else { valid_ms });
        let model = Token {
            description: "for nodes to join".into(),
            role: JOIN.into(),
            expires_ms,
            ..Token::default()
        };
        Ok(Response::new(CreateJoinTokenResponse { secret: call.add_token(model).await?.1, expires_ms }))
    }

    async fn join(&self, request: Request<JoinRequest>) -> Reply<JoinResponse> {
        let (call, JoinRequest { name, peer_address, has_peer_tls }) = open(request, Act::Join)?;
        if call.token.role == JOIN && call.token.expires_ms < unix_ms() {
            return Err(Status::unauthenticated(
                "the join token has expired; make another with `quayside node token`",
            ));
        }
        named("node", &name)?;
        named("peer address", &peer_address)?;
        if has_peer_tls != self.door.has_peer_tls {
            let message = match has_peer_tls {
                true => "the cluster's nodes use no TLS, so this one cannot have [peer_tls]",
                false => "the cluster's nodes use TLS, so this one needs a configuration with [peer_tls]",
            };
            return Err(Status::failed_precondition(message));
        }
        let (catalog, peers) = (call.latest_catalog().await?, self.node.view().peers);
        let mut running = catalog.nodes.iter().filter(|node| peers.is_up(node.store));
        if let Some(node) = running.find(|node| node.name == name || node.address == peer_address) {
            let message = format!(
                "{} is running at {}; give this node another name and address",
                node.name, node.address
            );
            return Err(Status::already_exists(message));
        }
        call.commit(None, vec![call.audit("", "node join", &name, peer_address.clone())]).await?;
        let seeds =
            catalog.nodes.iter().map(|node| node.address.clone()).filter(|seed| *seed != peer_address);
        Ok(Response::new(JoinResponse { seeds: seeds.collect(), secret: self.door.secret.clone() }))
    }

    async fn drain_node(&self, request: Request<NodeRequest>) -> Reply<DrainNodeResponse> {
        let (call, NodeRequest { node }) = open(request, Act::Administer)?;
        call.drain(&node).await.map(Response::new)
    }

    async fn resume_node(&self, request: Request<NodeRequest>) -> Reply<ResumeNodeResponse> {
        let (call, NodeRequest { node }) = open(request, Act::Administer)?;
        let store = store_named(&call.catalog(), &node)?;
        call.change(Change::Resume(store), "", "node resume", &node, String::new()).await?;
        Ok(Response::new(ResumeNodeResponse {}))
    }

    async fn remove_node(&self, request: Request<RemoveNodeRequest>) -> Reply<RemoveNodeResponse> {
        let (call, RemoveNodeRequest { node, force }) = open(request, Act::Administer)?;
        call.remove_node(&node, force).await.map(|()| Response::new(RemoveNodeResponse {}))
    }

    async fn backup(&self, request: Request<BackupRequest>) -> Reply<Self::BackupStream> {
        let (call, _) = open(request, Act::Administer)?;
        call.latest_catalog().await?;
        call.commit(None, vec![call.audit("", "cluster backup", "", String::new())]).await?;
        Ok(Response::new(call.backup().into()))
    }

    async fn recover_queues(&self, request: Request<RecoverQueuesRequest>) -> Reply<RecoverQueuesResponse> {
        let (call, RecoverQueuesRequest { accept_loss }) = open(request, Act::Administer)?;
        Ok(Response::new(RecoverQueuesResponse { queues: call.recover_queues(accept_loss).await? }))
    }
}
