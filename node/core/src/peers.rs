//! What one node believes about the others.

use std::collections::BTreeMap;

use quayside_protocol::internal::{Founding, NodeRecord};

use crate::StoreId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Up,
    /// Quiet for long enough to elect leaders elsewhere.
    Silent,
    /// Quiet for long enough to end its sessions and move its work.
    Gone,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub node: NodeRecord,
    pub boot: u64,
    pub founding: Option<Founding>,
    pub presence: Presence,
    pub disk_low: bool,
    /// It has been told to stop, and is handing its work over.
    pub leaving: bool,
    /// It has been up for a while, so it is unlikely to be coming and going.
    pub calm: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peers {
    /// Each node heard from since this one started, and this one. A node is not up if its disk is stalled, or
    /// if it does not hear this one.
    pub heard: BTreeMap<StoreId, Peer>,
    /// This node has listened for so long that those it has not heard from are gone.
    pub listened: bool,
}

impl Peers {
    pub fn presence(&self, store: StoreId) -> Presence {
        match self.heard.get(&store) {
            Some(peer) => peer.presence,
            None if self.listened => Presence::Gone,
            None => Presence::Silent,
        }
    }

    pub fn is_up(&self, store: StoreId) -> bool {
        self.presence(store) == Presence::Up
    }

    pub fn is_leaving(&self, store: StoreId) -> bool {
        self.heard.get(&store).is_some_and(|peer| peer.leaving)
    }

    /// Whether a node is up, and means to stay.
    pub fn is_staying(&self, store: StoreId) -> bool {
        self.is_up(store) && !self.is_leaving(store)
    }

    /// Whether a node is fit for work that need not move at all.
    pub fn is_calm(&self, store: StoreId) -> bool {
        self.is_staying(store) && self.heard[&store].calm
    }

    /// The boot of a node that is up. When this changes, the node has come, gone or restarted.
    pub fn life(&self, store: StoreId) -> Option<u64> {
        self.heard.get(&store).filter(|peer| peer.presence == Presence::Up).map(|peer| peer.boot)
    }

    pub fn up(&self) -> impl Iterator<Item = &Peer> {
        self.heard.values().filter(|peer| peer.presence == Presence::Up)
    }
}
