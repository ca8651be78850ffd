//! The wire protocols. Those for AMQP and NATS write all that is ready with one system call, and allocate nothing
//! for a message.

pub mod amqp;
pub mod grpc;
mod link;
pub mod nats;

use super::audit::Body;
use super::workload::Shape;

/// A node on loopback.
pub struct Address {
    pub port: u16,
    pub password: String,
}

/// Messages are numbered from 0, in the order of sending.
#[derive(Clone, Copy)]
pub enum Confirm {
    One(u64),
    UpTo(u64),
}

pub trait Protocol {
    type Publisher: Publisher + 'static;
    type Consumer: Consumer + 'static;

    async fn publisher(address: &Address, queue: &str, shape: Shape) -> anyhow::Result<Self::Publisher>;
    async fn consumer(address: &Address, queue: &str) -> anyhow::Result<Self::Consumer>;
}

pub trait Publisher {
    /// Only buffers the message.
    fn send(&mut self, body: &Body);

    /// Sends what is buffered, and waits for the broker to say something. It may be cancelled.
    async fn exchange(&mut self, confirms: &mut Vec<Confirm>) -> anyhow::Result<()>;
}

pub trait Consumer {
    /// Waits for the broker to say something, and passes on and acknowledges each body. It may be cancelled.
    async fn receive(&mut self, take: &mut impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()>;

    /// Sends the last acknowledgements. A message that arrives meanwhile is one too many.
    async fn finish(self) -> anyhow::Result<()>;
}
