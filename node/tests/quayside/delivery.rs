//! Gets, limits, timers and the failed list, through the command line and curl.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use quayside_client::v1::Verdict;
use quayside_test_cluster::{Cluster, stdout_of};
use serde_json::json;

use crate::queues::{leader, numbered, receive};
use crate::{assert_says, client, cluster, column, run, typed};

/// Returns the receipt.
fn get_one(cluster: &Cluster, node: usize, body: &str) -> String {
    let got = run(cluster, node, "queue get a --wait 60s");
    assert_eq!(column(&got, "body"), [body]);
    column(&got, "receipt")[0].to_owned()
}

#[test]
fn curl_alone_sends_gets_and_acks_through_three_nodes() {
    let (_folder, cluster) = cluster(3);
    run(&cluster, 0, "queue create a");
    let curl = |node: usize, path: &str, more: &[&str]| {
        let url = format!("{}/api/v1/queues/a/{path}", cluster.nodes[node].url);
        stdout_of(Command::new("curl").args(["-isS", "--noproxy", "*", "-XPOST", "--oauth2-bearer", &cluster.token, &url]).args(more))
    };
    let send = ["-d", "<b>hi</b>", "-H", "Quayside-Header-From: Zo%C3%AB%0A", "-H", "Idempotency-Key: k"];
    assert!(curl(0, "send", &send).ends_with("{\"duplicates\":0}\n"));
    assert!(curl(1, "send", &send).ends_with("{\"duplicates\":1}\n"));
    assert_eq!(run(&cluster, 0, "queue browse a")[0]["headers"], json!({"from": "Zoë\n"}));
    let got = curl(1, "get", &[]);
    assert!(got.ends_with("\r\n<b>hi</b>") && got.contains("quayside-header-from: Zo%C3%AB%0A") && got.contains("nosniff"), "{got}");
    let ack = format!("ack?receipt={}", got.lines().find_map(|line| line.strip_prefix("quayside-receipt: ")).unwrap());
    assert!(curl(2, &ack, &[]).starts_with("HTTP/1.1 204"));
    assert!(curl(2, &ack, &[]).contains("no longer held"));
    assert!(curl(0, "get?wait_ms=50", &[]).starts_with("HTTP/1.1 204"));
    assert!(curl(0, "get?wiat_ms=50", &[]).contains("wiat_ms"));
    assert!(curl(0, "send", &["-H", "Content-Length: 99999999"]).contains("max_message_bytes"));
}

#[test]
fn the_python_example_sends_and_receives_with_only_the_proto_files() {
    let (_folder, cluster) = cluster(1);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let python = || Command::new("/usr/bin/python3");
    let outputs = ["--python_out", "--grpc_python_out"].map(|option| format!("{option}={}", cluster.dir.display()));
    let protos = ["quayside/v1/admin.proto", "quayside/v1/queues.proto"];
    stdout_of(python().args(["-m", "grpc_tools.protoc", "-I."]).args(outputs).args(protos).current_dir(root.join("protocol/proto")));
    let script = root.join("cluster-config/python/hello.py");
    let variables = [("QUAYSIDE_SERVER", cluster.nodes[0].url.as_str()), ("QUAYSIDE_TOKEN", &cluster.token), ("no_proxy", "127.0.0.1")];
    assert_eq!(stdout_of(python().arg(&script).envs(variables).env("PYTHONPATH", &cluster.dir)), "hello en\n");
    assert_eq!(run(&cluster, 0, "queue show greetings")["total"], 0);
    let page = fs::read_to_string(root.join("docs/queues.md")).unwrap();
    assert!(page.contains(&fs::read_to_string(script).unwrap()), "the docs show another script");
}

#[test]
fn a_receipt_and_an_idempotency_key_outlive_the_leader() {
    let (_folder, mut cluster) = cluster(3);
    run(&cluster, 0, "queue create a");
    let first = leader(&cluster);
    run(&cluster, first, "queue send a x --idempotency-key k");
    let receipt = get_one(&cluster, first, "x");
    cluster.kill(first);
    let other = (first + 1) % 3;
    assert_eq!(run(&cluster, other, "queue send a x y --idempotency-key k"), json!({"sent": 1, "duplicates": 1}));
    run(&cluster, other, &format!("queue ack a {receipt}"));
    assert_eq!(column(&run(&cluster, other, "queue browse a"), "body"), ["y"]);
}

