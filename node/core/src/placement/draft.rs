//! A plan in the making, and what each node has under it.

use std::collections::BTreeMap;

use quayside_protocol::internal::{Assignment, Gauge, Member, NodeRecord, Placed, QueueRecord, Role};
use quayside_protocol::v1::{ClusterSettings, Move};

use super::Survey;
use crate::catalog::{self, Catalog, ZONE, items};
use crate::peers::Peers;
use crate::{GroupId, StoreId};

/// Per mille. An instance that is less busy than this counts by its number, and not by its usage.
const IDLE_BELOW: u32 = 5;

pub(super) struct Site<'a> {
    pub node: &'a NodeRecord,
    /// Equal for the nodes of one zone.
    pub zone: usize,
    pub is_draining: bool,
    pub is_lost: bool,
    /// It can take work that must move, and work that need not.
    pub is_open: bool,
    pub is_calm: bool,
    pub has_disk_room: bool,
    pub replicas: usize,
    pub leaders: usize,
    /// Replicas on their way to it or from it.
    pub moving: usize,
    pub instances: usize,
    /// Of its instances together, in thousandths of a core.
    pub usage: u64,
}

impl Site<'_> {
    pub fn cores(&self) -> u64 {
        self.node.cores.max(1).into()
    }
}

pub(super) struct Draft<'a> {
    pub catalog: &'a Catalog,
    pub peers: &'a Peers,
    pub survey: &'a Survey,
    pub settings: ClusterSettings,
    pub sites: BTreeMap<StoreId, Site<'a>>,
    pub has_zones: bool,
    /// A replica should move, and its nodes have no room for another move.
    pub has_waiting: bool,
    pub edits: usize,
    changed: BTreeMap<GroupId, (QueueRecord, Vec<Move>)>,
}

pub(super) fn voters(queue: &QueueRecord) -> &[Member] {
    queue.intent.as_ref().map_or(&[], |intent| &intent.voters)
}

pub(super) fn leader(queue: &QueueRecord) -> StoreId {
    queue.intent.as_ref().map_or(0, |intent| intent.leader)
}

impl<'a> Draft<'a> {
    pub fn new(catalog: &'a Catalog, peers: &'a Peers, survey: &'a Survey) -> Draft<'a> {
        let mut zones = BTreeMap::new();
        let sites = catalog.nodes.iter().map(|node| {
            let (store, zone_count) = (node.store, zones.len());
            let is_draining = catalog.is_draining(store);
            let site = Site {
                node,
                zone: *zones.entry(node.labels.get(ZONE)).or_insert(zone_count),
                is_draining,
                is_lost: catalog.membership.lost.contains(&store),
                is_open: !is_draining && peers.is_staying(store),
                is_calm: !is_draining && peers.is_calm(store),
                has_disk_room: peers.heard.get(&store).is_none_or(|peer| !peer.disk_low),
                replicas: 0,
                leaders: 0,
                moving: 0,
                instances: 0,
                usage: 0,
            };
            (store, site)
        });
        let (sites, settings, has_zones) = (sites.collect(), catalog.settings(), zones.len() > 1);
        let mut draft = Draft {
            catalog,
            peers,
            survey,
            settings,
            sites,
            has_zones,
            has_waiting: false,
            edits: 0,
            changed: BTreeMap::new(),
        };
        catalog.queues.values().for_each(|queue| draft.tally(queue, true));
        draft
    }

    pub fn queue(&self, group: GroupId) -> &QueueRecord {
        self.changed.get(&group).map_or_else(|| &*self.catalog.queues[&group], |(queue, _)| queue)
    }

    /// The only way to change a queue, so that the nodes' counts stay true.
    pub fn edit(&mut self, group: GroupId, edit: impl FnOnce(&mut QueueRecord)) {
        let unchanged = || (QueueRecord::clone(&self.catalog.queues[&group]), Vec::new());
        let (mut queue, moves) = self.changed.remove(&group).unwrap_or_else(unchanged);
        self.edits += 1;
        self.tally(&queue, false);
        edit(&mut queue);
        self.tally(&queue, true);
        self.changed.insert(group, (queue, moves));
    }

    /// Follows an edit. A store of 0 is none.
    pub fn record(
        &mut self,
        group: GroupId,
        what: impl Into<String>,
        [from, to]: [StoreId; 2],
        reason: &str,
    ) {
        let (queue, moves) = self.changed.get_mut(&group).expect("it has been edited");
        moves.push(Move {
            time_ms: 0,
            env: queue.env.clone(),
            name: catalog::name(queue).into(),
            what: what.into(),
            from: self.catalog.name_of(from).into(),
            to: self.catalog.name_of(to).into(),
            reason: reason.into(),
        });
    }

    pub fn finish(self) -> Vec<Placed> {
        let placed = self.changed.into_values().filter_map(|(mut queue, moves)| {
            let old = &self.catalog.queues[&queue.group];
            if queue.intent != old.intent.clone().or_else(|| Some(catalog::first_intent(&queue))) {
                queue.intent.get_or_insert_default().version += 1;
            }
            (queue != **old).then_some(Placed { queue: Some(queue), moves })
        });
        placed.collect()
    }

    pub fn name(&self, store: StoreId) -> &'a str {
        self.catalog.name_of(store)
    }

