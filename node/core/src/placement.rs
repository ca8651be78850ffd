//! Decides who is in the cluster, and where replicas and instances run.

use std::collections::BTreeMap;
use std::sync::Arc;

use quayside_protocol::internal::{
    Assignment, Member, NodeRecord, Plan, QueueRecord, StreamRecord, catalog_command::Change,
};

use crate::catalog::{self, Catalog, is_on_one_node};
use crate::peers::{Peers, Presence};
use crate::queue::rules;
use crate::router::{Notice, Request};
use crate::{CATALOG, ClientId, Context, Event, GroupId, Machine, StoreId};

/// Enough to keep the database busy while one of them waits for its commit.
pub const DEFAULT_PARSERS: u32 = 3;

/// Placement is the router's client under this id.
pub(crate) const PLACEMENT_CLIENT: ClientId = 1;

/// Runs [`plan`] while this node leads the catalog.
#[derive(Default)]
pub struct Placement {
    /// Set while this node leads.
    catalog: Option<Arc<Catalog>>,
    peers: Arc<Peers>,
    /// The catalog of the last plan. While the nodes stay as they were, only its changes need a look.
    planned: Option<Arc<Catalog>>,
    awaits_result: bool,
    /// Planning again for a revision before this would be in vain.
    next_revision: u64,
}

impl Machine for Placement {
    fn handle(&mut self, event: Event, _cx: &mut Context) {
        match event {
            Event::Catalog { catalog, leading } => {
                self.planned.take_if(|planned| !leading || planned.nodes_version != catalog.nodes_version);
                self.catalog = leading.then_some(catalog);
            }
            Event::Peers(peers) => (self.peers, self.planned) = (peers, None),
            Event::Notice(Notice::Done { result, .. }) => {
                self.awaits_result = false;
                self.planned.take_if(|_| result.is_err());
                self.next_revision = result.unwrap_or(0);
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        let catalog =
            self.catalog.as_ref().filter(|it| it.revision >= self.next_revision && !self.awaits_result)?;
        let plan = match self.planned.replace(catalog.clone()) {
            Some(planned) => plan_for(catalog, &self.peers, catalog.changed_since(&planned)),
            None => plan(catalog, &self.peers),
        };
        cx.request(PLACEMENT_CLIENT, CATALOG, Request::one(0, Change::Plan(plan?).into()));
        self.awaits_result = true;
        None
    }
}

/// The changes that the catalog needs, if any. Once they are made, planning again finds none.
pub fn plan(catalog: &Catalog, peers: &Peers) -> Option<Plan> {
    plan_for(catalog, peers, catalog.queues.keys().copied())
}

fn plan_for(catalog: &Catalog, peers: &Peers, groups: impl Iterator<Item = GroupId>) -> Option<Plan> {
    let (nodes_version, admitted) = (catalog.nodes_version, admissions(catalog, peers));
    if !admitted.is_empty() {
        return Some(Plan { nodes_version, admitted, ..Plan::default() });
    }
    let (mut planner, mut homeless) = (None, Vec::new());
    let changed = groups.filter_map(|group| {
        let old = catalog.queues.get(&group)?;
        if is_homeless(old, peers) {
            homeless.push(group);
            return None;
        }
        let (planner, mut queue) =
            (planner.get_or_insert_with(|| Planner::new(catalog, peers)), QueueRecord::clone(old));
        planner.place_replicas(&mut queue);
        let first_voter = catalog::members(&queue).next().map(|member| member.store);
        if let Some(stream) = &mut queue.stream {
            planner.place_instances(stream, first_voter);
        }
        let has_webhook = queue.spec.as_ref().is_some_and(|spec| spec.webhook.is_some());
        queue.webhook = has_webhook.then(|| planner.assign(queue.webhook, "", first_voter)).flatten();
        (queue != **old).then_some(queue)
    });
    let queues: Vec<_> = changed.collect();
    (queues.len() + homeless.len() > 0).then_some(Plan { nodes_version, admitted, queues, homeless })
}

/// A temporary queue goes with its node. Else each exchange that it is bound to would wait for that node.
fn is_homeless(queue: &QueueRecord, peers: &Peers) -> bool {
    let is_alone =
        catalog::is_exclusive(queue) || queue.spec.as_ref().is_some_and(|it| rules::replicas(it) == 1);
    queue.origin.as_ref().filter(|origin| origin.home != 0 && is_alone).is_some_and(|origin| {
        peers.presence(origin.home) == Presence::Gone
            || peers.heard.get(&origin.home).is_some_and(|home| home.boot > origin.boot)
    })
}

/// A name passes to another store, as after the loss of a disk, only once its holder is gone.
fn admissions(catalog: &Catalog, peers: &Peers) -> Vec<NodeRecord> {
    let ours =
        peers.up().filter(|peer| peer.founding.as_ref().is_some_and(|it| it.cluster == catalog.cluster));
    let new = ours.map(|peer| &peer.node).filter(|&node| match catalog.node_named(&node.name) {
        Some(holder) if holder.store == node.store => holder != node,
        Some(holder) => peers.presence(holder.store) == Presence::Gone,
        None => true,
    });
    let by_name: BTreeMap<_, _> = new.map(|node| (&node.name, node)).collect();
    by_name.into_values().cloned().collect()
}

#[derive(Clone, Copy, Default)]
struct Load {
    replicas: usize,
    /// A group's first founder is its first leader.
    firsts: usize,
    instances: usize,
}

struct Planner<'a> {
    catalog: &'a Catalog,
    peers: &'a Peers,
    loads: BTreeMap<StoreId, Load>,
}

impl<'a> Planner<'a> {
    fn new(catalog: &'a Catalog, peers: &'a Peers) -> Planner<'a> {
        let loads = catalog.nodes.iter().map(|node| (node.store, Load::default())).collect();
        let mut planner = Planner { catalog, peers, loads };
        for queue in catalog.queues.values() {
            catalog::members(queue).for_each(|member| planner.add(member.store, |load| &mut load.replicas));
            queue.founders.iter().take(1).for_each(|first| planner.add(first.store, |load| &mut load.firsts));
            catalog::instance_stores(queue).for_each(|store| planner.add(store, |load| &mut load.instances));
        }
        planner
    }

