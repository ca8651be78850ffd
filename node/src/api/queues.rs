//! The `Queues` service.

use prost::Message;
use quayside_client::stubs::queues_server::Queues;
use quayside_core::{GroupId, packing};
use quayside_protocol::v1::{
    ConsumeRequest, ConsumeResponse, PublishRequest, PublishResponse, consume_request,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, consume, refused};

const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// What a call costs the node while it waits, besides its messages.
const CALL_BYTES: usize = 1024;

impl Api {
    fn application_queue(&self, env: &str, name: &str) -> Result<GroupId, Status> {
        let queue = self.queue(env, name)?;
        if queue.stream.is_some() {
            let message = format!("{name:?} is a stream's queue, which only its connector and parsers use");
            return Err(Status::failed_precondition(message));
        }
        Ok(queue.group)
    }
}

#[tonic::async_trait]
impl Queues for Api {
    type ConsumeStream = ReceiverStream<Result<ConsumeResponse, Status>>;

    async fn publish(&self, request: Request<PublishRequest>) -> Result<Response<PublishResponse>, Status> {
        let request = request.into_inner();
        let group = self.application_queue(&request.env, &request.queue)?;
        if request
            .messages
            .iter()
            .any(|message| message.body.len() + message.properties.len() > MESSAGE_BYTES_MAX)
        {
            return Err(Status::invalid_argument(format!(
                "a message may have at most {MESSAGE_BYTES_MAX} bytes"
            )));
        }
        let room =
            self.publishing.clone().acquire_many_owned((CALL_BYTES + request.encoded_len()) as u32).await;
        let commands = packing::publish(&request.messages, self.node.limits.entry_bytes);
        drop(request);
        // The router keeps the commands even if the caller hangs up, so their room stays taken until they commit.
        let node = self.node.clone();
        let (result, _) = tokio::spawn(async move { (node.submit(group, commands).await, drop(room)) })
            .await
            .map_err(|error| Status::internal(error.to_string()))?;
        result.map(|_| Response::new(PublishResponse {})).map_err(refused)
    }

    async fn consume(
        &self,
        request: Request<Streaming<ConsumeRequest>>,
    ) -> Result<Response<Self::ConsumeStream>, Status> {
        let mut requests = request.into_inner();
        let Some(consume_request::Request::Subscribe(subscribe)) =
            requests.message().await?.and_then(|it| it.request)
        else {
            return Err(Status::invalid_argument("the first request must subscribe"));
        };
        let client = self.node.client(self.application_queue(&subscribe.env, &subscribe.queue)?);
        Ok(Response::new(consume::start(client, subscribe.prefetch, requests).into()))
    }
}
