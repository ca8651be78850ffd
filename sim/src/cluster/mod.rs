//! The nodes and all that surrounds them, driven by one agenda and one RNG.
//!
//! This does for the machines what the `quayside` binary does with threads, sockets and RocksDB, and decides
//! nothing that the binary would not.

mod agenda;
mod clock;
mod database;
mod disk;
mod endpoint;
mod engine;
mod machines;
mod network;
mod node;
mod sink;
mod source;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use quayside_core::connector::SourceJob;
use quayside_core::disk::Ticket;
use quayside_core::router::Notice;
use quayside_core::{Address, ClientId, Event, Limits, StoreId};
use quayside_protocol::internal::Frame;
use quayside_storage::Scan;
use rand::{RngExt, SeedableRng};

use self::agenda::Agenda;
use self::endpoint::Endpoints;
pub use self::engine::{Failing, SimEngine};
pub use self::machines::Slot;
pub use self::network::Cut;
use self::network::Network;
pub use self::node::{Ailments, Node};
use self::sink::Sink;
pub use self::source::Folder;
use crate::checkers::Watch;
use crate::history::Violation;
use crate::paths::{Path, Paths};
use crate::timeline::Timeline;
use crate::{Rng, Scenario, micros};

/// More would make each heartbeat large, so further nodes join.
const FOUNDERS_MAX: usize = 7;

/// One run of a node's process. What was meant for an earlier one is dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Life {
    pub node: usize,
    pub number: u64,
}

/// What the cluster leaves to its caller.
pub enum Cue {
    Wake {
        workload: usize,
        token: usize,
    },
    Notice(ClientId, Notice),
    /// Of this node.
    ViewChanged(usize),
    FaultDue(usize),
    /// With the node on which its moment came.
    FaultBegins(usize, usize),
    FaultEnds(usize),
    Poll,
}

enum Happening {
    Boot(usize),
    /// The two last steps of a node that was told to stop.
    Farewell(Life),
    Exit(Life),
    Run(Life, Address),
    Timer(Life, Address),
    Arrival {
        from: usize,
        sender: StoreId,
        to: usize,
        sent_us: u64,
        frame: Frame,
    },
    Written(Life),
    Read(Life, Scan, Ticket),
    Source(Life, Address, String, SourceJob),
    SinkStep(u64),
    Posted(Life, Address, u64, Result<(), String>),
    Cue(Cue),
}

pub struct Cluster {
    pub rng: Rng,
    pub limits: Limits,
    pub nodes: Vec<Node>,
    pub network: Network,
    /// By path.
    pub folders: BTreeMap<String, Folder>,
    pub sink: Sink,
    pub endpoints: Endpoints,
    pub watch: Watch,
    pub paths: Paths,
    pub timeline: Timeline,
    /// Handled by machines, deadlines included.
    pub events: u64,
    pub trace: u64,
    pub disk_was_low: bool,
    /// A fault may have made a running node seem gone.
    pub touch_was_lost: bool,
    /// Those that were told to stop.
    pub stopped: Vec<Life>,
    pub cues_views: bool,
    /// The most processor time that placement took in one run. It is no part of the trace.
    pub longest_plan: Duration,
    pub last_instance_start_us: u64,
    /// By table: how long a parser computes for one batch.
    parse_us: BTreeMap<String, u64>,
    agenda: Agenda<Happening>,
    /// Machines that run before any time passes.
    runnable: VecDeque<(Life, Address)>,
    notices: VecDeque<(ClientId, Notice)>,
    /// The node of each store that there has been.
    homes: BTreeMap<StoreId, usize>,
    busy_percent: u32,
    fsync_us: u64,
    sink_step_us: u64,
    /// Faults, each of which begins once its path has been reached more often than this.
    awaited: Vec<(Path, u64, usize)>,
    /// The node that did something last.
    scene: usize,
}

