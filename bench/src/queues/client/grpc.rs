//! Quayside's own API, through its Rust client. A call publishes up to a quarter of the window, and the messages
//! of one response are acknowledged together.

use std::ops::Range;
use std::rc::Rc;

use bytes::BytesMut;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use quayside_client::Client;
use quayside_client::v1::{CreateQueueRequest, Message, QueueRequest, QueueSpec, Verdict};

use super::{Address, Confirm, Consumer, Protocol, Publisher};
use crate::queues::audit::Body;
use crate::queues::workload::{PREFETCH, Shape};

const CALLS_PER_WINDOW: usize = 4;

pub struct Grpc;

pub fn client(address: &Address) -> anyhow::Result<Client> {
    Ok(Client::new(&format!("http://127.0.0.1:{}", address.port), &address.password, "")?)
}

pub async fn declare(address: &Address, queue: &str) -> anyhow::Result<()> {
    let spec = Some(QueueSpec { name: queue.to_owned(), ..QueueSpec::default() });
    client(address)?.create_queue(CreateQueueRequest { spec, ..CreateQueueRequest::default() }).await?;
    Ok(())
}

impl Protocol for Grpc {
    type Publisher = GrpcPublisher;
    type Consumer = quayside_client::Consumer;

    async fn publisher(address: &Address, queue: &str, shape: Shape) -> anyhow::Result<GrpcPublisher> {
        let client = client(address)?;
        // The client connects at its first call, which must not be a timed one.
        client.get_queue(QueueRequest { queue: queue.to_owned(), ..QueueRequest::default() }).await?;
        Ok(GrpcPublisher {
            target: Rc::new((client, queue.to_owned())),
            call_messages: shape.window.div_ceil(CALLS_PER_WINDOW),
            body_bytes: shape.body_bytes,
            bodies: BytesMut::new(),
            called: 0,
            calls: FuturesUnordered::new(),
        })
    }

    async fn consumer(address: &Address, queue: &str) -> anyhow::Result<Self::Consumer> {
        Ok(client(address)?.consume(queue, PREFETCH.into()).await?)
    }
}

pub struct GrpcPublisher {
    target: Rc<(Client, String)>,
    call_messages: usize,
    body_bytes: usize,
    /// Those that are in no call yet, end to end.
    bodies: BytesMut,
    /// How many messages have gone into calls.
    called: u64,
    calls: FuturesUnordered<LocalBoxFuture<'static, Result<Range<u64>, quayside_client::Error>>>,
}

impl Publisher for GrpcPublisher {
    fn send(&mut self, body: &Body) {
        body.parts().iter().for_each(|part| self.bodies.extend_from_slice(part));
    }

    async fn exchange(&mut self, confirms: &mut Vec<Confirm>) -> anyhow::Result<()> {
        let bodies = self.bodies.split().freeze();
        // The next bodies then need one allocation, and are not moved as their buffer grows.
        self.bodies.reserve(bodies.len());
        for call in bodies.chunks(self.call_messages * self.body_bytes) {
            let message = |body| Message { body: bodies.slice_ref(body), ..Message::default() };
            let messages: Vec<_> = call.chunks(self.body_bytes).map(message).collect();
            let (target, numbers) = (self.target.clone(), self.called..self.called + messages.len() as u64);
            self.called = numbers.end;
            self.calls.push(
                async move { target.0.publish(&target.1, messages).await.map(|_| numbers) }.boxed_local(),
            );
        }
        match self.calls.next().await {
            Some(numbers) => confirms.extend(numbers?.map(Confirm::One)),
            None => std::future::pending().await,
        }
        Ok(())
    }
}

impl Consumer for quayside_client::Consumer {
    async fn receive(&mut self, take: &mut impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let deliveries = self.receive().await?;
        deliveries
            .iter()
            .flat_map(|delivery| &delivery.message)
            .try_for_each(|message| take(&message.body))?;
        self.settle(Verdict::Ack, deliveries.iter().map(|delivery| delivery.number).collect(), "");
        Ok(())
    }

    async fn finish(mut self) -> anyhow::Result<()> {
        self.settled().await?;
        anyhow::ensure!(self.receive().now_or_never().is_none(), "a message came when none was due");
        Ok(self.finish().await?)
    }
}
