//! Backups, restores, and the permanent loss of a majority.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use quayside_client::v1::{Message, Verdict};
use quayside_test_cluster::{Cluster, query, stream_spec, wait_for};

use crate::membership::wait_for_voters;
use crate::queues::{ORDERS, messages, numbered, receive};
use crate::streams::{sqlite, wait_for_rows};
use crate::supervision::wait_for_status;
use crate::{
    assert_each_trade_once, assert_says, client, cluster, column, run, run_all, typed, write_trades,
};

fn wipe(cluster: &mut Cluster, node: usize) {
    cluster.kill(node);
    fs::remove_dir_all(cluster.data(node)).unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_backup_of_a_busy_cluster_restores_its_queues_and_holds_its_streams() {
    let (_folder, mut cluster) = cluster(3);
    let url = sqlite(&cluster, "w");
    cluster.apply(&format!("{ORDERS}\n[[queue]]\nname = 'pictures'\n{}", stream_spec("trades", &url)));
    run_all(&cluster, &["queue create scratch --type classic --transient", "tag create kept"]);
    write_trades(&cluster.dir.join("inbox/a.csv"), 0..100);
    wait_for_rows(&cluster, 100);
    run(&cluster, 0, "parser stop trades");
    wait_for_status(&cluster, "parser", "stopped");
    write_trades(&cluster.dir.join("inbox/b.csv"), 100..130);
    cluster.wait_for(0, "stream", |stream| stream["records"]["read"] == 130);
    let old = client(&cluster, 1);
    let picture = |shade| Message { body: vec![shade; 3 << 20].into(), ..Message::default() };
    old.publish("pictures", (0..5).map(picture).collect()).await.unwrap();
    old.publish("orders", numbered(0..100)).await.unwrap();
    let mut consumer = old.consume("orders", 10).await.unwrap();
    receive(&mut consumer, 10).await;
    consumer.settle(Verdict::Ack, vec![0, 1], "");
    consumer.settle(Verdict::Reject, vec![2], "no such account");
    consumer.settled().await.unwrap();
    let publisher = tokio::spawn(async move {
        for number in 100.. {
            old.publish("orders", numbered(number..number + 1)).await.unwrap();
        }
    });
    assert_says(typed(&cluster, 2, "backup all.backup"), 0, "3 queues");
    publisher.abort();
    let path = cluster.dir.join("all.backup");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);

    assert_says(typed(&cluster, 0, "restore all.backup --config n1.toml"), 1, "another node is running");
    cluster.kill(0);
    assert_says(typed(&cluster, 0, "restore all.backup --config n1.toml"), 1, "restore into an empty folder");
    (0..3).for_each(|node| wipe(&mut cluster, node));
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (bytes, message) in
        [(&whole[..whole.len() - 1], "cut short"), (&flipped, "damaged"), (b"id\n1\n", "no backup")]
    {
        fs::write(cluster.dir.join("bad.backup"), bytes).unwrap();
        assert_says(typed(&cluster, 0, "restore bad.backup --config n1.toml"), 1, message);
    }
    assert_says(typed(&cluster, 0, "restore all.backup --config n1.toml"), 0, "restored 3 queues");
    (0..3).for_each(|node| cluster.restart(node));
    wait_for_voters(&cluster, 2, 3);
    assert_eq!(column(&run(&cluster, 2, "queue list"), "name"), ["orders", "pictures", "trades"]);
    assert_eq!(column(&run(&cluster, 2, "tag list"), "name"), ["kept"]);
    assert_says(typed(&cluster, 2, "queue failed orders"), 0, "no such account");
    let ready = run(&cluster, 2, "queue show orders")["ready"].as_u64().unwrap();
    let mut consumer = client(&cluster, 2).consume("orders", u32::MAX).await.unwrap();
    assert!(ready >= 97 && messages(receive(&mut consumer, ready as usize).await) == numbered(3..3 + ready));
    let mut consumer = client(&cluster, 1).consume("pictures", 0).await.unwrap();
    assert!(messages(receive(&mut consumer, 5).await) == (0..5).map(picture).collect::<Vec<_>>());

    assert_eq!(run(&cluster, 0, "connector show trades")["status"], "stopped");
    assert_says(typed(&cluster, 0, "parser start trades"), 1, "--accept-repeats");
    run_all(&cluster, &["parser start --all --accept-repeats", "connector start --all --accept-repeats"]);
    write_trades(&cluster.dir.join("inbox/c.csv"), 130..131);
    wait_for_rows(&cluster, 131);
    assert_each_trade_once(&url, 131);
}

