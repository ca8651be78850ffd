//! Makes this node run what the catalog says that it should, and passes news on to those who need it.

use std::collections::BTreeMap;
use std::sync::Arc;

use quayside_protocol::internal::{Founding, Intent, QueueRecord};
use quayside_protocol::v1::connector_spec::Source;

use crate::catalog::{self, Catalog, CatalogService};
use crate::connector::{Connector, ConnectorPlan, DEFAULT_FAILED_MAX};
use crate::founding::Joiner;
use crate::group::Group;
use crate::parser::{Parser, ParserPlan};
use crate::peers::Peers;
use crate::placement::PLACEMENT_CLIENT;
use crate::queue::{QueueService, QueueState};
use crate::replica::Stored;
use crate::{Address, CATALOG, ClientId, Context, Effect, Event, GroupId, Machine, Sight, Spawn, StoreId};

pub struct Supervisor {
    /// Set until this node belongs to a cluster.
    joiner: Option<Joiner>,
    catalog: Arc<Catalog>,
    peers: Arc<Peers>,
    groups: BTreeMap<GroupId, Running>,
    /// By group: the last replica that this node has deleted.
    retired: BTreeMap<GroupId, u64>,
    /// By group, and 0 for the connector or a parser's number from 1.
    instances: BTreeMap<(GroupId, usize), (ClientId, InstancePlan)>,
    next_client: ClientId,
    stale: bool,
}

#[derive(Default)]
struct Running {
    replica: u64,
    /// The version of the intent that it was last told, and whether that was awaited.
    told: (u64, bool),
    retiring: bool,
}

#[derive(Clone, PartialEq)]
enum InstancePlan {
    Connector(ConnectorPlan),
    Parser(ParserPlan),
}

impl Supervisor {
    pub(crate) fn new(
        joiner: Option<Joiner>,
        replicas: BTreeMap<GroupId, u64>,
        retired: BTreeMap<GroupId, u64>,
    ) -> Supervisor {
        let groups =
            replicas.into_iter().map(|(group, replica)| (group, Running { replica, ..Running::default() }));
        Supervisor {
            joiner,
            catalog: Arc::default(),
            peers: Arc::default(),
            groups: groups.collect(),
            retired,
            instances: BTreeMap::new(),
            next_client: PLACEMENT_CLIENT + 1,
            stale: false,
        }
    }

    fn join(&mut self, founding: Founding, cx: &mut Context) {
        let Some(joiner) = self.joiner.take() else { return };
        tracing::info!("this node belongs to cluster {:x}", founding.cluster);
        let catalog = Catalog::founded(&founding);
        let stored = match catalog.node(cx.store) {
            Some(_) => Stored::founder(
                CATALOG,
                cx.store,
                &catalog.intent(),
                Group::<CatalogService>::first_state(&catalog),
            ),
            None => Stored::blank(CATALOG, cx.store),
        };
        cx.write_behind(stored.create().into_iter().chain([joiner.put_identity(founding.clone())]).collect());
        let group = Group::new(stored, &cx.limits).expect("the state was just encoded");
        self.start_group(CATALOG, cx.store, Spawn::Catalog(Box::new(group)), cx);
        cx.tell(Address::Liveness, Event::Founded(founding));
    }

    fn start_group(&mut self, group: GroupId, replica: u64, spawn: Spawn, cx: &mut Context) {
        self.groups.insert(group, Running { replica, ..Running::default() });
        cx.effects.push(Effect::Start(Address::Group(group), spawn));
        cx.tell(Address::Group(group), Event::Peers(self.peers.clone()));
    }

    fn tell_intent(&mut self, group: GroupId, intent: &Intent, awaited: bool, cx: &mut Context) {
        if let Some(running) = self.groups.get_mut(&group)
            && std::mem::replace(&mut running.told, (intent.version, awaited)) != running.told
        {
            cx.tell(Address::Group(group), Event::Intent { intent: intent.clone(), awaited });
        }
    }

    fn run_replica(&mut self, queue: &QueueRecord, cx: &mut Context) {
        let (group, me) = (queue.group, cx.store);
        let wanted = catalog::members(queue).find(|member| member.store == me);
        match (self.groups.get_mut(&group), wanted) {
            // After a restart the catalog may be older than the replica, and not know of it yet.
            (Some(running), _) if running.retiring || running.replica >= queue.next_replica => {}
            (Some(running), _) if wanted.is_none_or(|member| member.replica != running.replica) => {
                running.retiring = true;
                cx.tell(Address::Group(group), Event::Retire);
            }
            (None, Some(member)) if self.retired.get(&group).is_none_or(|&last| last < member.replica) => {
                let founders = Intent { version: 1, voters: queue.founders.clone(), learners: Vec::new() };
                let stored = if queue.founders.contains(member) {
                    Stored::founder(
                        group,
                        member.replica,
                        &founders,
                        Group::<QueueService>::first_state(&QueueState::default()),
                    )
                } else {
                    Stored::blank(group, member.replica)
                };
                cx.write_behind(stored.create());
                let machine = Group::new(stored, &cx.limits).expect("the state was just encoded");
                self.start_group(group, member.replica, Spawn::Queue(Box::new(machine)), cx);
            }
            _ => {}
        }
        if let Some(intent) = &queue.intent {
            self.tell_intent(group, intent, !queue.leaving.is_empty(), cx);
        }
    }

