//! The `Queues` service.

use futures_util::TryStreamExt;
use quayside_client::stubs::queues_server::Queues;
use quayside_core::catalog::tenants::Act;
use quayside_core::packing::{self, PROPERTIES_BYTES_MAX};
use quayside_protocol::internal::{Browse, Glimpse, query::Question};
use quayside_protocol::v1::*;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::access::open;
use super::{Api, Reply, consume, messages};

const DEFAULT_BROWSED: u32 = 20;
const BROWSED_MAX: u32 = 1000;

fn browsed(Glimpse { id, state, priority, packed }: Glimpse) -> Option<Browsed> {
    let (mut message, body_bytes) = packing::unpack_start(packed)?;
    message.body.truncate(PROPERTIES_BYTES_MAX);
    Some(Browsed { id, state, message: Some(messages::shown(message, priority)), body_bytes })
}

#[tonic::async_trait]
impl Queues for Api {
    type ConsumeStream = ReceiverStream<Result<ConsumeResponse, Status>>;

    async fn publish(&self, request: Request<PublishRequest>) -> Reply<PublishResponse> {
        let (call, request) = open(request, Act::Message)?;
        call.publish(request).await.map(Response::new)
    }

    async fn publish_large(&self, request: Request<Streaming<PublishPart>>) -> Reply<PublishResponse> {
        let (call, mut parts) = open(request, Act::Message)?;
        let Some(PublishPart { start: Some(start), body_bytes, body }) = parts.message().await? else {
            return Err(Status::invalid_argument("the first part must start one message"));
        };
        let rest =
            futures_util::StreamExt::chain(tokio_stream::once(Ok(body)), parts.map_ok(|part| part.body));
        call.upload(start, Some(body_bytes), rest).await.map(Response::new)
    }

    async fn get(&self, request: Request<GetRequest>) -> Reply<GetResponse> {
        let (call, request) = open(request, Act::Message)?;
        Ok(Response::new(GetResponse { deliveries: call.get(request).await? }))
    }

    async fn settle(&self, request: Request<SettleRequest>) -> Reply<SettleResponse> {
        let (call, request) = open(request, Act::Message)?;
        call.settle(request).await.map(|()| Response::new(SettleResponse {}))
    }

    async fn consume(&self, request: Request<Streaming<ConsumeRequest>>) -> Reply<Self::ConsumeStream> {
        let (call, mut requests) = open(request, Act::Message)?;
        let Some(consume_request::Request::Subscribe(subscribe)) =
            requests.message().await?.and_then(|it| it.request)
        else {
            return Err(Status::invalid_argument("the first request must subscribe"));
        };
        Ok(Response::new(consume::start(call, subscribe, requests)?.into()))
    }

    async fn browse(&self, request: Request<BrowseRequest>) -> Reply<BrowseResponse> {
        let (call, BrowseRequest { env, queue, from, count }) = open(request, Act::Read)?;
        let browse =
            Browse { from, count: if count == 0 { DEFAULT_BROWSED } else { count.min(BROWSED_MAX) } };
        let answer =
            call.ask(&queue, call.application_queue(&env, &queue)?.group, Question::Browse(browse)).await?;
        Ok(Response::new(BrowseResponse {
            messages: answer.glimpses.into_iter().filter_map(browsed).collect(),
        }))
    }
}
