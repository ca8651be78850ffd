//! Changes environments, tokens and the messaging switch. At the end, the audit log alone must explain the catalog:
//! it has an entry for each change that took effect, and for no other.

use std::collections::{BTreeMap, BTreeSet};

use quayside_core::catalog::{DEFAULT_ENV, tenants};
use quayside_core::router::{Notice, Request};
use quayside_core::{CATALOG, ClientId};
use quayside_protocol::internal::catalog_command::Change;
use quayside_protocol::internal::query::Question;
use quayside_protocol::internal::{CatalogCommand, Reason, Tenants, TokenRecord, command};
use quayside_protocol::v1::{AuditEntry, SetMessagingRequest, SetTokenActiveRequest, Token};
use rand::RngExt;

use super::{Connection, Port, RETRY_US, Workload, is_sound};
use crate::Checked;
use crate::cluster::Cluster;
use crate::history::{Fate, Violation, require};
use crate::paths::Path;

const NAME: &str = "the audit log explains the catalog";
const ACTION: &str = "simulated";
/// Few, so that changes collide.
const NAMES: [&str; 3] = ["red", "green", "blue"];

#[derive(Default)]
pub struct Tenancy {
    connection: Option<Connection>,
    /// By ticket, which is also the target of its entry.
    changes: Vec<(Change, Fate)>,
    unanswered: usize,
    reading: bool,
    log: Vec<AuditEntry>,
}

/// The switch of each environment, with the cluster's under an empty name, and each token's environment and switch.
#[derive(Debug, PartialEq)]
struct Model {
    messaging: BTreeMap<String, bool>,
    tokens: BTreeMap<String, (String, bool)>,
}

impl Model {
    fn of(tenants: &Tenants) -> Model {
        let environments = tenants.environments.values().chain(&tenants.cluster);
        let tokens =
            tenants.tokens.values().flat_map(|record| &record.token).filter(|token| !token.env.is_empty());
        Model {
            messaging: environments.map(|it| (it.name.clone(), it.messaging)).collect(),
            tokens: tokens.map(|token| (token.id.clone(), (token.env.clone(), token.active))).collect(),
        }
    }

    /// Returns whether the change was possible.
    fn apply(&mut self, change: Change) -> bool {
        match change {
            Change::CreateEnvironment(name) => self.messaging.insert(name, true).is_none(),
            Change::DeleteEnvironment(name) => {
                self.tokens.retain(|_, (env, _)| *env != name);
                self.messaging.remove(&name).is_some()
            }
            Change::SetMessaging(it) => self.messaging.insert(it.env, it.on).is_some(),
            Change::AddToken(TokenRecord { token: Some(it), .. }) => {
                self.messaging.contains_key(&it.env)
                    && self.tokens.insert(it.id, (it.env, it.active)).is_none()
            }
            Change::SetTokenActive(it) => {
                self.tokens.get_mut(&it.id).map(|token| token.1 = it.active).is_some()
            }
            _ => false,
        }
    }
}

fn switch(env: &str, on: bool) -> Change {
    Change::SetMessaging(SetMessagingRequest { env: env.into(), all_envs: env.is_empty(), on })
}

fn draw(cluster: &mut Cluster) -> Change {
    let rng = &mut cluster.rng;
    let [env, id] = [(); 2].map(|()| NAMES[rng.random_range(0..NAMES.len())].to_owned());
    match rng.random_range(0..7) {
        0 | 1 => Change::CreateEnvironment(env),
        2 => Change::DeleteEnvironment(env),
        3 => switch(&env, rng.random()),
        4 => switch(if rng.random() { DEFAULT_ENV } else { "" }, rng.random_ratio(2, 3)),
        5 => Change::SetTokenActive(SetTokenActiveRequest { id, active: rng.random() }),
        _ => {
            let token = Token { id, env, role: tenants::MESSAGING.into(), active: true, ..Token::default() };
            Change::AddToken(TokenRecord { token: Some(token), ..TokenRecord::default() })
        }
    }
}

/// The switch that keeps the queues from working, if one does.
fn switched_off(cluster: &Cluster) -> Option<&'static str> {
    let model = Model::of(&cluster.watch.catalog.tenants);
    ["", DEFAULT_ENV].into_iter().find(|&env| model.messaging.get(env) == Some(&false))
}

