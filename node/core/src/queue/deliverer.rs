//! Sends consumers what the replicated state says that they hold, as far as their nodes' credit allows.
//!
//! Only the leader does this, and none of it is replicated: a new leader waits for each node to say where
//! its consumers are, and sends from there.

use std::collections::BTreeMap;

use quayside_protocol::internal::{Credit, Cursor, Deliver, Parcel, to_router};

use super::QueueState;
use super::bodies::Bodies;
use super::browser::Browser;
use super::consumers::{Consumer, ConsumerKey};
use super::index::Index;
use crate::group::Host;
use crate::packing::{self, cost};
use crate::{Context, StoreId};

/// In retry times, before a node that may have missed a delivery is asked where it is.
const NUDGE_RETRIES: u64 = 3;

pub(super) struct Deliverer {
    pub term: u64,
    pub bodies: Bodies,
    pub browser: Browser,
    outlets: BTreeMap<ConsumerKey, Outlet>,
    /// Something has happened that may allow a delivery.
    pub stirred: bool,
    nudge_ms: Option<u64>,
}

#[derive(Default)]
struct Outlet {
    credit: Credit,
    sent: Cursor,
    sent_bytes: u64,
    heard_lately: bool,
}

impl Deliverer {
    pub fn new(term: u64) -> Deliverer {
        Deliverer {
            term,
            bodies: Bodies::default(),
            browser: Browser::default(),
            outlets: BTreeMap::new(),
            stirred: true,
            nudge_ms: None,
        }
    }

    pub fn credit(&mut self, from: StoreId, credit: Credit) {
        let outlet = self.outlets.entry((from, credit.consumer)).or_default();
        let known = &outlet.credit;
        if (credit.session, credit.rewinds) > (known.session, known.rewinds) {
            (outlet.sent, outlet.sent_bytes) = (credit.received.unwrap_or_default(), credit.received_bytes);
        } else if (credit.session, credit.rewinds) < (known.session, known.rewinds)
            || credit.limit_bytes < known.limit_bytes
        {
            return;
        }
        outlet.credit = credit;
        outlet.heard_lately = true;
        self.stirred = true;
    }

    pub fn flush(
        &mut self,
        state: &QueueState,
        host: Host,
        stuck: &mut Vec<StoreId>,
        cx: &mut Context,
    ) -> Option<u64> {
        let nudge_ms = cx.now_ms + NUDGE_RETRIES * cx.limits.retry_ms;
        if std::mem::take(&mut self.stirred) {
            self.nudge_ms.get_or_insert(nudge_ms);
            self.browser.flush(state, &mut self.bodies, host, cx);
            let session_of = |store| host.sessions.get(store).map(|session| session.id);
            self.outlets.retain(|key, outlet| {
                state.consumers.all.contains_key(key) && session_of(key.0) == Some(outlet.credit.session)
            });
            for (key, outlet) in &mut self.outlets {
                let boot = host.sessions.get(key.0).map_or(0, |session| session.boot);
                while let Some(deliver) =
                    outlet.next(&state.consumers.all[key], &state.index, &mut self.bodies, host, cx)
                {
                    host.reply(key.0, boot, to_router::Body::Deliver(deliver), cx);
                }
            }
        }
        if self.nudge_ms.is_some_and(|due| cx.now_ms >= due) {
            self.nudge_ms = self.find_stuck(state, stuck).then_some(nudge_ms);
            if self.nudge_ms.is_none() {
                self.bodies.release();
            }
        }
        self.nudge_ms
    }

    /// Returns whether any consumer holds a message that it is not known to have received.
    fn find_stuck(&mut self, state: &QueueState, stuck: &mut Vec<StoreId>) -> bool {
        let mut waiting = false;
        for (key, consumer) in &state.consumers.all {
            let outlet = self.outlets.get_mut(key);
            let received = outlet.as_ref().and_then(|outlet| outlet.credit.received).unwrap_or_default();
            let heard_lately = outlet.is_some_and(|outlet| std::mem::take(&mut outlet.heard_lately));
            if consumer.held_from(received.number).is_some() {
                waiting = true;
                stuck.extend((!heard_lately).then_some(key.0));
            }
        }
        waiting
    }
}

impl Outlet {
    fn next(
        &mut self,
        consumer: &Consumer,
        index: &Index,
        bodies: &mut Bodies,
        host: Host,
        cx: &mut Context,
    ) -> Option<Deliver> {
        let (from, mut parcels) = (self.sent, Vec::new());
        let limit_bytes = self.credit.limit_bytes.min(self.sent_bytes + cx.limits.entry_bytes as u64);
        while self.sent_bytes < limit_bytes
            && let Some((number, held)) = consumer.held_from(self.sent.number)
            && let (first_id, part) =
                (held.ids.start, if number == self.sent.number { self.sent.part } else { 0 })
            && let Some((stretch, mut packed)) = bodies.get(first_id, part, index, host, cx)
        {
            let count = if stretch.count == 0 { 0 } else { held.ids.end.min(stretch.ids().end) - first_id };
            if count < u64::from(stretch.count) {
                packed = packing::slice(&packed, first_id - stretch.first_id, count);
            }
            self.sent = Cursor { number: number + count, part: if count == 0 { part + 1 } else { 0 } };
            let (earlier_deliveries, sink_version) = (held.history.deliveries, held.history.sink_version);
            let (count, priority, cause) = (count as u32, held.priority.into(), held.history.cause);
            let parcel =
                Parcel { number, first_id, count, earlier_deliveries, sink_version, packed, priority, cause };
            self.sent_bytes += cost(&parcel);
            parcels.push(parcel);
        }
        let Credit { session, consumer, rewinds, .. } = self.credit;
        let (from, to, floor) = (Some(from), Some(self.sent), index.floor());
        (!parcels.is_empty()).then_some(Deliver { session, consumer, from, to, parcels, floor, rewinds })
    }
}
