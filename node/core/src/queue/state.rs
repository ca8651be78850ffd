//! A queue's replicated state, and what each command does to it. `arrivals` has the publishes, `returns` what becomes
//! of a message that a consumer does not acknowledge, and `deaths` the end of one that none will.

use std::collections::BTreeMap;
use std::ops::Range;

use quayside_protocol::internal::{
    CloseIf, QueueStatus, Reason, Refusal, Resolve, Settings, Subscribe, Usage, command,
};
use quayside_protocol::v1::RecordCounts;
use serde::{Deserialize, Serialize};

use super::ages::Ages;
use super::consumers::Consumers;
use super::dedup::Dedup;
use super::failed::Failed;
use super::index::{Index, Place};
use super::intake::Intake;
use super::lifetimes::Lifetimes;
use super::returns::Blame;
use super::rules::Rules;
use super::waiting::{History, Lot, Waiting};
use super::weights::Weights;
use crate::group::Applying;
use crate::statistics::Levels;
use crate::{StoreId, refusal};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Closure {
    Asked,
    LastConsumerLeft,
    NodesWereDown,
    Unused,
}

/// The result of a `Touch`.
pub struct Census {
    pub ready: u64,
    pub consumers: u64,
}

impl Census {
    const READY_BITS: u32 = 40;

