//! The actor around one machine.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Handler, Message, SpawnHandle, fut};
use quayside_core::connector::SourceJob;
use quayside_core::parser::SinkJob;
use quayside_core::{Address, Context, Effect, Event, Spawn};
use quayside_storage::Error;

use super::worker::Worker;
use super::{Node, abort_on_panic};
use crate::poster::Poster;

pub struct Delivery(pub Event);

impl Message for Delivery {
    type Result = ();
}

pub struct Shell {
    node: Arc<Node>,
    address: Address,
    machine: Spawn,
    cx: Context,
    flush_queued: bool,
    has_panicked: bool,
    timer: Option<(u64, SpawnHandle)>,
    source: Option<Worker<SourceJob>>,
    sink: Option<Worker<SinkJob>>,
    poster: Option<Poster>,
}

impl Shell {
    pub fn new(node: Arc<Node>, address: Address, machine: Spawn) -> Shell {
        let (source, sink) = match &machine {
            Spawn::Connector(connector) => (Some(Worker::for_source(&node, address, connector.plan())), None),
            Spawn::Parser(_) => (None, Some(Worker::for_sink(&node, address))),
            _ => (None, None),
        };
        let poster =
            if let Spawn::Webhook(webhook) = &machine { Some(Poster::new(webhook.plan())) } else { None };
        let cx = Context::new(node.store, node.boot, node.limits, rand::random());
        Shell {
            node,
            address,
            machine,
            cx,
            flush_queued: false,
            has_panicked: false,
            timer: None,
            source,
            sink,
            poster,
        }
    }

    fn read_clocks(&mut self) {
        self.cx.now_ms = self.node.started.elapsed().as_millis() as u64;
        self.cx.unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    }

    /// An actor's futures run once its mailbox is empty, so each flush covers all that has arrived.
    fn queue_flush(&mut self, actor: &mut actix::Context<Shell>) {
        if !std::mem::replace(&mut self.flush_queued, true) {
            self.read_clocks();
            actor.spawn(fut::ready(()).map(|(), shell: &mut Shell, actor| shell.guard(actor, Shell::flush)));
        }
    }

    /// A panic ends an instance, and the supervisor sees to the rest. In any other machine it ends the node.
    fn guard(
        &mut self,
        actor: &mut actix::Context<Shell>,
        work: impl FnOnce(&mut Shell, &mut actix::Context<Shell>),
    ) {
        let (Address::Client(client), true) = (self.address, self.machine.is_instance()) else {
            return abort_on_panic(|| work(self, actor));
        };
        if !self.has_panicked && catch_unwind(AssertUnwindSafe(|| work(self, actor))).is_err() {
            self.has_panicked = true;
            self.carry_out(Effect::Stop(self.address), actor);
            self.node.tell(Address::Supervisor, Event::Panicked(client));
        }
    }

    fn flush(&mut self, actor: &mut actix::Context<Shell>) {
        self.flush_queued = false;
        let deadline = self.machine.machine().flush(&mut self.cx);
        let mut effects = std::mem::take(&mut self.cx.effects);
        effects.drain(..).for_each(|effect| self.carry_out(effect, actor));
        self.cx.effects = effects;
        // A timer that fires early costs one idle flush, which is less than moving it at each event.
        if let Some(due_ms) = deadline.filter(|&due_ms| self.timer.is_none_or(|(set_ms, _)| due_ms < set_ms))
        {
            let wait = Duration::from_millis(due_ms.saturating_sub(self.cx.now_ms).min(u32::MAX.into()));
            let handle = actor.run_later(wait, |shell, actor| {
                shell.timer = None;
                shell.queue_flush(actor);
            });
            if let Some((_, earlier)) = self.timer.replace((due_ms, handle)) {
                actor.cancel_future(earlier);
            }
        }
    }

    fn carry_out(&self, effect: Effect, actor: &mut actix::Context<Shell>) {
        let node = &self.node;
        match (effect, &node.links) {
            (Effect::Tell(address, event), _) => node.tell(address, event),
            (Effect::Send(frame), Some(links)) => links.send(frame),
            (Effect::Beat(addresses, heartbeat), Some(links)) => links.beat(&addresses, &heartbeat),
            (Effect::Send(_) | Effect::Beat(..), None) => {}
            (Effect::Disk(job), _) => node.disk.submit(job),
            (Effect::Start(address, spawn), _) => node.spawn(address, spawn),
            (Effect::Stop(address), _) => {
                node.mailboxes.write().remove(&address);
                if address == self.address {
                    actor.stop();
                }
            }
            (Effect::Source(job), _) => self.source.as_ref().expect("only connectors read").submit(job),
            (Effect::Sink(job), _) => self.sink.as_ref().expect("only parsers land").submit(job),
            (Effect::Post(post), _) => {
                let (node, address, ticket) = (node.clone(), self.address, post.ticket);
                let poster = self.poster.as_ref().expect("only webhooks post");
                poster.post(post, move |result| node.tell(address, Event::Posted(ticket, result)));
            }
            (Effect::Show(sight), _) => node.show(sight),
            (Effect::Damaged(reason), _) => node.fail(Error::Damaged(reason)),
        }
    }
}

impl Actor for Shell {
    type Context = actix::Context<Shell>;

    fn started(&mut self, actor: &mut Self::Context) {
        self.queue_flush(actor);
    }
}

impl Handler<Delivery> for Shell {
    type Result = ();

    fn handle(&mut self, Delivery(event): Delivery, actor: &mut Self::Context) {
        self.queue_flush(actor);
        self.guard(actor, |shell, _| shell.machine.machine().handle(event, &mut shell.cx));
    }
}
