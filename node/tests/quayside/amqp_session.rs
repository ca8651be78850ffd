//! A lapin connection with one channel in confirm mode.

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, Consumer, Result};
use quayside_test_cluster::Cluster;

use crate::amqp_lapin::in_time;

pub struct Session {
    pub connection: Connection,
    pub channel: Channel,
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub fn table<const N: usize>(fields: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    fields.into_iter().for_each(|(name, value)| _ = table.insert(name.into(), value));
    table
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, part: &str) {
    let error = result.err().unwrap_or_else(|| panic!("expected {part:?}, but it worked")).to_string();
    assert!(error.contains(part), "expected {part:?}, but got: {error}");
}

pub async fn next(consumer: &mut Consumer) -> Result<Delivery> {
    in_time(consumer.next()).await.expect("the consumer is not cancelled")
}

impl Session {
    /// Through the last node, while the tests' commands go to the first. The user is always `guest`.
    pub async fn log_in(cluster: &Cluster, password: &str, vhost: &str) -> Result<Session> {
        let url =
            format!("amqp://guest:{password}@127.0.0.1:{}/{vhost}", cluster.nodes.last().unwrap().amqp_port);
        let connection = in_time(Connection::connect(&url, Default::default())).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Session { connection, channel })
    }

    pub async fn admin(cluster: &Cluster) -> Session {
        Session::log_in(cluster, &cluster.token, "%2f").await.unwrap()
    }

    /// For one method that may be refused, which closes its channel.
    pub async fn spare(&self) -> Channel {
        in_time(self.connection.create_channel()).await.unwrap()
    }

    pub async fn declare(
        &self,
        queue: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> Result<()> {
        in_time(self.spare().await.queue_declare(queue.into(), options, arguments)).await.map(drop)
    }

    /// Returns whether it was taken.
    pub async fn publish_with(
        &self,
        exchange: &str,
        key: &str,
        body: &str,
        properties: BasicProperties,
    ) -> Result<bool> {
        let publish = self.channel.basic_publish(
            exchange.into(),
            key.into(),
            Default::default(),
            body.as_bytes(),
            properties,
        );
        Ok(in_time(in_time(publish).await?).await?.is_ack())
    }

    pub async fn publish(&self, exchange: &str, key: &str, body: &str) -> Result<bool> {
        self.publish_with(exchange, key, body, BasicProperties::default()).await
    }

    pub async fn get(&self, queue: &str) -> Option<Delivery> {
        let got = in_time(self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true })).await;
        got.unwrap().map(|message| message.delivery)
    }

    pub async fn consume(&self, queue: &str) -> Consumer {
        let consume =
            self.channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default());
        in_time(consume).await.unwrap()
    }
}
