//! Each plan keeps to its bounds. At rest, the catalog needs no plan, and the nodes run just what it says.

use std::collections::{BTreeMap, BTreeSet};

use quayside_core::catalog::{Catalog, ZONE, is_temporary, items, name};
use quayside_core::instance::status::{self, Status};
use quayside_core::placement::{Survey, plan};
use quayside_core::{GroupId, Spawn, StoreId};
use quayside_protocol::internal::{Mode, QueueRecord, Role};

use crate::cluster::Cluster;
use crate::history::require;
use crate::paths::{Path, Paths};
use crate::{Checked, workload};

const NAME: &str = "placement keeps its bounds";

/// What placement has done to instances.
#[derive(Default)]
pub struct Changes {
    /// When one last moved, came or went.
    pub last_us: u64,
    pub moves: u64,
    /// By group, role and number: each node that it has moved to.
    pub homes: BTreeMap<(GroupId, Role, usize), Vec<StoreId>>,
    /// By item: whether each step of autoscaling was up.
    pub steps: BTreeMap<(GroupId, Role), Vec<bool>>,
}

fn total(catalog: &Catalog) -> u32 {
    let counts = catalog
        .queues
        .values()
        .flat_map(|queue| items::OF_A_STREAM.map(|role| items::instances(queue, role).len()));
    counts.sum::<usize>() as u32
}

impl Changes {
    pub fn check(&mut self, before: &Catalog, after: &Catalog, now_us: u64, paths: &mut Paths) -> Checked {
        paths.reach_if(Path::NodeLost, after.membership.lost.len() > before.membership.lost.len());
        // Several changes at once may add up to what none of them may do.
        let is_one_change = after.revision == before.revision + 1;
        let mut arrivals = BTreeMap::<_, u32>::new();
        for queue in after.queues.values() {
            let Some(old) = before.queues.get(&queue.group).filter(|old| old.revision != queue.revision)
            else {
                continue;
            };
            for store in queue.arriving.iter().filter(|store| !old.arriving.contains(store)) {
                paths.reach(Path::ReplicaMoveBegun);
                *arrivals.entry(store).or_default() += 1;
                require!(
                    NAME,
                    !is_one_change || !after.is_draining(*store),
                    "{} moves to a draining node",
                    name(queue)
                );
            }
            for role in items::OF_A_STREAM {
                let grew = self.check_item([old, queue], role, [before, after], now_us, paths)?;
                let cap = after.settings().cluster_instances_max();
                require!(
                    NAME,
                    !(grew && is_one_change) || total(after) <= cap,
                    "{} grew past the cap",
                    name(queue)
                );
            }
        }
        let most = arrivals.into_values().max().filter(|_| is_one_change).unwrap_or(0);
        require!(
            NAME,
            most <= after.settings().replica_moves(),
            "{most} replicas set off for one node at once"
        );
        Ok(())
    }

