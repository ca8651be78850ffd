//! Oversized, malformed and endless input, on each port.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use quayside_amqp::codec::PROTOCOL_HEADER;
use quayside_client::v1::Message;
use quayside_test_cluster::{Cluster, peak_mib, stdout_of, wait_for};

use crate::http::{assert_refused, begin, connect, curl, post};
use crate::queues::{ORDERS, messages, numbered, receive};
use crate::{BINARY, client, cluster};

/// All that the node says before it hangs up, which it must.
#[track_caller]
pub fn last_words(mut socket: TcpStream) -> String {
    let mut words = Vec::new();
    if let Err(error) = socket.read_to_end(&mut words) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&words).into()
}

/// Sends `piece` until the node hangs up, which it must within 128 MiB.
#[track_caller]
fn flood(mut socket: TcpStream, piece: &[u8]) -> String {
    socket.set_write_timeout(Some(Duration::from_secs(50))).unwrap();
    assert!((0..(128 << 20) / piece.len()).any(|_| socket.write_all(piece).is_err()));
    last_words(socket)
}

fn peer_port(cluster: &Cluster) -> String {
    let config: toml::Table = fs::read_to_string(&cluster.nodes[0].config).unwrap().parse().unwrap();
    config["peer_listen"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn an_oversized_request_is_refused_from_its_declared_length() {
    let (_folder, cluster) = cluster(1);
    let said = last_words(begin(&cluster, "Queues/Publish", "Content-Length: 33554433"));
    assert!(said.starts_with("HTTP/1.1 413") && said.contains("32 MiB"), "{said}");

    fs::write(cluster.dir.join("prefix"), [0, 0xff, 0xff, 0xff, 0xff]).unwrap();
    let mut grpc = curl(&cluster, "../../quayside.v1.Queues/Publish");
    grpc.args(["--http2-prior-knowledge", "-i", "-H", "Content-Type: application/grpc"]);
    let said = stdout_of(grpc.args(["--oauth2-bearer", &cluster.token, "--data-binary", "@prefix"]));
    assert!(said.contains("grpc-status: 11"), "{said}");

    let large = Message { body: vec![0; 17 << 20].into(), ..Message::default() };
    let error = client(&cluster, 0).publish("orders", vec![large; 2]).await.unwrap_err();
    assert!(error.to_string().contains("32 MiB"), "{error}");
}

#[tokio::test]
async fn a_request_of_countless_empty_values_is_refused_before_it_is_decoded() {
    let (_folder, cluster) = cluster(1);
    let error = client(&cluster, 0).publish("orders", vec![Message::default(); 600_000]).await.unwrap_err();
    assert!(error.to_string().contains("500000 values"), "{error}");
    fs::write(cluster.dir.join("many"), format!("{{\"messages\": [{}{{}}]}}", "{},".repeat(10_000_000)))
        .unwrap();
    assert_refused(post(&cluster, "Queues/Publish", "@many"), 413, "500000 values");
    assert!(peak_mib(cluster.nodes[0].process.id).unwrap() < 250);
}

#[test]
fn endless_input_is_cut_off_on_both_ports() {
    let (_folder, cluster) = cluster(1);
    let chunk = format!("10000\r\n{}\r\n", " ".repeat(0x10000));
    for call in ["Queues/Publish", "Queues/Consume"] {
        let said = flood(begin(&cluster, call, "Transfer-Encoding: chunked"), chunk.as_bytes());
        assert!(said.starts_with("HTTP/1.1 413"), "{said}");
    }
    let mut socket = connect(&cluster.nodes[0].url);
    socket.write_all(b"POST / HTTP/1.1\r\nEndless: ").unwrap();
    assert!(flood(socket, &[b'a'; 4096]).starts_with("HTTP/1.1 431"));
    assert!(flood(connect(&cluster.nodes[0].url), &[0xff; 4096]).starts_with("HTTP/1.1 400"));
    flood(connect(&peer_port(&cluster)), &[0xff; 4096]);
    // The node hangs up first, and then says why.
    wait_for("the refusal in the log", || {
        fs::read_to_string(cluster.log(0)).unwrap().contains("not a Quayside node").then_some(())
    });
    assert_eq!(post(&cluster, "Admin/ListNodes", "").0, 200);
    assert!(peak_mib(cluster.nodes[0].process.id).unwrap() < 250);
}

#[tokio::test]
async fn stalled_callers_are_dropped_while_a_silent_consumer_stays() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(ORDERS);
    let mut consumer = client(&cluster, 0).consume("orders", 1).await.unwrap();
    let url = &cluster.nodes[0].url;
    let mut strangers = [connect(url), connect(url), connect(url), connect(&peer_port(&cluster))];
    strangers[1].write_all(b"POST / HTTP/1.1\r\nHost").unwrap();
    strangers[2].write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    let mut stalled = begin(&cluster, "Queues/Publish", "Content-Length: 100");
    stalled.write_all(b"{").unwrap();
    let waiting = tokio::task::spawn_blocking(|| (strangers.map(last_words), last_words(stalled)).1);
    let said = waiting.await.unwrap();
    assert!(said.starts_with("HTTP/1.1 408") && said.contains("stalled"), "{said}");
    client(&cluster, 0).publish("orders", numbered(0..1)).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 1).await), numbered(0..1));
}

