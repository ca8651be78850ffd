//! Plays one scenario: the faults, then the healing, then the judgement.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use quayside_core::GroupId;
use quayside_core::catalog::{items, name};
use quayside_protocol::internal::Role;

use crate::checkers::{self, bounded, progress, steadiness};
use crate::cluster::{Cluster, Cue};
use crate::history::Violation;
use crate::nemesis::Nemesis;
use crate::paths::Paths;
use crate::scenario::{THERE, node_name};
use crate::timeline::Timeline;
use crate::workload::{self, Port, Workload};
use crate::{Checked, MS, Scenario, micros};

const POLL_US: u64 = 250 * MS;
const SAMPLES_MAX: u64 = 600;

pub struct Outcome {
    pub violation: Option<Violation>,
    /// A hash of all that happened.
    pub trace: u64,
    pub simulated: Duration,
    pub events: u64,
    pub paths: Paths,
    /// Of processor time.
    pub longest_plan: Duration,
    /// On a node that had never restarted.
    pub last_instance_start: Duration,
    /// By stream: how many parsers it had when `duration` ended.
    pub parsers: BTreeMap<String, usize>,
    /// A line for each queue and stream, and for each fault that was left out.
    pub summary: Vec<String>,
    /// A line for each replica, as it was at the end.
    pub replicas: Vec<String>,
    pub(crate) timeline: Timeline,
    pub(crate) queues: Vec<(GroupId, String)>,
}

impl Outcome {
    /// Messages and batches that were ready or unacknowledged.
    pub fn backlog_at(&self, time: Duration) -> u64 {
        self.timeline
            .samples
            .iter()
            .rfind(|sample| sample.at_us <= micros(time))
            .map_or(0, |sample| sample.backlog)
    }
}

struct Run<'a> {
    scenario: &'a Scenario,
    cluster: Cluster,
    nemesis: Nemesis,
    workloads: Vec<Box<dyn Workload>>,
    connections: u64,
    summary: Vec<String>,
    parsers: BTreeMap<String, usize>,
    on_progress: &'a dyn Fn(Duration),
}

/// `on_progress` is told the simulated time now and then.
pub fn run(scenario: &Scenario, on_progress: &dyn Fn(Duration)) -> Outcome {
    let mut run = Run {
        scenario,
        cluster: Cluster::new(scenario),
        nemesis: Nemesis::default(),
        workloads: workload::all(scenario),
        connections: 0,
        summary: Vec::new(),
        parsers: BTreeMap::new(),
        on_progress,
    };
    let violation = catch_unwind(AssertUnwindSafe(|| run.play())).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Violation { checker: "no panic", detail: text.unwrap_or_default().to_owned() })
    });
    let Run { cluster, mut summary, nemesis, parsers, .. } = run;
    summary.extend(nemesis.left_out);
    Outcome {
        violation: violation.err(),
        trace: cluster.trace,
        simulated: Duration::from_micros(cluster.now_us()),
        events: cluster.events,
        queues: cluster
            .watch
            .catalog
            .queues
            .values()
            .map(|queue| (queue.group, name(queue).to_owned()))
            .collect(),
        replicas: checkers::describe_replicas(&cluster),
        paths: cluster.paths,
        longest_plan: cluster.longest_plan,
        last_instance_start: Duration::from_micros(cluster.last_instance_start_us),
        parsers,
        summary,
        timeline: cluster.timeline,
    }
}

