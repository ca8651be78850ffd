//! Any checkpoint plus the log after it equals a replay of the whole log, and so does each replica at the end,
//! with its rows.

use std::collections::BTreeMap;

use quayside_core::catalog::CatalogService;
use quayside_core::disk::DiskJob;
use quayside_core::group::{Group, Service};
use quayside_core::queue::QueueService;
use quayside_core::replica::Stored;
use quayside_core::{CATALOG, Context, Effect, GroupId, Limits};
use quayside_storage::keys::{GroupKeys, Table};
use quayside_storage::{Engine, MemoryEngine, Store};

use super::agreement::{Canon, FIRST_INDEX, hash};
use super::{image_of, replica_of};
use crate::Checked;
use crate::cluster::{Cluster, SimEngine};
use crate::history::require;
use crate::paths::{Path, Paths};

const NAME: &str = "checkpoint plus log equals replay";
/// Entries replayed on top of each checkpoint.
const ENTRIES_AFTER: u64 = 24;

const BACKUP: &str = "a backup holds one moment";
/// Index pages are deleted at each replica's own checkpoints.
const TABLES: [Table; 8] = {
    use Table::*;
    [Failures, Runs, Audit, Moves, ConnectorLog, ParserLog, FineSamples, CoarseSamples]
};

/// A backup: how it starts, the entries after its image, and the store that it was restored into.
type Backup = (Stored, Vec<bytes::Bytes>, SimEngine);

#[derive(Default)]
pub struct Replay {
    backups: BTreeMap<GroupId, Vec<Backup>>,
    /// Each group's first state, and then some of its checkpoints.
    kept: BTreeMap<GroupId, Vec<Stored>>,
    offered: u64,
}

struct Replayer<S> {
    group: Group<S>,
    cx: Context,
}

impl<S: Service> Replayer<S> {
    fn new(stored: Stored, limits: &Limits) -> Replayer<S> {
        let group = Group::new(stored, limits).expect("a checkpoint can be read");
        Replayer { group, cx: Context::new(0, 0, *limits, 0) }
    }

    /// Returns the hash of the state after entry `index`.
    fn replay_to(&mut self, index: u64, canon: &Canon) -> u64 {
        for next in self.group.replica().applied() + 1..=index {
            let (_, entry) = &canon.entries[(next - FIRST_INDEX) as usize];
            self.group.replay(entry.clone(), &mut self.cx).expect("a stored entry can be read");
        }
        hash(&self.group.image())
    }

    fn rows(&self) -> MemoryEngine {
        let rows = MemoryEngine::default();
        self.write_rows(&rows);
        rows
    }

    fn write_rows(&self, rows: &impl Engine) {
        for effect in &self.cx.effects {
            if let Effect::Disk(DiskJob::Write { ops, .. }) = effect {
                rows.write(ops, false).expect("memory takes any write");
            }
        }
    }
}

impl Replay {
    /// Ever fewer, so that a long run keeps few.
    pub fn wants_one(&mut self) -> bool {
        self.offered += 1;
        self.offered.isqrt().pow(2) == self.offered
    }

    pub fn keep(&mut self, group: GroupId, engine: &SimEngine) {
        // The same write may have retired the replica.
        let stored = engine.peek(|engine| Stored::load(&Store::open(engine.clone())?, group));
        self.kept.entry(group).or_default().extend(stored.ok().filter(|stored| stored.image().index > 0));
    }

    pub fn keep_backup(&mut self, group: GroupId, copy: SimEngine, paths: &mut Paths) -> Checked {
        let stored = Store::open(copy.clone()).and_then(|store| Stored::load(&store, group));
        require!(BACKUP, stored.is_ok(), "that of group {group} cannot be opened: {:?}", stored.err());
        let keys = GroupKeys { group, generation: 0 };
        let later = copy.scan(
            &keys.scan_entries(stored.as_ref().map_or(0, |it| it.image().index) + 1..u64::MAX, usize::MAX),
        );
        let later: Vec<_> = later.expect("the disk is sound").into_iter().map(|(_, entry)| entry).collect();
        paths.reach_if(Path::BackupOutrunByLog, !later.is_empty());
        self.backups.entry(group).or_default().extend(stored.map(|stored| (stored, later, copy)));
        Ok(())
    }

