//! The suites in `tests/clients`, which RabbitMQ passes too: pika, amqplib and Celery.

use std::process::Command;

use quayside_test_cluster::wait_for;

use crate::tls::{api_tls, certify, restart_with};
use crate::{assert_says, cluster};

fn suite(name: &str, url: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/run"));
    command.arg(name).env("AMQP_URL", url).env("AMQP_BROKER", "quayside").env_remove("AMQP_OTHER_URL");
    command
}

#[test]
fn pika_meets_the_behaviour_of_rabbitmq_on_two_nodes_of_three() {
    let (_folder, cluster) = cluster(3);
    let mut pika = suite("pika", &cluster.amqp_url(1));
    pika.env("AMQP_OTHER_URL", cluster.amqp_url(2));
    assert_says(pika, 0, " passed");
}

#[test]
fn pika_logs_in_and_moves_bodies_of_any_size_over_tls() {
    let (_folder, mut cluster) = cluster(1);
    certify(&cluster.dir, "tls", "127.0.0.1");
    restart_with(&mut cluster, 0, &api_tls("tls/node"));
    let server = cluster.nodes[0].url.replace("http", "https");
    wait_for("TLS", || cluster.json(0, &["queue", "list", "--server", &server, "--ca", "tls/ca.pem"]));
    let mut pika = suite("pika", &cluster.amqp_url(0).replacen("amqp", "amqps", 1));
    pika.env("AMQP_CA", cluster.dir.join("tls/ca.pem")).args(["-k", "password or test_content"]);
    assert_says(pika, 0, " passed");
}

#[test]
fn amqplib_passes_all_of_its_own_suite() {
    let (_folder, cluster) = cluster(3);
    assert_says(suite("amqplib", &cluster.amqp_url(1)), 0, " 59 passing");
}

#[test]
fn a_celery_worker_runs_tasks_in_its_default_and_its_quorum_mode() {
    let (_folder, cluster) = cluster(3);
    assert_says(suite("celery", &cluster.amqp_url(1)), 0, " passed");
}
