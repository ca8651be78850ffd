//! One channel: what each method does, and how one waits for the cluster.

mod confirms;
mod consuming;
mod exchanges;
mod publishing;
mod queues;
mod reception;
mod settling;
mod unacked;

use std::collections::{BTreeMap, VecDeque};

use quayside_core::{CATALOG, ClientId, GroupId};
use quayside_protocol::internal::{CatalogCommand, Refusal, catalog_command::Change, command::Kind};
use quayside_protocol::v1::{AuditEntry, Verdict};

use self::consuming::Consumer;
use self::publishing::Publisher;
use self::reception::Reception;
use self::settling::{Settles, Transaction};
use self::unacked::Unacked;
use crate::arguments::Declaration;
use crate::codec::{Frame, Method};
use crate::exception::{Code, Exception, Outcome};
use crate::port::Port;

/// For a group to answer, which covers several elections.
const LEADER_WAIT_MS: u64 = 30_000;
/// For what has committed to be known everywhere, and for a closing channel's last commands.
pub(crate) const COURTESY_WAIT_MS: u64 = 10_000;
/// What a frame that waits counts for, besides its payload.
const FRAME_BYTES: usize = 256;

#[derive(Clone, Copy)]
enum Until {
    Done(u64, GroupId),
    /// All live nodes have this revision of the catalog.
    Agreed(u64),
    Deleted(GroupId),
    /// All the channel's requests are answered.
    Idle {
        wait_ms: u64,
    },
    Delivered(ClientId),
}

/// It is handed the result of `Until::Done`, and else 0.
type Then = Box<dyn FnOnce(&mut Channel, &mut Port, Result<u64, Refusal>) -> Outcome + Send>;

struct Wait {
    until: Until,
    deadline_ms: u64,
    result: Option<Result<u64, Refusal>>,
    then: Then,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Open,
    /// It has sent `channel.close`, and heeds nothing but the answer.
    Failed,
    Closed,
}

#[derive(Default)]
pub(crate) struct Channel {
    number: u16,
    stage: Stage,
    /// The last method begun.
    cause: (u16, u16),
    wait: Option<Wait>,
    backlog: VecDeque<(Frame, usize)>,
    pub backlog_bytes: usize,
    /// What an empty queue name stands for.
    last_queue: String,
    /// The queue behind direct reply-to, while the channel consumes that.
    reply_queue: Option<String>,
    reception: Reception,
    publisher: Publisher,
    transaction: Option<Transaction>,
    consumers: BTreeMap<ClientId, Consumer>,
    /// For each consumer to come, and for the whole channel. 0 is no limit.
    prefetch: u16,
    shared_prefetch: u16,
    unacked: Unacked,
    settles: Settles,
}

impl Channel {
    pub fn new(number: u16) -> Channel {
        Channel { number, ..Channel::default() }
    }