    pub fn first(&self, group: GroupId) -> Option<&Stored> {
        self.kept.get(&group)?.first()
    }

    pub fn forget_after(&mut self, group: GroupId, index: u64) {
        self.kept.entry(group).or_default().retain(|stored| stored.image().index <= index);
    }

    pub fn check(self, canons: &BTreeMap<GroupId, Canon>, cluster: &Cluster) -> Checked {
        for (&group, backups) in &self.backups {
            let check =
                if group == CATALOG { check_backup::<CatalogService> } else { check_backup::<QueueService> };
            let first = self.first(group).expect("the first state was kept");
            backups.iter().try_for_each(|backup| check(first, backup, &canons[&group], &cluster.limits))?;
        }
        self.kept.into_iter().try_for_each(|(group, kept)| match group {
            CATALOG => check_group::<CatalogService>(group, kept, &canons[&group], cluster),
            _ => check_group::<QueueService>(group, kept, &canons[&group], cluster),
        })
    }
}

fn check_group<S: Service>(group: GroupId, kept: Vec<Stored>, canon: &Canon, cluster: &Cluster) -> Checked {
    let mut kept = kept.into_iter();
    let first = kept.next().filter(|first| first.image().index < FIRST_INDEX);
    let mut whole = Replayer::<S>::new(first.expect("the first state was kept"), &cluster.limits);
    let mut states: Vec<_> =
        canon.states.iter().map(|(&index, &state)| (index, state, "a replica")).collect();
    for stored in kept {
        let index = canon.last().min(stored.image().index + ENTRIES_AFTER);
        states.push((stored.image().index, hash(stored.image()), "a checkpoint"));
        let state = Replayer::<S>::new(stored, &cluster.limits).replay_to(index, canon);
        states.push((index, state, "a checkpoint plus its log"));
    }
    let replicas = || cluster.nodes.iter().filter_map(|node| Some((node, &node.group(group)?.spawn)));
    let images = replicas().filter_map(|(_, spawn)| image_of(spawn));
    states.extend(images.map(|image| (image.index, hash(&image), "a replica at rest")));
    states.sort_unstable();
    for (index, state, what) in states {
        require!(
            NAME,
            whole.replay_to(index, canon) == state,
            "{what} of group {group} differs at entry {index}"
        );
    }
    let (rows, keys) = (whole.rows(), whole.group.replica().keys());
    for (node, replica) in replicas().filter_map(|(node, spawn)| Some((node, replica_of(spawn)?))) {
        for table in TABLES {
            let same = values(&node.engine, replica.keys(), table) == values(&rows, keys, table);
            require!(NAME, same, "{} has other {table:?} rows of group {group}", node.name);
        }
    }
    Ok(())
}

/// With its own entries applied, a backup has the state and the rows of one point in the group's history.
fn check_backup<S: Service>(
    first: &Stored,
    (stored, later, copy): &Backup,
    canon: &Canon,
    limits: &Limits,
) -> Checked {
    let (mut whole, mut restored) =
        (Replayer::<S>::new(first.clone(), limits), Replayer::<S>::new(stored.clone(), limits));
    later
        .iter()
        .for_each(|entry| restored.group.replay(entry.clone(), &mut restored.cx).expect("it was loaded"));
    restored.write_rows(copy);
    let (image, keys) = (restored.group.image(), restored.group.replica().keys());
    require!(
        BACKUP,
        whole.replay_to(image.index, canon) == hash(&image),
        "that of group {} has another state",
        keys.group
    );
    let rows = whole.rows();
    let differing = TABLES.into_iter().find(|&table| values(copy, keys, table) != values(&rows, keys, table));
    require!(BACKUP, differing.is_none(), "that of group {} has other rows: {differing:?}", keys.group);
    Ok(())
}

fn values(engine: &impl Engine, keys: GroupKeys, table: Table) -> Vec<bytes::Bytes> {
    let rows =
        engine.scan(&keys.scan_rows(table, 0..u64::MAX, usize::MAX)).expect("all disks are sound at rest");
    rows.into_iter().map(|(_, value)| value).collect()
}
