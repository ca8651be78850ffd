//! Decides who is in the cluster, where replicas, leaders and instances are, and how many instances an item has.
//!
//! [`plan`] is a pure function of the catalog, the peers and the [`Survey`]. Its result goes through the catalog's log,
//! so a new leader finds each move that is under way there, and has nothing to resume.
//!
//! | File | Job |
//! |---|---|
//! | `draft` | the plan so far, and what each node has under it |
//! | `nodes` | admits nodes, and declares them lost |
//! | `replicas` | replaces, adds and evens out replicas, a few at a time |
//! | `leaders` | chooses and evens out the preferred leaders |
//! | `instances` | gives each instance a node that may run it |
//! | `scaling` | adds and removes instances by usage |
//! | `balance` | moves instances from busy nodes to idle ones |

mod balance;
mod draft;
mod instances;
mod leaders;
mod nodes;
mod replicas;
mod scaling;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quayside_protocol::internal::{
    Answer, Frame, Gauge, Plan, Query, Role, ToRouter, catalog_command::Change, frame, to_router,
};
use quayside_protocol::v1::{ClusterSettings, Move};

use self::draft::Draft;
use crate::catalog::Catalog;
use crate::peers::{Peers, Presence};
use crate::router::{Notice, Request};
use crate::{CATALOG, ClientId, Context, Event, GroupId, Machine, StoreId, earliest};

/// Placement is the router's client under this id.
pub const PLACEMENT_CLIENT: ClientId = 1;
/// In periods: how long a node's gauges hold.
const GAUGES_HOLD: u64 = 4;

/// What placement knows besides the catalog and the peers.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// By group, role and number.
    pub gauges: BTreeMap<(GroupId, Role, u32), Gauge>,
    /// The nodes that have been gone for the whole grace period.
    pub overdue: BTreeSet<StoreId>,
    /// Whether this is one of the checks at which usage is acted on.
    pub is_check: bool,
}

impl Survey {
    /// Where an instance has just moved, its later gauge counts.
    pub fn of(gauges: impl IntoIterator<Item = Gauge>) -> Survey {
        let mut gauges: Vec<_> = gauges.into_iter().collect();
        gauges.sort_by_key(|gauge| gauge.epoch);
        let gauges =
            gauges.into_iter().map(|gauge| ((gauge.group, gauge.role(), gauge.number), gauge)).collect();
        Survey { gauges, ..Survey::default() }
    }
}

/// The changes that the catalog needs, if any. Once they are made, planning again finds none.
pub fn plan(catalog: &Catalog, peers: &Peers, survey: &Survey) -> Option<Plan> {
    plan_for(catalog, peers, survey, None).0
}

/// The moves that placement would make now if balancing were on, and if none had to wait for another.
pub fn preview(mut catalog: Catalog, peers: &Peers, survey: &Survey) -> Vec<Move> {
    let (mut moves, on) = (
        Vec::new(),
        ClusterSettings { balance: Some(true), replica_moves: Some(1000), ..Default::default() },
    );
    catalog.change(Change::Settings(on)).expect("those are valid");
    while let Some(plan) = plan(&catalog, peers, survey) {
        moves.extend(catalog.follow(plan).expect("it was made for this catalog"));
    }
    moves
}

/// With `changed`, all other queues are as the last plan left them. Also returns whether a move had to wait its turn.
fn plan_for(
    catalog: &Catalog,
    peers: &Peers,
    survey: &Survey,
    changed: Option<Vec<GroupId>>,
) -> (Option<Plan>, bool) {
    if let Some(plan) = nodes::plan(catalog, peers, survey) {
        return (Some(plan), false);
    }
    let is_whole = changed.is_none();
    let mut groups = changed.unwrap_or_else(|| catalog.queues.keys().copied().collect());
    groups.retain(|group| catalog.queues.contains_key(group));
    if groups.is_empty() {
        return (None, false);
    }
    let homeless: Vec<_> =
        groups.extract_if(.., |it| nodes::is_homeless(&catalog.queues[it], catalog, peers)).collect();
    let (mut draft, balances) =
        (Draft::new(catalog, peers, survey), is_whole && catalog.settings().balance());
    draft.repair_replicas(&groups);
    // Repairs go first.
    if balances && !draft.has_waiting {
        draft.even_replicas(&groups);
    }
    groups.iter().for_each(|&group| draft.choose_leader(group));
    if balances {
        draft.even_leaders(&groups);
    }
    groups.iter().for_each(|&group| draft.place_instances(group));
    if is_whole && survey.is_check {
        draft.scale(&groups);
        if balances {
            draft.balance(&groups);
        }
    }
    let (has_waiting, queues) = (draft.has_waiting, draft.finish());
    let plan = Plan { nodes_version: catalog.nodes_version, queues, homeless, ..Plan::default() };
    ((plan.queues.len() + plan.homeless.len() > 0).then_some(plan), has_waiting)
}

