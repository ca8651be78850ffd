//! Finds the bytes of messages: in the log's cache, or else read ahead from the disk.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use quayside_storage::Row;
use quayside_storage::keys::Table;

use super::index::{self, Index, Stretch};
use crate::disk::Purpose;
use crate::group::Host;
use crate::replica::decode_entry;
use crate::{Context, Effect};

const PAGES_MAX: usize = 8;
const READS_KEPT: usize = 2;
/// Stands for the message that a read ahead is for. The entry that it starts at may well be gone.
const NO_MESSAGE: u64 = u64::MAX;

/// One read is under way at a time, so what arrives is used before anything can displace it.
#[derive(Default)]
pub(super) struct Bodies {
    pages: VecDeque<(u64, Vec<Stretch>)>,
    reads: VecDeque<BTreeMap<u64, Bytes>>,
    reading: bool,
}

impl Bodies {
    /// The stretch that holds this piece of a live message, and its bytes. `None` while they are being read.
    pub fn get(
        &mut self,
        id: u64,
        part: u32,
        index: &Index,
        host: Host,
        cx: &mut Context,
    ) -> Option<(Stretch, Bytes)> {
        let (replica, term) = (host.replica, host.replica.term());
        let stretches = match index.page_of(id) {
            None => &index.open,
            Some(first_id) => match self.pages.iter().find(|(first, _)| *first == first_id) {
                Some((_, stretches)) => stretches,
                None if std::mem::replace(&mut self.reading, true) => return None,
                None => {
                    let scan = replica.keys().scan_rows(Table::IndexPages, first_id..first_id + 1, 1);
                    cx.read(scan, replica.ticket(Purpose::PageToDeliver { first_id, term }));
                    return None;
                }
            },
        };
        let stretch = index::find(stretches, id, part).expect("each live message is in the index");
        let (entry, start) = (stretch.place.entry, stretch.place.offset as usize);
        let data = replica.cached(entry).or_else(|| self.reads.iter().find_map(|read| read.get(&entry)));
        let ahead = || {
            self.after_newest_read(entry)
                .filter(|&next| next <= replica.applied() && replica.cached(next).is_none())
        };
        let wanted = if data.is_none() { Some((id, entry)) } else { ahead().map(|next| (NO_MESSAGE, next)) };
        if let Some((id, entry)) = wanted
            && !std::mem::replace(&mut self.reading, true)
        {
            let scan = replica.keys().scan_entries(entry..replica.applied() + 1, cx.limits.read_bytes);
            cx.read(scan, replica.ticket(Purpose::Bodies { id, entry, term }));
        }
        Some((stretch, data?.slice(start..start + stretch.place.length as usize)))
    }

    /// The entry to read on from, once this one is well into the newest read.
    fn after_newest_read(&self, entry: u64) -> Option<u64> {
        let read = self.reads.front()?;
        let (&first, &last) = read.keys().next().zip(read.keys().next_back())?;
        (first + (last - first) / 4 < entry && entry <= last).then_some(last + 1)
    }

    pub fn page_read(&mut self, first_id: u64, rows: &[Row], index: &Index, cx: &mut Context) {
        self.reading = false;
        match rows.first().and_then(|(_, row)| index::decode_page(row)) {
            Some(stretches) => keep(&mut self.pages, (first_id, stretches), PAGES_MAX),
            None if index.pages.contains_key(&first_id) => {
                cx.effects.push(Effect::Damaged(format!("the index page of message {first_id} is lost")));
            }
            None => {}
        }
    }

    pub fn entries_read(&mut self, id: u64, entry: u64, rows: Vec<Row>, index: &Index, cx: &mut Context) {
        self.reading = false;
        let entries = rows.into_iter().filter_map(|(_, value)| decode_entry(value).ok());
        let read: BTreeMap<_, _> = entries.map(|entry| (entry.index, entry.data)).collect();
        if !read.contains_key(&entry) && id != NO_MESSAGE && index.live.contains(&id) {
            cx.effects.push(Effect::Damaged(format!("entry {entry}, which holds message {id}, is lost")));
        }
        keep(&mut self.reads, read, READS_KEPT);
    }

    pub fn release(&mut self) {
        self.pages.clear();
        self.reads.clear();
    }
}

fn keep<T>(recent: &mut VecDeque<T>, newest: T, count_max: usize) {
    recent.truncate(count_max - 1);
    recent.push_front(newest);
}
