use quayside_sim::paths::Path;
use quayside_sim::{Outcome, Scenario, run};

fn play(text: &str) -> Outcome {
    let outcome = run(&Scenario::from_toml(text).unwrap(), &|_| {});
    assert_eq!(outcome.violation, None);
    outcome
}

/// One autoscaled parser with ten batches a second, under the default settings.
fn parsers_after(minutes: u64, top: &str, stream: &str) -> (usize, [u64; 2]) {
    let outcome = play(&format!(
        "duration = '{minutes}m'\nsteady = true\nnodes = 1\n{top}\n[[stream]]\nfiles = {}\nfile_records = 50\n\
         batch_records = 1\nsupervision = {{ autoscale = true }}\n{stream}",
        12 * minutes
    ));
    (
        outcome.parsers["stream"],
        [Path::InstanceAdded, Path::InstanceRemoved].map(|path| outcome.paths.count(path)),
    )
}

#[test]
fn one_instance_at_92_percent_becomes_two_and_stays_so() {
    assert_eq!(parsers_after(8, "sink_latency = '100us'", "parsers = 1\nparse_time = '92ms'"), (2, [1, 0]));
}

#[test]
fn a_slow_sink_neither_adds_an_instance_nor_removes_one() {
    assert_eq!(parsers_after(4, "sink_latency = '60ms'", "parsers = 2\nparse_time = '20ms'"), (2, [0, 0]));
}

#[test]
fn the_cluster_cap_holds_autoscaling_back() {
    let top = "sink_latency = '100us'\nsettings = { cluster_instances_max = 3 }";
    assert_eq!(parsers_after(5, top, "parsers = 1\nparse_time = '250ms'"), (2, [1, 0]));
}

#[test]
fn skewed_load_ends_even_also_on_nodes_that_join_late() {
    let outcome = play(
        r#"nodes = 3
        duration = "90s"
        sink_latency = "100us"
        steady = true
        busiest_percent = 15
        settings = { check_s = 3, window_s = 6 }
        stream = [{ copies = 16, parsers = 2, files = 45, file_records = 4, batch_records = 1, parse_time = "800ms" }]
        fault = [{ kind = "join", at = "10s" }, { kind = "join", at = "20s" }]"#,
    );
    assert!(outcome.paths.count(Path::InstanceMoved) > 0 && outcome.paths.count(Path::ReplicaMoveBegun) > 0);
}

#[test]
fn placement_fails_over_in_the_middle_of_a_drain_and_the_drain_ends() {
    let outcome = play(
        r#"nodes = 5
        duration = "30s"
        limits = "tiny"
        settings = { replica_moves = 1 }
        stream = [{ copies = 4, connectors = 2, files = 20, file_records = 40, batch_records = 4 }]
        fault = [
            { kind = "crash", nodes = ["there"], when = "replica_move_begun", at = "9s", for = "4s" },
            { kind = "remove", nodes = ["n2"], at = "10s" },
        ]"#,
    );
    assert!(outcome.paths.count(Path::PlacementFailedOverMidMove) > 0);
    assert_eq!(outcome.paths.count(Path::NodeRemoved), 1);
}

#[test]
fn a_dead_nodes_instances_run_elsewhere_within_five_seconds() {
    for (seed, node) in (0..12).zip(["n1", "n2", "n3"].iter().cycle()) {
        let outcome = play(&format!(
            r#"seed = {seed}
            duration = "20s"
            stream = [{{ parsers = 5 }}]
            fault = [{{ kind = "crash", nodes = ["{node}"], at = "10s", for = "9s" }}]"#
        ));
        let after_ms = outcome.last_instance_start.as_millis() - 10_000;
        assert!(
            after_ms < 5000 && outcome.paths.count(Path::InstanceMoved) > 0,
            "seed {seed}: {after_ms} ms"
        );
    }
}
