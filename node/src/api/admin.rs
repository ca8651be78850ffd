//! The `Admin` service.

use quayside_client::stubs::admin_server::Admin;
use quayside_core::catalog::Catalog;
use quayside_core::catalog::tenants::Act;
use quayside_core::queue::failures;
use quayside_protocol::internal::query::Question;
use quayside_protocol::v1::*;
use tonic::{Request, Response, Status};

use super::access::{Call, open};
use super::{Api, Reply, item_infos, listings, nodes, specs};

const FAILURES_PER_PAGE: usize = 1000;

impl Call {
    async fn show_queue(&self, env: &str, name: &str) -> Reply<QueueInfo> {
        let (queue, catalog) = (self.queue(env, name)?, self.catalog());
        let info = listings::queue_info(&self.api.node, &queue, &catalog).await;
        Ok(Response::new(QueueInfo { bindings: catalog.wiring(&queue.env).bindings_to(name), ..info }))
    }

    /// `expected` is the revision of the settings that these replace, or 0 for a new queue.
    async fn put_queue(
        &self,
        env: String,
        spec: QueueSpec,
        latest: &Catalog,
        expected: u64,
    ) -> Reply<QueueInfo> {
        let name = spec.name.clone();
        let request = ApplyRequest { env: env.clone(), queues: vec![spec], ..ApplyRequest::default() };
        self.declare(request, latest, [(name.clone(), expected)].into()).await?;
        if expected == 0 {
            // Whatever is sent to it next waits for its first election, so this need not.
            return Ok(Response::new(listings::declared(&*self.queue(&env, &name)?)));
        }
        self.show_queue(&env, &name).await
    }
}

#[tonic::async_trait]
impl Admin for Api {
    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyResponse> {
        let (call, request) = open(request, Act::Administer)?;
        let request = ApplyRequest { env: call.env(&request.env)?, ..request };
        let latest = call.latest_catalog().await?;
        Ok(Response::new(ApplyResponse {
            changes: call.declare(request, &latest, Default::default()).await?,
        }))
    }

    async fn create_queue(&self, request: Request<CreateQueueRequest>) -> Reply<QueueInfo> {
        let (call, CreateQueueRequest { env, spec }) = open(request, Act::Administer)?;
        let (env, latest) = (call.env(&env)?, call.recent_catalog().await?);
        call.put_queue(env, spec.unwrap_or_default(), &latest, 0).await
    }

    async fn get_queue(&self, request: Request<QueueRequest>) -> Reply<QueueInfo> {
        let (call, QueueRequest { env, queue }) = open(request, Act::Read)?;
        call.show_queue(&env, &queue).await
    }

    async fn update_queue(&self, request: Request<UpdateQueueRequest>) -> Reply<QueueInfo> {
        let (call, UpdateQueueRequest { env, queue, spec, reset }) = open(request, Act::Administer)?;
        let (latest, queue) = (call.latest_catalog().await?, call.application_queue(&env, &queue)?);
        let spec = specs::patched(&queue.spec.clone().unwrap_or_default(), &spec.unwrap_or_default(), &reset);
        call.put_queue(
            queue.env.clone(),
            spec.map_err(Status::invalid_argument)?,
            &latest,
            queue.spec_revision,
        )
        .await
    }

    async fn duplicate_queue(&self, request: Request<DuplicateQueueRequest>) -> Reply<QueueInfo> {
        let (call, DuplicateQueueRequest { env, queue, new_name }) = open(request, Act::Administer)?;
        let (latest, queue) = (call.latest_catalog().await?, call.application_queue(&env, &queue)?);
        let spec = QueueSpec { name: new_name, ..queue.spec.clone().unwrap_or_default() };
        call.put_queue(queue.env.clone(), spec, &latest, 0).await
    }

    async fn purge_queue(&self, request: Request<DiscardRequest>) -> Reply<DiscardResponse> {
        let (call, request) = open(request, Act::Administer)?;
        call.purge(request).await.map(Response::new)
    }

    async fn delete_queue(&self, request: Request<DiscardRequest>) -> Reply<DiscardResponse> {
        let (call, request) = open(request, Act::Administer)?;
        call.delete(request).await.map(Response::new)
    }

