//! Nodes that join, drain, stop and die while the cluster works.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use quayside_client::Client;
use quayside_test_cluster::{Cluster, Signal, free_addresses, wait_for};
use quayside_test_postgres::Postgres;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::membership::wait_for_voters;
use crate::queues::{ORDERS, messages, numbered, receive};
use crate::supervision::{spec_with, wait_for_status};
use crate::{assert_each_trade_once, assert_says, client, cluster, column, run, typed, write_trades};

const QUEUES: usize = 11;
const FILE_ROWS: u64 = 500;

fn counts(nodes: &Value, key: &str) -> Vec<u64> {
    nodes.as_array().unwrap().iter().map(|node| node[key].as_u64().unwrap()).collect()
}

/// By who really leads, once no node leads two more than another.
fn wait_for_even_leaders(cluster: &Cluster, asked: usize, names: &[&str]) {
    wait_for("even leaders", || {
        let queues = cluster.json(asked, &["queue", "list"])?;
        let leaders = column(&queues, "leader");
        let counts: Vec<_> =
            names.iter().map(|name| leaders.iter().filter(|it| *it == name).count()).collect();
        (counts.iter().sum::<usize>() == leaders.len() && counts.iter().max()? - counts.iter().min()? <= 1)
            .then_some(())
    });
}

/// Each publish must succeed. Returns how many there were.
fn keep_publishing(client: Client, queue: String, stop: Arc<AtomicBool>) -> JoinHandle<u64> {
    tokio::spawn(async move {
        let mut sent = 0;
        while !stop.load(Relaxed) {
            client.publish(&queue, numbered(sent..sent + 1)).await.unwrap();
            sent += 1;
            tokio::time::sleep(Duration::from_millis(sent % 20)).await;
        }
        sent
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn under_load_a_node_joins_the_first_is_removed_and_a_rolling_restart_fails_no_publish() {
    let (postgres, (_folder, mut cluster)) = (Postgres::start(), cluster(3));
    run(&cluster, 0, "settings check_s=1 window_s=1");
    let queues: String = (0..QUEUES).map(|number| format!("[[queue]]\nname = 'q{number}'\n")).collect();
    cluster.apply(
        &(queues
            + &spec_with("trades", &postgres.url(), "instances = 2", "instances = 6\nautostart = false")),
    );
    // A move is no outage, so it runs on through all of this.
    run(&cluster, 0, "parser start trades");
    let stop = Arc::new(AtomicBool::new(false));
    let servers = cluster.nodes.iter().map(|node| node.url.as_str()).collect::<Vec<_>>().join(",");
    let publishers: Vec<_> = (0..QUEUES)
        .map(|number| {
            keep_publishing(
                Client::new(&servers, &cluster.token, "").unwrap(),
                format!("q{number}"),
                stop.clone(),
            )
        })
        .collect();
    let (inbox, stop_files) = (cluster.dir.join("inbox"), stop.clone());
    let feeder = std::thread::spawn(move || {
        let files = (0..).take_while(|_| !stop_files.load(Relaxed)).inspect(|file| {
            write_trades(&inbox.join(format!("{file}.csv")), file * FILE_ROWS..(file + 1) * FILE_ROWS);
            std::thread::sleep(Duration::from_millis(200));
        });
        files.count() as u64 * FILE_ROWS
    });

    cluster.join("n4", 0, &[]);
    wait_for_even_leaders(&cluster, 3, &["n1", "n2", "n3", "n4"]);
    wait_for("the new node's share", || {
        let nodes = cluster.json(3, &["node", "list"])?;
        (counts(&nodes, "replicas") == [9; 4] && counts(&nodes, "instances")[3] > 0).then_some(())
    });
    assert_says(typed(&cluster, 1, "node moves"), 0, "replicas, and n4 had");

    assert_says(typed(&cluster, 1, "node plan --drain n1"), 0, "n1 is being drained");
    assert_says(typed(&cluster, 1, "node remove n1"), 1, "is not drained");
    assert_says(typed(&cluster, 1, "node drain n1"), 0, "node n1: drained");
    let drained = cluster.wait_for_node(1, "n1", "drained");
    assert_eq!(["replicas", "leaders", "instances"].map(|key| drained[key].as_u64()), [Some(0); 3]);
    assert_eq!(drained["role"], "learner");
    run(&cluster, 1, "node remove n1");
    wait_for("the removed node to stop", || cluster.nodes[0].process.has_ended().then_some(()));
    cluster.restart(0);
    wait_for("the removed node to stop again", || cluster.nodes[0].process.has_ended().then_some(()));
    assert_eq!(column(&run(&cluster, 1, "node list"), "name"), ["n2", "n3", "n4"]);

    for node in 1..4 {
        cluster.stop(node);
        // No election timeout has had time to pass, so the others lead because it handed over.
        let queues = run(&cluster, 1 + node % 3, "queue list");
        assert!(
            column(&queues, "leader").iter().all(|leader| !["", &cluster.nodes[node].name].contains(leader))
        );
        cluster.restart(node);
        cluster.wait_for_node(node, &cluster.nodes[node].name, "up");
    }
    wait_for_even_leaders(&cluster, 1, &["n2", "n3", "n4"]);

    stop.store(true, Relaxed);
    for (number, publisher) in publishers.into_iter().enumerate() {
        let (sent, name) = (publisher.await.unwrap(), format!("q{number}"));
        assert_eq!(run(&cluster, 2, &format!("queue show {name}"))["total"], sent);
        let mut consumer = client(&cluster, 3).consume(&name, u32::MAX).await.unwrap();
        assert_eq!(messages(receive(&mut consumer, sent as usize).await), numbered(0..sent));
    }
    let rows = feeder.join().unwrap();
    cluster.wait_for(1, "stream", |stream| crate::inserted(stream) >= rows && stream["status"] == "ready");
    assert_each_trade_once(&postgres.url(), rows);
}

#[tokio::test]
async fn a_lone_node_grows_to_three_and_its_queues_gain_replicas() {
    let (_folder, mut cluster) = cluster(1);
    // As `quayside serve` is with no configuration: no seeds, and no secret.
    let config = std::fs::read_to_string(&cluster.nodes[0].config).unwrap();
    let lines = config.lines().filter(|line| !line.starts_with("seeds") && !line.starts_with("secret_file"));
    std::fs::write(&cluster.nodes[0].config, lines.collect::<Vec<_>>().join("\n")).unwrap();
    cluster.restart(0);
    cluster.wait_for_node(0, "n1", "up");
    cluster.apply(ORDERS);
    client(&cluster, 0).publish("orders", numbered(0..100)).await.unwrap();
    cluster.join("n2", 0, &[]);
    cluster.join("n3", 1, &[]);
    wait_for_voters(&cluster, 0, 3);
    wait_for("the catalog's voters", || {
        (!column(&run(&cluster, 0, "node list"), "role").contains(&"learner")).then_some(())
    });
    cluster.kill(0);
    let mut consumer = client(&cluster, 2).consume("orders", 0).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 100).await), numbered(0..100));
    cluster.restart(0);
    cluster.wait_for_node(2, "n1", "up");
}

