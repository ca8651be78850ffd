use std::collections::BTreeSet;

use quayside_core::catalog::{self, Catalog, DEFAULT_ENV, ZONE, items};
use quayside_core::peers::{Peer, Peers, Presence};
use quayside_core::placement::{Survey, plan};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::internal::{Declare, Founding, Gauge, NodeRecord, Role, Settled};
use quayside_protocol::v1::{ApplyRequest, Move, ParserSpec, QueueSpec, SinkSpec, StreamSpec, Supervision};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

struct Cluster {
    founding: Founding,
    catalog: Catalog,
    peers: Peers,
}

fn node(store: u64, number: u64, zones: u64) -> NodeRecord {
    let (name, labels) = (format!("n{number}"), [(ZONE.into(), (number % zones).to_string())].into());
    NodeRecord { store, address: name.clone(), name, labels, cores: 4, ..NodeRecord::default() }
}

fn stream(name: String, instances: u32, autoscale: bool) -> StreamSpec {
    let supervision = Some(Supervision { autoscale, ..Supervision::default() });
    StreamSpec {
        name,
        parser: Some(ParserSpec { instances, supervision, ..ParserSpec::default() }),
        ..StreamSpec::default()
    }
}

impl Cluster {
    fn new(nodes: u64, zones: u64) -> Cluster {
        let founding = Founding { cluster: 1, nodes: (1..=nodes).map(|it| node(it, it, zones)).collect() };
        let mut cluster = Cluster { catalog: Catalog::founded(&founding), founding, peers: Peers::default() };
        (1..=nodes).for_each(|it| cluster.hear(node(it, it, zones), Presence::Up));
        cluster
    }

    fn hear(&mut self, node: NodeRecord, presence: Presence) {
        let (store, founding) = (node.store, Some(self.founding.clone()));
        let peer = Peer { node, boot: 1, founding, presence, disk_low: false, leaving: false, calm: true };
        self.peers.heard.insert(store, peer);
    }

    fn declare(&mut self, queues: Vec<QueueSpec>, streams: Vec<StreamSpec>) {
        let request =
            Some(ApplyRequest { env: DEFAULT_ENV.into(), queues, streams, ..ApplyRequest::default() });
        self.catalog.declare(&Declare { request, ..Declare::default() }).unwrap();
    }

    fn follow(&mut self, survey: &Survey) -> Vec<Move> {
        plan(&self.catalog, &self.peers, survey)
            .map(|plan| self.catalog.follow(plan).unwrap())
            .unwrap_or_default()
    }

    fn finish_moves(&mut self) {
        for queue in self.catalog.clone().queues.values().filter(|queue| catalog::is_moving(queue)) {
            let version = queue.intent.as_ref().unwrap().version;
            self.catalog.change(Change::Settled(Settled { group: queue.group, version })).unwrap();
        }
    }

    /// `shares` gives each parser's busy and occupied time, per mille.
    fn survey(&self, mut shares: impl FnMut() -> (u32, u32)) -> Survey {
        let mut gauges = Vec::new();
        for (group, item) in self
            .catalog
            .queues
            .iter()
            .filter_map(|(&group, it)| Some((group, items::item(it, Role::Parser)?)))
        {
            for (assignment, number) in item.instances.iter().zip(0..) {
                let ((busy, occupied), role) = (shares(), Role::Parser.into());
                gauges.push(Gauge {
                    group,
                    role,
                    number,
                    epoch: assignment.epoch,
                    era: item.era,
                    busy,
                    occupied,
                    steady: true,
                });
            }
        }
        Survey { is_check: true, ..Survey::of(gauges) }
    }
}