#[test]
fn higher_priorities_go_first_and_delayed_messages_never_early() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a");
    let sent = Instant::now();
    for message in ["later --delay 2s --priority 9", "tomorrow --delay 1day", "low", "high --priority 5", "lower"] {
        run(&cluster, 0, &format!("queue send a {message}"));
    }
    assert_eq!(column(&run(&cluster, 0, "queue browse a --from 1 --count 2"), "state"), ["delayed", "ready"]);
    let printed = stdout_of(&mut typed(&cluster, 0, "queue consume a --count 4"));
    assert!(sent.elapsed() >= Duration::from_secs(2));
    assert_eq!(printed.replace("later\n", ""), "high\nlow\nlower\n");
    assert_eq!(run(&cluster, 0, "queue show a")["total"], 1);
}

#[test]
fn a_full_queue_names_its_limit_and_takes_more_once_there_is_room() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a --max-messages 2 --max-bytes 100 --max-message-bytes 90");
    assert_says(typed(&cluster, 0, "queue send a 1 2 3 --idempotency-key k"), 1, "max_messages is 2, and it holds 2. It took the first 2");
    run(&cluster, 0, "queue get a --auto-ack --count 5");
    assert_says(typed(&cluster, 0, &format!("queue send a {}", "x".repeat(91))), 1, "max_message_bytes is 90");
    let send_60 = format!("queue send a {}", "x".repeat(60));
    run(&cluster, 0, &send_60);
    assert_says(typed(&cluster, 0, &send_60), 1, "max_bytes is 100");
}

#[test]
fn what_times_out_comes_back_and_what_keeps_failing_or_expires_can_be_replayed() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a --ack-timeout 100ms --delivery-limit 2 --retry-delay 500ms");
    run(&cluster, 0, "queue send a x");
    let first_taken = Instant::now();
    let lapsed = get_one(&cluster, 0, "x");
    cluster.wait_for(0, "queue", |queue| queue["unacked"] == 0);
    run(&cluster, 0, "queue edit a --reset ack_timeout_ms");
    let receipt = get_one(&cluster, 0, "x");
    assert!(first_taken.elapsed() >= Duration::from_millis(600));
    assert_says(typed(&cluster, 0, &format!("queue ack a {lapsed}")), 1, "timed out");
    run(&cluster, 0, &format!("queue nack a {receipt} --reason broken"));

    run(&cluster, 0, "queue send a y z");
    run(&cluster, 0, "queue edit a --message-ttl 1ms");
    cluster.wait_for(0, "queue", |queue| queue["failed"] == 3);
    let failed = run(&cluster, 0, "queue failed a");
    for (reason, part) in column(&failed, "reason").iter().zip(["delivery_limit (2); the last time: broken", "expired", "expired"]) {
        assert!(reason.contains(part), "{reason}");
    }
    assert_eq!(run(&cluster, 0, "queue discard a 1 1 7")["count"], 1);
    assert_eq!(run(&cluster, 0, "queue replay a --all")["count"], 2);
    assert_eq!(column(&run(&cluster, 0, "queue get a --count 9 --auto-ack"), "body"), ["x", "z"]);
    assert_eq!(run(&cluster, 0, "queue show a")["bytes"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poison_message_fails_alone_though_it_kills_each_consumer() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a --delivery-limit 2");
    let client = client(&cluster, 0);
    client.publish("a", numbered(0..6)).await.unwrap();
    let mut done = Vec::new();
    while done.len() < 5 {
        let mut consumer = client.consume("a", 10).await.unwrap();
        while done.len() < 5
            && let batch = receive(&mut consumer, 1).await
            && batch.iter().all(|delivery| delivery.id != 3)
        {
            consumer.settle(Verdict::Ack, batch.iter().map(|delivery| delivery.number).collect(), "");
            consumer.settled().await.unwrap();
            done.extend(batch.iter().map(|delivery| delivery.id));
        }
        drop(consumer);
        cluster.wait_for(0, "queue", |queue| queue["consumers"] == 0);
    }
    assert_eq!(done, [0, 1, 2, 4, 5]);
    assert_eq!(client.failed("a", 0).await.unwrap().iter().map(|it| it.message_id).collect::<Vec<_>>(), [3]);
}

#[tokio::test]
async fn a_single_active_consumer_gets_everything_until_it_leaves() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a --single-active-consumer");
    let client = client(&cluster, 0);
    let (mut first, mut second) = (client.consume("a", 4).await.unwrap(), client.consume("a", 10).await.unwrap());
    client.publish("a", numbered(0..6)).await.unwrap();
    receive(&mut first, 4).await;
    assert_eq!(run(&cluster, 0, "queue show a")["ready"], 2);
    first.finish().await.unwrap();
    assert_eq!(crate::queues::messages(receive(&mut second, 6).await), numbered(0..6));
}
