//! Exchanges and bindings, through the command line and JSON.

use lapin::BasicProperties;
use lapin::types::AMQPValue;
use quayside_test_cluster::{stdout_of, stream_spec};
use serde_json::json;

use crate::amqp_session::{Session, table, text};
use crate::http::{assert_refused, post};
use crate::{assert_says, cluster, column, drain, run, run_all, typed};

#[test]
fn exchanges_and_bindings_are_shown_on_all_nodes_and_each_change_is_audited_once() {
    let (_folder, cluster) = cluster(3);
    run_all(
        &cluster,
        &["queue create q", "exchange create events --type topic --alternate rest", "exchange create rest"],
    );
    for node in [0, 1] {
        run(&cluster, node, "exchange bind events q --routing-key order.#");
    }
    run(&cluster, 2, "exchange bind events --to-exchange rest");
    let listed = run(&cluster, 1, "exchange list");
    let exchanges = listed.as_array().unwrap();
    let names: Vec<_> = exchanges.iter().map(|it| it["spec"]["name"].as_str().unwrap()).collect();
    assert_eq!(
        names,
        ["amq.direct", "amq.fanout", "amq.headers", "amq.match", "amq.topic", "events", "rest"]
    );
    assert_eq!(exchanges[5], run(&cluster, 0, "exchange show events"));
    assert_eq!([&exchanges[5]["spec"]["type"], &exchanges[5]["spec"]["alternate"]], ["topic", "rest"]);
    assert_eq!(column(&exchanges[5]["bindings"], "to_exchange"), ["rest", ""]);
    assert_eq!(run(&cluster, 1, "queue show q")["bindings"], json!([exchanges[5]["bindings"][1]]));
    for line in ["exchange show events", "queue show q"] {
        let shown = stdout_of(&mut typed(&cluster, 0, line));
        assert!(
            shown.lines().any(|line| line.split_whitespace().eq(["events", "queue", "q", "order.#"])),
            "{shown}"
        );
    }

    assert_says(typed(&cluster, 0, "exchange delete events --if-unused"), 1, "in use");
    run_all(&cluster, &["exchange unbind events q --routing-key order.#", "exchange delete rest"]);
    assert_eq!(run(&cluster, 2, "exchange show events")["bindings"], json!([]));
    let audit = run(&cluster, 0, "audit");
    let verbs = ["create", "create", "bind", "bind", "unbind", "delete"];
    assert_eq!(column(&audit, "action")[1..], verbs.map(|verb| format!("exchange {verb}")));
}

#[test]
fn a_wrong_exchange_or_binding_names_its_fault_and_changes_nothing() {
    let (_folder, cluster) = cluster(1);
    run_all(&cluster, &["queue create q", "exchange create e --type headers"]);
    cluster.apply(&stream_spec("feed", "sqlite:w.db"));
    let (before, long) = (run(&cluster, 0, "audit"), "x".repeat(256));
    for (line, complaint) in [
        ("create e", "already"),
        ("create amq.mine", "reserved"),
        ("create a\u{1b}b", "cannot name"),
        ("delete amq.topic", "reserved"),
        ("delete absent", "no exchange"),
        ("show absent", "no exchange"),
        ("bind absent q", "no exchange"),
        ("bind e absent", "no queue"),
        ("bind e feed", "a stream's queue"),
        ("bind e q --header x-match=some", "x-match must be"),
        ("bind e q --argument kind=pdf", "\"kind\" is not JSON"),
        (&format!("bind e q --header {long}=1"), "255 bytes"),
        (&format!("bind e q --routing-key {long}"), "255 bytes"),
        ("unbind e q", "no binding"),
    ] {
        assert_says(typed(&cluster, 0, &format!("exchange {line}")), 1, complaint);
    }
    for (call, request, complaint) in [
        ("CreateExchange", json!({"spec": {"name": "f", "type": "ring"}}), "one of: direct"),
        ("Bind", json!({"binding": {"queue": "q"}}), "needs an exchange"),
        ("Bind", json!({"binding": {"exchange": "e"}}), "either queue or to_exchange"),
        ("Bind", json!({"binding": {"exchange": "e", "queue": "q", "to_exchange": "e"}}), "either queue"),
    ] {
        assert_refused(post(&cluster, &format!("Admin/{call}"), &request.to_string()), 400, complaint);
    }
    assert_eq!(run(&cluster, 0, "audit"), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bindings_arguments_match_amqp_headers_by_type_however_their_json_is_written() {
    let (_folder, cluster) = cluster(1);
    run_all(
        &cluster,
        &["queue create texts", "queue create numbers", "exchange bind amq.headers texts --header pages=5"],
    );
    let arguments = json!({"pages": " 5 ", "x-match": "\"\\u0061ny\"", "kind": "\"pdf\""});
    let request = json!({"binding": {"exchange": "amq.headers", "queue": "numbers", "arguments": arguments}});
    let kept = post(&cluster, "Admin/Bind", &request.to_string()).1;
    assert_eq!(kept["arguments"], json!({"pages": "5", "x-match": "\"any\"", "kind": "\"pdf\""}));

    let session = Session::admin(&cluster).await;
    for (body, pages) in [("text", text("5")), ("number", AMQPValue::ShortInt(5)), ("other", text("6"))] {
        let properties = BasicProperties::default().with_headers(table([("pages", pages)]));
        assert!(session.publish_with("amq.headers", "", body, properties).await.unwrap());
    }
    assert_eq!([drain(&cluster, "texts"), drain(&cluster, "numbers")], [["text"], ["number"]]);
    let same = table([("pages", AMQPValue::LongInt(5)), ("x-match", text("any")), ("kind", text("pdf"))]);
    session.channel.queue_unbind("numbers".into(), "amq.headers".into(), "".into(), same).await.unwrap();
    assert_eq!(column(&run(&cluster, 0, "exchange show amq.headers")["bindings"], "queue"), ["texts"]);
}

#[test]
fn what_is_rejected_expires_overflows_or_keeps_failing_goes_through_the_dead_letter_exchange() {
    let (_folder, cluster) = cluster(1);
    run_all(
        &cluster,
        &[
            "queue create dead",
            "exchange create graveyard",
            "exchange bind graveyard dead --routing-key a",
            "queue create a --dead-letter-exchange graveyard --delivery-limit 1",
            "queue create b --dead-letter-exchange= --dead-letter-routing-key dead --max-ready 1 --overflow drop-head",
            "queue send a rejected delivery_limit",
        ],
    );
    for verdict in ["reject", "nack"] {
        let got = run(&cluster, 0, "queue get a");
        run(&cluster, 0, &format!("queue {verdict} a {}", column(&got, "receipt")[0]));
    }
    run_all(&cluster, &["queue send a expired --ttl 10ms", "queue send b maxlen kept"]);
    let letters = stdout_of(&mut typed(&cluster, 0, "queue consume dead --count 4 --json"));
    let causes = letters.lines().map(|line| {
        let letter: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(letter["headers"]["x-first-death-reason"], letter["body"]);
        letter["body"].as_str().unwrap().to_owned()
    });
    let mut causes: Vec<_> = causes.collect();
    causes.sort();
    assert_eq!(causes, ["delivery_limit", "expired", "maxlen", "rejected"]);
    assert_eq!(drain(&cluster, "b"), ["kept"]);

    run_all(&cluster, &["exchange delete graveyard", "queue send a stray --ttl 10ms"]);
    cluster.wait_for(0, "queue", |queue| queue["failed"] == 1);
    assert_says(typed(&cluster, 0, "queue failed a"), 0, "routes it to no queue");
}
