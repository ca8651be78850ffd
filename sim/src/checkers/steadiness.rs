//! Under a steady load, placement does not flap, comes to rest, and leaves the nodes about equally busy.

use crate::Scenario;
use crate::cluster::Cluster;
use crate::history::{Violation, require};

/// The start of the time that is judged.
pub struct Mark {
    at_us: u64,
    /// By node.
    computed_us: Vec<u64>,
}

impl Mark {
    pub fn of(cluster: &Cluster) -> Mark {
        Mark {
            at_us: cluster.now_us(),
            computed_us: cluster.nodes.iter().map(|node| node.computed_us).collect(),
        }
    }
}

/// It goes by the time that the parsers really took, and not by what the nodes measured. Returns a summary.
pub fn check(mark: &Mark, scenario: &Scenario, cluster: &Cluster) -> Result<String, Violation> {
    const NAME: &str = "no flapping under steady load";
    let changes = &cluster.watch.changes;
    if scenario.faults.is_empty() {
        for ((group, role), steps) in &changes.steps {
            // One turn is for the backlog that built up while there were too few.
            let turns = steps.windows(2).filter(|pair| pair[0] != pair[1]).count();
            require!(NAME, turns <= 1, "the {role:?} of group {group} went up and down: {steps:?}");
        }
    }
    let span_us = (cluster.now_us() - mark.at_us) as f64;
    let nodes = cluster.nodes.iter().zip(&mark.computed_us).filter(|(node, _)| node.installed);
    let cores: Vec<_> =
        nodes.map(|(node, before_us)| (node.computed_us - before_us) as f64 / span_us).collect();
    let (mean, busiest) =
        (cores.iter().sum::<f64>() / cores.len() as f64, cores.iter().copied().fold(0.0, f64::max));
    let excess_percent = 100.0 * (busiest / mean - 1.0);
    let summary = format!(
        "the busiest node computed on {busiest:.2} cores, {excess_percent:.1}% above the mean; \
         {} moves, the last change of an instance at {:.0} s",
        changes.moves,
        changes.last_us as f64 / 1e6
    );
    let is_even = scenario.busiest_percent.is_none_or(|most| excess_percent <= most.into());
    require!("the nodes are equally busy", is_even, "{summary}");
    let returns =
        changes.homes.values().find(|homes| homes.windows(4).any(|it| it[0] == it[2] && it[1] == it[3]));
    require!(
        NAME,
        !scenario.faults.is_empty() || returns.is_none(),
        "an instance went to and fro: {returns:?}"
    );
    Ok(summary)
}
