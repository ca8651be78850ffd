//! AMQP clients, which speak real bytes to the production connections on the simulated nodes.
//!
//! What can be judged on the wire is judged as it arrives. The rest goes in a ledger, which is compared with the
//! queues' logs at the end.

mod arrivals;
mod binds;
mod client;
mod deliveries;
mod exclusives;
mod ledger;
mod letters;
mod line;
mod producer;
mod socket;
mod topology;
mod worker;

use std::collections::BTreeMap;

use quayside_core::ClientId;
use quayside_core::router::Notice;

use self::client::{Client, Role};
use self::ledger::{Copy, Ledger};
use self::line::Line;
use self::producer::Producer;
use self::socket::Socket;
use self::topology::CONSUMED;
use self::worker::Worker;
use super::{Port, RETRY_US, Workload, backlog, group_of, is_usable, status};
use crate::checkers::trail::{self, End, Taken};
use crate::cluster::Cluster;
use crate::history::{Fate, Violation, require};
use crate::scenario::{AmqpLoad, Kind};
use crate::{Checked, Scenario};

/// Of a stored message, besides its body: its key, its address, its properties and its deaths.
const ENVELOPE_BYTES: usize = 400;

struct Shared {
    load: AmqpLoad,
    ledger: Ledger,
    clocks_are_off: bool,
}

impl Shared {
    /// Whether no running node can have seemed gone, and no ack timeout can have passed.
    fn is_calm(&self, cluster: &Cluster) -> bool {
        !cluster.touch_was_lost && !self.clocks_are_off
    }

    fn expect_queue(&self, name: &str, cluster: &mut Cluster) {
        cluster.watch.body_bytes.insert(name.into(), self.load.message_bytes + ENVELOPE_BYTES);
    }
}

fn is_declared(cluster: &Cluster) -> bool {
    AmqpLoad::QUEUES.iter().all(|name| group_of(name, cluster).is_some())
}

fn any_backlog(cluster: &Cluster) -> Option<String> {
    AmqpLoad::QUEUES.iter().find_map(|name| backlog(name, cluster))
}

/// A message that a queue's log has.
struct Logged {
    copy: Copy,
    taken: Taken,
}

pub struct Amqp {
    shared: Shared,
    clients: Vec<Client>,
    /// By number, which is also the token of its wakes: with its client's place.
    sockets: BTreeMap<usize, (Socket, usize)>,
    next_socket: usize,
    declared: bool,
}

impl Amqp {
    pub fn new(load: &AmqpLoad, scenario: &Scenario) -> Amqp {
        let producers = (0..load.publishers).map(|_| Box::new(Producer::default()) as Box<dyn Role>);
        let queues = CONSUMED.into_iter().cycle().take(load.consumers).map(Some);
        let workers = queues.chain((0..load.listeners).map(|_| None)).map(|it| Box::new(Worker::of(it)) as _);
        let clients: Vec<_> = producers.chain(workers).map(Client::new).collect();
        let clocks_are_off = scenario
            .faults
            .iter()
            .any(|it| matches!(it.kind, Kind::ClockSkew | Kind::ClockAhead | Kind::ClockBack));
        Amqp {
            shared: Shared { load: load.clone(), ledger: Ledger::default(), clocks_are_off },
            next_socket: clients.len(),
            clients,
            sockets: BTreeMap::new(),
            declared: false,
        }
    }

    fn connect(&mut self, place: usize, port: &mut Port) {
        let accepts = |node: usize, cluster: &Cluster| {
            cluster.nodes[node].view.in_touch && !cluster.nodes[node].ailments.paused
        };
        let Some(life) = port.pick_node().filter(|life| accepts(life.node, port.cluster)) else { return };
        let number = self.next_socket;
        self.next_socket += 1;
        self.sockets.insert(number, (Socket::accept(life, number, port.cluster), place));
        self.clients[place].connect(Line::new(number, life, port.cluster.now_us()), &mut self.shared, port);
    }

    fn take_turn(&mut self, place: usize, port: &mut Port) -> Checked {
        self.declared = self.declared || is_declared(port.cluster);
        let client = &mut self.clients[place];
        let pause_us = client.turn(&mut self.shared, port).unwrap_or_else(|| port.cluster.about(RETRY_US));
        if client.line.is_none() && client.role.has_work(port) {
            self.connect(place, port);
        }
        port.wake_after(pause_us, place);
        self.clients[place]
            .line
            .as_ref()
            .map(|line| line.number)
            .map_or(Ok(()), |number| self.pump(number, false, port))
    }

