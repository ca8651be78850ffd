//! Memory and log stay bounded: the cache keeps to its limit, and a drained queue leaves nothing behind but
//! its rejected messages.

use std::collections::BTreeMap;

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

pub fn check_cache(replica: &Replica, limits: &Limits) -> Checked {
    // Entries that are not applied yet must stay in memory.
    let bytes = if replica.applied() == replica.last_index() { replica.cache_bytes() } else { 0 };
    require!(NAME, bytes <= limits.cache_bytes, "group {} caches {bytes} bytes", replica.keys().group);
    Ok(())
}

fn rejected(group: GroupId, cluster: &Cluster) -> u64 {
    status(group, cluster).map_or(0, |status| status.failed - status.records.unwrap_or_default().failed)
}

fn count(node: &Node, scan: Scan) -> u64 {
    node.engine.scan(&scan).expect("all disks are sound at rest").len() as u64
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
            let pieces = cluster.watch.message_pieces.get(&group).copied().unwrap_or(0);
            // What a lost store had half sent stays until its session expires.
            let kept = rejected(group, cluster) * pieces + cluster.lost_stores() * pieces.saturating_sub(1);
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
