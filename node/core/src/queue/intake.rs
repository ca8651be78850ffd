//! A stream's progress: how far each file is read, and what became of each run's records.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use prost::Message;
use quayside_protocol::internal::{Advance, Outcome, Owner, Position, Reason, Refusal};
use quayside_protocol::v1::{RecordCounts, Run};
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op};
use serde::{Deserialize, Serialize};

use crate::encoded::Encoded;
use crate::group::Applying;
use crate::refusal;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Intake {
    pub owner: Encoded<Owner>,
    positions: BTreeMap<String, Encoded<Position>>,
    pub next_run: u64,
    pub open_runs: BTreeMap<u64, OpenRun>,
    /// By message id: the run and the number of records of each batch in the queue.
    batches: BTreeMap<u64, (u64, u64)>,
    pub totals: Encoded<RecordCounts>,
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
        if owner.epoch < self.owner.get().epoch {
            return Err(refusal(Reason::NotOwner, "the connector has moved to another node"));
        }
        self.owner = Encoded::new(&owner);
        Ok(())
    }

    /// `batch` is the id of the message that comes with it.
    pub fn advance(
        &mut self,
        advance: Advance,
        batch: Option<u64>,
        entry: &mut Applying,
    ) -> Result<(), Refusal> {
        let Advance { owner, source, from, to, records } = advance;
        if owner != Some(self.owner.get()) {
            return Err(refusal(Reason::NotOwner, "another connector has taken over"));
        }
        let old_run = from.as_ref().map(|from| from.run);
        let new_run = to.as_ref().map(|to| to.run).filter(|&run| Some(run) != old_run);
        if self.positions.get(&source).map(Encoded::get) != from
            || new_run.is_some_and(|run| run < self.next_run)
        {
            return Err(refusal(Reason::Outdated, format!("the position in {source} has moved")));
        }
        if let Some(id) = old_run.filter(|_| to.is_none() || new_run.is_some()) {
            self.count(id, RecordCounts::default(), Some(false), entry);
        }
        let Some(to) = to else {
            self.positions.remove(&source);
            return Ok(());
        };
        if let Some(id) = new_run {
            self.next_run = id + 1;
            let run = Run { id, source: source.clone(), started_ms: entry.time_ms, ..Run::default() };
            self.open_runs.insert(id, OpenRun { run: Encoded::new(&run), reading: true });
        }
        let read = RecordCounts { read: records, ..RecordCounts::default() };
        self.count(to.run, read, Some(to.finished.is_none()), entry);
        self.batches.extend(batch.map(|id| (id, (to.run, records))));
        self.positions.insert(source, Encoded::new(&to));
        Ok(())
    }

    /// Returns the run's source.
    pub fn land(&mut self, batch: u64, run: u64, outcome: &Outcome, entry: &mut Applying) -> String {
        self.batches.remove(&batch);
        let (inserted, filtered, failed) = (outcome.inserted, outcome.filtered, outcome.failed.len() as u64);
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
        open.reading = reading.unwrap_or(open.reading);
        let mut run = open.run.get();
        let counts = run.records.get_or_insert_default();
        add(counts, more);
        run.finished = !open.reading
            && counts.read == counts.inserted + counts.filtered + counts.failed + counts.discarded;
        open.run = Encoded::new(&run);
        entry.ops.push(Op::Put(Family::State, entry.keys.row(Table::Runs, id), run.encode_to_vec().into()));
        if run.finished {
            self.open_runs.remove(&id);
        }
        run.source
    }

    pub fn positions_after(&self, name: &str, count: usize) -> BTreeMap<String, Position> {
        let positions = self.positions.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        positions.take(count).map(|(name, position)| (name.clone(), position.get())).collect()
    }
}
