//! A queue's replicated state, and what each command does to it. `returns` has what becomes of a message that a
//! consumer does not acknowledge.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use quayside_protocol::internal::{
    Chunk, Detach, Publish, QueueStatus, Reason, Refusal, Resolve, Settings, Subscribe, Usage, command,
};
use serde::{Deserialize, Serialize};

use super::ages::Ages;
use super::consumers::Consumers;
use super::dedup::{Dedup, KEYS_MAX, Key};
use super::failed::Failed;
use super::index::{Index, Place};
use super::intake::Intake;
use super::returns::Blame;
use super::rules::Rules;
use super::waiting::{History, Lot, Waiting};
use crate::group::Applying;
use crate::usage::DAY_MS;
use crate::{StoreId, refusal};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Closure {
    Asked,
    LastConsumerLeft,
    NodesWereDown,
}

#[derive(Default, Serialize, Deserialize)]
pub struct QueueState {
    pub(super) rules: Rules,
    pub(super) index: Index,
    pub(super) waiting: Waiting,
    pub(super) consumers: Consumers,
    pub(super) failed: Failed,
    pub(super) ages: Ages,
    pub(super) dedup: Dedup,
    pub(super) intake: Intake,
    /// The pieces so far of the large message that each node is sending.
    pub(super) uploads: BTreeMap<StoreId, Vec<Place>>,
    pub(super) acknowledged: u64,
    /// Inbound messages, by the days since 1970.
    inbound: BTreeMap<u32, u64>,
    sink_version: u32,
    problems: BTreeMap<String, String>,
    pub(super) witnesses: BTreeMap<StoreId, u64>,
    pub(super) closed: Option<Closure>,
}

fn place(packed: &Bytes, entry: &Applying) -> Result<Place, Refusal> {
    if packed.is_empty() {
        return Err(refusal(Reason::Invalid, "there is nothing to publish"));
    }
    let offset = entry.data.element_offset(&packed[0]).expect("commands are decoded without copying");
    Ok(Place { entry: entry.index, offset: offset as u32, length: packed.len() as u32 })
}

fn deleted() -> Refusal {
    refusal(Reason::NotFound, "the queue has been deleted")
}

