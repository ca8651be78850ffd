//! Which node should lead each queue. Whoever does lead it hands over when that node is fit, as after its restart.

use super::draft::{Draft, leader, voters};
use crate::{GroupId, StoreId, catalog};

impl Draft<'_> {
    fn prefer(&mut self, group: GroupId, to: StoreId, reason: &str) {
        let from = leader(self.queue(group));
        self.edit(group, |queue| queue.intent.get_or_insert_default().leader = to);
        self.record(group, "leader", [from, to], reason);
    }

    /// Replaces a preferred leader that will not stay.
    pub(super) fn choose_leader(&mut self, group: GroupId) {
        let queue = self.queue(group);
        let stays = |store: &StoreId| !self.sites[store].is_draining && !self.sites[store].is_lost;
        let mut staying = voters(queue).iter().map(|voter| voter.store).filter(stays);
        if staying.clone().any(|store| store == leader(queue)) {
            return;
        }
        let rank = |store: &StoreId| (!self.sites[store].is_open, self.sites[store].leaders);
        if let Some(to) = staying.by_ref().min_by_key(rank) {
            let how = match self.sites.get(&leader(queue)) {
                Some(site) if site.is_lost => "its node has been down for too long",
                Some(site) if site.is_draining => "its node is being drained",
                _ => "its replica has moved",
            };
            self.prefer(group, to, how);
        }
    }

    /// Until no node leads two more than another that could take one of its queues.
    pub(super) fn even_leaders(&mut self, groups: &[GroupId]) {
        loop {
            let mut moved = false;
            for &group in groups {
                let queue = self.queue(group);
                let Some(source) = self.sites.get(&leader(queue)) else { continue };
                let others =
                    voters(queue).iter().map(|voter| &self.sites[&voter.store]).filter(|site| site.is_calm);
                if let Some(target) = others.min_by_key(|site| site.leaders)
                    && source.leaders >= target.leaders + 2
                    && !catalog::is_temporary(queue)
                {
                    let (from, to) = (&source.node.name, target.node);
                    let reason = format!(
                        "{from} led {} queues, and {} led {}",
                        source.leaders, to.name, target.leaders
                    );
                    self.prefer(group, to.store, &reason);
                    moved = true;
                }
            }
            if !moved {
                return;
            }
        }
    }
}
