//! Heartbeats between nodes, which let idle groups do without their own.
//!
//! Silence is counted in this node's own beats, not by the clock, so a node that was paused does not wake
//! up believing that all the others have died.
//!
//! A peer is up only while it hears this node too. One that can only send would otherwise keep its sessions and
//! its instances, and do nothing with them. It must hear this very boot, so that no heartbeat from before a power cut
//! passes for a node that has kept running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quayside_protocol::internal::{Founding, Heartbeat, Life, NodeRecord};

use crate::catalog::Catalog;
use crate::disk::{Purpose, Ticket};
use crate::peers::{Peer, Peers, Presence};
use crate::{Address, Context, Effect, Event, Machine, Sight, StoreId};

pub struct Liveness {
    own: Heartbeat,
    seeds: Vec<String>,
    catalog: Arc<Catalog>,
    addresses: Arc<[String]>,
    peers: Peers,
    pulses: BTreeMap<StoreId, Pulse>,
    beats: u64,
    next_beat_ms: u64,
    /// The beat at which a write went to the disk to see whether it still works.
    probe_beat: Option<u64>,
    agreed: u64,
    announced: u64,
    own_changed: bool,
    peers_changed: bool,
    addresses_stale: bool,
    to_answer: Vec<String>,
    /// Stores of another cluster that have been logged.
    strangers: BTreeSet<StoreId>,
    /// The addresses of removed stores that still send heartbeats.
    to_dismiss: BTreeMap<StoreId, String>,
}

#[derive(Default)]
struct Pulse {
    /// This node's beats at the peer's last heartbeat, and at the last one that showed it able to work.
    last_heard: u64,
    last_up: u64,
    /// Likewise, when it last came up.
    up_since: u64,
    has_left: bool,
    catalog_revision: u64,
    newcomers: Vec<String>,
}

impl Liveness {
    pub fn new(node: NodeRecord, boot: u64, founding: Option<Founding>, seeds: Vec<String>) -> Liveness {
        Liveness {
            own: Heartbeat { node: Some(node), boot, founding, ..Heartbeat::default() },
            seeds,
            catalog: Arc::default(),
            addresses: Arc::default(),
            peers: Peers::default(),
            pulses: BTreeMap::new(),
            beats: 0,
            next_beat_ms: 0,
            probe_beat: None,
            agreed: 0,
            announced: 0,
            own_changed: true,
            peers_changed: false,
            addresses_stale: false,
            to_answer: Vec::new(),
            strangers: BTreeSet::new(),
            to_dismiss: BTreeMap::new(),
        }
    }

    fn hear(&mut self, beat: Heartbeat, cx: &mut Context) {
        let (Some(node), me) = (beat.node, cx.store) else { return };
        let cluster = |founding: &Option<Founding>| founding.as_ref().map(|founding| founding.cluster);
        if cluster(&self.own.founding)
            .zip(cluster(&beat.founding))
            .is_some_and(|(ours, theirs)| ours != theirs)
        {
            if self.strangers.insert(node.store) {
                tracing::warn!(
                    "node {} at {} belongs to another cluster, and is ignored",
                    node.name,
                    node.address
                );
            }
            return;
        }
        if beat.dismissed.contains(&me) {
            return cx.effects.push(Effect::Show(Sight::Removed));
        }
        if node.store != me && self.catalog.membership.removed.contains(&node.store) {
            self.to_dismiss.insert(node.store, node.address);
            return;
        }
        let known = self.peers.heard.get(&node.store);
        let pulse = self.pulses.entry(node.store).or_default();
        if known.is_some_and(|known| known.boot > beat.boot || (known.boot == beat.boot && pulse.has_left)) {
            return;
        }
        if beat.catalog_revision > self.announced.max(self.own.catalog_revision) {
            self.announced = beat.catalog_revision;
            cx.effects.push(Effect::Show(Sight::Announced(self.announced)));
        }
        // A newcomer is answered at once, which spares it a beat's wait.
        let mut is_news = known.is_none_or(|known| known.boot < beat.boot);
        if self.peers.life(node.store) != Some(beat.boot) {
            pulse.up_since = self.beats;
        }
        pulse.has_left = beat.left && node.store != me;
        pulse.catalog_revision = beat.catalog_revision;
        pulse.last_heard = self.beats;
        self.addresses_stale |= pulse.newcomers != beat.newcomers;
        pulse.newcomers = beat.newcomers;
        match self.own.hears.binary_search_by_key(&node.store, |life| life.store) {
            Ok(place) => self.own.hears[place].boot = beat.boot,
            Err(place) => {
                self.own.hears.insert(place, Life { store: node.store, boot: beat.boot });
                (is_news, self.addresses_stale) = (true, true);
            }
        }
        let hears_me = beat.hears.contains(&Life { store: me, boot: self.own.boot });
        if is_news && node.store != me {
            self.to_answer.push(node.address.clone());
        }
        let presence = match self.peers.presence(node.store) {
            _ if pulse.has_left => Presence::Gone,
            _ if !beat.disk_stalled && (node.store == me || hears_me) => {
                pulse.last_up = self.beats;
                Presence::Up
            }
            Presence::Gone => Presence::Gone,
            _ => Presence::Silent,
        };
        let founding = beat.founding.or_else(|| known.and_then(|known| known.founding.clone()));
        let calm = presence == Presence::Up && self.beats - pulse.up_since >= cx.limits.calm_beats;
        let leaving = beat.leaving || known.is_some_and(|known| known.boot == beat.boot && known.leaving);
        let peer = Peer { node, boot: beat.boot, founding, presence, disk_low: beat.disk_low, leaving, calm };
        if known != Some(&peer) {
            self.peers.heard.insert(peer.node.store, peer);
            self.peers_changed = true;
        }
    }

