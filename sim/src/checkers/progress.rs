//! Once a majority is healed, all work finishes in bounded time. Once all are, each group comes to rest on the
//! members that it should have.

use quayside_core::catalog::{is_homebound, is_moving, name};
use quayside_core::queue::rules;
use quayside_core::{CATALOG, GroupId};
use quayside_protocol::internal::Intent;

use super::{placement, replica_of};
use crate::cluster::Cluster;
use crate::history::require;
use crate::{Checked, SECOND};

/// Long enough for the database to end a frozen parser's transaction, which takes a minute.
const PATIENCE_US: u64 = 180 * SECOND;

/// A longer run may have built a longer backlog.
pub fn check(waited_us: u64, duration_us: u64, unfinished: &str) -> Checked {
    let seconds = waited_us / SECOND;
    require!(
        "all work finishes",
        waited_us < PATIENCE_US + duration_us,
        "{seconds} s after healing, {unfinished}"
    );
    Ok(())
}

/// What keeps the cluster from rest, if anything.
pub fn unrest(cluster: &Cluster) -> Option<String> {
    let catalog = &cluster.watch.catalog;
    for node in cluster.nodes.iter().filter(|node| node.installed) {
        if node.store.and_then(|store| catalog.node(store)).is_none() {
            return Some(format!("{} is not admitted", node.name));
        }
    }
    for group in cluster.watch.deleted() {
        if let Some(node) = cluster.nodes.iter().find(|node| node.group(group).is_some()) {
            return Some(format!("{} keeps a replica of group {group}, which is deleted", node.name));
        }
    }
    for queue in catalog.queues.values() {
        let wanted =
            queue.spec.as_ref().map_or(0, |spec| rules::replicas(spec) as usize).min(catalog.nodes.len());
        let is_whole = |intent: &&Intent| intent.voters.len() == wanted || is_homebound(queue);
        let intent = queue.intent.as_ref().filter(is_whole).filter(|_| !is_moving(queue));
        let Some(intent) = intent else { return Some(format!("{} is still being placed", name(queue))) };
        if let Some(unrest) = group_unrest(cluster, queue.group, intent.version) {
            return Some(format!("{} {unrest}", name(queue)));
        }
    }
    let unrest = group_unrest(cluster, CATALOG, catalog.intent().version);
    unrest
        .map(|unrest| format!("the catalog {unrest}"))
        .or((!cluster.sink.is_idle()).then(|| "a sink is busy".into()))
        .or_else(|| placement::unrest(cluster))
}

fn group_unrest(cluster: &Cluster, group: GroupId, version: u64) -> Option<String> {
    let roster = cluster.watch.roster(group).filter(|it| it.is_settled() && it.intent_version() == version);
    let Some(roster) = roster else { return Some("does not have the members intended".into()) };
    let last = cluster.watch.committed(group);
    for node in &cluster.nodes {
        let member = roster.members().any(|(_, store)| Some(store) == node.store);
        let trouble = match node.group(group).and_then(|slot| replica_of(&slot.spawn)) {
            None if member => "has no replica",
            Some(_) if !member => "keeps a former replica",
            Some(replica) if replica.applied() != last => "lags",
            Some(replica) if !replica.is_asleep() => "does not sleep",
            Some(replica) if Some(roster.preferred) == node.store && !replica.is_leader() => {
                "is not led as preferred"
            }
            _ => continue,
        };
        return Some(format!("{trouble} on {}", node.name));
    }
    None
}
