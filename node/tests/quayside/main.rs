//! The binary as users run it: real processes, real databases.

mod access;
mod amqp_and_api;
mod amqp_clients;
mod amqp_lapin;
mod amqp_session;
mod amqp_tenants;
mod commands;
mod delivery;
mod exchanges;
mod failures;
mod formats;
mod http;
mod limits;
mod load;
mod managing;
mod membership;
mod nodes;
mod queues;
mod rescue;
mod rules;
mod settings;
mod streams;
mod supervision;
mod tags;
mod tenants;
mod tls;
mod webhooks;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use quayside_client::Client;
use quayside_test_cluster::{Cluster, query};
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_quayside");
const MILLION: u64 = 1_000_000;

/// The cluster comes last, so that a pattern which binds both drops it first.
fn cluster(nodes: usize) -> (TempDir, Cluster) {
    let folder = tempfile::tempdir().unwrap();
    let cluster = Cluster::start(BINARY, folder.path(), nodes);
    (folder, cluster)
}

fn client(cluster: &Cluster, node: usize) -> Client {
    Client::new(&cluster.nodes[node].url, &cluster.token, "default").unwrap()
}

fn quayside(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).current_dir(folder).env_remove("QUAYSIDE_TOKEN").env_remove("QUAYSIDE_SERVER");
    command
}

/// The exit status, and all that was printed.
fn outcome(mut command: Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_says(command: Command, status: i32, part: &str) {
    let (code, text) = outcome(command);
    assert!(code == status && text.contains(part), "expected {status} and {part:?}, but got {code}:\n{text}");
}

/// The file appears whole.
fn write_trades(path: &Path, ids: Range<u64>) {
    let draft = path.with_extension("tmp");
    let mut file = BufWriter::new(File::create(&draft).unwrap());
    writeln!(file, "id,account,amount,note").unwrap();
    for id in ids {
        writeln!(file, "{id},{:05},{}.25,\"trade {:x}, settled\"", id % 1000, id % 7919, id * 2_654_435_761)
            .unwrap();
    }
    file.into_inner().unwrap();
    std::fs::rename(draft, path).unwrap();
}

#[track_caller]
fn assert_each_trade_once(url: &str, count: u64) {
    let right = "CASE WHEN amount = id % 7919 + 0.25 AND length(account) = 5 THEN 1 END";
    let found =
        query(url, &format!("SELECT count(*), count(DISTINCT id), max(id) + 1, count({right}) FROM trades"));
    assert_eq!(found, format!("{count}|{count}|{count}|{count}"));
}

fn inserted(stream: &serde_json::Value) -> u64 {
    stream["records"]["inserted"].as_u64().unwrap_or(0)
}

/// Runs a command line whose words have no spaces in them, and returns its JSON.
#[track_caller]
fn run(cluster: &Cluster, node: usize, line: &str) -> serde_json::Value {
    let printed = quayside_test_cluster::stdout_of(typed(cluster, node, line).arg("--json"));
    serde_json::from_str(&printed).unwrap()
}

#[track_caller]
fn run_all(cluster: &Cluster, lines: &[&str]) {
    for line in lines {
        run(cluster, 0, line);
    }
}

/// Takes a queue's ready messages, and returns their bodies.
#[track_caller]
fn drain(cluster: &Cluster, queue: &str) -> Vec<String> {
    let got = run(cluster, 0, &format!("queue get {queue} --count 100 --auto-ack"));
    column(&got, "body").into_iter().map(String::from).collect()
}

fn typed(cluster: &Cluster, node: usize, line: &str) -> Command {
    cluster.command(node, &line.split(' ').collect::<Vec<_>>())
}

/// One text field of each item of a list.
fn column<'a>(list: &'a serde_json::Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}