    fn run_instances(&mut self, cx: &mut Context) {
        let queues = self.catalog.queues.values();
        let wanted: BTreeMap<_, _> =
            queues.flat_map(|queue| instances(queue, self.catalog.cluster, cx.store)).collect();
        for (_, (client, _)) in self.instances.extract_if(.., |key, (_, plan)| wanted.get(key) != Some(plan))
        {
            cx.tell(Address::Client(client), Event::Retire);
        }
        for (key, plan) in wanted {
            self.instances.entry(key).or_insert_with(|| {
                let client = self.next_client;
                self.next_client += 1;
                let spawn = match plan.clone() {
                    InstancePlan::Connector(plan) => Spawn::Connector(Box::new(Connector::new(client, plan))),
                    InstancePlan::Parser(plan) => Spawn::Parser(Box::new(Parser::new(client, plan))),
                };
                cx.effects.push(Effect::Start(Address::Client(client), spawn));
                (client, plan)
            });
        }
    }
}

fn instances(queue: &QueueRecord, cluster: u64, me: StoreId) -> Vec<((GroupId, usize), InstancePlan)> {
    let Some((stream, spec)) = queue.stream.as_ref().and_then(|stream| Some((stream, stream.spec.as_ref()?)))
    else {
        return Vec::new();
    };
    let (group, mut plans) = (queue.group, Vec::new());
    if let Some(assignment) = stream.connector.filter(|assignment| assignment.store == me)
        && let Some(Source::Directory(directory)) = spec.connector.as_ref().and_then(|it| it.source.clone())
    {
        // The number of parsers is nothing to the connector.
        let parser =
            quayside_protocol::v1::ParserSpec { instances: 0, ..spec.parser.clone().unwrap_or_default() };
        let failed_max = if spec.failed_max == 0 { DEFAULT_FAILED_MAX } else { spec.failed_max };
        let plan = ConnectorPlan { group, epoch: assignment.epoch, directory, parser, failed_max };
        plans.push(((group, 0), InstancePlan::Connector(plan)));
    }
    for (number, _) in stream.parsers.iter().enumerate().filter(|(_, assignment)| assignment.store == me) {
        let mut sinks = stream.earlier_sinks.clone();
        sinks.insert(stream.sink_version, spec.sink.clone().unwrap_or_default());
        let plan = ParserPlan { group, number, ledger: format!("{cluster:x}-{group}"), sinks };
        plans.push(((group, number + 1), InstancePlan::Parser(plan)));
    }
    plans
}

impl Machine for Supervisor {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        let placement = Address::Client(PLACEMENT_CLIENT);
        match event {
            Event::Peers(peers) => {
                for address in self.groups.keys().map(|&group| Address::Group(group)).chain([placement]) {
                    cx.tell(address, Event::Peers(peers.clone()));
                }
                cx.effects.push(Effect::Show(Sight::Peers(peers.clone())));
                self.peers = peers;
                if let Some(founding) = self.joiner.as_ref().and_then(|joiner| joiner.founding(&self.peers)) {
                    self.join(founding, cx);
                }
            }
            Event::Catalog { catalog, leading } => {
                // First, so that the API knows of all that liveness says is agreed.
                cx.effects.push(Effect::Show(Sight::Catalog(catalog.clone())));
                for address in [Address::Router, placement, Address::Liveness] {
                    cx.tell(address, Event::Catalog { catalog: catalog.clone(), leading });
                }
                self.stale |= catalog.revision != self.catalog.revision;
                self.catalog = catalog;
            }
            Event::Retired(group) => {
                self.retired.extend(self.groups.remove(&group).map(|running| (group, running.replica)));
                self.stale = true;
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        if std::mem::take(&mut self.stale) {
            let catalog = self.catalog.clone();
            self.tell_intent(CATALOG, &catalog.intent(), false, cx);
            catalog.queues.values().for_each(|queue| self.run_replica(queue, cx));
            self.run_instances(cx);
        }
        None
    }
}
