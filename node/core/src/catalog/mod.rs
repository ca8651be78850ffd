//! The replicated record of what exists and where it should run.

mod declare;
pub mod items;
mod membership;
mod recovery;
mod routing;
mod rulesets;
mod service;
pub mod settings;
mod tags;
pub mod tenants;
mod wiring;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use quayside_protocol::internal::{
    CatalogImage, Founding, Intent, Member, Membership, NodeRecord, Plan, QueueRecord, Reason, Refusal,
    Remove, RuleVersions, Settled, Tags, Tenants, Usage, Wire, catalog_command::Change,
};
use quayside_protocol::v1::{ClusterSettings, Move};
use serde::{Deserialize, Serialize};

pub use self::declare::{DEFAULT_ENV, is_on_one_node};
pub use self::membership::{Remains, ZONE};
pub(crate) use self::recovery::LEAP;
pub use self::rulesets::put_rules;
pub use self::service::CatalogService;
pub use self::wiring::{EXCHANGE_TYPES, RESERVED_PREFIX, Wiring, describe_wire};
use crate::encoded::Encoded;
use crate::queue::rules;
use crate::{CATALOG, GroupId, StoreId, refusal, usage};

/// Its copies share their structure, so a copy and a comparison cost only as much as has changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Encoded<CatalogImage>", into = "Encoded<CatalogImage>")]
pub struct Catalog {
    pub cluster: u64,
    /// Rises with each change. 0 on a node that has not received the catalog yet.
    pub revision: u64,
    next_group: GroupId,
    /// In the order of joining.
    pub nodes: Vec<NodeRecord>,
    pub membership: Arc<Membership>,
    /// Rises with each change of those two, or of the settings. A plan holds for one version.
    pub(crate) nodes_version: u64,
    pub tenants: Arc<Tenants>,
    pub queues: OrdMap<GroupId, Arc<QueueRecord>>,
    /// By environment and name.
    groups: OrdMap<(String, String), GroupId>,
    /// By environment: what its deleted queues took in.
    pub past_usage: Arc<BTreeMap<String, Usage>>,
    /// By environment, once it has been changed.
    wirings: OrdMap<String, Wiring>,
    /// Only those that were set.
    settings: ClusterSettings,
    /// By environment.
    tags: Arc<BTreeMap<String, Tags>>,
    /// Apart from the streams' records, which each plan repeats.
    rules: OrdMap<GroupId, Arc<RuleVersions>>,
    audit_entries: u64,
    moves: u64,
}

impl Catalog {
    pub fn founded(founding: &Founding) -> Catalog {
        let (cluster, tenants) = (founding.cluster, Arc::new(tenants::first()));
        let mut catalog =
            Catalog { cluster, tenants, revision: 1, next_group: CATALOG + 1, ..Catalog::default() };
        founding.nodes.iter().cloned().for_each(|node| catalog.admit(node));
        catalog.settle(Settled { group: CATALOG, version: catalog.nodes_version });
        catalog
    }

    pub fn queue(&self, env: &str, name: &str) -> Option<&Arc<QueueRecord>> {
        self.queues.get(self.groups.get(&(env.to_owned(), name.to_owned()))?)
    }

    /// In the order of their names.
    pub fn queues_of(&self, env: &str) -> impl Iterator<Item = &Arc<QueueRecord>> {
        let groups = self.groups.range((env.to_owned(), String::new())..);
        groups.take_while(move |((its_env, _), _)| its_env == env).map(|(_, group)| &self.queues[group])
    }

    pub fn wiring(&self, env: &str) -> &Wiring {
        static UNCHANGED: LazyLock<Wiring> = LazyLock::new(Wiring::default);
        self.wirings.get(env).unwrap_or(&UNCHANGED)
    }

    /// Ids are never reused, so this stays true.
    pub fn is_deleted(&self, group: GroupId) -> bool {
        group != CATALOG && group < self.next_group && !self.queues.contains_key(&group)
    }

    /// The queues that were added, changed or deleted since an earlier catalog.
    pub(crate) fn changed_since<'a>(&'a self, earlier: &'a Catalog) -> impl Iterator<Item = GroupId> + 'a {
        earlier.queues.diff(&self.queues).map(|item| match item {
            DiffItem::Add(&group, _)
            | DiffItem::Remove(&group, _)
            | DiffItem::Update { new: (&group, _), .. } => group,
        })
    }

    pub fn node(&self, store: StoreId) -> Option<&NodeRecord> {
        self.nodes.iter().find(|node| node.store == store)
    }

    pub fn node_named(&self, name: &str) -> Option<&NodeRecord> {
        self.nodes.iter().find(|node| node.name == name)
    }