    /// Returns whether autoscaling added an instance.
    fn check_item(
        &mut self,
        [old, new]: [&QueueRecord; 2],
        role: Role,
        [before, catalog]: [&Catalog; 2],
        now_us: u64,
        paths: &mut Paths,
    ) -> Result<bool, crate::history::Violation> {
        let (Some(was), Some(is)) = (items::item(old, role), items::item(new, role)) else {
            return Ok(false);
        };
        let (supervision, count) = (items::supervision(new, role), is.instances.len() as u32);
        let item = format!("the {} of {}", items::noun(role), name(new));
        paths.reach_if(Path::StoppedByOutage, is.mode() == Mode::StoppedByOutage && was.mode() == Mode::Run);
        paths.reach_if(Path::FilesSharedOut, role == Role::Connector && count > 1);
        require!(NAME, is.mode() == Mode::Run || count == 0, "{item} is stopped, and has instances");
        if was.instances == is.instances {
            return Ok(false);
        }
        self.last_us = now_us;
        for (number, (was, is)) in was.instances.iter().zip(&is.instances).enumerate() {
            if was.store != is.store && was.store != 0 {
                paths.reach(Path::InstanceMoved);
                self.moves += 1;
                self.homes.entry((new.group, role, number)).or_insert_with(|| vec![was.store]).push(is.store);
            }
        }
        for node in is
            .instances
            .iter()
            .filter(|it| !was.instances.contains(it))
            .filter_map(|it| catalog.node(it.store))
        {
            let (pin, zone) = (items::pin(new, role), supervision.labels.get(ZONE));
            let may = if pin.is_empty() {
                zone.is_none_or(|zone| *zone == node.labels[ZONE])
            } else {
                pin == node.name
            };
            require!(NAME, may, "{item} was put on {}, against its pin or its labels", node.name);
        }
        if !supervision.autoscale || count == 0 {
            return Ok(false);
        }
        // A plan that was made before a change of the settings keeps the bounds of its time.
        let settings = [before.settings(), catalog.settings()];
        let (least, most) = (supervision.instances_min, supervision.instances_max);
        let within = settings.iter().any(|settings| {
            count >= if least > 0 { least } else { settings.item_instances_min() }
                && count <= if most > 0 { most } else { settings.item_instances_max() }
        });
        require!(NAME, within, "{item} has {count} instances");
        let scaled =
            was.scaled != is.scaled && !was.instances.is_empty() && was.instances.len() != is.instances.len();
        let grew = scaled && is.instances.len() > was.instances.len();
        if scaled {
            self.steps.entry((new.group, role)).or_default().push(grew);
            paths.reach(if grew { Path::InstanceAdded } else { Path::InstanceRemoved });
        }
        Ok(grew)
    }
}

/// Once all else is at rest.
pub fn unrest(cluster: &Cluster) -> Option<String> {
    let catalog = &cluster.watch.catalog;
    let nodes = || cluster.nodes.iter().filter(|node| node.installed);
    if !catalog.membership.earlier_voters.is_empty() || catalog.nodes.len() != nodes().count() {
        return Some("the catalog has other nodes than it should".into());
    }
    let peers = &nodes().next()?.peers;
    if let Some(node) = catalog.nodes.iter().find(|node| !peers.is_calm(node.store)) {
        return Some(format!("{} is not calm", node.name));
    }
    if let Some(plan) = plan(catalog, peers, &Survey::default()) {
        return Some(format!("planning again would change more: {plan:?}"));
    }
    let running = nodes().flat_map(|node| node.machines().map(|spawn| (node.store, spawn)));
    let mut running: Vec<_> = running
        .filter_map(|(store, spawn)| match spawn {
            Spawn::Connector(it) => Some((store?, it.duty())),
            Spawn::Parser(it) => Some((store?, it.duty())),
            _ => None,
        })
        .map(|(store, duty)| (duty.group, duty.role, duty.number, store))
        .collect();
    running.sort_unstable();
    let mut placed = Vec::new();
    for queue in catalog.queues.values() {
        let zones = |stores: &mut dyn Iterator<Item = u64>| {
            stores.filter_map(|store| Some(cluster.node_of(store)?.zone)).collect::<BTreeSet<_>>().len()
        };
        let voters = &queue.intent.as_ref()?.voters;
        let possible = zones(&mut catalog.nodes.iter().map(|node| node.store)).min(voters.len());
        let is_lasting = !is_temporary(queue) && queue.spec.as_ref().is_some_and(|spec| !spec.transient);
        if is_lasting
            && catalog.settings().balance()
            && zones(&mut voters.iter().map(|it| it.store)) < possible
        {
            return Some(format!("{} is in fewer zones than it could be", name(queue)));
        }
        for role in items::OF_A_STREAM.into_iter().filter(|_| queue.stream.is_some()) {
            placed.extend(
                items::instances(queue, role)
                    .iter()
                    .zip(0..)
                    .map(|(it, number)| (queue.group, role, number, it.store)),
            );
            let state =
                status::of(queue, role, workload::status(queue.group, cluster).as_ref(), catalog, peers);
            if state.instances.is_empty() || state.instances.iter().any(|it| it.status != Status::Ready) {
                return Some(format!("the {} of {} is {state:?}", items::noun(role), name(queue)));
            }
        }
    }
    (running != placed).then(|| format!("the nodes run {running:?}, and should run {placed:?}"))
}