/// Runs [`plan`] while this node leads the catalog. It measures all the while, so that it can take over at once.
#[derive(Default)]
pub struct Placement {
    catalog: Arc<Catalog>,
    leading: bool,
    peers: Arc<Peers>,
    /// By node, with the time at which they came.
    gauges: BTreeMap<StoreId, (u64, Vec<Gauge>)>,
    gone_since_ms: BTreeMap<StoreId, u64>,
    overdue: BTreeSet<StoreId>,
    last_check_ms: u64,
    /// The catalog of the last plan. While the nodes stay as they were, only its changes need a look.
    planned: Option<Arc<Catalog>>,
    has_waiting: bool,
    awaits_result: bool,
    /// Planning again for a revision before this would be in vain.
    next_revision: u64,
}

impl Placement {
    fn fresh_gauges(&mut self, cx: &Context) -> impl Iterator<Item = Gauge> {
        self.gauges.retain(|_, (at_ms, _)| cx.now_ms - *at_ms <= GAUGES_HOLD * cx.limits.gauge_ms);
        self.gauges.values().flat_map(|(_, gauges)| gauges).copied()
    }

    fn answer(&mut self, to: StoreId, query: &Query, cx: &mut Context) {
        let gauges = self.fresh_gauges(cx).collect();
        let answer = Answer { ticket: query.ticket, client: query.client, gauges, ..Answer::default() };
        let message =
            ToRouter { boot: query.boot, term: 0, body: Some(to_router::Body::Answer(answer.into())) };
        cx.send(Frame { to, group: CATALOG, body: Some(frame::Body::ToRouter(message)) });
    }

    /// Returns when the next node will be overdue.
    fn watch_the_gone(&mut self, now_ms: u64) -> Option<u64> {
        let gone = self.catalog.nodes.iter().filter(|node| self.peers.presence(node.store) == Presence::Gone);
        let since = |store| (store, self.gone_since_ms.get(&store).copied().unwrap_or(now_ms));
        self.gone_since_ms = gone.map(|node| since(node.store)).collect();
        let grace_ms = u64::from(self.catalog.settings().rebuild_after_s()) * 1000;
        let dues = || self.gone_since_ms.iter().map(|(&store, since_ms)| (store, since_ms + grace_ms));
        let overdue = dues().filter(|&(_, due_ms)| due_ms <= now_ms).map(|(store, _)| store).collect();
        if std::mem::replace(&mut self.overdue, overdue) != self.overdue {
            self.planned = None;
        }
        dues().map(|(_, due_ms)| due_ms).filter(|&due_ms| due_ms > now_ms).min()
    }
}

impl Machine for Placement {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            Event::Catalog { catalog, leading } => {
                self.planned.take_if(|planned| !leading || planned.nodes_version != catalog.nodes_version);
                (self.catalog, self.leading) = (catalog, leading);
            }
            Event::Peers(peers) => (self.peers, self.planned) = (peers, None),
            Event::Gauges(from, gauges) => drop(self.gauges.insert(from, (cx.now_ms, gauges))),
            Event::Asked(from, query) => self.answer(from, &query, cx),
            Event::Notice(Notice::Done { result, .. }) => {
                self.awaits_result = false;
                self.planned.take_if(|_| result.is_err());
                self.next_revision = result.unwrap_or(0);
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        let next_overdue_ms = self.watch_the_gone(cx.now_ms);
        if !self.leading || self.awaits_result || self.catalog.revision < self.next_revision {
            return None;
        }
        let (catalog, check_ms) = (self.catalog.clone(), u64::from(self.catalog.settings().check_s()) * 1000);
        let is_check = cx.now_ms >= self.last_check_ms + check_ms;
        if is_check {
            (self.last_check_ms, self.planned) = (cx.now_ms, None);
        }
        let changed: Option<Vec<_>> =
            self.planned.as_ref().map(|planned| catalog.changed_since(planned).collect());
        let is_news = self.planned.as_ref().is_none_or(|planned| planned.revision != catalog.revision);
        if is_news {
            let survey = Survey::of(self.fresh_gauges(cx));
            let survey = Survey { overdue: self.overdue.clone(), is_check, ..survey };
            // The end of one move may be what others were waiting for.
            let (plan, has_waiting) =
                plan_for(&catalog, &self.peers, &survey, changed.filter(|_| !self.has_waiting));
            (self.planned, self.has_waiting) = (Some(catalog), has_waiting);
            if let Some(plan) = plan {
                cx.request(PLACEMENT_CLIENT, CATALOG, Request::one(0, Change::Plan(plan).into()));
                self.awaits_result = true;
            }
        }
        earliest(next_overdue_ms, Some(self.last_check_ms + check_ms))
    }
}