#[test]
fn a_join_token_does_nothing_else_and_expires() {
    let (_folder, cluster) = cluster(1);
    let token = |line| run(&cluster, 0, line)["secret"].as_str().unwrap().to_owned();
    let (valid, expired) = (token("node token"), token("node token --valid-for 1ms"));
    let [peer] = free_addresses();
    assert_says(typed(&cluster, 0, &format!("node list --token {valid}")), 1, "a join token cannot");
    for (name, token, message) in [
        ("n2", expired, "has expired"),
        ("n2", token("token create r --role read-only --all-envs"), "cannot make this call"),
        ("n1", valid, "n1.toml exists"),
    ] {
        assert_says(
            typed(&cluster, 0, &format!("join --name {name} --peer-listen {peer} --token {token}")),
            1,
            message,
        );
    }
    std::fs::write(
        cluster.dir.join("twin.toml"),
        format!("name = 'n1'\ndata = 'twin'\npeer_listen = '{peer}'"),
    )
    .unwrap();
    assert_says(typed(&cluster, 0, "join --config twin.toml"), 1, "n1 is running at");
    assert_says(typed(&cluster, 0, "node drain n1"), 1, "no other node");
}

#[test]
fn a_dead_nodes_instances_move_and_its_replicas_are_rebuilt_after_the_grace_period() {
    let (postgres, (_folder, mut cluster)) = (Postgres::start(), cluster(3));
    cluster.join("n4", 0, &["--zone", "east"]);
    cluster.apply(&spec_with("trades", &postgres.url(), "labels = { zone = 'east' }", "instances = 4"));
    let voters = |cluster: &Cluster| -> BTreeSet<String> {
        serde_json::from_value(wait_for_voters(cluster, 3, 3)["voters"].clone()).unwrap()
    };
    assert!(voters(&cluster).contains("n4"), "it is alone in its zone");
    assert_eq!(column(&wait_for_status(&cluster, "connector", "ready")["instances"], "node"), ["n4"]);
    let parser = wait_for_status(&cluster, "parser", "ready");
    let victim = voters(&cluster)
        .into_iter()
        .find(|it| it != "n4" && column(&parser["instances"], "node").contains(&it.as_str()));
    let victim = victim.unwrap();
    cluster.kill(cluster.nodes.iter().position(|node| node.name == victim).unwrap());
    cluster.wait_for(3, "parser", |it| {
        it["status"] == "ready" && !column(&it["instances"], "node").contains(&victim.as_str())
    });
    assert!(voters(&cluster).contains(&victim));

    run(&cluster, 3, "settings rebuild_after_s=1");
    cluster.wait_for_node(3, &victim, "lost");
    wait_for("a new replica", || (!voters(&cluster).contains(&victim)).then_some(()));
    assert_says(typed(&cluster, 3, "node moves"), 0, &format!("{victim} has been down for too long"));
    run(&cluster, 3, &format!("node remove {victim}"));
    assert_says(typed(&cluster, 3, "node drain n4"), 0, "no other node may run connector trades");
    assert_says(typed(&cluster, 3, "node remove n4"), 1, "only n4 may run connector trades");
    run(&cluster, 3, "node resume n4");
    assert!(voters(&cluster).contains("n4"));
}

#[tokio::test]
async fn a_stopping_node_confirms_what_it_has_read_and_then_closes_its_amqp_connections() {
    let (_folder, cluster) = cluster(3);
    cluster.apply(ORDERS);
    let connection = lapin::Connection::connect(&cluster.amqp_url(1), Default::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
    let mut confirmed = 0;
    let error = loop {
        if confirmed == 20 {
            cluster.nodes[1].process.signal(Signal::TERM);
        }
        let publish = channel.basic_publish(
            "".into(),
            "orders".into(),
            BasicPublishOptions::default(),
            b"m",
            Default::default(),
        );
        match async { publish.await?.await }.await {
            Ok(_) => confirmed += 1,
            Err(error) => break error,
        }
    };
    wait_for("the node to stop", || cluster.nodes[1].process.has_ended().then_some(()));
    assert_eq!(run(&cluster, 0, "queue show orders")["ready"], confirmed, "{error}");
    assert!(!connection.status().connected());
}
