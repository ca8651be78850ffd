//! Roles, environments, tiers and guests, over AMQP.

use lapin::ExchangeKind;
use lapin::options::QueueDeclareOptions;
use quayside_test_cluster::wait_for;

use crate::amqp_session::{Session, assert_fails, next, table};
use crate::membership::set;
use crate::tenants::create_token;
use crate::{assert_says, cluster, column, drain, run, run_all, typed};

#[tokio::test(flavor = "multi_thread")]
async fn only_a_token_that_may_send_and_take_messages_logs_in() {
    let (_folder, cluster) = cluster(1);
    let (_, reader) = create_token(&cluster, "--role read-only");
    assert_fails(Session::log_in(&cluster, &reader, "%2f").await, "a read-only token cannot");
    assert_fails(Session::log_in(&cluster, "qs_guess", "%2f").await, "must be an active token");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_messaging_token_moves_messages_and_changes_only_its_own_exclusive_queues() {
    let (_folder, cluster) = cluster(1);
    run_all(&cluster, &["queue create a", "exchange create e --type fanout"]);
    let (_, secret) = create_token(&cluster, "--role messaging");
    let (app, audit) = (Session::log_in(&cluster, &secret, "%2f").await.unwrap(), run(&cluster, 0, "audit"));
    let bind = async |queue: &str| {
        app.spare().await.queue_bind(queue.into(), "e".into(), "".into(), Default::default(), table([])).await
    };
    app.declare("a", QueueDeclareOptions::durable(), table([])).await.unwrap();
    app.declare("own", QueueDeclareOptions::exclusive(), table([])).await.unwrap();
    bind("own").await.unwrap();
    for (exchange, queue) in [("", "a"), ("e", "own")] {
        assert!(app.publish(exchange, queue, queue).await.unwrap());
        assert_eq!(next(&mut app.consume(queue).await).await.unwrap().data, queue.as_bytes());
    }
    app.channel.queue_delete("own".into(), Default::default()).await.unwrap();

    let fanout = ExchangeKind::Fanout;
    for refused in [
        app.declare("durable", QueueDeclareOptions::durable(), table([])).await,
        app.declare("temporary", Default::default(), table([])).await,
        app.spare().await.queue_purge("a".into(), Default::default()).await.map(drop),
        app.spare().await.queue_delete("a".into(), Default::default()).await.map(drop),
        app.spare().await.exchange_declare("new".into(), fanout, Default::default(), table([])).await,
        app.spare().await.exchange_delete("e".into(), Default::default()).await,
        bind("a").await,
    ] {
        assert_fails(refused, "needs an admin token");
    }
    assert_eq!(column(&run(&cluster, 0, "queue list"), "name"), ["a"]);
    assert_eq!(run(&cluster, 0, "audit"), audit);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_opens_only_its_own_vhost_and_environments_share_no_exchange_or_queue() {
    let (_folder, cluster) = cluster(1);
    for env in ["ours", "theirs"] {
        run(&cluster, 0, &format!("env create {env}"));
        for line in ["queue create a", "exchange bind amq.fanout a"] {
            run(&cluster, 0, &format!("{line} --env {env}"));
        }
    }
    run_all(&cluster, &["queue create private --env theirs", "exchange create private --env theirs"]);
    let (_, secret) = create_token(&cluster, "--role admin --env ours");
    for vhost in ["theirs", "%2f", "absent"] {
        assert_fails(Session::log_in(&cluster, &secret, vhost).await, "is for the environment 'ours'");
    }
    let app = Session::log_in(&cluster, &secret, "ours").await.unwrap();
    for (exchange, key) in [("amq.fanout", ""), ("", "a"), ("", "private")] {
        assert!(app.publish(exchange, key, exchange).await.unwrap());
    }
    assert_fails(app.spare().await.basic_get("private".into(), Default::default()).await, "no queue");
    assert_fails(app.publish("private", "a", "x").await, "no exchange");
    assert_says(typed(&cluster, 0, "exchange bind private a --env ours"), 1, "no exchange");
    assert_eq!(drain(&cluster, "a --env ours"), ["amq.fanout", ""]);
    assert!(
        drain(&cluster, "a --env theirs").is_empty() && drain(&cluster, "private --env theirs").is_empty()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn deactivating_its_token_or_switching_messaging_off_closes_a_connection_and_blames_no_message() {
    let (_folder, cluster) = cluster(3);
    run_all(&cluster, &["queue create a --delivery-limit 1", "queue send a x"]);
    let (id, secret) = create_token(&cluster, "--role messaging");
    for (off, on, at_close, at_login) in [
        (
            &*format!("token deactivate {id}"),
            &*format!("token activate {id}"),
            "deactivated",
            "an active token",
        ),
        ("env messaging off", "env messaging on", "switched off", "switched off"),
    ] {
        let app = Session::log_in(&cluster, &secret, "%2f").await.unwrap();
        let mut consumer = app.consume("a").await;
        assert_eq!(next(&mut consumer).await.unwrap().data, b"x");
        run(&cluster, 0, off);
        assert_fails(next(&mut consumer).await, at_close);
        assert!(!app.connection.status().connected());
        assert_fails(Session::log_in(&cluster, &secret, "%2f").await, at_login);
        run(&cluster, 0, on);
        cluster.wait_for(0, "queue", |queue| queue["ready"] == 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tier_counts_only_what_queues_take_and_at_its_limit_refuses_publishers_but_not_consumers() {
    let (_folder, cluster) = cluster(1);
    run_all(
        &cluster,
        &["queue create a", "queue create full --max-ready 0", "env tier small --monthly-limit 2 --refuse"],
    );
    let app = Session::admin(&cluster).await;
    for _ in 0..10 {
        assert!(!app.publish("", "full", "x").await.unwrap());
    }
    for body in ["1", "2"] {
        assert!(app.publish("", "a", body).await.unwrap());
    }
    // A check of the usage that crossed the second message may have missed it, and this one cannot.
    run(&cluster, 0, "env tier small --monthly-limit 2 --refuse");
    assert_fails(app.publish("", "a", "3").await, "monthly limit of 2");
    assert_eq!(Session::admin(&cluster).await.get("a").await.unwrap().data, b"1");
    assert_eq!(drain(&cluster, "a"), ["2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn guest_gets_in_only_where_that_is_allowed_and_only_over_amqp() {
    let (_folder, mut cluster) = cluster(1);
    assert_fails(Session::log_in(&cluster, "guest", "%2f").await, "must be an active token");
    set(&cluster, 0, "allow_guest = false", "allow_guest = true");
    cluster.restart(0);
    wait_for("the node", || cluster.json(0, &["queue", "create", "a"]));
    let guest = Session::log_in(&cluster, "guest", "%2f").await.unwrap();
    guest.declare("b", QueueDeclareOptions::durable(), table([])).await.unwrap();
    assert_fails(Session::log_in(&cluster, "other", "%2f").await, "must be an active token");
    assert_says(typed(&cluster, 0, "queue list --token guest"), 1, "not valid");
}