#[test]
fn planning_again_changes_nothing_and_no_node_has_a_queue_twice() {
    for seed in 0..400 {
        let rng = &mut Rng::seed_from_u64(seed);
        let zones = rng.random_range(1..4);
        let mut cluster = Cluster::new(rng.random_range(1..6), zones);
        for _ in 0..25 {
            // Stores from 8 on come under a name that is taken, as after the loss of a disk.
            let store = rng.random_range(1..12);
            let presence =
                [Presence::Up, Presence::Up, Presence::Silent, Presence::Gone][rng.random_range(0..4)];
            cluster.hear(node(store, (store - 1) % 7 + 1, zones), presence);
            let (name, replicas) = (rng.random_range(0..8), rng.random_range(1..6));
            let url = if rng.random_ratio(1, 4) { "sqlite:/a" } else { "postgres://a" }.into();
            let sink = Some(SinkSpec { url, ..SinkSpec::default() });
            let stream = StreamSpec {
                replicas,
                sink,
                ..stream(format!("s{name}"), rng.random_range(0..5), rng.random())
            };
            cluster.declare(
                vec![QueueSpec { name: format!("q{name}"), replicas, ..QueueSpec::default() }],
                vec![stream],
            );
            match rng.random_range(0..8) {
                0 => drop(cluster.catalog.change(Change::Drain(rng.random_range(1..12)))),
                1 => drop(cluster.catalog.change(Change::Resume(rng.random_range(1..12)))),
                2..5 => cluster.finish_moves(),
                _ => {}
            }
            let mut survey =
                cluster.survey(|| [(0, 0), (300, 400), (950, 1000), (1000, 1000)][rng.random_range(0..4)]);
            survey.overdue.extend((1..12).filter(|_| rng.random_ratio(1, 4)));
            // Changes of the nodes go first, and alone.
            while plan(&cluster.catalog, &cluster.peers, &survey).is_some_and(|plan| plan.queues.is_empty()) {
                cluster.follow(&survey);
            }
            let moves = cluster.follow(&survey);
            assert!(moves.iter().all(|made| !made.reason.is_empty()), "seed {seed}");
            let again = cluster.follow(&survey);
            assert_eq!(
                (again, plan(&cluster.catalog, &cluster.peers, &survey)),
                (Vec::new(), None),
                "seed {seed}"
            );
            for queue in cluster.catalog.queues.values() {
                let stores: Vec<_> = catalog::members(queue).map(|member| member.store).collect();
                assert_eq!(stores.len(), stores.iter().collect::<BTreeSet<_>>().len(), "seed {seed}");
            }
        }
    }
}

#[test]
fn autoscaling_adds_for_busy_time_alone_and_removes_only_what_the_rest_can_carry() {
    for (instances, shares, wanted) in [
        (1, (920, 920), 2),
        (1, (890, 1000), 1),
        (2, (460, 460), 2),
        (2, (390, 390), 1),
        (4, (500, 500), 3),
        (4, (510, 510), 4),
        (3, (100, 1000), 3),
        (1, (0, 0), 1),
        (10, (1000, 1000), 10),
    ] {
        let mut cluster = Cluster::new(1, 1);
        cluster.declare(Vec::new(), vec![stream("s".into(), instances, true)]);
        cluster.follow(&Survey::default());
        cluster.follow(&cluster.survey(|| shares));
        let count = items::instances(cluster.catalog.queue(DEFAULT_ENV, "s").unwrap(), Role::Parser).len();
        assert_eq!(count, wanted, "{instances} at {shares:?}");
    }
}

#[test]
fn a_new_node_gets_just_its_share_of_replicas_a_few_at_a_time() {
    let mut cluster = Cluster::new(3, 1);
    cluster.declare(
        (0..40).map(|it| QueueSpec { name: it.to_string(), ..QueueSpec::default() }).collect(),
        Vec::new(),
    );
    cluster.follow(&Survey::default());
    cluster.hear(node(4, 4, 1), Presence::Up);
    cluster.follow(&Survey::default());
    let rounds = [(); 5].map(|()| {
        cluster.finish_moves();
        cluster.follow(&Survey::default()).iter().filter(|made| made.what == "replica").count()
    });
    assert_eq!(rounds, [8, 8, 8, 6, 0]);
    let leads = |store| {
        cluster.catalog.queues.values().filter(|it| it.intent.as_ref().unwrap().leader == store).count()
    };
    assert_eq!([1, 2, 3, 4].map(leads), [10; 4]);
}

#[test]
fn a_parser_starts_beside_its_leader_and_one_move_relieves_a_busy_node() {
    let mut cluster = Cluster::new(3, 1);
    cluster.declare(Vec::new(), (0..6).map(|it| stream(it.to_string(), 1, false)).collect());
    cluster.follow(&Survey::default());
    let homes: Vec<_> =
        cluster.catalog.queues.values().map(|it| items::instances(it, Role::Parser)[0].store).collect();
    let leaders = cluster.catalog.queues.values().map(|it| it.intent.as_ref().unwrap().leader);
    assert!(leaders.eq(homes.iter().copied()));
    let mut shares = homes.iter().map(|&home| if home == 1 { (600, 600) } else { (20, 20) });
    let moves = cluster.follow(&cluster.survey(|| shares.next().unwrap()));
    assert_eq!(moves[0].reason, "n1 was at 30% usage, and n2 at 1%");
    assert_eq!(moves.iter().filter(|made| made.from == "n1").count(), 1);
}
