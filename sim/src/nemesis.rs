//! Inflicts a scenario's faults, as far as the guarantees are meant to withstand them.

use std::collections::BTreeMap;
use std::time::Duration;

use quayside_core::CATALOG;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::checkers::replica_of;
use crate::cluster::{Ailments, Cluster, Cut, Failing};
use crate::paths::Path;
use crate::scenario::{Fault, Kind, node_name, node_named};
use crate::timeline::Struck;
use crate::tolerance::{can_spare, is_rebuilding};
use crate::{MS, micros};

#[derive(Default)]
pub struct Nemesis {
    /// By the fault's number.
    active: BTreeMap<usize, Active>,
    given_up: Vec<usize>,
    pub left_out: Vec<String>,
    /// The nodes of the fault that began last.
    pub last_struck: Vec<usize>,
}

struct Active {
    fault: Fault,
    nodes: Vec<usize>,
    /// Its place in the timeline.
    struck: usize,
}

impl Nemesis {
    /// `steady`: no change of the catalog is on its way. Returns false if the fault is left out.
    pub fn begin(&mut self, number: usize, fault: &Fault, steady: bool, cluster: &mut Cluster) -> bool {
        let named = fault.nodes.iter().map(|name| node_named(name).unwrap_or_else(|| leader(cluster)));
        let mut nodes: Vec<_> = named.filter(|&node| node < cluster.nodes.len()).collect();
        let names: Vec<_> = nodes.iter().map(|&node| node_name(node)).collect();
        let (what, now_us) = (format!("{} {}", fault.kind, names.join(" ")), cluster.now_us());
        if fault.nodes.is_empty() {
            nodes.extend(0..cluster.nodes.len());
        }
        let risky = match fault.kind {
            // Fewer replicas, on top of a lost one, might be no majority.
            Kind::SetReplicas | Kind::Drain => is_rebuilding(cluster),
            Kind::Remove => is_rebuilding(cluster) || nodes.iter().any(|&node| has_sqlite(node, cluster)),
            Kind::Lose if nodes.iter().any(|&node| has_sqlite(node, cluster)) => true,
            kind => kind.loses_data() && !(steady && can_spare(&nodes, cluster)),
        };
        if risky {
            let at = humantime::format_duration(Duration::from_millis(now_us / MS));
            self.left_out.push(format!(
                "left out {} at {at}: a group might lose its majority for good",
                what.trim_end()
            ));
            return false;
        }
        cluster.touch_was_lost |= hides_nodes(fault.kind);
        cluster.timeline.faults.push(Struck { during: now_us..u64::MAX, what });
        self.last_struck.clone_from(&nodes);
        match fault.kind {
            Kind::Join => cluster.add_node(),
            kind => nodes.iter().for_each(|&node| strike(kind, node, cluster)),
        }
        let struck = cluster.timeline.faults.len() - 1;
        self.active.insert(number, Active { fault: fault.clone(), nodes, struck });
        self.afflict(cluster);
        true
    }

    pub fn end(&mut self, number: usize, cluster: &mut Cluster) {
        let Some(Active { fault, nodes, struck }) = self.active.remove(&number) else { return };
        cluster.timeline.faults[struck].during.end = cluster.now_us();
        for node in nodes {
            // Compaction reads each block sooner or later.
            if fault.kind == Kind::BitRot && cluster.nodes[node].damaged {
                cluster.replace_disk(node, false);
            } else if fault.kind == Kind::FailedFsync && !cluster.nodes[node].ailments.disk_full {
                cluster.nodes[node].engine.fail(None);
            }
        }
        self.afflict(cluster);
    }

    pub fn heal(&mut self, cluster: &mut Cluster) {
        self.given_up.clear();
        while let Some(&number) = self.active.keys().next() {
            self.end(number, cluster);
        }
    }

    /// Breaks nodes for good, as many as leave each group a majority.
    pub fn break_minority(&mut self, cluster: &mut Cluster) {
        let mut candidates: Vec<_> =
            (0..cluster.nodes.len()).filter(|&node| !has_sqlite(node, cluster)).collect();
        candidates.shuffle(&mut cluster.rng);
        for node in candidates {
            self.given_up.push(node);
            if !can_spare(&self.given_up, cluster) {
                self.given_up.pop();
                continue;
            }
            let kinds = [Kind::Crash, Kind::Pause, Kind::Partition, Kind::Deaf, Kind::Mute, Kind::SlowDisk];
            let kind = *kinds.choose(&mut cluster.rng).expect("there are kinds");
            let fault = Fault {
                nodes: vec![node_name(node)],
                by: Some(Duration::from_secs(1 << 30)),
                ..Fault::new(kind, Duration::ZERO, Duration::ZERO)
            };
            cluster.paths.reach(Path::MinorityLeftBroken);
            self.begin(usize::MAX - node, &fault, true, cluster);
        }
    }

