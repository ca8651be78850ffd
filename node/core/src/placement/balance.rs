//! Moves instances off nodes that have more than their share, as few as will do.
//!
//! Busy instances go by their usage, and idle ones by their number. Neither pass looks at what the other moves, so
//! they cannot undo each other.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use quayside_protocol::internal::Role;

use super::draft::{Draft, Site, leader};
use crate::catalog::items;
use crate::{GroupId, StoreId};

/// A node is relieved once it is this far above its share, until it is half as far: in percent, and at least in
/// thousandths of a core.
const EXCESS_PERCENT: i64 = 8;
const EXCESS_MIN: i64 = 100;
/// In thousandths of a core. A smaller gain is within the noise of the gauges.
const GAIN_MIN: i64 = 40;

#[derive(Clone, Copy, PartialEq)]
struct Movable {
    group: GroupId,
    role: Role,
    number: usize,
    weight: i64,
}

impl Draft<'_> {
    /// By node: the instances that may move, the busy or the idle ones.
    fn movables(&self, groups: &[GroupId], busy: bool) -> BTreeMap<StoreId, Vec<Movable>> {
        let mut movables = BTreeMap::<_, Vec<_>>::new();
        for (group, role) in groups.iter().flat_map(|&group| items::OF_A_STREAM.map(|role| (group, role))) {
            let queue = self.queue(group);
            for (number, assignment) in items::instances(queue, role).iter().enumerate() {
                let weight = i64::from(self.weight(queue, role, number, assignment));
                let is_measured = self.steady_gauge(queue, role, number).is_some();
                let is_calm = self.sites.get(&assignment.store).is_some_and(|site| site.is_calm);
                if is_calm && is_measured && (weight > 0) == busy && items::pin(queue, role).is_empty() {
                    movables.entry(assignment.store).or_default().push(Movable {
                        group,
                        role,
                        number,
                        weight,
                    });
                }
            }
        }
        movables
    }

    fn may_take(&self, site: &Site, movable: &Movable) -> bool {
        site.is_calm && items::suits(site.node, self.queue(movable.group), movable.role)
    }

    pub(super) fn balance(&mut self, groups: &[GroupId]) {
        self.balance_usage(groups);
        self.balance_numbers(groups);
    }

    fn balance_usage(&mut self, groups: &[GroupId]) {
        let mut movables = self.movables(groups, true);
        let calm = || self.sites.values().filter(|site| site.is_calm);
        let (usage, cores) = (calm().map(|it| it.usage).sum::<u64>(), calm().map(Site::cores).sum::<u64>());
        let share = |site: &Site| (usage * site.cores() / cores) as i64;
        let excess = |site: &Site| site.usage as i64 - share(site);
        let mut relieved = BTreeSet::new();
        loop {
            let limit = |site: &Site| {
                (share(site) * EXCESS_PERCENT / 100).max(EXCESS_MIN)
                    / (1 + relieved.contains(&site.node.store) as i64)
            };
            let mut sites: Vec<_> = self.sites.values().filter(|site| site.is_calm).collect();
            sites.sort_by_key(|site| excess(site));
            let mut sources = sites.iter().rev().filter(|site| excess(site) > limit(site));
            let best = sources.find_map(|source| {
                let choices = movables.get(&source.node.store)?.iter().filter_map(|movable| {
                    let beside = self.sites.get(&leader(self.queue(movable.group)));
                    let beside = beside
                        .filter(|site| self.may_take(site, movable) && excess(site) + movable.weight <= 0);
                    let target =
                        beside.or_else(|| sites.iter().copied().find(|site| self.may_take(site, movable)))?;
                    let gap = excess(source) - excess(target) - movable.weight;
                    (gap >= GAIN_MIN.max(movable.weight / 4)).then_some((*movable, target))
                });
                // The one that brings the node nearest to its share, and rather not one that is beside its leader.
                let (movable, target) = choices.min_by_key(|(movable, target)| {
                    let left = (excess(source) - movable.weight).abs().max(excess(target) + movable.weight);
                    (
                        left / GAIN_MIN,
                        leader(self.queue(movable.group)) == source.node.store,
                        Reverse(movable.weight),
                    )
                })?;
                let percent = |site: &Site| site.usage / site.cores() / 10;
                let (from, to) = (source.node, target.node);
                let reason = format!(
                    "{} was at {}% usage, and {} at {}%",
                    from.name,
                    percent(source),
                    to.name,
                    percent(target)
                );
                Some((movable, from.store, to.store, reason))
            });
            let Some((movable, from, to, reason)) = best else { return };
            relieved.insert(from);
            movables.entry(from).or_default().retain(|other| *other != movable);
            self.move_instance(movable.group, movable.role, movable.number, to, &reason);
        }
    }

    /// An idle instance costs little, so only a node with less than half of the mean number gets any.
    fn balance_numbers(&mut self, groups: &[GroupId]) {
        let mut movables = self.movables(groups, false);
        loop {
            let mut sites: Vec<_> = self.sites.values().filter(|site| site.is_calm).collect();
            sites.sort_by_key(|site| site.instances);
            let total: usize = sites.iter().map(|site| site.instances).sum();
            let mut targets = sites.iter().filter(|site| 2 * site.instances * sites.len() < total);
            let best = targets.find_map(|target| {
                let mut sources =
                    sites.iter().rev().filter(|source| source.instances >= target.instances + 2);
                sources.find_map(|source| {
                    let choices =
                        movables.get(&source.node.store)?.iter().filter(|it| self.may_take(target, it));
                    let movable = choices.min_by_key(|movable| {
                        let leader = leader(self.queue(movable.group));
                        (leader != target.node.store, leader == source.node.store)
                    })?;
                    let (from, to) = (source.node, target.node);
                    let reason = format!(
                        "{} had {} instances, and {} had {}",
                        from.name, source.instances, to.name, target.instances
                    );
                    Some((*movable, from.store, to.store, reason))
                })
            });
            let Some((movable, from, to, reason)) = best else { return };
            movables.entry(from).or_default().retain(|other| *other != movable);
            self.move_instance(movable.group, movable.role, movable.number, to, &reason);
        }
    }
}
