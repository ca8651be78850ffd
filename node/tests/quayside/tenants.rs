//! Tokens, the messaging switch, usage and tiers.

use std::fs;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use hyper_util::rt::{TokioExecutor, TokioIo};
use quayside_client::Client;
use quayside_test_cluster::{Cluster, wait_for};
use serde_json::json;

use crate::amqp_lapin::in_time;
use crate::http::connect;
use crate::limits::last_words;
use crate::{assert_says, client, cluster, column, outcome, run, run_all, typed};

/// Its id and its secret.
pub fn create_token(cluster: &Cluster, options: &str) -> (String, String) {
    let created = run(cluster, 0, &format!("token create Billing-App {options}"));
    [&created["token"]["id"], &created["secret"]].map(|text| text.as_str().unwrap().to_owned()).into()
}

#[tokio::test]
async fn deactivating_a_token_ends_its_open_calls_on_other_nodes() {
    let (_folder, cluster) = cluster(3);
    run(&cluster, 0, "queue create a");
    let (id, secret) = create_token(&cluster, "--role messaging");
    let app = || Client::new(&cluster.nodes[2].url, &secret, "").unwrap();
    let mut consumer = app().consume("a", 1).await.unwrap();
    run(&cluster, 1, &format!("token deactivate {id}"));
    assert!(consumer.receive().await.unwrap_err().to_string().contains("deactivated"));
    assert!(app().publish("a", Vec::new()).await.unwrap_err().to_string().contains("deactivated"));
    assert_eq!(
        column(&run(&cluster, 0, "token list --search billing --active false --role messaging"), "id"),
        [&id]
    );
    run(&cluster, 1, &format!("token activate {id}"));
    app().publish("a", Vec::new()).await.unwrap();

    let mut shown =
        format!("{}{}", run(&cluster, 0, "token list"), run(&cluster, 0, "audit --all-envs")).into_bytes();
    for path in fs::read_dir(cluster.data(0).join("store/rocksdb"))
        .unwrap()
        .map(|file| file.unwrap().path())
        .chain([cluster.log(0)])
    {
        shown.extend(fs::read(path).unwrap_or_default());
    }
    let shown = String::from_utf8_lossy(&shown);
    assert!(shown.contains("Billing-App") && !shown.contains(&secret));
}

#[test]
fn deactivating_a_token_closes_its_connections_and_no_others() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a");
    let (id, secret) = create_token(&cluster, "--role messaging");
    let request = |token: &str, path: &str| {
        format!("POST /api/v1/{path} HTTP/1.1\r\nHost: n1\r\nAuthorization: Bearer {token}\r\n")
    };
    let ask = |mut socket: &std::net::TcpStream, token: &str| {
        socket.write_all((request(token, "queues/a/get") + "\r\n").as_bytes()).unwrap();
        let mut head = [0; 1024];
        assert!(socket.read(&mut head).unwrap() > 0 && head.starts_with(b"HTTP/1.1 204"));
    };
    let [idle, mut stalled, other] = [&secret, &secret, &cluster.token].map(|token| {
        let socket = connect(&cluster.nodes[0].url);
        ask(&socket, token);
        socket
    });
    stalled
        .write_all((request(&secret, "Queues/Publish") + "Content-Length: 100\r\n\r\n{").as_bytes())
        .unwrap();
    run(&cluster, 0, &format!("token deactivate {id}"));
    let start = Instant::now();
    drop([idle, stalled].map(last_words));
    assert!(start.elapsed() < Duration::from_secs(15));
    ask(&other, &cluster.token);
}

#[tokio::test]
async fn an_http2_connection_of_two_tokens_closes_once_the_active_ones_call_is_over() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a");
    let ((id, secret), url) = (create_token(&cluster, "--role messaging"), &cluster.nodes[0].url);
    let socket = tokio::net::TcpStream::connect(url.trim_start_matches("http://")).await.unwrap();
    let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(socket));
    let (mut sender, connection) = handshake.await.unwrap();
    let connection = tokio::spawn(connection);
    let mut get = |token: &str, wait_ms: u32| {
        let request = hyper::Request::post(format!("{url}/api/v1/queues/a/get?wait_ms={wait_ms}"));
        sender.send_request(
            request.header("authorization", format!("Bearer {token}")).body(String::new()).unwrap(),
        )
    };
    let waiting = get(&cluster.token, 6000);
    assert_eq!(get(&secret, 0).await.unwrap().status(), 204);
    run(&cluster, 0, &format!("token deactivate {id}"));
    assert_eq!(waiting.await.unwrap().status(), 204);
    in_time(connection).await.unwrap().unwrap();
    assert!(sender.is_closed());
}

