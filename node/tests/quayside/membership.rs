//! Replicas that are added, removed and rebuilt.

use std::fs;

use quayside_client::v1::{Message, Verdict};
use quayside_test_cluster::{Cluster, wait_for};
use serde_json::Value;

use crate::queues::{ORDERS, messages, numbered, receive};
use crate::{assert_says, client, cluster};

pub fn wait_for_voters(cluster: &Cluster, node: usize, count: usize) -> Value {
    cluster.wait_for(node, "queue", |queue| {
        let voters = queue["voters"].as_array().into_iter().flatten();
        let settled = queue["leader"] != "" && queue["learners"] == Value::Array(Vec::new());
        settled && voters.clone().count() == count && voters.clone().all(|voter| voter != "(removed)")
    })
}

fn log_has(cluster: &Cluster, node: usize, part: &str) -> bool {
    fs::read_to_string(cluster.log(node)).unwrap().contains(part)
}

pub fn set(cluster: &Cluster, node: usize, from: &str, to: &str) {
    let path = &cluster.nodes[node].config;
    let config = fs::read_to_string(path).unwrap();
    assert!(config.contains(from));
    fs::write(path, config.replace(from, to)).unwrap();
}

#[tokio::test]
async fn messages_survive_growing_shrinking_and_the_loss_of_their_first_node() {
    let (_folder, mut cluster) = cluster(3);
    cluster.apply(&format!("{ORDERS}replicas = 1"));
    let first = wait_for_voters(&cluster, 0, 1)["leader"].clone();
    let first = cluster.nodes.iter().position(|node| first == node.name).unwrap();
    client(&cluster, 0).publish("orders", numbered(0..100)).await.unwrap();
    for replicas in [3, 2, 3] {
        cluster.apply(&format!("{ORDERS}replicas = {replicas}"));
        wait_for_voters(&cluster, 0, replicas);
    }
    cluster.kill(first);
    let mut consumer = client(&cluster, (first + 1) % 3).consume("orders", 0).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 100).await), numbered(0..100));
}

#[tokio::test]
async fn a_replica_behind_the_trim_point_catches_up_with_the_one_stuck_message() {
    let (_folder, mut cluster) = cluster(3);
    cluster.apply(ORDERS);
    wait_for_voters(&cluster, 0, 3);
    cluster.kill(2);
    let client_0 = client(&cluster, 0);
    let mut consumer = client_0.consume("orders", 0).await.unwrap();
    client_0.publish("orders", numbered(0..1)).await.unwrap();
    receive(&mut consumer, 1).await;
    for number in 1..=100 {
        client_0
            .publish("orders", vec![Message { body: vec![7; 1 << 20].into(), ..Message::default() }])
            .await
            .unwrap();
        receive(&mut consumer, 1).await;
        consumer.settle(Verdict::Ack, vec![number], "");
    }
    consumer.settled().await.unwrap();
    cluster.restart(2);
    // With the second node gone, this confirm needs the third.
    cluster.kill(1);
    client_0.publish("orders", numbered(1..2)).await.unwrap();
    assert!(log_has(&cluster, 0, "starting a transfer") || log_has(&cluster, 1, "starting a transfer"));
    // Only the third has that message now, so it must lead, and deliver from what it was sent.
    cluster.kill(0);
    cluster.restart(1);
    cluster.wait_for(2, "queue", |queue| queue["ready"] == 2);
    let mut consumer = client(&cluster, 2).consume("orders", 0).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 2).await), numbered(0..2));
}

#[tokio::test]
async fn each_node_in_turn_loses_its_data_and_no_message_is_lost() {
    let (_folder, mut cluster) = cluster(3);
    cluster.apply(ORDERS);
    client(&cluster, 0).publish("orders", numbered(0..100)).await.unwrap();
    for node in 0..3 {
        cluster.kill(node);
        let store = cluster.data(node).join("store");
        match node {
            0 => fs::remove_dir_all(cluster.data(node)).unwrap(),
            1 => fs::remove_file(store.join("rocksdb/CURRENT")).unwrap(),
            _ => {
                let files = fs::read_dir(store.join("rocksdb")).unwrap().map(|file| file.unwrap().path());
                files
                    .filter(|path| path.extension().is_some_and(|it| it == "log"))
                    .for_each(|wal| fs::write(wal, "").unwrap());
            }
        }
        cluster.restart(node);
        wait_for_voters(&cluster, node, 3);
        wait_for("the catalog's voters", || {
            let role = cluster.json(node, &["node", "list"])?[node]["role"].clone();
            (role == "voter" || role == "leader").then_some(())
        });
        assert_eq!(cluster.data(node).join("damaged-1").exists(), node > 0);
    }
    let mut consumer = client(&cluster, 0).consume("orders", 0).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 100).await), numbered(0..100));
}

#[test]
fn a_lone_node_with_damaged_data_refuses_to_start_and_keeps_it() {
    let (_folder, mut cluster) = cluster(1);
    cluster.kill(0);
    fs::write(cluster.data(0).join("store/receipt"), "scribbled").unwrap();
    assert_says(cluster.command(0, &["serve", "--config", "n1.toml"]), 1, "is damaged");
    assert!(cluster.data(0).join("store/rocksdb/CURRENT").exists());
}

#[test]
fn a_node_with_another_secret_is_kept_out() {
    let (_folder, mut cluster) = cluster(3);
    fs::write(cluster.dir.join("other.secret"), "not the cluster's own secret").unwrap();
    set(&cluster, 0, "cluster.secret", "other.secret");
    cluster.restart(0);
    wait_for("a complaint", || log_has(&cluster, 0, "another secret").then_some(()));
    cluster.wait_for(1, "node", |first| first["status"] == "down");
    assert_says(cluster.command(0, &["queue", "create", "q"]), 1, "out of touch");
    let both = format!("{},{}", cluster.nodes[0].url, cluster.nodes[1].url);
    assert_says(cluster.command(0, &["queue", "create", "q", "--server", &both]), 0, "created");
}

#[tokio::test]
async fn a_nearly_full_disk_refuses_publishes_and_still_serves_consumers() {
    let (_folder, mut cluster) = cluster(3);
    cluster.apply(ORDERS);
    let client = client(&cluster, 1);
    client.publish("orders", numbered(0..1)).await.unwrap();
    set(&cluster, 0, "disk_reserve_mib = 512", "disk_reserve_mib = 999999999");
    cluster.restart(0);
    (0..3).for_each(|node| drop(cluster.wait_for(node, "node", |first| first["status"] == "disk low")));
    let refusal = client.publish("orders", numbered(9..10)).await.unwrap_err();
    assert!(refusal.to_string().contains("node n1 is nearly full"), "{refusal}");
    let mut consumer = client.consume("orders", 0).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 1).await), numbered(0..1));

    set(&cluster, 0, "999999999", "512");
    cluster.restart(0);
    (0..3).for_each(|node| drop(cluster.wait_for(node, "node", |first| first["status"] == "up")));
    client.publish("orders", numbered(1..2)).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 1).await), numbered(1..2));
}
