//! Declares everything, and publishes with confirms or in transactions.

use std::collections::BTreeSet;

use quayside_amqp::codec::{Method, Properties};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Shared;
use super::client::Role;
use super::ledger::{self, Published};
use super::line::{Content, Heard, Line};
use super::topology::{self, ADDRESSES};
use crate::cluster::Cluster;
use crate::history::{Fate, MessageKey, require};
use crate::paths::Path;
use crate::workload::publisher::draw_ttl_ms;
use crate::workload::{Port, RETRY_US};
use crate::{Checked, SECOND};

const NAME: &str = "each publish is answered once";
const UNANSWERED_MAX: usize = 32;
const PRECONDITION_FAILED: u16 = 406;

#[derive(Default)]
pub struct Producer {
    /// Its number on this channel. A message's sequence is its tag.
    publisher: u64,
    last_tag: u64,
    transacts: bool,
    unanswered: BTreeSet<u64>,
    returned: BTreeSet<u64>,
}

impl Producer {
    fn key(&self, sequence: u64) -> MessageKey {
        MessageKey { publisher: self.publisher, sequence }
    }

    fn publish(&mut self, line: &mut Line, shared: &mut Shared, cluster: &mut Cluster) {
        self.last_tag += 1;
        self.unanswered.insert(self.last_tag);
        let (key, address) =
            (self.key(self.last_tag), ADDRESSES.choose(&mut cluster.rng).expect("there are some"));
        let properties = Properties {
            priority: cluster.chance(20).then_some(9),
            expiration: draw_ttl_ms(shared.load.ttl_percent, cluster).map(|ttl_ms| ttl_ms.to_string().into()),
            ..Properties::default()
        };
        let (exchange, routing_key) = (address.exchange.into(), address.key.into());
        line.publish(
            &Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false },
            &Content { properties, body: ledger::body(key, shared.load.message_bytes) },
        );
        let published = Published {
            address,
            // Until its transaction is committed.
            fate: if self.transacts { Fate::Refused } else { Fate::Unknown },
            sent_us: cluster.now_us(),
            listeners: shared
                .ledger
                .bound_on(line.life.node, cluster)
                .filter(|_| address.reaches_listeners)
                .collect(),
            due: Vec::new(),
        };
        shared.ledger.published.insert(key, published);
    }

    fn end_transaction(&mut self, line: &mut Line, shared: &mut Shared, cluster: &mut Cluster) {
        if cluster.chance(20) {
            self.unanswered.clear();
            return line.call(&Method::TxRollback {});
        }
        for &tag in &self.unanswered {
            shared.ledger.published.entry(self.key(tag)).and_modify(|it| it.fate = Fate::Unknown);
        }
        line.call(&Method::TxCommit {});
    }

    fn answered(
        &mut self,
        tags: Vec<u64>,
        taken: bool,
        shared: &mut Shared,
        cluster: &mut Cluster,
    ) -> Checked {
        for tag in tags {
            let key = self.key(tag);
            require!(NAME, self.unanswered.remove(&tag), "{key} was answered again, or never sent");
            let address = shared.ledger.published[&key].address;
            let is_right = self.returned.remove(&tag) == address.queues.is_empty();
            require!("only what has no route is returned", is_right, "{key} went to {address:?}");
            if taken {
                shared.ledger.confirmed(key, cluster);
                continue;
            }
            let has_cause = topology::may_refuse(address, &shared.load) || cluster.touch_was_lost;
            require!("only refusals with cause", has_cause, "{key} to {address:?} was nacked");
            cluster.paths.reach(Path::PublishNacked);
        }
        Ok(())
    }
}

impl Role for Producer {
    fn has_work(&self, port: &Port) -> bool {
        !port.is_ending() || !self.unanswered.is_empty() || !super::is_declared(port.cluster)
    }

    fn forget(&mut self) {
        *self = Producer::default();
    }

    fn begin(&mut self, line: &mut Line, shared: &mut Shared, port: &mut Port) {
        let transacts = port.cluster.chance(shared.load.transaction_percent);
        (self.publisher, self.transacts) = (port.new_client(), transacts);
        topology::declare_all(&shared.load).for_each(|method| line.call(&method));
        line.call(&if transacts { Method::TxSelect {} } else { Method::ConfirmSelect { no_wait: false } });
    }

    fn turn(&mut self, line: &mut Line, shared: &mut Shared, port: &mut Port) -> u64 {
        if port.is_ending() || self.unanswered.len() >= UNANSWERED_MAX {
            return RETRY_US;
        }
        let count = port.cluster.rng.random_range(1..=shared.load.burst);
        (0..count).for_each(|_| self.publish(line, shared, port.cluster));
        if self.transacts {
            self.end_transaction(line, shared, port.cluster);
        }
        port.cluster
            .about(((count * SECOND) as f64 * shared.load.publishers as f64 / shared.load.rate) as u64)
    }

    fn hear(&mut self, heard: Heard, _line: &mut Line, shared: &mut Shared, port: &mut Port) -> Checked {
        let is_ack = matches!(heard.method, Method::BasicAck { .. });
        match (heard.method, heard.content) {
            (
                Method::BasicAck { delivery_tag, multiple }
                | Method::BasicNack { delivery_tag, multiple, .. },
                _,
            ) => {
                let earlier = self.unanswered.range(..delivery_tag).copied().filter(|_| multiple);
                self.answered(earlier.chain([delivery_tag]).collect(), is_ack, shared, port.cluster)
            }
            (Method::TxCommitOk {}, _) => {
                port.cluster.paths.reach(Path::TransactionCommitted);
                self.answered(self.unanswered.iter().copied().collect(), true, shared, port.cluster)
            }
            (Method::BasicReturn { .. }, Some(content)) => {
                let key = ledger::key_of(&content.body, shared.load.message_bytes)?;
                let is_due = key.publisher == self.publisher && self.unanswered.contains(&key.sequence);
                require!(
                    NAME,
                    is_due && self.returned.insert(key.sequence),
                    "{key} was returned out of turn"
                );
                port.cluster.paths.reach(Path::PublishReturned);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A transaction fails if one of its messages is refused.
    fn expects(&self, code: u16, shared: &Shared, cluster: &Cluster) -> bool {
        let mut addresses =
            self.unanswered.iter().map(|&tag| shared.ledger.published[&self.key(tag)].address);
        code == PRECONDITION_FAILED
            && self.transacts
            && addresses.any(|address| topology::may_refuse(address, &shared.load) || cluster.touch_was_lost)
    }
}
