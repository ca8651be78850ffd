//! Which messages exist, and where in the log each one lies.
//!
//! The newest spans are in the state. Once they fill a page, they move to a row of their own, and the state
//! keeps a few numbers about it. So a backlog costs memory by the page, not by the message.

use std::collections::BTreeMap;
use std::ops::Range;

use prost::Message;
use quayside_protocol::internal::{IndexPage, Span};
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op};
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::group::Applying;

/// Bytes of one log entry.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Place {
    pub entry: u64,
    pub offset: u32,
    pub length: u32,
}

/// Consecutive messages in one place. With a count of 0, a leading piece of the message `first_id`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Stretch {
    pub first_id: u64,
    pub count: u32,
    pub place: Place,
}

impl Stretch {
    pub fn ids(&self) -> Range<u64> {
        self.first_id..self.first_id + u64::from(self.count.max(1))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Page {
    pub end_id: u64,
    pub entries: Range<u64>,
    pub bytes: u64,
    live_count: u64,
    live_bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    pub next_id: u64,
    /// Ready, delayed, checked out or failed.
    pub live: RangeSet<u64>,
    pub live_count: u64,
    /// No message's own size is at hand, so each counts as the average of its stretch or its page.
    pub live_bytes: u64,
    open_live_bytes: u64,
    /// By id: the size of a chunked message's leading pieces, which would spoil those averages.
    pieces_bytes: BTreeMap<u64, u64>,
    /// Their rows must outlive the last checkpoint that needs them.
    #[serde(skip)]
    pub dead_pages: Vec<u64>,
    /// By first id.
    pub pages: BTreeMap<u64, Page>,
    pub open: Vec<Stretch>,
}

impl Index {
    pub fn add(&mut self, pieces: Vec<Place>, place: Place, count: u32) -> Range<u64> {
        let first_id = self.next_id;
        self.next_id += u64::from(count);
        let pieces_bytes = pieces.iter().map(|piece| u64::from(piece.length)).sum();
        self.pieces_bytes.extend((pieces_bytes > 0).then_some((first_id, pieces_bytes)));
        self.live_count += u64::from(count);
        self.live_bytes += pieces_bytes + u64::from(place.length);
        self.open_live_bytes += u64::from(place.length);
        self.open.extend(pieces.into_iter().map(|place| Stretch { first_id, count: 0, place }));
        self.open.push(Stretch { first_id, count, place });
        self.live.insert(first_id..self.next_id);
        first_id..self.next_id
    }

    /// Each message below this id has left the queue.
    pub fn floor(&self) -> u64 {
        self.live.first().map_or(self.next_id, |ids| ids.start)
    }

    pub fn seal_if_full(&mut self, page_spans: usize, entry: &mut Applying) {
        let floor = self.floor();
        self.open.drain(..self.open.partition_point(|stretch| stretch.ids().end <= floor));
        if self.open.len() < page_spans {
            return;
        }
        // In a queue that keeps up, most are dead by now, and no page is ever written.
        self.open.retain(|stretch| self.live.overlaps(&stretch.ids()));
        if self.open.len() <= page_spans / 2 {
            return;
        }
        let stretches = std::mem::take(&mut self.open);
        let first_id = stretches[0].first_id;
        let first_entry = stretches.iter().map(|stretch| stretch.place.entry).min().unwrap_or(entry.index);
        let bytes = stretches.iter().map(|stretch| u64::from(stretch.place.length)).sum();
        let (end_id, entries) = (self.next_id, first_entry..entry.index + 1);
        let (live_count, live_bytes) =
            (self.count_live(first_id..end_id), std::mem::take(&mut self.open_live_bytes));
        self.pages.insert(first_id, Page { end_id, entries, bytes, live_count, live_bytes });
        let spans = stretches.into_iter().map(|Stretch { first_id, count, place }| Span {
            first_id,
            count,
            entry: place.entry,
            offset: place.offset,
            length: place.length,
        });
        let page = IndexPage { spans: spans.collect() }.encode_to_vec();
        entry.ops.push(Op::Put(Family::State, entry.keys.row(Table::IndexPages, first_id), page.into()));
    }

    /// All of `ids` must be live.
    pub fn remove(&mut self, ids: Range<u64>) {
        self.live.remove(ids.clone());
        self.live_count -= ids.end - ids.start;
        self.live_bytes -=
            self.pieces_bytes.extract_if(ids.clone(), |_, _| true).map(|(_, bytes)| bytes).sum::<u64>();
        let first_page = self.page_of(ids.start).unwrap_or(ids.start);
        let dead = self.pages.extract_if(first_page..ids.end, |&first_id, page| {
            let count = ids.end.min(page.end_id) - ids.start.max(first_id);
            let bytes = page.live_bytes * count / page.live_count;
            (page.live_count, page.live_bytes) = (page.live_count - count, page.live_bytes - bytes);
            self.live_bytes -= bytes;
            page.live_count == 0
        });
        self.dead_pages.extend(dead.map(|(first_id, _)| first_id));
        let open = &self.open[self.open.partition_point(|stretch| stretch.ids().end <= ids.start)..];
        for stretch in open.iter().take_while(|stretch| stretch.first_id < ids.end).filter(|it| it.count > 0)
        {
            let Range { start, end } = stretch.ids();
            let bytes_before =
                |id: u64| u64::from(stretch.place.length) * (id.clamp(start, end) - start) / (end - start);
            let bytes = bytes_before(ids.end) - bytes_before(ids.start);
            self.open_live_bytes -= bytes;
            self.live_bytes -= bytes;
        }
    }

    /// The first id of the page that has this message. `None` if it is in no sealed page.
    pub fn page_of(&self, id: u64) -> Option<u64> {
        self.pages
            .range(..=id)
            .next_back()
            .filter(|(_, page)| id < page.end_id)
            .map(|(&first_id, _)| first_id)
    }

    /// The ids given out that are in no sealed page.
    pub fn unpaged_ids(&self) -> Vec<Range<u64>> {
        let paged: RangeSet<u64> = self.pages.iter().map(|(&first_id, page)| first_id..page.end_id).collect();
        paged.gaps(&(0..self.next_id)).collect()
    }

    pub fn count_live(&self, ids: Range<u64>) -> u64 {
        self.live.overlapping(&ids).map(|live| live.end.min(ids.end) - live.start.max(ids.start)).sum()
    }
}

/// Finds piece number `part` of a message, or the stretch that holds it whole.
pub(super) fn find(stretches: &[Stretch], id: u64, part: u32) -> Option<Stretch> {
    let first = stretches.partition_point(|stretch| stretch.ids().end <= id);
    stretches.get(first + part as usize).filter(|stretch| stretch.ids().contains(&id)).copied()
}

pub(super) fn decode_page(row: &[u8]) -> Option<Vec<Stretch>> {
    let spans = IndexPage::decode(row).ok()?.spans.into_iter();
    let stretch = |Span { first_id, count, entry, offset, length }| Stretch {
        first_id,
        count,
        place: Place { entry, offset, length },
    };
    Some(spans.map(stretch).collect())
}
