//! Messages that leave without an acknowledgement: rejected, expired, pushed out, or past the delivery limit.
//!
//! With a dead-letter exchange they wait for a forwarder. Without one they go to the failed list, unless their
//! publisher or the queue's owner has asked that they be dropped.

use quayside_protocol::internal::Cause;

use super::QueueState;
use super::rules::Overflow;
use super::waiting::{History, Lot};
use crate::group::Applying;

impl QueueState {
    /// `reason` is `None` for a lot that is not to be kept.
    pub(super) fn die(&mut self, lot: Lot, cause: Cause, reason: Option<String>, entry: &mut Applying) {
        match reason {
            _ if self.rules.dead_letters => {
                self.dead.make_ready(Lot {
                    history: History { cause: cause.into(), ..History::default() },
                    ..lot
                });
            }
            Some(reason) => self.failed.add_messages(lot, reason, entry),
            None => self.remove(lot.ids),
        }
    }

    /// Those past a TTL die instead.
    pub(super) fn make_ready(&mut self, mut lot: Lot, entry: &mut Applying) {
        if lot.history.is_dead() {
            return self.dead.make_ready(lot);
        }
        if lot.history.replayed {
            return self.waiting.make_ready(lot);
        }
        let expired = self.ages.expired_below.saturating_sub(lot.ids.start).min(lot.count());
        if expired > 0 {
            let reason = format!("it expired, as message_ttl_ms is {}", self.rules.message_ttl_ms);
            self.die(
                lot.take_front(expired),
                Cause::Expired,
                (!self.rules.drop_expired).then_some(reason),
                entry,
            );
        }
        while lot.count() > 0 {
            match self.lifetimes.lapsed.overlapping(&lot.ids).next().cloned() {
                Some(lapsed) if lapsed.start <= lot.ids.start => {
                    self.die(lot.take_front(lapsed.end - lot.ids.start), Cause::Expired, None, entry);
                }
                lapsed => self
                    .waiting
                    .make_ready(lot.take_front(lapsed.map_or(u64::MAX, |it| it.start) - lot.ids.start)),
            }
        }
    }

    /// Takes the ready messages among those that have just passed a TTL.
    pub(super) fn expire(&mut self, entry: &mut Applying) {
        let by_queue = self.ages.expire(self.rules.message_ttl_ms, entry.clock_ms);
        for ids in
            self.lifetimes.lapse(entry.clock_ms).into_iter().chain([by_queue]).filter(|ids| !ids.is_empty())
        {
            let lots = self.waiting.take_among(ids, |history| !history.replayed);
            lots.into_iter().for_each(|lot| self.make_ready(lot, entry));
        }
    }

    /// Once the consumers have had their turn, takes what was only for one that was waiting, and what is too much.
    pub(super) fn shed(&mut self, entry: &mut Applying) {
        for ids in std::mem::take(&mut self.fleeting) {
            let live: Vec<_> = self.index.live.overlapping(&ids).cloned().collect();
            for live in live {
                self.lifetimes.add(live.start.max(ids.start)..live.end.min(ids.end), 0, entry.clock_ms);
            }
        }
        self.expire(entry);
        while self.rules.overflow == Overflow::DropHead
            && let Some(lot) = self.waiting.take_excess(&self.rules)
        {
            self.die(lot, Cause::Maxlen, None, entry);
        }
    }
}
