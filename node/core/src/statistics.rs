//! A stream's figures for charts, at two steps.
//!
//! They are rows of its queue, counted in the entries that enqueue and acknowledge, so they are exact and last as long
//! as the queue does. A step in which nothing happens has no row. Each table is a ring, which a clock that jumps can
//! neither empty nor fill.

use std::ops::Range;

use prost::Message;
use quayside_protocol::internal::Role;
use quayside_protocol::v1::Sample;
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op};
use serde::{Deserialize, Serialize};

use crate::encoded::Encoded;
use crate::group::Applying;

const DAY_MS: u64 = 86_400_000;
/// A leader whose clock is behind by less than this adds to the latest step.
const SKEW_MS: u64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub table: Table,
    pub step_ms: u64,
    pub span_ms: u64,
}

pub const FINE: Scale = Scale { table: Table::FineSamples, step_ms: 15_000, span_ms: DAY_MS };
pub const COARSE: Scale = Scale { table: Table::CoarseSamples, step_ms: 600_000, span_ms: 31 * DAY_MS };

impl Scale {
    /// With room for the steps at both ends of a whole span.
    fn slots(self) -> u64 {
        self.span_ms / self.step_ms + 2
    }

    fn slot(self, time_ms: u64) -> u64 {
        time_ms / self.step_ms % self.slots()
    }

    /// The numbers of the rows for a time of at most one span.
    pub fn rows(self, during: Range<u64>) -> Vec<Range<u64>> {
        match (self.slot(during.start), self.slot(during.end)) {
            (first, last) if first <= last => std::iter::once(first..last + 1).collect(),
            (first, last) => vec![first..self.slots(), 0..last + 1],
        }
    }

    /// One sample for each step of `during`. `rows` go on to the present, whose levels are `now`.
    ///
    /// A row's levels are stored as they were at the start of its step. So they hold for the end of each step since
    /// the row before.
    pub fn series(self, during: Range<u64>, mut rows: Vec<Sample>, now: Levels) -> Vec<Sample> {
        rows.sort_by_key(|row| row.time_ms);
        let steps = during.start / self.step_ms..during.end.div_ceil(self.step_ms);
        let sample = |time_ms: u64| {
            let later = rows.partition_point(|row| row.time_ms <= time_ms);
            let own = rows[..later].last().filter(|row| row.time_ms == time_ms).copied().unwrap_or_default();
            let mut sample = rows.get(later).map_or(now, Levels::of).put_in(Sample { time_ms, ..own });
            sample.connector_usage_percent = own.connector_usage_percent.min(100.0);
            sample.parser_usage_percent = own.parser_usage_percent.min(100.0);
            sample
        };
        steps.map(|step| sample(step * self.step_ms)).collect()
    }
}

/// What a queue holds at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    pub stored: u64,
    pub waiting: u64,
    pub batches_stored: u64,
}

impl Levels {
    pub fn of(sample: &Sample) -> Levels {
        Levels { stored: sample.stored, waiting: sample.waiting, batches_stored: sample.batches_stored }
    }

    pub(crate) fn put_in(self, sample: Sample) -> Sample {
        Sample { stored: self.stored, waiting: self.waiting, batches_stored: self.batches_stored, ..sample }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Statistics {
    /// The latest row of each scale.
    latest: [Encoded<Sample>; 2],
    pub levels: Levels,
}

impl Statistics {
    pub fn count(&mut self, entry: &mut Applying, add: impl Fn(&mut Sample, Scale)) {
        for (scale, latest) in [FINE, COARSE].into_iter().zip(&mut self.latest) {
            let (mut sample, time_ms) = (latest.get(), entry.time_ms - entry.time_ms % scale.step_ms);
            if time_ms > sample.time_ms || entry.time_ms + SKEW_MS < sample.time_ms {
                sample = self.levels.put_in(Sample { time_ms, ..Sample::default() });
            }
            add(&mut sample, scale);
            *latest = Encoded::new(&sample);
            let key = entry.keys.row(scale.table, scale.slot(sample.time_ms));
            entry.ops.push(Op::Put(Family::State, key, sample.encode_to_vec().into()));
        }
    }

    pub fn worked(&mut self, role: Role, busy_us: u64, entry: &mut Applying) {
        self.count(entry, |sample, scale| {
            let usage = match role {
                Role::Connector => &mut sample.connector_usage_percent,
                _ => &mut sample.parser_usage_percent,
            };
            *usage += busy_us as f64 / 10.0 / scale.step_ms as f64;
        });
    }

    pub fn set_levels(&mut self, levels: Levels, entry: &mut Applying) {
        if levels != self.levels {
            self.count(entry, |_, _| {});
            self.levels = levels;
        }
    }
}
