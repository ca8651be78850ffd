use std::time::Duration;

use quayside_sim::paths::Path;
use quayside_sim::{Outcome, Scenario, run};

fn passes(scenario: &Scenario) -> Outcome {
    let outcome = run(scenario, &|_| {});
    assert_eq!(outcome.violation, None, "{}", scenario.title);
    outcome
}

fn play(text: &str) -> Outcome {
    passes(&Scenario::from_toml(text).unwrap())
}

#[test]
fn the_example_scenarios_pass_when_cut_short() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster-config/scenarios");
    let paths: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let mut scenario = Scenario::from_toml(&std::fs::read_to_string(path).unwrap()).unwrap();
        scenario.duration =
            scenario.duration.min(Duration::from_secs(if scenario.nodes > 7 { 2 } else { 120 }));
        scenario.faults.retain(|fault| fault.at < scenario.duration);
        if scenario.steady {
            (scenario.nodes, scenario.busiest_percent) = (8, None);
            scenario.streams.iter_mut().for_each(|stream| (stream.copies, stream.files) = (3, 2));
        }
        passes(&scenario);
    }
}

#[test]
fn a_wiped_and_then_a_damaged_replica_are_rebuilt() {
    let outcome = play(
        r#"queue = [{ reject_percent = 5 }]
        fault = [
            { kind = "wipe", nodes = ["n1"], at = "10s" },
            { kind = "lost_tail", nodes = ["n2"], at = "25s" },
            { kind = "bit_rot", nodes = ["n3"], at = "40s", for = "1s" },
        ]"#,
    );
    // Each node's catalog and queue.
    assert_eq!(outcome.paths.count(Path::TransferInstalled), 6);
    assert_eq!(outcome.paths.count(Path::DamageFoundAtStart), 1);
}

#[test]
fn a_disk_loss_that_no_guarantee_covers_is_left_out_and_reported() {
    let outcome = play(
        r#"queue = [{}]
        fault = [{ kind = "wipe", nodes = ["n1", "n2"], at = "10s" }]"#,
    );
    assert_eq!(outcome.paths.count(Path::DiskWiped), 0);
    assert!(outcome.summary.iter().any(|line| line.contains("wipe n1 n2")), "{:?}", outcome.summary);
}

#[test]
fn a_nearly_full_disk_refuses_publishes_while_consumers_drain_and_then_resumes() {
    let outcome = play(
        r#"queue = [{ prefetch = 1, work_time = "200ms" }]
        fault = [{ kind = "low_disk", nodes = ["n2"], at = "10s", for = "30s" }]"#,
    );
    let refused = outcome.paths.count(Path::PublishRefusedForDisk);
    assert!((550..650).contains(&refused), "30 s of 20 a second are refused, not {refused}");
    let backlog = |seconds| outcome.backlog_at(Duration::from_secs(seconds));
    assert!(backlog(10) > 50 && backlog(39) == 0 && backlog(55) > 50);
}

#[test]
fn each_planted_bug_still_applies() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let files = std::fs::read_dir(format!("{root}/sim/planted")).unwrap().map(|entry| entry.unwrap().path());
    let patches: Vec<_> = files.filter(|path| path.extension().is_some_and(|it| it == "patch")).collect();
    assert!(patches.len() >= 8);
    for patch in patches {
        let git = std::process::Command::new("git")
            .current_dir(root)
            .args(["apply", "--check"])
            .arg(&patch)
            .status();
        assert!(git.unwrap().success(), "{} no longer applies", patch.display());
    }
}

fn play_seeds(seeds: std::ops::Range<u64>, text: &str) {
    let scenario = Scenario::from_toml(text).unwrap();
    seeds
        .for_each(|seed| drop(passes(&Scenario { seed, title: format!("seed {seed}"), ..scenario.clone() })));
}

#[test]
fn a_refusal_in_the_middle_of_a_large_message_leaves_no_piece_for_the_next() {
    let spells = (0..40)
        .map(|spell| format!(r#"{{ kind = "low_disk", at = "{}ms", for = "45ms" }}"#, 500 + spell * 90));
    let faults = spells.collect::<Vec<_>>().join(",");
    let queue = "{ rate = 100, message_bytes = 700 }";
    play_seeds(0..12, &format!("limits = 'tiny'\nduration = '5s'\nqueue = [{queue}]\nfault = [{faults}]"));
}

#[test]
fn a_group_elects_a_leader_though_its_new_voter_missed_the_promotion() {
    play_seeds(
        0..20,
        r#"duration = "12s"
        network_latency = "100ms"
        queue = [{ replicas = 1, rate = 3 }]
        fault = [
            { kind = "set_replicas", replicas = 2, at = "5s" },
            { kind = "break_connections", at = "5s", when = "voter_added" },
            { kind = "deaf", nodes = ["there"], at = "5s", when = "voter_added", for = "3s" },
        ]"#,
    );
}

#[test]
fn a_node_is_admitted_whose_only_seed_does_not_lead_the_catalog() {
    play_seeds(
        0..8,
        r#"nodes = 1
        duration = "15s"
        queue = [{ rate = 1 }]
        fault = [
            { kind = "join", at = "1s" },
            { kind = "join", at = "2s" },
            { kind = "crash", nodes = ["n1"], at = "5s", for = "4s" },
            { kind = "join", at = "12s" },
        ]"#,
    );
}
