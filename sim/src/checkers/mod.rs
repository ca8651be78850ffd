//! The checkers that look inside the nodes. Those that judge what clients saw are in [`crate::history`].

mod agreement;
pub mod bounded;
mod leaders;
mod placement;
pub mod progress;
mod replay;
pub mod steadiness;
pub mod trail;
pub mod usage;
mod votes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quayside_core::catalog::{self, Catalog};
use quayside_core::group::{Group, Service};
use quayside_core::replica::{Image, Replica, Roster};
use quayside_core::{CATALOG, Context, GroupId, Spawn, StoreId};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::internal::{Frame, ToGroup, ToRouter, command, frame, to_group, to_router};
use quayside_storage::Op;
use quayside_storage::keys::GroupRecord;
use raft::eraftpb::MessageType;

use self::agreement::Canon;
use crate::Checked;
use crate::cluster::{Cluster, SimEngine};
use crate::history::Violation;
use crate::paths::{Path, Paths};

/// What one replica was like after its last run.
#[derive(Default)]
pub struct Seen {
    pub serving: bool,
    led_term: u64,
    applied: u64,
    generation: Option<u32>,
}

/// Is shown all that the nodes do, and hands each checker its part.
#[derive(Default)]
pub struct Watch {
    /// The newest that any node has.
    pub catalog: Arc<Catalog>,
    /// By queue: the size of its largest message.
    pub body_bytes: BTreeMap<String, usize>,
    /// The transient queues whose lone replica has lost the end of its log.
    pub forgetful: BTreeSet<GroupId>,
    /// The name of each queue that was tied to a node.
    pub temporary: BTreeMap<GroupId, String>,
    canons: BTreeMap<GroupId, Canon>,
    /// At most this many went with those ends.
    forgotten_messages: u64,
    transient: BTreeSet<GroupId>,
    changes: placement::Changes,
    leaders: leaders::Leaders,
    votes: votes::Votes,
    replay: replay::Replay,
}

pub fn replica_of(spawn: &Spawn) -> Option<&Replica> {
    match spawn {
        Spawn::Catalog(group) => Some(group.replica()),
        Spawn::Queue(group) => Some(group.replica()),
        _ => None,
    }
}

fn image_of(spawn: &Spawn) -> Option<Image> {
    match spawn {
        Spawn::Catalog(group) => Some(group.image()),
        Spawn::Queue(group) => Some(group.image()),
        _ => None,
    }
}

impl Watch {
    /// The members after the last committed entry.
    pub fn roster(&self, group: GroupId) -> Option<&Roster> {
        self.canons.get(&group).map(|canon| &canon.roster)
    }

    pub fn committed(&self, group: GroupId) -> u64 {
        self.canons.get(&group).map_or(0, Canon::last)
    }

    pub fn shown(&mut self, catalog: Arc<Catalog>, now_us: u64, paths: &mut Paths) -> Checked {
        if catalog.revision > self.catalog.revision {
            self.changes.check(&self.catalog, &catalog, now_us, paths)?;
            let transient =
                catalog.queues.values().filter(|it| it.spec.as_ref().is_some_and(|it| it.transient));
            self.transient.extend(transient.map(|queue| queue.group));
            let temporary = catalog.queues.values().filter(|queue| catalog::is_temporary(queue));
            self.temporary.extend(temporary.map(|queue| (queue.group, catalog::name(queue).to_owned())));
            self.catalog = catalog;
        }
        Ok(())
    }

    pub fn deleted(&self) -> impl Iterator<Item = GroupId> {
        self.canons.keys().copied().filter(|&group| self.catalog.is_deleted(group))
    }

    pub fn was_homeless(&self, group: GroupId) -> bool {
        let names_it = |command: command::Kind| {
            let command::Kind::Catalog(command) = command else { return false };
            matches!(command.change, Some(Change::Plan(plan)) if plan.homeless.contains(&group))
        };
        self.temporary.contains_key(&group)
            && agreement::commands(self.canons[&CATALOG].entries.iter().cloned()).any(names_it)
    }

    pub fn started(&mut self, spawn: &Spawn, paths: &mut Paths) -> Checked {
        let Some(replica) = replica_of(spawn) else { return Ok(()) };
        let (group, last) = (replica.keys().group, replica.last_index());
        if self.transient.contains(&group)
            && let Some(canon) = self.canons.get_mut(&group)
            && canon.roster.voters.keys().eq([&replica.id()])
            && last < canon.last()
        {
            self.forgotten_messages += canon.forget_after(last);
            self.replay.forget_after(group, last);
            self.forgetful.insert(group);
            paths.reach(Path::TransientForgot);
        }
        self.votes.check_start(replica)
    }

    /// Called before the machine's effects are carried out. Returns a hash of its state, or 0.
    pub fn flushed(
        &mut self,
        spawn: &Spawn,
        seen: &mut Seen,
        engine: &SimEngine,
        cx: &Context,
        paths: &mut Paths,
    ) -> Result<u64, Violation> {
        match spawn {
            Spawn::Catalog(group) => self.group_flushed(group, seen, engine, cx, paths),
            Spawn::Queue(group) => self.group_flushed(group, seen, engine, cx, paths),
            _ => Ok(0),
        }
    }