    pub fn of_result(result: u64) -> Census {
        Census { ready: result % (1 << Census::READY_BITS), consumers: result >> Census::READY_BITS }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct QueueState {
    pub(super) rules: Rules,
    pub(super) index: Index,
    pub(super) waiting: Waiting,
    /// For a forwarder.
    pub(super) dead: Waiting,
    pub(super) lifetimes: Lifetimes,
    /// This entry's messages with a TTL of 0.
    #[serde(skip)]
    pub(super) fleeting: Vec<Range<u64>>,
    /// When it last had a consumer, a get or a touch.
    pub(super) used_ms: u64,
    pub(super) consumers: Consumers,
    pub(super) failed: Failed,
    pub(super) ages: Ages,
    pub(super) dedup: Dedup,
    pub(super) intake: Intake,
    /// The pieces so far of the large message that each node is sending.
    pub(super) uploads: BTreeMap<StoreId, Vec<Place>>,
    pub(super) acknowledged: u64,
    /// Inbound messages, by the days since 1970.
    pub(super) inbound: BTreeMap<u32, u64>,
    sink_version: u32,
    pub(super) witnesses: BTreeMap<StoreId, u64>,
    pub(super) closed: Option<Closure>,
}

fn deleted() -> Refusal {
    refusal(Reason::NotFound, "the queue has been deleted")
}

pub(super) fn no_consumer() -> Refusal {
    refusal(Reason::NotHeld, "the consumer has ended")
}

impl QueueState {
    pub fn status(&self) -> QueueStatus {
        QueueStatus {
            ready: self.waiting.ready_count,
            delayed: self.waiting.delayed_count,
            unacked: self.consumers.held_count,
            failed: self.failed.count,
            next_failure: self.failed.next_number,
            messages: self.index.live_count,
            bytes: self.index.live_bytes,
            consumers: self.consumers.count(),
            acknowledged: self.acknowledged,
            records: Some(self.intake.totals.get()),
            open_runs: self.intake.open_runs.len() as u64,
            next_run: self.intake.next_run,
            runs_being_read: self.intake.runs_being_read(),
            owners: self.intake.owners(),
            reports: self.intake.logs.reports(),
        }
    }

    pub fn usage(&self) -> Usage {
        Usage { days: self.inbound.clone() }
    }

    pub(super) fn apply(
        &mut self,
        from: StoreId,
        command: command::Kind,
        entry: &mut Applying,
    ) -> Result<u64, Refusal> {
        use command::Kind;
        match command {
            // It may have lost the end of its log, so no answer of its would hold.
            _ if self.closed == Some(Closure::NodesWereDown) => return Err(deleted()),
            Kind::Publish(_) | Kind::Chunk(_) | Kind::Subscribe(_) | Kind::Touch(_)
                if self.closed.is_some() =>
            {
                return Err(deleted());
            }
            Kind::Publish(publish) => return self.publish(from, publish, entry),
            Kind::Chunk(chunk) => self.add_chunk(from, &chunk, entry)?,
            Kind::Subscribe(subscribe) => self.subscribe(from, subscribe, entry)?,
            Kind::Settle(settle) => self.settle(from, settle, entry)?,
            Kind::Cancel(id) => self.end_consumers((from, id)..(from, id + 1), |_| true, true, entry),
            Kind::Finish(id) => self.end_consumers((from, id)..(from, id + 1), |_| true, false, entry),
            Kind::Stop(id) => {
                self.catch_up(entry);
                return self.consumers.set_prefetch((from, id), 0).ok_or_else(no_consumer);
            }
            Kind::Prefetch(it) => drop(self.consumers.set_prefetch((from, it.consumer), it.count)),
            Kind::Detach(detach) => self.detach(from, detach, entry)?,
            Kind::Touch(_) => {
                self.used_ms = entry.clock_ms;
                self.catch_up(entry);
                return Ok(self.consumers.count() << Census::READY_BITS | self.waiting.ready_count);
            }
            Kind::CloseIf(conditions) => return self.close_if(conditions),
            Kind::Purge(_) => return Ok(self.purge(entry)),
            Kind::Resolve(resolve) => return Ok(self.resolve(&resolve, entry)),
            Kind::Close(asked) => {
                self.closed =
                    if asked { self.closed.or(Some(Closure::Asked)) } else { Some(Closure::NodesWereDown) };
                return Ok(self.index.live_count);
            }
            Kind::Configure(settings) => self.configure(*settings, entry),
            Kind::Witnesses(witnesses) => self.witnesses = witnesses.boots,
            Kind::Claim(owner) => self.intake.claim(owner)?,
            Kind::Advance(advance) => self.intake.advance(*advance, None, entry)?,
            Kind::Report(report) => self.intake.logs.report(*report, entry),
            Kind::Worked(worked) => self.intake.statistics.worked(worked.role(), worked.busy_us, entry),
            Kind::Catalog(_) | Kind::Refused(_) => {
                return Err(refusal(Reason::Invalid, "that is no command for a queue"));
            }
        }
        Ok(0)
    }

    fn configure(&mut self, Settings { revision, spec }: Settings, entry: &Applying) {
        if revision > self.rules.revision {
            let before = std::mem::replace(&mut self.rules, Rules::new(revision, &spec.unwrap_or_default()));
            if before.message_ttl_ms != self.rules.message_ttl_ms {
                self.ages.expired_below = 0;
            }
            if before.max_ready_bytes.is_some() != self.rules.max_ready_bytes.is_some() {
                let known = Weights::new(self.index.floor()..self.index.next_id, self.index.live_bytes);
                self.waiting.weights = self.rules.max_ready_bytes.map(|_| known).unwrap_or_default();
                self.waiting.reweigh();
            }
            self.used_ms = entry.clock_ms;
        }
    }

    fn close_if(&mut self, CloseIf { unused, empty }: CloseIf) -> Result<u64, Refusal> {
        if unused && self.consumers.count() > 0 {
            return Err(refusal(Reason::Invalid, "in use"));
        }
        if empty && self.waiting.ready_count + self.waiting.delayed_count > 0 {
            return Err(refusal(Reason::Invalid, "not empty"));
        }
        self.closed.get_or_insert(Closure::Asked);
        Ok(self.waiting.ready_count)
    }

    fn subscribe(
        &mut self,
        from: StoreId,
        subscribe: Subscribe,
        entry: &mut Applying,
    ) -> Result<(), Refusal> {
        if !self.consumers.has_room_for(&subscribe) {
            return Err(refusal(Reason::Exists, "the queue is in exclusive use"));
        }
        if !subscribe.forwards {
            self.used_ms = entry.clock_ms;
        }
        let version = subscribe.sink_version;
        if version < self.sink_version {
            return Err(refusal(Reason::Outdated, "the stream has moved to another database"));
        }
        if version > std::mem::replace(&mut self.sink_version, version) {
            self.end_consumers(
                (0, 0)..(u64::MAX, u64::MAX),
                |consumer| consumer.sink_version < version,
                false,
                entry,
            );
        }
        self.consumers.subscribe(from, subscribe);
        Ok(())
    }

    pub(super) fn end_session(&mut self, store: StoreId, forever: bool, entry: &mut Applying) {
        self.end_consumers((store, 0)..(store, u64::MAX), |_| true, false, entry);
        if forever {
            self.uploads.remove(&store);
        }
    }

    /// A batch that a parser has held may have landed, which only the database knows. So it stays.
    fn purge(&mut self, entry: &mut Applying) -> u64 {
        let lots = self.waiting.take_among(0..u64::MAX, |history| history.sink_version == 0);
        for lot in &lots {
            self.intake.discard(lot.ids.clone(), entry);
            self.remove(lot.ids.clone());
        }
        lots.iter().map(Lot::count).sum()
    }

    fn resolve(&mut self, resolve: &Resolve, entry: &mut Applying) -> u64 {
        let (count, lots) = self.failed.resolve(resolve, entry);
        for lot in lots {
            if resolve.replay {
                self.make_ready(
                    Lot { history: History { replayed: true, deliveries: 1, ..lot.history }, ..lot },
                    entry,
                );
            } else {
                self.remove(lot.ids);
            }
        }
        count
    }

    pub(super) fn remove(&mut self, ids: Range<u64>) {
        self.index.remove(ids.clone());
        self.lifetimes.forget(ids);
        self.ages.forget_below(self.index.floor());
        self.waiting.weights.forget_below(self.index.floor());
    }

    /// Does all that is due, and hands out what it can. That ends each entry, and precedes each command whose
    /// result would otherwise depend on which others share its entry.
    pub(super) fn catch_up(&mut self, entry: &mut Applying) {
        self.pass_time(entry);
        self.consumers.check_out(&mut self.waiting, &self.rules, entry.clock_ms);
        self.shed(entry);
        self.consumers.check_out(&mut self.dead, &self.rules, entry.clock_ms);
        if self.unused_until_ms().is_some_and(|due_ms| due_ms <= entry.clock_ms) {
            self.closed = Some(Closure::Unused);
        }
    }

    /// Of a stream's queue, at the end of each entry.
    pub(super) fn note_levels(&mut self, entry: &mut Applying) {
        let Intake { batches, totals, next_run: 1.., statistics, .. } = &mut self.intake else { return };
        let held = self.consumers.standings().filter_map(|(id, _)| batches.get(&id));
        let RecordCounts { read, inserted, filtered, failed, discarded } = totals.get();
        let levels = Levels {
            stored: read.saturating_sub(inserted + filtered + failed + discarded),
            waiting: held.map(|(_, records)| records).sum(),
            batches_stored: batches.len() as u64,
        };
        statistics.set_levels(levels, entry);
    }

    pub(super) fn wants_forwarder(&self) -> bool {
        self.dead.ready_count > 0 && self.closed.is_none() && self.consumers.forwarding().is_none()
    }

    /// Dead letters are seen off first.
    fn unused_until_ms(&self) -> Option<u64> {
        let is_idle =
            || self.consumers.count() + self.dead.ready_count + self.consumers.forwarding().unwrap_or(0) == 0;
        (self.rules.expires_ms > 0 && self.closed.is_none() && is_idle())
            .then(|| self.used_ms.saturating_add(self.rules.expires_ms))
    }

    fn pass_time(&mut self, entry: &mut Applying) {
        let (rules, clock_ms) = (self.rules, entry.clock_ms);
        self.dedup.forget_old(rules.dedup_window_ms, clock_ms);
        self.expire(entry);
        self.waiting.take_due(clock_ms).into_iter().for_each(|lot| self.make_ready(lot, entry));
        self.consumers.resume(clock_ms);
        while let Some((lots, alone)) = self.consumers.take_overdue(&rules, clock_ms) {
            let blame = if alone { Blame::Own("it was not acknowledged in time") } else { Blame::Shared };
            lots.into_iter().for_each(|lot| self.take_back(lot, blame, None, entry));
        }
    }

    /// When, on the log's clock, [`QueueState::catch_up`] next has something to do.
    pub(super) fn next_due_ms(&self) -> Option<u64> {
        let rules = &self.rules;
        let (delayed, timeout) = (self.waiting.next_due_ms(), self.consumers.next_timeout_ms(rules));
        let (expiry, keys) =
            (self.ages.next_expiry_ms(rules.message_ttl_ms), self.dedup.end_ms(rules.dedup_window_ms));
        let (resume, lapse) = (self.consumers.next_resume_ms(), self.lifetimes.next_due_ms());
        [delayed, timeout, expiry, keys, resume, lapse, self.unused_until_ms()].into_iter().flatten().min()
    }
}
