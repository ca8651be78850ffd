//! The counts that a queue or a stream reports are those that its clients and its table show.

use std::collections::BTreeSet;

use quayside_protocol::v1::RecordCounts;

use super::{QueueHistory, StreamHistory, Violation, require};

const NAME: &str = "counters add up";

pub fn check_queue(history: &QueueHistory) -> Result<(), Violation> {
    let Some(removed) = history.removed else { return Ok(()) };
    let delivered = history.deliveries.iter().map(|delivery| delivery.message).collect::<BTreeSet<_>>().len();
    require!(NAME, removed == delivered as u64, "{delivered} messages were consumed, but {removed} counted");
    Ok(())
}

pub fn check_stream(history: &StreamHistory) -> Result<(), Violation> {
    let [inserted, filtered, failed, discarded] =
        [&history.table, &history.filtered, &history.failed, &history.discarded]
            .map(|records| records.len() as u64);
    let seen = RecordCounts {
        read: inserted + filtered + failed + discarded,
        inserted,
        filtered,
        failed,
        discarded,
    };
    require!(NAME, history.counts == seen, "the stream reports {:?}, but has {seen:?}", history.counts);
    let Some(runs) = &history.runs else { return Ok(()) };
    let mut sum = RecordCounts::default();
    for run in runs {
        require!(
            NAME,
            run.read == run.inserted + run.filtered + run.failed + run.discarded,
            "a run ended with {run:?}"
        );
        sum.read += run.read;
        sum.inserted += run.inserted;
        sum.filtered += run.filtered;
        sum.failed += run.failed;
        sum.discarded += run.discarded;
    }
    require!(NAME, sum == seen, "the runs add up to {sum:?}, but the stream has {seen:?}");
    Ok(())
}
