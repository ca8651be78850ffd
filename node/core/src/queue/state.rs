//! A queue's replicated state, and what each command does to it.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use quayside_protocol::internal::{Chunk, Publish, QueueStatus, Reason, Refusal, Settle, Subscribe, command};
use quayside_protocol::v1::{Failure, Verdict};
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op};
use serde::{Deserialize, Serialize};

use super::consumers::Consumers;
use super::index::{Index, Place};
use super::intake::Intake;
use crate::group::Applying;
use crate::{StoreId, refusal};

#[derive(Default, Serialize, Deserialize)]
pub struct QueueState {
    pub(super) index: Index,
    pub(super) consumers: Consumers,
    pub(super) intake: Intake,
    /// The pieces so far of the large message that each node is sending.
    pub(super) uploads: BTreeMap<StoreId, Vec<Place>>,
    /// The length of the failed list, whose items are rows.
    pub(super) failed: u64,
    acknowledged: u64,
    sink_version: u32,
    problems: BTreeMap<String, String>,
}

fn place(packed: &Bytes, entry: &Applying) -> Result<Place, Refusal> {
    if packed.is_empty() {
        return Err(refusal(Reason::Invalid, "there is nothing to publish"));
    }
    let offset = entry.data.element_offset(&packed[0]).expect("commands are decoded without copying");
    Ok(Place { entry: entry.index, offset: offset as u32, length: packed.len() as u32 })
}

impl QueueState {
    pub fn status(&self) -> QueueStatus {
        QueueStatus {
            ready: self.consumers.ready_count,
            unacked: self.consumers.held_count(),
            failed: self.failed,
            consumers: self.consumers.all.len() as u64,
            acknowledged: self.acknowledged,
            records: Some(self.intake.totals.get()),
            open_runs: self.intake.open_runs.len() as u64,
            next_run: self.intake.next_run,
            owner: Some(self.intake.owner.get()),
            problems: self.problems.clone(),
        }
    }

    /// Adds to `dead_pages` the index pages that the command has emptied.
    pub(super) fn apply(
        &mut self,
        from: StoreId,
        command: command::Kind,
        entry: &mut Applying,
        dead_pages: &mut Vec<u64>,
    ) -> Result<(), Refusal> {
        match command {
            command::Kind::Publish(publish) => return self.publish(from, publish, entry),
            command::Kind::Chunk(chunk) => return self.add_chunk(from, &chunk, entry),
            command::Kind::Subscribe(subscribe) => return self.subscribe(from, subscribe),
            command::Kind::Settle(settle) => return self.settle(from, settle, entry, dead_pages),
            command::Kind::Claim(owner) => return self.intake.claim(owner),
            command::Kind::Advance(advance) => return self.intake.advance(*advance, entry),
            command::Kind::Cancel(consumer) => self.consumers.cancel(|key, _| key == (from, consumer)),
            command::Kind::Report(report) if report.problem.is_empty() => {
                drop(self.problems.remove(&report.instance))
            }
            command::Kind::Report(report) => drop(self.problems.insert(report.instance, report.problem)),
            command::Kind::Catalog(_) | command::Kind::Refused(_) => {
                return Err(refusal(Reason::Invalid, "that is no command for a queue"));
            }
        }
        Ok(())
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

    fn publish(&mut self, from: StoreId, publish: Publish, entry: &mut Applying) -> Result<(), Refusal> {
        let pieces = self.take_upload(from, publish.chunks_before)?;
        let place = place(&publish.packed, entry)?;
        if let Some(advance) = publish.advance {
            self.intake.advance(*advance, entry)?;
        }
        self.consumers.make_ready(self.index.add(pieces, place, publish.count.max(1)));
        Ok(())
    }

    fn subscribe(&mut self, from: StoreId, subscribe: Subscribe) -> Result<(), Refusal> {
        let version = subscribe.sink_version;
        if version < self.sink_version {
            return Err(refusal(Reason::Outdated, "the stream has moved to another database"));
        }
        if version > std::mem::replace(&mut self.sink_version, version) {
            self.consumers.cancel(|_, consumer| consumer.sink_version < version);
        }
        self.consumers.subscribe((from, subscribe.consumer), subscribe.prefetch, version);
        Ok(())
    }

    fn settle(
        &mut self,
        from: StoreId,
        mut settle: Settle,
        entry: &mut Applying,
        dead_pages: &mut Vec<u64>,
    ) -> Result<(), Refusal> {
        let (mut landed, mut all_held) = (settle.landed.take(), true);
        for numbers in &settle.numbers {
            let mut unsettled = numbers.end.saturating_sub(numbers.start);
            for held in self.consumers.release((from, settle.consumer), numbers.start..numbers.end) {
                let ids = held.ids.clone();
                unsettled -= ids.end - ids.start;
                match settle.verdict() {
                    Verdict::Ack => dead_pages.extend(self.acknowledge(ids.clone())),
                    Verdict::Nack => self.consumers.requeue(held),
                    Verdict::Reject => ids.clone().for_each(|message_id| {
                        self.fail(
                            Failure { message_id, reason: settle.reason.clone(), ..Failure::default() },
                            entry,
                        );
                    }),
                }
                let Some(landed) = landed.take() else { continue };
                let (run, message_id, outcome) = (landed.run, ids.start, landed.outcome.unwrap_or_default());
                let source = self.intake.land(run, &outcome, entry);
                for failed in outcome.failed {
                    let (source, line, reason, record) =
                        (source.clone(), failed.line, failed.reason, failed.record);
                    self.fail(
                        Failure { message_id, run, source, line, reason, record, ..Failure::default() },
                        entry,
                    );
                }
            }
            all_held &= unsettled == 0;
        }
        if !all_held {
            return Err(refusal(
                Reason::NotHeld,
                "a delivery was settled twice, or never made to this consumer",
            ));
        }
        Ok(())
    }

    fn acknowledge(&mut self, ids: Range<u64>) -> Vec<u64> {
        self.acknowledged += ids.end - ids.start;
        self.index.live.remove(ids.clone());
        self.index.drop_dead_pages(ids)
    }

    fn fail(&mut self, failure: Failure, entry: &mut Applying) {
        let failure = Failure { number: self.failed, time_ms: entry.time_ms, ..failure };
        let key = entry.keys.row(Table::Failures, self.failed);
        entry.ops.push(Op::Put(Family::State, key, failure.encode_to_vec().into()));
        self.failed += 1;
    }
}
