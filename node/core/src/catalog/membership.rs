//! Which nodes belong to the cluster, and which of them vote on the catalog.

use std::sync::Arc;

use quayside_protocol::internal::{Intent, Member, Membership, NodeRecord, Reason, Refusal};

use super::{Catalog, items, tenants};
use crate::{StoreId, refusal};

/// The label by which replicas and the catalog's voters are spread.
pub const ZONE: &str = "zone";
/// More would slow each change down, and add little.
const VOTERS_MAX: usize = 5;

/// What a node still has.
#[derive(Debug, Default, PartialEq)]
pub struct Remains {
    /// That of the catalog counts while it may be a voter.
    pub replicas: u64,
    pub instances: u64,
    /// The items that no other node may run.
    pub pinned: Vec<String>,
}

impl Remains {
    pub fn is_drained(&self) -> bool {
        self.replicas + self.instances == 0
    }
}

impl Catalog {
    pub fn name_of(&self, store: StoreId) -> &str {
        self.node(store).map_or(if store == 0 { "" } else { "(removed)" }, |node| &node.name)
    }

    pub fn is_draining(&self, store: StoreId) -> bool {
        self.membership.draining.contains(&store)
    }

    /// Those that are not being drained.
    pub fn active_nodes(&self) -> impl Iterator<Item = &NodeRecord> {
        self.nodes.iter().filter(|node| !self.is_draining(node.store))
    }

    /// The members that the catalog's own group should have. A store's id is its replica's.
    pub fn intent(&self) -> Intent {
        let members = self.nodes.iter().map(|node| Member { replica: node.store, store: node.store });
        let (voters, learners) = members.partition(|member| self.membership.voters.contains(&member.store));
        Intent { version: self.nodes_version, voters, learners, leader: 0 }
    }

    pub fn remains(&self, store: StoreId) -> Remains {
        let Membership { voters, earlier_voters, .. } = &*self.membership;
        let may_vote = voters.contains(&store) || earlier_voters.contains(&store);
        let mut remains = Remains { replicas: may_vote.into(), ..Remains::default() };
        for queue in self.queues.values().filter(|queue| !super::is_homebound(queue)) {
            remains.replicas += super::members(queue).filter(|member| member.store == store).count() as u64;
            for role in items::ROLES {
                let here = items::instances(queue, role).iter().filter(|it| it.store == store).count() as u64;
                let pin = items::pin(queue, role);
                let fits = |node: &NodeRecord| node.store != store && items::suits(node, queue, role);
                if pin == self.name_of(store) || (here > 0 && !self.active_nodes().any(fits)) {
                    remains.pinned.push(format!("{} {}", items::noun(role), super::name(queue)));
                } else {
                    remains.instances += here;
                }
            }
        }
        remains
    }

    /// A node under a known name takes the place of the store that had it.
    pub(super) fn admit(&mut self, node: NodeRecord) {
        tenants::add_first_token(self.tenants_mut(), &node);
        let is_replaced = |known: &NodeRecord| known.name == node.name || known.store == node.store;
        let place = self.nodes.iter().position(is_replaced).unwrap_or(self.nodes.len());
        self.nodes.retain(|known| !is_replaced(known));
        self.nodes.insert(place, node);
        self.change_membership(|_| {});
    }

    fn need_another(&self, store: StoreId) -> Result<(), Refusal> {
        if self.node(store).is_none() {
            return Err(refusal(Reason::NotFound, "the node has been removed"));
        }
        if self.active_nodes().all(|node| node.store == store) {
            return Err(refusal(Reason::Invalid, "no other node is left to take its work"));
        }
        Ok(())
    }

    pub(super) fn drain(&mut self, store: StoreId) -> Result<(), Refusal> {
        self.need_another(store)?;
        self.change_membership(|membership| set(&mut membership.draining, store, true));
        Ok(())
    }

    pub(super) fn resume(&mut self, store: StoreId) {
        self.change_membership(|membership| set(&mut membership.draining, store, false));
    }

    pub(super) fn set_lost(&mut self, store: StoreId, lost: bool) {
        self.change_membership(|membership| set(&mut membership.lost, store, lost));
    }

    pub(super) fn remove_node(&mut self, store: StoreId) -> Result<(), Refusal> {
        self.need_another(store)?;
        self.nodes.retain(|node| node.store != store);
        self.change_membership(|membership| set(&mut membership.removed, store, true));
        Ok(())
    }

    pub(super) fn change_membership(&mut self, change: impl FnOnce(&mut Membership)) {
        let mut membership = Membership::clone(&self.membership);
        change(&mut membership);
        membership.draining.retain(|&store| self.node(store).is_some());
        membership.lost.retain(|&store| self.node(store).is_some());
        let voters = choose_voters(&self.nodes, &membership);
        if voters != membership.voters {
            for &voter in membership.voters.iter().chain(&voters) {
                set(&mut membership.earlier_voters, voter, true);
            }
            membership.voters = voters;
        }
        self.membership = Arc::new(membership);
        self.nodes_version += 1;
    }
}

fn set(stores: &mut Vec<StoreId>, store: StoreId, is_among: bool) {
    stores.retain(|&other| other != store);
    stores.extend(is_among.then_some(store));
}

/// Live nodes first, in as many zones as possible, and then those who vote already.
fn choose_voters(nodes: &[NodeRecord], membership: &Membership) -> Vec<StoreId> {
    let mut chosen: Vec<&NodeRecord> = Vec::new();
    while chosen.len() < VOTERS_MAX {
        let free =
            nodes.iter().filter(|node| !membership.draining.contains(&node.store) && !chosen.contains(node));
        let Some(next) = free.min_by_key(|node| {
            let neighbours = chosen.iter().filter(|it| it.labels.get(ZONE) == node.labels.get(ZONE)).count();
            (membership.lost.contains(&node.store), neighbours, !membership.voters.contains(&node.store))
        }) else {
            break;
        };
        chosen.push(next);
    }
    nodes.iter().filter(|node| chosen.contains(node)).map(|node| node.store).collect()
}
