//! Draws what makes placement act within a short run.

use std::time::Duration;

use quayside_protocol::v1::{ClusterSettings, Supervision};
use rand::RngExt;

use super::{Scenario, Sizes, StreamLoad, pick};
use crate::Rng;

impl Scenario {
    /// Thresholds so low that bursts of work scale items up and down while the faults strike.
    pub(super) fn make_restless(&mut self, rng: &mut Rng) {
        let add_percent = pick(rng, &[2, 10, 40]);
        self.zones = pick(rng, &[1, 1, 2, 3]);
        self.settings = ClusterSettings {
            check_s: Some(1),
            window_s: Some(rng.random_range(1..=2)),
            add_percent: Some(add_percent),
            remove_percent: Some(add_percent / 2),
            item_instances_max: Some(rng.random_range(2..=4)),
            cluster_instances_max: Some(pick(rng, &[3, 6, 200])),
            rebuild_after_s: Some(pick(rng, &[1, 3, 300])),
            replica_moves: Some(pick(rng, &[1, 8])),
            ..ClusterSettings::default()
        };
        for stream in &mut self.streams {
            stream.connectors = pick(rng, &[1, 1, 2, 3]);
            stream.parse_time = Duration::from_millis(pick(rng, &[0, 20, 100]));
            stream.supervision = Supervision {
                autoscale: rng.random(),
                autostart: rng.random_ratio(1, 5).then_some(false),
                retries: rng.random_ratio(1, 4).then(|| rng.random_range(0..3)),
                retry_delay_s: rng.random_ratio(1, 6).then_some(1),
                ..Supervision::default()
            };
        }
    }

    /// Any load up to several cores, with the default thresholds, and nothing to disturb it.
    pub(super) fn steady(seed: u64, rng: &mut Rng) -> Scenario {
        let stream = StreamLoad {
            parsers: pick(rng, &[0, 0, 6]),
            files: 120,
            file_records: 8,
            batch_records: 1,
            parse_time: Duration::from_millis(rng.random_range(10..=300)),
            copies: rng.random_range(1..=2),
            supervision: Supervision { autoscale: true, ..Supervision::default() },
            ..StreamLoad::default()
        };
        Scenario {
            title: format!("Seed {seed}"),
            seed,
            nodes: rng.random_range(1..=4),
            duration: Duration::from_secs(120),
            limits: Sizes::Production,
            sink_latency: Duration::from_micros(100),
            steady: true,
            settings: ClusterSettings { check_s: Some(2), window_s: Some(4), ..ClusterSettings::default() },
            streams: vec![stream],
            ..Scenario::default()
        }
    }
}