    pub fn possible_leaders(&self, group: GroupId) -> Vec<StoreId> {
        if group == CATALOG {
            let Membership { voters, earlier_voters, .. } = &*self.membership;
            return if earlier_voters.is_empty() { voters } else { earlier_voters }.clone();
        }
        let members = self.queues.get(&group).into_iter().flat_map(|queue| members(queue));
        members.map(|member| member.store).collect()
    }

    /// Makes the change whole or, with a refusal, not at all.
    pub fn change(&mut self, change: Change) -> Result<(), Refusal> {
        match change {
            Change::Declare(declare) => return self.declare(&declare),
            Change::Plan(plan) => return self.follow(plan).map(drop),
            Change::Steer(steer) => return self.steer(&steer).map(drop),
            Change::SetRules(request) => return self.set_rules(request),
            Change::CreateTag(request) => self.create_tag(&request.env, &request.name)?,
            Change::UpdateTag(request) => self.update_tag(request)?,
            Change::Settings(patch) => {
                self.settings = settings::patched(self.settings, patch)?;
                self.nodes_version += 1;
            }
            Change::Drain(store) => self.drain(store)?,
            Change::Resume(store) => self.resume(store),
            Change::RemoveNode(store) => self.remove_node(store)?,
            Change::Recover(recover) => self.recover(recover)?,
            Change::Wire(wire) => return self.wire(wire),
            Change::Settled(settled) => self.settle(settled),
            Change::Remove(remove) => self.remove(remove)?,
            Change::CreateEnvironment(name) => tenants::create_environment(self.tenants_mut(), name)?,
            Change::DeleteEnvironment(name) => {
                if let Some(queue) = self.queues_of(&name).next() {
                    let message = format!(
                        "the environment still has queues or streams, such as {:?}",
                        self::name(queue)
                    );
                    return Err(refusal(Reason::Invalid, message));
                }
                tenants::delete_environment(self.tenants_mut(), &name)?;
                self.wirings.remove(&name);
                Arc::make_mut(&mut self.tags).remove(&name);
            }
            Change::SetMessaging(it) => {
                tenants::scope(self.tenants_mut(), &it.env, it.all_envs)?.messaging = it.on
            }
            Change::SetTier(it) => tenants::scope(self.tenants_mut(), &it.env, it.all_envs)?.tier = it.tier,
            Change::AddToken(record) => tenants::add_token(self.tenants_mut(), record)?,
            Change::SetTokenActive(request) => tenants::set_token_active(self.tenants_mut(), &request)?,
        }
        self.revision += 1;
        Ok(())
    }

    /// The revision rises only if anything changes.
    fn wire(&mut self, Wire { env, change }: Wire) -> Result<(), Refusal> {
        let Some(change) = change.filter(|_| self.tenants.environments.contains_key(&env)) else {
            return Err(tenants::no_environment(&env));
        };
        let mut wiring = self.wiring(&env).clone();
        if wiring.change(change, |name| self.queue(&env, name).is_some_and(|queue| queue.stream.is_none()))? {
            self.wirings.insert(env, wiring);
            self.revision += 1;
        }
        Ok(())
    }

    fn tenants_mut(&mut self) -> &mut Tenants {
        Arc::make_mut(&mut self.tenants)
    }

    /// For the change that will make the next revision.
    fn put(&mut self, queue: QueueRecord) {
        self.insert(QueueRecord { revision: self.revision + 1, ..queue });
    }

    fn insert(&mut self, queue: QueueRecord) {
        if !self.queues.contains_key(&queue.group) {
            self.next_group = self.next_group.max(queue.group + 1);
            self.groups.insert((queue.env.clone(), name(&queue).to_owned()), queue.group);
        }
        self.queues.insert(queue.group, Arc::new(queue));
    }

    fn remove(&mut self, Remove { group, usage }: Remove) -> Result<(), Refusal> {
        let queue = self
            .queues
            .remove(&group)
            .ok_or_else(|| refusal(Reason::NotFound, "the queue has been deleted"))?;
        self.groups.remove(&(queue.env.clone(), name(&queue).to_owned()));
        self.rules.remove(&group);
        if let Some(wiring) = self.wirings.get_mut(&queue.env) {
            wiring.forget_queue(name(&queue));
        }
        let past = Arc::make_mut(&mut self.past_usage).entry(queue.env.clone()).or_default();
        usage::add(past, &usage.unwrap_or_default());
        Ok(())
    }

