//! TLS for clients, mutual TLS between nodes, and `quayside tls`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use quayside_client::Client;
use quayside_test_cluster::{Cluster, stdout_of, wait_for};
use serde_json::Value;

use crate::amqp_session::Session;
use crate::http::{answer, assert_refused, curl};
use crate::membership::set;
use crate::queues::{ORDERS, messages, numbered, receive};
use crate::{assert_says, cluster, quayside};

/// Makes an authority in `dir`, and a certificate `node.pem` for `host`.
pub fn certify(folder: &Path, dir: &str, host: &str) {
    stdout_of(&mut quayside(folder, &["tls", "init", "--dir", dir]));
    stdout_of(&mut quayside(folder, &["tls", "node", "node", host, "--dir", dir]));
}

pub fn api_tls(name: &str) -> String {
    format!("[api_tls]\ncertificate = '{name}.pem'\nkey = '{name}.key'\n")
}

fn peer_tls(name: &str, authority: &str) -> String {
    format!("[peer_tls]\ncertificate = '{name}.pem'\nkey = '{name}.key'\nauthority = '{authority}'\n")
}

/// The node loses its secret and any earlier tables.
pub fn restart_with(cluster: &mut Cluster, node: usize, tables: &str) {
    let path = &cluster.nodes[node].config;
    let mut config: toml::Table = fs::read_to_string(path).unwrap().parse().unwrap();
    config.retain(|key, value| key != "secret_file" && !value.is_table());
    fs::write(path, format!("{config}{tables}")).unwrap();
    cluster.restart(node);
}

fn wait_for_log(cluster: &Cluster, node: usize, part: &str) {
    wait_for(part, || fs::read_to_string(cluster.log(node)).unwrap().contains(part).then_some(()));
}

fn nodes_up(cluster: &Cluster, node: usize) -> usize {
    let nodes = cluster.json(node, &["node", "list"]);
    nodes.iter().filter_map(Value::as_array).flatten().filter(|node| node["status"] != "down").count()
}

