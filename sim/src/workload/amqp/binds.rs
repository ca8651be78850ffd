//! A bind that has returned routes on each live node.

use quayside_core::catalog::{self, DEFAULT_ENV};
use quayside_core::envelope::Headers;

use super::ledger::Ledger;
use super::topology::COPIES;
use crate::cluster::{Cluster, Node};
use crate::history::require;
use crate::paths::Path;
use crate::{Checked, SECOND};

/// For nodes to have heard each other's heartbeats.
const ACQUAINTANCE_US: u64 = 2 * SECOND;
/// After this the server waits no longer for a node that lags.
const COURTESY_US: u64 = 10 * SECOND;

pub fn routes_to(queue: &str, node: &Node) -> bool {
    let targets = node.view.catalog.route(DEFAULT_ENV, COPIES, &[""], &mut Headers::new);
    targets.iter().any(|target| catalog::name(target) == queue)
}

/// `binder` is the node that has just answered, after `waited_us`.
pub fn check(queue: &str, binder: usize, waited_us: u64, cluster: &mut Cluster) -> Checked {
    let (binder, asked_us) = (&cluster.nodes[binder], cluster.now_us() - waited_us);
    let is_live = |node: &&Node| {
        node.identity().is_some_and(|(store, _)| binder.view.catalog.node(store).is_some())
            && node.joined_us.is_some_and(|joined_us| joined_us + ACQUAINTANCE_US < asked_us)
    };
    if cluster.touch_was_lost || waited_us >= COURTESY_US || !is_live(&binder) {
        return Ok(());
    }
    // A client that has closed its connection may read the reply only after the queue has gone with that.
    let group = Ledger::groups_of(queue, cluster).last();
    let has_it_yet = |node: &&Node| group.is_none_or(|group| !node.view.catalog.is_deleted(group));
    for node in cluster.nodes.iter().filter(is_live).filter(has_it_yet) {
        require!(
            "a bind that has returned routes",
            routes_to(queue, node),
            "{} does not know of {queue}",
            node.name
        );
    }
    cluster.paths.reach(Path::BindSeenEverywhere);
    Ok(())
}
