//! Applications' messages, through the Rust client.

use bytes::Bytes;
use quayside_client::v1::{Delivery, Message, Verdict};
use quayside_client::{Client, Consumer, Error};
use quayside_test_cluster::{Cluster, stream_spec};
use tonic::Code;

use crate::{client, cluster};

pub const ORDERS: &str = "[[queue]]\nname = 'orders'\n";

pub fn numbered(numbers: std::ops::Range<u64>) -> Vec<Message> {
    numbers.map(|number| Message { body: number.to_string().into(), ..Message::default() }).collect()
}

pub async fn receive(consumer: &mut Consumer, count: usize) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    while deliveries.len() < count {
        let more = tokio::time::timeout(std::time::Duration::from_secs(120), consumer.receive());
        deliveries.extend(more.await.unwrap().unwrap());
    }
    deliveries
}

pub fn messages(deliveries: Vec<Delivery>) -> Vec<Message> {
    deliveries.into_iter().filter_map(|delivery| delivery.message).collect()
}

pub fn leader(cluster: &Cluster) -> usize {
    let leader = cluster.wait_for(0, "queue", |queue| queue["leader"] != "")["leader"].clone();
    cluster.nodes.iter().position(|node| leader == node.name).unwrap()
}

pub fn code<T>(result: Result<T, Error>) -> Code {
    match result.err().unwrap() {
        Error::Refused { code, .. } => code,
        other => panic!("{other}"),
    }
}

#[tokio::test]
async fn a_nack_redelivers_a_reject_goes_to_the_failed_list_and_an_ack_removes() {
    let (_folder, cluster) = cluster(3);
    cluster.apply(ORDERS);
    client(&cluster, 1).publish("orders", numbered(0..4)).await.unwrap();
    let mut consumer = client(&cluster, 2).consume("orders", 3).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 3).await), numbered(0..3));
    let queue = client(&cluster, 0).queues().await.unwrap().remove(0);
    assert_eq!((queue.ready, queue.unacked), (1, 3));

    consumer.settle(Verdict::Nack, vec![0], "");
    let again = receive(&mut consumer, 1).await.remove(0);
    assert_eq!((again.id, again.number, again.earlier_deliveries), (0, 3, 1));
    consumer.settle(Verdict::Reject, vec![1], "no such account");
    consumer.settle(Verdict::Ack, vec![3, 2], "");
    consumer.settled().await.unwrap();
    let failed = client(&cluster, 0).failed("orders", 0).await.unwrap();
    assert_eq!(
        failed.iter().map(|it| (it.message_id, it.reason.as_str())).collect::<Vec<_>>(),
        [(1, "no such account")]
    );

    drop(consumer);
    let mut successor = client(&cluster, 0).consume("orders", 10).await.unwrap();
    let left = receive(&mut successor, 1).await;
    assert_eq!(left.iter().map(|it| (it.id, it.earlier_deliveries)).collect::<Vec<_>>(), [(3, 1)]);
}

#[tokio::test]
async fn clients_of_other_nodes_see_no_gap_or_repeat_when_the_leader_is_killed() {
    let (_folder, mut cluster) = cluster(3);
    cluster.apply(ORDERS);
    let leader = leader(&cluster);
    let publisher = client(&cluster, (leader + 1) % 3);
    let mut consumer = client(&cluster, (leader + 2) % 3).consume("orders", 5000).await.unwrap();
    let publishing = tokio::spawn(async move {
        for first in (0..3000).step_by(10) {
            publisher.publish("orders", numbered(first..first + 10)).await.unwrap();
        }
    });
    let mut deliveries = receive(&mut consumer, 500).await;
    cluster.kill(leader);
    deliveries.extend(receive(&mut consumer, 3000 - deliveries.len()).await);
    publishing.await.unwrap();
    assert_eq!(messages(deliveries), numbered(0..3000));
}

#[tokio::test]
async fn a_message_of_the_largest_size_arrives_whole_after_a_restart() {
    let (_folder, mut cluster) = cluster(3);
    cluster.apply(ORDERS);
    let body: Bytes = (0..4 << 20).flat_map(u32::to_be_bytes).collect();
    let large = vec![Message { body: body.clone(), ..Message::default() }, numbered(0..1).remove(0)];
    client(&cluster, 1).publish("orders", large.clone()).await.unwrap();
    let too_large = vec![Message { body: [&body[..], b"x"].concat().into(), ..Message::default() }];
    assert_eq!(code(client(&cluster, 1).publish("orders", too_large).await), Code::OutOfRange);
    (0..3).for_each(|node| cluster.kill(node));
    (0..3).for_each(|node| cluster.restart(node));
    cluster.wait_for(2, "queue", |queue| queue["ready"] == 2);
    let mut consumer = client(&cluster, 2).consume("orders", 0).await.unwrap();
    assert!(messages(receive(&mut consumer, 2).await) == large);
}

#[tokio::test]
async fn wrong_calls_are_refused_by_name() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(&format!("{ORDERS}{}", stream_spec("feed", "sqlite:w.db")));
    let (client, url) = (client(&cluster, 0), &cluster.nodes[0].url);
    assert_eq!(code(client.publish("absent", numbered(0..1)).await), Code::NotFound);
    assert_eq!(code(client.publish("feed", numbered(0..1)).await), Code::FailedPrecondition);
    assert_eq!(code(client.consume("feed", 1).await), Code::FailedPrecondition);
    let stranger = Client::new(url, "qs_wrong", "default").unwrap();
    assert_eq!(code(stranger.publish("orders", numbered(0..1)).await), Code::Unauthenticated);
    assert_eq!(code(stranger.nodes().await), Code::Unauthenticated);
    let mut consumer = client.consume("orders", 1).await.unwrap();
    consumer.settle(Verdict::Ack, vec![7], "");
    assert!(matches!(consumer.settled().await, Err(Error::Lapsed)));
}
