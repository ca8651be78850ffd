//! Gives each item its number of instances, and each instance a node that may run it.

use quayside_protocol::internal::{Assignment, Mode, QueueRecord, Role};

use super::draft::{Draft, Site, leader};
use crate::catalog::{is_on_one_node, items};
use crate::peers::Presence;
use crate::{GroupId, StoreId};

/// Per mille of a node's cores: nodes whose usage differs by less count as equally busy.
const USAGE_STEP: u64 = 15;

impl Draft<'_> {
    pub(super) fn place_instances(&mut self, group: GroupId) {
        if self.queue(group).stream.is_some() {
            self.place(group, Role::Connector);
            self.house_sink(group);
            self.place(group, Role::Parser);
        }
        self.place(group, Role::Webhook);
    }

    /// An SQLite file stays on the node that it is first given.
    fn house_sink(&mut self, group: GroupId) {
        let queue = self.queue(group);
        let stream = queue.stream.as_ref().expect("only streams have sinks");
        let sink = stream.spec.as_ref().and_then(|spec| spec.sink.as_ref());
        if !stream.sink_home.is_empty() || !sink.is_some_and(is_on_one_node) {
            return;
        }
        let beside =
            items::instances(queue, Role::Connector).iter().filter_map(|it| self.sites.get(&it.store));
        let beside = beside.map(|site| site.node).find(|node| items::suits(node, queue, Role::Parser));
        if let Some(home) = beside.map(|node| node.store).or_else(|| self.best_node(queue, Role::Parser)) {
            let home = self.name(home);
            self.edit(group, |queue| {
                queue.stream.iter_mut().for_each(|stream| stream.sink_home = home.into())
            });
        }
    }

    /// Beside the leader, a batch crosses the network once less.
    fn best_node(&self, queue: &QueueRecord, role: Role) -> Option<StoreId> {
        let suited = self.sites.values().filter(|site| items::suits(site.node, queue, role));
        if !items::pin(queue, role).is_empty() {
            let may_start = |store| items::autostarts(queue, role) || self.peers.is_staying(store);
            return suited.map(|site| site.node.store).find(|&store| may_start(store));
        }
        let (open, load) = (suited.filter(|site| site.is_open), |site: &Site| site.usage / site.cores());
        let idlest = open.clone().min_by_key(|site| (load(site) / USAGE_STEP, site.instances))?;
        let is_close =
            |site: &&Site| site.instances <= idlest.instances + 1 && load(site) <= load(idlest) + USAGE_STEP;
        Some(open.filter(is_close).find(|site| site.node.store == leader(queue)).unwrap_or(idlest).node.store)
    }

    /// Whether an instance has ended with its node's process.
    fn is_cut_off(&self, assignment: &Assignment) -> bool {
        let restarted =
            self.peers.heard.get(&assignment.store).is_some_and(|peer| peer.boot > assignment.boot);
        restarted || self.peers.presence(assignment.store) == Presence::Gone
    }

    /// Why an instance cannot stay where it is, if so.
    fn objection(&self, queue: &QueueRecord, role: Role, assignment: &Assignment) -> Option<&'static str> {
        let (store, is_pinned) = (assignment.store, !items::pin(queue, role).is_empty());
        Some(match self.sites.get(&store) {
            None => "is no longer in the cluster",
            Some(site) if !items::suits(site.node, queue, role) => "may no longer run it",
            Some(_) if !items::autostarts(queue, role) && self.is_cut_off(assignment) => "was down",
            Some(_) if is_pinned => return None,
            Some(_) if self.peers.is_leaving(store) => "is stopping",
            Some(_) if self.peers.presence(store) == Presence::Gone => "is down",
            Some(site) if site.is_draining => "is being drained",
            Some(_) => return None,
        })
    }

    pub(super) fn place(&mut self, group: GroupId, role: Role) {
        let (queue, era) = (self.queue(group), self.catalog.revision + 1);
        let (present, wanted) =
            (items::instances(queue, role), items::wanted_count(queue, role, &self.settings) as usize);
        let is_over = |it: &Assignment| it.store != 0 && self.is_cut_off(it);
        if !items::autostarts(queue, role) && !present.is_empty() && present.iter().all(is_over) {
            let from = present[0].store;
            self.edit(group, |queue| items::halt(items::item_mut(queue, role), Mode::StoppedByOutage));
            return self.record(
                group,
                items::noun(role),
                [from, 0],
                "its nodes were down, and autostart is off",
            );
        }
        if present.len() != wanted {
            self.edit(group, |queue| match role {
                Role::Webhook => queue.webhook = (wanted > 0).then(Assignment::default),
                _ => {
                    let item = items::item_mut(queue, role);
                    item.instances.resize(wanted, Assignment::default());
                    item.era = era;
                }
            });
        }
        for number in 0..wanted {
            let queue = self.queue(group);
            let from = items::instances(queue, role)[number].store;
            let Some(objection) = self.objection(queue, role, &items::instances(queue, role)[number]) else {
                continue;
            };
            match self.best_node(queue, role) {
                Some(to) if from == 0 => {
                    let reason = match () {
                        () if !items::pin(queue, role).is_empty() => "it is pinned there",
                        () if to == leader(queue) => "that node leads its queue",
                        () => "that node had the least to do",
                    };
                    self.assign(group, role, number, to, reason);
                }
                Some(to) => {
                    self.move_instance(group, role, number, to, &format!("{} {objection}", self.name(from)))
                }
                // It is better off there than nowhere.
                None if self.sites.get(&from).is_some_and(|site| items::suits(site.node, queue, role)) => {}
                None => {
                    let reason = match items::pin(queue, role) {
                        "" => "no node that is up has the labels that it needs".to_owned(),
                        pin if self.catalog.node_named(pin).is_some() => format!("its node {pin} is down"),
                        pin => format!("it is pinned to {pin}, which is not in the cluster"),
                    };
                    if (from, &reason) != (0, &items::instances(queue, role)[number].reason) {
                        self.assign(group, role, number, 0, &reason);
                    }
                }
            }
        }
    }

    fn assign(&mut self, group: GroupId, role: Role, number: usize, store: StoreId, reason: &str) {
        let queue = self.queue(group);
        let assignment = Assignment {
            store,
            epoch: self.catalog.revision + 1,
            boot: self.peers.life(store).unwrap_or(0),
            reason: reason.into(),
            weight: self.weight(queue, role, number, &items::instances(queue, role)[number]),
        };
        self.edit(group, |queue| match role {
            Role::Webhook => queue.webhook = Some(assignment),
            _ => items::item_mut(queue, role).instances[number] = assignment,
        });
    }

    pub(super) fn move_instance(
        &mut self,
        group: GroupId,
        role: Role,
        number: usize,
        to: StoreId,
        reason: &str,
    ) {
        let from = items::instances(self.queue(group), role)[number].store;
        self.assign(group, role, number, to, reason);
        self.record(group, items::instance_name(role, number as u32), [from, to], reason);
    }
}
