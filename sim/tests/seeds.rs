use quayside_sim::sweep::sweep;
use quayside_sim::{Scenario, run};

#[test]
fn the_first_seeds_pass_and_reach_most_rare_paths() {
    let sweep = sweep(0..500, 2, 1, &|| {});
    assert_eq!((sweep.passed, sweep.failures), (500, Vec::new()));
    let unreached = sweep.paths.unreached();
    assert!(unreached.len() <= 2, "never reached: {unreached:?}");
}

#[test]
fn each_seed_that_ever_failed_passes() {
    for line in include_str!("failed-seeds.txt").lines().filter(|line| !line.starts_with('#')) {
        let outcome = run(&Scenario::from_seed(line.parse().unwrap()), &|_| {});
        assert_eq!(outcome.violation, None, "replay: quayside-sim --seed {line}");
    }
}

#[test]
fn any_drawn_scenario_can_be_written_and_read_back() {
    for seed in 0..300 {
        let scenario = Scenario::from_seed(seed);
        assert_eq!(Scenario::from_toml(&scenario.to_toml()).unwrap(), scenario);
    }
}