impl Run<'_> {
    fn play(&mut self) -> Checked {
        let end_us = micros(self.scenario.duration);
        for (number, fault) in self.scenario.faults.iter().enumerate() {
            self.cluster.cue(micros(fault.at), Cue::FaultDue(number));
        }
        self.each_workload(|workload, port| workload.start(port));
        let mut last_third = None;
        while self.cluster.now_us() < end_us {
            self.play_for((end_us / SAMPLES_MAX).max(POLL_US).min(end_us - self.cluster.now_us()))?;
            if self.cluster.now_us() >= end_us / 3 * 2 {
                last_third.get_or_insert_with(|| steadiness::Mark::of(&self.cluster));
            }
        }
        let streams = self.cluster.watch.catalog.queues.values().filter(|queue| queue.stream.is_some());
        self.parsers =
            streams.map(|it| (name(it).to_owned(), items::instances(it, Role::Parser).len())).collect();
        if let Some(mark) = last_third.filter(|_| self.scenario.steady) {
            self.summary.push(steadiness::check(&mark, self.scenario, &self.cluster)?);
        }

        self.nemesis.heal(&mut self.cluster);
        if self.scenario.broken_minority && self.is_steady() {
            self.nemesis.break_minority(&mut self.cluster);
            self.finish(|_| None)?;
            self.play_for(self.cluster.limits.idle_ticks as u64 * self.cluster.limits.tick_ms * MS)?;
            let asleep = bounded::asleep(&self.cluster);
            self.play_for(POLL_US)?;
            bounded::check_without_minority(&asleep, &self.cluster)?;
            self.nemesis.heal(&mut self.cluster);
        }
        self.finish(progress::unrest)?;
        self.each_workload(|workload, port| workload.audit(port));
        self.finish(progress::unrest)?;

        for workload in &mut self.workloads {
            self.summary.extend(workload.judge(&mut self.cluster)?);
        }
        checkers::check_at_rest(&mut self.cluster)
    }

    fn is_steady(&self) -> bool {
        !self.workloads.iter().any(|workload| workload.is_changing_catalog())
    }

    /// Plays until no workload and nothing in `also` has been unfinished for two polls on end.
    fn finish(&mut self, also: fn(&Cluster) -> Option<String>) -> Checked {
        let (since_us, mut calm_polls) = (self.cluster.now_us(), 0);
        while calm_polls < 2 {
            self.play_for(POLL_US)?;
            calm_polls += 1;
            let unfinished = self.workloads.iter().find_map(|workload| workload.unfinished(&self.cluster));
            if let Some(unfinished) = unfinished.or_else(|| also(&self.cluster)) {
                calm_polls = 0;
                progress::check(
                    self.cluster.now_us() - since_us,
                    micros(self.scenario.duration),
                    &unfinished,
                )?;
            }
        }
        Ok(())
    }

    fn play_for(&mut self, time_us: u64) -> Checked {
        self.cluster.cue(time_us, Cue::Poll);
        loop {
            match self.cluster.advance()? {
                Cue::Wake { workload, token } => self.with(workload, |it, port| it.wake(token, port))?,
                Cue::ViewChanged(node) => {
                    for workload in 0..self.workloads.len() {
                        self.with(workload, |it, port| it.view_changed(node, port))?;
                    }
                }
                Cue::Notice(client, notice) => {
                    self.with(workload::owner(client), |it, port| it.notice(client, notice, port))?;
                }
                Cue::FaultDue(number) => match self.scenario.faults[number].when {
                    Some(path) => self.cluster.begin_fault_when(path, number),
                    None => self.begin_fault(number, 0),
                },
                Cue::FaultBegins(number, scene) => self.begin_fault(number, scene),
                Cue::FaultEnds(number) => self.nemesis.end(number, &mut self.cluster),
                Cue::Poll => break,
            }
        }
        let cluster = &mut self.cluster;
        let statuses =
            cluster.watch.catalog.queues.keys().filter_map(|&group| workload::status(group, cluster));
        let backlog = statuses.map(|status| status.ready + status.unacked).sum();
        cluster.timeline.sample(cluster.now_us(), backlog);
        (self.on_progress)(Duration::from_micros(cluster.now_us()));
        Ok(())
    }

    fn begin_fault(&mut self, number: usize, scene: usize) {
        let fault = &mut self.scenario.faults[number].clone();
        fault.nodes.iter_mut().filter(|name| *name == THERE).for_each(|name| *name = node_name(scene));
        let in_time = self.cluster.now_us() < micros(self.scenario.duration);
        if in_time && self.nemesis.begin(number, fault, self.is_steady(), &mut self.cluster) {
            fault.nodes = self.nemesis.last_struck.iter().map(|&node| node_name(node)).collect();
            self.each_workload(|workload, port| workload.fault(fault, port));
            self.cluster.cue(micros(fault.lasts), Cue::FaultEnds(number));
        }
    }

    fn with<T>(&mut self, workload: usize, act: impl FnOnce(&mut dyn Workload, &mut Port) -> T) -> T {
        let (cluster, connections, end_us) =
            (&mut self.cluster, &mut self.connections, micros(self.scenario.duration));
        act(self.workloads[workload].as_mut(), &mut Port { cluster, workload, connections, end_us })
    }

    fn each_workload(&mut self, act: impl Fn(&mut dyn Workload, &mut Port)) {
        (0..self.workloads.len()).for_each(|workload| self.with(workload, &act));
    }
}
