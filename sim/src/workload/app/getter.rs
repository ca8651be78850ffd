//! Gets messages through one node, and settles them by their receipts through any other.

use quayside_core::router::{Notice, Request};
use quayside_core::{ClientId, GroupId, StoreId};
use quayside_protocol::internal::{Reason, Settle, command::Kind};
use rand::RngExt;

use super::taker::{Held, decide, receive};
use super::{Client, Shared};
use crate::cluster::Cluster;
use crate::history::require;
use crate::paths::Path;
use crate::workload::{Connection, Port, is_sound};
use crate::{Checked, MS, SECOND};

const TURN_US: u64 = 60 * MS;
const COUNT_MAX: u32 = 20;
/// A delivery that times out on its way never arrives.
const COLLECT_US: u64 = 2 * SECOND;

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Idle,
    Waiting {
        until_us: u64,
    },
    Stopping,
    Collecting {
        deliveries: u64,
        until_us: u64,
    },
    Detaching,
    Settling,
}

#[derive(Default)]
pub struct Getter {
    connection: Option<Connection>,
    stage: Stage,
    count: u32,
    held: Vec<Held>,
    /// Where the get was made.
    source: Option<(Connection, StoreId)>,
    settles: Vec<(Settle, Vec<u64>)>,
}

impl Getter {
    fn get(&mut self, group: Option<GroupId>, port: &mut Port) {
        port.follow(&mut self.connection, group);
        let Some(connection) = self.connection else { return };
        self.source = port.cluster.nodes[connection.life.node].store.map(|store| (connection, store));
        self.count = port.cluster.rng.random_range(1..=COUNT_MAX);
        self.held.clear();
        port.request(connection, Request::Get { count: self.count });
        self.stage = Stage::Waiting { until_us: port.cluster.now_us() + port.cluster.about(SECOND / 2) };
        if port.cluster.chance(30) {
            self.stop(connection, port);
        }
    }

    fn stop(&mut self, connection: Connection, port: &mut Port) {
        port.request(connection, Request::Stop { ticket: 0 });
        self.stage = Stage::Stopping;
    }

    fn detach(&mut self, connection: Connection, port: &mut Port) {
        // As when a response is full.
        if port.cluster.chance(20) {
            self.held.truncate(self.held.len().div_ceil(2));
        }
        let keep = self.held.last().map_or(0, |last| last.number + 1);
        port.request(connection, Request::Detach { ticket: 0, keep });
        self.stage = Stage::Detaching;
    }

    fn leave(&mut self, app: &mut Shared, port: &mut Port) {
        port.close(&mut self.connection);
        let Some((source, holder)) = self.source else { return };
        self.settles = decide(&self.held, source.group, app, port);
        self.settles.iter_mut().for_each(|(settle, _)| settle.holder = holder);
        self.stage = Stage::Settling;
    }

    fn settle(&mut self, port: &mut Port) {
        let (Some((settle, _)), Some((source, _))) = (self.settles.last(), self.source) else {
            return self.stage = Stage::Idle;
        };
        if port.reconnect(&mut self.connection, Some(source.group))
            && let Some(connection) = self.connection
        {
            port.request(connection, Request::one(0, Kind::Settle(settle.clone())));
        }
    }

    /// At rest there is nothing to get, and asking would keep the queue awake.
    fn has_work(app: &Shared, port: &Port) -> bool {
        let status = || crate::workload::status(app.group(port.cluster)?, port.cluster);
        !port.is_ending() || status().is_some_and(|status| status.ready > 0)
    }
}

impl Client for Getter {
    fn turn(&mut self, app: &mut Shared, port: &mut Port) -> u64 {
        let now_us = port.cluster.now_us();
        match (self.stage, self.connection.filter(|&it| is_sound(it, port.cluster))) {
            (Stage::Idle, _) if Getter::has_work(app, port) => self.get(app.group(port.cluster), port),
            (Stage::Idle, _) => {}
            (Stage::Settling, _) => self.settle(port),
            (_, None) => self.leave(app, port),
            (Stage::Waiting { until_us }, Some(connection))
                if now_us >= until_us || !self.held.is_empty() =>
            {
                self.stop(connection, port);
            }
            (Stage::Collecting { deliveries, until_us }, Some(connection))
                if now_us >= until_us || self.held.last().map_or(0, |last| last.number + 1) >= deliveries =>
            {
                self.detach(connection, port);
            }
            _ => {}
        }
        port.cluster.about(TURN_US)
    }

    fn owns(&self, client: ClientId) -> bool {
        self.connection.is_some_and(|it| it.client == client)
    }

    fn notice(&mut self, notice: Notice, app: &mut Shared, port: &mut Port) -> Checked {
        let Some(connection) = self.connection else { return Ok(()) };
        match (notice, self.stage) {
            (Notice::Done { result: Ok(deliveries), .. }, Stage::Stopping) => {
                self.stage = Stage::Collecting { deliveries, until_us: port.cluster.now_us() + COLLECT_US };
            }
            (Notice::Done { result, .. }, Stage::Settling) => {
                port.close(&mut self.connection);
                if result.as_ref().is_err_and(|refusal| refusal.reason() == Reason::OutcomeUnknown) {
                    return Ok(());
                }
                let (_, acknowledged) = self.settles.pop().expect("one is on its way");
                if result.is_ok() {
                    app.claims
                        .of(connection.group)
                        .acks
                        .extend(acknowledged.into_iter().map(|id| (id, true)));
                    let restarted = self.source.is_some_and(|(source, _)| !is_sound(source, port.cluster));
                    port.cluster.paths.reach_if(Path::ReceiptOutlivedNode, restarted);
                }
            }
            (Notice::Done { .. } | Notice::Ended { .. }, _) => self.leave(app, port),
            (notice, _) => receive(notice, connection, &mut self.held, app, port)?,
        }
        if let (Stage::Collecting { deliveries, .. }, Some(last)) = (self.stage, self.held.last()) {
            require!(
                "a get ends at its stop",
                last.number < deliveries,
                "delivery {} of {deliveries}",
                last.number
            );
        }
        Ok(())
    }

    fn awaits(&self, _cluster: &Cluster) -> Option<&'static str> {
        (!matches!(self.stage, Stage::Idle)).then_some("a get")
    }
}
