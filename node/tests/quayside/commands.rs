//! `serve`, `dev`, `apply` and the listings.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use quayside_test_cluster::{Process, Signal, stdout_of, stream_spec, wait_for};
use serde_json::{Value, json};

use crate::queues::ORDERS;
use crate::{assert_says, cluster, outcome, quayside};

#[test]
fn dev_stops_its_nodes_and_starts_the_same_cluster_again() {
    let folder = tempfile::tempdir().unwrap();
    let summary_path = folder.path().join("cluster.json");
    let mut tokens = Vec::new();
    for signal in [Signal::TERM, Signal::KILL] {
        let mut dev = quayside(folder.path(), &["dev", "--nodes", "2", "--dir", "."])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let summary: Value =
            serde_json::from_slice(&wait_for("cluster.json", || fs::read(&summary_path).ok())).unwrap();
        let nodes = [0, 1].map(|node| Process::open(summary["nodes"][node]["pid"].as_u64().unwrap() as u32));
        let second = outcome(quayside(folder.path(), &["dev", "--nodes", "2", "--dir", "."]));
        Process::open(dev.id()).signal(signal);
        assert_eq!(dev.wait().unwrap().success(), signal == Signal::TERM);
        wait_for("the nodes to stop", || nodes.iter().all(Process::has_ended).then_some(()));
        assert!(second.0 == 1 && second.1.contains("already"), "{second:?}");
        tokens.push(summary["token"].clone());
        fs::remove_file(&summary_path).unwrap();
    }
    assert_eq!(tokens[0], tokens[1]);
}

#[test]
fn each_nodes_token_works_on_all_and_only_its_owner_can_read_it() {
    let (_folder, cluster) = cluster(2);
    let token_path = cluster.data(1).join("admin.token");
    for secret in [&token_path, &cluster.dir.join("cluster.json"), &cluster.dir.join("cluster.secret")] {
        assert_eq!(secret.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let token = fs::read_to_string(token_path).unwrap();
    assert_says(cluster.command(0, &["node", "list", "--token", &token]), 0, "n2");
    assert_says(cluster.command(0, &["node", "list", "--token", "guess"]), 1, "not valid");
    assert_says(quayside(&cluster.dir, &["node", "list"]), 2, "admin.token");
    assert_says(cluster.command(0, &["serve", "--config", "n1.toml"]), 1, "another node is running");
}

#[test]
fn apply_shows_the_difference_and_never_a_password() {
    let (_folder, cluster) = cluster(3);
    let spec = |password: &str| {
        // A socket that does not exist, in a folder of this test.
        let socket = cluster.dir.display().to_string().replace('/', "%2F");
        format!(
            "{ORDERS}{}",
            stream_spec("feed", &format!("postgres://loader:{password}@{socket}/warehouse"))
        )
    };
    fs::write(cluster.dir.join("draft.toml"), spec("hunter2")).unwrap();
    let mut said = stdout_of(&mut cluster.command(1, &["apply", "draft.toml", "--dry-run"]));
    assert!(said.contains("queue orders: would create"), "{said}");
    assert_eq!(cluster.json(1, &["queue", "list"]), Some(json!([])));

    said += &cluster.apply(&spec("hunter2"));
    let queue = &cluster.json(2, &["queue", "list"]).unwrap()[1];
    assert_eq!(
        [&queue["name"], &queue["type"], &queue["ready"], &queue["unacked"]],
        [&json!("orders"), &json!("quorum"), &json!(0), &json!(0)]
    );
    assert_eq!(cluster.apply(&spec("hunter2")), "queue orders: unchanged\nstream feed: unchanged\n");
    said += &cluster.apply(&spec("hunter3").replace("*.csv", "*.tsv"));
    assert!(said.contains("connector.pattern: *.csv -> *.tsv") && said.contains("credentials"), "{said}");
    said += &cluster.wait_for(0, "stream", |stream| stream["status"] == "error").to_string();
    said.extend((0..3).map(|node| fs::read_to_string(cluster.log(node)).unwrap()));
    assert!(!said.contains("hunter"), "{said}");
}

#[test]
fn a_wrong_declaration_names_its_fault_and_changes_nothing() {
    let (_folder, cluster) = cluster(1);
    let good = format!("{ORDERS}{}", stream_spec("feed", "sqlite:w.db"));
    for (from, to, complaint) in [
        ("pattern", "patern", "patern"),
        ("'directory'", "'folder'", "folder"),
        ("*.csv", "[", "pattern"),
        ("sqlite:w.db", "mysql://db", "sqlite:"),
        ("sqlite:w.db", "sqlite:n1/store/receipt", "own files"),
        ("'inbox'", "'n1'", "own files"),
        ("settle_ms = 0", "node = 'n9'", "the nodes are n1"),
        ("[stream.sink]", "[stream.parser]\ndelimeter = ';'\n[stream.sink]", "delimiter"),
        ("'feed'", "'orders'", "twice"),
        ("'feed'", "''", "cannot name"),
        ("name = 'orders'", "name = 'orders'\nreplicas = -1", "line 3"),
    ] {
        fs::write(cluster.dir.join("bad.toml"), good.replace(from, to)).unwrap();
        assert_says(cluster.command(0, &["apply", "bad.toml"]), 1, complaint);
    }
    assert_eq!(cluster.json(0, &["queue", "list"]), Some(json!([])));
}

#[test]
fn a_wrong_configuration_names_its_fault() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("short"), "abc").unwrap();
    for (config, complaint) in [
        ("nmae = 'a'", "nmae"),
        ("\napi_listen = 'nowhere'", "line 2"),
        ("seeds = ['127.0.0.1:1']", "secret_file"),
        ("seeds = ['127.0.0.1']", "not a peer address"),
        ("seeds = ['127.0.0.1:1']\nsecret_file = 'short'", "16 characters"),
    ] {
        fs::write(folder.path().join("node.toml"), config).unwrap();
        assert_says(quayside(folder.path(), &["serve", "--config", "node.toml"]), 1, complaint);
    }
}

#[test]
fn the_example_streams_land_their_feeds() {
    let (_folder, cluster) = cluster(1);
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cluster-config/demo/.");
    stdout_of(std::process::Command::new("cp").arg("-rp").arg(examples).arg(&cluster.dir));
    stdout_of(&mut cluster.command(0, &["apply", "streams.toml"]));
    let counts = wait_for("both streams", || {
        let streams = cluster.json(0, &["stream", "list"])?;
        let counts = [0, 1]
            .map(|place| [&streams[place]["records"]["inserted"], &streams[place]["records"]["failed"]]);
        counts.iter().all(|[inserted, _]| inserted.as_u64() > Some(0)).then(|| json!(counts))
    });
    assert_eq!(counts, json!([[5, 0], [6, 1]]));
}
