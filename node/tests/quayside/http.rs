//! The API as JSON over HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use quayside_client::v1::Message;
use quayside_test_cluster::{Cluster, stdout_of};
use serde_json::{Value, json};

use crate::queues::{ORDERS, messages, numbered, receive};
use crate::{client, cluster};

pub fn curl(cluster: &Cluster, call: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", "--max-time", "120", "-w", "%{http_code}"]).current_dir(&cluster.dir);
    curl.arg(format!("{}/api/v1/{call}", cluster.nodes[0].url));
    curl
}

/// The HTTP status, and the body.
pub fn answer(curl: &mut Command) -> (u16, Value) {
    let printed = stdout_of(curl);
    let (body, status) = printed.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), serde_json::from_str(body).unwrap())
}

pub fn post(cluster: &Cluster, call: &str, body: &str) -> (u16, Value) {
    answer(curl(cluster, call).args(["--oauth2-bearer", &cluster.token, "--data-binary", body]))
}

#[track_caller]
pub fn assert_refused((status, body): (u16, Value), expected: u16, part: &str) {
    assert!(status == expected && body.to_string().contains(part), "{status}: {body}");
}

pub fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address.trim_start_matches("http://")).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(50))).unwrap();
    socket
}

/// Sends a request's headers, and leaves its body to the caller.
pub fn begin(cluster: &Cluster, call: &str, header: &str) -> TcpStream {
    let (mut socket, token) = (connect(&cluster.nodes[0].url), &cluster.token);
    let head = format!(
        "POST /api/v1/{call} HTTP/1.1\r\nHost: n1\r\nAuthorization: Bearer {token}\r\n{header}\r\n\r\n"
    );
    socket.write_all(head.as_bytes()).unwrap();
    socket
}

/// A call that streams both ways.
struct Conversation(BufReader<TcpStream>);

impl Conversation {
    /// `subscribe` is the start of the request's body.
    fn consume(cluster: &Cluster, subscribe: &str) -> Conversation {
        let mut call =
            Conversation(BufReader::new(begin(cluster, "Queues/Consume", "Transfer-Encoding: chunked")));
        call.say(subscribe);
        let head: Vec<_> =
            (&mut call.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "HTTP/1.1 200 OK");
        call
    }

    fn say(&mut self, text: &str) {
        write!(self.0.get_mut(), "{:x}\r\n{text}\r\n", text.len()).unwrap();
    }

    fn hear(&mut self) -> Value {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            let size = (&mut self.0).lines().map(Result::unwrap).find(|size| !size.is_empty()).unwrap();
            let size = u64::from_str_radix(&size, 16).unwrap();
            assert!((&mut self.0).take(size).read_to_end(&mut line).unwrap() > 0);
        }
        serde_json::from_slice(&line).unwrap()
    }
}

#[tokio::test]
async fn curl_publishes_and_lists_with_the_names_and_numbers_of_the_proto_files() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(ORDERS);
    assert_eq!(
        post(&cluster, "Queues/Publish", r#"{"queue": "orders", "messages": [{"body": "MA=="}]}"#).0,
        200
    );
    cluster.wait_for(0, "queue", |queue| queue["ready"] == 1);
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        let arguments = [version, "--oauth2-bearer", &cluster.token, "-X", "POST"];
        let (status, listed) = answer(curl(&cluster, "Admin/ListQueues").args(arguments));
        assert_eq!(status, 200);
        assert_eq!([&listed["queues"][0]["ready"], &listed["queues"][0]["unacked"]], [1, 0]);
    }
    for body in [r#"{"dry_run": true}"#, r#"{"dryRun": true}"#] {
        assert_eq!(post(&cluster, "Admin/Apply", body), (200, json!({"changes": []})));
    }
    let mut consumer = client(&cluster, 0).consume("orders", 1).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 1).await), numbered(0..1));
}

#[test]
fn a_wrong_call_gets_a_fitting_status_and_names_its_fault() {
    let (_folder, cluster) = cluster(1);
    let deep = format!(r#"{{"messages": {}"#, "[".repeat(50_000));
    for (call, body, status, complaint) in [
        ("Queues/Publish", r#"{"queue": "absent", "messages": [{}]}"#, 404, r#""code":"not_found""#),
        ("Queues/Publish", r#"{"qeue": "orders"}"#, 400, "qeue"),
        ("Queues/Publish", r#"{"messages": [{"body": "a b!"}]}"#, 400, "base64"),
        ("Queues/Publish", "queue=orders", 400, "line 1"),
        ("Queues/Publish", "{} {}", 400, "trailing"),
        ("Queues/Publish", &deep, 400, "invalid_argument"),
        ("Queues/Absent", "{}", 404, "Queues/Absent"),
    ] {
        assert_refused(post(&cluster, call, body), status, complaint);
    }
    let get = answer(curl(&cluster, "Admin/ListNodes").args(["--oauth2-bearer", &cluster.token]));
    assert_refused(get, 405, "POST");
    for call in ["Admin/ListNodes", "Queues/Absent"] {
        assert_refused(answer(curl(&cluster, call).args(["-d", "{}"])), 401, "unauthenticated");
    }
}

#[tokio::test]
async fn a_stream_flows_line_by_line_both_ways_and_ends_with_its_error() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(ORDERS);
    let mut call = Conversation::consume(&cluster, "\r\n{\"subscribe\": {\"queue\": \"orders\"}}\r\n");
    client(&cluster, 0).publish("orders", numbered(0..1)).await.unwrap();
    let delivery = call.hear()["deliveries"][0].take();
    assert_eq!([&delivery["message"]["body"], &delivery["earlier_deliveries"]], [&json!("MA=="), &json!(0)]);
    call.say("{\"settle\": ");
    call.say("{\"numbers\": [0]}}\n");
    assert_eq!(call.hear()["settled"], 1);
    call.say("{\"setle\": {}}\n");
    let error = call.hear()["error"].take();
    assert!(error["code"] == "invalid_argument" && error.to_string().contains("setle"), "{error}");
}

#[tokio::test]
async fn a_large_response_arrives_whole() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(ORDERS);
    let large = Message { body: "abc".repeat(4 << 20).into(), ..Message::default() };
    client(&cluster, 0).publish("orders", vec![large]).await.unwrap();
    let response = Conversation::consume(&cluster, "{\"subscribe\": {\"queue\": \"orders\"}}\n").hear();
    assert!(response["deliveries"][0]["message"]["body"] == "YWJj".repeat(4 << 20));
}
