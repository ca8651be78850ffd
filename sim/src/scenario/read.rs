//! Reads a scenario file, and refuses one that would not do what it says.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use quayside_core::catalog::{ZONE, settings};

use super::{AmqpLoad, Fault, Kind, LEADER, QueueLoad, Scenario, StreamLoad, THERE, node_named};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub(super) fn within<T: PartialOrd + std::fmt::Debug>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<()> {
    ensure!(
        range.contains(&value),
        "`{key}` is {value:?}, and must be from {:?} to {:?}",
        range.start(),
        range.end()
    );
    Ok(())
}

impl Scenario {
    pub fn from_toml(text: &str) -> Result<Scenario> {
        let scenario: Scenario = toml::from_str(text)?;
        scenario.validate()?;
        Ok(scenario)
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("TOML can hold any scenario")
    }

    fn validate(&self) -> Result<()> {
        within("nodes", self.nodes, 1..=500)?;
        within("duration", self.duration, Duration::from_secs(1)..=YEAR)?;
        let latencies = Duration::from_micros(1)..=Duration::from_millis(200);
        within("network_latency", self.network_latency, latencies.clone())?;
        within("sink_latency", self.sink_latency, latencies.clone())?;
        within("fsync_latency", self.fsync_latency, latencies)?;
        within("busy_percent", self.busy_percent, 0..=100)?;
        within("zones", self.zones, 1..=500)?;
        settings::patched(Default::default(), self.settings).map_err(|refusal| anyhow!(refusal.message))?;
        ensure!(self.steady || self.busiest_percent.is_none(), "`busiest_percent` needs `steady = true`");
        self.streams.iter().try_for_each(|stream| within("copies", stream.copies, 1..=10_000))?;
        let streams: Vec<_> = self.all_streams().collect();
        let mut names: BTreeSet<&str> = self.amqp.iter().flat_map(|_| AmqpLoad::QUEUES).collect();
        let queues = self.queues.iter().map(|it| &it.name).chain(self.apps.iter().map(|it| &it.queue.name));
        for name in queues.chain(streams.iter().map(|it| &it.name)) {
            ensure!(!name.is_empty(), "a queue or stream has an empty `name`");
            ensure!(names.insert(name), "two queues or streams are named \"{name}\"");
        }
        ensure!(
            !names.is_empty(),
            "there is no workload; add a [[queue]], a [[stream]], an [[app]] or [amqp]"
        );
        if let Some(amqp) = &self.amqp {
            amqp.validate().context("amqp")?;
            ensure!(!self.administrator, "`administrator` would switch the AMQP clients off");
        }
        for queue in &self.queues {
            validate_queue(queue).with_context(|| format!("queue \"{}\"", queue.name))?;
        }
        for app in &self.apps {
            app.validate().with_context(|| format!("app \"{}\"", app.queue.name))?;
        }
        for stream in &self.streams {
            validate_stream(stream).with_context(|| format!("stream \"{}\"", stream.name))?;
        }
        for (fault, number) in self.faults.iter().zip(1..) {
            self.validate_fault(fault).with_context(|| format!("fault {number} ({})", fault.kind))?;
        }
        Ok(())
    }

    fn validate_fault(&self, fault: &Fault) -> Result<()> {
        let kind = fault.kind;
        ensure!(fault.at < self.duration, "`at` must be before the end of `duration`");
        within("for", fault.lasts, Duration::ZERO..=YEAR)?;
        ensure!(!kind.needs_time() || !fault.lasts.is_zero(), "it needs `for`, such as \"10s\"");
        let keys = [
            ("percent", kind.takes_percent(), fault.percent.is_some()),
            ("by", kind.takes_by(), fault.by.is_some()),
            ("replicas", kind == Kind::SetReplicas, fault.replicas.is_some()),
        ];
        for (key, wanted, given) in keys {
            ensure!(wanted == given, "it {} `{key}`", if wanted { "needs" } else { "takes no" });
        }
        let percents = if kind == Kind::ClockSkew { 50..=200 } else { 1..=100 };
        fault.percent.map_or(Ok(()), |percent| within("percent", percent, percents))?;
        fault.by.map_or(Ok(()), |by| within("by", by, Duration::from_millis(1)..=YEAR))?;
        fault.replicas.map_or(Ok(()), |replicas| within("replicas", replicas, 1..=9))?;
        ensure!(kind.takes_nodes() || fault.nodes.is_empty(), "it takes no `nodes`");
        ensure!(!kind.needs_nodes() || !fault.nodes.is_empty(), "it needs `nodes`, such as [\"n1\"]");
        ensure!(kind != Kind::CutLink || fault.nodes.len() == 2, "it needs two `nodes`: from and to");
        let count = self.all_nodes();
        for name in &fault.nodes {
            ensure!(name != THERE || fault.when.is_some(), "the node \"{THERE}\" needs `when`");
            let known = name == LEADER || name == THERE || node_named(name).is_some_and(|node| node < count);
            ensure!(known, "there is no node \"{name}\"; use \"n1\" to \"n{count}\", or \"{LEADER}\"");
        }
        Ok(())
    }
}

fn validate_queue(queue: &QueueLoad) -> Result<()> {
    within("replicas", queue.replicas, 1..=9)?;
    within("publishers", queue.publishers, 1..=1000)?;
    within("consumers", queue.consumers, 1..=1000)?;
    within("rate", queue.rate, 0.001..=100_000.0)?;
    within("burst", queue.burst, 1..=10_000)?;
    within("message_bytes", queue.message_bytes, 0..=16 << 20)?;
    within("prefetch", queue.prefetch, 1..=1_000_000)?;
    within("work_time", queue.work_time, Duration::ZERO..=Duration::from_secs(60))?;
    within("nack_percent", queue.nack_percent, 0..=100)?;
    within("reject_percent", queue.reject_percent, 0..=100)?;
    within("leave_percent", queue.leave_percent, 0..=100)
}

fn validate_stream(stream: &StreamLoad) -> Result<()> {
    within("replicas", stream.replicas, 1..=9)?;
    within("purges", stream.purges, 0..=100_000)?;
    within("parsers", stream.parsers, 0..=64)?;
    within("connectors", stream.connectors, 0..=64)?;
    within("parse_time", stream.parse_time, Duration::ZERO..=Duration::from_secs(10))?;
    ensure!(stream.supervision.labels.keys().all(|key| key == ZONE), "the nodes have no label but `zone`");
    within("files", stream.files, 1..=100_000)?;
    within("file_records", stream.file_records, 1..=10_000_000)?;
    within("batch_records", stream.batch_records, 1..=1_000_000)
}
