//! Publishers and consumers of one queue.

use quayside_core::ClientId;
use quayside_core::router::Notice;
use rand::RngExt;

use super::audit::Audit;
use super::consumer::Consumer;
use super::publisher::Publisher;
use super::{Connection, Port, RETRY_US, Workload, backlog, is_sound};
use crate::cluster::Cluster;
use crate::history::{Fate, QueueHistory, Violation, require};
use crate::paths::Path;
use crate::scenario::QueueLoad;
use crate::{Checked, micros};

/// A wake's token is one of these, plus `ROLES` times the client's number.
const PUBLISH: usize = 0;
const SETTLE: usize = 1;
const SUBSCRIBE: usize = 2;
const ROLES: usize = 3;

pub struct Queue {
    load: QueueLoad,
    publishers: Vec<Publisher>,
    consumers: Vec<Consumer>,
    history: QueueHistory,
    audit: Audit,
}

impl Queue {
    pub fn new(load: &QueueLoad) -> Queue {
        Queue {
            load: load.clone(),
            publishers: (0..load.publishers).map(|_| Publisher::default()).collect(),
            consumers: (0..load.consumers).map(|_| Consumer::default()).collect(),
            history: QueueHistory::default(),
            audit: Audit::default(),
        }
    }

    fn notify_consumer(&mut self, number: usize, notice: Notice, port: &mut Port) -> Checked {
        let consumer = &mut self.consumers[number];
        match notice {
            Notice::Delivered { consumer: id, parcels, cost, .. } => {
                if consumer.note_credit(id, cost) {
                    let work_us = port.cluster.rng.random_range(0..=micros(self.load.work_time));
                    port.wake_after(work_us, SETTLE + ROLES * number);
                }
                for parcel in parcels {
                    consumer.take(parcel, &self.load, &mut self.history, port)?;
                }
            }
            Notice::Done { ticket, result } => {
                port.cluster.paths.reach_if(Path::SettleRefused, result.is_err());
                consumer.answered(ticket, result.is_ok(), &mut self.history)?;
            }
            Notice::Ended { .. } => {
                port.cluster.paths.reach(Path::ConsumerEnded);
                port.close(&mut consumer.connection);
            }
            Notice::Answer(_) => {}
        }
        Ok(())
    }
}

impl Workload for Queue {
    fn start(&mut self, port: &mut Port) {
        port.cluster.watch.body_bytes.insert(self.load.name.clone(), self.load.message_bytes);
        (0..self.publishers.len()).for_each(|number| port.wake_after(RETRY_US, PUBLISH + ROLES * number));
        port.wake_after(RETRY_US, SUBSCRIBE);
    }

    fn wake(&mut self, token: usize, port: &mut Port) -> Checked {
        let Queue { load, history, .. } = self;
        match token % ROLES {
            PUBLISH if port.is_ending() => {}
            PUBLISH => {
                let pause_us = self.publishers[token / ROLES].publish(load, history, port);
                port.wake_after(pause_us, token);
            }
            SETTLE => self.consumers[token / ROLES].settle(load, history, port),
            _ => {
                self.consumers.iter_mut().for_each(|consumer| consumer.stay_subscribed(load, port));
                port.wake_after(RETRY_US, token);
            }
        }
        Ok(())
    }

    fn notice(&mut self, client: ClientId, notice: Notice, port: &mut Port) -> Checked {
        let is_its = |connection: Option<Connection>| connection.is_some_and(|it| it.client == client);
        if let Some(number) = self.consumers.iter().position(|consumer| is_its(consumer.connection)) {
            return self.notify_consumer(number, notice, port);
        }
        match (notice, self.publishers.iter_mut().find(|publisher| is_its(publisher.connection))) {
            (Notice::Done { ticket, result }, Some(publisher)) => {
                publisher.answered(ticket, result, &mut self.history, port)?;
            }
            (Notice::Answer(answer), _) => self.audit.answered(*answer, port),
            _ => {}
        }
        Ok(())
    }

    fn unfinished(&self, cluster: &Cluster) -> Option<String> {
        let name = &self.load.name;
        let mut waiting =
            self.publishers.iter().filter(|it| !it.unconfirmed.is_empty()).flat_map(|it| it.connection);
        if let Some(connection) = waiting.find(|&connection| is_sound(connection, cluster)) {
            return Some(format!(
                "a publish to {name} on {} is unanswered",
                cluster.nodes[connection.life.node].name
            ));
        }
        backlog(name, cluster).or_else(|| self.audit.unfinished(name))
    }

    fn audit(&mut self, port: &mut Port) {
        self.audit.start(&self.load.name, port);
    }

    fn judge(&mut self, _cluster: &mut Cluster) -> Result<Option<String>, Violation> {
        let Audit { status, failures, .. } = &self.audit;
        self.history.removed = Some(status.acknowledged + status.failed);
        self.history.check()?;
        let (listed, consumers) = (failures.len() as u64, self.consumers.len() as u64);
        require!(
            "counters add up",
            listed == status.failed,
            "{listed} of {} failures are listed",
            status.failed
        );
        require!(
            "counters add up",
            status.consumers <= consumers,
            "{} of {consumers} consumers",
            status.consumers
        );
        let count = |fate| self.history.published.values().filter(|&&its| its == fate).count();
        Ok(Some(format!(
            "{}: {} messages confirmed, {} refused, {} unanswered; {} acknowledged, {} rejected",
            self.load.name,
            count(Fate::Confirmed),
            count(Fate::Refused),
            count(Fate::Unknown),
            status.acknowledged,
            status.failed
        )))
    }
}
