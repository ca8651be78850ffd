//! A node's life: starting, stopping, and what ails it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use quayside_amqp::View;
use quayside_core::boot::{self, Settings};
use quayside_core::catalog::ZONE;
use quayside_core::disk::{DiskJob, WriteBatch};
use quayside_core::peers::Peers;
use quayside_core::{Address, Event, GroupId, Spawn, StoreId};
use quayside_storage::{Error, Store};
use rand::RngExt;
use rand::seq::IteratorRandom;

use super::clock::Clock;
use super::{Cluster, Failing, Happening, Life, SimEngine, Slot};
use crate::history::require;
use crate::paths::Path;
use crate::scenario::node_name;
use crate::timeline::Lead;
use crate::{Checked, MS, Rng, SECOND};

const CORES: u32 = 8;
/// As long as the binary waits for its work to be handed over.
const HANDOVER_US: u64 = 10 * SECOND;

/// The sum of the faults on one node now.
#[derive(Clone, Copy, Default)]
pub struct Ailments {
    pub down: bool,
    pub paused: bool,
    /// It is told to stop, and then stays down.
    pub stopped: bool,
    /// Clients keep away from it, and its work need not finish.
    pub given_up: bool,
    pub delay_us: u64,
    pub loss_percent: u32,
    pub repeat_percent: u32,
    pub reorder_percent: u32,
    pub disk_delay_us: u64,
    pub disk_low: bool,
    pub disk_full: bool,
    pub clock_percent: Option<u32>,
    pub clock_jump_ms: i64,
    pub source_down: bool,
    pub sink_down: bool,
    pub sink_delay_us: u64,
    pub lost_reply_percent: u32,
}

pub struct Node {
    /// Also its peer address.
    pub name: String,
    pub ailments: Ailments,
    pub engine: SimEngine,
    /// The store on its disk, once there is one.
    pub store: Option<StoreId>,
    /// A fault has harmed that store, whether or not the node has noticed.
    pub damaged: bool,
    pub installed: bool,
    /// It has left the cluster for good.
    pub retired: bool,
    pub zone: usize,
    /// By its parsers, since the start.
    pub computed_us: u64,
    /// What its present process shows its clients.
    pub view: View,
    pub peers: Arc<Peers>,
    /// When that process first knew itself to be in the cluster.
    pub joined_us: Option<u64>,
    pub(super) process: Option<Process>,
    pub clock: Clock,
    lives: u64,
    may_found: bool,
    seeds: Vec<String>,
}

pub(super) struct Process {
    pub store: Store<SimEngine>,
    pub id: StoreId,
    pub boot: u64,
    pub slots: BTreeMap<Address, Box<Slot>>,
    pub jobs: VecDeque<DiskJob>,
    /// The batch on its way to the disk, and when it will be there.
    pub writing: Option<(WriteBatch, u64)>,
}

impl Node {
    pub(super) fn new(node: usize, founders: usize, zones: usize, rng: &mut Rng) -> Node {
        Node {
            name: node_name(node),
            ailments: Ailments::default(),
            engine: SimEngine::default(),
            store: None,
            damaged: false,
            installed: false,
            retired: false,
            zone: node % zones,
            computed_us: 0,
            view: View::default(),
            peers: Arc::default(),
            joined_us: None,
            process: None,
            clock: Clock::starting_at(rng.random_range(0..1000 * SECOND)),
            lives: 0,
            may_found: true,
            seeds: (0..founders).map(node_name).collect(),
        }
    }

    pub(super) fn process(&mut self, life: Life) -> Option<&mut Process> {
        self.process.as_mut().filter(|_| self.lives == life.number)
    }

    /// Its store and its boot, while it runs.
    pub fn identity(&self) -> Option<(StoreId, u64)> {
        self.process.as_ref().map(|process| (process.id, process.boot))
    }

    pub fn machines(&self) -> impl Iterator<Item = &Spawn> {
        self.process.iter().flat_map(|process| process.slots.values()).map(|slot| &slot.spawn)
    }

    pub fn group(&self, group: GroupId) -> Option<&Slot> {
        self.process.as_ref()?.slots.get(&Address::Group(group)).map(Box::as_ref)
    }
}

impl Cluster {
    /// `None` while the node is down.
    pub fn life(&self, node: usize) -> Option<Life> {
        self.nodes[node].process.as_ref().map(|_| Life { node, number: self.nodes[node].lives })
    }

    /// `None` once the store is wiped or set aside.
    pub fn node_of(&self, store: StoreId) -> Option<&Node> {
        Some(&self.nodes[*self.homes.get(&store)?]).filter(|node| node.store == Some(store))
    }

    pub fn lost_stores(&self) -> u64 {
        self.homes.keys().filter(|&&store| self.node_of(store).is_none()).count() as u64
    }

    pub fn add_node(&mut self) {
        if let Some(node) = self.nodes.iter().position(|node| !node.installed && !node.retired) {
            if self.nodes.iter().any(|node| node.retired) {
                self.nodes[node].seeds = self.installed_names();
            }
            self.nodes[node].installed = true;
            self.boot_soon(node, 10 * MS);
        }
    }

    fn installed_names(&self) -> Vec<String> {
        self.nodes.iter().filter(|node| node.installed).map(|node| node.name.clone()).collect()
    }

    /// Takes a node away for good, with its disk.
    pub fn retire(&mut self, number: usize) {
        self.replace_disk(number, false);
        (self.nodes[number].installed, self.nodes[number].retired) = (false, true);
    }

    pub(super) fn say_farewell(&mut self, life: Life) {
        self.tell(life, Address::Liveness, Event::Left);
        self.agenda.after(10 * MS, Happening::Exit(life));
    }

