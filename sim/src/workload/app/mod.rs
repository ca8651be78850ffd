//! An application that uses all of a queue's features, and an operator who meddles with its queue.
//!
//! The clients only note what they were told. At the end that is compared with the queue's log, whose every step
//! the rules in `checkers::trail` judge.

mod claims;
mod getter;
mod keeper;
mod sender;
mod survey;
mod taker;
mod transience;

use quayside_core::catalog::name;
use quayside_core::queue::rules;
use quayside_core::router::Notice;
use quayside_core::{ClientId, GroupId};
use quayside_protocol::v1::QueueSpec;

use self::claims::Claims;
use self::getter::Getter;
use self::keeper::Keeper;
use self::sender::Sender;
use self::survey::Survey;
use self::taker::Taker;
use self::transience::Transience;
use super::audit::Audit;
use super::{Port, RETRY_US, Workload, backlog, group_of, newest, status};
use crate::checkers::trail::{self, Closure, End, Trail};
use crate::checkers::usage;
use crate::cluster::Cluster;
use crate::history::{Violation, require};
use crate::paths::Path;
use crate::scenario::{AppLoad, Fault, Kind};
use crate::{Checked, Scenario};

/// What the clients of one application share.
struct Shared {
    load: AppLoad,
    claims: Claims,
}

impl Shared {
    fn group(&self, cluster: &Cluster) -> Option<GroupId> {
        group_of(&self.load.queue.name, cluster)
    }
}

trait Client {
    /// Returns the time until its next turn.
    fn turn(&mut self, app: &mut Shared, port: &mut Port) -> u64;

    fn owns(&self, client: ClientId) -> bool;

    fn notice(&mut self, notice: Notice, app: &mut Shared, port: &mut Port) -> Checked;

    /// What it is waiting for, if the run may not end before that.
    fn awaits(&self, _cluster: &Cluster) -> Option<&'static str> {
        None
    }
}

pub struct App {
    shared: Shared,
    keeper: Keeper,
    clients: Vec<Box<dyn Client>>,
    /// Each queue that has had its name.
    groups: Vec<GroupId>,
    transience: Transience,
    audit: Audit,
    survey: Survey,
}

impl App {
    pub fn new(load: &AppLoad, scenario: &Scenario) -> App {
        let senders = (0..load.publishers).map(|_| Box::new(Sender::default()) as Box<dyn Client>);
        let takers = (0..load.consumers).map(|_| Box::new(Taker::default()) as _);
        let getters = (0..load.getters).map(|_| Box::new(Getter::default()) as _);
        App {
            shared: Shared { load: load.clone(), claims: Claims::new(scenario) },
            keeper: Keeper::new(QueueSpec { replicas: rules::replicas(&load.queue), ..load.queue.clone() }),
            clients: senders.chain(takers).chain(getters).collect(),
            groups: Vec::new(),
            transience: Transience::default(),
            audit: Audit::default(),
            survey: Survey::default(),
        }
    }

    fn judge_living(&self, group: GroupId, trail: &Trail, cluster: &Cluster) -> Checked {
        let queue = &cluster.watch.catalog.queues[&group];
        require!("a closed queue is deleted", trail.closure.is_none(), "{} is still there", name(queue));
        let (logged, declared) = (trail.settings_revision, queue.spec_revision);
        require!("settings take effect", logged == declared, "the queue has revision {logged} of {declared}");
        let mut listed: Vec<_> = self.audit.failures.iter().map(|failure| failure.message_id).collect();
        listed.sort_unstable();
        let failed = trail.failed();
        require!(
            "each message is accounted for",
            listed == failed,
            "{failed:?} failed, and {listed:?} are listed"
        );
        self.survey.check(&failed)?;
        usage::check_live(&newest(group, cluster).expect("the queue is at rest").usage(), trail.taken.len())
    }
}

impl Workload for App {
    fn start(&mut self, port: &mut Port) {
        let load = &self.shared.load;
        port.cluster.watch.body_bytes.insert(load.queue.name.clone(), load.message_bytes);
        let troubles = (load.nack_percent, load.stall_percent);
        port.cluster
            .endpoints
            .troubles
            .extend(load.queue.webhook.iter().map(|it| (it.url.clone(), troubles)));
        (0..=self.clients.len()).for_each(|token| port.wake_after(RETRY_US / 8, token));
    }

