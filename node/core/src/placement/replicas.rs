//! Where each queue's replicas are. A group moves to its new members through learners, and then says so.

use std::cmp::Reverse;

use quayside_protocol::internal::{Member, QueueRecord};

use super::draft::{Draft, Site, leader, voters};
use crate::catalog;
use crate::{GroupId, StoreId};

impl Draft<'_> {
    /// The queue's voters in a zone, without the one on `except`.
    fn neighbours(&self, queue: &QueueRecord, zone: usize, except: StoreId) -> usize {
        let others = voters(queue).iter().filter(|voter| voter.store != except);
        others.filter(|voter| self.sites.get(&voter.store).is_some_and(|site| site.zone == zone)).count()
    }

    /// The best node for a replica that replaces the one on `from`, among those that pass.
    fn destination(
        &self,
        queue: &QueueRecord,
        from: StoreId,
        passes: impl Fn(&Site) -> bool,
    ) -> Option<StoreId> {
        let home = queue.origin.as_ref().map_or(0, |origin| origin.home);
        let is_free = |store| voters(queue).iter().all(|voter| voter.store != store);
        let sites = self.sites.iter().filter(|&(&store, site)| {
            (!site.is_draining || (store == home && queue.founders.is_empty()))
                && passes(site)
                && is_free(store)
        });
        let best = sites.min_by_key(|&(&store, site)| {
            let is_on_its_way_out = queue.leaving.iter().any(|member| member.store == store);
            let fitness =
                (is_on_its_way_out, store != home, site.is_lost, !site.is_open, !site.has_disk_room);
            (
                fitness,
                self.neighbours(queue, site.zone, from),
                site.replicas,
                !self.has_room(site),
                site.leaders,
            )
        });
        best.map(|(&store, _)| store)
    }

    fn has_room(&self, site: &Site) -> bool {
        site.moving < self.settings.replica_moves() as usize
    }

    fn has_room_to_move(&mut self, stores: [StoreId; 2]) -> bool {
        let has_room =
            stores.iter().all(|store| self.sites.get(store).is_none_or(|site| self.has_room(site)));
        self.has_waiting |= !has_room;
        has_room
    }

    /// Either store may be 0.
    fn move_replica(&mut self, group: GroupId, [from, to]: [StoreId; 2], reason: &str) {
        self.edit(group, |queue| {
            let voters = &mut queue.intent.get_or_insert_default().voters;
            queue.leaving.extend(voters.extract_if(.., |voter| voter.store == from));
            if to == 0 {
                return;
            }
            // One that is on its way out has not been deleted, so it has forgotten nothing.
            let back = queue.leaving.extract_if(.., |member| member.store == to).next();
            voters.push(back.unwrap_or_else(|| {
                queue.next_replica = queue.next_replica.max(1) + 1;
                Member { replica: queue.next_replica - 1, store: to }
            }));
            if back.is_none() && !queue.founders.is_empty() {
                queue.arriving.push(to);
            }
        });
        if !self.queue(group).founders.is_empty() {
            self.record(group, "replica", [from, to], reason);
        }
    }

    /// A move that is called off may make room for one that was passed over.
    pub(super) fn repair_replicas(&mut self, groups: &[GroupId]) {
        loop {
            let edits = self.edits;
            self.has_waiting = false;
            groups.iter().for_each(|&group| self.repair(group));
            if !self.has_waiting || self.edits == edits {
                return;
            }
        }
    }

    /// Gives a queue as many replicas as it should have, on nodes that will stay.
    fn repair(&mut self, group: GroupId) {
        let wanted = self.catalog.wanted_replicas(self.queue(group));
        if self.queue(group).founders.is_empty() {
            return self.found(group, wanted);
        }
        while let Some(gone) = voters(self.queue(group)).iter().find(|it| !self.sites.contains_key(&it.store))
        {
            self.move_replica(group, [gone.store, 0], "its node is no longer in the cluster");
        }
        while let queue = self.queue(group)
            && let Some(lost) = voters(queue)
                .iter()
                .find(|it| queue.arriving.contains(&it.store) && self.sites[&it.store].is_lost)
        {
            self.move_replica(group, [lost.store, 0], "its node was lost before it had caught up");
        }
        if catalog::is_homebound(self.queue(group)) {
            return;
        }
        while voters(self.queue(group)).len() > wanted {
            let queue = self.queue(group);
            let worst = voters(queue).iter().map(|voter| (voter.store, &self.sites[&voter.store]));
            let worst = worst.max_by_key(|&(store, site)| {
                let is_down = !self.peers.is_up(store);
                (site.is_draining, is_down, self.neighbours(queue, site.zone, store), site.replicas)
            });
            let (store, site) = worst.expect("there are too many");
            let reason =
                if site.is_draining { "its node is being drained" } else { "fewer replicas are wanted" };
            self.move_replica(group, [store, 0], reason);
        }
        while voters(self.queue(group)).len() < wanted
            && self.can_change(self.queue(group))
            && let Some(to) = self.destination(self.queue(group), 0, |site| site.is_open)
            && self.has_room_to_move([0, to])
        {
            self.move_replica(group, [0, to], "the queue had too few replicas");
        }
        for place in (0..voters(self.queue(group)).len()).rev() {
            let (queue, from) = (self.queue(group), voters(self.queue(group))[place].store);
            let Site { is_draining, is_lost, .. } = self.sites[&from];
            if (is_draining || is_lost)
                && self.can_change(queue)
                && let Some(to) =
                    self.destination(queue, from, |site| site.is_open && (site.is_calm || !is_lost))
                && self.has_room_to_move([from, to])
            {
                let how = if is_lost { "has been down for too long" } else { "is being drained" };
                self.move_replica(group, [from, to], &format!("{} {how}", self.name(from)));
            }
        }
    }

    /// The first founder calls the first election, so it is the one that leads least.
    fn found(&mut self, group: GroupId, wanted: usize) {
        while voters(self.queue(group)).len() < wanted
            && let Some(to) = self.destination(self.queue(group), 0, |_| true)
        {
            self.move_replica(group, [0, to], "");
        }
        let (mut stores, home): (Vec<_>, _) = {
            let queue = self.queue(group);
            (voters(queue).iter().map(|it| it.store).collect(), queue.origin.as_ref().map_or(0, |it| it.home))
        };
        stores.sort_by_key(|store| (*store != home, !self.sites[store].is_open, self.sites[store].leaders));
        self.edit(group, |queue| {
            queue.founders =
                voters(queue).iter().zip(stores).map(|(voter, store)| Member { store, ..*voter }).collect();
            queue.intent = Some(catalog::first_intent(queue));
        });
    }

    /// Those that spread a queue over more zones, or that are between nodes of which one has two more replicas.
    fn evening_moves(&self, queue: &QueueRecord, fewest: usize) -> Vec<([StoreId; 2], String)> {
        // A transient queue's end is judged by its members' restarts, so those change only if they must.
        let is_lasting = queue.spec.as_ref().is_some_and(|it| !it.transient) && !catalog::is_temporary(queue);
        let mut sources: Vec<_> = voters(queue).iter().map(|voter| &self.sites[&voter.store]).collect();
        if !is_lasting || catalog::is_moving(queue) || !sources.iter().all(|site| site.is_calm) {
            return Vec::new();
        }
        let crowding =
            |from, site: &Site| if self.has_zones { self.neighbours(queue, site.zone, from) } else { 0 };
        sources.retain(|site| site.replicas >= fewest + 2 || crowding(site.node.store, site) > 0);
        sources.sort_by_key(|site| {
            (Reverse((crowding(site.node.store, site), site.replicas)), site.node.store == leader(queue))
        });
        let moves = sources.into_iter().filter_map(|source| {
            let from = source.node.store;
            let crowded = crowding(from, source);
            let helps = |site: &Site| (crowding(from, site), site.replicas + 1) < (crowded, source.replicas);
            let to =
                self.destination(queue, from, |site| site.is_calm && site.has_disk_room && helps(site))?;
            let (names, target) = ([from, to].map(|store| self.name(store)), &self.sites[&to]);
            let reason = match crowding(from, target) < crowded {
                true => "its zone had another replica of the queue".to_owned(),
                false => format!(
                    "{} had {} replicas, and {} had {}",
                    names[0], source.replicas, names[1], target.replicas
                ),
            };
            Some(([from, to], reason))
        });
        moves.collect()
    }

    pub(super) fn even_replicas(&mut self, groups: &[GroupId]) {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            let calm = self.sites.values().filter(|site| site.is_calm);
            let fewest = calm.map(|site| site.replicas).min().unwrap_or(0);
            for &group in groups {
                let mut moves = self.evening_moves(self.queue(group), fewest).into_iter();
                if let Some((stores, reason)) = moves.find(|(stores, _)| self.has_room_to_move(*stores)) {
                    self.move_replica(group, stores, &reason);
                    moved = true;
                }
            }
        }
    }
}
