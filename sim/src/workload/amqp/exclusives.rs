//! An exclusive queue goes with its connection or its node, and not before.

use quayside_core::GroupId;
use quayside_core::catalog::{is_exclusive, name};

use super::Shared;
use super::ledger::Owner;
use crate::Checked;
use crate::checkers::trail::{Closure, Trail};
use crate::cluster::Cluster;
use crate::history::require;
use crate::paths::Path;

const NAME: &str = "an exclusive queue lasts as long as its connection";

/// For when all clients have left.
pub fn unfinished(cluster: &Cluster) -> Option<String> {
    let left = cluster.watch.catalog.queues.values().find(|queue| is_exclusive(queue));
    left.map(|queue| format!("the exclusive queue {} is still there", name(queue)))
}

pub fn check(group: GroupId, trail: &Trail, shared: &Shared, cluster: &mut Cluster) -> Checked {
    let (queue, was_homeless) = (&cluster.watch.temporary[&group], cluster.watch.was_homeless(group));
    let Owner { life, left, .. } = shared.ledger.owners[queue];
    let seemed_gone = cluster.life(life.node) != Some(life) || !shared.is_calm(cluster);
    let has_cause = match trail.closure {
        // A node that is told to stop ends its connections.
        Some(Closure::Asked) if cluster.stopped.contains(&life) => true,
        Some(Closure::Asked) => left.is_some_and(|committed| trail.closed_at > committed),
        Some(Closure::NodesWereDown) => cluster.life(life.node) != Some(life),
        Some(Closure::LastConsumerLeft | Closure::Unused) => false,
        None => was_homeless || cluster.watch.forgetful.contains(&group),
    };
    require!(NAME, has_cause, "{queue} went by {:?}", trail.closure);
    require!(NAME, seemed_gone || !was_homeless, "{queue} was removed, though its node ran on");
    cluster.paths.reach_if(Path::ExclusiveQueueClosed, trail.closure == Some(Closure::Asked));
    cluster.paths.reach_if(Path::ExclusiveQueueHomeless, was_homeless);
    Ok(())
}
