//! Draws a scenario from a seed.
//!
//! Each seed turns on only some kinds of fault: with all at once, a cluster never gets far enough for the
//! rare states to arise.

use std::time::Duration;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use strum::IntoEnumIterator;

use super::{
    AmqpLoad, AppLoad, Fault, Kind, LEADER, QueueLoad, Scenario, Sizes, StreamLoad, THERE, node_name,
};
use crate::Rng;
use crate::paths::Path;

const NODES_MAX: usize = 7;
/// Too brief for a fault at a random time to hit.
const MOMENTS: [Path; 15] = [
    Path::Voted,
    Path::LeaderChanged,
    Path::LeaderHandedOver,
    Path::GroupSlept,
    Path::TransferOfEntries,
    Path::TransferInstalled,
    Path::LearnerAdded,
    Path::VoterAdded,
    Path::VoterRemoved,
    Path::MessageChunked,
    Path::BatchBegun,
    Path::BatchCommitted,
    Path::ReplicaMoveBegun,
    Path::InstanceMoved,
    Path::InstanceAdded,
];

const AMBUSHES: [(Kind, Path); 9] = [
    (Kind::Pause, Path::BatchBegun),
    (Kind::Partition, Path::BatchBegun),
    (Kind::Crash, Path::BatchCommitted),
    (Kind::Partition, Path::VoterAdded),
    (Kind::PowerCut, Path::VoterAdded),
    (Kind::LowDisk, Path::MessageChunked),
    (Kind::Crash, Path::TransferOfRows),
    // A plan is first seen on the node that made it.
    (Kind::Crash, Path::ReplicaMoveBegun),
    (Kind::Partition, Path::InstanceMoved),
];

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *choices.choose(rng).expect("there are choices")
}

/// As likely to be short as long, by orders of magnitude.
fn millis(rng: &mut Rng, least: u64, most: u64) -> Duration {
    let scale = least << rng.random_range(0..=(most / least).ilog2());
    Duration::from_millis(rng.random_range(scale..=(2 * scale).min(most)))
}

impl Scenario {
    pub fn from_seed(seed: u64) -> Scenario {
        let rng = &mut Rng::seed_from_u64(!seed);
        if seed % 200 == 100 {
            return Scenario::steady(seed, rng);
        }
        let (queues, streams) = pick(rng, &[(1, 0), (1, 0), (0, 1), (0, 1), (1, 1), (1, 1), (2, 1), (1, 2)]);
        let mut scenario = Scenario {
            title: format!("Seed {seed}"),
            seed,
            nodes: pick(rng, &[1, 2, 3, 3, 3, 3, 3, 3, 4, 4, 5, 5, 6, 7]),
            duration: Duration::from_secs(rng.random_range(5..=25)),
            limits: if rng.random_ratio(1, 8) { Sizes::Production } else { Sizes::Tiny },
            network_latency: Duration::from_micros(pick(rng, &[50, 500, 3000, 15_000])),
            fsync_latency: Duration::from_micros(pick(rng, &[100, 2000, 8000, 25_000])),
            sink_latency: Duration::from_millis(pick(rng, &[1, 10, 40])),
            busy_percent: pick(rng, &[0, 5, 30]),
            broken_minority: rng.random(),
            queues: (1..=queues).map(|number| queue(number, rng)).collect(),
            streams: (1..=streams).map(|number| stream(number, rng)).collect(),
            ..Scenario::default()
        };
        let one_in = pick(rng, &[2, 4, 8]);
        let mut kinds: Vec<_> = Kind::iter().filter(|_| rng.random_ratio(1, one_in)).collect();
        kinds
            .push(pick(rng, &[Kind::Crash, Kind::PowerCut, Kind::Partition, Kind::Pause, Kind::SetReplicas]));
        let mut at = Duration::ZERO;
        for _ in 0..rng.random_range(1..=24) {
            // Bugs hide in the recovery from a fault, so the next often comes during it.
            let anywhere = Duration::from_millis(rng.random_range(0..scenario.duration.as_millis() as u64));
            let soon = at + millis(rng, 1, 2000);
            at = if rng.random() && soon < scenario.duration { soon } else { anywhere };
            let (kind, nodes) = (pick(rng, &kinds), scenario.all_nodes());
            if kind != Kind::Join || nodes < NODES_MAX {
                scenario.faults.push(fault(kind, at, nodes, rng));
            }
        }
        if rng.random() {
            scenario.make_restless(rng);
        }
        if rng.random_ratio(1, 3) {
            scenario.add_ambushes(rng);
        }
        scenario.faults.sort_by_key(|fault| fault.at);
        if queues == 0 && scenario.nodes <= 3 && rng.random_ratio(1, 200) {
            scenario.add_long_outage(rng);
        } else if seed % 2 == 1 {
            scenario.add_app(rng);
        } else if seed % 4 == 2 {
            (scenario.queues, scenario.streams) = Default::default();
            scenario.amqp = Some(AmqpLoad::draw(rng));
        }
        scenario
    }

    /// It takes the place of other work, so that the run stays short.
    fn add_app(&mut self, rng: &mut Rng) {
        self.queues.clear();
        self.streams.truncate(rng.random_ratio(1, 3).into());
        self.streams.iter_mut().for_each(|stream| stream.purges = rng.random_range(0..30));
        let mut app = AppLoad::draw(rng);
        // A large message on a slow network should now and then time out between its pieces.
        if app.message_bytes > 1000 && self.network_latency.as_millis() > 10 && app.queue.webhook.is_none() {
            (app.queue.ack_timeout_ms, app.queue.delivery_limit) = (200, Some(1));
        }
        self.apps.push(app);
        self.administrator = rng.random_ratio(1, 3);
        if self.apps.iter().any(|app| app.queue.transient && app.queue.replicas > 1) && rng.random() {
            self.only_bounce_leaders(rng);
        }
    }

