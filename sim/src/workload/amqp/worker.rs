//! Consumes or gets from a durable queue, or listens on an exclusive one. It acks, nacks, rejects and cancels.

use std::collections::BTreeMap;

use quayside_amqp::codec::{Method, Table, Text};
use quayside_protocol::v1::Verdict;
use rand::RngExt;

use super::client::{NOT_FOUND, Role};
use super::ledger::Copy;
use super::line::{Content, Heard, Line};
use super::topology::{self, COPIES};
use super::{Shared, binds};
use crate::cluster::Cluster;
use crate::history::require;
use crate::workload::Port;
use crate::{Checked, MS};

const WORK_US: u64 = 150 * MS;

#[derive(Clone, Copy, Default, PartialEq)]
enum Manner {
    /// With a prefetch for each consumer.
    #[default]
    Consumes,
    /// With one for the whole channel.
    Shares,
    Gets,
    NeverAcks,
}

#[derive(Default)]
pub struct Worker {
    /// `None` for a listener.
    durable: Option<&'static str>,
    queue: String,
    manner: Manner,
    /// The tag of its consumer, until that is cancelled.
    consumer: Option<Text>,
    consumers_made: u64,
    last_tag: u64,
    /// By delivery tag, with the consumer's.
    held: BTreeMap<u64, (Text, Copy)>,
}

impl Worker {
    pub fn of(durable: Option<&'static str>) -> Worker {
        Worker { durable, ..Worker::default() }
    }

    /// An exclusive queue goes once its node seems gone.
    fn may_lose_queue(&self, shared: &Shared, cluster: &Cluster) -> bool {
        self.durable.is_none() && !shared.is_calm(cluster)
    }

    fn consume(&mut self, line: &mut Line, cluster: &mut Cluster) {
        self.consumers_made += 1;
        line.call(&Method::BasicConsume {
            queue: self.queue.as_str().into(),
            consumer_tag: self.consumers_made.to_string().into(),
            no_local: false,
            no_ack: self.manner == Manner::NeverAcks,
            exclusive: false,
            no_wait: false,
            arguments: Table::from_iter([("x-priority", cluster.rng.random_range(0..2i64).into())]),
        });
    }

    fn settle(&mut self, line: &mut Line, shared: &mut Shared, port: &mut Port) {
        let (load, fussy, multiple) = (&shared.load, !port.is_ending(), port.cluster.chance(30));
        while let Some((&delivery_tag, _)) = self.held.last_key_value() {
            let (verdict, method) = match () {
                _ if fussy && port.cluster.chance(load.nack_percent) => {
                    (Verdict::Nack, Method::BasicNack { delivery_tag, multiple, requeue: true })
                }
                _ if fussy && port.cluster.chance(load.reject_percent) => match multiple {
                    true => (Verdict::Reject, Method::BasicNack { delivery_tag, multiple, requeue: false }),
                    false => (Verdict::Reject, Method::BasicReject { delivery_tag, requeue: false }),
                },
                _ => (Verdict::Ack, Method::BasicAck { delivery_tag, multiple }),
            };
            line.send(&method);
            for (_, copy) in self.held.split_off(&if multiple { 0 } else { delivery_tag }).into_values() {
                shared.ledger.handled.entry(copy).or_default().verdicts.push(verdict);
            }
        }
    }

    fn receive(
        &mut self,
        method: Method,
        content: &Content,
        shared: &mut Shared,
        cluster: &Cluster,
    ) -> Checked {
        let (consumer, tag, redelivered, address) = match method {
            Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key } => {
                let is_known = self.consumer.as_ref() == Some(&consumer_tag);
                require!(
                    "only consumers get deliveries",
                    is_known,
                    "{consumer_tag} of {} got one",
                    self.queue
                );
                (consumer_tag, delivery_tag, redelivered, (exchange, routing_key))
            }
            Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, .. } => {
                (Text::new(), delivery_tag, redelivered, (exchange, routing_key))
            }
            _ => return Ok(()),
        };
        self.last_tag += 1;
        require!(
            "the server keeps to the protocol",
            tag == self.last_tag,
            "tag {tag} came for {}",
            self.last_tag
        );
        let copy = Copy::delivered(&self.queue, content, shared.load.message_bytes)?;
        shared.ledger.check_address(&copy, (&address.0, &address.1))?;
        shared.ledger.handled.entry(copy.clone()).or_default().deliveries.push(redelivered);
        let count = match self.manner {
            Manner::NeverAcks | Manner::Gets => 0,
            Manner::Shares => self.held.len(),
            // A queue takes back what it has not heard of for long, and the client is not told.
            Manner::Consumes if !shared.is_calm(cluster) => 0,
            Manner::Consumes => self.held.values().filter(|(its, _)| *its == consumer).count(),
        };
        require!(
            "prefetch holds",
            count < shared.load.prefetch.into(),
            "{} sent one beyond {count}",
            self.queue
        );
        if self.manner != Manner::NeverAcks {
            self.held.insert(tag, (consumer, copy));
        }
        Ok(())
    }
}

