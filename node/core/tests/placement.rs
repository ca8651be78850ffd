use std::collections::BTreeSet;

use quayside_core::catalog::Catalog;
use quayside_core::peers::{Peer, Peers, Presence};
use quayside_core::placement::plan;
use quayside_protocol::internal::{Declare, Founding, NodeRecord};
use quayside_protocol::v1::{ApplyRequest, QueueSpec, SinkSpec, StreamSpec};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::{RngExt, SeedableRng};

fn node(store: u64, number: u64) -> NodeRecord {
    NodeRecord { store, name: format!("n{number}"), address: format!("n{number}"), ..NodeRecord::default() }
}

fn declaration(rng: &mut Rng) -> Declare {
    let (name, replicas) = (rng.random_range(0..4), rng.random_range(1..6));
    let url = if rng.random() { "sqlite:/a" } else { "postgres://a" }.into();
    let sink = Some(SinkSpec { url, ..SinkSpec::default() });
    let request = ApplyRequest {
        env: quayside_core::catalog::DEFAULT_ENV.into(),
        queues: vec![QueueSpec { name: format!("q{name}"), replicas, ..QueueSpec::default() }],
        streams: vec![StreamSpec { name: format!("s{name}"), replicas, sink, ..StreamSpec::default() }],
        ..ApplyRequest::default()
    };
    Declare { request: Some(request), ..Declare::default() }
}

#[test]
fn planning_again_changes_nothing_and_no_node_has_a_queue_twice() {
    for seed in 0..300 {
        let rng = &mut Rng::seed_from_u64(seed);
        let founding =
            Founding { cluster: 1, nodes: (1..=rng.random_range(1..6)).map(|it| node(it, it)).collect() };
        let (mut catalog, mut peers) = (Catalog::founded(&founding), Peers::default());
        for _ in 0..20 {
            // Stores from 8 on come under a name that is taken, as after the loss of a disk.
            let store = rng.random_range(1..12);
            let presence =
                [Presence::Up, Presence::Up, Presence::Silent, Presence::Gone][rng.random_range(0..4)];
            let (node, founding) = (node(store, (store - 1) % 7 + 1), Some(founding.clone()));
            peers.heard.insert(store, Peer { node, boot: 1, founding, presence, disk_low: false });
            peers.listened |= rng.random_ratio(1, 5);
            catalog.declare(&declaration(rng)).unwrap();
            // One plan admits nodes, and one places.
            for _ in 0..2 {
                plan(&catalog, &peers).map(|plan| catalog.follow(plan)).transpose().unwrap();
            }
            assert_eq!(plan(&catalog, &peers), None, "seed {seed}");
            for queue in catalog.queues.values() {
                let stores: Vec<_> =
                    quayside_core::catalog::members(queue).map(|member| member.store).collect();
                assert_eq!(stores.len(), stores.iter().collect::<BTreeSet<_>>().len(), "seed {seed}");
            }
        }
    }
}
