//! Which losses the guarantees are meant to withstand.

use quayside_core::catalog::is_temporary;
use quayside_core::{CATALOG, GroupId, StoreId};
use quayside_protocol::internal::{Intent, Member};
use quayside_storage::keys::GroupRecord;
use quayside_storage::{Store, checkpoint};

use crate::cluster::{Cluster, Node};

/// The commit index that a replica would start with.
fn stored_commit(node: &Node, group: GroupId) -> Option<u64> {
    let vote = Store::open(node.engine.clone()).ok()?.get(GroupRecord::Vote.key(group)).ok()??;
    checkpoint::decode::<(u64, u64, u64)>(&vote).ok().map(|(_, _, commit)| commit)
}

fn is_lost(store: StoreId, cluster: &Cluster) -> bool {
    cluster.node_of(store).is_none_or(|node| node.damaged)
}

/// Whether a lost store still counts as a member of some group.
pub fn is_rebuilding(cluster: &Cluster) -> bool {
    let catalog = &cluster.watch.catalog;
    let rosters = catalog.queues.keys().filter_map(|&group| cluster.watch.roster(group));
    let members = rosters.flat_map(|roster| roster.members()).map(|(_, store)| store);
    members.chain(catalog.nodes.iter().map(|node| node.store)).any(|store| is_lost(store, cluster))
}

/// Whether each group keeps a majority without these nodes. One that is changing its members can spare none.
/// A temporary queue is meant to go with its node.
pub fn can_spare(nodes: &[usize], cluster: &Cluster) -> bool {
    let catalog = &cluster.watch.catalog;
    let leaves = |store| nodes.iter().any(|&node| cluster.nodes[node].store == Some(store));
    let survives = |group: GroupId, intent: &Intent, placed: bool, leaving: &[Member]| {
        let Some(roster) = cluster.watch.roster(group) else { return false };
        if !(placed && roster.is_settled() && roster.intent_version() == intent.version) {
            // The founders are in no roster until the group has committed something.
            let intended = intent.voters.iter().chain(leaving).map(|member| member.store);
            return !roster.members().map(|(_, store)| store).chain(intended).any(leaves);
        }
        let staying = roster.voters.values().filter(|&&store| !leaves(store) && !is_lost(store, cluster));
        // Until a voter has stored that a change has committed, it still counts on the former members.
        let knows = |node: &&Node| stored_commit(node, group).unwrap_or(0) >= roster.changed_at;
        staying.filter_map(|&store| cluster.node_of(store)).filter(knows).count() > roster.voters.len() / 2
    };
    let admitted = |node: &Node| node.store.and_then(|store| catalog.node(store)).is_some();
    // A newcomer will make a small catalog grow.
    let growing = catalog.nodes.len() < 3 || !nodes.iter().all(|&node| admitted(&cluster.nodes[node]));
    !catalog.queues.is_empty()
        && !growing
        && survives(CATALOG, &catalog.intent(), true, &[])
        && catalog.queues.values().filter(|queue| !is_temporary(queue)).all(|queue| {
            let wanted = catalog.wanted_replicas(queue);
            queue.intent.as_ref().is_some_and(|intent| {
                survives(queue.group, intent, intent.voters.len() == wanted, &queue.leaving)
            })
        })
}
