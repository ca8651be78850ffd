//! An operator who looks after nodes and items: drains, resumes and removes nodes, stops items for a time, and starts
//! those that do not start by themselves.

use std::collections::BTreeMap;

use quayside_core::catalog::items;
use quayside_core::instance::status;
use quayside_core::router::{Notice, Request};
use quayside_core::{CATALOG, ClientId, StoreId};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::internal::{Action, Mode, Steer, Target};
use quayside_protocol::v1::ClusterSettings;

use super::{Connection, Port, RETRY_US, Workload, is_sound};
use crate::cluster::Cluster;
use crate::paths::Path;
use crate::scenario::{Fault, Kind, node_named};
use crate::{Checked, Scenario, micros};

/// The end of a drain that goes on to a removal.
const NEVER: u64 = u64::MAX;

pub struct Warden {
    settings: Option<ClusterSettings>,
    /// Whether anything may ever need it.
    is_on_duty: bool,
    /// By store: until when.
    drains: BTreeMap<StoreId, u64>,
    stopped_until_us: u64,
    /// Whether an item may stop or give up by itself.
    watches_items: bool,
    connection: Option<Connection>,
    is_waiting: bool,
    has_errand: bool,
}

impl Warden {
    pub fn new(scenario: &Scenario) -> Warden {
        let settings = Some(scenario.settings).filter(|settings| *settings != ClusterSettings::default());
        let mut supervisions = scenario.streams.iter().map(|stream| &stream.supervision);
        let watches_items = supervisions
            .any(|it| it.autostart == Some(false) || it.retries.is_some() || it.retry_delay_s == Some(0));
        let is_mine =
            |fault: &Fault| matches!(fault.kind, Kind::Drain | Kind::Remove | Kind::Lose | Kind::StopItems);
        Warden {
            is_on_duty: settings.is_some() || watches_items || scenario.faults.iter().any(is_mine),
            settings,
            drains: BTreeMap::new(),
            stopped_until_us: 0,
            watches_items,
            connection: None,
            is_waiting: false,
            has_errand: false,
        }
    }

    fn next_for_nodes(&self, cluster: &Cluster) -> Option<Change> {
        let catalog = &cluster.watch.catalog;
        catalog.nodes.iter().find_map(|node| {
            let (store, is_draining) = (node.store, catalog.is_draining(node.store));
            let has_other = catalog.active_nodes().any(|other| other.store != store);
            let is_lost_for_good = node_named(&node.name).is_some_and(|number| cluster.nodes[number].retired);
            match self.drains.get(&store) {
                _ if is_lost_for_good && has_other => Some(Change::RemoveNode(store)),
                None if is_draining => Some(Change::Resume(store)),
                Some(_) if !is_draining && has_other => Some(Change::Drain(store)),
                Some(&NEVER) if is_draining && catalog.remains(store).is_drained() => {
                    Some(Change::RemoveNode(store))
                }
                _ => None,
            }
        })
    }

    fn next_for_items(&self, cluster: &Cluster) -> Option<Change> {
        let (catalog, stops) = (&cluster.watch.catalog, cluster.now_us() < self.stopped_until_us);
        let mut targets = Vec::new();
        for (queue, role) in
            catalog.queues.values().flat_map(|queue| items::OF_A_STREAM.map(|role| (queue, role)))
        {
            let Some(item) = items::item(queue, role) else { continue };
            let mut given_up = Vec::new();
            let views =
                cluster.nodes.iter().filter(|node| node.identity().is_some() && !node.ailments.given_up);
            if let Some(node) = views.take(usize::from(self.watches_items)).next() {
                let state = status::of(
                    queue,
                    role,
                    super::status(queue.group, cluster).as_ref(),
                    catalog,
                    &node.peers,
                );
                given_up.extend(
                    (0..).zip(state.instances).filter(|(_, it)| it.gave_up).map(|(number, _)| number),
                );
            }
            if (item.mode() == Mode::Run) == stops || !given_up.is_empty() {
                targets.push(Target { group: queue.group, role: role.into(), given_up });
            }
        }
        let action = if stops { Action::Stop } else { Action::Start }.into();
        (!targets.is_empty()).then(|| Change::Steer(Steer { action, targets, ..Steer::default() }))
    }

