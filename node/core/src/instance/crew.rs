//! The instances on this node. It starts and stops them, restarts one that panics, and tells placement how busy each is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use quayside_protocol::internal::{Command, Frame, Gauge, Gauges, Role, Worked, command, frame};

use super::plans::{self, Duty, Plan};
use super::{Reading, Shift};
use crate::catalog::{Catalog, items};
use crate::router::Request;
use crate::{Address, CATALOG, ClientId, Context, Effect, Event, GroupId, NO_CLIENT};

pub const PANICKED: &str = "an internal error occurred; the node's log has the details";

type Key = (GroupId, Role, u32);

#[derive(Default)]
pub(crate) struct Crew {
    running: BTreeMap<Key, Member>,
    keys: BTreeMap<ClientId, Key>,
    /// Told to stop, and finishing what they hold.
    retiring: BTreeMap<ClientId, Member>,
    /// By item: the microseconds of this period in which its instances were busy, each divided by their number.
    worked_us: BTreeMap<(GroupId, Role), u64>,
    next_gauges_ms: Option<u64>,
}

struct Member {
    client: ClientId,
    duty: Duty,
    plan: Plan,
    panics: u32,
    /// Of its item, and how many instances that has in it.
    era: u64,
    count: u64,
    /// One for each whole period of this era, as far back as the window goes.
    readings: VecDeque<Reading>,
    latest: Reading,
    /// The period under way began before the era did.
    is_partial: bool,
}

impl Crew {
    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.retiring.is_empty()
    }

    pub fn groups(&self) -> BTreeSet<GroupId> {
        self.running.keys().map(|&(group, ..)| group).collect()
    }

    /// Makes a group's instances those of the catalog, or none.
    pub fn staff(
        &mut self,
        group: GroupId,
        catalog: Option<&Catalog>,
        clients: &mut ClientId,
        cx: &mut Context,
    ) {
        let queue = catalog.and_then(|catalog| catalog.queues.get(&group));
        let wanted =
            queue.zip(catalog).map(|(queue, catalog)| plans::wanted(queue, catalog, cx)).unwrap_or_default();
        let of_group = (group, Role::Connector, 0)..=(group, Role::Webhook, u32::MAX);
        let is_outdated = |&(_, role, number): &Key, it: &mut Member| {
            wanted.get(&(role, number)).is_none_or(|(duty, plan)| (duty, plan) != (&it.duty, &it.plan))
        };
        for (_, member @ Member { client, .. }) in self.running.extract_if(of_group, is_outdated) {
            self.keys.remove(&client);
            self.retiring.insert(client, member);
            cx.tell(Address::Client(client), Event::Retire);
        }
        for ((role, number), (duty, plan)) in wanted {
            let era = queue.and_then(|queue| items::item(queue, role)).map_or(0, |item| item.era);
            let member = self.running.entry((group, role, number)).or_insert_with(|| {
                let client = next(clients);
                self.keys.insert(client, (group, role, number));
                let spawn = plan.clone().spawn(Shift::new(client, duty.clone()));
                cx.effects.push(Effect::Start(Address::Client(client), spawn));
                let (readings, latest) = Default::default();
                Member { client, duty, plan, panics: 0, era, count: 1, readings, latest, is_partial: true }
            });
            member.count = queue.map_or(1, |queue| items::instances(queue, role).len() as u64);
            if std::mem::replace(&mut member.era, era) != era {
                member.readings.clear();
                member.is_partial = true;
            }
        }
    }

    pub fn ended(&mut self, client: ClientId) {
        self.retiring.remove(&client);
    }

    /// Its successor takes the panic for a failure of its own, and so waits, retries or gives up by the item's settings.
    pub fn panicked(&mut self, client: ClientId, clients: &mut ClientId, cx: &mut Context) {
        if let Some(Member { duty, .. }) = self.retiring.remove(&client) {
            return Shift::new(client, duty).end(cx);
        }
        let Some(key) = self.keys.remove(&client) else { return };
        cx.request(client, key.0, Request::Close);
        let member = self.running.get_mut(&key).expect("each key is of a member");
        member.client = next(clients);
        self.keys.insert(member.client, key);
        let mut shift = Shift::new(member.client, member.duty.clone());
        shift.failures = member.panics;
        member.panics += 1;
        shift.fail(PANICKED, cx);
        cx.effects.push(Effect::Start(Address::Client(member.client), member.plan.clone().spawn(shift)));
    }

    pub fn read(&mut self, client: ClientId, reading: Reading) {
        let running = self.keys.get(&client).and_then(|key| self.running.get_mut(key));
        if let Some(member) = running.or(self.retiring.get_mut(&client)) {
            *self.worked_us.entry((member.duty.group, member.duty.role)).or_default() +=
                reading.busy_us / member.count;
            member.latest.busy_us += reading.busy_us;
            member.latest.occupied_us += reading.occupied_us;
        }
    }

    /// Returns when it is next due: half a period after the instances are, so that their readings are in.
    pub fn flush(&mut self, catalog: &Catalog, cx: &mut Context) -> Option<u64> {
        if self.next_gauges_ms.take_if(|due_ms| cx.now_ms >= *due_ms).is_some() {
            self.close_period(catalog, cx);
        }
        let has_items = || self.running.keys().any(|&(_, role, _)| role != Role::Webhook);
        if self.next_gauges_ms.is_none() && (!self.worked_us.is_empty() || has_items()) {
            let period_ms = cx.limits.gauge_ms;
            self.next_gauges_ms = Some(cx.now_ms.next_multiple_of(period_ms) + period_ms / 2);
        }
        self.next_gauges_ms
    }

    fn close_period(&mut self, catalog: &Catalog, cx: &mut Context) {
        let periods = (u64::from(catalog.settings().window_s()) * 1000).div_ceil(cx.limits.gauge_ms) as usize;
        let mut all = Vec::new();
        for (&(group, role, number), member) in &mut self.running {
            let latest = std::mem::take(&mut member.latest);
            if std::mem::take(&mut member.is_partial) {
                continue;
            }
            member.readings.push_back(latest);
            member.readings.drain(..member.readings.len().saturating_sub(periods));
            let span_ms = member.readings.len() as u64 * cx.limits.gauge_ms;
            let share = |of: fn(&Reading) -> u64| {
                (member.readings.iter().map(of).sum::<u64>() / span_ms).min(1000) as u32
            };
            let (busy, steady) = (share(|it| it.busy_us), member.readings.len() == periods);
            let (epoch, era, occupied) =
                (member.duty.epoch, member.era, share(|it| it.occupied_us).max(busy));
            all.push(Gauge { group, role: role.into(), number, epoch, era, busy, occupied, steady });
        }
        for to in catalog.possible_leaders(CATALOG) {
            cx.send(Frame {
                to,
                group: CATALOG,
                body: Some(frame::Body::Gauges(Gauges { all: all.clone() })),
            });
        }
        for ((group, role), busy_us) in
            std::mem::take(&mut self.worked_us).into_iter().filter(|&(_, busy_us)| busy_us > 0)
        {
            let worked = command::Kind::Worked(Worked { role: role.into(), busy_us });
            let commands = vec![Command { unhurried: true, ..worked.into() }];
            cx.request(NO_CLIENT, group, Request::Submit { ticket: 0, commands });
        }
    }
}

fn next(clients: &mut ClientId) -> ClientId {
    *clients += 1;
    *clients
}
