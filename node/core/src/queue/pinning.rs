//! Works out which log entries still hold a live message.

use std::collections::{BTreeMap, BTreeSet};

use quayside_storage::Row;
use quayside_storage::keys::Table;
use rangemap::RangeSet;

use super::QueueState;
use super::index::{Index, Stretch, decode_page};
use crate::Context;
use crate::disk::Purpose;
use crate::group::Host;
use crate::replica::Pins;

/// Bounds the reads under way. Each leads to a checkpoint, which starts more, so they would multiply.
const READS_MAX: usize = 16;

/// A partly consumed page pins all its entries until it is read, and then only those that were live. Messages
/// never come back to life, so what was read stays safe to use.
#[derive(Default)]
pub(super) struct Pinning {
    /// By page: how many of its messages were live, and what they pinned.
    read: BTreeMap<u64, (u64, Pins)>,
    reading: BTreeSet<u64>,
}

fn pin_live(stretches: &[Stretch], index: &Index) -> Pins {
    let live = stretches.iter().filter(|stretch| index.live.overlaps(&stretch.ids()));
    let mut pins = Pins::default();
    for Stretch { place, .. } in live {
        pins.entries.insert(place.entry..place.entry + 1);
        pins.bytes += u64::from(place.length);
    }
    pins
}

impl Pinning {
    pub fn pins(&mut self, state: &QueueState, host: Host, cx: &mut Context) -> Pins {
        let index = &state.index;
        self.read.retain(|first_id, _| index.pages.contains_key(first_id));
        let mut pins = pin_live(&index.open, index);
        let uploading: RangeSet<u64> =
            state.uploads.values().flatten().map(|it| it.entry..it.entry + 1).collect();
        pins.entries.extend(uploading);
        for (&first_id, page) in &index.pages {
            let known_live = if let Some((live, read)) = self.read.get(&first_id) {
                pins.entries.extend(read.entries.iter().cloned());
                pins.bytes += read.bytes;
                *live
            } else {
                pins.entries.insert(page.entries.clone());
                pins.bytes += page.bytes;
                // With more entries than messages, some are dead even while all messages are live.
                (page.end_id - first_id).max(page.entries.end - page.entries.start)
            };
            if self.reading.len() < READS_MAX
                && index.count_live(first_id..page.end_id) < known_live
                && self.reading.insert(first_id)
            {
                let scan = host.replica.keys().scan_rows(Table::IndexPages, first_id..first_id + 1, 1);
                cx.read(scan, host.replica.ticket(Purpose::PageToTrim { first_id }));
            }
        }
        pins
    }

    /// Returns whether to look at the pins again. A transfer or a checkpoint may have deleted the page meanwhile.
    pub fn page_read(&mut self, first_id: u64, rows: &[Row], index: &Index) -> bool {
        self.reading.remove(&first_id);
        // Other pages may have waited for this read's place.
        let Some(page) = index.pages.get(&first_id) else { return true };
        let Some(stretches) = rows.first().and_then(|(_, row)| decode_page(row)) else { return false };
        self.read.insert(first_id, (index.count_live(first_id..page.end_id), pin_live(&stretches, index)));
        true
    }
}