    fn add(&mut self, store: StoreId, count: impl Fn(&mut Load) -> &mut usize) {
        if let Some(load) = self.loads.get_mut(&store) {
            *count(load) += 1;
        }
    }

    fn place_replicas(&mut self, queue: &mut QueueRecord) {
        let wanted = (queue.spec.as_ref().map_or(1, rules::replicas) as usize).min(self.catalog.nodes.len());
        let mut intent = queue.intent.clone().unwrap_or_default();
        let before = intent.voters.clone();
        queue.leaving.extend(intent.voters.extract_if(.., |voter| !self.loads.contains_key(&voter.store)));
        while intent.voters.len() > wanted {
            let voters = intent.voters.iter().enumerate();
            let worst =
                voters.max_by_key(|(_, voter)| !self.peers.is_up(voter.store)).map_or(0, |(place, _)| place);
            queue.leaving.push(intent.voters.remove(worst));
        }
        while intent.voters.len() < wanted {
            let is_first = queue.founders.is_empty() && intent.voters.is_empty();
            let taken =
                |store| intent.voters.iter().chain(&queue.leaving).any(|member| member.store == store);
            let free = self.loads.iter().filter(|(store, _)| !taken(**store));
            let home = queue.origin.as_ref().map_or(0, |origin| origin.home);
            let rank =
                |store, load: &Load| (store != home, !self.peers.is_up(store), load.replicas, load.firsts);
            let Some((&store, _)) = free.min_by_key(|(store, load)| rank(**store, load)) else { break };
            self.add(store, |load| &mut load.replicas);
            if is_first {
                self.add(store, |load| &mut load.firsts);
            }
            queue.next_replica = queue.next_replica.max(1) + 1;
            intent.voters.push(Member { replica: queue.next_replica - 1, store });
        }
        if intent.voters != before {
            intent.version += 1;
            if queue.founders.is_empty() {
                queue.founders = intent.voters.clone();
            }
            queue.intent = Some(intent);
        }
    }

    fn place_instances(&mut self, stream: &mut StreamRecord, first_voter: Option<StoreId>) {
        let spec = stream.spec.clone().unwrap_or_default();
        let (connector, sink) = (spec.connector.unwrap_or_default(), spec.sink.unwrap_or_default());
        // Beside the leader, a batch crosses the network once less.
        stream.connector = self.assign(stream.connector, &connector.node, first_voter);
        if stream.sink_home.is_empty() && is_on_one_node(&sink) {
            let beside = stream.connector.and_then(|connector| self.catalog.node(connector.store));
            let home = if sink.node.is_empty() { beside.map(|node| &node.name) } else { Some(&sink.node) };
            let Some(home) = home else { return };
            stream.sink_home = home.clone();
        }
        let pinned = if stream.sink_home.is_empty() { &sink.node } else { &stream.sink_home };
        let count =
            spec.parser.map(|parser| parser.instances).filter(|&count| count > 0).unwrap_or(DEFAULT_PARSERS);
        let present = |number| stream.parsers.get(number).copied();
        let parsers = (0..count as usize).map_while(|number| self.assign(present(number), pinned, None));
        stream.parsers = parsers.collect();
    }

    fn assign(
        &mut self,
        present: Option<Assignment>,
        pinned: &str,
        preferred: Option<StoreId>,
    ) -> Option<Assignment> {
        let store = if pinned.is_empty() {
            let works =
                |store| self.loads.contains_key(&store) && self.peers.presence(store) != Presence::Gone;
            let up = self.loads.iter().filter(|(store, _)| self.peers.is_up(**store));
            let best = up.min_by_key(|(store, load)| (Some(**store) != preferred, load.instances));
            present
                .map(|present| present.store)
                .filter(|&store| works(store))
                .or(best.map(|(&store, _)| store))?
        } else {
            self.catalog.node_named(pinned)?.store
        };
        present.filter(|present| present.store == store).or_else(|| {
            self.add(store, |load| &mut load.instances);
            Some(Assignment { store, epoch: self.catalog.revision + 1 })
        })
    }
}
