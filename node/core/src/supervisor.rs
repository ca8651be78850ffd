//! Makes this node run what the catalog says that it should, and passes news on to those who need it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quayside_protocol::internal::{Founding, Intent, QueueRecord, Settings};
use quayside_storage::keys::GroupRecord;
use quayside_storage::{Family, Op};

use crate::catalog::{self, Catalog, CatalogService};
use crate::envelope::ReadTraits;
use crate::forwarder::Forwarder;
use crate::founding::Joiner;
use crate::group::Group;
use crate::instance::Crew;
use crate::peers::Peers;
use crate::placement::PLACEMENT_CLIENT;
use crate::queue::{QueueService, QueueState, rules};
use crate::replica::Stored;
use crate::{Address, CATALOG, ClientId, Context, Effect, Event, GroupId, Machine, Sight, Spawn};

pub struct Supervisor {
    /// Set until this node belongs to a cluster.
    joiner: Option<Joiner>,
    catalog: Arc<Catalog>,
    peers: Arc<Peers>,
    groups: BTreeMap<GroupId, Running>,
    /// By group: the last replica that this node has deleted.
    retired: BTreeMap<GroupId, u64>,
    crew: Crew,
    forwarders: BTreeMap<GroupId, ClientId>,
    read_traits: ReadTraits,
    last_client: ClientId,
    /// A replica that starts before this follows closely on another.
    burst_until_ms: u64,
    /// The groups to look at again.
    stale: BTreeSet<GroupId>,
    /// Set once this node is leaving: the groups that may have a leadership to hand over.
    leading: Option<BTreeSet<GroupId>>,
    handed_over: bool,
}

#[derive(Default)]
struct Running {
    replica: u64,
    /// The version of the intent that it was last told, and whether that was awaited.
    told: (u64, bool),
    spec_revision: u64,
    retiring: bool,
}