    fn wake(&mut self, token: usize, port: &mut Port) -> Checked {
        let group = self.shared.group(port.cluster);
        self.groups.extend(group.filter(|group| !self.groups.contains(group)));
        let pause_us = match self.clients.get_mut(token) {
            Some(client) => client.turn(&mut self.shared, port),
            None => {
                if self.shared.load.queue.transient {
                    self.transience.look(group, &self.shared.claims, port.cluster);
                }
                if port.is_ending() {
                    port.cluster.endpoints.troubles.clear();
                }
                self.keeper.turn(&self.shared, port)
            }
        };
        port.wake_after(pause_us, token);
        Ok(())
    }

    fn notice(&mut self, client: ClientId, notice: Notice, port: &mut Port) -> Checked {
        if let Some(owner) = self.clients.iter_mut().find(|it| it.owns(client)) {
            return owner.notice(notice, &mut self.shared, port);
        }
        match notice {
            Notice::Answer(answer) if self.audit.owns(client) => self.audit.answered(*answer, port),
            Notice::Answer(answer) if let Some(group) = self.survey.group_of(client) => {
                self.survey.answered(&answer.glimpses, port);
                self.shared.claims.of(group).glimpses.extend(answer.glimpses);
            }
            notice => self.keeper.notice(client, notice, &mut self.shared, port)?,
        }
        Ok(())
    }

    fn fault(&mut self, fault: &Fault, _port: &mut Port) {
        if let (Kind::SetReplicas, Some(replicas)) = (fault.kind, fault.replicas) {
            self.keeper.set_replicas(replicas);
        }
    }

    fn is_changing_catalog(&self) -> bool {
        self.keeper.is_declaring()
    }

    fn unfinished(&self, cluster: &Cluster) -> Option<String> {
        let name = &self.shared.load.queue.name;
        let awaited = self.clients.iter().find_map(|client| client.awaits(cluster));
        let awaited = awaited.or(self.keeper.is_declaring().then_some("a declaration"));
        let awaited = awaited.or((!self.survey.is_done()).then_some("a browse"));
        awaited.map(|what| format!("{what} of {name} is unanswered")).or_else(|| {
            let is_unused = status(self.shared.group(cluster)?, cluster).is_some_and(|it| it.consumers == 0);
            let expires = is_unused && self.shared.load.queue.expires_ms > 0;
            let expiry = || expires.then(|| format!("{name} does not expire"));
            backlog(name, cluster).or_else(expiry).or_else(|| self.audit.unfinished(name))
        })
    }

    fn audit(&mut self, port: &mut Port) {
        if let Some(group) = self.shared.group(port.cluster) {
            self.survey.start(group, port);
            self.audit.start(&self.shared.load.queue.name, port);
        }
    }

    fn judge(&mut self, cluster: &mut Cluster) -> Result<Option<String>, Violation> {
        let (spec, mut ends, mut failed, mut deleted) = (&self.shared.load.queue, Vec::new(), 0, 0);
        for &group in &self.groups {
            let trail = trail::follow(group, cluster)?;
            self.shared.claims.check(group, &trail, cluster)?;
            self.transience.check(group, &trail, &self.shared.claims, cluster)?;
            ends.extend(trail.taken.iter().map(|taken| taken.end));
            cluster.paths.add(&trail.paths);
            if !cluster.watch.catalog.is_deleted(group) {
                self.judge_living(group, &trail, cluster)?;
                failed += trail.failed().len();
                continue;
            }
            deleted += trail.standings.len();
            let (path, has_cause) = match trail.closure {
                Some(Closure::Asked) => (Path::QueueDeleted, self.keeper.has_closed(group)),
                Some(Closure::NodesWereDown) => (Path::TransientDropped, spec.transient),
                Some(Closure::LastConsumerLeft) => (Path::AutoDeleted, true),
                Some(Closure::Unused) => (Path::QueueExpired, true),
                None => (Path::QueueDeleted, false),
            };
            // A lone transient replica may forget that it closed, once the catalog has been told.
            let has_cause = has_cause || cluster.watch.forgetful.contains(&group);
            require!("only deletions with cause", has_cause, "group {group} has gone, as {path}");
            cluster.paths.reach(path);
        }
        let count = |end| ends.iter().filter(|&&its| its == Some(end)).count();
        Ok(Some(format!(
            "{}: {} messages taken in; {} acknowledged, {failed} failed, {} purged, {} discarded, {} dropped, {deleted} deleted",
            spec.name,
            ends.len(),
            count(End::Acknowledged),
            count(End::Purged),
            count(End::Discarded),
            count(End::Dropped),
        )))
    }
}
