use quayside_sim::paths::Path;
use quayside_sim::{Outcome, Scenario, run};

fn play(text: &str) -> Outcome {
    let outcome = run(&Scenario::from_toml(text).unwrap(), &|_| {});
    assert_eq!(outcome.violation, None, "{text}");
    outcome
}

#[test]
fn a_node_that_misses_the_declarations_keeps_its_consumers_and_fails_no_dead_letter() {
    for at_ms in (100..700).step_by(25) {
        play(&format!(
            r#"duration = "8s"
            fsync_latency = "8ms"
            amqp = {{ publishers = 4, consumers = 12, reject_percent = 30, listeners = 0 }}
            fault = [{{ kind = "cut_link", nodes = ["n1", "n3"], at = "{at_ms}ms", for = "6s" }}]"#
        ));
    }
}

#[test]
fn exclusive_queues_go_with_a_node_that_stays_down() {
    let outcome = play(
        r#"duration = "15s"
        amqp = { listeners = 12, rate = 2 }
        fault = [{ kind = "crash", nodes = ["n2"], at = "3s", for = "10s" }]"#,
    );
    assert!(outcome.paths.count(Path::ExclusiveQueueHomeless) > 0);
    assert_eq!(outcome.paths.count(Path::ExclusiveQueueClosed), 12);
}
