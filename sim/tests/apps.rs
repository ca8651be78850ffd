use std::time::Duration;

use quayside_sim::paths::Path;
use quayside_sim::{Outcome, Scenario, run};

fn play(text: &str) -> Outcome {
    let outcome = run(&Scenario::from_toml(text).unwrap(), &|_| {});
    assert_eq!(outcome.violation, None);
    outcome
}

/// The number before `word` in the summary.
fn count(outcome: &Outcome, word: &str) -> u64 {
    let words: Vec<_> = outcome.summary[0].split([' ', ',']).collect();
    words.windows(2).find(|pair| pair[1] == word).unwrap()[0].parse().unwrap()
}

#[test]
fn a_poison_message_fails_alone() {
    // One message in each hundred is poison, from the fiftieth on.
    let outcome = play(
        r#"duration = "20s"
        app = [{ rate = 50, burst = 20, poison_percent = 1, queue = { name = "q", delivery_limit = 1 } }]"#,
    );
    assert!(outcome.paths.count(Path::ConsumerPoisoned) > 0);
    assert_eq!(count(&outcome, "failed"), (count(&outcome, "messages") + 49) / 100);
}

#[test]
fn a_transient_queue_outlives_a_rolling_restart() {
    let outcome = play(
        r#"duration = "30s"
        app = [{ queue = { name = "q", type = "classic", transient = true, replicas = 3 } }]
        fault = [
            { kind = "crash", nodes = ["n1"], at = "5s", for = "2s" },
            { kind = "crash", nodes = ["n2"], at = "10s", for = "2s" },
            { kind = "crash", nodes = ["n3"], at = "15s", for = "2s" },
            { kind = "crash", nodes = ["n1", "n2"], at = "20s", for = "5s" },
        ]"#,
    );
    assert_eq!(outcome.paths.count(Path::TransientDropped), 0);
}

#[test]
fn a_power_cut_deletes_transient_queues_and_no_durable_one() {
    let outcome = play(
        r#"duration = "15s"
        app = [
            { queue = { name = "lone", type = "classic", transient = true } },
            { queue = { name = "replicated", type = "classic", transient = true, replicas = 3 } },
            { queue = { name = "durable", type = "classic" } },
        ]
        fault = [{ kind = "power_cut", at = "5s", for = "1s" }]"#,
    );
    assert_eq!(outcome.paths.count(Path::TransientDropped), 2);
}

#[test]
fn a_consumer_that_let_deliveries_time_out_is_soon_served_again() {
    let outcome = play(
        r#"duration = "70s"
        app = [{ rate = 1, prefetch = 1, stall_percent = 100, queue = { name = "q", ack_timeout_ms = 50000 } }]"#,
    );
    // It stalls on a second delivery after its pause, and that one too takes a whole timeout.
    assert_eq!(outcome.paths.count(Path::AckTimedOut), 2);
    assert_eq!(outcome.backlog_at(Duration::from_secs(200)), 0);
}

#[test]
fn a_message_that_times_out_between_its_pieces_spoils_no_other() {
    let reached = (0..8).map(|seed| {
        let outcome = play(&format!(
            r#"seed = {seed}
            duration = "5s"
            limits = "tiny"
            network_latency = "30ms"
            [[app]]
            consumers = 2
            rate = 4
            burst = 10
            message_bytes = 3000
            queue = {{ name = "q", ack_timeout_ms = 200, delivery_limit = 1 }}"#
        ));
        outcome.paths.count(Path::TimedOutBetweenPieces)
    });
    assert!(reached.sum::<u64>() > 0);
}

#[test]
fn an_app_that_could_never_finish_is_refused() {
    for (app, complaint) in [
        (r#"consumers = 0, queue = { name = "q" }"#, "it needs a consumer"),
        (r#"stall_percent = 1, queue = { name = "q" }"#, "needs an `ack_timeout_ms`"),
        (r#"poison_percent = 1, queue = { name = "q", delivery_limit = 0 }"#, "needs a delivery limit"),
    ] {
        let error = Scenario::from_toml(&format!("app = [{{ {app} }}]")).unwrap_err();
        assert!(format!("{error:#}").contains(complaint), "{error:#}");
    }
}