    /// Faults overlap, so their sum is worked out anew after each change.
    fn afflict(&self, cluster: &mut Cluster) {
        let count = cluster.nodes.len();
        cluster.network.cuts = self.active.values().flat_map(|active| cuts(active, count)).collect();
        cluster.sink.rules_change = self.active.values().any(|active| active.fault.kind == Kind::ChangeRules);
        for node in 0..count {
            let mut ailments = Ailments { given_up: self.given_up.contains(&node), ..Ailments::default() };
            for active in self.active.values().filter(|active| active.nodes.contains(&node)) {
                add(&active.fault, &mut ailments);
            }
            cluster.afflict(node, ailments);
        }
    }
}

fn hides_nodes(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, Delay | Loss | Partition | Deaf | Mute | CutLink | Flap | SlowDisk | Pause | Remove)
}

/// What a fault does once, at its start.
fn strike(kind: Kind, node: usize, cluster: &mut Cluster) {
    match kind {
        Kind::BreakConnections => cluster.network.broken_us[node] = cluster.now_us(),
        Kind::PowerCut => cluster.cut_power(node),
        Kind::FailedFsync if !cluster.nodes[node].ailments.disk_full => {
            let step = if cluster.rng.random() { Failing::Sync } else { Failing::Receipt };
            cluster.nodes[node].engine.fail(Some(step));
        }
        Kind::LostTail => {
            cluster.kill(node);
            cluster.nodes[node].damaged = true;
            cluster.nodes[node].engine.lose_tail(&mut cluster.rng);
        }
        Kind::BitRot => {
            cluster.nodes[node].damaged = true;
            cluster.nodes[node].engine.rot(&mut cluster.rng);
        }
        Kind::Lose => cluster.retire(node),
        Kind::Panic => cluster.panic(node),
        Kind::Wipe => {
            cluster.paths.reach(Path::DiskWiped);
            cluster.replace_disk(node, true);
        }
        _ => {}
    }
}

/// What a fault does while it lasts.
fn add(fault: &Fault, to: &mut Ailments) {
    let (percent, by_us) = (fault.percent.unwrap_or(0), fault.by.map_or(0, micros));
    match fault.kind {
        Kind::Delay => to.delay_us += by_us,
        Kind::Loss => to.loss_percent += percent,
        Kind::Repeat => to.repeat_percent += percent,
        Kind::Reorder => to.reorder_percent += percent,
        Kind::SlowDisk => to.disk_delay_us += by_us,
        Kind::LowDisk => to.disk_low = true,
        Kind::FullDisk => (to.disk_low, to.disk_full) = (true, true),
        Kind::Crash | Kind::PowerCut | Kind::LostTail | Kind::Wipe => to.down = true,
        Kind::Pause => to.paused = true,
        Kind::Stop => to.stopped = true,
        Kind::ClockSkew => to.clock_percent = fault.percent,
        Kind::ClockAhead => to.clock_jump_ms += (by_us / MS) as i64,
        Kind::ClockBack => to.clock_jump_ms -= (by_us / MS) as i64,
        Kind::SourceDown => to.source_down = true,
        Kind::SinkDown => to.sink_down = true,
        Kind::SlowSink => to.sink_delay_us += by_us,
        Kind::SinkLosesReplies => to.lost_reply_percent += percent,
        _ => {}
    }
}

fn cuts(Active { fault, nodes, .. }: &Active, count: usize) -> Vec<Cut> {
    let others: Vec<_> = (0..count).filter(|node| !nodes.contains(node)).collect();
    let flap_us = fault.by.map(micros).filter(|_| fault.kind == Kind::Flap);
    let cut = |from: &[usize], to: &[usize]| Cut { from: from.to_vec(), to: to.to_vec(), flap_us };
    match (fault.kind, nodes.as_slice()) {
        (Kind::Partition | Kind::Flap, _) => vec![cut(nodes, &others), cut(&others, nodes)],
        (Kind::Deaf, _) => vec![cut(&others, nodes)],
        (Kind::Mute, _) => vec![cut(nodes, &others)],
        (Kind::CutLink, &[from, to]) => vec![cut(&[from], &[to])],
        _ => Vec::new(),
    }
}

/// Of the first queue or stream. The first node, while there is none.
fn leader(cluster: &Cluster) -> usize {
    let term = |node: &usize| {
        let replica = replica_of(&cluster.nodes[*node].group(CATALOG + 1)?.spawn)?;
        replica.is_leader().then(|| replica.term())
    };
    (0..cluster.nodes.len()).rev().max_by_key(term).unwrap_or(0)
}

fn has_sqlite(node: usize, cluster: &Cluster) -> bool {
    let mut streams = cluster.watch.catalog.queues.values().flat_map(|queue| &queue.stream);
    streams.any(|stream| {
        let on_one_node =
            stream.spec.iter().flat_map(|spec| &spec.sink).any(quayside_core::catalog::is_on_one_node);
        on_one_node && (stream.sink_home.is_empty() || node_named(&stream.sink_home) == Some(node))
    })
}