impl Supervisor {
    pub(crate) fn new(
        joiner: Option<Joiner>,
        replicas: BTreeMap<GroupId, u64>,
        retired: BTreeMap<GroupId, u64>,
        read_traits: ReadTraits,
    ) -> Supervisor {
        let groups =
            replicas.into_iter().map(|(group, replica)| (group, Running { replica, ..Running::default() }));
        Supervisor {
            joiner,
            catalog: Arc::default(),
            peers: Arc::default(),
            groups: groups.collect(),
            retired,
            crew: Crew::default(),
            forwarders: BTreeMap::new(),
            read_traits,
            last_client: PLACEMENT_CLIENT,
            burst_until_ms: 0,
            stale: BTreeSet::new(),
            leading: None,
            handed_over: false,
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
                let stored = if queue.founders.contains(member) {
                    Stored::founder(
                        group,
                        member.replica,
                        &catalog::first_intent(queue),
                        Group::<QueueService>::first_state(&QueueState::default()),
                    )
                } else {
                    Stored::blank(group, member.replica)
                };
                cx.write_behind(stored.create());
                let mut machine = Group::new(stored, &cx.limits).expect("the state was just encoded");
                if cx.now_ms < std::mem::replace(&mut self.burst_until_ms, cx.now_ms + cx.limits.tick_ms) {
                    machine.defer_first_election(cx);
                }
                self.start_group(group, member.replica, Spawn::Queue(Box::new(machine)), cx);
            }
            _ => {}
        }
        if let Some(running) = self.groups.get_mut(&group)
            && std::mem::replace(&mut running.spec_revision, queue.spec_revision) != queue.spec_revision
        {
            let settings =
                Settings { revision: queue.spec_revision, spec: queue.spec.as_ref().map(rules::for_the_log) };
            cx.tell(Address::Group(group), Event::Configure(Box::new(settings)));
        }
        if let Some(intent) = queue.rescue.as_ref().and_then(|rescue| rescue.intent.as_ref())
            && self.groups.get(&group).is_some_and(|running| intent.voters[0].replica == running.replica)
        {
            cx.tell(Address::Group(group), Event::Secede(intent.clone()));
        }
        if let Some(intent) = &queue.intent {
            self.tell_intent(group, intent, catalog::is_moving(queue), cx);
        }
    }

    fn run(&mut self, group: GroupId, cx: &mut Context) {
        let catalog = self.catalog.clone();
        let queue = catalog.queues.get(&group);
        if let Some(queue) = queue {
            self.run_replica(queue, cx);
        } else if let Some(running) = self.groups.get_mut(&group).filter(|_| catalog.is_deleted(group))
            && !std::mem::replace(&mut running.retiring, true)
        {
            cx.tell(Address::Group(group), Event::Retire);
        }
        self.crew.staff(group, Some(&*catalog).filter(|_| self.leading.is_none()), &mut self.last_client, cx);
    }

    /// Its instances must have their new places too, or their end would pass for an outage.
    fn has_handed_over(&self, cx: &Context) -> bool {
        let is_alone = || !self.catalog.active_nodes().any(|node| self.peers.is_staying(node.store));
        self.leading
            .as_ref()
            .is_some_and(|leading| !leading.iter().any(|group| self.groups.contains_key(group)))
            && self.crew.is_empty()
            && (is_alone() || self.catalog.remains(cx.store).instances == 0)
    }

    /// Pinned instances stop too: they finish what they hold, and then wait for the node to return.
    fn begin_to_leave(&mut self) {
        self.leading = Some(self.groups.keys().copied().collect());
        self.stale.extend(self.crew.groups());
    }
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
                if self.leading.is_none() && self.peers.is_leaving(cx.store) {
                    self.begin_to_leave();
                }
                if let Some(founding) = self.joiner.as_ref().and_then(|joiner| joiner.founding(&self.peers)) {
                    self.join(founding, cx);
                }
            }
            Event::Catalog { catalog, leading } => {
                // First, so that the API knows of all that liveness says is agreed.
                cx.effects.push(Effect::Show(Sight::Catalog(catalog.clone())));
                if catalog.membership.removed.contains(&cx.store) {
                    cx.effects.push(Effect::Show(Sight::Removed));
                }
                let forwarders = self.forwarders.values().map(|&client| Address::Client(client));
                for address in [Address::Router, placement, Address::Liveness].into_iter().chain(forwarders) {
                    cx.tell(address, Event::Catalog { catalog: catalog.clone(), leading });
                }
                self.stale.extend(catalog.changed_since(&self.catalog).chain([CATALOG]));
                // A queue may have been deleted while this node was away.
                if catalog.revision > self.catalog.revision + 1 {
                    self.stale.extend(self.groups.keys().filter(|&&group| catalog.is_deleted(group)));
                }
                if !Arc::ptr_eq(&catalog.tenants, &self.catalog.tenants) {
                    self.stale
                        .extend(catalog.queues.values().filter(|it| it.webhook.is_some()).map(|it| it.group));
                }
                self.catalog = catalog;
            }
            Event::DeadLetters(group) => {
                self.forwarders.entry(group).or_insert_with(|| {
                    self.last_client += 1;
                    let client = self.last_client;
                    let forwarder = Forwarder::new(client, group, self.catalog.clone(), self.read_traits);
                    cx.effects
                        .push(Effect::Start(Address::Client(client), Spawn::Forwarder(forwarder.into())));
                    client
                });
            }
            Event::Reading(client, reading) => self.crew.read(client, reading),
            Event::Ended(client) => self.crew.ended(client),
            Event::Panicked(client) => self.crew.panicked(client, &mut self.last_client, cx),
            Event::Leading(group, true) => {
                self.leading.iter_mut().for_each(|leading| _ = leading.insert(group))
            }
            Event::Leading(group, false) => {
                self.leading.iter_mut().for_each(|leading| _ = leading.remove(&group))
            }
            Event::Forwarded(group) => drop(self.forwarders.remove(&group)),
            // The catalog's word reached the disk first, and temporary queues would leave notes without end.
            Event::Retired(group) if self.catalog.is_deleted(group) => {
                self.groups.remove(&group);
                self.retired.remove(&group);
                cx.write_behind(vec![Op::Delete(Family::State, GroupRecord::Retired.key(group))]);
            }
            Event::Retired(group) => {
                self.retired.extend(self.groups.remove(&group).map(|running| (group, running.replica)));
                self.stale.insert(group);
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        while let Some(group) = self.stale.pop_first() {
            match group {
                CATALOG => {
                    let awaited = !self.catalog.membership.earlier_voters.is_empty();
                    self.tell_intent(CATALOG, &self.catalog.intent(), awaited, cx);
                }
                _ => self.run(group, cx),
            }
        }
        if !self.handed_over && self.has_handed_over(cx) {
            self.handed_over = true;
            cx.effects.push(Effect::Show(Sight::HandedOver));
        }
        self.crew.flush(&self.catalog, cx)
    }
}
