//! The settings for overflow, dead letters, expiry and priorities.

use quayside_test_cluster::{stdout_of, wait_for};
use serde_json::{Value, json};

use crate::http::{answer, assert_refused, curl, post};
use crate::{assert_says, cluster, column, drain, run, run_all, typed};

#[test]
fn each_setting_survives_editing_and_duplicating_until_it_is_reset_even_if_empty_or_0() {
    let (_folder, cluster) = cluster(1);
    let defaults = run(&cluster, 0, "queue create a")["spec"].clone();
    let options = "--max-ready 0 --max-ready-bytes 0 --overflow drop-head --dead-letter-exchange= \
                   --dead-letter-routing-key= --drop-expired --drop-undeliverable --expires 1h --min-priority 1 \
                   --max-priority 9";
    let set = json!({
        "max_ready": 0, "max_ready_bytes": 0, "overflow": "drop-head", "dead_letter_exchange": "",
        "dead_letter_routing_key": "", "drop_expired": true, "drop_undeliverable": true, "expires_ms": 3_600_000,
        "min_priority": 1, "max_priority": 9,
    });
    let set = set.as_object().unwrap();
    run_all(&cluster, &[&format!("queue edit a {options}"), "queue edit a --max-bytes 5"]);
    let copy = run(&cluster, 0, "queue duplicate a b");
    set.iter().for_each(|(key, value)| assert_eq!(&copy["spec"][key], value, "{key}"));

    let lines: String = set.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    assert_eq!(
        cluster.apply(&format!("[[queue]]\nname = 'b'\nmax_bytes = 5\n{lines}")),
        "queue b: unchanged\n"
    );
    let differences = cluster.apply("[[queue]]\nname = 'b'\nmax_ready = 7");
    for line in
        ["max_ready: 0 -> 7", "dead_letter_exchange: \"\" -> (default)", "overflow: drop-head -> (default)"]
    {
        assert!(differences.contains(line), "{differences}");
    }
    let resets: String = set.keys().map(|key| format!(" --reset {key}")).collect();
    assert_eq!(run(&cluster, 0, &format!("queue edit a --reset max_bytes{resets}"))["spec"], defaults);
}

#[test]
fn a_wrong_setting_names_its_fault() {
    let (_folder, cluster) = cluster(1);
    let long = "x".repeat(256);
    for (mut spec, complaint) in [
        (json!({"overflow": "drop-tail"}), "overflow must be"),
        (json!({"max_priority": 256}), "max_priority may be at most 255"),
        (json!({"min_priority": 256}), "which is 255"),
        (json!({"min_priority": 1, "max_priority": 0}), "which is 0"),
        (json!({"dead_letter_routing_key": "k"}), "needs dead_letter_exchange"),
        (json!({"dead_letter_exchange": long}), "255 bytes"),
        (json!({"dead_letter_exchange": "", "dead_letter_routing_key": long}), "255 bytes"),
    ] {
        spec["name"] = "a".into();
        assert_refused(
            post(&cluster, "Admin/CreateQueue", &json!({"spec": spec}).to_string()),
            400,
            complaint,
        );
    }
    assert_says(typed(&cluster, 0, "queue create amq.mine"), 1, "reserves");
    assert_eq!(run(&cluster, 0, "queue list"), json!([]));
}

#[test]
fn a_bulk_fills_a_queue_to_its_limit_and_the_refusal_says_how_far_it_got() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create dead");
    let dead_letters = "--overflow reject-publish-dlx --dead-letter-exchange= --dead-letter-routing-key dead";
    for (name, options) in [
        ("a", "--max-ready 2"),
        ("b", "--max-ready-bytes 2"),
        ("c", "--max-messages 2"),
        ("d", &format!("--max-ready 2 {dead_letters}")),
    ] {
        run(&cluster, 0, &format!("queue create {name} {options}"));
        assert_says(
            typed(&cluster, 0, &format!("queue send {name} 1 2 3 4")),
            1,
            "2. It took the first 2 of the 4",
        );
    }
    let full = || run(&cluster, 0, "queue list --status full");
    assert_eq!(column(&full(), "name"), ["a", "c", "d"]);
    ["a", "b", "c", "d"].iter().for_each(|name| assert_eq!(drain(&cluster, name), ["1", "2"]));
    assert_eq!(full(), json!([]));
    wait_for("the dead letter", || (run(&cluster, 0, "queue show d")["total"] == 0).then_some(()));
    assert_eq!(drain(&cluster, "dead"), ["3"]);
}

#[test]
fn a_message_with_a_ttl_of_its_own_expires_among_others_that_stay() {
    let (_folder, cluster) = cluster(1);
    run_all(&cluster, &["queue create a", "queue send a brief --ttl 50ms", "queue send a long --ttl 1h"]);
    let messages =
        json!([{"body": "MQ=="}, {"body": "Mg==", "ttl_ms": 0}, {"body": "Mw==", "ttl_ms": u64::MAX}]);
    assert_eq!(
        post(&cluster, "Queues/Publish", &json!({"queue": "a", "messages": messages}).to_string()).0,
        200
    );
    let mut plain = curl(&cluster, "queues/a/send?ttl_ms=50");
    assert_eq!(answer(plain.args(["--oauth2-bearer", &cluster.token, "-d", "plain"])).0, 200);
    cluster.wait_for(0, "queue", |queue| queue["total"] == 3);
    assert_eq!(drain(&cluster, "a"), ["long", "1", "3"]);
}

#[test]
fn priorities_are_kept_within_their_bounds_and_an_unused_queue_expires() {
    let (_folder, cluster) = cluster(1);
    run(&cluster, 0, "queue create a --min-priority 2 --max-priority 3");
    for priority in [0, 2, 3, 9] {
        run(&cluster, 0, &format!("queue send a {priority} --priority {priority}"));
    }
    assert_eq!(drain(&cluster, "a"), ["3", "9", "0", "2"]);
    stdout_of(&mut typed(&cluster, 0, "queue edit a --expires 1s"));
    cluster.wait_for(0, "queue", Value::is_null);
}
