//! Each queue counts the messages that it took in, and the catalog keeps the counts of deleted ones.

use quayside_core::usage::total;
use quayside_protocol::internal::Usage;

use super::trail;
use crate::Checked;
use crate::cluster::Cluster;
use crate::history::require;

const NAME: &str = "usage adds up";

pub fn check_live(usage: &Usage, taken: usize) -> Checked {
    let counted = total(usage, 0..u32::MAX);
    require!(NAME, counted == taken as u64, "a queue took in {taken} messages, and counts {counted}");
    Ok(())
}

pub(super) fn check_deleted(cluster: &Cluster) -> Checked {
    let (mut taken, mut uncounted_max) = (0, 0);
    for group in cluster.watch.deleted() {
        let count = trail::follow(group, cluster)?.taken.len() as u64;
        taken += count;
        // One that was removed with its node could not report.
        uncounted_max += if cluster.watch.was_homeless(group) { count } else { 0 };
    }
    let counted: u64 = cluster.watch.catalog.past_usage.values().map(|usage| total(usage, 0..u32::MAX)).sum();
    // A lone transient replica may have reported its count, and then lost the end of its log.
    let is_right = (taken - uncounted_max..=taken + cluster.watch.forgotten_messages).contains(&counted);
    require!(NAME, is_right, "deleted queues took in {taken} messages, and {counted} are counted");
    Ok(())
}