    /// Returns the moves that took effect.
    pub fn follow(&mut self, plan: Plan) -> Result<Vec<Move>, Refusal> {
        if plan.nodes_version != self.nodes_version {
            return Err(refusal(Reason::Outdated, "the nodes have changed since the plan was made"));
        }
        plan.admitted.into_iter().for_each(|node| self.admit(node));
        plan.lost.into_iter().for_each(|(store, lost)| self.set_lost(store, lost));
        for group in plan.homeless {
            drop(self.remove(Remove { group, usage: None }));
        }
        let mut moves = Vec::new();
        for placed in plan.queues {
            let queue = placed.queue.unwrap_or_default();
            if self.queues.get(&queue.group).is_some_and(|present| present.revision == queue.revision) {
                self.put(queue);
                moves.extend(placed.moves);
            }
        }
        self.revision += 1;
        Ok(moves)
    }

    fn settle(&mut self, Settled { group, version }: Settled) {
        if group == CATALOG && version == self.nodes_version {
            Arc::make_mut(&mut self.membership).earlier_voters.clear();
        } else if let Some(queue) = self.queues.get(&group)
            && queue.intent.as_ref().is_some_and(|intent| intent.version == version)
        {
            self.put(QueueRecord { leaving: Vec::new(), arriving: Vec::new(), ..QueueRecord::clone(queue) });
        }
    }
}

pub fn name(queue: &QueueRecord) -> &str {
    queue.spec.as_ref().map_or("", |spec| &spec.name)
}

/// Whether only one AMQP connection may consume it.
pub fn is_exclusive(queue: &QueueRecord) -> bool {
    queue.origin.as_ref().is_some_and(|origin| origin.connection != 0)
}

/// Whether it lives only as long as the node through which an AMQP client declared it.
pub fn is_temporary(queue: &QueueRecord) -> bool {
    queue.origin.as_ref().is_some_and(|origin| origin.home != 0)
}

/// Those intended, and those on their way out.
pub fn members(queue: &QueueRecord) -> impl Iterator<Item = &Member> {
    queue.intent.iter().flat_map(|intent| intent.voters.iter().chain(&intent.learners)).chain(&queue.leaving)
}

/// The members with which its group starts. The first calls the first election.
pub(crate) fn first_intent(queue: &QueueRecord) -> Intent {
    let leader = queue.founders.first().map_or(0, |first| first.store);
    Intent { version: 1, voters: queue.founders.clone(), learners: Vec::new(), leader }
}

/// Whether its group has yet to report that it has the members intended.
pub fn is_moving(queue: &QueueRecord) -> bool {
    !queue.leaving.is_empty() || !queue.arriving.is_empty()
}

/// Whether it goes with its node, and so never moves.
pub fn is_homebound(queue: &QueueRecord) -> bool {
    is_temporary(queue)
        && (is_exclusive(queue) || queue.spec.as_ref().is_some_and(|it| rules::replicas(it) == 1))
}

impl From<Encoded<CatalogImage>> for Catalog {
    fn from(image: Encoded<CatalogImage>) -> Catalog {
        let image = image.get();
        let mut catalog = Catalog {
            cluster: image.cluster,
            revision: image.revision,
            next_group: image.next_group,
            nodes: image.nodes,
            nodes_version: image.nodes_version,
            tenants: Arc::new(image.tenants.unwrap_or_default()),
            past_usage: Arc::new(image.past_usage),
            wirings: image.wirings.into_iter().collect(),
            membership: Arc::new(image.membership.unwrap_or_default()),
            settings: image.settings.unwrap_or_default(),
            tags: Arc::new(image.tags),
            rules: image.rules.into_iter().map(|(group, versions)| (group, Arc::new(versions))).collect(),
            audit_entries: image.audit_entries,
            moves: image.moves,
            ..Catalog::default()
        };
        image.queues.into_iter().for_each(|queue| catalog.insert(queue));
        catalog
    }
}

impl From<Catalog> for Encoded<CatalogImage> {
    fn from(catalog: Catalog) -> Self {
        Encoded::new(&CatalogImage {
            cluster: catalog.cluster,
            revision: catalog.revision,
            next_group: catalog.next_group,
            nodes: catalog.nodes,
            nodes_version: catalog.nodes_version,
            tenants: Some(Arc::unwrap_or_clone(catalog.tenants)),
            queues: catalog.queues.values().map(|queue| QueueRecord::clone(queue)).collect(),
            past_usage: Arc::unwrap_or_clone(catalog.past_usage),
            wirings: catalog.wirings.iter().map(|(env, wiring)| (env.clone(), wiring.into())).collect(),
            membership: Some(Arc::unwrap_or_clone(catalog.membership)),
            settings: Some(catalog.settings),
            tags: Arc::unwrap_or_clone(catalog.tags),
            rules: catalog.rules.iter().map(|(&group, it)| (group, RuleVersions::clone(it))).collect(),
            audit_entries: catalog.audit_entries,
            moves: catalog.moves,
        })
    }
}