    fn count_beat(&mut self, cx: &mut Context) {
        self.beats += 1;
        self.next_beat_ms = cx.now_ms + cx.limits.beat_ms;
        let stalled = self.probe_beat.is_some_and(|since| self.beats - since > cx.limits.stalled_beats);
        self.own_changed |= stalled != self.own.disk_stalled;
        self.own.disk_stalled = stalled;
        // A node becomes calm to itself as it does to others: by hearing itself.
        self.own_changed |= self.peers.heard.get(&cx.store).is_some_and(|own| !own.calm);
        if self.probe_beat.is_none() && self.beats.is_multiple_of(4) {
            self.probe_beat = Some(self.beats);
            cx.write(
                Vec::new(),
                false,
                Ticket { address: Address::Liveness, replica: 0, purpose: Purpose::Probe },
            );
        }
        for (store, peer) in self.peers.heard.iter_mut().filter(|(store, _)| **store != cx.store) {
            let presence = match self.beats - self.pulses[store].last_up {
                missed if missed > cx.limits.gone_beats || self.pulses[store].has_left => Presence::Gone,
                missed if missed > cx.limits.silent_beats => Presence::Silent,
                _ => continue,
            };
            self.peers_changed |= presence != std::mem::replace(&mut peer.presence, presence);
        }
        let is_heard = |store: &StoreId| self.beats - self.pulses[store].last_heard <= cx.limits.silent_beats;
        let unheard = self.own.hears.extract_if(.., |life| life.store != cx.store && !is_heard(&life.store));
        self.addresses_stale |= unheard.count() > 0;
        if !self.peers.listened && self.beats > cx.limits.gone_beats {
            self.peers.listened = true;
            self.peers_changed = true;
        }
    }

    fn list_addresses(&mut self) {
        let heard = self.own.hears.iter().map(|life| &self.peers.heard[&life.store].node);
        let is_new =
            |node: &&NodeRecord| self.catalog.revision > 0 && self.catalog.node(node.store).is_none();
        self.own.newcomers = heard.clone().filter(is_new).map(|node| node.address.clone()).collect();
        let nodes = self.catalog.nodes.iter().chain(heard);
        let mut addresses: BTreeSet<&String> = nodes.map(|node| &node.address).chain(&self.seeds).collect();
        // The catalog's leader must hear a newcomer to admit it, and may be no seed.
        addresses.extend(self.own.hears.iter().flat_map(|life| &self.pulses[&life.store].newcomers));
        if let Some(own) = &self.own.node {
            addresses.remove(&own.address);
        }
        self.addresses = addresses.into_iter().cloned().collect();
    }

    fn show_agreement(&mut self, cx: &mut Context) {
        if self.agreed >= self.own.catalog_revision {
            return;
        }
        let members = self.catalog.nodes.iter().filter(|node| self.peers.is_up(node.store));
        let agreed = members.map(|node| self.pulses[&node.store].catalog_revision).min().unwrap_or(0);
        if agreed > self.agreed {
            self.agreed = agreed;
            cx.effects.push(Effect::Show(Sight::Agreed(agreed)));
        }
    }
}

impl Machine for Liveness {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            Event::Heartbeat(beat) if beat.node.as_ref().is_some_and(|node| node.store != cx.store) => {
                self.hear(*beat, cx);
            }
            Event::Leave => (self.own.leaving, self.own_changed) = (true, true),
            Event::Left => (self.own.left, self.own_changed) = (true, true),
            Event::Disk(..) => self.probe_beat = None,
            Event::DiskLow(low) => {
                self.own_changed |= low != self.own.disk_low;
                self.own.disk_low = low;
            }
            Event::Founded(founding) => {
                self.own.founding = Some(founding);
                self.own_changed = true;
            }
            Event::Catalog { catalog, .. } => {
                self.own_changed |= catalog.revision != self.own.catalog_revision;
                self.own.catalog_revision = catalog.revision;
                for store in catalog.membership.removed.iter().filter(|&&store| store != cx.store) {
                    if let Some((peer, pulse)) =
                        self.peers.heard.get_mut(store).zip(self.pulses.get_mut(store))
                    {
                        self.peers_changed |= !std::mem::replace(&mut pulse.has_left, true);
                        peer.presence = Presence::Gone;
                    }
                }
                self.catalog = catalog;
                self.addresses_stale = true;
            }
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        let due = cx.now_ms >= self.next_beat_ms;
        if due {
            self.count_beat(cx);
        }
        if self.own_changed {
            self.hear(self.own.clone(), cx);
        }
        if std::mem::take(&mut self.addresses_stale) {
            self.list_addresses();
        }
        let to_answer = std::mem::take(&mut self.to_answer);
        if (std::mem::take(&mut self.own_changed) || due) && !self.addresses.is_empty() {
            cx.effects.push(Effect::Beat(self.addresses.clone(), Box::new(self.own.clone())));
        } else if !to_answer.is_empty() {
            cx.effects.push(Effect::Beat(to_answer.into(), Box::new(self.own.clone())));
        }
        if !self.to_dismiss.is_empty() {
            let (dismissed, addresses): (_, Vec<_>) =
                std::mem::take(&mut self.to_dismiss).into_iter().unzip();
            cx.effects
                .push(Effect::Beat(addresses.into(), Box::new(Heartbeat { dismissed, ..self.own.clone() })));
        }
        if std::mem::take(&mut self.peers_changed) {
            cx.tell(Address::Supervisor, Event::Peers(Arc::new(self.peers.clone())));
        }
        self.show_agreement(cx);
        Some(self.next_beat_ms)
    }
}
