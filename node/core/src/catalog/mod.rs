//! The replicated record of what exists and where it should run.

mod declare;
mod service;

use std::collections::BTreeMap;
use std::sync::Arc;

use quayside_protocol::internal::{
    CatalogImage, Founding, Intent, Member, NodeRecord, Plan, QueueRecord, Reason, Refusal, Settled,
};
use serde::{Deserialize, Serialize};

pub use self::declare::{DEFAULT_ENV, is_on_one_node};
pub use self::service::CatalogService;
use crate::encoded::Encoded;
use crate::{CATALOG, GroupId, StoreId, refusal};

/// More would slow each change down, and add little.
const VOTERS_MAX: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Encoded<CatalogImage>", into = "Encoded<CatalogImage>")]
pub struct Catalog {
    pub cluster: u64,
    /// Rises with each change. 0 on a node that has not received the catalog yet.
    pub revision: u64,
    next_group: GroupId,
    /// The first ones vote.
    pub nodes: Vec<NodeRecord>,
    nodes_version: u64,
    pub token_hashes: Vec<bytes::Bytes>,
    pub queues: BTreeMap<GroupId, Arc<QueueRecord>>,
    /// By environment and name.
    groups: BTreeMap<(String, String), GroupId>,
}

impl Catalog {
    pub fn founded(founding: &Founding) -> Catalog {
        let mut catalog =
            Catalog { cluster: founding.cluster, revision: 1, next_group: CATALOG + 1, ..Catalog::default() };
        founding.nodes.iter().cloned().for_each(|node| catalog.admit(node));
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

    pub fn node(&self, store: StoreId) -> Option<&NodeRecord> {
        self.nodes.iter().find(|node| node.store == store)
    }

    pub fn node_named(&self, name: &str) -> Option<&NodeRecord> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// The members that the catalog's own group should have. A store's id is its replica's.
    pub fn intent(&self) -> Intent {
        let mut members = self.nodes.iter().map(|node| Member { replica: node.store, store: node.store });
        let voters = members.by_ref().take(VOTERS_MAX).collect();
        Intent { version: self.nodes_version, voters, learners: members.collect() }
    }

    pub(crate) fn possible_leaders(&self, group: GroupId) -> Vec<StoreId> {
        if group == CATALOG {
            return self.nodes.iter().take(VOTERS_MAX).map(|node| node.store).collect();
        }
        let members = self.queues.get(&group).into_iter().flat_map(|queue| members(queue));
        members.map(|member| member.store).collect()
    }

    fn put(&mut self, queue: QueueRecord) {
        self.next_group = self.next_group.max(queue.group + 1);
        self.groups.insert((queue.env.clone(), name(&queue).to_owned()), queue.group);
        self.queues.insert(queue.group, Arc::new(queue));
    }

    /// A node under a known name takes the place of the store that had it.
    fn admit(&mut self, node: NodeRecord) {
        if !self.token_hashes.contains(&node.token_hash) {
            self.token_hashes.push(node.token_hash.clone());
        }
        let is_replaced = |known: &NodeRecord| known.name == node.name || known.store == node.store;
        let place = self.nodes.iter().position(is_replaced).unwrap_or(self.nodes.len());
        self.nodes.retain(|known| !is_replaced(known));
        self.nodes.insert(place, node);
        self.nodes_version += 1;
    }

    pub fn follow(&mut self, plan: Plan) -> Result<(), Refusal> {
        if plan.revision != self.revision {
            return Err(refusal(Reason::Outdated, "the catalog has changed since the plan was made"));
        }
        plan.admitted.into_iter().for_each(|node| self.admit(node));
        plan.queues.into_iter().for_each(|queue| self.put(queue));
        self.revision += 1;
        Ok(())
    }

    fn settle(&mut self, Settled { group, version }: Settled) {
        if let Some(queue) = self.queues.get_mut(&group)
            && queue.intent.as_ref().is_some_and(|intent| intent.version == version)
            && !queue.leaving.is_empty()
        {
            Arc::make_mut(queue).leaving.clear();
            self.revision += 1;
        }
    }
}

pub fn name(queue: &QueueRecord) -> &str {
    queue.spec.as_ref().map_or("", |spec| &spec.name)
}

/// Those intended, and those on their way out.
pub fn members(queue: &QueueRecord) -> impl Iterator<Item = &Member> {
    queue.intent.iter().flat_map(|intent| intent.voters.iter().chain(&intent.learners)).chain(&queue.leaving)
}

impl From<Encoded<CatalogImage>> for Catalog {
    fn from(image: Encoded<CatalogImage>) -> Catalog {
        let CatalogImage { cluster, revision, next_group, nodes, nodes_version, token_hashes, queues } =
            image.get();
        let mut catalog = Catalog {
            cluster,
            revision,
            next_group,
            nodes,
            nodes_version,
            token_hashes,
            ..Catalog::default()
        };
        queues.into_iter().for_each(|queue| catalog.put(queue));
        catalog
    }
}

impl From<Catalog> for Encoded<CatalogImage> {
    fn from(catalog: Catalog) -> Self {
        let Catalog { cluster, revision, next_group, nodes, nodes_version, token_hashes, queues, .. } =
            catalog;
        let queues = queues.into_values().map(Arc::unwrap_or_clone).collect();
        Encoded::new(&CatalogImage {
            cluster,
            revision,
            next_group,
            nodes,
            nodes_version,
            token_hashes,
            queues,
        })
    }
}