impl Cluster {
    pub fn new(scenario: &Scenario) -> Cluster {
        let mut rng = Rng::seed_from_u64(scenario.seed);
        let limits = scenario.limits.limits(&mut rng);
        let founders = scenario.nodes.min(FOUNDERS_MAX);
        let nodes: Vec<_> = (0..scenario.all_nodes())
            .map(|node| Node::new(node, founders, scenario.zones, &mut rng))
            .collect();
        let mut cluster = Cluster {
            network: Network::new(nodes.len(), micros(scenario.network_latency)),
            rng,
            limits,
            nodes,
            folders: BTreeMap::new(),
            sink: Sink::default(),
            watch: Watch::default(),
            paths: Paths::default(),
            timeline: Timeline::new(),
            events: 0,
            trace: 0,
            disk_was_low: false,
            touch_was_lost: false,
            stopped: Vec::new(),
            cues_views: false,
            longest_plan: Duration::ZERO,
            last_instance_start_us: 0,
            parse_us: scenario.all_streams().map(|load| (load.name, micros(load.parse_time))).collect(),
            endpoints: Endpoints::default(),
            agenda: Agenda::new(),
            runnable: VecDeque::new(),
            notices: VecDeque::new(),
            homes: BTreeMap::new(),
            busy_percent: scenario.busy_percent,
            fsync_us: micros(scenario.fsync_latency),
            sink_step_us: micros(scenario.sink_latency),
            awaited: Vec::new(),
            scene: 0,
        };
        (0..scenario.nodes).for_each(|_| cluster.add_node());
        cluster
    }

    pub fn now_us(&self) -> u64 {
        self.agenda.now_us()
    }

    pub fn cue(&mut self, delay_us: u64, cue: Cue) {
        self.agenda.after(delay_us, Happening::Cue(cue));
    }

    pub fn begin_fault_when(&mut self, path: Path, fault: usize) {
        self.awaited.push((path, self.paths.count(path), fault));
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        percent > 0 && self.rng.random_range(0..100) < percent
    }

    /// From half of `usual_us` to one and a half times it.
    pub fn about(&mut self, usual_us: u64) -> u64 {
        usual_us / 2 + self.rng.random_range(0..=usual_us)
    }

    fn note(&mut self, value: u64) {
        self.trace = (self.trace.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    /// Runs until there is something for the caller.
    pub fn advance(&mut self) -> Result<Cue, Violation> {
        loop {
            let reached = |(path, count, _): &(Path, u64, usize)| self.paths.count(*path) > *count;
            if let Some(place) = self.awaited.iter().position(reached) {
                let (.., fault) = self.awaited.remove(place);
                // The moment of danger may be this step or one of the next.
                let delay_us = 1 << self.rng.random_range(0..16);
                self.cue(delay_us, Cue::FaultBegins(fault, self.scene));
            }
            if let Some((life, address)) = self.runnable.pop_front() {
                self.run_machine(life, address)?;
                continue;
            }
            if let Some((client, notice)) = self.notices.pop_front() {
                return Ok(Cue::Notice(client, notice));
            }
            match self.agenda.pop().expect("the next poll is always on the agenda") {
                Happening::Boot(node) => self.boot(node)?,
                Happening::Farewell(life) => self.say_farewell(life),
                Happening::Exit(life) if self.life(life.node) == Some(life) => self.kill(life.node),
                Happening::Exit(_) => {}
                Happening::Run(life, address) => self.run_machine(life, address)?,
                Happening::Timer(life, address) => self.ring(life, address),
                Happening::Arrival { from, sender, to, sent_us, frame } => {
                    self.arrive(from, sender, to, sent_us, frame);
                }
                Happening::Written(life) => self.finish_write(life),
                Happening::Read(life, scan, ticket) => self.read(life, &scan, ticket)?,
                Happening::Source(life, address, path, job) => {
                    let reply = self.serve_source(life.node, &path, job);
                    self.tell(life, address, Event::Source(reply));
                }
                Happening::SinkStep(job) => self.step_sink(job),
                Happening::Posted(life, address, ticket, result) => {
                    self.posted(life, address, ticket, result)
                }
                Happening::Cue(cue) => return Ok(cue),
            }
        }
    }
}
