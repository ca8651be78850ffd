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
/// In thousandths of a core. A smaller gain, or one of less than half the instance, is within the gauges' noise.
const GAIN_MIN: i64 = 40;

#[derive(Clone, Copy, PartialEq)]
struct Movable {
    group: GroupId,
    role: Role,
    number: usize,
    weight: i64,
}

/// What the pass by usage goes by. The sums are of the calm nodes.
struct Scales {
    usage: u64,
    cores: u64,
    movables: BTreeMap<StoreId, Vec<Movable>>,
    /// The nodes that have had a part in a move.
    relieved: BTreeSet<StoreId>,
}

impl Scales {
    fn share(&self, site: &Site) -> i64 {
        (self.usage * site.cores() / self.cores) as i64
    }

    fn excess(&self, site: &Site) -> i64 {
        site.usage as i64 - self.share(site)
    }

    fn is_too_busy(&self, site: &Site) -> bool {
        let limit = (self.share(site) * EXCESS_PERCENT / 100).max(EXCESS_MIN);
        self.excess(site) > if self.relieved.contains(&site.node.store) { limit / 2 } else { limit }
    }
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
        let calm = || self.sites.values().filter(|site| site.is_calm);
        let mut scales = Scales {
            usage: calm().map(|site| site.usage).sum(),
            cores: calm().map(Site::cores).sum(),
            movables: self.movables(groups, true),
            relieved: BTreeSet::new(),
        };
        while let Some((movable, [source, target])) =
            self.relief(&scales, false).or_else(|| self.relief(&scales, true))
        {
            let percent = |site: &Site| site.usage / site.cores() / 10;
            let (from, to) = (source.node, target.node);
            let reason = format!(
                "{} was at {}% usage, and {} at {}%",
                from.name,
                percent(source),
                to.name,
                percent(target)
            );
            let (from, to) = (from.store, to.store);
            scales.relieved.extend([from, to]);
            scales.movables.entry(from).or_default().retain(|other| *other != movable);
            self.move_instance(movable.group, movable.role, movable.number, to, &reason);
        }
    }

    /// The next move off the busiest node that has one. With `makes_room`, the target may go above its share too, if it
    /// can then pass lighter instances on: a node that has only heavy ones can be helped in no other way.
    fn relief(&self, scales: &Scales, makes_room: bool) -> Option<(Movable, [&Site<'_>; 2])> {
        let excess = |site: &Site| scales.excess(site);
        let mut sites: Vec<_> = self.sites.values().filter(|site| site.is_calm).collect();
        sites.sort_by_key(|site| excess(site));
        let room = |target: &Site, weight: i64| {
            let all = scales.movables.get(&target.node.store).filter(|_| makes_room).into_iter().flatten();
            all.map(|it| it.weight).filter(|&light| 2 * light <= weight).sum::<i64>().min(weight)
        };
        sites.iter().rev().filter(|site| scales.is_too_busy(site)).find_map(|&source| {
            let choices = scales.movables.get(&source.node.store)?.iter().filter_map(|movable| {
                let Movable { group, weight, .. } = *movable;
                let gains = |target: &&Site| {
                    let gap = excess(source) - (excess(target) + weight - room(target, weight));
                    gap >= GAIN_MIN.max(weight / 2)
                        && target.node.store != source.node.store
                        && self.may_take(target, movable)
                };
                let beside =
                    self.sites.get(&leader(self.queue(group))).filter(|site| excess(site) + weight <= 0);
                let others = sites.iter().copied().take_while(|site| excess(site) < 0);
                Some((*movable, beside.into_iter().chain(others).find(gains)?))
            });
            // Else light instances would be sent after each change of the heavy ones, to no purpose.
            let help: i64 = choices.clone().map(|(movable, _)| movable.weight).sum();
            if 3 * help < excess(source) && !scales.relieved.contains(&source.node.store) {
                return None;
            }
            // The one that brings both nearest to their shares, and rather not one that is beside its leader.
            let (movable, target) = choices.min_by_key(|(movable, target)| {
                let left = (excess(source) - movable.weight).abs().max(excess(target) + movable.weight);
                (
                    left / GAIN_MIN,
                    leader(self.queue(movable.group)) == source.node.store,
                    Reverse(movable.weight),
                )
            })?;
            Some((movable, [source, target]))
        })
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