#[test]
fn the_last_admin_token_cannot_be_deactivated() {
    let (_folder, cluster) = cluster(1);
    let tokens = run(&cluster, 0, "token list");
    assert_says(
        typed(&cluster, 0, &format!("token deactivate {}", column(&tokens, "id")[0])),
        1,
        "last admin token",
    );
}

#[test]
fn a_node_that_is_out_of_touch_stops_honouring_tokens_for_data() {
    let (_folder, mut cluster) = cluster(3);
    let config = fs::read_to_string(&cluster.nodes[0].config).unwrap();
    fs::write(&cluster.nodes[0].config, config.replace("token_grace_s = 300", "token_grace_s = 1")).unwrap();
    cluster.restart(0);
    wait_for("the node", || cluster.json(0, &["queue", "create", "a", "--type", "classic"]));
    (1..3).for_each(|node| cluster.kill(node));
    wait_for("a refusal", || {
        outcome(typed(&cluster, 0, "queue send absent x")).1.contains("out of touch").then_some(())
    });
    assert_says(typed(&cluster, 0, "queue browse a"), 1, "out of touch");
    assert_eq!(column(&run(&cluster, 0, "node list"), "status"), ["up", "down", "down"]);
}

#[tokio::test]
async fn switching_messaging_off_refuses_sends_and_gets_and_keeps_the_data() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "env create test");
    for line in ["queue create a --delivery-limit 1", "queue create a --env test", "queue send a kept"] {
        run(&cluster, 0, line);
    }
    let mut consumer = client(&cluster, 0).consume("a", 1).await.unwrap();
    consumer.receive().await.unwrap();
    run(&cluster, 0, "env messaging off");
    assert!(consumer.receive().await.unwrap_err().to_string().contains("switched off"));
    assert_says(typed(&cluster, 0, "queue send a x"), 1, "switched off");
    assert_says(typed(&cluster, 0, "queue get a"), 1, "switched off");
    run(&cluster, 0, "queue send a x --env test");
    run(&cluster, 0, "env messaging off --all-envs");
    assert_says(typed(&cluster, 0, "queue send a x --env test"), 1, "switched off");
    assert_says(typed(&cluster, 0, "env delete test"), 1, "still has queues");
    run(&cluster, 0, "env messaging on --all-envs");
    run(&cluster, 0, "env messaging on");
    assert_eq!(column(&run(&cluster, 0, "queue get a"), "body"), ["kept"]);
}

#[test]
fn usage_outlives_its_queue_and_a_tier_refuses_only_if_set_to() {
    let (_folder, cluster) = cluster(3);
    run(&cluster, 0, "env create test");
    run(&cluster, 0, "env tier small --monthly-limit 3");
    for line in
        ["create a", "create b", "create a --env test", "send a 1 2", "send a 1 --env test", "delete a"]
    {
        run(&cluster, 1, &format!("queue {line}"));
    }
    assert_eq!(run(&cluster, 2, "usage")["limit_reached"], false);
    run(&cluster, 1, "queue send b 3 4");
    run(&cluster, 1, "queue send b 5");
    let usage = run(&cluster, 2, "usage");
    assert_eq!(
        (&usage["total"], &usage["limit_reached"], &usage["tier"]["name"]),
        (&json!(5), &json!(true), &json!("small"))
    );
    assert_eq!(usage["days"].as_array().unwrap().last().unwrap()["running_total"], 5);
    assert_eq!(run(&cluster, 2, "usage --all-envs")["environments"], json!({"default": 5, "test": 1}));
    let past = run(&cluster, 2, "usage --month 2024-02");
    assert_eq!((past["days"].as_array().unwrap().len(), &past["total"]), (29, &json!(0)));

    run(&cluster, 1, "env tier small --monthly-limit 3 --refuse");
    assert_says(typed(&cluster, 1, "queue send b 6"), 1, "monthly limit of 3");
    run(&cluster, 1, "queue send a 2 --env test");
    run(&cluster, 1, "env tier --none");
    run(&cluster, 1, "queue send b 6");
}

#[test]
fn refused_messages_and_duplicates_use_up_nothing_of_a_tier() {
    let (_folder, cluster) = cluster(1);
    run_all(
        &cluster,
        &["queue create a", "queue create b --max-messages 1", "env tier small --monthly-limit 3 --refuse"],
    );
    assert_says(typed(&cluster, 0, "queue send b 1 2 3 4"), 1, "took the first 1");
    run_all(&cluster, &["queue send a 2 --idempotency-key k"; 4]);
    assert_eq!(run(&cluster, 0, "queue send a 3")["sent"], 1);
    assert_eq!(run(&cluster, 0, "usage")["total"], 3);
}
