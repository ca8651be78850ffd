//! What the channels of a connection share: who the client is, and the ways to it and to the router.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use quayside_core::catalog::tenants::{self, Act};
use quayside_core::catalog::{self, Catalog};
use quayside_core::router::Request;
use quayside_core::{ClientId, GroupId, Limits, StoreId};
use quayside_protocol::internal::{Command, QueueRecord, command::Kind};
use quayside_protocol::v1::Token;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::exception::{Code, Outcome};
use crate::output::Output;
use crate::routes::Routes;

/// How many of the router's client ids a connection uses, from `Setup::client` on.
pub const CLIENT_IDS: u64 = 1 << 32;
/// A ticket has its channel's number above these.
const TICKET_BITS: u32 = 48;
/// What a request costs the node while it waits, besides its messages.
const REQUEST_BYTES: usize = 256;

pub trait Doorkeeper: Send {
    fn hash_token(&self, token: &str) -> Bytes;

    /// Counts messages against the environment's tier, or says why it takes no more.
    fn admit(&self, env: &str, count: u64) -> Result<(), String>;

    /// For admitted messages that a queue has refused.
    fn refund(&self, _env: &str, _count: u64) {}
}

pub struct Setup {
    pub store: StoreId,
    pub boot: u64,
    pub client: ClientId,
    pub limits: Limits,
    /// For the names that the server makes up.
    pub seed: u64,
    pub allow_guest: bool,
    pub doorkeeper: Box<dyn Doorkeeper>,
}

#[derive(Clone, Default)]
pub struct View {
    pub catalog: Arc<Catalog>,
    /// All live nodes have applied the catalog up to this revision.
    pub agreed: u64,
    /// Some node has applied it up to this one.
    pub announced: u64,
    /// A node whose disk is nearly full.
    pub disk_low: Option<String>,
    /// Whether this node has heard from the catalog lately enough to trust what it knows of tokens.
    pub in_touch: bool,
    /// This node has been told to stop.
    pub leaving: bool,
}

#[derive(Default)]
pub(crate) struct Login {
    pub user: String,
    /// A guest's has no id.
    pub token: Token,
    pub env: String,
    pub hears_of_cancels: bool,
    pub hears_of_blocks: bool,
    /// It expects each `basic.qos` to cover the whole channel, as the specification has it and RabbitMQ does not.
    pub follows_spec_qos: bool,
}

pub(crate) struct Port {
    pub setup: Setup,
    pub view: View,
    pub now_ms: u64,
    pub login: Login,
    pub output: Output,
    pub requests: Vec<(ClientId, GroupId, Request)>,
    pub routes: Routes,
    /// Messages' envelopes are cut from this.
    pub envelopes: BytesMut,
    /// By ticket: the size of each unanswered request.
    unanswered: BTreeMap<u64, usize>,
    pub unanswered_bytes: usize,
    /// Of half-received messages and open transactions, which only more input can finish.
    pub unfinished_bytes: usize,
    next_ticket: u64,
    /// The channel of each consumer.
    pub consumers: BTreeMap<ClientId, u16>,
    next_consumer: u64,
    /// The consumers that have something to send, in the order of their turns.
    pub turns: VecDeque<ClientId>,
    /// Whether it has ever asked for an exclusive queue.
    pub has_exclusive: bool,
    rng: Xoshiro256PlusPlus,
}

pub(crate) fn channel_of(ticket: u64) -> u16 {
    (ticket >> TICKET_BITS) as u16
}

impl Port {
    pub fn new(setup: Setup, now_ms: u64) -> Port {
        Port {
            rng: Xoshiro256PlusPlus::seed_from_u64(setup.seed),
            setup,
            view: View::default(),
            now_ms,
            login: Login::default(),
            output: Output::default(),
            requests: Vec::new(),
            routes: Routes::default(),
            envelopes: BytesMut::with_capacity(4096),
            unanswered: BTreeMap::new(),
            unanswered_bytes: 0,
            unfinished_bytes: 0,
            next_ticket: 0,
            consumers: BTreeMap::new(),
            next_consumer: 0,
            turns: VecDeque::new(),
            has_exclusive: false,
        }
    }

    pub fn ticket(&mut self, channel: u16, bytes: usize) -> u64 {
        self.next_ticket += 1;
        let ticket = u64::from(channel) << TICKET_BITS | self.next_ticket;
        self.unanswered.insert(ticket, REQUEST_BYTES + bytes);
        self.unanswered_bytes += REQUEST_BYTES + bytes;
        ticket
    }

    pub fn submit(&mut self, channel: u16, group: GroupId, commands: Vec<Command>, bytes: usize) -> u64 {
        let ticket = self.ticket(channel, bytes);
        self.requests.push((self.setup.client, group, Request::Submit { ticket, commands }));
        ticket
    }

    pub fn command(&mut self, channel: u16, group: GroupId, command: Kind) -> u64 {
        self.submit(channel, group, vec![command.into()], 0)
    }

    pub fn answered(&mut self, ticket: u64) {
        self.unanswered_bytes -= self.unanswered.remove(&ticket).unwrap_or(0);
    }

    /// Whether all that the channel has asked for is answered.
    pub fn is_idle(&self, channel: u16) -> bool {
        let first = self.unanswered.range(u64::from(channel) << TICKET_BITS..).next();
        first.is_none_or(|(&ticket, _)| channel_of(ticket) != channel)
    }

    pub fn new_consumer(&mut self, channel: u16) -> ClientId {
        loop {
            self.next_consumer = self.next_consumer % (CLIENT_IDS - 1) + 1;
            let client = self.setup.client + self.next_consumer;
            if let Entry::Vacant(free) = self.consumers.entry(client) {
                free.insert(channel);
                return client;
            }
        }
    }

    pub fn new_name(&mut self, prefix: &str) -> String {
        format!("{prefix}{:032x}", self.rng.random::<u128>())
    }

    pub fn owns(&self, queue: &QueueRecord) -> bool {
        let Setup { store, boot, client, .. } = self.setup;
        queue.origin.as_ref().is_some_and(|it| (it.home, it.boot, it.connection) == (store, boot, client))
    }

    /// `None` if there is none of that name.
    pub fn find_queue(&self, name: &str) -> Outcome<Option<Arc<QueueRecord>>> {
        let Some(queue) = self.view.catalog.queue(&self.login.env, name) else { return Ok(None) };
        Code::AccessRefused.unless(queue.stream.is_none(), || {
            format!("'{name}' is a stream's queue, which only its connector and parsers use")
        })?;
        Code::ResourceLocked.unless(!catalog::is_exclusive(queue) || self.owns(queue), || {
            format!("cannot obtain exclusive access to locked queue '{name}'")
        })?;
        Ok(Some(queue.clone()))
    }

    pub fn queue(&self, name: &str) -> Outcome<Arc<QueueRecord>> {
        self.find_queue(name)?.ok_or_else(|| Code::NotFound.because(format!("no queue '{name}'")))
    }

    /// A messaging token may change only its connection's exclusive queues.
    pub fn may_change(&self, is_own: bool) -> Outcome {
        Code::AccessRefused.unless(is_own || tenants::allows(&self.login.token.role, Act::Administer), || {
            "that needs an admin token; a messaging token may change only its own exclusive queues".into()
        })
    }
}