    fn group_flushed<S: Service>(
        &mut self,
        group: &Group<S>,
        seen: &mut Seen,
        engine: &SimEngine,
        cx: &Context,
        paths: &mut Paths,
    ) -> Result<u64, Violation> {
        let (replica, keys) = (group.replica(), group.replica().keys());
        seen.serving = replica.is_serving();
        if replica.is_leader() && std::mem::replace(&mut seen.led_term, replica.term()) != replica.term() {
            self.leaders.check(replica, paths)?;
        }
        let before = seen.generation.replace(keys.generation);
        paths.reach_if(Path::TransferInstalled, before.is_some_and(|before| before != keys.generation));
        if std::mem::replace(&mut seen.applied, replica.applied()) == replica.applied() {
            return Ok(0);
        }
        bounded::check_cache(replica, &cx.limits)?;
        let canon = self.canons.entry(keys.group).or_default();
        if canon.entries.is_empty() && replica.applied() > 1 {
            self.replay.keep(keys.group, engine);
        }
        canon.check(group, engine, paths)
    }

    pub fn sent(&mut self, frame: &Frame, paths: &mut Paths) -> Checked {
        if let Some(frame::Body::ToRouter(ToRouter { body: Some(to_router::Body::Answer(it)), .. })) =
            &frame.body
        {
            paths.reach_if(
                Path::TransferOfRows,
                it.chunk.as_ref().is_some_and(|chunk| !chunk.rows.is_empty()),
            );
        }
        if let Some(frame::Body::ToRouter(ToRouter { body: Some(to_router::Body::Deliver(it)), .. })) =
            &frame.body
        {
            let from = it.from.unwrap_or_default();
            paths.reach_if(Path::TimedOutBetweenPieces, from.part > 0 && it.parcels[0].number != from.number);
        }
        let Some(frame::Body::ToGroup(ToGroup { body: Some(body) })) = &frame.body else { return Ok(()) };
        match body {
            to_group::Body::Raft(message) => {
                let is = |kind: MessageType| message.r#type == kind as i32;
                paths.reach_if(Path::Voted, is(MessageType::MsgRequestVoteResponse) && !message.reject);
                paths.reach_if(Path::LeaderHandedOver, is(MessageType::MsgTimeoutNow));
                paths.reach_if(Path::AppendRejected, is(MessageType::MsgAppendResponse) && message.reject);
                return self.votes.check_message(frame.group, message);
            }
            to_group::Body::Sleep(_) => paths.reach(Path::GroupSlept),
            to_group::Body::TransferChunk(chunk) => {
                paths.reach_if(Path::TransferOfRows, !chunk.rows.is_empty());
                paths.reach_if(Path::TransferOfEntries, !chunk.entries.is_empty());
            }
            _ => {}
        }
        Ok(())
    }

    /// The groups whose checkpoints in this write are to be replayed later.
    pub fn checkpoints_in(&mut self, ops: &[Op]) -> Vec<GroupId> {
        let groups = ops.iter().filter_map(|op| match op {
            Op::Put(_, key, _) => {
                GroupRecord::parse(key).filter(|(_, record)| *record == GroupRecord::Checkpoint)
            }
            _ => None,
        });
        let logged = |group: &GroupId| self.canons.get(group).is_some_and(|canon| !canon.entries.is_empty());
        groups.map(|(group, _)| group).filter(logged).filter(|_| self.replay.wants_one()).collect()
    }

    pub fn backed_up(&mut self, group: GroupId, copy: SimEngine, paths: &mut Paths) -> Checked {
        self.replay.keep_backup(group, copy, paths)
    }

    pub fn checkpointed(&mut self, group: GroupId, engine: &SimEngine) {
        self.replay.keep(group, engine);
    }
}

/// Once all nodes are healed and all groups asleep.
pub fn check_at_rest(cluster: &mut Cluster) -> Checked {
    usage::check_deleted(cluster)?;
    let (canons, replay) =
        (std::mem::take(&mut cluster.watch.canons), std::mem::take(&mut cluster.watch.replay));
    replay.check(&canons, cluster)?;
    bounded::check_at_rest(cluster, &canons)
}

pub fn describe_replicas(cluster: &Cluster) -> Vec<String> {
    let names = |members: &BTreeMap<u64, StoreId>| {
        let name = |store| cluster.node_of(store).map_or("lost", |node| &node.name);
        members.values().map(|&store| name(store)).collect::<Vec<_>>().join(" ")
    };
    let mut lines = Vec::new();
    for group in [CATALOG].iter().chain(cluster.watch.catalog.queues.keys()) {
        for node in &cluster.nodes {
            let Some(replica) = node.group(*group).and_then(|slot| replica_of(&slot.spawn)) else { continue };
            let roster = replica.roster();
            lines.push(format!(
                "group {group} on {}: {}, {}, term {}, applied {} of {}, intent {}, voters [{}], learners [{}]",
                node.name,
                if replica.is_leader() { "leads" } else { "follows" },
                if replica.is_asleep() { "asleep" } else { "awake" },
                replica.term(),
                replica.applied(),
                replica.last_index(),
                roster.intent_version(),
                names(&roster.voters),
                names(&roster.learners),
            ));
        }
    }
    lines
}
