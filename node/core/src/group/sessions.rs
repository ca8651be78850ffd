//! The replicated record of which commands of each node have taken effect.

use std::collections::BTreeMap;

use quayside_protocol::internal::{Applied, Refusal};
use serde::{Deserialize, Serialize};

use crate::StoreId;
use crate::encoded::Encoded;

#[derive(Default, Serialize, Deserialize)]
pub struct Sessions {
    by_store: BTreeMap<StoreId, Session>,
    /// The latest time of any entry, so it never goes back with a leader's clock.
    pub(super) time_ms: u64,
    pub(super) clock_ms: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Session {
    /// The index of the entry that opened it.
    pub id: u64,
    pub boot: u64,
    pub(super) next_sequence: u64,
    /// By sequence number, until the node says that it has them.
    pub(super) refusals: BTreeMap<u64, Encoded<Refusal>>,
    /// Likewise, those that are not 0.
    pub(super) results: BTreeMap<u64, u64>,
    pub(super) last_was_refused: bool,
    /// An ended session has no consumers, but still drops repeats: its node may only have been cut off.
    pub(super) ended_ms: Option<u64>,
}

impl Session {
    pub(super) fn applied(&self) -> Applied {
        let refusals = self.refusals.iter().map(|(&sequence, refusal)| (sequence, refusal.get())).collect();
        Applied {
            session: self.id,
            next_sequence: self.next_sequence,
            refusals,
            results: self.results.clone(),
        }
    }
}

impl Sessions {
    pub fn get(&self, store: StoreId) -> Option<&Session> {
        self.by_store.get(&store)
    }

    pub(super) fn get_mut(&mut self, store: StoreId, id: u64) -> Option<&mut Session> {
        self.by_store.get_mut(&store).filter(|session| session.id == id)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (StoreId, &Session)> {
        self.by_store.iter().map(|(&store, session)| (store, session))
    }

    pub(super) fn open_ones(&self) -> impl Iterator<Item = (StoreId, &Session)> {
        self.all().filter(|(_, session)| session.ended_ms.is_none())
    }

    /// Returns whether there was such a session.
    pub(super) fn forget(&mut self, store: StoreId, id: u64) -> bool {
        self.get_mut(store, id).is_some() && self.by_store.remove(&store).is_some()
    }

    pub(super) fn forget_all(&mut self) -> Vec<StoreId> {
        std::mem::take(&mut self.by_store).into_keys().collect()
    }

    /// Returns whether the session is a new one.
    pub(super) fn open(&mut self, store: StoreId, boot: u64, index: u64) -> bool {
        if let Some(session) = self.by_store.get_mut(&store).filter(|session| session.boot >= boot) {
            session.ended_ms = session.ended_ms.filter(|_| session.boot > boot);
            return false;
        }
        let session = Session { id: index, boot, ..Session::default() };
        self.by_store.insert(store, session);
        true
    }

    /// Returns the nodes whose sessions were forgotten.
    pub(super) fn expire(&mut self, expiry_ms: u64) -> Vec<StoreId> {
        let expired =
            |session: &Session| session.ended_ms.is_some_and(|ended| self.time_ms - ended > expiry_ms);
        self.by_store.extract_if(.., |_, session| expired(session)).map(|(store, _)| store).collect()
    }
}
