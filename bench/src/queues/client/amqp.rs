//! AMQP 0-9-1, for RabbitMQ and Quayside alike: persistent messages, confirms, and one `basic.ack` a message.

use anyhow::{Context, bail, ensure};
use bytes::{Bytes, BytesMut};
use quayside_amqp::codec::{self, FRAME_OVERHEAD, Frame, Method, Properties, Table, Text};

use super::link::Link;
use super::{Address, Confirm, Consumer, Protocol, Publisher};
use crate::queues::audit::Body;
use crate::queues::workload::{PREFETCH, Shape};

const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 128 << 10;
const PERSISTENT: u8 = 2;
const CONSUMER_TAG: Text = Text::from_static("bench");

pub struct Amqp;

/// Declares a quorum queue.
pub async fn declare(address: &Address, queue: &str) -> anyhow::Result<()> {
    let mut connection = Connection::open(address).await?;
    let declare = Method::QueueDeclare {
        queue: queue.into(),
        passive: false,
        durable: true,
        exclusive: false,
        auto_delete: false,
        no_wait: false,
        arguments: Table::from_iter([("x-queue-type", "quorum".into())]),
    };
    connection.call(CHANNEL, declare).await?;
    connection.close().await
}

impl Protocol for Amqp {
    type Publisher = AmqpPublisher;
    type Consumer = AmqpConsumer;

    async fn publisher(address: &Address, queue: &str, shape: Shape) -> anyhow::Result<AmqpPublisher> {
        ensure!(shape.body_bytes + FRAME_OVERHEAD <= FRAME_MAX as usize, "a body must fit one frame");
        let mut connection = Connection::open(address).await?;
        connection.call(CHANNEL, Method::ConfirmSelect { no_wait: false }).await?;
        let (exchange, routing_key) = (Text::new(), queue.into());
        let publish = Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false };
        let properties = Properties { delivery_mode: Some(PERSISTENT), ..Properties::default() };
        let mut preamble = BytesMut::new();
        codec::put_method(&mut preamble, CHANNEL, &publish);
        codec::put_header(&mut preamble, CHANNEL, shape.body_bytes as u64, &properties.encode());
        codec::put_body_start(&mut preamble, CHANNEL, shape.body_bytes);
        Ok(AmqpPublisher { connection, preamble: preamble.freeze() })
    }

    async fn consumer(address: &Address, queue: &str) -> anyhow::Result<AmqpConsumer> {
        let mut connection = Connection::open(address).await?;
        connection
            .call(CHANNEL, Method::BasicQos { prefetch_size: 0, prefetch_count: PREFETCH, global: false })
            .await?;
        let consume = Method::BasicConsume {
            queue: queue.into(),
            consumer_tag: CONSUMER_TAG,
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: Table::default(),
        };
        connection.call(CHANNEL, consume).await?;
        Ok(AmqpConsumer { connection, delivery_tag: 0, body_size: 0, partial: Vec::new() })
    }
}

pub struct AmqpPublisher {
    connection: Connection,
    /// All that precedes a body, which is the same for each message.
    preamble: Bytes,
}

impl Publisher for AmqpPublisher {
    fn send(&mut self, body: &Body) {
        let output = &mut self.connection.link.output;
        output.extend_from_slice(&self.preamble);
        body.parts().iter().for_each(|part| output.extend_from_slice(part));
        codec::put_frame_end(output);
    }

    async fn exchange(&mut self, confirms: &mut Vec<Confirm>) -> anyhow::Result<()> {
        self.connection.link.exchange().await?;
        while let Some(frame) = self.connection.buffered()? {
            let Frame::Method(_, Method::BasicAck { delivery_tag, multiple }) = frame else {
                bail!("a publisher got {frame:?}");
            };
            let number = delivery_tag.checked_sub(1).context("a confirm has the tag 0")?;
            confirms.push(if multiple { Confirm::UpTo(number) } else { Confirm::One(number) });
        }
        Ok(())
    }
}

pub struct AmqpConsumer {
    connection: Connection,
    delivery_tag: u64,
    body_size: u64,
    /// The start of a body that comes in several frames.
    partial: Vec<u8>,
}

impl Consumer for AmqpConsumer {
    async fn receive(&mut self, take: &mut impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        // The first deliveries may have come with `basic.consume-ok`.
        let mut next = Some(self.connection.next().await?);
        while let Some(frame) = next {
            match frame {
                Frame::Method(_, Method::BasicDeliver { delivery_tag, .. }) => {
                    self.delivery_tag = delivery_tag
                }
                Frame::Header { body_size, .. } => self.body_size = body_size,
                Frame::Body(_, part) => self.take_part(&part, take)?,
                other => bail!("a consumer got {other:?}"),
            }
            next = self.connection.buffered()?;
        }
        Ok(())
    }

