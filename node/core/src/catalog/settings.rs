//! The cluster's settings for autoscaling and placement.

use quayside_protocol::internal::{Reason, Refusal};
use quayside_protocol::v1::ClusterSettings;

use super::Catalog;
use crate::refusal;

/// Of one item, whether they are declared or autoscaled.
pub const INSTANCES_MAX: u32 = 64;
const DAY_S: u32 = 86_400;

const DEFAULTS: ClusterSettings = ClusterSettings {
    check_s: Some(30),
    window_s: Some(60),
    add_percent: Some(90),
    remove_percent: Some(50),
    item_instances_min: Some(1),
    item_instances_max: Some(10),
    cluster_instances_max: Some(200),
    rebuild_after_s: Some(300),
    replica_moves: Some(8),
    balance: Some(true),
};

fn overlay(base: ClusterSettings, top: ClusterSettings) -> ClusterSettings {
    ClusterSettings {
        check_s: top.check_s.or(base.check_s),
        window_s: top.window_s.or(base.window_s),
        add_percent: top.add_percent.or(base.add_percent),
        remove_percent: top.remove_percent.or(base.remove_percent),
        item_instances_min: top.item_instances_min.or(base.item_instances_min),
        item_instances_max: top.item_instances_max.or(base.item_instances_max),
        cluster_instances_max: top.cluster_instances_max.or(base.cluster_instances_max),
        rebuild_after_s: top.rebuild_after_s.or(base.rebuild_after_s),
        replica_moves: top.replica_moves.or(base.replica_moves),
        balance: top.balance.or(base.balance),
    }
}

impl Catalog {
    /// With each default filled in.
    pub fn settings(&self) -> ClusterSettings {
        overlay(DEFAULTS, self.settings)
    }
}

pub fn patched(set: ClusterSettings, patch: ClusterSettings) -> Result<ClusterSettings, Refusal> {
    let set = overlay(set, patch);
    let all = overlay(DEFAULTS, set);
    for (key, value, range) in [
        ("check_s", all.check_s(), 1..=DAY_S),
        ("window_s", all.window_s(), 1..=3600),
        ("add_percent", all.add_percent(), 1..=100),
        ("remove_percent", all.remove_percent(), 0..=all.add_percent().saturating_sub(1)),
        ("item_instances_max", all.item_instances_max(), 1..=INSTANCES_MAX),
        ("item_instances_min", all.item_instances_min(), 1..=all.item_instances_max()),
        ("cluster_instances_max", all.cluster_instances_max(), 1..=1_000_000),
        ("rebuild_after_s", all.rebuild_after_s(), 1..=365 * DAY_S),
        ("replica_moves", all.replica_moves(), 1..=1000),
    ] {
        if !range.contains(&value) {
            let message =
                format!("{key} would be {value}, and must be from {} to {}", range.start(), range.end());
            return Err(refusal(Reason::Invalid, message));
        }
    }
    Ok(set)
}
