//! What a restore, or the loss of a majority, does to the catalog.

use std::sync::Arc;

use quayside_protocol::internal::{
    Intent, Member, Membership, Mode, NodeRecord, QueueRecord, Reason, Recover, Refusal, Remove, Rescue,
    Settled,
};

use super::{Catalog, items};
use crate::queue::rules;
use crate::{CATALOG, GroupId, StoreId, refusal};

/// Added to each counter of a state that may be old, to get past all that the lost state has given out.
pub(crate) const LEAP: u64 = 1 << 24;

/// Makes one replica the queue's only member, and holds its stream until repeats are accepted.
fn start_afresh(queue: &mut QueueRecord, member: Member, incarnation: u64) {
    let version = queue.intent.as_ref().map_or(0, |intent| intent.version) + LEAP;
    let intent = Intent { version, voters: vec![member], learners: Vec::new(), leader: member.store };
    queue.rescue = Some(Rescue { intent: Some(intent.clone()), incarnation });
    (queue.intent, queue.webhook) = (Some(intent), None);
    // No founder may start from the first state again.
    (queue.founders, queue.leaving, queue.arriving) = (vec![Member::default()], Vec::new(), Vec::new());
    for role in items::OF_A_STREAM {
        if items::item(queue, role).is_some() {
            items::halt(items::item_mut(queue, role), Mode::Restored);
        }
    }
}

impl Catalog {
    /// Whether so many of a queue's members are among `gone`, or out of the cluster, that it may never again have a
    /// leader. One that is moving needs a majority of its former members too.
    pub fn lacks_majority(&self, queue: &QueueRecord, gone: impl Fn(StoreId) -> bool) -> bool {
        let settled = super::members(queue).filter(|member| !queue.arriving.contains(&member.store));
        let (lost, left): (Vec<&Member>, _) =
            settled.partition(|it| gone(it.store) || self.node(it.store).is_none());
        !lost.is_empty() && left.len() <= lost.len() && !super::is_homebound(queue)
    }

    pub(super) fn recover(&mut self, Recover { survivors }: Recover) -> Result<(), Refusal> {
        let mut rescued = Vec::new();
        for (group, member) in survivors {
            let queue = self.queues.get(&group).filter(|queue| {
                self.lacks_majority(queue, |_| false) && super::members(queue).any(|it| *it == member)
            });
            let outdated = || refusal(Reason::Outdated, "the queues have changed meanwhile; try again");
            let mut queue = QueueRecord::clone(queue.ok_or_else(outdated)?);
            start_afresh(&mut queue, member, self.revision);
            rescued.push(queue);
        }
        rescued.into_iter().for_each(|queue| self.put(queue));
        Ok(())
    }

    /// The catalog of a cluster that has lost these nodes for good, and with them the catalog's majority.
    pub(crate) fn outlive(&mut self, lost: &[StoreId], me: StoreId) -> Result<Intent, Refusal> {
        self.resume(me);
        lost.iter().try_for_each(|&store| self.remove_node(store))?;
        self.next_group += LEAP;
        Ok(self.leap(me))
    }

    /// The catalog of a new cluster of one node, which has a replica of each of `groups`.
    pub(crate) fn restore(&mut self, node: NodeRecord, cluster: u64, groups: &[GroupId]) -> Intent {
        let me = node.store;
        (self.cluster, self.nodes, self.membership) = (cluster, Vec::new(), Arc::new(Membership::default()));
        self.admit(node);
        let intent = self.leap(me);
        for queue in self.queues.clone().values() {
            let mut queue = QueueRecord::clone(queue);
            if !groups.contains(&queue.group) {
                drop(self.remove(Remove { group: queue.group, usage: None }));
                continue;
            }
            let member = Member { replica: queue.next_replica.max(1), store: me };
            // The queue was copied after the catalog, and may have later settings.
            (queue.next_replica, queue.spec_revision) = (member.replica + 1, self.revision);
            start_afresh(&mut queue, member, 0);
            self.put(queue);
        }
        self.settle(Settled { group: CATALOG, version: self.nodes_version });
        self.revision += 1;
        intent
    }

    /// Returns the members with which the catalog's group starts again.
    fn leap(&mut self, me: StoreId) -> Intent {
        self.revision += LEAP;
        self.nodes_version += LEAP;
        let voters = vec![Member { replica: me, store: me }];
        Intent { version: self.nodes_version - 1, voters, ..Intent::default() }
    }

    /// The queues that a backup holds. The others would not outlast a restart.
    pub fn lasting_queues(&self) -> impl Iterator<Item = &Arc<QueueRecord>> {
        let lasts = |queue: &QueueRecord| queue.spec.as_ref().is_some_and(|spec| !spec.transient);
        self.queues.values().filter(move |queue| lasts(queue) && !super::is_temporary(queue))
    }

    /// No more than there are nodes to hold them.
    pub fn wanted_replicas(&self, queue: &QueueRecord) -> usize {
        let active = self.nodes.len() - self.membership.draining.len();
        (queue.spec.as_ref().map_or(1, rules::replicas) as usize).min(active.max(1))
    }
}