    async fn finish(mut self) -> anyhow::Result<()> {
        self.connection
            .call(CHANNEL, Method::BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false })
            .await?;
        self.connection.close().await
    }
}

impl AmqpConsumer {
    fn take_part(
        &mut self,
        part: &[u8],
        take: &mut impl FnMut(&[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let is_last = (self.partial.len() + part.len()) as u64 >= self.body_size;
        if is_last && self.partial.is_empty() {
            take(part)?;
        } else {
            self.partial.extend_from_slice(part);
            if !is_last {
                return Ok(());
            }
            take(&self.partial)?;
            self.partial.clear();
        }
        self.connection.put(CHANNEL, &Method::BasicAck { delivery_tag: self.delivery_tag, multiple: false });
        Ok(())
    }
}

/// With one open channel, and no heartbeats.
struct Connection {
    link: Link,
}

impl Connection {
    async fn open(address: &Address) -> anyhow::Result<Connection> {
        let mut connection = Connection { link: Link::connect(address.port).await? };
        connection.link.output.extend_from_slice(codec::PROTOCOL_HEADER);
        connection.expect("connection.start").await?;
        let login = Method::ConnectionStartOk {
            client_properties: Table::from_iter([("product", "quayside-bench".into())]),
            mechanism: "PLAIN".into(),
            response: format!("\0guest\0{}", address.password).into(),
            locale: "en_US".into(),
        };
        connection.put(0, &login);
        connection.expect("connection.tune").await?;
        connection
            .put(0, &Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max: FRAME_MAX, heartbeat: 0 });
        connection.call(0, Method::ConnectionOpen { virtual_host: "/".into() }).await?;
        connection.call(CHANNEL, Method::ChannelOpen {}).await?;
        Ok(connection)
    }

    async fn close(mut self) -> anyhow::Result<()> {
        let (reply_code, reply_text) = (200, Text::new());
        self.call(0, Method::ConnectionClose { reply_code, reply_text, class_id: 0, method_id: 0 }).await
    }

    fn put(&mut self, channel: u16, method: &Method) {
        codec::put_method(&mut self.link.output, channel, method);
    }

    async fn call(&mut self, channel: u16, method: Method) -> anyhow::Result<()> {
        self.put(channel, &method);
        self.expect(&format!("{}-ok", method.name())).await
    }

    async fn expect(&mut self, name: &str) -> anyhow::Result<()> {
        match self.next().await.with_context(|| format!("no {name} came"))? {
            Frame::Method(_, method) if method.name() == name => Ok(()),
            other => bail!("instead of {name} came {other:?}"),
        }
    }

    async fn next(&mut self) -> anyhow::Result<Frame> {
        loop {
            match self.buffered()? {
                Some(frame) => return Ok(frame),
                None => self.link.exchange().await?,
            }
        }
    }

    fn buffered(&mut self) -> anyhow::Result<Option<Frame>> {
        loop {
            match Frame::decode(&mut self.link.input, FRAME_MAX)? {
                Some(
                    Frame::Heartbeat
                    | Frame::Method(_, Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked {}),
                ) => {}
                frame => return Ok(frame),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_in_several_frames_is_joined_and_acknowledged_once() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut link = Link::connect(listener.local_addr().unwrap().port()).await.unwrap();
        let mut acks = BytesMut::new();
        for (delivery_tag, frame_bytes) in [(1, 2), (2, 5)] {
            let (consumer_tag, exchange, routing_key) = Default::default();
            let deliver = Method::BasicDeliver {
                consumer_tag,
                delivery_tag,
                redelivered: false,
                exchange,
                routing_key,
            };
            codec::put_method(&mut link.input, CHANNEL, &deliver);
            codec::put_header(&mut link.input, CHANNEL, 5, &[0, 0]);
            b"hello".chunks(frame_bytes).for_each(|part| codec::put_body(&mut link.input, CHANNEL, part));
            codec::put_method(&mut acks, CHANNEL, &Method::BasicAck { delivery_tag, multiple: false });
        }
        let mut consumer = AmqpConsumer {
            connection: Connection { link },
            delivery_tag: 0,
            body_size: 0,
            partial: Vec::new(),
        };
        let mut bodies = Vec::new();
        let mut take = |body: &[u8]| {
            bodies.push(body.to_vec());
            Ok(())
        };
        consumer.receive(&mut take).await.unwrap();
        assert_eq!(bodies, [b"hello", b"hello"]);
        assert_eq!(consumer.connection.link.output, acks);
    }
}
