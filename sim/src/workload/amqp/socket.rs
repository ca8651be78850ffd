//! A connection's machine on its node, and the wire to its client. This does what `node/src/api/amqp.rs` does.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, Bytes, BytesMut};
use quayside_amqp::{Connection, Doorkeeper, Setup};
use quayside_core::router::Notice;
use quayside_core::{Address, ClientId, Event};
use rand::RngExt;

use crate::cluster::{Cluster, Life};
use crate::workload::{Port, RETRY_US};
use crate::{MS, SECOND};

struct OpenDoor;

impl Doorkeeper for OpenDoor {
    fn hash_token(&self, token: &str) -> Bytes {
        Bytes::copy_from_slice(token.as_bytes())
    }

    fn admit(&self, _env: &str, _count: u64) -> Result<(), String> {
        Ok(())
    }
}

/// One direction: the pieces on their way, with when each arrives.
#[derive(Default)]
struct Wire(VecDeque<(u64, Bytes)>);

impl Wire {
    fn send(&mut self, mut bytes: Bytes, cluster: &mut Cluster) {
        while !bytes.is_empty() {
            let length =
                if cluster.chance(30) { cluster.rng.random_range(1..=bytes.len()) } else { bytes.len() };
            let after_us = self.0.back().map_or(0, |last| last.0).max(cluster.now_us());
            self.0.push_back((after_us + cluster.about(MS / 2), bytes.split_to(length)));
        }
    }

    fn read(&mut self, input: &mut BytesMut, now_us: u64) {
        while let Some((_, piece)) = self.0.pop_front_if(|(due_us, _)| *due_us <= now_us) {
            input.extend_from_slice(&piece);
        }
    }
}

pub struct Socket {
    pub life: Life,
    machine: Connection,
    to_node: Wire,
    to_client: Wire,
    input: BytesMut,
    notices: Vec<(ClientId, Notice)>,
    /// By the machine's id for it: each of its clients of the router.
    clients: BTreeMap<ClientId, ClientId>,
    client_has_gone: bool,
    machine_due_us: Option<u64>,
    /// The earliest wake on the agenda.
    wake_us: Option<u64>,
}

impl Socket {
    /// `number` is never used again.
    pub fn accept(life: Life, number: usize, cluster: &mut Cluster) -> Socket {
        let (store, boot) = cluster.nodes[life.node].identity().expect("it is running");
        let setup = Setup {
            store,
            boot,
            client: (number as u64 + 1) * quayside_amqp::CLIENT_IDS,
            limits: cluster.limits,
            seed: cluster.rng.random(),
            allow_guest: true,
            doorkeeper: Box::new(OpenDoor),
        };
        let node = &cluster.nodes[life.node];
        Socket {
            life,
            machine: Connection::new(setup, node.view.clone(), node.clock.now_ms(cluster.now_us())),
            to_node: Wire::default(),
            to_client: Wire::default(),
            input: BytesMut::new(),
            notices: Vec::new(),
            clients: BTreeMap::new(),
            client_has_gone: false,
            machine_due_us: None,
            wake_us: None,
        }
    }

    pub fn write(&mut self, bytes: Bytes, cluster: &mut Cluster) {
        self.to_node.send(bytes, cluster);
    }

    pub fn read(&mut self, input: &mut BytesMut, now_us: u64) {
        self.to_client.read(input, now_us);
    }

    /// The end of what the client has written may be lost.
    pub fn abandon(&mut self, cluster: &mut Cluster) {
        self.to_node.0.truncate(cluster.rng.random_range(0..=self.to_node.0.len()));
        self.to_client.0.clear();
        (self.client_has_gone, self.machine_due_us) = (true, Some(cluster.now_us()));
    }

    pub fn is_finished(&self) -> bool {
        self.machine.is_finished() && self.to_client.0.is_empty()
    }

    pub fn owns(&self, client: ClientId) -> Option<ClientId> {
        self.clients.iter().rev().find(|(_, its)| **its == client).map(|(&own, _)| own)
    }

    pub fn notify(&mut self, own: ClientId, notice: Notice) {
        self.notices.push((own, notice));
    }

    /// One turn of the machine.
    pub fn serve(&mut self, port: &mut Port) {
        let (now_us, node, machine) =
            (port.cluster.now_us(), &port.cluster.nodes[self.life.node], &mut self.machine);
        if node.ailments.paused || machine.is_finished() {
            self.machine_due_us = node.ailments.paused.then_some(now_us + RETRY_US);
            return;
        }
        machine.set_time(node.clock.now_ms(now_us));
        machine.show(node.view.clone());
        self.notices.drain(..).for_each(|(client, notice)| machine.notice(client, notice));
        self.to_node.read(&mut self.input, now_us);
        machine.receive(&mut self.input);
        if self.client_has_gone && self.to_node.0.is_empty() && machine.wants_input() {
            machine.hang_up();
        }
        let was_held_up = !machine.wants_input();
        let latest_ms = node.clock.now_ms(now_us + 60 * SECOND);
        let due_us = machine.flush().map(|due_ms| node.clock.true_us(due_ms.min(latest_ms)));
        self.machine_due_us = if was_held_up && machine.wants_input() { Some(now_us) } else { due_us };
        for (own, group, request) in machine.requests() {
            let client = *self.clients.entry(own).or_insert_with(|| port.new_client());
            port.cluster.tell(self.life, Address::Router, Event::Request(client, group, request));
        }
        let output = machine.output();
        let bytes = output.copy_to_bytes(output.remaining());
        if !self.client_has_gone {
            self.to_client.send(bytes, port.cluster);
        }
    }

    /// Asks for a wake when a piece next arrives, or the machine is due.
    pub fn arm(&mut self, token: usize, port: &mut Port) {
        let now_us = port.cluster.now_us();
        self.wake_us.take_if(|wake_us| *wake_us <= now_us);
        let arrivals =
            [&self.to_node, &self.to_client].map(|wire| wire.0.iter().map(|it| it.0).find(|&us| us > now_us));
        let due_us =
            arrivals.into_iter().flatten().chain(self.machine_due_us).min().map(|us| us.max(now_us + 1));
        if let Some(due_us) = due_us.filter(|&due_us| self.wake_us.is_none_or(|wake_us| due_us < wake_us)) {
            self.wake_us = Some(due_us);
            port.wake_after(due_us - now_us, token);
        }
    }
}
