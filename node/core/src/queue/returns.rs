//! Verdicts, and what becomes of a message that is not acknowledged.
//!
//! The delivery limit counts only failures that are a message's own: a nack, or the end or silence of a consumer
//! that held nothing else. When a consumer dies holding many, each is only suspected, and a message that keeps
//! being suspected is delivered alone. So a poison message uses up no limit but its own.

use std::ops::Range;

use quayside_protocol::internal::{Landed, Reason, Refusal, Settle};
use quayside_protocol::v1::{Failure, Verdict};

use super::QueueState;
use super::consumers::{Consumer, ConsumerKey};
use super::rules::coarsen;
use super::state::Closure;
use super::waiting::Lot;
use crate::group::Applying;
use crate::{StoreId, refusal};

#[derive(Clone, Copy)]
pub(super) enum Blame<'a> {
    /// With what went wrong.
    Own(&'a str),
    Shared,
    /// As when the consumer's node has gone.
    None,
}

impl QueueState {
    pub(super) fn settle(
        &mut self,
        from: StoreId,
        mut settle: Settle,
        entry: &mut Applying,
    ) -> Result<(), Refusal> {
        let key = (if settle.holder == 0 { from } else { settle.holder }, settle.consumer);
        let (mut landed, mut all_held) = (settle.landed.take(), true);
        let or = |default| if settle.reason.is_empty() { default } else { settle.reason.as_str() };
        for numbers in &settle.numbers {
            let mut unsettled = numbers.end.saturating_sub(numbers.start);
            for lot in self.consumers.release(key, numbers.start..numbers.end) {
                unsettled -= lot.count();
                if let Some(landed) = landed.take() {
                    self.land(lot.ids.start, landed, entry);
                }
                match settle.verdict() {
                    Verdict::Ack => {
                        self.acknowledged += lot.count();
                        self.remove(lot.ids);
                    }
                    Verdict::Nack => {
                        self.take_back(lot, Blame::Own(or("it was nacked")), settle.delay_ms, entry)
                    }
                    Verdict::Reject => self.failed.add_messages(lot, or("rejected").to_owned(), entry),
                }
            }
            all_held &= unsettled == 0;
        }
        if !all_held {
            return Err(refusal(
                Reason::NotHeld,
                "a delivery is no longer held: it was settled before, or timed out",
            ));
        }
        Ok(())
    }

    fn land(&mut self, message_id: u64, Landed { run, outcome }: Landed, entry: &mut Applying) {
        let outcome = outcome.unwrap_or_default();
        let source = self.intake.land(message_id, run, &outcome, entry);
        for failed in outcome.failed {
            let (source, line, reason, record) = (source.clone(), failed.line, failed.reason, failed.record);
            self.failed.add_record(
                Failure { message_id, run, source, line, reason, record, ..Failure::default() },
                entry,
            );
        }
    }

    /// `abruptly`: the application dropped them, so what they held may be the cause.
    pub(super) fn end_consumers(
        &mut self,
        keys: Range<ConsumerKey>,
        ends: impl Fn(&Consumer) -> bool,
        abruptly: bool,
        entry: &mut Applying,
    ) {
        let mut one_left = false;
        for (lots, is_real) in self.consumers.end(keys, ends) {
            one_left |= is_real;
            let blame = match lots.iter().map(Lot::count).sum() {
                _ if !abruptly || !is_real => Blame::None,
                1u64 => Blame::Own("its consumer ended without settling it"),
                _ => Blame::Shared,
            };
            lots.into_iter().for_each(|lot| self.take_back(lot, blame, None, entry));
        }
        if one_left && self.rules.auto_delete && self.consumers.count() == 0 {
            self.closed.get_or_insert(Closure::LastConsumerLeft);
        }
    }

    pub(super) fn take_back(
        &mut self,
        mut lot: Lot,
        blame: Blame,
        delay_ms: Option<u64>,
        entry: &mut Applying,
    ) {
        let history = &mut lot.history;
        // A parser gives a batch back because of an outage or a move, never because of the batch.
        if history.sink_version > 0 {
            return self.make_ready(lot, entry);
        }
        history.deliveries = history.deliveries.saturating_add(1);
        let Blame::Own(cause) = blame else {
            history.suspicions = history.suspicions.saturating_add(matches!(blame, Blame::Shared).into());
            return self.make_ready(lot, entry);
        };
        history.failures = history.failures.saturating_add(1);
        let (failures, limit) = (history.failures, self.rules.delivery_limit);
        if limit > 0 && failures >= limit {
            let reason = format!("it reached delivery_limit ({limit}); the last time: {cause}");
            return self.failed.add_messages(lot, reason, entry);
        }
        self.make_ready_after(lot, delay_ms.unwrap_or_else(|| self.rules.backoff_ms(failures)), entry);
    }

    pub(super) fn make_ready_after(&mut self, lot: Lot, delay_ms: u64, entry: &mut Applying) {
        if delay_ms == 0 {
            return self.make_ready(lot, entry);
        }
        self.waiting.delay(lot, coarsen(entry.clock_ms.saturating_add(delay_ms), delay_ms));
    }

    /// Those past their TTL go to the failed list instead.
    pub(super) fn make_ready(&mut self, mut lot: Lot, entry: &mut Applying) {
        let expired = self.ages.expired_below.saturating_sub(lot.ids.start).min(lot.count());
        if expired > 0 && !lot.history.replayed {
            let rest = lot.split_off(expired);
            let reason = format!("it expired, as message_ttl_ms is {}", self.rules.message_ttl_ms);
            self.failed.add_messages(std::mem::replace(&mut lot, rest), reason, entry);
        }
        if lot.count() > 0 {
            self.waiting.make_ready(lot);
        }
    }
}
