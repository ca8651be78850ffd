//! A million rows land once each, whatever is killed meanwhile.

use std::fs;

use quayside_test_cluster::{Cluster, Signal, query, stream_spec};
use quayside_test_postgres::Postgres;

use crate::{MILLION, assert_each_trade_once, cluster, inserted, write_trades};

/// Each batch takes a while to commit, so that the faults fall inside the load on any machine.
fn start_slow_load(cluster: &Cluster, url: &str) {
    query(
        url,
        "CREATE TABLE trades (id bigint, account text, amount numeric, note text);
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.15); RETURN NULL; END';
         CREATE TRIGGER dawdle AFTER INSERT ON trades EXECUTE FUNCTION dawdle()",
    );
    cluster.apply(&stream_spec("trades", url));
    write_trades(&cluster.dir.join("inbox/trades.csv"), 0..MILLION);
}

fn wait_for_more_rows(cluster: &Cluster, node: usize, landed: u64) -> u64 {
    let now = inserted(&cluster.wait_for(node, "stream", |stream| inserted(stream) > landed));
    assert!(now < MILLION, "the load ended before the fault");
    now
}

fn assert_all_land(cluster: &Cluster, url: &str) {
    let stream =
        cluster.wait_for(0, "stream", |stream| inserted(stream) >= MILLION && stream["status"] == "ready");
    assert_eq!(
        stream["records"],
        serde_json::json!({"read": MILLION, "inserted": MILLION, "filtered": 0, "failed": 0, "discarded": 0})
    );
    assert_each_trade_once(url, MILLION);
}

#[test]
fn each_row_lands_once_while_each_node_and_then_all_are_killed() {
    let (postgres, (_folder, mut cluster)) = (Postgres::start(), cluster(3));
    start_slow_load(&cluster, &postgres.url());
    let mut landed = wait_for_more_rows(&cluster, 0, 0);
    for node in 0..3 {
        cluster.restart(node);
        landed = wait_for_more_rows(&cluster, node, landed);
    }
    cluster.nodes.iter().for_each(|node| node.process.signal(Signal::KILL));
    (0..3).for_each(|node| cluster.restart(node));
    assert_all_land(&cluster, &postgres.url());
}

#[test]
fn each_row_lands_once_though_the_database_stops_for_a_while() {
    let (postgres, (_folder, cluster)) = (Postgres::start(), cluster(3));
    start_slow_load(&cluster, &postgres.url());
    wait_for_more_rows(&cluster, 0, 0);
    postgres.stop();
    // The queue takes the rest of the file meanwhile.
    let stream = cluster.wait_for(1, "stream", |stream| stream["records"]["read"] == MILLION);
    assert_eq!(stream["status"], "error", "{stream}");
    assert!(inserted(&stream) < MILLION);
    fs::remove_file(cluster.dir.join("inbox/trades.csv")).unwrap();
    postgres.restart();
    assert_all_land(&cluster, &postgres.url());
}

#[test]
fn work_moves_off_a_frozen_node_and_its_waking_repeats_nothing() {
    let (postgres, (_folder, cluster)) = (Postgres::start(), cluster(3));
    start_slow_load(&cluster, &postgres.url());
    wait_for_more_rows(&cluster, 0, 0);
    let connector_node = cluster.wait_for(0, "stream", |_| true)["connector_nodes"][0].clone();
    let frozen = cluster.nodes.iter().position(|node| connector_node == node.name).unwrap();
    cluster.nodes[frozen].process.signal(Signal::STOP);
    let other = (frozen + 1) % 3;
    let moved = cluster.wait_for(other, "stream", |stream| stream["connector_nodes"][0] != connector_node);
    wait_for_more_rows(&cluster, other, inserted(&moved));
    cluster.nodes[frozen].process.signal(Signal::CONT);
    assert_all_land(&cluster, &postgres.url());
}
