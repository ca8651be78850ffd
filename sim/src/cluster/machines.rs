//! Runs machines as actors would: each with a mailbox and a timer, and sometimes late.

use cpu_time::ThreadTime;
use quayside_core::catalog::is_moving;
use quayside_core::placement::PLACEMENT_CLIENT;
use quayside_core::{Address, CATALOG, Context, Effect, Event, FIRST_OUTSIDE_CLIENT, Sight, Spawn};
use rand::RngExt;

use super::{Cluster, Cue, Happening, Life};
use crate::checkers::Seen;
use crate::history::require;
use crate::paths::Path;
use crate::timeline::Lead;
use crate::{Checked, MS};

/// Runs of one machine while no time passes.
const SPINS_MAX: u32 = 100_000;

pub struct Slot {
    pub spawn: Spawn,
    pub(super) inbox: Vec<Event>,
    cx: Context,
    seen: Seen,
    /// A run is on its way, or waits for a pause to end.
    woken: bool,
    deadline_us: Option<u64>,
    /// The earliest timer on the agenda.
    timer_us: Option<u64>,
    /// The time of the last run, and how many there were at that time.
    spins: (u64, u32),
}

impl Cluster {
    pub(super) fn slot(&mut self, life: Life, address: Address) -> Option<&mut Slot> {
        self.nodes[life.node].process(life)?.slots.get_mut(&address).map(Box::as_mut)
    }

    pub(super) fn start_machine(&mut self, life: Life, address: Address, spawn: Spawn) -> Checked {
        let Some(process) = self.nodes[life.node].process(life) else { return Ok(()) };
        self.watch.started(&spawn, &mut self.paths)?;
        if spawn.is_instance() && process.boot == 1 {
            self.last_instance_start_us = self.agenda.now_us();
        }
        let slot = Slot {
            spawn,
            inbox: Vec::new(),
            cx: Context::new(process.id, process.boot, self.limits, self.rng.random()),
            seen: Seen::default(),
            woken: true,
            deadline_us: None,
            timer_us: None,
            spins: (0, 0),
        };
        let replaced = process.slots.insert(address, Box::new(slot));
        require!("one machine per address", replaced.is_none(), "{address:?} was started twice");
        self.schedule(life, address);
        Ok(())
    }

    pub fn tell(&mut self, life: Life, address: Address, event: Event) {
        match (address, event) {
            (Address::Client(client), Event::Notice(notice)) if client >= FIRST_OUTSIDE_CLIENT => {
                self.notices.push_back((client, notice));
            }
            (_, event) => {
                let Some(slot) = self.slot(life, address) else { return };
                slot.inbox.push(event);
                if !std::mem::replace(&mut slot.woken, true) {
                    self.schedule(life, address);
                }
            }
        }
    }

    fn schedule(&mut self, life: Life, address: Address) {
        if self.chance(self.busy_percent) {
            let longest_us = if self.chance(2) { 50 * MS } else { 2 * MS };
            self.agenda.after(self.rng.random_range(1..longest_us), Happening::Run(life, address));
        } else {
            self.runnable.push_back((life, address));
        }
    }

    pub(super) fn resume(&mut self, life: Life) {
        let Some(process) = self.nodes[life.node].process(life) else { return };
        for (&address, _) in process.slots.iter().filter(|(_, slot)| slot.woken) {
            self.agenda.after(self.rng.random_range(0..MS), Happening::Run(life, address));
        }
    }

    pub(super) fn ring(&mut self, life: Life, address: Address) {
        let now_us = self.now_us();
        let Some(slot) = self.slot(life, address).filter(|slot| slot.timer_us == Some(now_us)) else {
            return;
        };
        slot.timer_us = slot.deadline_us.filter(|&deadline_us| deadline_us > now_us);
        if let Some(timer_us) = slot.timer_us {
            self.agenda.after(timer_us - now_us, Happening::Timer(life, address));
        } else if slot.deadline_us.is_some() && !std::mem::replace(&mut slot.woken, true) {
            self.schedule(life, address);
        }
    }

