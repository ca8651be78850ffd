//! A stream's progress: how far each file is read, and what became of each run's records.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use prost::Message;
use quayside_protocol::internal::{Advance, Outcome, Owner, Position, Reason, Refusal, Role};
use quayside_protocol::v1::{RecordCounts, Run};
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op};
use serde::{Deserialize, Serialize};

use super::logs::Logs;
use crate::encoded::Encoded;
use crate::group::Applying;
use crate::refusal;
use crate::statistics::Statistics;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Intake {
    era: u64,
    /// By number: the owner of each share of the files, and the least number of its next run.
    owners: BTreeMap<u32, (Encoded<Owner>, u64)>,
    positions: BTreeMap<String, Encoded<Position>>,
    /// Above the number of any run.
    pub next_run: u64,
    pub open_runs: BTreeMap<u64, OpenRun>,
    /// By message id: the run and the number of records of each batch in the queue.
    pub batches: BTreeMap<u64, (u64, u64)>,
    pub totals: Encoded<RecordCounts>,
    pub logs: Logs,
    pub statistics: Statistics,
}

#[derive(Serialize, Deserialize)]
pub(super) struct OpenRun {
    run: Encoded<Run>,
    reading: bool,
}

fn add(counts: &mut RecordCounts, more: RecordCounts) {
    counts.read += more.read;
    counts.inserted += more.inserted;
    counts.filtered += more.filtered;
    counts.failed += more.failed;
    counts.discarded += more.discarded;
}

impl Intake {
    pub fn claim(&mut self, owner: Owner) -> Result<(), Refusal> {
        if owner.era > self.era {
            self.era = owner.era;
            self.owners.clear();
        }
        if owner.era < self.era
            || self.owners.get(&owner.number).is_some_and(|(it, _)| owner.epoch < it.get().epoch)
        {
            return Err(refusal(Reason::NotOwner, "the connector has moved to another node"));
        }
        self.owners.insert(owner.number, (Encoded::new(&owner), self.next_run));
        Ok(())
    }

    pub fn owners(&self) -> Vec<Owner> {
        self.owners.values().map(|(owner, _)| owner.get()).collect()
    }

    pub fn runs_being_read(&self) -> u64 {
        self.open_runs.values().filter(|open| open.reading).count() as u64
    }

    /// `batch` is the id of the message that comes with it.
    pub fn advance(
        &mut self,
        advance: Advance,
        batch: Option<u64>,
        entry: &mut Applying,
    ) -> Result<(), Refusal> {
        let Advance { owner, source, from, to, records } = advance;
        let owner = owner.unwrap_or_default();
        let Some((_, own_next_run)) = self.owners.get_mut(&owner.number).filter(|(it, _)| it.get() == owner)
        else {
            return Err(refusal(Reason::NotOwner, "another connector has taken over"));
        };
        let old_run = from.as_ref().map(|from| from.run);
        let new_run = to.as_ref().map(|to| to.run).filter(|&run| Some(run) != old_run);
        if self.positions.get(&source).map(Encoded::get) != from
            || new_run.is_some_and(|run| run < *own_next_run)
        {
            return Err(refusal(Reason::Outdated, format!("the position in {source} has moved")));
        }
        *own_next_run = new_run.map_or(*own_next_run, |id| id + 1);
        if let Some(id) = old_run.filter(|_| to.is_none() || new_run.is_some()) {
            self.count(id, RecordCounts::default(), Some(false), entry);
        }
        let Some(to) = to else {
            self.positions.remove(&source);
            return Ok(());
        };
        if let Some(id) = new_run {
            self.next_run = self.next_run.max(id + 1);
            let run = Run { id, source: source.clone(), started_ms: entry.time_ms, ..Run::default() };
            self.open_runs.insert(id, OpenRun { run: Encoded::new(&run), reading: true });
        }
        let read = RecordCounts { read: records, ..RecordCounts::default() };
        self.count(to.run, read, Some(to.finished.is_none()), entry);
        if records > 0 {
            self.statistics.count(entry, |sample, _| sample.enqueued += records);
        }
        self.batches.extend(batch.map(|id| (id, (to.run, records))));
        self.positions.insert(source, Encoded::new(&to));
        Ok(())
    }

    /// Returns the run's source.
    pub fn land(&mut self, batch: u64, run: u64, outcome: &Outcome, entry: &mut Applying) -> String {
        self.batches.remove(&batch);
        let (inserted, filtered, failed) = (outcome.inserted, outcome.filtered, outcome.failed.len() as u64);
        self.statistics.count(entry, |sample, _| {
            sample.batches_processed += 1;
            sample.dequeued += inserted + filtered + failed;
            sample.parsed += inserted + filtered;
            sample.inserted += inserted;
            sample.ignored += filtered;
            sample.errors += failed;
            sample.unmatched += outcome.unmatched;
            sample.ambiguous += outcome.ambiguous;
        });
        self.count(run, RecordCounts { inserted, filtered, failed, ..RecordCounts::default() }, None, entry)
    }

    pub fn discard(&mut self, ids: Range<u64>, entry: &mut Applying) {
        for (_, (run, discarded)) in self.batches.extract_if(ids, |_, _| true).collect::<Vec<_>>() {
            self.count(run, RecordCounts { discarded, ..RecordCounts::default() }, None, entry);
        }
    }

    fn count(&mut self, id: u64, more: RecordCounts, reading: Option<bool>, entry: &mut Applying) -> String {
        let mut totals = self.totals.get();
        add(&mut totals, more);
        self.totals = Encoded::new(&totals);
        let Some(open) = self.open_runs.get_mut(&id) else { return String::new() };
        let is_read = open.reading && reading == Some(false);
        open.reading = reading.unwrap_or(open.reading);
        let mut run = open.run.get();
        let counts = run.records.get_or_insert_default();
        add(counts, more);
        run.finished = !open.reading
            && counts.read == counts.inserted + counts.filtered + counts.failed + counts.discarded;
        let RecordCounts { read, inserted, filtered, failed, .. } = *counts;
        open.run = Encoded::new(&run);
        if is_read {
            self.logs.note(
                Role::Connector,
                0,
                false,
                format!("{}: read {read} (run {id})", run.source),
                entry,
            );
        }
        entry.ops.push(Op::Put(Family::State, entry.keys.row(Table::Runs, id), run.encode_to_vec().into()));
        if run.finished {
            self.open_runs.remove(&id);
            let text = format!(
                "{}: inserted {inserted}, ignored {filtered}, failed {failed} (run {id})",
                run.source
            );
            self.logs.note(Role::Parser, 0, failed > 0, text, entry);
        }
        run.source
    }

    pub fn positions_after(&self, name: &str, count: usize) -> BTreeMap<String, Position> {
        let positions = self.positions.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        positions.take(count).map(|(name, position)| (name.clone(), position.get())).collect()
    }
}