    /// A transient queue is judged only while its nodes stay in touch, and is at most risk when a node that has just
    /// restarted wins the election.
    fn only_bounce_leaders(&mut self, rng: &mut Rng) {
        let bounce = |second| Fault {
            nodes: vec![LEADER.into()],
            ..Fault::new(Kind::Crash, Duration::from_secs(second), millis(rng, 1, 200))
        };
        self.faults = (1..self.duration.as_secs()).step_by(2).map(bounce).collect();
    }

    /// Takes a node out at its worst moment, for long enough that the others go on without it.
    fn add_ambushes(&mut self, rng: &mut Rng) {
        let (kind, when) = pick(rng, &AMBUSHES);
        for _ in 0..3 {
            let at = Duration::from_millis(rng.random_range(0..self.duration.as_millis() as u64 / 2));
            let lasts = if kind == Kind::LowDisk { millis(rng, 10, 500) } else { millis(rng, 4000, 12_000) };
            self.faults.push(Fault {
                when: Some(when),
                nodes: vec![THERE.into()],
                ..Fault::new(kind, at, lasts)
            });
            if matches!(when, Path::ReplicaMoveBegun | Path::InstanceMoved) {
                let nodes = vec![node_name(rng.random_range(0..self.nodes))];
                self.faults.push(Fault { nodes, ..Fault::new(Kind::Drain, at, millis(rng, 500, 8000)) });
            } else if when == Path::TransferOfRows {
                self.faults.push(Fault::new(Kind::Backup, at, Duration::ZERO));
            } else if when == Path::BatchCommitted {
                self.faults.push(Fault::new(Kind::ChangeRules, at, lasts));
            } else if when == Path::VoterAdded {
                let replicas = Some(rng.random_range(1..=4));
                self.faults.push(Fault { replicas, ..Fault::new(Kind::SetReplicas, at, Duration::ZERO) });
            }
        }
    }

    fn add_long_outage(&mut self, rng: &mut Rng) {
        let outage = Duration::from_secs(rng.random_range(2 * 3600..3 * 3600));
        self.faults.push(Fault::new(Kind::SinkDown, self.duration / 2, outage));
        self.duration += outage;
        self.settings.check_s = None;
    }
}

fn replicas(rng: &mut Rng) -> u32 {
    pick(rng, &[1, 2, 3, 3, 3, 3, 3, 4, 5, 7])
}

fn queue(number: u32, rng: &mut Rng) -> QueueLoad {
    QueueLoad {
        name: format!("queue{number}"),
        replicas: replicas(rng),
        publishers: rng.random_range(1..=3),
        consumers: rng.random_range(1..=3),
        rate: pick(rng, &[0.3, 3.0, 10.0, 25.0]),
        burst: pick(rng, &[1, 3, 12]),
        message_bytes: pick(rng, &[0, 40, 40, 400]),
        prefetch: pick(rng, &[2, 10, 1000]),
        work_time: Duration::from_millis(pick(rng, &[0, 20, 300])),
        nack_percent: pick(rng, &[0, 10, 30]),
        reject_percent: pick(rng, &[0, 0, 3]),
        leave_percent: pick(rng, &[0, 2, 10]),
    }
}

fn stream(number: u32, rng: &mut Rng) -> StreamLoad {
    let batch_records = pick(rng, &[1, 4, 20]);
    StreamLoad {
        name: format!("stream{number}"),
        replicas: replicas(rng),
        parsers: rng.random_range(1..=3),
        files: rng.random_range(1..=10),
        file_records: batch_records as u64 * pick(rng, &[2, 8, 24]),
        batch_records,
        sqlite: rng.random_ratio(1, 5),
        ..StreamLoad::default()
    }
}

fn fault(kind: Kind, at: Duration, nodes: usize, rng: &mut Rng) -> Fault {
    let mut fault = Fault::new(kind, at, millis(rng, 60, 16_000));
    if kind.takes_nodes() && (kind.needs_nodes() || rng.random_ratio(3, 4)) {
        let count = match kind {
            Kind::CutLink => 2,
            _ if kind.loses_data() || kind == Kind::Remove || rng.random_ratio(2, 3) => 1,
            _ => rng.random_range(1..=nodes),
        };
        fault.nodes = (0..nodes).map(node_name).collect();
        fault.nodes.shuffle(rng);
        fault.nodes.resize(count, LEADER.into());
        if rng.random_ratio(1, 3) {
            fault.nodes[0] = LEADER.into();
        }
    }
    fault.when = rng.random_ratio(1, 3).then(|| pick(rng, &MOMENTS));
    if let Some(first) = fault.nodes.first_mut().filter(|_| fault.when.is_some() && rng.random_ratio(2, 3)) {
        *first = THERE.into();
    }
    fault.percent = kind.takes_percent().then(|| match kind {
        Kind::ClockSkew => rng.random_range(50..=200),
        _ => pick(rng, &[2, 10, 30, 60]),
    });
    fault.by = kind.takes_by().then(|| match kind {
        Kind::ClockAhead | Kind::ClockBack => millis(rng, 1000, 30 * 86_400_000),
        _ => millis(rng, 20, 8000),
    });
    fault.replicas = (kind == Kind::SetReplicas).then(|| rng.random_range(1..=5));
    fault
}
