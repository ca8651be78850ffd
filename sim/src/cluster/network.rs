//! Carries frames between nodes. A sound link keeps their order, and heartbeats have a lane of their own.

use quayside_core::{StoreId, receive};
use quayside_protocol::internal::{Frame, Heartbeat, frame};
use rand::RngExt;

use super::{Cluster, Happening};
use crate::MS;
use crate::scenario::node_named;

/// What the sockets of a paused node hold for one machine.
const BUFFERED_MAX: usize = 1000;
const REORDER_US: u64 = 300 * MS;

/// Drops the frames from some nodes to some others.
pub struct Cut {
    pub from: Vec<usize>,
    pub to: Vec<usize>,
    /// If set, the cut opens and closes with this period.
    pub flap_us: Option<u64>,
}

pub struct Network {
    pub cuts: Vec<Cut>,
    /// By node: when its connections last broke, and lost what was on its way.
    pub broken_us: Vec<u64>,
    latency_us: u64,
    /// By sender, receiver and lane: when the last frame arrives.
    last_arrival_us: Vec<Vec<[u64; 2]>>,
}

impl Network {
    pub(super) fn new(nodes: usize, latency_us: u64) -> Network {
        let last_arrival_us = vec![vec![[0; 2]; nodes]; nodes];
        Network { cuts: Vec::new(), broken_us: vec![0; nodes], latency_us, last_arrival_us }
    }

    fn is_cut(&self, from: usize, to: usize, now_us: u64) -> bool {
        let closed = |cut: &&Cut| cut.flap_us.is_none_or(|flap_us| (now_us / flap_us).is_multiple_of(2));
        self.cuts.iter().filter(closed).any(|cut| cut.from.contains(&from) && cut.to.contains(&to))
    }
}

impl Cluster {
    pub(super) fn send(&mut self, from: usize, sender: StoreId, frame: Frame) {
        if let Some(&to) = self.homes.get(&frame.to) {
            self.transmit(from, sender, to, frame);
        }
    }

    pub(super) fn beat(&mut self, from: usize, sender: StoreId, addresses: &[String], beat: &Heartbeat) {
        for to in addresses.iter().filter_map(|address| node_named(address)) {
            let frame = Frame { body: Some(frame::Body::Heartbeat(beat.clone())), ..Frame::default() };
            self.transmit(from, sender, to, frame);
        }
    }

    fn transmit(&mut self, from: usize, sender: StoreId, to: usize, frame: Frame) {
        let sent_us = self.now_us();
        let (a, b) = (self.nodes[from].ailments, self.nodes[to].ailments);
        if self.network.is_cut(from, to, sent_us) || self.chance(a.loss_percent.max(b.loss_percent)) {
            return;
        }
        let mut delay_us = self.about(self.network.latency_us + a.delay_us.max(b.delay_us));
        if self.chance(a.reorder_percent.max(b.reorder_percent)) {
            delay_us += self.rng.random_range(0..REORDER_US);
        } else {
            let last_us = &mut self.network.last_arrival_us[from][to][usize::from(frame.to == 0)];
            *last_us = (sent_us + delay_us).max(*last_us);
            delay_us = *last_us - sent_us;
        }
        if self.chance(a.repeat_percent.max(b.repeat_percent)) {
            let later_us = delay_us + (MS << self.rng.random_range(0..13));
            self.agenda
                .after(later_us, Happening::Arrival { from, sender, to, sent_us, frame: frame.clone() });
        }
        self.agenda.after(delay_us, Happening::Arrival { from, sender, to, sent_us, frame });
    }

    pub(super) fn arrive(&mut self, from: usize, sender: StoreId, to: usize, sent_us: u64, frame: Frame) {
        let broken = sent_us < self.network.broken_us[from].max(self.network.broken_us[to]);
        let Some((life, store)) = self.life(to).zip(self.nodes[to].store).filter(|_| !broken) else { return };
        let Some((address, event)) = receive(store, sender, frame) else { return };
        if !self.nodes[to].ailments.paused
            || self.slot(life, address).is_some_and(|it| it.inbox.len() < BUFFERED_MAX)
        {
            self.tell(life, address, event);
        }
    }
}
