//! What goes into a machine and what comes out.

use std::sync::Arc;

use quayside_protocol::internal::{
    Founding, Frame, Gauge, Heartbeat, Intent, Query, Reason, Refusal, Settings, ToGroup, ToRouter, frame,
    to_group,
};
use quayside_storage::{Op, Row, Scan};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use crate::Limits;
use crate::catalog::{Catalog, CatalogService};
use crate::connector::{Connector, SourceJob, SourceReply};
use crate::disk::{DiskJob, Ticket};
use crate::forwarder::Forwarder;
use crate::group::Group;
use crate::instance::Reading;
use crate::liveness::Liveness;
use crate::parser::{Parser, SinkJob, SinkReply};
use crate::peers::Peers;
use crate::placement::{PLACEMENT_CLIENT, Placement};
use crate::queue::QueueService;
use crate::router::{Notice, Request, Router};
use crate::supervisor::Supervisor;
use crate::webhook::{Post, Webhook};

pub type StoreId = u64;
pub type GroupId = u64;
pub type ClientId = u64;

pub const CATALOG: GroupId = 0;
/// Stands for the sender of a request that wants no notice.
pub const NO_CLIENT: ClientId = 0;
/// Ids from here on are the shell's to give out. Those below are for placement and instances.
pub const FIRST_OUTSIDE_CLIENT: ClientId = 1 << 32;

/// A machine or a client on this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Supervisor,
    Liveness,
    Router,
    Group(GroupId),
    Client(ClientId),
}

pub trait Machine {
    /// Ignores the kinds of event that are not meant for it.
    fn handle(&mut self, event: Event, cx: &mut Context);

    /// Acts on all that was handled since the last call, as one batch. Called at the start, after each run
    /// of events, and at the deadline that it returns.
    fn flush(&mut self, cx: &mut Context) -> Option<u64>;
}

#[derive(Debug)]
pub enum Event {
    Heartbeat(Box<Heartbeat>),
    ToGroup(StoreId, to_group::Body),
    ToRouter(StoreId, GroupId, ToRouter),
    Request(ClientId, GroupId, Request),
    Notice(Notice),
    /// A write is done, or a scan found these rows.
    Disk(Ticket, Vec<Row>),
    /// From the shell to liveness: whether the disk is nearly full.
    DiskLow(bool),
    Peers(Arc<Peers>),
    Catalog {
        catalog: Arc<Catalog>,
        leading: bool,
    },
    Founded(Founding),
    /// `awaited`: the catalog wants to hear when the group has settled on it.
    Intent {
        intent: Intent,
        awaited: bool,
    },
    /// A queue's settings, as the catalog has them.
    Configure(Box<Settings>),
    /// Tells a group to delete its data and stop, or an instance to stop.
    Retire,
    Retired(GroupId),
    /// Tells a replica to go on alone, under this intent, unless it has done so.
    Secede(Intent),
    /// From the shell to liveness: the node has been told to stop.
    Leave,
    /// From the shell to liveness: the node is about to exit, so peers need not wait to be sure.
    Left,
    /// From a group on a node that is leaving: whether it has a leadership yet to hand over.
    Leading(GroupId, bool),
    /// To the supervisor: how an instance has spent the time since its last reading.
    Reading(ClientId, Reading),
    /// To the supervisor: an instance has stopped as it was told to.
    Ended(ClientId),
    /// From the shell to the supervisor: an instance has panicked, and its machine is no more.
    Panicked(ClientId),
    /// To placement: a node's instances.
    Gauges(StoreId, Vec<Gauge>),
    /// To placement: a node asks for all gauges.
    Asked(StoreId, Box<Query>),
    /// From a queue's leader to its supervisor: it has dead letters, and no forwarder.
    DeadLetters(GroupId),
    /// That queue's forwarder has stopped.
    Forwarded(GroupId),
    Source(SourceReply),
    Sink(SinkReply),
    /// Comes before the reply to a job: the microseconds of processor time that it took.
    Computed(u64),
    /// A post's ticket, and why it got no 2xx.
    Posted(u64, Result<(), String>),
}

pub enum Effect {
    /// Events from one machine to another keep their order. Those to no machine are dropped.
    Tell(Address, Event),
    /// Frames may be lost, repeated or reordered. The receiver passes them to [`receive`].
    Send(Frame),
    /// To each of these peer addresses, on a connection that nothing else delays.
    Beat(Arc<[String]>, Box<Heartbeat>),
    Disk(DiskJob),
    Start(Address, Spawn),
    Stop(Address),
    /// Answered with `Event::Source`.
    Source(SourceJob),
    /// Answered with `Event::Sink`.
    Sink(SinkJob),
    /// Answered with `Event::Posted`. Several may be under way.
    Post(Post),
    /// For the API to answer from.
    Show(Sight),
    /// The node must stop, and never use its store again.
    Damaged(String),
}

