//! The clients. Each workload drives one feature, keeps its own history, and judges it at the end.

mod amqp;
mod app;
mod audit;
mod backup;
mod consumer;
mod operator;
mod publisher;
mod queue;
mod stream;
mod tenancy;
mod warden;

use quayside_core::catalog::{DEFAULT_ENV, members};
use quayside_core::group::Service;
use quayside_core::queue::QueueState;
use quayside_core::router::{Notice, Request};
use quayside_core::{Address, ClientId, Event, FIRST_OUTSIDE_CLIENT, GroupId, Spawn};
use quayside_protocol::internal::QueueStatus;
use rand::seq::IndexedRandom;

use crate::cluster::{Cluster, Cue, Life};
use crate::scenario::Fault;
use crate::{Checked, MS, Scenario};

/// Before a client looks again for a node, or for its queue.
const RETRY_US: u64 = 200 * MS;
const WORKLOAD_BITS: u32 = 24;

pub trait Workload {
    fn start(&mut self, port: &mut Port);

    fn wake(&mut self, token: usize, port: &mut Port) -> Checked;

    fn notice(&mut self, client: ClientId, notice: Notice, port: &mut Port) -> Checked;

    /// Called only while `Cluster::cues_views` is set.
    fn view_changed(&mut self, _node: usize, _port: &mut Port) -> Checked {
        Ok(())
    }

    /// Is told of each fault as it begins, and acts on those that are its to inflict.
    fn fault(&mut self, _fault: &Fault, _port: &mut Port) {}

    /// Whether it has a change of the catalog on its way.
    fn is_changing_catalog(&self) -> bool {
        false
    }

    /// The work that is still to be done, in words.
    fn unfinished(&self, cluster: &Cluster) -> Option<String>;

    /// Once the cluster is at rest, starts to read what it needs for `judge`. It is unfinished meanwhile.
    fn audit(&mut self, _port: &mut Port) {}

    /// Checks its history, and returns a line that sums it up.
    fn judge(&mut self, _cluster: &mut Cluster) -> Result<Option<String>, crate::history::Violation> {
        Ok(None)
    }
}

pub fn all(scenario: &Scenario) -> Vec<Box<dyn Workload>> {
    let mut all: Vec<Box<dyn Workload>> = vec![Box::new(operator::Operator::new(scenario))];
    all.extend(scenario.queues.iter().map(|load| Box::new(queue::Queue::new(load)) as _));
    all.extend(scenario.all_streams().map(|load| Box::new(stream::Stream::new(load, scenario.steady)) as _));
    all.extend(scenario.apps.iter().map(|load| Box::new(app::App::new(load, scenario)) as _));
    all.extend(scenario.amqp.iter().map(|load| Box::new(amqp::Amqp::new(load, scenario)) as _));
    all.extend(scenario.administrator.then(|| Box::new(tenancy::Tenancy::default()) as _));
    all.push(Box::<backup::Backup>::default());
    all.push(Box::new(warden::Warden::new(scenario)));
    all
}

pub fn owner(client: ClientId) -> usize {
    (client % (1 << WORKLOAD_BITS)) as usize
}

/// A client's tie to one run of one node, for one group.
#[derive(Clone, Copy)]
pub struct Connection {
    life: Life,
    client: ClientId,
    group: GroupId,
}

/// One workload's way into the cluster.
pub struct Port<'a> {
    pub cluster: &'a mut Cluster,
    pub workload: usize,
    pub connections: &'a mut u64,
    /// When clients stop making new work.
    pub end_us: u64,
}

