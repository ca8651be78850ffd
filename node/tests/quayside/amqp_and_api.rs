//! AMQP clients and the API on the same queues.

use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use lapin::types::AMQPValue;
use serde_json::json;

use crate::amqp_session::{Session, assert_fails, table, text};
use crate::{assert_says, cluster, column, run, run_all, typed};

#[tokio::test(flavor = "multi_thread")]
async fn headers_content_type_and_priority_cross_in_both_directions() {
    let (_folder, cluster) = cluster(3);
    run(&cluster, 0, "queue create a");
    let session = Session::admin(&cluster).await;
    assert!(session.publish("", "a", "low").await.unwrap());
    let properties = BasicProperties::default()
        .with_content_type("text/csv".into())
        .with_priority(7)
        .with_headers(table([("from", text("shop")), ("pages", AMQPValue::LongInt(5))]));
    assert!(session.publish_with("", "a", "high", properties).await.unwrap());
    let got = run(&cluster, 1, "queue get a --count 2 --auto-ack");
    assert_eq!(column(&got, "body"), ["high", "low"]);
    assert_eq!(got[0]["headers"], json!({"content-type": "text/csv", "from": "shop", "pages": "5"}));
    assert_eq!([&got[0]["priority"], &got[1]["priority"]], [7, 0]);

    run_all(
        &cluster,
        &[
            "queue send a low",
            "queue send a high --priority 7 --header from=shop --header Content-Type=text/csv",
        ],
    );
    let high = session.get("a").await.unwrap();
    assert_eq!((high.data.as_slice(), high.routing_key.as_str()), (&b"high"[..], "a"));
    assert_eq!(high.properties.content_type(), &Some("text/csv".into()));
    assert_eq!(high.properties.priority(), &Some(7));
    assert_eq!(high.properties.headers().as_ref().unwrap().inner().get("from"), Some(&text("shop")));
    assert_eq!(session.get("a").await.unwrap().data, b"low");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_api_can_send_to_an_exclusive_queue_and_delete_it_but_not_take_from_it_or_change_it() {
    let (_folder, cluster) = cluster(1);
    let session = Session::admin(&cluster).await;
    session.declare("own", QueueDeclareOptions::exclusive(), table([])).await.unwrap();
    run(&cluster, 0, "queue send own x");
    std::fs::write(
        cluster.dir.join("own.toml"),
        "[[queue]]\nname = 'own'\ntype = 'classic'\ntransient = true",
    )
    .unwrap();
    for line in [
        "queue get own",
        "queue consume own --count 1",
        "queue ack own 1-1-1-0",
        "queue edit own --max-ready 1",
        "apply own.toml",
        "exchange bind amq.fanout own",
    ] {
        assert_says(typed(&cluster, 0, line), 1, "exclusive to the AMQP connection");
    }
    assert_eq!(run(&cluster, 0, "queue show own")["exclusive"], true);
    assert_eq!(session.get("own").await.unwrap().data, b"x");
    run(&cluster, 0, "queue delete own");
    assert_eq!(run(&cluster, 0, "queue list"), json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_declares_its_queue_again_after_the_api_has_edited_it_and_the_edit_stays() {
    let (_folder, cluster) = cluster(1);
    let session = Session::admin(&cluster).await;
    let limit =
        |count| table([("x-max-length", AMQPValue::LongInt(count)), ("x-dead-letter-exchange", text(""))]);
    for (name, options) in [("durable", QueueDeclareOptions::durable()), ("temporary", Default::default())] {
        session.declare(name, options, limit(5)).await.unwrap();
        run(
            &cluster,
            0,
            &format!("queue edit {name} --max-ready 9 --reset dead_letter_exchange --retry-delay 1s"),
        );
        assert_says(
            typed(&cluster, 0, &format!("queue edit {name} --auto-delete")),
            1,
            "AMQP client declared it",
        );
        session.declare(name, options, limit(5)).await.unwrap();
        assert_fails(session.declare(name, options, limit(6)).await, "inequivalent arg 'x-max-length'");
        assert_eq!(run(&cluster, 0, &format!("queue show {name}"))["spec"]["max_ready"], 9);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_may_ask_of_the_apis_queue_for_what_that_does_by_default() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a --max-ready 5");
    let (session, durable) = (Session::admin(&cluster).await, QueueDeclareOptions::durable());
    session.declare("a", durable, table([("x-overflow", text("reject-publish"))])).await.unwrap();
    assert_fails(
        session.declare("a", durable, table([("x-overflow", text("drop-head"))])).await,
        "inequivalent",
    );
}
