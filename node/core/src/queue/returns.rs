//! Verdicts, and what becomes of a message that is not acknowledged.
//!
//! The delivery limit counts only failures that are a message's own: a nack, or the end or silence of a consumer
//! that held nothing else. When a consumer dies holding many, each is only suspected, and a message that keeps
//! being suspected is delivered alone. So a poison message uses up no limit but its own.

use std::ops::Range;

use quayside_protocol::internal::{Cause, Detach, Landed, Reason, Refusal, Settle};
use quayside_protocol::v1::{Failure, Verdict};

use super::QueueState;
use super::consumers::{Consumer, ConsumerKey, Ended};
use super::rules::coarsen;
use super::state::{Closure, no_consumer};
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
                    Verdict::Reject if lot.history.is_dead() => {
                        self.failed.add_messages(lot, settle.reason.clone(), entry);
                    }
                    Verdict::Reject => self.die(lot, Cause::Rejected, Some(or("rejected").to_owned()), entry),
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
        for Ended { lots, was_working, was_real } in self.consumers.end(keys, ends) {
            one_left |= was_real;
            let blame = match lots.iter().map(Lot::count).sum() {
                _ if !abruptly || !was_working => Blame::None,
                1u64 => Blame::Own("its consumer ended without settling it"),
                _ => Blame::Shared,
            };
            lots.into_iter().for_each(|lot| self.take_back(lot, blame, None, entry));
        }
        if one_left {
            self.consumer_left(entry);
        }
    }

    pub(super) fn detach(
        &mut self,
        from: StoreId,
        detach: Detach,
        entry: &mut Applying,
    ) -> Result<(), Refusal> {
        let Detach { consumer, keep, bound } = detach;
        let (unsent, was_real) =
            self.consumers.detach((from, consumer), keep, bound).ok_or_else(no_consumer)?;
        unsent.into_iter().for_each(|lot| self.make_ready(lot, entry));
        // A webhook detaches unbound, and is back at once.
        if was_real && bound {
            self.consumer_left(entry);
        } else if was_real {
            self.used_ms = entry.clock_ms;
        }
        Ok(())
    }

    fn consumer_left(&mut self, entry: &Applying) {
        self.used_ms = entry.clock_ms;
        if self.rules.auto_delete && self.consumers.count() == 0 {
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
        // A parser or a forwarder gives it back because of an outage or a move, never because of the message.
        if history.sink_version > 0 || history.is_dead() {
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
            return self.die(
                lot,
                Cause::DeliveryLimit,
                (!self.rules.drop_undeliverable).then_some(reason),
                entry,
            );
        }
        self.make_ready_after(lot, delay_ms.unwrap_or_else(|| self.rules.backoff_ms(failures)), entry);
    }

    pub(super) fn make_ready_after(&mut self, lot: Lot, delay_ms: u64, entry: &mut Applying) {
        if delay_ms == 0 {
            return self.make_ready(lot, entry);
        }
        self.waiting.delay(lot, coarsen(entry.clock_ms.saturating_add(delay_ms), delay_ms));
    }
}