impl Role for Worker {
    fn has_work(&self, port: &Port) -> bool {
        let drains = || self.durable.is_some() && super::any_backlog(port.cluster).is_some();
        !port.is_ending() || drains()
    }

    fn forget(&mut self) {
        *self = Worker::of(self.durable);
    }

    fn begin(&mut self, line: &mut Line, shared: &mut Shared, port: &mut Port) {
        let manner = match self.durable {
            _ if port.cluster.chance(shared.load.get_percent) => Manner::Gets,
            None if port.cluster.chance(50) => Manner::NeverAcks,
            _ if port.cluster.chance(30) => Manner::Shares,
            _ => Manner::Consumes,
        };
        let queue = self.durable.map_or_else(|| format!("own-{}", line.number), String::from);
        (self.queue, self.manner) = (queue, manner);
        let (prefetch_count, global) = (shared.load.prefetch, manner == Manner::Shares);
        line.call(&Method::BasicQos { prefetch_size: 0, prefetch_count, global });
        if self.durable.is_some() {
            return line.call(&topology::declare_durable(&self.queue, &shared.load));
        }
        shared.expect_queue(&self.queue, port.cluster);
        shared.ledger.listen(&self.queue, line);
        line.call(&topology::declare_exchange(COPIES));
        line.call(&topology::declare_queue(&self.queue, true, Table::default()));
        line.call(&topology::bind(&self.queue, COPIES, ""));
    }

    fn turn(&mut self, line: &mut Line, shared: &mut Shared, port: &mut Port) -> u64 {
        let fussy = !port.is_ending();
        // What it holds may so outlast its consumer, its channel or its connection.
        if !fussy || port.cluster.chance(70) {
            self.settle(line, shared, port);
        }
        match self.consumer.clone() {
            _ if self.manner == Manner::Gets => {
                line.call(&Method::BasicGet { queue: self.queue.as_str().into(), no_ack: false });
            }
            None => self.consume(line, port.cluster),
            Some(consumer_tag) if fussy && port.cluster.chance(shared.load.leave_percent) => {
                line.call(&Method::BasicCancel { consumer_tag, no_wait: false });
            }
            Some(_) => {}
        }
        port.cluster.about(WORK_US)
    }

    fn hear(&mut self, heard: Heard, line: &mut Line, shared: &mut Shared, port: &mut Port) -> Checked {
        match (heard.method, heard.content) {
            (Method::BasicConsumeOk { consumer_tag }, _) => self.consumer = Some(consumer_tag),
            (Method::BasicCancelOk { .. }, _) => self.consumer = None,
            (Method::BasicCancel { .. }, _) => {
                let has_cause = self.may_lose_queue(shared, port.cluster);
                require!("a client stays connected", has_cause, "a consumer of {} was cancelled", self.queue);
                self.consumer = None;
            }
            (Method::QueueBindOk {}, _) if !shared.clocks_are_off => {
                binds::check(&self.queue, line.life.node, heard.waited_us, port.cluster)?;
            }
            (method, Some(content)) => self.receive(method, &content, shared, port.cluster)?,
            _ => {}
        }
        Ok(())
    }

    fn expects(&self, code: u16, shared: &Shared, cluster: &Cluster) -> bool {
        code == NOT_FOUND && self.may_lose_queue(shared, cluster)
    }
}