    pub fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        self.wait.as_ref().map(|wait| wait.deadline_ms)
    }

    /// `bytes` is its size. An error closes the connection.
    pub fn receive(&mut self, frame: Frame, bytes: usize, port: &mut Port) -> Outcome {
        if self.wait.is_some() {
            self.backlog_bytes += FRAME_BYTES + bytes;
            self.backlog.push_back((frame, FRAME_BYTES + bytes));
            return Ok(());
        }
        let outcome = self.handle(frame, port);
        self.conclude(outcome, port)?;
        self.advance(port)
    }

    pub fn done(&mut self, ticket: u64, result: Result<u64, Refusal>, port: &mut Port) -> Outcome {
        match &mut self.wait {
            Some(Wait { until: Until::Done(awaited, _), result: slot, .. }) if *awaited == ticket => {
                *slot = Some(result)
            }
            _ => {
                let outcome = self.publisher.done(self.number, ticket, result, port);
                self.conclude(outcome, port)?;
            }
        }
        self.advance(port)
    }

    /// Goes on as far as it can.
    pub fn advance(&mut self, port: &mut Port) -> Outcome {
        loop {
            let outcome = match &self.wait {
                Some(wait) if self.is_over(wait, port) || port.now_ms >= wait.deadline_ms => {
                    self.end_wait(port)
                }
                Some(_) => return Ok(()),
                None => {
                    let Some((frame, bytes)) = self.backlog.pop_front() else { return Ok(()) };
                    self.backlog_bytes -= bytes;
                    self.handle(frame, port)
                }
            };
            self.conclude(outcome, port)?;
        }
    }

    /// Hands the router the messages and verdicts that have gathered.
    pub fn flush(&mut self, port: &mut Port) {
        self.settles.flush(self.number, port);
        self.publisher.flush(self.number, port);
    }

    /// Gives back all that the channel holds. `may_blame`: a message may be why the client has let go.
    pub fn release(&mut self, may_blame: bool, port: &mut Port) {
        self.reception.abandon(port);
        self.roll_back(port);
        self.flush(port);
        self.publisher = Publisher::default();
        while let Some(&client) = self.consumers.keys().next() {
            self.withdraw(client, port);
        }
        for (group, consumer) in self.unacked.take_holders() {
            port.command(
                self.number,
                group,
                if may_blame { Kind::Cancel(consumer) } else { Kind::Finish(consumer) },
            );
        }
    }

    fn is_over(&self, wait: &Wait, port: &Port) -> bool {
        match wait.until {
            Until::Done(..) => wait.result.is_some(),
            Until::Agreed(revision) => port.view.agreed >= revision,
            Until::Deleted(group) => port.view.catalog.is_deleted(group),
            Until::Idle { .. } => port.is_idle(self.number),
            Until::Delivered(client) => self.consumers.get(&client).is_none_or(Consumer::has_mail),
        }
    }

    fn end_wait(&mut self, port: &mut Port) -> Outcome {
        let wait = self.wait.take().expect("it is waiting");
        let leaderless = |what| format!("{what} has no leader; a majority of its nodes must be up");
        match wait.until {
            _ if self.is_over(&wait, port) => {}
            Until::Done(_, CATALOG) | Until::Deleted(_) => {
                return Err(Code::InternalError.because(leaderless("the catalog")));
            }
            Until::Done(..) | Until::Delivered(_) => {
                return Err(Code::NotFound.because(leaderless("the queue")));
            }
            Until::Agreed(_) | Until::Idle { .. } => {}
        }
        (wait.then)(self, port, wait.result.unwrap_or(Ok(0)))
    }

    fn wait<F>(&mut self, until: Until, port: &Port, then: F) -> Outcome
    where
        F: FnOnce(&mut Channel, &mut Port, Result<u64, Refusal>) -> Outcome + Send + 'static,
    {
        let wait_ms = match until {
            Until::Agreed(_) => COURTESY_WAIT_MS,
            Until::Idle { wait_ms } => wait_ms,
            _ => LEADER_WAIT_MS,
        };
        let deadline_ms = port.now_ms.saturating_add(wait_ms);
        self.wait = Some(Wait { until, deadline_ms, result: None, then: Box::new(then) });
        Ok(())
    }

    fn ask<F>(&mut self, group: GroupId, command: Kind, port: &mut Port, then: F) -> Outcome
    where
        F: FnOnce(&mut Channel, &mut Port, Result<u64, Refusal>) -> Outcome + Send + 'static,
    {
        let ticket = port.command(self.number, group, command);
        self.wait(Until::Done(ticket, group), port, then)
    }

    /// Goes on once all live nodes know of the change. `audit` has its action and its target.
    fn change<F>(&mut self, change: Change, audit: Option<(&str, &str)>, port: &mut Port, then: F) -> Outcome
    where
        F: FnOnce(&mut Channel, &mut Port, Result<u64, Refusal>) -> Outcome + Send + 'static,
    {
        let command = CatalogCommand {
            change: Some(change),
            audit: Vec::from_iter(audit.map(|it| audit_entry(it, port))),
        };
        self.ask(CATALOG, Kind::Catalog(Box::new(command)), port, |channel, port, result| match result {
            Ok(revision) => channel.wait(Until::Agreed(revision), port, then),
            refused => then(channel, port, refused),
        })
    }

    fn note(&self, action: &str, target: &str, detail: String, port: &mut Port) {
        let audit = vec![AuditEntry { detail, ..audit_entry((action, target), port) }];
        port.command(self.number, CATALOG, Kind::Catalog(Box::new(CatalogCommand { change: None, audit })));
    }

    fn reply(&self, no_wait: bool, method: Method, port: &mut Port) -> Outcome {
        if !no_wait {
            port.output.method(self.number, &method);
        }
        Ok(())
    }

    fn conclude(&mut self, outcome: Outcome, port: &mut Port) -> Outcome {
        let Err(exception) = outcome else { return Ok(()) };
        let exception = exception.about(self.cause);
        if !exception.is_soft() {
            return Err(exception);
        }
        port.output.method(self.number, &exception.close(self.number));
        (self.stage, self.wait) = (Stage::Failed, None);
        self.release(true, port);
        Ok(())
    }

    fn handle(&mut self, frame: Frame, port: &mut Port) -> Outcome {
        match (frame, self.stage) {
            (Frame::Method(_, Method::ChannelCloseOk {}), Stage::Failed) => self.stage = Stage::Closed,
            (Frame::Method(_, Method::ChannelClose { .. }), Stage::Failed) => {
                port.output.method(self.number, &Method::ChannelCloseOk {});
            }
            (_, Stage::Failed | Stage::Closed) | (Frame::Heartbeat, _) => {}
            (Frame::Method(_, method), _) => {
                self.reception.expect_method()?;
                self.cause = method.id();
                return self.perform(method, port);
            }
            (Frame::Header { body_size, properties, .. }, _) => {
                self.reception.header(body_size, properties, self.reply_queue.as_deref(), port)?;
                return self.publish_if_whole(port);
            }
            (Frame::Body(_, piece), _) => {
                self.reception.body(piece, port)?;
                return self.publish_if_whole(port);
            }
        }
        Ok(())
    }

    fn publish_if_whole(&mut self, port: &mut Port) -> Outcome {
        match (self.reception.take_whole(port), &mut self.transaction) {
            (None, _) => Ok(()),
            (Some(message), Some(transaction)) => transaction.add(message, port),
            (Some(message), None) => self.publisher.publish(self.number, message, port),
        }
    }

    /// Those that come by the thousand, and gather into batches.
    fn perform(&mut self, method: Method, port: &mut Port) -> Outcome {
        let refusal = |requeue| if requeue { Verdict::Nack } else { Verdict::Reject };
        match method {
            Method::BasicPublish { immediate: true, .. } => {
                Err(Code::NotImplemented.because("immediate=true"))
            }
            Method::BasicPublish { exchange, routing_key, mandatory, .. } => {
                self.reception.begin(exchange, routing_key, mandatory);
                Ok(())
            }
            Method::BasicAck { delivery_tag, multiple } => {
                self.settle(delivery_tag, multiple, Verdict::Ack, port)
            }
            Method::BasicNack { delivery_tag, multiple, requeue } => {
                self.settle(delivery_tag, multiple, refusal(requeue), port)
            }
            Method::BasicReject { delivery_tag, requeue } => {
                self.settle(delivery_tag, false, refusal(requeue), port)
            }
            other => {
                self.flush(port);
                self.perform_alone(other, port)
            }
        }
    }

    fn perform_alone(&mut self, method: Method, port: &mut Port) -> Outcome {
        match method {
            Method::ChannelClose { .. } => {
                self.release(true, port);
                self.wait(Until::Idle { wait_ms: COURTESY_WAIT_MS }, port, |channel, port, _| {
                    channel.stage = Stage::Closed;
                    channel.reply(false, Method::ChannelCloseOk {}, port)
                })
            }
            Method::ChannelFlow { active: true } => {
                self.reply(false, Method::ChannelFlowOk { active: true }, port)
            }
            Method::ChannelFlow { .. } => Err(Code::NotImplemented.because("active=false")),
            Method::AccessRequest { .. } => self.reply(false, Method::AccessRequestOk {}, port),
            Method::ExchangeDeclare { .. } => self.declare_exchange(method, port),
            Method::ExchangeDelete { .. }
            | Method::ExchangeBind { .. }
            | Method::ExchangeUnbind { .. }
            | Method::QueueBind { .. }
            | Method::QueueUnbind { .. } => self.rewire(method, port),
            Method::QueueDeclare { queue, passive: true, no_wait, .. } => {
                self.find_queue(&queue, no_wait, port)
            }
            Method::QueueDeclare { queue, durable, exclusive, auto_delete, no_wait, arguments, .. } => {
                let name = queue.to_string();
                self.declare_queue(
                    Declaration { name, durable, exclusive, auto_delete, arguments },
                    no_wait,
                    port,
                )
            }
            Method::QueuePurge { queue, no_wait } => self.purge_queue(&queue, no_wait, port),
            Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
                self.delete_queue(&queue, if_unused, if_empty, no_wait, port)
            }
            Method::BasicQos { prefetch_size: 1.., .. } => {
                Err(Code::NotImplemented.because("prefetch_size must be 0"))
            }
            Method::BasicQos { prefetch_count, global, .. } => {
                self.set_prefetch(prefetch_count, global, port)
            }
            Method::BasicConsume { .. } => self.consume(method, port),
            Method::BasicCancel { consumer_tag, no_wait } => self.cancel(consumer_tag, no_wait, port),
            Method::BasicGet { queue, no_ack } => self.get(&queue, no_ack, port),
            Method::BasicRecover { requeue } | Method::BasicRecoverAsync { requeue } => {
                Code::NotImplemented.unless(requeue, || "requeue=false".into())?;
                self.recover(port);
                self.reply(
                    matches!(method, Method::BasicRecoverAsync { .. }),
                    Method::BasicRecoverOk {},
                    port,
                )
            }
            Method::ConfirmSelect { no_wait } => {
                Code::PreconditionFailed
                    .unless(self.transaction.is_none(), || "cannot switch from tx to confirm mode".into())?;
                self.publisher.confirms.get_or_insert_default();
                self.reply(no_wait, Method::ConfirmSelectOk {}, port)
            }
            Method::TxSelect {} | Method::TxCommit {} | Method::TxRollback {} => self.transact(&method, port),
            // Some clients answer a cancellation from the server, or a close that crossed theirs.
            Method::BasicCancelOk { .. } | Method::ChannelFlowOk { .. } | Method::ChannelCloseOk {} => Ok(()),
            Method::ChannelOpen {} => Err(Code::ChannelError.because("second 'channel.open' seen")),
            other => Err(unexpected(&other)),
        }
    }
}

pub(crate) fn unexpected(method: &Method) -> Exception {
    Code::CommandInvalid.because(format!("'{}' is out of place here", method.name())).about(method.id())
}

fn audit_entry((action, target): (&str, &str), port: &Port) -> AuditEntry {
    let (token, env) = (port.login.token.id.clone(), port.login.env.clone());
    AuditEntry {
        token,
        env,
        action: action.into(),
        target: target.into(),
        detail: "over AMQP".into(),
        ..AuditEntry::default()
    }
}