    /// Whether the members that a group has for sure can commit, and those on their way to it can catch up.
    pub fn can_change(&self, queue: &QueueRecord) -> bool {
        let settled = catalog::members(queue).filter(|member| !queue.arriving.contains(&member.store));
        let balance: i32 = settled.map(|member| if self.peers.is_up(member.store) { 1 } else { -1 }).sum();
        let can_arrive =
            |voter: &Member| !queue.arriving.contains(&voter.store) || self.peers.is_up(voter.store);
        balance > 0 && voters(queue).iter().all(can_arrive)
    }

    /// One that has covered a whole window of this very instance, with as many beside it as it has now.
    pub fn steady_gauge(&self, queue: &QueueRecord, role: Role, number: usize) -> Option<&'a Gauge> {
        let (item, gauge) =
            (items::item(queue, role)?, self.survey.gauges.get(&(queue.group, role, number as u32))?);
        (gauge.steady && gauge.era == item.era && gauge.epoch == item.instances.get(number)?.epoch)
            .then_some(gauge)
    }

    /// Per mille, and 0 for one that is idle.
    pub fn weight(&self, queue: &QueueRecord, role: Role, number: usize, assignment: &Assignment) -> u32 {
        let gauge = self.survey.gauges.get(&(queue.group, role, number as u32));
        let gauge = gauge.filter(|it| it.epoch == assignment.epoch && (it.steady || assignment.weight == 0));
        let weight = gauge.map_or(assignment.weight, |gauge| {
            // Parsers take turns at one queue, so their differences are noise, and would move them to and fro.
            let sharing = if role == Role::Parser { 0..=u32::MAX } else { gauge.number..=gauge.number };
            let all = self
                .survey
                .gauges
                .range((gauge.group, role, *sharing.start())..=(gauge.group, role, *sharing.end()));
            let alike = all.map(|(_, it)| it).filter(|it| (it.era, it.steady) == (gauge.era, gauge.steady));
            alike.clone().map(|it| it.busy).sum::<u32>() / alike.count() as u32
        });
        if weight < IDLE_BELOW { 0 } else { weight }
    }

    fn tally(&mut self, queue: &QueueRecord, is_added: bool) {
        let count =
            |sites: &mut BTreeMap<_, Site<'a>>, store, of: for<'b> fn(&'b mut Site<'a>) -> &'b mut usize| {
                if let Some(count) = sites.get_mut(&store).map(of) {
                    *count = if is_added { *count + 1 } else { *count - 1 };
                }
            };
        // Temporary queues come and go, and lasting ones should not move for them.
        if !catalog::is_temporary(queue) {
            voters(queue)
                .iter()
                .for_each(|voter| count(&mut self.sites, voter.store, |site| &mut site.replicas));
            count(&mut self.sites, leader(queue), |site| &mut site.leaders);
        }
        // A move that cannot go on must not keep others waiting.
        if catalog::is_moving(queue) && self.can_change(queue) {
            for store in queue.leaving.iter().map(|member| member.store).chain(queue.arriving.iter().copied())
            {
                count(&mut self.sites, store, |site| &mut site.moving);
            }
        }
        for role in items::ROLES {
            for (number, assignment) in items::instances(queue, role).iter().enumerate() {
                count(&mut self.sites, assignment.store, |site| &mut site.instances);
                let weight = u64::from(self.weight(queue, role, number, assignment));
                if let Some(site) = self.sites.get_mut(&assignment.store) {
                    site.usage = if is_added { site.usage + weight } else { site.usage - weight };
                }
            }
        }
    }
}
