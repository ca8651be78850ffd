//! Work on a store whose node is not running: a restore, and recovery from the loss of the catalog's majority.

use std::collections::BTreeMap;

use quayside_protocol::internal::{Founding, Identity, Intent, NodeRecord, TransferChunk};
use quayside_storage::keys::{GroupKeys, GroupRecord};
use quayside_storage::{Engine, Error, Family, Op, Store, checkpoint};

use crate::catalog::{Catalog, CatalogService};
use crate::disk::DiskJob;
use crate::founding::put_identity;
use crate::group::{Group, Service};
use crate::queue::QueueService;
use crate::replica::Stored;
use crate::{CATALOG, Context, Effect, GroupId, Limits, StoreId};

/// A replica with all of its log applied, and the writes that this has made.
struct Replayed<S> {
    group: Group<S>,
    cx: Context,
}

impl<S: Service> Replayed<S> {
    fn load<E: Engine>(store: &Store<E>, group: GroupId, limits: &Limits) -> Result<Replayed<S>, Error> {
        let (mut group, mut cx) =
            (Group::new(Stored::load(store, group)?, limits)?, Context::new(0, 0, *limits, 0));
        group.apply_whole_log(&mut cx);
        Ok(Replayed { group, cx })
    }

    fn secede(mut self, intent: &Intent) -> Vec<Op> {
        self.group.secede(intent, &mut self.cx);
        let writes = self.cx.effects.into_iter().filter_map(|effect| match effect {
            Effect::Disk(DiskJob::Write { ops, .. }) => Some(ops),
            _ => None,
        });
        writes.flatten().collect()
    }
}

/// Fills an empty store from a backup's chunks. The store has no identity, and so is no node's, until it is whole.
pub struct Restore<'a, E> {
    store: &'a Store<E>,
    /// As far as they have come.
    images: BTreeMap<GroupId, Vec<u8>>,
    whole: Vec<GroupId>,
}

impl<'a, E: Engine> Restore<'a, E> {
    pub fn new(store: &'a Store<E>) -> Restore<'a, E> {
        Restore { store, images: BTreeMap::new(), whole: Vec::new() }
    }

    /// A group starts over if its leader changed during the backup.
    pub fn add(&mut self, group: GroupId, chunk: TransferChunk) -> Result<(), Error> {
        let (keys, mut ops) = (GroupKeys { group, generation: 0 }, Vec::new());
        if chunk.number == 0 && self.images.insert(group, Vec::new()).is_some() {
            self.store.commit(keys.delete_all().into(), false)?;
        }
        self.images.entry(group).or_default().extend_from_slice(&chunk.image);
        for (family, rows) in [(Family::State, chunk.rows), (Family::Log, chunk.entries)] {
            ops.extend(
                rows.into_iter().filter_map(|row| Some(Op::Put(family, keys.adopt(&row.key)?, row.value))),
            );
        }
        if let Some(image) = chunk.last.then(|| self.images.remove(&group)).flatten() {
            ops.extend(Stored::new(group, chunk.from, checkpoint::decode(&image)?).create());
            self.whole.push(group);
        }
        self.store.commit(ops, false)
    }

    /// Makes the store the only node of a new cluster, and returns that cluster's catalog.
    pub fn finish(self, node: NodeRecord, cluster: u64, limits: &Limits) -> Result<Catalog, Error> {
        // Those of queues that were deleted while they were being copied.
        let strays = self.images.keys().flat_map(|&group| GroupKeys { group, generation: 0 }.delete_all());
        self.store.commit(strays.collect(), false)?;
        let mut replayed = Replayed::<CatalogService>::load(self.store, CATALOG, limits)?;
        let intent = replayed.group.service_mut().catalog_mut().restore(node.clone(), cluster, &self.whole);
        let catalog = replayed.group.service().state().clone();
        for &group in self.whole.iter().filter(|&&group| group != CATALOG) {
            let ops = match catalog.queues.get(&group).and_then(|queue| queue.intent.as_ref()) {
                Some(intent) => Replayed::<QueueService>::load(self.store, group, limits)?.secede(intent),
                None => {
                    let records = [GroupRecord::Checkpoint, GroupRecord::Vote]
                        .map(|it| Op::Delete(Family::State, it.key(group)));
                    [records, GroupKeys { group, generation: 0 }.delete_all()].concat()
                }
            };
            self.store.commit(ops, false)?;
        }
        let (store, token_hash) = (node.store, node.token_hash.clone());
        let identity =
            Identity { store, boot: 0, token_hash, founding: Some(Founding { cluster, nodes: vec![node] }) };
        self.store.commit([replayed.secede(&intent), vec![put_identity(&identity)]].concat(), true)?;
        Ok(catalog)
    }
}

/// A stopped node's copy of the catalog, with all that its log holds.
pub struct Survivor<'a, E> {
    store: &'a Store<E>,
    replayed: Replayed<CatalogService>,
}

impl<'a, E: Engine> Survivor<'a, E> {
    pub fn load(store: &'a Store<E>, limits: &Limits) -> Result<Survivor<'a, E>, Error> {
        Ok(Survivor { store, replayed: Replayed::load(store, CATALOG, limits)? })
    }

    pub fn catalog(&self) -> &Catalog {
        self.replayed.group.service().state()
    }

    /// Of the catalog's group, as far as this node knows.
    pub fn voters(&self) -> Vec<StoreId> {
        self.replayed.group.replica().roster().voters.values().copied().collect()
    }

    /// Removes the lost nodes, and makes this one the catalog's only voter until the others have caught up with it.
    pub fn outlive(mut self, lost: &[StoreId]) -> Result<(), Error> {
        let me = self.replayed.group.replica().id();
        let catalog = self.replayed.group.service_mut().catalog_mut();
        let intent = catalog.outlive(lost, me).map_err(|refusal| Error::Io(refusal.message))?;
        self.store.commit(self.replayed.secede(&intent), true)
    }
}
