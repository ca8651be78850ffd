//! lapin as the client, while nodes fail.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, Consumer, PublisherConfirm};
use quayside_test_cluster::{Cluster, wait_for};

use crate::cluster;
use crate::membership::set;
use crate::queues::leader;

const QUEUE: &str = "orders";
/// How many messages a publisher leaves unconfirmed, and a consumer unacknowledged.
const WINDOW: u16 = 200;

pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("an answer in time")
}

/// Never connects again, so whatever it does after a failure shows that its connection has lasted.
struct Client {
    connection: Connection,
    channel: Channel,
    unconfirmed: VecDeque<PublisherConfirm>,
}

impl Client {
    /// Declares the queue, too.
    async fn connect(cluster: &Cluster, node: usize) -> Client {
        let url = cluster.amqp_url(node);
        let connection = in_time(Connection::connect(&url, Default::default())).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        channel.confirm_select(Default::default()).await.unwrap();
        channel.basic_qos(WINDOW, Default::default()).await.unwrap();
        let client = Client { connection, channel, unconfirmed: VecDeque::new() };
        client.ready().await;
        client
    }

    async fn ready(&self) -> u32 {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let declare = self.channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), arguments);
        in_time(declare).await.unwrap().message_count()
    }

    /// Returns with the last messages still unconfirmed.
    async fn send(&mut self, numbers: Range<u64>) {
        for number in numbers {
            self.await_confirms(usize::from(WINDOW) - 1).await;
            let (body, properties) = (number.to_be_bytes(), BasicProperties::default().with_delivery_mode(2));
            let publish =
                self.channel.basic_publish("".into(), QUEUE.into(), Default::default(), &body, properties);
            self.unconfirmed.push_back(in_time(publish).await.unwrap());
        }
    }

    async fn await_confirms(&mut self, left: usize) {
        for confirm in self.unconfirmed.drain(..self.unconfirmed.len().saturating_sub(left)) {
            assert_eq!(in_time(confirm).await.unwrap(), Confirmation::Ack(None));
        }
    }

    async fn publish(&mut self, numbers: Range<u64>) {
        self.send(numbers).await;
        self.await_confirms(0).await;
    }

    async fn consume(&self) -> Consumer {
        let consume =
            self.channel.basic_consume(QUEUE.into(), "".into(), Default::default(), Default::default());
        in_time(consume).await.unwrap()
    }

    /// The queue holds these, in order, and no others.
    async fn assert_receives_only(self, numbers: Range<u64>) {
        let mut consumer = self.consume().await;
        for expected in numbers {
            assert_eq!(number(&acknowledge_next(&mut consumer).await), expected);
        }
        // Closing would return whatever else had been delivered.
        in_time(self.channel.close(200, "".into())).await.unwrap();
        let channel = self.connection.create_channel().await.unwrap();
        assert_eq!(Client { channel, ..self }.ready().await, 0);
    }
}

async fn acknowledge_next(consumer: &mut Consumer) -> Delivery {
    let delivery = in_time(consumer.next()).await.expect("the consumer is not cancelled").unwrap();
    delivery.ack(BasicAckOptions::default()).await.unwrap();
    delivery
}

fn number(delivery: &Delivery) -> u64 {
    u64::from_be_bytes(delivery.data.as_slice().try_into().unwrap())
}

/// The queue's leader, and a client on each other node.
async fn clients_beside_the_leader(cluster: &Cluster) -> (usize, Client, Client) {
    Client::connect(cluster, 0).await;
    let leader = leader(cluster);
    let first = Client::connect(cluster, (leader + 1) % 3).await;
    (leader, first, Client::connect(cluster, (leader + 2) % 3).await)
}

#[tokio::test(flavor = "multi_thread")]
async fn messages_confirmed_through_each_node_arrive_in_order() {
    let (_folder, cluster) = cluster(3);
    for (node, numbers) in [0..1000, 1000..2000, 2000..3000].into_iter().enumerate() {
        Client::connect(&cluster, node).await.publish(numbers).await;
    }
    Client::connect(&cluster, 0).await.assert_receives_only(0..3000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publisher_stays_connected_and_loses_and_repeats_nothing_when_the_leader_is_killed() {
    let (_folder, mut cluster) = cluster(3);
    let (leader, mut publisher, receiver) = clients_beside_the_leader(&cluster).await;
    publisher.send(0..2000).await;
    cluster.kill(leader);
    publisher.publish(2000..4000).await;
    receiver.assert_receives_only(0..4000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_stays_subscribed_and_misses_nothing_when_the_leader_is_killed() {
    let (_folder, mut cluster) = cluster(3);
    let (leader, mut publisher, receiver) = clients_beside_the_leader(&cluster).await;
    publisher.publish(0..4000).await;
    let (mut consumer, mut expected) = (receiver.consume().await, 0);
    while expected < 4000 {
        let delivery = acknowledge_next(&mut consumer).await;
        // An acknowledgement may die with the leader. The message must then say that it comes again.
        if number(&delivery) < expected {
            assert!(delivery.redelivered, "{} came twice, unmarked", number(&delivery));
            continue;
        }
        assert_eq!(number(&delivery), expected);
        expected += 1;
        if expected == 2000 {
            cluster.kill(leader);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_publisher_is_blocked_while_a_disk_is_nearly_full_and_then_confirmed() {
    let (_folder, mut cluster) = cluster(3);
    let mut publisher = Client::connect(&cluster, 1).await;
    set(&cluster, 0, "disk_reserve_mib = 512", "disk_reserve_mib = 999999999");
    cluster.restart(0);
    (0..3).for_each(|node| drop(cluster.wait_for(node, "node", |first| first["status"] == "disk low")));
    publisher.send(0..1).await;
    wait_for("connection.blocked", || publisher.connection.status().blocked().then_some(()));

    set(&cluster, 0, "999999999", "512");
    cluster.restart(0);
    wait_for("connection.unblocked", || (!publisher.connection.status().blocked()).then_some(()));
    publisher.publish(1..2).await;
    publisher.assert_receives_only(0..2).await;
}