fn no_consumer() -> Refusal {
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
            owner: Some(self.intake.owner.get()),
            problems: self.problems.clone(),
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
            Kind::Publish(_) | Kind::Chunk(_) | Kind::Subscribe(_) if self.closed.is_some() => {
                return Err(deleted());
            }
            Kind::Publish(publish) => return self.publish(from, publish, entry),
            Kind::Chunk(chunk) => self.add_chunk(from, &chunk, entry)?,
            Kind::Subscribe(subscribe) => self.subscribe(from, subscribe, entry)?,
            Kind::Settle(settle) => self.settle(from, settle, entry)?,
            Kind::Cancel(id) => self.end_consumers((from, id)..(from, id + 1), |_| true, true, entry),
            Kind::Finish(id) => self.end_consumers((from, id)..(from, id + 1), |_| true, false, entry),
            Kind::Stop(id) => {
                // A get that does not wait may begin and end in one entry, the first after a long gap.
                self.pass_time(entry);
                self.check_out(entry);
                return self.consumers.stop((from, id)).ok_or_else(no_consumer);
            }
            Kind::Detach(Detach { consumer, keep }) => {
                let unsent = self.consumers.detach((from, consumer), keep).ok_or_else(no_consumer)?;
                unsent.into_iter().for_each(|lot| self.make_ready(lot, entry));
            }
            Kind::Purge(_) => return Ok(self.purge(entry)),
            Kind::Resolve(resolve) => return Ok(self.resolve(&resolve, entry)),
            Kind::Close(asked) => {
                self.closed =
                    if asked { self.closed.or(Some(Closure::Asked)) } else { Some(Closure::NodesWereDown) };
                return Ok(self.index.live_count);
            }
            Kind::Configure(settings) => self.configure(*settings),
            Kind::Witnesses(witnesses) => self.witnesses = witnesses.boots,
            Kind::Claim(owner) => self.intake.claim(owner)?,
            Kind::Advance(advance) => self.intake.advance(*advance, None, entry)?,
            Kind::Report(report) if report.problem.is_empty() => drop(self.problems.remove(&report.instance)),
            Kind::Report(report) => drop(self.problems.insert(report.instance, report.problem)),
            Kind::Catalog(_) | Kind::Refused(_) => {
                return Err(refusal(Reason::Invalid, "that is no command for a queue"));
            }
        }
        Ok(0)
    }

    fn configure(&mut self, Settings { revision, spec }: Settings) {
        if revision > self.rules.revision {
            let before = std::mem::replace(&mut self.rules, Rules::new(revision, &spec.unwrap_or_default()));
            if before.message_ttl_ms != self.rules.message_ttl_ms {
                self.ages.expired_below = 0;
            }
        }
    }

    /// Ends the node's upload, and returns it if it has this many pieces.
    fn take_upload(&mut self, from: StoreId, pieces: u32) -> Result<Vec<Place>, Refusal> {
        let upload = self.uploads.remove(&from).filter(|_| pieces > 0).unwrap_or_default();
        if upload.len() != pieces as usize {
            return Err(refusal(Reason::Invalid, "an earlier piece of the message was refused"));
        }
        Ok(upload)
    }

    fn add_chunk(&mut self, from: StoreId, chunk: &Chunk, entry: &Applying) -> Result<(), Refusal> {
        let mut pieces = self.take_upload(from, chunk.part)?;
        pieces.push(place(&chunk.packed, entry)?);
        self.uploads.insert(from, pieces);
        Ok(())
    }

    fn check_room(&self, count: u64, bytes: u64, keyed: bool) -> Result<(), Refusal> {
        let (rules, index) = (&self.rules, &self.index);
        let limit = if rules.max_messages > 0 && index.live_count + count > rules.max_messages {
            format!("max_messages is {}, and it holds {}", rules.max_messages, index.live_count)
        } else if rules.max_bytes > 0 && index.live_bytes + bytes > rules.max_bytes {
            format!("max_bytes is {}, and it holds {} bytes", rules.max_bytes, index.live_bytes)
        } else if keyed && self.dedup.is_full() {
            format!("it remembers at most {KEYS_MAX} idempotency keys; slow down, or shorten dedup_window_ms")
        } else {
            return Ok(());
        };
        let failed = if self.failed.count > 0 {
            format!(" ({} in its failed list)", self.failed.count)
        } else {
            String::new()
        };
        Err(refusal(Reason::Full, format!("the queue is full: {limit}{failed}")))
    }

    fn publish(&mut self, from: StoreId, publish: Publish, entry: &mut Applying) -> Result<u64, Refusal> {
        let pieces = self.take_upload(from, publish.chunks_before)?;
        let (place, count) = (place(&publish.packed, entry)?, publish.count.max(1));
        self.dedup.forget_old(self.rules.dedup_window_ms, entry.clock_ms);
        let key = Key::try_from(publish.key.as_ref()).ok();
        if key.is_some_and(|key| self.dedup.has(&key)) {
            return Ok(1);
        }
        let bytes = pieces.iter().chain([&place]).map(|place| u64::from(place.length)).sum();
        self.check_room(count.into(), bytes, key.is_some())?;
        if let Some(advance) = publish.advance {
            self.intake.advance(*advance, Some(self.index.next_id), entry)?;
        }
        key.into_iter().for_each(|key| self.dedup.add(key, entry.clock_ms));
        *self.inbound.entry((entry.time_ms / DAY_MS) as u32).or_default() += u64::from(count);
        let ids = self.index.add(pieces, place, count);
        self.ages.note(ids.end, entry.clock_ms);
        let lot = Lot { ids, priority: publish.priority.min(255) as u8, history: History::default() };
        self.make_ready_after(lot, publish.delay_ms, entry);
        Ok(0)
    }

    fn subscribe(
        &mut self,
        from: StoreId,
        subscribe: Subscribe,
        entry: &mut Applying,
    ) -> Result<(), Refusal> {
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
        self.index.remove(ids);
        self.ages.forget_below(self.index.floor());
    }

    pub(super) fn check_out(&mut self, entry: &Applying) {
        self.consumers.check_out(&mut self.waiting, &self.rules, entry.clock_ms);
    }

    /// Does all that is due by the entry's time.
    pub(super) fn pass_time(&mut self, entry: &mut Applying) {
        let (rules, clock_ms) = (self.rules, entry.clock_ms);
        self.dedup.forget_old(rules.dedup_window_ms, clock_ms);
        let expired = self.ages.expire(rules.message_ttl_ms, clock_ms);
        if !expired.is_empty() {
            let lots = self.waiting.take_among(expired, |history| !history.replayed);
            lots.into_iter().for_each(|lot| self.make_ready(lot, entry));
        }
        self.waiting.take_due(clock_ms).into_iter().for_each(|lot| self.make_ready(lot, entry));
        self.consumers.resume(clock_ms);
        while let Some((lots, alone)) = self.consumers.take_overdue(&rules, clock_ms) {
            let blame = if alone { Blame::Own("it was not acknowledged in time") } else { Blame::Shared };
            lots.into_iter().for_each(|lot| self.take_back(lot, blame, None, entry));
        }
    }

    /// When, on the log's clock, [`QueueState::pass_time`] next has something to do.
    pub(super) fn next_due_ms(&self) -> Option<u64> {
        let rules = &self.rules;
        let (delayed, timeout) = (self.waiting.next_due_ms(), self.consumers.next_timeout_ms(rules));
        let (expiry, keys) =
            (self.ages.next_expiry_ms(rules.message_ttl_ms), self.dedup.end_ms(rules.dedup_window_ms));
        [delayed, timeout, expiry, keys, self.consumers.next_resume_ms()].into_iter().flatten().min()
    }
}
