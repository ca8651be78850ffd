//! The Rust client of Quayside's API. Any node takes any call.
//!
//! ```no_run
//! # async fn example() -> Result<(), quayside_client::Error> {
//! use quayside_client::v1::{Message, Verdict};
//!
//! let client = quayside_client::Client::new("http://127.0.0.1:7400", "TOKEN", "default")?;
//! client.publish("orders", vec![Message { body: "hello".into(), ..Message::default() }]).await?;
//! let mut consumer = client.consume("orders", 100).await?;
//! let deliveries = consumer.receive().await?;
//! consumer.settle(Verdict::Ack, deliveries.iter().map(|delivery| delivery.number).collect(), "");
//! consumer.settled().await?;
//! # Ok(()) }
//! ```

mod calls;
mod connection;
mod consumer;
mod error;
mod nodes;

use std::path::Path;
use std::sync::Arc;

pub use connection::{explain_tls, read_pem};
pub use consumer::Consumer;
pub use error::Error;
pub use nodes::not_taken;
pub use quayside_protocol::v1;
use stubs::cluster_client::ClusterClient;
use stubs::queues_client::QueuesClient;
use tonic::Streaming;

use self::nodes::Nodes;

/// Generated from the `.proto` files.
pub mod stubs {
    include!(concat!(env!("OUT_DIR"), "/quayside.v1.rs"));
}

/// Of HTTP/2's flow control. Its default of 64 KiB would cap each call at that much per round trip.
pub const WINDOW_BYTES: u32 = 4 << 20;

/// Room for the largest message, and others with it.
const RESPONSE_BYTES_MAX: usize = 600 << 20;
const PART_BYTES: usize = 1 << 20;

/// Cheap to clone. It connects at the first call, and again after a connection breaks.
#[derive(Clone)]
pub struct Client {
    nodes: Arc<Nodes>,
    env: String,
}

impl Client {
    /// Must be called inside a tokio runtime. `server` may leave out `http://`. With several, separated by
    /// commas, a call that one is sure not to have taken goes to the next. An empty `env` is the token's own, or
    /// else `default`.
    pub fn new(server: &str, token: &str, env: &str) -> Result<Client, Error> {
        Client::with_authority(server, token, env, None)
    }

    /// For `https://`, trusts only the authority in the given PEM file, or else those of the system.
    pub fn with_authority(
        server: &str,
        token: &str,
        env: &str,
        authority: Option<&Path>,
    ) -> Result<Client, Error> {
        Ok(Client { nodes: Arc::new(Nodes::new(server, token, authority)?), env: env.to_owned() })
    }

    /// Returns once the messages are fsynced on a majority, with the number of duplicates among them.
    pub async fn publish(&self, queue: &str, messages: Vec<v1::Message>) -> Result<u64, Error> {
        let start = v1::PublishRequest { env: self.env.clone(), queue: queue.to_owned(), messages };
        let response = self.nodes.call(start, |line, start| async move {
            match start.messages.as_slice() {
                [only] if only.body.len() > PART_BYTES => {
                    QueuesClient::new(line).publish_large(parts(start)).await
                }
                _ => QueuesClient::new(line).publish(start).await,
            }
        });
        Ok(response.await?.duplicates)
    }

    pub async fn consume(&self, queue: &str, prefetch: u32) -> Result<Consumer, Error> {
        let subscribe =
            v1::Subscribe { env: self.env.clone(), queue: queue.to_owned(), prefetch, receipts: false };
        let consumer = self.nodes.call(subscribe, |line, subscribe| async move {
            let (requests, stream) = consumer::requests(subscribe);
            let mut queues = QueuesClient::new(line).max_decoding_message_size(RESPONSE_BYTES_MAX);
            Ok(queues.consume(stream).await?.map(|responses| Consumer::new(requests, responses)))
        });
        consumer.await
    }

    /// The pieces of a backup file, in order. It is whole only if they end without an error.
    pub async fn backup(&self) -> Result<Streaming<v1::BackupPiece>, Error> {
        let pieces = self.nodes.call(v1::BackupRequest {}, |line, request| async move {
            ClusterClient::new(line).max_decoding_message_size(RESPONSE_BYTES_MAX).backup(request).await
        });
        pieces.await
    }

    pub async fn queues(&self) -> Result<Vec<v1::QueueInfo>, Error> {
        Ok(self.list_queues(v1::ListQueuesRequest::default()).await?.queues)
    }

    pub async fn streams(&self) -> Result<Vec<v1::StreamInfo>, Error> {
        Ok(self.list_streams(v1::ListStreamsRequest::default()).await?.streams)
    }

    pub async fn nodes(&self) -> Result<Vec<v1::NodeInfo>, Error> {
        Ok(self.list_nodes(v1::ListNodesRequest {}).await?.nodes)
    }

    /// One page of a queue's or a stream's failed list. An empty one is the last.
    pub async fn failed(&self, queue: &str, from: u64) -> Result<Vec<v1::Failure>, Error> {
        let request = v1::ListFailedRequest { queue: queue.to_owned(), from, ..Default::default() };
        Ok(self.list_failed(request).await?.failures)
    }

    /// One page of a stream's runs. An empty one is the last.
    pub async fn runs(&self, stream: &str, from: u64) -> Result<Vec<v1::Run>, Error> {
        Ok(self
            .list_runs(v1::ListRunsRequest { stream: stream.to_owned(), from, ..Default::default() })
            .await?
            .runs)
    }
}

fn parts(mut start: v1::PublishRequest) -> impl tokio_stream::Stream<Item = v1::PublishPart> {
    let mut body = std::mem::take(&mut start.messages[0].body);
    let first = v1::PublishPart { start: Some(start), body_bytes: body.len() as u64, ..Default::default() };
    let rest =
        std::iter::from_fn(move || (!body.is_empty()).then(|| body.split_to(PART_BYTES.min(body.len()))));
    tokio_stream::iter(
        std::iter::once(first).chain(rest.map(|body| v1::PublishPart { body, ..Default::default() })),
    )
}