#[test]
fn large_requests_share_one_budget_and_small_ones_still_pass() {
    let (_folder, cluster) = cluster(1);
    let spaces = vec![b' '; 31 << 20];
    fs::write(cluster.dir.join("spaces"), &spaces).unwrap();
    let unfinished = [(); 7].map(|()| {
        let mut socket = begin(&cluster, "Admin/ListNodes", "Content-Length: 33554432");
        socket.write_all(&spaces).unwrap();
        socket
    });
    assert_refused(post(&cluster, "Admin/ListNodes", "@spaces"), 429, "256 MiB");
    assert_eq!(post(&cluster, "Admin/ListNodes", "{}").0, 200);
    drop(unfinished);
    wait_for("the budget to return", || {
        (post(&cluster, "Admin/ListNodes", "@spaces").0 == 200).then_some(())
    });
}

#[tokio::test]
async fn idle_strangers_give_way_to_callers_on_both_ports() {
    let (_folder, mut cluster) = cluster(1);
    cluster.apply(ORDERS);
    cluster.kill(0);
    // The node raises the first limit to the second, and gives a quarter of that to clients.
    let script = "ulimit -Sn 100 && ulimit -Hn 1000 && exec \"$0\" serve --config n1.toml 2>>n1.log";
    let mut serve = tokio::process::Command::new("sh");
    let _node =
        serve.args(["-c", script, BINARY]).current_dir(&cluster.dir).kill_on_drop(true).spawn().unwrap();
    cluster.wait_for(0, "queue", |queue| queue["leader"] != "");
    let mut consumer = client(&cluster, 0).consume("orders", 1).await.unwrap();

    for (address, seats, patience_s) in
        [(peer_port(&cluster), 512, 4), (cluster.nodes[0].url.clone(), 250, 10)]
    {
        let mut strangers: Vec<_> = (0..seats - 20).map(|_| connect(&address)).collect();
        let start = Instant::now();
        strangers.extend((0..40).map(|_| connect(&address)));
        last_words(strangers.remove(0));
        assert!(start.elapsed() < Duration::from_secs(patience_s) / 2);
        client(&cluster, 0).publish("orders", numbered(0..1)).await.unwrap();
    }
    assert_eq!(messages(receive(&mut consumer, 1).await), numbered(0..1));
}

fn say_to_amqp(cluster: &Cluster, bytes: &[u8]) -> TcpStream {
    let mut socket = connect(&format!("127.0.0.1:{}", cluster.nodes[0].amqp_port));
    socket.write_all(bytes).unwrap();
    socket
}

#[test]
fn garbage_and_an_oversized_frame_are_refused_at_once_on_the_amqp_port() {
    let (_folder, cluster) = cluster(1);
    let start = Instant::now();
    assert_eq!(last_words(say_to_amqp(&cluster, b"GET / HTTP/1.1\r\n")).as_bytes(), PROTOCOL_HEADER);
    let (unknown_type, oversized) = ([0xff; 7], [1, 0, 0, 0x7f, 0xff, 0xff, 0xff]);
    for frame in [unknown_type, oversized] {
        let said = last_words(say_to_amqp(&cluster, &[&PROTOCOL_HEADER[..], &frame].concat()));
        assert!(said.contains("FRAME_ERROR"), "{said}");
    }
    // Well before the time for a handshake is up.
    assert!(start.elapsed() < Duration::from_secs(8));
}

#[test]
fn an_amqp_client_that_never_finishes_its_handshake_is_dropped_however_lively() {
    let (_folder, cluster) = cluster(1);
    let start = Instant::now();
    let stalled = [&[][..], b"AMQ", PROTOCOL_HEADER].map(|bytes| say_to_amqp(&cluster, bytes));
    let (mut lively, heartbeat) = (say_to_amqp(&cluster, PROTOCOL_HEADER), [8, 0, 0, 0, 0, 0, 0, 0xce]);
    wait_for("the end of the connection", || lively.write_all(&heartbeat).err());
    assert_eq!(stalled.map(|socket| last_words(socket).contains("Quayside")), [false, false, true]);
    assert!(start.elapsed() < Duration::from_secs(25));
}
