//! Declaring, purging and deleting queues.

use quayside_core::catalog::{self, RESERVED_PREFIX};
use quayside_core::queue::Census;
use quayside_protocol::internal::{
    AmqpOrigin, CloseIf, Declare, Reason, Refusal, catalog_command::Change, command::Kind,
};
use quayside_protocol::v1::ApplyRequest;

use super::{Channel, Until};
use crate::arguments::Declaration;
use crate::codec::{Method, Table};
use crate::exception::{Code, Outcome};
use crate::port::Port;

/// Consuming this makes an exclusive queue whose name starts with it, and publishing puts that name in `reply_to`.
pub(super) const REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub(super) fn count(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn is_gone(result: &Result<u64, Refusal>) -> bool {
    result.as_ref().is_err_and(|refusal| refusal.reason() == Reason::NotFound)
}

impl Channel {
    pub(super) fn queue_name<'a>(&'a self, name: &'a str) -> Outcome<&'a str> {
        let name = [name, &self.last_queue].into_iter().find(|name| !name.is_empty());
        name.ok_or_else(|| Code::NotFound.because("no previously declared queue"))
    }

    fn declared(&mut self, name: String, census: Census, no_wait: bool, port: &mut Port) -> Outcome {
        let (message_count, consumer_count) = (count(census.ready), count(census.consumers));
        self.last_queue.clone_from(&name);
        self.reply(
            no_wait,
            Method::QueueDeclareOk { queue: name.into(), message_count, consumer_count },
            port,
        )
    }

    pub(super) fn find_queue(&mut self, name: &str, no_wait: bool, port: &mut Port) -> Outcome {
        let name = self.queue_name(name)?.to_owned();
        let missing = Code::NotFound.because(format!("no queue '{name}'"));
        // A server asks this way whether the client that wants a reply is still there.
        if name.starts_with(REPLY_TO) {
            if name != REPLY_TO && port.view.catalog.queue(&port.login.env, &name).is_none() {
                return Err(missing);
            }
            return self.declared(name, Census { ready: 0, consumers: 1 }, no_wait, port);
        }
        self.ask(port.queue(&name)?.group, Kind::Touch(true), port, move |channel, port, result| {
            if is_gone(&result) {
                Err(missing)
            } else {
                channel.declared(name, Census::of_result(result?), no_wait, port)
            }
        })
    }

    pub(super) fn declare_queue(
        &mut self,
        mut declaration: Declaration,
        no_wait: bool,
        port: &mut Port,
    ) -> Outcome {
        let name = declaration.name.clone();
        if name.starts_with(REPLY_TO) {
            return self.find_queue(&name, no_wait, port);
        }
        if let Some(queue) = port.find_queue(&name)? {
            Code::ResourceLocked.unless(declaration.exclusive == catalog::is_exclusive(&queue), || {
                format!("cannot obtain exclusive access to locked queue '{name}': it was declared otherwise")
            })?;
            return self.ask(queue.group, Kind::Touch(true), port, move |channel, port, result| {
                if is_gone(&result) {
                    let again = move |it: &mut Channel, port: &mut Port, _| {
                        it.declare_queue(declaration, no_wait, port)
                    };
                    return channel.wait(Until::Deleted(queue.group), port, again);
                }
                declaration.check_against(&queue)?;
                channel.declared(name, Census::of_result(result?), no_wait, port)
            });
        }
        Code::AccessRefused.unless(!name.starts_with(RESERVED_PREFIX), || {
            format!("queue name '{name}' contains reserved prefix 'amq.*'")
        })?;
        Code::PreconditionFailed.unless(!name.contains(char::is_control), || {
            "a queue's name may have no control character".into()
        })?;
        if name.is_empty() {
            declaration.name = port.new_name("amq.gen-");
        }
        let (change, revision) = (creation(&declaration, port)?, port.view.catalog.revision);
        let audit = (!declaration.is_temporary()).then(|| declaration.name.clone());
        self.change(
            change,
            audit.as_deref().map(|name| ("queue create", name)),
            port,
            move |channel, port, result| {
                match result {
                    Ok(_) => {
                        channel.declared(declaration.name, Census { ready: 0, consumers: 0 }, no_wait, port)
                    }
                    // Another client was quicker.
                    Err(refusal) if refusal.reason() == Reason::Exists => {
                        channel.wait(Until::Agreed(revision + 1), port, move |it, port, _| {
                            it.declare_queue(declaration, no_wait, port)
                        })
                    }
                    Err(refusal) => Err(refusal.into()),
                }
            },
        )
    }

    pub(super) fn open_reply_queue(&mut self, mut consume: Method, port: &mut Port) -> Outcome {
        let Method::BasicConsume { queue, no_ack, .. } = &mut consume else {
            unreachable!("it is a basic.consume")
        };
        Code::PreconditionFailed.unless(*no_ack, || "reply consumer cannot acknowledge".into())?;
        Code::PreconditionFailed
            .unless(self.reply_queue.is_none(), || "reply consumer already set".into())?;
        let name = port.new_name(&format!("{REPLY_TO}."));
        *queue = name.as_str().into();
        let declaration = Declaration {
            name,
            durable: false,
            exclusive: true,
            auto_delete: true,
            arguments: Table::default(),
        };
        self.change(creation(&declaration, port)?, None, port, |channel, port, result| {
            result?;
            channel.reply_queue = Some(declaration.name);
            channel.consume(consume, port)
        })
    }

    pub(super) fn purge_queue(&mut self, name: &str, no_wait: bool, port: &mut Port) -> Outcome {
        let queue = port.queue(self.queue_name(name)?)?;
        port.may_change(port.owns(&queue))?;
        self.ask(queue.group, Kind::Purge(true), port, move |channel, port, result| {
            let message_count = count(result?);
            if !catalog::is_temporary(&queue) {
                channel.note(
                    "queue purge",
                    catalog::name(&queue),
                    format!("{message_count} messages, over AMQP"),
                    port,
                );
            }
            channel.reply(no_wait, Method::QueuePurgeOk { message_count }, port)
        })
    }

    pub(super) fn delete_queue(
        &mut self,
        name: &str,
        unused: bool,
        empty: bool,
        no_wait: bool,
        port: &mut Port,
    ) -> Outcome {
        let Some(queue) = port.find_queue(self.queue_name(name)?)? else {
            return self.reply(no_wait, Method::QueueDeleteOk { message_count: 0 }, port);
        };
        port.may_change(port.owns(&queue))?;
        self.ask(queue.group, Kind::CloseIf(CloseIf { unused, empty }), port, move |channel, port, result| {
            let name = catalog::name(&queue);
            // The queue may be gone before its answer gets here.
            let result = if is_gone(&result) { Ok(0) } else { result };
            let message_count = count(
                result.map_err(|it| Refusal { message: format!("queue '{name}' {}", it.message), ..it })?,
            );
            if !catalog::is_temporary(&queue) {
                channel.note(
                    "queue delete",
                    name,
                    format!("{message_count} ready messages, over AMQP"),
                    port,
                );
            }
            channel.wait(Until::Deleted(queue.group), port, move |channel, port, _| {
                channel.wait(Until::Agreed(port.view.catalog.revision), port, move |channel, port, _| {
                    channel.reply(no_wait, Method::QueueDeleteOk { message_count }, port)
                })
            })
        })
    }
}

fn creation(declaration: &Declaration, port: &mut Port) -> Outcome<Change> {
    port.may_change(declaration.exclusive)?;
    let ((spec, arguments), name) = (declaration.settings()?, declaration.name.clone());
    let mut origin = AmqpOrigin { durable: declaration.durable, arguments, ..AmqpOrigin::default() };
    if declaration.is_temporary() {
        (origin.home, origin.boot) = (port.setup.store, port.setup.boot);
    }
    if declaration.exclusive {
        origin.connection = port.setup.client;
        port.has_exclusive = true;
    }
    let request = ApplyRequest { env: port.login.env.clone(), queues: vec![spec], ..ApplyRequest::default() };
    let expected = [(name, 0)].into();
    Ok(Change::Declare(Declare {
        request: Some(request),
        expected,
        origin: Some(origin),
        ..Declare::default()
    }))
}
