//! Creating, changing, finding and deleting queues.

use std::fs;

use quayside_test_cluster::{stream_spec, wait_for};
use serde_json::json;

use crate::{assert_says, client, cluster, column, run, typed, write_trades};

#[test]
fn a_queue_is_edited_duplicated_purged_and_deleted() {
    let (_folder, cluster) = cluster(3);
    run(&cluster, 0, "queue create a --max-messages 5 --ack-timeout 2m");
    assert_says(typed(&cluster, 1, "queue create a"), 1, "already");
    assert_says(typed(&cluster, 1, "queue edit a --type classic"), 1, "cannot change");
    assert_says(typed(&cluster, 1, "queue edit a --reset colour"), 1, "no setting");
    let spec = &run(&cluster, 1, "queue edit a --delivery-limit 0 --reset ack_timeout_ms")["spec"];
    assert_eq!([&spec["max_messages"], &spec["delivery_limit"], &spec["ack_timeout_ms"]], [5, 0, 1_800_000]);

    run(&cluster, 2, "queue send a 1 2 3");
    let copy = run(&cluster, 2, "queue duplicate a b");
    assert_eq!([&copy["spec"]["max_messages"], &copy["total"]], [5, 0]);
    run(&cluster, 0, "queue get a");
    assert_eq!(run(&cluster, 1, "queue purge a")["messages"], 2);
    assert_eq!(run(&cluster, 1, "queue show a")["unacked"], 1);
    assert_eq!(run(&cluster, 1, "queue delete a")["messages"], 1);
    assert_says(typed(&cluster, 2, "queue send a 4"), 1, "no queue");
    assert_eq!(run(&cluster, 2, "queue create a")["total"], 0);
    let actions = ["queue create", "queue update", "queue create", "queue purge", "queue delete", "queue create"];
    assert_eq!(column(&run(&cluster, 0, "audit"), "action"), actions);
}

#[test]
fn queues_are_found_by_any_part_of_their_name_and_by_their_kind() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "env create test");
    for queue in ["Orders-2027", "old-orders --type classic", "cache7 --type classic --transient --max-messages 1", "orders --env test"] {
        run(&cluster, 0, &format!("queue create {queue}"));
    }
    run(&cluster, 0, "queue send cache7 x");
    for (filter, names) in [
        ("--search ORDERS", vec!["Orders-2027", "old-orders"]),
        ("--search 7", vec!["Orders-2027", "cache7"]),
        ("--type classic --durable", vec!["old-orders"]),
        ("--transient", vec!["cache7"]),
        ("--status full", vec!["cache7"]),
        ("--env test", vec!["orders"]),
        ("--all-envs --type quorum", vec!["Orders-2027", "orders"]),
    ] {
        assert_eq!(column(&run(&cluster, 0, &format!("queue list {filter}")), "name"), names, "{filter}");
    }
}

#[tokio::test]
async fn an_auto_delete_queue_goes_with_its_last_consumer_but_not_with_a_get() {
    let (_folder, cluster) = cluster(3);
    run(&cluster, 0, "queue create a --auto-delete");
    run(&cluster, 0, "queue get a");
    let (first, second) = (client(&cluster, 1).consume("a", 1).await.unwrap(), client(&cluster, 2).consume("a", 1).await.unwrap());
    cluster.wait_for(0, "queue", |queue| queue["consumers"] == 2);
    first.finish().await.unwrap();
    cluster.wait_for(0, "queue", |queue| queue["consumers"] == 1);
    second.finish().await.unwrap();
    cluster.wait_for(0, "queue", serde_json::Value::is_null);
}

#[test]
fn a_transient_queue_outlives_any_one_node_but_not_all() {
    let (_folder, mut cluster) = cluster(3);
    for queue in ["durable", "mirrored --transient --replicas 3", "single --transient"] {
        let name = run(&cluster, 0, &format!("queue create {queue} --type classic"))["name"].clone();
        run(&cluster, 0, &format!("queue send {} x", name.as_str().unwrap()));
    }
    let left = |cluster: &_, names: &[&str]| {
        wait_for("the queues", || {
            let list = quayside_test_cluster::Cluster::json(cluster, 0, &["queue", "list"])?;
            (column(&list, "name") == names && list.as_array()?.iter().all(|queue| queue["ready"] == 1)).then_some(())
        })
    };
    for node in 0..3 {
        cluster.restart(node);
        wait_for("the node", || cluster.json(node, &["queue", "send", "mirrored", "x"]));
        run(&cluster, node, "queue get mirrored --auto-ack");
    }
    left(&cluster, &["durable", "mirrored"]);
    (0..3).for_each(|node| cluster.kill(node));
    (0..3).for_each(|node| cluster.restart(node));
    left(&cluster, &["durable"]);
}

#[test]
fn purging_a_streams_queue_needs_force_and_its_run_adds_up() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(&stream_spec("trades", "sqlite:absent/w.db"));
    write_trades(&cluster.dir.join("inbox/a.csv"), 0..40);
    cluster.wait_for(0, "stream", |stream| stream["records"]["read"] == 40);
    assert_says(typed(&cluster, 0, "queue purge trades"), 1, "force");
    assert_eq!(run(&cluster, 0, "queue purge trades --force"), json!({"messages": 1, "records": 40}));
    let first = &run(&cluster, 0, "stream runs trades")[0];
    assert_eq!((&first["finished"], &first["records"]["discarded"]), (&json!(true), &json!(40)));

    fs::write(cluster.dir.join("inbox/b.csv"), "id\n1\n2\n").unwrap();
    cluster.wait_for(0, "stream", |stream| stream["records"]["read"] == 42);
    assert_says(typed(&cluster, 0, "queue delete trades"), 1, "force");
    assert_eq!(run(&cluster, 0, "queue delete trades --force")["records"], 2);
    assert_eq!(run(&cluster, 0, "stream list"), json!([]));
}

#[test]
fn a_drained_queue_gives_its_disk_back_with_no_further_traffic() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a --max-message-bytes 524288000");
    fs::write(cluster.dir.join("large"), vec![7; 300 << 20]).unwrap();
    run(&cluster, 0, "queue send a --file large");
    assert!(cluster.disk_mib(0) >= 300);
    let got = typed(&cluster, 0, "queue get a --raw --auto-ack").output().unwrap().stdout;
    assert!(got.len() == 300 << 20 && got.iter().all(|&byte| byte == 7));
    wait_for("the disk to shrink", || (cluster.disk_mib(0) < 200).then_some(()));
}