impl Tenancy {
    fn read_on(&mut self, port: &mut Port) {
        let question = Question::AuditFrom(self.log.len() as u64);
        port.request(self.connection.expect("all nodes are up"), Request::Query { ticket: 0, question });
    }
}

impl Workload for Tenancy {
    fn start(&mut self, port: &mut Port) {
        port.wake_after(RETRY_US, 0);
    }

    fn wake(&mut self, _token: usize, port: &mut Port) -> Checked {
        if port.reconnect(&mut self.connection, Some(CATALOG)) {
            self.unanswered = 0;
        }
        let change = match port.is_ending() {
            true => switched_off(port.cluster).map(|env| switch(env, true)),
            false => Some(draw(port.cluster)),
        };
        if let Some((change, connection)) = change.zip(self.connection).filter(|_| self.unanswered < 4) {
            let ticket = self.changes.len() as u64;
            let audit = vec![AuditEntry {
                action: ACTION.into(),
                target: ticket.to_string(),
                ..AuditEntry::default()
            }];
            let command = CatalogCommand { change: Some(change.clone()), audit };
            port.request(connection, Request::one(ticket, command::Kind::Catalog(Box::new(command))));
            self.changes.push((change, Fate::Unknown));
            self.unanswered += 1;
        }
        let pause_us = port.cluster.about(2 * RETRY_US);
        port.wake_after(pause_us, 0);
        Ok(())
    }

    fn notice(&mut self, client: ClientId, notice: Notice, port: &mut Port) -> Checked {
        match notice {
            Notice::Done { ticket, result } => {
                self.unanswered -= usize::from(self.connection.is_some_and(|it| it.client == client));
                let fate = match result {
                    Ok(_) => Fate::Confirmed,
                    Err(refusal) if refusal.reason() == Reason::OutcomeUnknown => Fate::Unknown,
                    Err(_) => Fate::Refused,
                };
                port.cluster.paths.reach_if(Path::ChangeRefused, fate == Fate::Refused);
                self.changes[ticket as usize].1 = fate;
            }
            Notice::Answer(answer) if answer.audit.is_empty() => self.reading = false,
            Notice::Answer(answer) => {
                self.log.extend(answer.audit);
                self.read_on(port);
            }
            _ => {}
        }
        Ok(())
    }

    fn unfinished(&self, cluster: &Cluster) -> Option<String> {
        let waits = self.unanswered > 0 && self.connection.is_some_and(|it| is_sound(it, cluster));
        (waits || self.reading || switched_off(cluster).is_some())
            .then(|| "the administrator has no answer".into())
    }

    fn audit(&mut self, port: &mut Port) {
        port.reconnect(&mut self.connection, Some(CATALOG));
        self.reading = true;
        self.read_on(port);
    }

    fn judge(&mut self, cluster: &mut Cluster) -> Result<Option<String>, Violation> {
        let messaging = ["", DEFAULT_ENV].map(|env| (env.to_owned(), true)).into();
        let (mut model, mut logged) = (Model { messaging, tokens: BTreeMap::new() }, BTreeSet::new());
        for (entry, number) in self.log.iter().zip(0..) {
            require!(NAME, entry.number == number, "entry {number} is {entry:?}");
            let Some(ticket) = entry.target.parse::<usize>().ok().filter(|_| entry.action == ACTION) else {
                continue;
            };
            let (change, fate) = &self.changes[ticket];
            let took_effect = *fate != Fate::Refused && logged.insert(ticket) && model.apply(change.clone());
            require!(NAME, took_effect, "entry {number} is of {change:?}, which had no effect");
        }
        for (ticket, (change, fate)) in self.changes.iter().enumerate() {
            require!(NAME, *fate != Fate::Confirmed || logged.contains(&ticket), "{change:?} has no entry");
        }
        let real = Model::of(&cluster.watch.catalog.tenants);
        require!(NAME, model == real, "the log gives {model:?}, but the catalog has {real:?}");
        Ok(Some(format!("administrator: {} of {} changes took effect", logged.len(), self.changes.len())))
    }
}