#[tokio::test]
async fn one_survivor_of_three_goes_on_with_all_that_it_holds_and_grows_again() {
    let (_folder, mut cluster) = cluster(3);
    let url = sqlite(&cluster, "w");
    cluster.apply(&format!("{ORDERS}\n{}node = 'n3'", stream_spec("trades", &url)));
    wait_for_voters(&cluster, 0, 3);
    // From here on nothing is confirmed without the survivor, which may not know that the last has committed.
    wipe(&mut cluster, 1);
    write_trades(&cluster.dir.join("inbox/a.csv"), 0..10);
    wait_for_rows(&cluster, 10);
    client(&cluster, 0).publish("orders", numbered(0..100)).await.unwrap();
    wipe(&mut cluster, 0);
    cluster.kill(2);

    assert_says(typed(&cluster, 2, "recover --config n3.toml"), 0, "of the catalog, whose voters are");
    assert_says(typed(&cluster, 2, "recover --config n3.toml --lost n1"), 1, "a majority of them is left");
    assert_says(typed(&cluster, 2, "recover --config n3.toml --lost n1,n3"), 1, "n3 is this node");
    assert_says(typed(&cluster, 2, "recover --config n3.toml --lost n1,n2"), 0, "removed 2 nodes");
    cluster.restart(2);
    cluster.wait_for_node(2, "n3", "up");
    assert_says(typed(&cluster, 2, "queue recover"), 0, "would go on from n3");
    assert_eq!(column(&run(&cluster, 2, "queue recover --accept-loss"), "name"), ["orders", "trades"]);
    client(&cluster, 2).publish("orders", numbered(100..101)).await.unwrap();
    run(&cluster, 2, "parser start --all --accept-repeats");
    run(&cluster, 2, "connector start --all --accept-repeats");
    write_trades(&cluster.dir.join("inbox/b.csv"), 10..15);
    wait_for("the new file", || (query(&url, "SELECT count(*) FROM trades") == "15").then_some(()));
    assert_each_trade_once(&url, 15);

    cluster.join("n4", 2, &[]);
    cluster.join("n5", 2, &[]);
    wait_for_voters(&cluster, 2, 3);
    cluster.stop(2);
    let mut consumer = client(&cluster, 4).consume("orders", 0).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 101).await), numbered(0..101));
}

#[tokio::test]
async fn of_two_survivors_of_five_the_longer_log_wins_and_the_other_follows() {
    let (_folder, mut cluster) = cluster(5);
    cluster.apply(&format!("{ORDERS}replicas = 5"));
    wait_for_voters(&cluster, 0, 5);
    client(&cluster, 0).publish("orders", numbered(0..10)).await.unwrap();
    (2..4).for_each(|node| cluster.kill(node));
    client(&cluster, 0).publish("orders", numbered(10..20)).await.unwrap();
    (0..3).for_each(|node| wipe(&mut cluster, node));
    cluster.kill(4);
    run(&cluster, 3, "recover --config n4.toml --lost n1,n2,n3");
    (3..5).for_each(|node| cluster.restart(node));
    wait_for("both voters", || {
        let nodes = cluster.json(4, &["node", "list"])?;
        (column(&nodes, "role").iter().all(|role| ["leader", "voter"].contains(role))
            && nodes.as_array()?.len() == 2)
            .then_some(())
    });
    assert_eq!(column(&run(&cluster, 3, "queue recover --accept-loss"), "node"), ["n5"]);
    wait_for_voters(&cluster, 3, 2);
    let mut consumer = client(&cluster, 3).consume("orders", 0).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 20).await), numbered(0..20));
}

#[tokio::test]
async fn a_queue_that_loses_its_majority_is_recovered_while_its_clients_node_runs_on() {
    let (_folder, mut cluster) = cluster(3);
    cluster.apply(&format!("{ORDERS}replicas = 2"));
    let voters = wait_for_voters(&cluster, 0, 2)["voters"].clone();
    let lost = cluster.nodes.iter().position(|node| voters[0] == node.name).unwrap();
    let (name, other) = (cluster.nodes[lost].name.clone(), (lost + 2) % 3);
    client(&cluster, other).publish("orders", numbered(0..10)).await.unwrap();
    wipe(&mut cluster, lost);
    wait_for("the refusal", || {
        crate::outcome(typed(&cluster, other, &format!("node remove {name}")))
            .1
            .contains("no majority: orders")
            .then_some(())
    });
    run(&cluster, other, &format!("node remove {name} --force"));
    run(&cluster, other, "queue recover --accept-loss");
    wait_for_voters(&cluster, other, 2);
    let mut consumer = client(&cluster, other).consume("orders", 0).await.unwrap();
    client(&cluster, other).publish("orders", numbered(10..11)).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 11).await), numbered(0..11));
}
