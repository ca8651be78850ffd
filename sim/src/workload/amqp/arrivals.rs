//! A confirmed message had committed in each queue that it was routed to. No queue takes one that was not meant for
//! it, or takes one twice or out of its publisher's order.

use std::collections::BTreeMap;

use super::Logged;
use super::ledger::{Copy, Ledger, PHANTOM};
use crate::Checked;
use crate::cluster::Cluster;
use crate::history::{Fate, require};

pub fn check(ledger: &Ledger, logged: &[Logged], cluster: &Cluster) -> Checked {
    let (mut last, mut entries) = (BTreeMap::new(), BTreeMap::new());
    for Logged { copy: Copy { queue, key, .. }, taken, .. } in
        logged.iter().filter(|it| it.copy.deaths.is_empty())
    {
        let address = ledger.published.get(key).filter(|it| it.fate != Fate::Refused).map(|it| it.address);
        let is_meant = address.is_some_and(|address| {
            address.queues.contains(&queue.as_str())
                || (address.reaches_listeners && ledger.owners.contains_key(queue))
        });
        require!(PHANTOM, is_meant, "{queue} has {key}, which was rolled back, never sent, or not for it");
        let in_order = last.insert((queue, key.publisher), key.sequence) < Some(key.sequence);
        require!("order per publisher", in_order, "{queue} took {key} twice, or late");
        entries.extend((!taken.refused).then_some(((queue, key), taken.entry)));
    }
    for (key, published) in &ledger.published {
        for (queue, committed) in &published.due {
            let entry = entries.get(&(queue, key));
            // A lone transient replica may lose the end of its log.
            let forgot =
                Ledger::groups_of(queue, cluster).any(|group| cluster.watch.forgetful.contains(&group));
            let had_it = entry.is_some_and(|entry| entry <= committed) || forgot;
            require!(
                "nothing confirmed is lost",
                had_it,
                "{key} was confirmed at entry {committed} of {queue}, and is in {entry:?}"
            );
        }
    }
    Ok(())
}
