//! Who is in the cluster.

use std::collections::BTreeMap;

use quayside_protocol::internal::{NodeRecord, Plan, QueueRecord};

use super::Survey;
use crate::catalog::{self, Catalog};
use crate::peers::{Peers, Presence};

/// Changes of the nodes go first and alone, as all else is planned for them.
pub(super) fn plan(catalog: &Catalog, peers: &Peers, survey: &Survey) -> Option<Plan> {
    let changes = catalog.nodes.iter().filter_map(|&NodeRecord { store, .. }| {
        let was_lost = catalog.membership.lost.contains(&store);
        let is_lost = !peers.is_up(store) && (was_lost || survey.overdue.contains(&store));
        (is_lost != was_lost).then_some((store, is_lost))
    });
    let (admitted, lost) = (admissions(catalog, peers), changes.collect::<BTreeMap<_, _>>());
    let is_needed = admitted.len() + lost.len() > 0;
    is_needed.then(|| Plan { nodes_version: catalog.nodes_version, admitted, lost, ..Plan::default() })
}

/// A name passes to another store, as after the loss of a disk, only once its holder is gone.
fn admissions(catalog: &Catalog, peers: &Peers) -> Vec<NodeRecord> {
    let ours =
        peers.up().filter(|peer| peer.founding.as_ref().is_some_and(|it| it.cluster == catalog.cluster));
    let new = ours.map(|peer| &peer.node).filter(|&node| match catalog.node_named(&node.name) {
        _ if catalog.membership.removed.contains(&node.store) => false,
        Some(holder) if holder.store == node.store => holder != node,
        Some(holder) => peers.presence(holder.store) == Presence::Gone,
        None => true,
    });
    let by_name: BTreeMap<_, _> = new.map(|node| (&node.name, node)).collect();
    by_name.into_values().cloned().collect()
}

/// A temporary queue goes with its node. Else each exchange that it is bound to would wait for that node.
pub(super) fn is_homeless(queue: &QueueRecord, catalog: &Catalog, peers: &Peers) -> bool {
    queue.origin.as_ref().filter(|_| catalog::is_homebound(queue)).is_some_and(|origin| {
        peers.presence(origin.home) == Presence::Gone
            || catalog.membership.removed.contains(&origin.home)
            || peers.heard.get(&origin.home).is_some_and(|home| home.boot > origin.boot)
    })
}