    /// Lets the node's end take a turn if `serves`, and then the client's.
    fn pump(&mut self, number: usize, serves: bool, port: &mut Port) -> Checked {
        let Some((socket, place)) = self.sockets.get_mut(&number) else { return Ok(()) };
        let (client, is_alive) =
            (&mut self.clients[*place], port.cluster.life(socket.life.node) == Some(socket.life));
        if is_alive && serves {
            socket.serve(port);
        }
        if let Some(line) = client.line.as_mut().filter(|line| line.number == number) {
            client.hangs_up |= !is_usable(socket.life, port.cluster);
            socket.read(&mut line.input, port.cluster.now_us());
            client.listen(&mut self.shared, port)?;
            let output = client.line.iter_mut().flat_map(|line| line.output.split()).collect();
            socket.write(output, port.cluster);
            let was_cut_off = socket.is_finished() && !client.hangs_up;
            require!("a client stays connected", !was_cut_off, "a node hung up without a word");
            if client.hangs_up {
                client.disconnect();
                self.shared.ledger.left(number, port.cluster);
                socket.abandon(port.cluster);
            }
        }
        if is_alive && !socket.is_finished() {
            socket.arm(number, port);
        } else {
            self.sockets.remove(&number);
        }
        Ok(())
    }

    fn read_logs(&self, cluster: &mut Cluster) -> Result<Vec<Logged>, Violation> {
        let durable =
            AmqpLoad::QUEUES.iter().filter_map(|&name| Some((group_of(name, cluster)?, name.to_owned())));
        let (queues, mut logged) =
            (Vec::from_iter(durable.chain(cluster.watch.temporary.clone())), Vec::new());
        for (group, name) in queues {
            let trail = trail::follow(group, cluster)?;
            cluster.paths.add(&trail.paths);
            if self.shared.ledger.owners.contains_key(&name) {
                exclusives::check(group, &trail, &self.shared, cluster)?;
            }
            for taken in trail.taken {
                logged.push(Logged {
                    copy: Copy::stored(&name, &taken.message, self.shared.load.message_bytes)?,
                    taken,
                });
            }
        }
        Ok(logged)
    }
}

impl Workload for Amqp {
    fn start(&mut self, port: &mut Port) {
        port.cluster.cues_views = true;
        AmqpLoad::QUEUES.iter().for_each(|name| self.shared.expect_queue(name, port.cluster));
        (0..self.clients.len()).for_each(|place| port.wake_after(RETRY_US / 8, place));
    }

    fn wake(&mut self, token: usize, port: &mut Port) -> Checked {
        if token < self.clients.len() { self.take_turn(token, port) } else { self.pump(token, true, port) }
    }

    fn notice(&mut self, client: ClientId, notice: Notice, port: &mut Port) -> Checked {
        let found =
            self.sockets.iter_mut().find_map(|(&number, (it, _))| Some((number, it.owns(client)?, it)));
        let Some((number, own, socket)) = found else { return Ok(()) };
        socket.notify(own, notice);
        self.pump(number, true, port)
    }

    fn view_changed(&mut self, node: usize, port: &mut Port) -> Checked {
        let sockets = self.sockets.iter().filter(|(_, (socket, _))| socket.life.node == node);
        let numbers: Vec<_> = sockets.map(|(&number, _)| number).collect();
        numbers.into_iter().try_for_each(|number| self.pump(number, true, port))
    }

    fn is_changing_catalog(&self) -> bool {
        !self.declared
    }

    /// All clients leave once the queues are drained, and must leave nothing behind.
    fn unfinished(&self, cluster: &Cluster) -> Option<String> {
        let is_open = self.sockets.values().any(|(socket, _)| is_usable(socket.life, cluster));
        let has_consumer = |name: &&str| {
            group_of(name, cluster).and_then(|it| status(it, cluster)).is_some_and(|it| it.consumers > 0)
        };
        any_backlog(cluster)
            .or_else(|| is_open.then(|| "an AMQP connection has not finished".into()))
            .or_else(|| {
                CONSUMED.into_iter().find(has_consumer).map(|name| format!("{name} keeps a consumer"))
            })
            .or_else(|| exclusives::unfinished(cluster))
    }

    fn judge(&mut self, cluster: &mut Cluster) -> Result<Option<String>, Violation> {
        let (ledger, logged) = (&self.shared.ledger, self.read_logs(cluster)?);
        arrivals::check(ledger, &logged, cluster)?;
        letters::check(&logged, &mut cluster.paths)?;
        deliveries::check(ledger, &logged, cluster)?;
        let count = |end| logged.iter().filter(|it| it.taken.end == Some(end)).count();
        Ok(Some(format!(
            "amqp: {} published, {} confirmed; {} taken in, {} acknowledged, {} dead-lettered",
            ledger.published.len(),
            ledger.published.values().filter(|it| it.fate == Fate::Confirmed).count(),
            logged.len(),
            count(End::Acknowledged),
            count(End::Forwarded),
        )))
    }
}