    fn next(&self, cluster: &Cluster) -> Option<Change> {
        self.settings
            .map(Change::Settings)
            .or_else(|| self.next_for_nodes(cluster))
            .or_else(|| self.next_for_items(cluster))
    }
}

impl Workload for Warden {
    fn start(&mut self, port: &mut Port) {
        if self.is_on_duty {
            port.wake_after(RETRY_US / 8, 0);
        }
    }

    fn wake(&mut self, _token: usize, port: &mut Port) -> Checked {
        port.wake_after(RETRY_US, 0);
        let (catalog, now_us) = (port.cluster.watch.catalog.clone(), port.cluster.now_us());
        self.drains.retain(|&store, &mut until_us| {
            // As the API does, it removes no node that an item is pinned to.
            let is_possible = catalog.active_nodes().any(|other| other.store != store)
                && (until_us != NEVER || catalog.remains(store).pinned.is_empty());
            catalog.node(store).is_some()
                && is_possible
                && (until_us == NEVER || now_us < until_us.min(port.end_us))
        });
        self.stopped_until_us = self.stopped_until_us.min(port.end_us);
        let is_drained = |&store: &StoreId| catalog.is_draining(store) && catalog.remains(store).is_drained();
        port.cluster.paths.reach_if(Path::NodeDrained, self.drains.keys().any(is_drained));
        self.is_waiting &= !port.reconnect(&mut self.connection, Some(CATALOG));
        let next = self.next(port.cluster);
        self.has_errand =
            !catalog.membership.draining.is_empty() || self.next_for_nodes(port.cluster).is_some();
        if let Some((connection, change)) = self.connection.zip(next).filter(|_| !self.is_waiting) {
            let gave_up =
                matches!(&change, Change::Steer(it) if it.targets.iter().any(|it| !it.given_up.is_empty()));
            port.cluster.paths.reach_if(Path::InstanceGaveUp, gave_up);
            port.request(
                connection,
                Request::one(matches!(change, Change::Settings(_)).into(), change.into()),
            );
            self.is_waiting = true;
        }
        Ok(())
    }

    fn notice(&mut self, client: ClientId, notice: Notice, _port: &mut Port) -> Checked {
        if let Notice::Done { ticket, result } = notice {
            self.is_waiting &= self.connection.is_none_or(|connection| connection.client != client);
            self.settings.take_if(|_| ticket == 1 && result.is_ok());
        }
        Ok(())
    }

    fn fault(&mut self, fault: &Fault, port: &mut Port) {
        let until_us = port.cluster.now_us() + micros(fault.lasts);
        let stores = fault.nodes.iter().filter_map(|name| port.cluster.nodes[node_named(name)?].store);
        match fault.kind {
            Kind::Drain => stores.for_each(|store| _ = self.drains.entry(store).or_insert(until_us)),
            Kind::Remove => self.drains.extend(stores.map(|store| (store, NEVER))),
            Kind::Lose => self.has_errand = true,
            Kind::StopItems => self.stopped_until_us = until_us,
            _ => {}
        }
    }

    fn is_changing_catalog(&self) -> bool {
        self.is_waiting || self.has_errand || !self.drains.is_empty()
    }

    fn unfinished(&self, cluster: &Cluster) -> Option<String> {
        let waits = self.is_waiting && self.connection.is_some_and(|it| is_sound(it, cluster));
        let is_busy = self.is_on_duty && (waits || !self.drains.is_empty() || self.next(cluster).is_some());
        is_busy.then(|| {
            format!("the operator drains {:?}, and would make {:?}", self.drains, self.next(cluster))
        })
    }
}