pub enum Spawn {
    Supervisor(Box<Supervisor>),
    Liveness(Box<Liveness>),
    Placement(Box<Placement>),
    Router(Box<Router>),
    Catalog(Box<Group<CatalogService>>),
    Queue(Box<Group<QueueService>>),
    Connector(Box<Connector>),
    Parser(Box<Parser>),
    Webhook(Box<Webhook>),
    Forwarder(Box<Forwarder>),
}

impl Spawn {
    /// Whether the node can go on if this machine panics.
    pub fn is_instance(&self) -> bool {
        matches!(self, Spawn::Connector(_) | Spawn::Parser(_) | Spawn::Webhook(_))
    }

    pub fn machine(&mut self) -> &mut dyn Machine {
        match self {
            Spawn::Supervisor(machine) => machine.as_mut(),
            Spawn::Liveness(machine) => machine.as_mut(),
            Spawn::Placement(machine) => machine.as_mut(),
            Spawn::Router(machine) => machine.as_mut(),
            Spawn::Catalog(machine) => machine.as_mut(),
            Spawn::Queue(machine) => machine.as_mut(),
            Spawn::Connector(machine) => machine.as_mut(),
            Spawn::Parser(machine) => machine.as_mut(),
            Spawn::Webhook(machine) => machine.as_mut(),
            Spawn::Forwarder(machine) => machine.as_mut(),
        }
    }
}

pub enum Sight {
    Catalog(Arc<Catalog>),
    Peers(Arc<Peers>),
    /// All live nodes have applied the catalog up to this revision.
    Agreed(u64),
    /// Some node has applied it up to this one.
    Announced(u64),
    /// This node is leaving, and has nothing more to hand over.
    HandedOver,
    /// This node has been removed from the cluster, and must stop.
    Removed,
}

pub struct Context {
    pub store: StoreId,
    pub boot: u64,
    pub limits: Limits,
    /// Monotonic. Deadlines are on this clock.
    pub now_ms: u64,
    /// May jump.
    pub unix_ms: u64,
    pub rng: Xoshiro256PlusPlus,
    pub effects: Vec<Effect>,
}

impl Context {
    pub fn new(store: StoreId, boot: u64, limits: Limits, seed: u64) -> Context {
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Context { store, boot, limits, now_ms: 0, unix_ms: 0, rng, effects: Vec::new() }
    }

    pub fn tell(&mut self, address: Address, event: Event) {
        self.effects.push(Effect::Tell(address, event));
    }

    pub fn request(&mut self, client: ClientId, group: GroupId, request: Request) {
        self.tell(Address::Router, Event::Request(client, group, request));
    }

    pub(crate) fn notify(&mut self, client: ClientId, notice: Notice) {
        if client != NO_CLIENT {
            self.tell(Address::Client(client), Event::Notice(notice));
        }
    }

    pub(crate) fn send_to_group(&mut self, to: StoreId, group: GroupId, body: to_group::Body) {
        self.send(Frame { to, group, body: Some(frame::Body::ToGroup(ToGroup { body: Some(body) })) });
    }

    pub(crate) fn send(&mut self, frame: Frame) {
        if frame.to != self.store {
            self.effects.push(Effect::Send(frame));
        } else if let Some((address, event)) = receive(self.store, self.store, frame) {
            self.tell(address, event);
        }
    }

    /// Nobody waits for this write. It is durable once any later write is.
    pub(crate) fn write_behind(&mut self, ops: Vec<Op>) {
        if !ops.is_empty() {
            self.effects.push(Effect::Disk(DiskJob::Write { ops, sync: false, ticket: None }));
        }
    }

    pub(crate) fn write(&mut self, ops: Vec<Op>, sync: bool, ticket: Ticket) {
        self.effects.push(Effect::Disk(DiskJob::Write { ops, sync, ticket: Some(ticket) }));
    }

    pub(crate) fn read(&mut self, scan: Scan, ticket: Ticket) {
        self.effects.push(Effect::Disk(DiskJob::Read(scan, ticket)));
    }
}

/// Finds the machine that a peer's frame is for.
pub fn receive(me: StoreId, from: StoreId, frame: Frame) -> Option<(Address, Event)> {
    match frame.body? {
        frame::Body::Heartbeat(beat) => Some((Address::Liveness, Event::Heartbeat(Box::new(beat)))),
        _ if frame.to != me => None,
        frame::Body::ToGroup(message) => {
            Some((Address::Group(frame.group), Event::ToGroup(from, message.body?)))
        }
        frame::Body::ToRouter(message) => {
            Some((Address::Router, Event::ToRouter(from, frame.group, message)))
        }
        frame::Body::Gauges(gauges) => {
            Some((Address::Client(PLACEMENT_CLIENT), Event::Gauges(from, gauges.all)))
        }
    }
}

pub fn refusal(reason: Reason, message: impl Into<String>) -> Refusal {
    Refusal { reason: reason.into(), message: message.into(), commands_before: 0 }
}

/// The earlier of two deadlines.
pub fn earliest(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}
