//! Webhooks, against an HTTP server of the test's own.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use quayside_test_cluster::wait_for;
use ring::hmac;

use crate::{BINARY, cluster, column, run};

const SECRET: &str = "a secret of the test's endpoint";

#[derive(Default)]
struct Endpoint {
    posts: Mutex<Vec<(HeaderMap, String)>>,
    open: AtomicUsize,
    most_open: AtomicUsize,
}

impl Endpoint {
    /// The body says how to answer.
    async fn answer(&self, request: Request<hyper::body::Incoming>) -> StatusCode {
        let (head, body) = request.into_parts();
        let body = String::from_utf8(http_body_util::BodyExt::collect(body).await.unwrap().to_bytes().into())
            .unwrap();
        self.posts.lock().unwrap().push((head.headers.clone(), body.clone()));
        match (body.as_str(), head.headers["quayside-attempt"] == "1") {
            ("hang", true) => std::future::pending().await,
            ("flaky", true) => return StatusCode::SERVICE_UNAVAILABLE,
            ("moved", _) => return StatusCode::FOUND,
            _ => {}
        }
        self.most_open.fetch_max(self.open.fetch_add(1, SeqCst) + 1, SeqCst);
        tokio::time::sleep(Duration::from_millis(30)).await;
        self.open.fetch_sub(1, SeqCst);
        StatusCode::NO_CONTENT
    }

    async fn start() -> (Arc<Endpoint>, String) {
        let (endpoint, listener) =
            (Arc::new(Endpoint::default()), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (url, served) =
            (format!("http://{}/hidden-path", listener.local_addr().unwrap()), endpoint.clone());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let served = served.clone();
                let service = service_fn(move |request| {
                    let served = served.clone();
                    async move {
                        axum::http::Response::builder()
                            .status(served.answer(request).await)
                            .body(String::new())
                    }
                });
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(socket), service),
                );
            }
        });
        (endpoint, url)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn posts_are_signed_bounded_and_retried_until_a_2xx() {
    let ((endpoint, url), (_folder, cluster)) = (Endpoint::start().await, cluster(3));
    let mut shown = cluster.apply(&format!(
        "[[queue]]\nname = 'a'\ndelivery_limit = 3\nretry_delay_ms = 10\n\
         webhook = {{ url = '{url}', secret = \"{SECRET}\", timeout_ms = 2000, concurrency = 3 }}"
    ));
    run(&cluster, 1, "queue send a 1 2 3 4 5 6 7 8 hang flaky moved --header Content-Type=text/plain");
    cluster.wait_for(2, "queue", |queue| queue["total"] == 1 && queue["failed"] == 1);
    let failed = run(&cluster, 0, "queue failed a");
    assert!(column(&failed, "reason")[0].contains("302"), "{failed}");
    assert!((2..=3).contains(&endpoint.most_open.load(SeqCst)));

    let posts = endpoint.posts.lock().unwrap().clone();
    let ids_of = |wanted| {
        posts
            .iter()
            .filter(|(_, body)| body == wanted)
            .map(|(headers, _)| &headers["webhook-id"])
            .collect::<Vec<_>>()
    };
    assert_eq!(["1", "hang", "flaky", "moved"].map(|body| ids_of(body).len()), [1, 2, 2, 3]);
    assert!(ids_of("flaky")[0] == ids_of("flaky")[1] && ids_of("flaky")[0] != ids_of("hang")[0]);
    for (headers, body) in &posts {
        let text = |name: &str| headers[name].to_str().unwrap();
        let signed = format!("{}.{}.{body}", text("webhook-id"), text("webhook-timestamp"));
        let signature =
            BASE64_STANDARD.decode(text("webhook-signature").strip_prefix("v1,").unwrap()).unwrap();
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), signed.as_bytes(), &signature)
            .unwrap();
        assert_eq!(text("content-type"), "text/plain");
    }
    shown.extend(
        [failed, run(&cluster, 0, "queue edit a --webhook-concurrency 1"), run(&cluster, 0, "audit")]
            .map(|it| it.to_string()),
    );
    shown.extend((0..3).map(|node| std::fs::read_to_string(cluster.log(node)).unwrap()));
    assert!(!shown.contains("hidden-path") && !shown.contains(SECRET), "{shown}");
    run(&cluster, 1, "queue send a after-the-edit");
    cluster.wait_for(2, "queue", |queue| queue["total"] == 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_machine_that_trusts_no_authority_http_works_and_https_says_why_not() {
    let ((endpoint, url), (_folder, mut cluster)) = (Endpoint::start().await, cluster(1));
    for (name, url) in [("plain", url.clone()), ("secure", url.replace("http", "https"))] {
        cluster.apply(&format!(
            "[[queue]]\nname = '{name}'\nwebhook = {{ url = '{url}', secret = \"{SECRET}\" }}"
        ));
    }
    cluster.kill(0);
    let mut serve = tokio::process::Command::new(BINARY);
    serve
        .args(["serve", "--config", "n1.toml"])
        .current_dir(&cluster.dir)
        .stderr(std::process::Stdio::null());
    let _node =
        serve.env_remove("SSL_CERT_FILE").env("SSL_CERT_DIR", "inbox").kill_on_drop(true).spawn().unwrap();
    for name in ["plain", "secure"] {
        wait_for("the node", || cluster.json(0, &["queue", "send", name, name]));
    }
    cluster.wait_for(0, "queue", |queue| queue["total"] == 0);
    assert_eq!(endpoint.posts.lock().unwrap()[0].1, "plain");
    let problem = wait_for("a problem", || run(&cluster, 0, "queue show secure")["problems"].get(0).cloned());
    assert!(problem.to_string().contains("root CA"), "{problem}");
}