    pub(super) fn run_machine(&mut self, life: Life, address: Address) -> Checked {
        let (now_us, alive) = (self.now_us(), self.life(life.node) == Some(life));
        let node = &mut self.nodes[life.node];
        let process = node.process.as_mut().filter(|_| alive && !node.ailments.paused);
        let Some(slot) = process.and_then(|process| process.slots.get_mut(&address)) else { return Ok(()) };
        slot.woken = false;
        self.scene = life.node;
        slot.spins = (now_us, if slot.spins.0 == now_us { slot.spins.1 + 1 } else { 0 });
        require!("no machine spins", slot.spins.1 < SPINS_MAX, "{address:?} on {} never rests", node.name);
        (slot.cx.now_ms, slot.cx.unix_ms) = (node.clock.now_ms(now_us), node.clock.unix_ms(now_us));
        self.events += slot.inbox.len().max(1) as u64;
        let _span = tracing::info_span!("", message = %format_args!("{:.6} {} {address:?}", now_us as f64 / 1e6, node.name)).entered();
        let machine = slot.spawn.machine();
        for event in slot.inbox.drain(..) {
            tracing::trace!("{event:?}");
            machine.handle(event, &mut slot.cx);
        }
        let planning = (address == Address::Client(PLACEMENT_CLIENT)).then(ThreadTime::now);
        slot.deadline_us = machine.flush(&mut slot.cx).map(|ms| node.clock.true_us(ms).max(now_us));
        self.longest_plan =
            self.longest_plan.max(planning.map(|started| started.elapsed()).unwrap_or_default());
        if let Some(deadline_us) = slot.deadline_us
            && slot.timer_us.is_none_or(|timer_us| deadline_us < timer_us)
        {
            slot.timer_us = Some(deadline_us);
            self.agenda.after(deadline_us - now_us, Happening::Timer(life, address));
        }
        let was_serving = slot.seen.serving;
        let state =
            self.watch.flushed(&slot.spawn, &mut slot.seen, &node.engine, &slot.cx, &mut self.paths)?;
        if let Address::Group(group) = address
            && slot.seen.serving != was_serving
        {
            self.timeline.leaders.push(Lead {
                at_us: now_us,
                node: life.node,
                group: Some(group),
                serves: !was_serving,
            });
            let is_mid_move = || self.watch.catalog.queues.values().any(|queue| is_moving(queue));
            self.paths.reach_if(
                Path::PlacementFailedOverMidMove,
                group == CATALOG && !was_serving && is_mid_move(),
            );
        }
        let mut effects = std::mem::take(&mut slot.cx.effects);
        self.note(now_us ^ state ^ (life.node as u64) << 48 ^ (effects.len() as u64) << 56);
        if effects.is_empty() {
            return Ok(());
        }
        for effect in effects.drain(..) {
            self.carry_out(life, address, effect)?;
        }
        if let Some(slot) = self.slot(life, address) {
            slot.cx.effects = effects;
        }
        self.start_write(life);
        Ok(())
    }

    fn show(&mut self, life: Life, sight: Sight) -> Checked {
        let (now_us, number, node) = (self.now_us(), life.node, &mut self.nodes[life.node]);
        match sight {
            Sight::Catalog(catalog) => {
                if node.store.and_then(|store| catalog.node(store)).is_some() {
                    node.joined_us.get_or_insert(now_us);
                }
                (node.view.catalog, node.view.in_touch) = (catalog.clone(), catalog.revision > 0);
                // Placement cannot know of rot, and a replica that moved onto it would be one loss too many.
                let is_arriving =
                    |store| catalog.queues.values().any(|queue| queue.arriving.contains(&store));
                let must_notice = node.damaged && node.store.is_some_and(is_arriving);
                self.watch.shown(catalog, now_us, &mut self.paths)?;
                if must_notice {
                    self.replace_disk(number, false);
                }
            }
            Sight::Peers(peers) => {
                node.view.disk_low = peers.up().find(|peer| peer.disk_low).map(|peer| peer.node.name.clone());
                node.view.leaving = node.store.is_some_and(|store| peers.is_leaving(store));
                node.peers = peers;
            }
            Sight::Agreed(revision) => node.view.agreed = revision,
            Sight::Announced(revision) => node.view.announced = revision,
            Sight::HandedOver => {
                self.paths.reach(Path::NodeHandedOver);
                self.agenda.after(MS, Happening::Farewell(life));
            }
            Sight::Removed => {
                self.paths.reach(Path::NodeRemoved);
                self.retire(number);
            }
        }
        if self.cues_views {
            self.cue(0, Cue::ViewChanged(number));
        }
        Ok(())
    }

    fn carry_out(&mut self, life: Life, from: Address, effect: Effect) -> Checked {
        let Some(process) = self.nodes[life.node].process(life) else { return Ok(()) };
        let store = process.id;
        match effect {
            Effect::Tell(address, event) => self.tell(life, address, event),
            Effect::Send(frame) => {
                self.watch.sent(&frame, &mut self.paths)?;
                self.send(life.node, store, frame);
            }
            Effect::Beat(addresses, beat) => self.beat(life.node, store, &addresses, &beat),
            Effect::Disk(job) => process.jobs.push_back(job),
            Effect::Start(address, spawn) => self.start_machine(life, address, spawn)?,
            Effect::Stop(address) => {
                process.slots.remove(&address);
                self.paths.reach_if(Path::ReplicaRetired, matches!(address, Address::Group(_)));
            }
            Effect::Source(job) => {
                let Spawn::Connector(connector) = &process.slots[&from].spawn else {
                    panic!("{from:?} is no connector, and has no source");
                };
                let path = connector.plan().directory.path.clone();
                let delay_us = self.about(5 * MS);
                self.agenda.after(delay_us, Happening::Source(life, from, path, job));
            }
            Effect::Post(post) => self.post(life, from, post)?,
            Effect::Sink(job) => self.start_sink(life, from, job),
            Effect::Show(sight) => self.show(life, sight)?,
            Effect::Damaged(what) => self.found_damage(life.node, &what)?,
        }
        Ok(())
    }
}
