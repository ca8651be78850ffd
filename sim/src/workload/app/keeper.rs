//! Declares an application's queue, does chores on it, and declares it again once it has gone.

use std::collections::BTreeSet;

use quayside_core::catalog::DEFAULT_ENV;
use quayside_core::router::{Notice, Request};
use quayside_core::{CATALOG, ClientId, GroupId};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::internal::query::Question;
use quayside_protocol::internal::{Answer, Browse, CloseIf, Declare, Reason, Resolve, command::Kind};
use quayside_protocol::v1::{ApplyRequest, QueueSpec};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Shared;
use crate::Checked;
use crate::history::require;
use crate::paths::Path;
use crate::scenario::{Chore, edit};
use crate::tolerance::is_rebuilding;
use crate::workload::{Connection, Port, RETRY_US};

pub struct Keeper {
    spec: QueueSpec,
    /// Set until `spec` is confirmed.
    declaring: bool,
    /// Set while a declaration is on its way, with what it declares.
    to_catalog: Option<Connection>,
    declared: QueueSpec,
    to_queue: Option<Connection>,
    closed: BTreeSet<GroupId>,
}

impl Keeper {
    pub fn new(spec: QueueSpec) -> Keeper {
        let (declared, closed) = Default::default();
        Keeper { spec, declaring: true, to_catalog: None, declared, to_queue: None, closed }
    }

    pub fn is_declaring(&self) -> bool {
        self.declaring
    }

    pub fn has_closed(&self, group: GroupId) -> bool {
        self.closed.contains(&group)
    }

    pub fn set_replicas(&mut self, replicas: u32) {
        (self.spec.replicas, self.declaring) = (replicas, true);
    }

    /// Returns the time until its next turn.
    pub fn turn(&mut self, app: &Shared, port: &mut Port) -> u64 {
        let group = app.group(port.cluster);
        // A new queue might be founded on a store that is lost, and never have a majority.
        let may_declare = !port.is_ending() && !is_rebuilding(port.cluster);
        self.declaring |= group.is_none() && may_declare;
        port.follow(&mut self.to_queue, group);
        let chore = app.load.chores.choose(&mut port.cluster.rng).filter(|_| !port.is_ending());
        if let Some((&chore, connection)) = chore.zip(self.to_queue) {
            self.do_chore(chore, connection, may_declare, port);
        }
        if self.declaring
            && port.reconnect(&mut self.to_catalog, Some(CATALOG))
            && let Some(connection) = self.to_catalog
        {
            self.declared = self.spec.clone();
            let request = ApplyRequest {
                env: DEFAULT_ENV.into(),
                queues: vec![self.spec.clone()],
                ..Default::default()
            };
            let declare = Declare { request: Some(request), ..Declare::default() };
            port.request(connection, Request::one(0, Change::Declare(declare).into()));
        }
        port.cluster.about(RETRY_US)
    }

    fn do_chore(&mut self, chore: Chore, connection: Connection, may_declare: bool, port: &mut Port) {
        let rng = &mut port.cluster.rng;
        let (ticket, from) = (chore as u64, rng.random_range(0..8u64).pow(2));
        let request = match chore {
            Chore::Browse => {
                Request::Query { ticket, question: Question::Browse(Browse { from, count: 10 }) }
            }
            Chore::Replay | Chore::Discard => {
                Request::Query { ticket, question: Question::FailedFrom(from / 4) }
            }
            Chore::Purge if rng.random_ratio(1, 5) => Request::one(ticket, Kind::Purge(true)),
            Chore::Delete if rng.random_ratio(1, 15) => {
                self.closed.insert(connection.group);
                let conditions = CloseIf { unused: rng.random(), empty: rng.random() };
                Request::one(ticket, if rng.random() { Kind::Close(true) } else { Kind::CloseIf(conditions) })
            }
            Chore::Touch => Request::one(ticket, Kind::Touch(true)),
            Chore::Edit if may_declare && rng.random_ratio(1, 4) => {
                edit(&mut self.spec, rng);
                return self.declaring = true;
            }
            _ => return,
        };
        port.request(connection, request);
    }

    pub fn notice(&mut self, client: ClientId, notice: Notice, app: &mut Shared, port: &mut Port) -> Checked {
        let its = |connection: Option<Connection>| connection.filter(|it| it.client == client);
        match (notice, its(self.to_queue)) {
            (Notice::Done { result, .. }, _) if its(self.to_catalog).is_some() => {
                self.declaring = result.is_err() || self.declared != self.spec;
                port.close(&mut self.to_catalog);
                let refusal = result.err().filter(|refusal| refusal.reason() != Reason::OutcomeUnknown);
                require!("only refusals with cause", refusal.is_none(), "a declaration met {refusal:?}");
            }
            (Notice::Answer(answer), Some(connection)) if answer.ticket == Chore::Browse as u64 => {
                port.cluster.paths.reach_if(Path::MessageBrowsed, !answer.glimpses.is_empty());
                app.claims.of(connection.group).glimpses.extend(answer.glimpses);
            }
            (Notice::Answer(answer), Some(connection)) => resolve(*answer, connection, port),
            _ => {}
        }
        Ok(())
    }
}

/// Resolves some of the failures. A second operator may do the opposite, from the same page.
fn resolve(
    Answer { ticket, failed_rows, mut unresolved, .. }: Answer,
    connection: Connection,
    port: &mut Port,
) {
    if unresolved.is_empty() || port.is_ending() {
        return;
    }
    for numbers in &mut unresolved {
        numbers.start = port.cluster.rng.random_range(numbers.start..numbers.end);
    }
    let resolve = Resolve { replay: ticket == Chore::Replay as u64, rows: failed_rows, numbers: unresolved };
    let opposite = port.cluster.chance(20).then(|| Resolve { replay: !resolve.replay, ..resolve.clone() });
    for resolve in [resolve].into_iter().chain(opposite) {
        port.request(connection, Request::one(ticket, Kind::Resolve(resolve)));
    }
}