impl Port<'_> {
    fn wake_after(&mut self, delay_us: u64, token: usize) {
        self.cluster.cue(delay_us, Cue::Wake { workload: self.workload, token });
    }

    fn is_ending(&self) -> bool {
        self.cluster.now_us() >= self.end_us
    }

    fn pick_node(&mut self) -> Option<Life> {
        let lives = (0..self.cluster.nodes.len()).filter_map(|node| self.cluster.life(node));
        let lives: Vec<_> = lives.filter(|life| takes_clients(life.node, self.cluster)).collect();
        lives.choose(&mut self.cluster.rng).copied()
    }

    fn new_client(&mut self) -> ClientId {
        *self.connections += 1;
        FIRST_OUTSIDE_CLIENT + (*self.connections << WORKLOAD_BITS) + self.workload as u64
    }

    fn connect(&mut self, group: GroupId) -> Option<Connection> {
        Some(Connection { life: self.pick_node()?, client: self.new_client(), group })
    }

    /// Replaces a connection that is missing or broken. Returns whether it changed.
    fn reconnect(&mut self, connection: &mut Option<Connection>, group: Option<GroupId>) -> bool {
        if connection.is_some_and(|connection| is_sound(connection, self.cluster)) {
            return false;
        }
        self.close(connection);
        *connection = group.and_then(|group| self.connect(group));
        true
    }

    /// Like `reconnect`, and also when the queue has been deleted or made again.
    fn follow(&mut self, connection: &mut Option<Connection>, group: Option<GroupId>) -> bool {
        if connection.is_some_and(|connection| Some(connection.group) != group) {
            self.close(connection);
        }
        self.reconnect(connection, group)
    }

    fn close(&mut self, connection: &mut Option<Connection>) {
        if let Some(connection) = connection.take() {
            self.request(connection, Request::Close);
        }
    }

    fn request(&mut self, Connection { life, client, group }: Connection, request: Request) {
        self.cluster.tell(life, Address::Router, Event::Request(client, group, request));
    }
}

/// As the API does, a node refuses clients until the cluster has admitted it.
fn takes_clients(node: usize, cluster: &Cluster) -> bool {
    let node = &cluster.nodes[node];
    !node.ailments.given_up && node.store.and_then(|store| cluster.watch.catalog.node(store)).is_some()
}

fn is_sound(connection: Connection, cluster: &Cluster) -> bool {
    is_usable(connection.life, cluster)
}

fn is_usable(life: Life, cluster: &Cluster) -> bool {
    cluster.life(life.node) == Some(life) && !cluster.nodes[life.node].ailments.given_up
}

fn group_of(name: &str, cluster: &Cluster) -> Option<GroupId> {
    cluster.watch.catalog.queue(DEFAULT_ENV, name).map(|queue| queue.group)
}

pub fn status(group: GroupId, cluster: &Cluster) -> Option<QueueStatus> {
    newest(group, cluster).map(QueueState::status)
}

/// Of a replica that has applied all that has committed.
fn newest(group: GroupId, cluster: &Cluster) -> Option<&QueueState> {
    // Asking each node would make a run with many queues and nodes slow.
    let nodes: Vec<_> = match cluster.watch.catalog.queues.get(&group) {
        Some(queue) => members(queue).filter_map(|member| cluster.node_of(member.store)).collect(),
        None => cluster.nodes.iter().collect(),
    };
    let replicas = nodes.into_iter().filter_map(|node| match &node.group(group)?.spawn {
        Spawn::Queue(queue) => Some(queue),
        _ => None,
    });
    let newest = replicas.max_by_key(|queue| queue.replica().applied())?;
    (newest.replica().applied() >= cluster.watch.committed(group)).then(|| newest.service().state())
}

/// Says so if a queue holds anything.
fn backlog(name: &str, cluster: &Cluster) -> Option<String> {
    match group_of(name, cluster).and_then(|group| status(group, cluster)) {
        None => Some(format!("{name} has no replica that is up to date")),
        // Dead letters count only among `messages`.
        Some(it) if it.open_runs == 0 && it.messages + it.records.unwrap_or_default().failed == it.failed => {
            None
        }
        Some(QueueStatus { messages, ready, delayed, unacked, open_runs, reports, .. }) => Some(format!(
            "{name} has {messages} messages, {ready} ready, {delayed} delayed, {unacked} unacked, {open_runs} open runs, reports {reports:?}"
        )),
    }
}