    async fn list_queues(&self, request: Request<ListQueuesRequest>) -> Reply<ListQueuesResponse> {
        let (call, filter) = open(request, Act::Read)?;
        let env = call.scope(&filter.env, filter.all_envs)?;
        Ok(Response::new(ListQueuesResponse {
            queues: listings::queues(&self.node, env.as_deref(), &filter).await?,
        }))
    }

    async fn list_exchanges(&self, request: Request<ListExchangesRequest>) -> Reply<ListExchangesResponse> {
        let (call, ListExchangesRequest { env }) = open(request, Act::Read)?;
        Ok(Response::new(ListExchangesResponse { exchanges: call.exchanges(&env)? }))
    }

    async fn get_exchange(&self, request: Request<ExchangeRequest>) -> Reply<ExchangeInfo> {
        let (call, ExchangeRequest { env, exchange }) = open(request, Act::Read)?;
        call.exchange(&env, &exchange).map(Response::new)
    }

    async fn create_exchange(&self, request: Request<CreateExchangeRequest>) -> Reply<ExchangeInfo> {
        let (call, CreateExchangeRequest { env, spec }) = open(request, Act::Administer)?;
        call.create_exchange(&env, spec.unwrap_or_default()).await.map(Response::new)
    }

    async fn delete_exchange(
        &self,
        request: Request<DeleteExchangeRequest>,
    ) -> Reply<DeleteExchangeResponse> {
        let (call, request) = open(request, Act::Administer)?;
        call.delete_exchange(request).await.map(|()| Response::new(DeleteExchangeResponse {}))
    }

    async fn bind(&self, request: Request<BindingRequest>) -> Reply<Binding> {
        let (call, request) = open(request, Act::Administer)?;
        call.set_binding(request, true).await.map(Response::new)
    }

    async fn unbind(&self, request: Request<BindingRequest>) -> Reply<Binding> {
        let (call, request) = open(request, Act::Administer)?;
        call.set_binding(request, false).await.map(Response::new)
    }

    async fn list_streams(&self, request: Request<ListStreamsRequest>) -> Reply<ListStreamsResponse> {
        let (call, ListStreamsRequest { env }) = open(request, Act::Read)?;
        Ok(Response::new(ListStreamsResponse {
            streams: item_infos::streams(&self.node, &call.env(&env)?).await,
        }))
    }

    async fn list_nodes(&self, request: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        open(request, Act::Read)?.0.need_all_envs("list the nodes")?;
        Ok(Response::new(ListNodesResponse { nodes: nodes::list(&self.node).await }))
    }

    async fn list_failed(&self, request: Request<ListFailedRequest>) -> Reply<ListFailedResponse> {
        let (call, ListFailedRequest { env, queue, from }) = open(request, Act::Read)?;
        let answer = call.failed_page(&queue, call.queue(&env, &queue)?.group, from).await?;
        Ok(Response::new(ListFailedResponse {
            failures: failures(&answer).take(FAILURES_PER_PAGE).collect(),
        }))
    }

    async fn replay_failed(&self, request: Request<ResolveFailedRequest>) -> Reply<ResolveFailedResponse> {
        let (call, request) = open(request, Act::Administer)?;
        call.resolve(request, true).await.map(Response::new)
    }

    async fn discard_failed(&self, request: Request<ResolveFailedRequest>) -> Reply<ResolveFailedResponse> {
        let (call, request) = open(request, Act::Administer)?;
        call.resolve(request, false).await.map(Response::new)
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let (call, ListRunsRequest { env, stream, from }) = open(request, Act::Read)?;
        let runs = call.ask(&stream, call.queue(&env, &stream)?.group, Question::RunsFrom(from)).await?.runs;
        Ok(Response::new(ListRunsResponse { runs }))
    }

    async fn get_rules(&self, request: Request<GetRulesRequest>) -> Reply<RuleFile> {
        let (call, GetRulesRequest { env, stream, version }) = open(request, Act::Read)?;
        call.rule_file(&env, &stream, version).map(Response::new)
    }

    async fn set_rules(&self, request: Request<SetRulesRequest>) -> Reply<RuleFile> {
        let (call, request) = open(request, Act::Administer)?;
        call.set_rules(request).await.map(Response::new)
    }
}
