//! The `Admin` service.

use quayside_client::stubs::admin_server::Admin;
use quayside_protocol::internal::{Answer, query::Question};
use quayside_protocol::v1::*;
use tonic::{Request, Response, Status};

use super::{Api, environment, from_leader, listings};

type Reply<T> = Result<Response<T>, Status>;

impl Api {
    async fn ask(&self, env: &str, name: &str, question: Question) -> Result<Answer, Status> {
        from_leader(name, self.node.ask(self.queue(env, name)?.group, question)).await
    }
}

#[tonic::async_trait]
impl Admin for Api {
    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyResponse> {
        Ok(Response::new(ApplyResponse { changes: self.apply_declared(request.into_inner()).await? }))
    }

    async fn list_queues(&self, request: Request<ListQueuesRequest>) -> Reply<ListQueuesResponse> {
        let queues = listings::queues(&self.node, environment(&request.get_ref().env)?).await;
        Ok(Response::new(ListQueuesResponse { queues }))
    }

    async fn list_streams(&self, request: Request<ListStreamsRequest>) -> Reply<ListStreamsResponse> {
        let streams = listings::streams(&self.node, environment(&request.get_ref().env)?).await;
        Ok(Response::new(ListStreamsResponse { streams }))
    }

    async fn list_nodes(&self, _: Request<ListNodesRequest>) -> Reply<ListNodesResponse> {
        Ok(Response::new(ListNodesResponse { nodes: listings::nodes(&self.node).await }))
    }

    async fn list_failed(&self, request: Request<ListFailedRequest>) -> Reply<ListFailedResponse> {
        let ListFailedRequest { env, queue, from } = request.into_inner();
        let failures = self.ask(&env, &queue, Question::FailedFrom(from)).await?.failures;
        Ok(Response::new(ListFailedResponse { failures }))
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> Reply<ListRunsResponse> {
        let ListRunsRequest { env, stream, from } = request.into_inner();
        Ok(Response::new(ListRunsResponse {
            runs: self.ask(&env, &stream, Question::RunsFrom(from)).await?.runs,
        }))
    }
}
