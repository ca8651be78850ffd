//! Declares the queues and streams, and later changes their replicas, instances and databases.

use quayside_core::catalog::DEFAULT_ENV;
use quayside_core::router::{Notice, Request};
use quayside_core::{CATALOG, ClientId};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::internal::{Declare, Reason};
use quayside_protocol::v1::connector_spec::Source;
use quayside_protocol::v1::{
    ApplyRequest, ConnectorSpec, DirectorySpec, ParserSpec, QueueSpec, SinkSpec, StreamSpec,
};
use rand::RngExt;

use super::{Connection, Port, RETRY_US, Workload};
use crate::cluster::Cluster;
use crate::history::require;
use crate::scenario::{Fault, Kind, StreamLoad};
use crate::{Checked, Scenario};

/// Few, so that a stream also moves back to one that it has left.
const DATABASES: u32 = 3;

pub struct Operator {
    wanted: ApplyRequest,
    connection: Option<Connection>,
    /// Counts changes of `wanted`: the last one, the last sent and the last confirmed.
    version: u64,
    sent: u64,
    confirmed: u64,
}

fn stream_spec(load: &StreamLoad) -> StreamSpec {
    let directory =
        DirectorySpec { path: load.name.clone(), settle_ms: Some(200), ..DirectorySpec::default() };
    let url = if load.sqlite { "sqlite:0" } else { "postgres:0" };
    StreamSpec {
        name: load.name.clone(),
        connector: Some(ConnectorSpec {
            source: Some(Source::Directory(directory)),
            instances: load.connectors,
            supervision: Some(load.supervision.clone()),
            ..ConnectorSpec::default()
        }),
        parser: Some(ParserSpec {
            instances: load.parsers,
            supervision: Some(load.supervision.clone()),
            ..ParserSpec::default()
        }),
        sink: Some(SinkSpec { url: url.into(), table: load.name.clone(), ..SinkSpec::default() }),
        replicas: load.replicas,
        failed_max: u64::MAX,
        ..StreamSpec::default()
    }
}

impl Operator {
    pub fn new(scenario: &Scenario) -> Operator {
        let queues = scenario.queues.iter().map(|load| QueueSpec {
            name: load.name.clone(),
            replicas: load.replicas,
            delivery_limit: Some(0),
            ..QueueSpec::default()
        });
        let wanted = ApplyRequest {
            env: DEFAULT_ENV.into(),
            queues: queues.collect(),
            streams: scenario.all_streams().map(|load| stream_spec(&load)).collect(),
            ..ApplyRequest::default()
        };
        Operator { wanted, connection: None, version: 1, sent: 0, confirmed: 0 }
    }

    fn persist(&mut self, port: &mut Port) {
        if self.is_changing_catalog() {
            self.apply(port);
            port.wake_after(RETRY_US, 0);
        }
    }

    fn apply(&mut self, port: &mut Port) {
        if port.reconnect(&mut self.connection, Some(CATALOG)) {
            self.sent = self.confirmed;
        }
        let Some(connection) = self.connection.filter(|_| self.sent < self.version) else { return };
        self.sent = self.version;
        let sinks = self.wanted.streams.iter().filter_map(|stream| stream.sink.clone());
        let sink_locations = sinks.map(|sink| (sink.table, sink.url)).collect();
        let declare = Declare { request: Some(self.wanted.clone()), sink_locations, ..Declare::default() };
        port.request(connection, Request::one(self.version, Change::Declare(declare).into()));
    }
}

impl Workload for Operator {
    fn start(&mut self, port: &mut Port) {
        port.wake_after(RETRY_US / 4, 0);
    }

    fn wake(&mut self, _token: usize, port: &mut Port) -> Checked {
        self.persist(port);
        Ok(())
    }

    fn notice(&mut self, _client: ClientId, notice: Notice, _port: &mut Port) -> Checked {
        match notice {
            Notice::Done { ticket, result: Ok(_) } => self.confirmed = self.confirmed.max(ticket),
            Notice::Done { result: Err(refusal), .. } => {
                let excused = refusal.reason() == Reason::OutcomeUnknown;
                require!(
                    "only refusals with cause",
                    excused,
                    "a declaration was refused: {}",
                    refusal.message
                );
                self.sent = self.confirmed;
            }
            _ => {}
        }
        Ok(())
    }

    fn fault(&mut self, fault: &Fault, port: &mut Port) {
        match (fault.kind, fault.replicas) {
            (Kind::SetReplicas, Some(replicas)) => {
                self.wanted.queues.iter_mut().for_each(|queue| queue.replicas = replicas);
                self.wanted.streams.iter_mut().for_each(|stream| stream.replicas = replicas);
            }
            (Kind::SetInstances, _) => {
                for stream in &mut self.wanted.streams {
                    stream.connector.get_or_insert_default().instances = port.cluster.rng.random_range(1..=3);
                    stream.parser.get_or_insert_default().instances = port.cluster.rng.random_range(1..=4);
                }
            }
            (Kind::MoveSink, _) => {
                for sink in self.wanted.streams.iter_mut().flat_map(|stream| &mut stream.sink) {
                    let present = sink.url.pop().and_then(|digit| digit.to_digit(10)).unwrap_or(0);
                    sink.url +=
                        &((present + port.cluster.rng.random_range(1..DATABASES)) % DATABASES).to_string();
                }
            }
            _ => return,
        }
        self.version += 1;
        self.persist(port);
    }

    fn is_changing_catalog(&self) -> bool {
        self.confirmed < self.version
    }

    fn unfinished(&self, _cluster: &Cluster) -> Option<String> {
        self.is_changing_catalog().then(|| "a declaration is not confirmed".into())
    }
}
