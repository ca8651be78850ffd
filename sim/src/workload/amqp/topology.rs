//! The exchanges and queues that each client declares, and where a message should go. None of that is taken from the
//! catalog's own routing.
//!
//! ```text
//! events (topic) -- job.* ----> work --dead--> retry --its TTL--> work
//!        |--------- *.urgent -> audit --dead--> parked, which is often full
//!        '--------- #.copy ---> copies (fanout) -> audit, and each listener's exclusive queue
//! ```

use quayside_amqp::codec::{Method, Table, Value};

use crate::scenario::AmqpLoad;

pub const WORK: &str = AmqpLoad::QUEUES[0];
pub const AUDIT: &str = AmqpLoad::QUEUES[1];
pub const PARKED: &str = AmqpLoad::QUEUES[2];
pub const RETRY: &str = AmqpLoad::QUEUES[3];
pub const CONSUMED: [&str; 3] = [WORK, AUDIT, PARKED];
pub const COPIES: &str = "copies";
const EVENTS: &str = "events";
const DEAD: &str = "dead";
const RETRY_MS: i64 = 300;

#[derive(Debug, PartialEq)]
pub struct Address {
    pub exchange: &'static str,
    pub key: &'static str,
    pub queues: &'static [&'static str],
    pub reaches_listeners: bool,
}

pub static ADDRESSES: [Address; 7] = [
    Address { exchange: "", key: WORK, queues: &[WORK], reaches_listeners: false },
    Address { exchange: EVENTS, key: "job.plain", queues: &[WORK], reaches_listeners: false },
    Address { exchange: EVENTS, key: "job.urgent", queues: &[WORK, AUDIT], reaches_listeners: false },
    Address { exchange: EVENTS, key: "job.copy", queues: &[WORK, AUDIT], reaches_listeners: true },
    Address { exchange: EVENTS, key: "job.urgent.copy", queues: &[AUDIT], reaches_listeners: true },
    Address { exchange: EVENTS, key: "job", queues: &[], reaches_listeners: false },
    Address { exchange: COPIES, key: "any", queues: &[AUDIT], reaches_listeners: true },
];

/// The exchange through which a queue's dead letters go, and the queue that they reach.
pub fn dead_end(queue: &str) -> Option<(&'static str, &'static str)> {
    match queue {
        WORK => Some((DEAD, RETRY)),
        RETRY => Some(("", WORK)),
        AUDIT => Some((DEAD, PARKED)),
        _ => None,
    }
}

pub fn may_refuse(address: &Address, load: &AmqpLoad) -> bool {
    address.queues.contains(&AUDIT) && load.overflow != "drop-head"
}

pub fn declare_queue(name: &str, exclusive: bool, arguments: Table) -> Method {
    let (queue, durable) = (name.into(), !exclusive);
    Method::QueueDeclare {
        queue,
        passive: false,
        durable,
        exclusive,
        auto_delete: false,
        no_wait: false,
        arguments,
    }
}

pub fn bind(queue: &str, exchange: &str, key: &str) -> Method {
    let (queue, exchange, routing_key) = (queue.into(), exchange.into(), key.into());
    Method::QueueBind { queue, exchange, routing_key, no_wait: false, arguments: Table::default() }
}

pub fn declare_exchange(name: &str) -> Method {
    let kind = match name {
        EVENTS => "topic",
        COPIES => "fanout",
        _ => "direct",
    };
    Method::ExchangeDeclare {
        exchange: name.into(),
        kind: kind.into(),
        passive: false,
        durable: true,
        auto_delete: false,
        internal: false,
        no_wait: false,
        arguments: Table::default(),
    }
}

pub fn declare_durable(name: &str, load: &AmqpLoad) -> Method {
    let limit = ("x-max-length", Value::from(i64::from(load.max_length)));
    let mut arguments = match name {
        WORK => vec![("x-queue-type", "quorum".into()), ("x-delivery-limit", 2.into())],
        AUDIT => vec![limit, ("x-overflow", load.overflow.as_str().into())],
        PARKED => vec![limit, ("x-overflow", "reject-publish".into())],
        _ => vec![("x-message-ttl", RETRY_MS.into())],
    };
    if let Some((exchange, target)) = dead_end(name) {
        arguments.push(("x-dead-letter-exchange", exchange.into()));
        arguments.push(("x-dead-letter-routing-key", target.into()));
    }
    declare_queue(name, false, arguments.into_iter().collect())
}

pub fn declare_all(load: &AmqpLoad) -> impl Iterator<Item = Method> {
    let bindings = [
        bind(WORK, EVENTS, "job.*"),
        bind(AUDIT, EVENTS, "*.urgent"),
        bind(AUDIT, COPIES, ""),
        bind(PARKED, DEAD, PARKED),
        bind(RETRY, DEAD, RETRY),
        Method::ExchangeBind {
            destination: COPIES.into(),
            source: EVENTS.into(),
            routing_key: "#.copy".into(),
            no_wait: false,
            arguments: Table::default(),
        },
    ];
    let queues = AmqpLoad::QUEUES.map(|name| declare_durable(name, load));
    [EVENTS, COPIES, DEAD].map(declare_exchange).into_iter().chain(queues).chain(bindings)
}
