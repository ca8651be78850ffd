//! How many instances an autoscaled item has. It changes by one, and then not until a whole window has passed.

use std::cmp::Reverse;

use quayside_protocol::internal::Role;

use super::draft::Draft;
use crate::GroupId;
use crate::catalog::items;

/// The percentage of the upper threshold that the remaining instances must stay under. Noise would cross a closer one.
const HEADROOM_PERCENT: u32 = 90;

struct Usage {
    group: GroupId,
    role: Role,
    count: u32,
    may_grow: bool,
    may_shrink: bool,
    /// Means, per mille. `None` until each instance has a steady gauge.
    shares: Option<Shares>,
}

#[derive(Clone, Copy)]
struct Shares {
    busy: u32,
    occupied: u32,
}

impl Draft<'_> {
    fn usage(&self, group: GroupId, role: Role) -> Option<Usage> {
        let queue = self.queue(group);
        let (supervision, count) =
            (items::supervision(queue, role), items::instances(queue, role).len() as u32);
        if !supervision.autoscale || count == 0 {
            return None;
        }
        let bounds = items::bounds(supervision, &self.settings);
        let gauges: Option<Vec<_>> =
            (0..count as usize).map(|number| self.steady_gauge(queue, role, number)).collect();
        let shares = gauges.map(|gauges| Shares {
            busy: gauges.iter().map(|gauge| gauge.busy).sum::<u32>() / count,
            occupied: gauges.iter().map(|gauge| gauge.occupied).sum::<u32>() / count,
        });
        Some(Usage {
            group,
            role,
            count,
            may_grow: count < *bounds.end(),
            may_shrink: count > *bounds.start(),
            shares,
        })
    }

    /// Only time spent busy adds an instance. Time spent waiting keeps one, since its waits overlap with the others'.
    pub(super) fn scale(&mut self, groups: &[GroupId]) {
        let all = || groups.iter().flat_map(|&group| items::OF_A_STREAM.map(|role| (group, role)));
        let mut total: u32 =
            all().map(|(group, role)| items::instances(self.queue(group), role).len() as u32).sum();
        let mut usages: Vec<_> = all().filter_map(|(group, role)| self.usage(group, role)).collect();
        let (add, remove) = (self.settings.add_percent() * 10, self.settings.remove_percent() * 10);
        let cap = self.settings.cluster_instances_max();
        usages.sort_by_key(|usage| usage.shares.map(|shares| shares.occupied));
        for usage in usages.iter_mut().filter(|usage| usage.may_shrink) {
            let rest_would_cope =
                |occupied| occupied * usage.count * 100 < add * HEADROOM_PERCENT * (usage.count - 1);
            if let Some(Shares { occupied, .. }) = usage.shares.filter(|it| it.occupied <= remove)
                && rest_would_cope(occupied)
            {
                total -= 1;
                self.resize(usage, usage.count - 1, &format!("usage was {}%", occupied / 10));
            }
        }
        while total > cap
            && let Some(usage) = usages.iter_mut().find(|usage| usage.may_shrink)
        {
            total -= 1;
            self.resize(usage, usage.count - 1, &format!("the cluster had more than {cap} instances"));
        }
        usages.sort_by_key(|usage| Reverse(usage.shares.map(|shares| shares.busy)));
        for usage in usages.iter_mut().filter(|usage| usage.may_grow) {
            if let Some(Shares { busy, .. }) = usage.shares.filter(|shares| shares.busy >= add && total < cap)
            {
                total += 1;
                self.resize(usage, usage.count + 1, &format!("usage was {}%", busy / 10));
            }
        }
    }

    fn resize(&mut self, usage: &mut Usage, count: u32, reason: &str) {
        let Usage { group, role, .. } = *usage;
        let last = usage.count.max(count) - 1;
        let store_of_last = |draft: &Draft| {
            items::instances(draft.queue(group), role).get(last as usize).map_or(0, |it| it.store)
        };
        let (from, weight) =
            (store_of_last(self), usage.shares.map_or(0, |it| it.busy * usage.count / count));
        self.edit(group, |queue| items::item_mut(queue, role).scaled = count);
        self.place(group, role);
        self.edit(group, |queue| {
            let added =
                items::item_mut(queue, role).instances.get_mut(last as usize).filter(|it| it.store != 0);
            added.into_iter().for_each(|added| (added.reason, added.weight) = (reason.into(), weight));
        });
        self.record(group, items::instance_name(role, last), [from, store_of_last(self)], reason);
        *usage = self.usage(group, role).expect("it is still autoscaled");
    }
}