    /// Of one of the node's instances, if it has any.
    pub fn panic(&mut self, node: usize) {
        let (Some(life), Some(process)) = (self.life(node), &mut self.nodes[node].process) else { return };
        let instances = process.slots.iter().filter(|(_, slot)| slot.spawn.is_instance());
        if let Some(address @ Address::Client(client)) =
            instances.map(|(&address, _)| address).choose(&mut self.rng)
        {
            process.slots.remove(&address);
            self.paths.reach(Path::InstancePanicked);
            self.tell(life, Address::Supervisor, Event::Panicked(client));
        }
    }

    fn boot_soon(&mut self, node: usize, usual_us: u64) {
        let delay_us = self.about(usual_us);
        self.agenda.after(delay_us, Happening::Boot(node));
    }

    pub(super) fn boot(&mut self, number: usize) -> Checked {
        let node = &mut self.nodes[number];
        if node.process.is_some() || node.ailments.down || node.ailments.stopped || !node.installed {
            return Ok(());
        }
        node.engine.fail(node.ailments.disk_full.then_some(Failing::Write));
        let settings = Settings {
            read_traits: quayside_amqp::fields::read_traits,
            name: node.name.clone(),
            address: node.name.clone(),
            labels: [(ZONE.into(), node.zone.to_string())].into(),
            cores: CORES,
            seeds: node.seeds.clone(),
            may_found: node.may_found,
            new_store: self.rng.random::<u64>() | 1,
            new_token_hash: self.rng.random::<u64>().to_be_bytes().to_vec().into(),
        };
        let recovered = Store::open(node.engine.clone())
            .and_then(|store| Ok((boot::recover(&store, settings, &self.limits)?, store)));
        let (booted, store) = match recovered {
            Ok(recovered) => recovered,
            Err(Error::Io(_)) => return Ok(()),
            Err(error) => {
                self.paths.reach(Path::DamageFoundAtStart);
                return self.found_damage(number, &error.to_string());
            }
        };
        let (id, boot, disk_low) = (booted.store, booted.boot, node.ailments.disk_low);
        node.lives += 1;
        (node.store, node.view, node.joined_us) = (Some(id), View::default(), None);
        node.process =
            Some(Process { store, id, boot, slots: BTreeMap::new(), jobs: VecDeque::new(), writing: None });
        let life = Life { node: number, number: node.lives };
        self.homes.insert(id, number);
        for (address, spawn) in booted.machines {
            self.start_machine(life, address, spawn)?;
        }
        if disk_low {
            self.tell(life, Address::Liveness, Event::DiskLow(true));
        }
        Ok(())
    }

    /// As by kill -9. The node starts again as soon as nothing holds it down.
    pub fn kill(&mut self, node: usize) {
        let Some(process) = self.nodes[node].process.take() else { return };
        self.timeline.leaders.push(Lead { at_us: self.now_us(), node, group: None, serves: false });
        if let Some((batch, _)) = process.writing {
            let step = [Some(Failing::Write), Some(Failing::Sync), Some(Failing::Receipt), None];
            process.store.engine().fail(step[self.rng.random_range(0..step.len())]);
            self.paths.reach_if(Path::CrashDuringWrite, !batch.ops.is_empty());
            // Nobody is left to hear how far it got.
            let _ = process.store.commit(batch.ops, batch.sync);
        }
        self.boot_soon(node, 50 * MS);
    }

    pub fn cut_power(&mut self, node: usize) {
        self.kill(node);
        let lost = self.nodes[node].engine.cut_power(&mut self.rng);
        self.paths.reach_if(Path::UnsyncedWriteLost, lost > 0);
    }

    pub(super) fn found_damage(&mut self, node: usize, what: &str) -> Checked {
        let Node { name, damaged, .. } = &self.nodes[node];
        require!("no damage without a fault", *damaged, "{name} gave up its sound store: {what}");
        self.replace_disk(node, false);
        Ok(())
    }

    /// `traceless`: the node cannot tell that it ever had a store.
    pub fn replace_disk(&mut self, number: usize, traceless: bool) {
        self.kill(number);
        if traceless {
            // With no seed that remembers the cluster, an empty node has no way to know that it is not the first.
            self.nodes[number].seeds = self.installed_names();
        }
        let node = &mut self.nodes[number];
        (node.engine, node.store, node.damaged, node.may_found) =
            (SimEngine::default(), None, false, traceless);
        self.boot_soon(number, 50 * MS);
    }

    pub fn afflict(&mut self, number: usize, ailments: Ailments) {
        let (now_us, node) = (self.now_us(), &mut self.nodes[number]);
        let before = std::mem::replace(&mut node.ailments, ailments);
        node.clock.set_speed(ailments.clock_percent.unwrap_or(100).into(), now_us);
        self.disk_was_low |= ailments.disk_low;
        node.clock.jump_ms = ailments.clock_jump_ms;
        if before.disk_full != ailments.disk_full {
            node.engine.fail(ailments.disk_full.then_some(Failing::Write));
        }
        let Some(life) = self.life(number) else { return self.boot_soon(number, 10 * MS) };
        if ailments.down {
            return self.kill(number);
        }
        if ailments.stopped && !before.stopped {
            self.stopped.push(life);
            self.tell(life, Address::Liveness, Event::Leave);
            self.agenda.after(HANDOVER_US, Happening::Farewell(life));
        }
        if before.disk_low != ailments.disk_low {
            self.tell(life, Address::Liveness, Event::DiskLow(ailments.disk_low));
        }
        if before.disk_delay_us > ailments.disk_delay_us {
            self.hasten_write(life);
        }
        if before.paused && !ailments.paused {
            self.resume(life);
        }
    }
}
