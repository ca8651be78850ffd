//! How a new store comes to belong to a cluster.
//!
//! It adopts the cluster of any peer that has one. Only the first seed may found a cluster, and only after
//! each seed has said that it has none. So a node that lost its disk never starts a second one.

use prost::Message;
use quayside_protocol::internal::{Founding, Identity};
use quayside_storage::{Family, Op, keys};

use crate::peers::Peers;

pub(crate) struct Joiner {
    pub identity: Identity,
    /// The addresses of the founders, this node's first. Empty if this node may not found.
    pub founders: Vec<String>,
}

pub(crate) fn put_identity(identity: &Identity) -> Op {
    Op::Put(Family::State, keys::identity(), identity.encode_to_vec().into())
}

impl Joiner {
    pub fn founding(&self, peers: &Peers) -> Option<Founding> {
        if let Some(founding) = peers.heard.values().find_map(|peer| peer.founding.clone()) {
            return Some(founding);
        }
        let node_at = |address: &String| {
            peers.up().find(|peer| peer.node.address == *address).map(|peer| peer.node.clone())
        };
        let nodes: Vec<_> = self.founders.iter().map(node_at).collect::<Option<_>>()?;
        // The same stores make the same cluster, should a crash lose this founding after others heard of it.
        let cluster = nodes.iter().fold(0, |cluster: u64, node| cluster.rotate_left(7) ^ node.store);
        (!nodes.is_empty()).then_some(Founding { cluster, nodes })
    }

    pub fn put_identity(self, founding: Founding) -> Op {
        put_identity(&Identity { founding: Some(founding), ..self.identity })
    }
}
