//! Memory and log stay bounded: the cache keeps to its limit, and a drained queue leaves nothing behind but
//! its rejected messages.

use std::collections::BTreeMap;

use quayside_core::catalog::name;
use quayside_core::replica::Replica;
use quayside_core::{GroupId, Limits};
use quayside_storage::keys::{GroupKeys, Table};
use quayside_storage::{Engine, Family, Scan};

use super::agreement::Canon;
use super::replica_of;
use crate::Checked;
use crate::cluster::{Cluster, Node};
use crate::history::require;
use crate::workload::status;

const NAME: &str = "memory and log stay bounded";
/// Of a message, on top of its body.
const FRAMING_BYTES: usize = 26;

pub fn check_cache(replica: &Replica, limits: &Limits) -> Checked {
    // Entries that are not applied yet must stay in memory.
    let bytes = if replica.applied() == replica.last_index() { replica.cache_bytes() } else { 0 };
    require!(NAME, bytes <= limits.cache_bytes, "group {} caches {bytes} bytes", replica.keys().group);
    Ok(())
}

/// The most entries that a drained queue needs: those of its rejected messages, and of one half-sent message
/// for each store that is `away`, until its session expires.
fn pinned(group: GroupId, away: u64, cluster: &Cluster) -> u64 {
    let pieces = cluster.watch.catalog.queues.get(&group).map_or(0, |queue| {
        (cluster.watch.body_bytes[name(queue)] + FRAMING_BYTES).div_ceil(cluster.limits.entry_bytes) as u64
    });
    let rejected = status(group, cluster).map_or(0, |it| it.failed - it.records.unwrap_or_default().failed);
    rejected * pieces + away * pieces.saturating_sub(1)
}

fn count(node: &Node, scan: Scan) -> u64 {
    node.engine.scan(&scan).expect("all disks are sound at rest").len() as u64
}

/// The members of queues that sleep on sound nodes. A former member hears of no draining; `progress` sees it go.
pub fn asleep(cluster: &Cluster) -> Vec<(usize, GroupKeys)> {
    let sound = cluster.nodes.iter().enumerate().filter(|(_, node)| !node.ailments.given_up);
    let replicas = sound.flat_map(|(number, node)| {
        let groups = cluster.watch.catalog.queues.keys();
        groups.filter_map(move |&group| Some((number, replica_of(&node.group(group)?.spawn)?)))
    });
    let is_member = |replica: &Replica| {
        let roster = cluster.watch.roster(replica.keys().group);
        roster.is_some_and(|roster| roster.members().any(|(id, _)| id == replica.id()))
    };
    replicas
        .filter(|(_, replica)| replica.is_asleep() && is_member(replica))
        .map(|(number, replica)| (number, replica.keys()))
        .collect()
}

/// Once the queues are drained, a replica that stays away holds up only so much log. Those that were `asleep`
/// a moment ago have had time to trim.
pub fn check_without_minority(were_asleep: &[(usize, GroupKeys)], cluster: &Cluster) -> Checked {
    for (node, keys) in asleep(cluster).into_iter().filter(|replica| were_asleep.contains(replica)) {
        let (node, group) = (&cluster.nodes[node], keys.group);
        let entries = node.engine.scan(&Scan::all(Family::Log, keys.all())).expect("its disk is sound");
        let sizes = entries.iter().map(|(_, entry)| entry.len() as u64);
        let (bytes, largest) = (sizes.clone().sum::<u64>(), sizes.max().unwrap_or(0));
        let pinned = pinned(group, cluster.lost_stores() + cluster.nodes.len() as u64, cluster);
        let allowed = cluster.limits.retain_bytes + 2 * pinned * largest;
        require!(
            NAME,
            bytes <= allowed,
            "{} keeps {bytes} bytes of group {group}, over {allowed}",
            node.name
        );
    }
    Ok(())
}

pub(super) fn check_at_rest(cluster: &Cluster, canons: &BTreeMap<GroupId, Canon>) -> Checked {
    for node in &cluster.nodes {
        for &group in canons.keys() {
            let spawn = node.group(group).map(|slot| &slot.spawn);
            let keys = spawn.and_then(replica_of).map(Replica::keys);
            let ever =
                GroupKeys { group, generation: 0 }.all().start
                    ..GroupKeys { group: group + 1, generation: 0 }.all().start;
            for family in [Family::Log, Family::State] {
                let own = keys.map_or(0, |keys| count(node, Scan::all(family, keys.all())));
                let strays = count(node, Scan::all(family, ever.clone())) - own;
                require!(
                    NAME,
                    strays == 0,
                    "{} keeps {strays} keys of no replica of group {group}",
                    node.name
                );
            }
            let Some(keys) = keys else { continue };
            let kept = pinned(group, cluster.lost_stores(), cluster);
            let entries = count(node, Scan::all(Family::Log, keys.all()));
            let pages = count(node, keys.scan_rows(Table::IndexPages, 0..u64::MAX, usize::MAX));
            require!(
                NAME,
                entries.max(pages) <= kept,
                "{} keeps {entries} entries and {pages} pages of group {group}, where {kept} would do",
                node.name
            );
        }
    }
    Ok(())
}
