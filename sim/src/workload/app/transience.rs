//! A transient queue is deleted after all its nodes were down together, and never while one has kept running and
//! stayed in touch.

use std::collections::{BTreeMap, BTreeSet};

use quayside_core::{GroupId, catalog};

use super::claims::Claims;
use crate::Checked;
use crate::checkers::trail::{Closure, Trail};
use crate::cluster::{Cluster, Life};
use crate::history::require;

const NAME: &str = "a transient queue lasts as long as its nodes";

#[derive(Default)]
pub struct Transience {
    /// By queue: the nodes that have had a replica, and have run, since it was placed.
    survivors: BTreeMap<GroupId, Vec<Life>>,
    /// By queue: each node that has had a replica.
    homes: BTreeMap<GroupId, BTreeSet<usize>>,
    /// By queue: when all those were first seen down.
    doomed_us: BTreeMap<GroupId, u64>,
    /// The queue and the running nodes at the last look.
    present: Option<GroupId>,
    running: Vec<Life>,
}

impl Transience {
    pub fn look(&mut self, group: Option<GroupId>, claims: &Claims, cluster: &Cluster) {
        let node_of = |store| cluster.nodes.iter().position(|node| node.store == Some(store));
        let members = group.iter().flat_map(|group| catalog::members(&cluster.watch.catalog.queues[group]));
        let members: BTreeSet<_> = members.filter_map(|member| node_of(member.store)).collect();
        let before = std::mem::replace(&mut self.present, group);
        if let Some((before, survivors)) = before.and_then(|it| Some((it, self.survivors.get_mut(&it)?))) {
            let is_member = |life: &Life| group != Some(before) || members.contains(&life.node);
            survivors.retain(|life| {
                !cluster.touch_was_lost && cluster.life(life.node) == Some(*life) && is_member(life)
            });
        }
        let running = (0..cluster.nodes.len()).filter_map(|node| cluster.life(node)).collect();
        let mut ran = std::mem::replace(&mut self.running, running);
        let Some(group) = group.filter(|_| !members.is_empty()) else { return };
        ran.retain(|life| members.contains(&life.node));
        self.survivors.entry(group).or_insert(ran);
        let homes = self.homes.entry(group).or_default();
        homes.extend(members);
        if homes.iter().all(|&node| cluster.life(node).is_none()) && claims.has_confirmed(group, 0) {
            self.doomed_us.entry(group).or_insert(cluster.now_us());
        }
    }

    pub fn check(&self, group: GroupId, trail: &Trail, claims: &Claims, cluster: &Cluster) -> Checked {
        let outlives = self.doomed_us.get(&group).is_some_and(|&since_us| {
            !cluster.watch.catalog.is_deleted(group) || claims.has_confirmed(group, since_us)
        });
        require!(NAME, !outlives, "group {group} went on, though all its nodes were down");
        let survivor = self.survivors.get(&group).and_then(|it| it.first());
        let too_soon = trail.closure == Some(Closure::NodesWereDown) && survivor.is_some();
        require!(NAME, !too_soon, "group {group} was deleted, though {survivor:?} went on");
        Ok(())
    }
}
