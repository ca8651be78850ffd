//! From a store to the machines of a running node.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use quayside_protocol::internal::{Identity, NodeRecord};
use quayside_storage::keys::{self, GroupRecord};
use quayside_storage::{Engine, Error, Family, Scan, Store, checkpoint};

use crate::envelope::ReadTraits;
use crate::founding::{Joiner, put_identity};
use crate::group::Group;
use crate::liveness::Liveness;
use crate::placement::PLACEMENT_CLIENT;
use crate::replica::Stored;
use crate::supervisor::Supervisor;
use crate::{Address, CATALOG, Limits, Spawn, StoreId};

pub struct Settings {
    pub name: String,
    /// Where peers reach this node.
    pub address: String,
    pub labels: BTreeMap<String, String>,
    pub cores: u32,
    /// Peer addresses: the same list on each founder. Empty for a node on its own.
    pub seeds: Vec<String>,
    /// False where there was a store before this one, which may have belonged to a cluster.
    pub may_found: bool,
    /// Used only if the store is new. Random, and not 0.
    pub new_store: StoreId,
    /// Used only if the store is new.
    pub new_token_hash: Bytes,
    pub read_traits: ReadTraits,
}

pub struct Booted {
    pub store: StoreId,
    pub boot: u64,
    /// All must exist before any runs.
    pub machines: Vec<(Address, Spawn)>,
}

pub fn identity<E: Engine>(store: &Store<E>) -> Result<Option<Identity>, Error> {
    let identity = store.get(keys::identity())?.map(Identity::decode).transpose();
    identity.map_err(|error| Error::Damaged(format!("its identity cannot be read: {error}")))
}

pub fn recover<E: Engine>(store: &Store<E>, settings: Settings, limits: &Limits) -> Result<Booted, Error> {
    let Settings { name, address, labels, cores, seeds, may_found, new_store, new_token_hash, read_traits } =
        settings;
    let new = Identity { store: new_store, token_hash: new_token_hash, ..Identity::default() };
    let mut identity = identity(store)?.unwrap_or(new);
    let (mut machines, mut replicas, mut retired) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for (key, value) in store.scan(&Scan::all(Family::State, GroupRecord::all()))? {
        match GroupRecord::parse(&key) {
            Some((group, GroupRecord::Checkpoint)) => {
                let stored = Stored::load(store, group)?;
                replicas.insert(group, stored.replica());
                let spawn = match group {
                    CATALOG => Spawn::Catalog(Box::new(Group::new(stored, limits)?)),
                    _ => Spawn::Queue(Box::new(Group::new(stored, limits)?)),
                };
                machines.push((Address::Group(group), spawn));
            }
            Some((group, GroupRecord::Retired)) => drop(retired.insert(group, checkpoint::decode(&value)?)),
            _ => {}
        }
    }
    identity.boot += 1;
    // This also makes durable whatever the last boot left in the operating system's cache.
    store.commit(vec![put_identity(&identity)], true)?;

    let founders = match seeds.first() {
        None if may_found => vec![address.clone()],
        Some(first) if may_found && *first == address => seeds.clone(),
        _ => Vec::new(),
    };
    let Identity { store, boot, .. } = identity;
    let node = NodeRecord { store, name, address, token_hash: identity.token_hash.clone(), labels, cores };
    let liveness = Liveness::new(node, boot, identity.founding.clone(), seeds);
    let joiner = identity.founding.is_none().then_some(Joiner { identity, founders });
    machines.extend([
        (
            Address::Supervisor,
            Spawn::Supervisor(Box::new(Supervisor::new(joiner, replicas, retired, read_traits))),
        ),
        (Address::Router, Spawn::Router(Box::default())),
        (Address::Client(PLACEMENT_CLIENT), Spawn::Placement(Box::default())),
        (Address::Liveness, Spawn::Liveness(Box::new(liveness))),
    ]);
    Ok(Booted { store, boot, machines })
}