#[tokio::test]
async fn clients_reach_a_tls_port_and_each_mistake_is_named() {
    let (_folder, mut cluster) = cluster(1);
    cluster.apply(ORDERS);
    certify(&cluster.dir, "tls", "127.0.0.1");
    certify(&cluster.dir, "other", "127.0.0.1");
    let (http, https) = (cluster.nodes[0].url.clone(), cluster.nodes[0].url.replace("http", "https"));
    let list = |cluster: &Cluster, server: &str, authority: &str| -> Command {
        let mut command = cluster.command(0, &["queue", "list", "--server", server]);
        command.env("QUAYSIDE_CA", authority);
        command
    };
    assert_says(list(&cluster, &https, "tls/ca.pem"), 1, "does not use TLS");

    restart_with(&mut cluster, 0, &api_tls("tls/node"));
    wait_for("TLS", || list(&cluster, &https, "tls/ca.pem").output().unwrap().status.success().then_some(()));
    assert_says(list(&cluster, &https, "other/ca.pem"), 1, "authority that is not trusted");
    assert_says(
        list(&cluster, &https.replace("127.0.0.1", "localhost"), "tls/ca.pem"),
        1,
        "not valid for name",
    );
    assert_says(list(&cluster, &http, "tls/ca.pem"), 1, "use https://");
    assert_says(list(&cluster, &https, "absent.pem"), 2, "cannot read absent.pem");
    assert_says(list(&cluster, &https, "tls/ca.key"), 2, "holds no certificate");
    assert_refused(answer(&mut curl(&cluster, "Admin/ListNodes")), 400, "use https://");

    let authority = cluster.dir.join("tls/ca.pem");
    let client = Client::with_authority(&https, &cluster.token, "default", Some(&authority)).unwrap();
    client.publish("orders", numbered(0..3)).await.unwrap();
    let mut consumer = client.consume("orders", 3).await.unwrap();
    assert_eq!(messages(receive(&mut consumer, 3).await), numbered(0..3));
    cluster.nodes[0].url = https;
    for version in ["--http1.1", "--http2"] {
        let arguments = [version, "--cacert", "tls/ca.pem", "--oauth2-bearer", &cluster.token, "-d", ""];
        assert_eq!(answer(curl(&cluster, "Admin/ListNodes").args(arguments)).1["nodes"][0]["name"], "n1");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_amqp_port_takes_plain_clients_beside_tls_only_if_allowed_to() {
    let (_folder, mut cluster) = cluster(1);
    certify(&cluster.dir, "tls", "127.0.0.1");
    cluster.nodes[0].url = cluster.nodes[0].url.replace("http", "https");
    for allowed in [false, true] {
        set(&cluster, 0, "allow_unencrypted = false", &format!("allow_unencrypted = {allowed}"));
        restart_with(&mut cluster, 0, &api_tls("tls/node"));
        wait_for("the node", || cluster.json(0, &["env", "messaging", "on", "--ca", "tls/ca.pem"]));
        assert_eq!(Session::log_in(&cluster, &cluster.token, "%2f").await.is_ok(), allowed);
    }
}

#[tokio::test]
async fn nodes_replicate_over_mutual_tls_with_no_secret() {
    let (_folder, mut cluster) = cluster(3);
    stdout_of(&mut quayside(&cluster.dir, &["tls", "init"]));
    for (node, name) in ["n1", "n2", "n3"].into_iter().enumerate() {
        stdout_of(&mut quayside(&cluster.dir, &["tls", "node", name, "localhost", "127.0.0.1"]));
        restart_with(&mut cluster, node, &peer_tls(&format!("tls/{name}"), "tls/ca.pem"));
    }
    wait_for("all nodes", || (0..3).all(|node| nodes_up(&cluster, node) == 3).then_some(()));
    cluster.apply(ORDERS);
    crate::client(&cluster, 1).publish("orders", numbered(0..20_000)).await.unwrap();
    let mut consumer = crate::client(&cluster, 2).consume("orders", 20_000).await.unwrap();
    assert!(messages(receive(&mut consumer, 20_000).await) == numbered(0..20_000));
}

#[test]
fn a_peer_of_another_authority_another_host_or_no_tls_is_kept_out() {
    let (_folder, mut cluster) = cluster(2);
    certify(&cluster.dir, "tls", "127.0.0.1");
    certify(&cluster.dir, "other", "127.0.0.1");
    restart_with(&mut cluster, 0, &peer_tls("tls/node", "tls/ca.pem"));
    wait_for_log(&cluster, 0, "does not use TLS");
    wait_for_log(&cluster, 1, "it uses TLS");

    // The outsider trusts both authorities, so the refusal is the cluster's own.
    let both = ["tls/ca.pem", "other/ca.pem"].map(|path| fs::read(cluster.dir.join(path)).unwrap());
    fs::write(cluster.dir.join("both.pem"), both.concat()).unwrap();
    restart_with(&mut cluster, 1, &peer_tls("other/node", "both.pem"));
    wait_for_log(&cluster, 0, "authority that is not trusted");
    wait_for_log(&cluster, 1, "does not trust the authority");
    assert_eq!(nodes_up(&cluster, 0), 1);

    stdout_of(&mut quayside(&cluster.dir, &["tls", "node", "elsewhere", "elsewhere.invalid"]));
    restart_with(&mut cluster, 1, &peer_tls("tls/elsewhere", "tls/ca.pem"));
    wait_for_log(&cluster, 0, "not valid for name");
}

#[test]
fn keys_are_private_and_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    assert_says(quayside(folder, &["tls", "node", "node", "localhost"]), 1, "quayside tls init");
    certify(folder, "tls", "localhost,::1");
    let keys = || ["tls/ca.key", "tls/node.key"].map(|key| folder.join(key));
    let before = keys().map(|key| fs::read(key).unwrap());
    assert_eq!(keys().map(|key| key.metadata().unwrap().permissions().mode() & 0o777), [0o600; 2]);
    assert_says(quayside(folder, &["tls", "init"]), 1, "exists already");
    assert_says(quayside(folder, &["tls", "node", "node", "localhost"]), 1, "exists already");
    assert_says(quayside(folder, &["tls", "node", "../n2", "localhost"]), 1, "cannot name");
    assert_says(quayside(folder, &["tls", "node", "n2", "localhost:7400"]), 1, "no port");
    assert!(before == keys().map(|key| fs::read(key).unwrap()));
}

#[test]
fn a_node_with_unsafe_or_broken_tls_settings_refuses_to_start() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    certify(folder, "tls", "localhost");
    certify(folder, "other", "localhost");
    let (mut expired, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    fs::write(folder.join("expired.pem"), expired.self_signed(&key).unwrap().pem()).unwrap();
    let api = api_tls("tls/node");
    // No machine has this address, so nothing listens even if the refusal fails.
    let (open_api, open_peer) = ("api_listen = '192.0.2.1:7400'\n", "peer_listen = '192.0.2.1:7401'\n");
    let serve = |config: &str| {
        fs::write(folder.join("node.toml"), config).unwrap();
        quayside(folder, &["serve", "--config", "node.toml"])
    };
    for (config, complaint) in [
        (open_api.to_owned(), "needs [api_tls]"),
        ("amqp_listen = '192.0.2.1:5672'".into(), "amqp_listen is 192.0.2.1:5672, which is beyond loopback"),
        (format!("{open_peer}{api}"), "needs [peer_tls]"),
        (api_tls("absent"), "cannot read"),
        (api_tls("expired"), "expired on"),
        (api.replace("node.key", "ca.key"), "does not work as the key"),
        (api.replace("node.key", "node.pem"), "holds no unencrypted private key"),
        (api.replace("node.pem", "node.key"), "holds no certificate"),
        (peer_tls("tls/node", "other/ca.pem"), "authority that is not trusted"),
    ] {
        assert_says(serve(&config), 1, complaint);
    }
    assert!(!folder.join("quayside-data").exists());
    for allowance in ["allow_unencrypted = true", &api] {
        assert_says(serve(&format!("{open_api}{allowance}")), 1, "cannot listen on 192.0.2.1");
    }
}
