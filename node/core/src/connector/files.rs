//! Decides which file to read next, from listings of the source and the positions in the queue.

use std::collections::{BTreeMap, VecDeque};

use quayside_protocol::internal::{Position, Stamp};

use crate::source::{SourceFile, Writers};

/// A file that ends in the middle of a line is probably still growing, so it waits this many times longer.
const MID_LINE_PATIENCE: u64 = 5;

#[derive(Default)]
pub(super) struct Files {
    /// As they will be once all that was sent has committed.
    pub positions: BTreeMap<String, Position>,
    /// Each unread file's stamp, and since when it has had it.
    sightings: BTreeMap<String, (Stamp, u64)>,
    /// Since when each file with a position has been missing.
    absent: BTreeMap<String, u64>,
    /// Files that cannot be read as they are stamped, and why.
    held: BTreeMap<String, (Stamp, String)>,
    pub due: VecDeque<(String, Stamp)>,
}

impl Files {
    /// Fills `due`: first any file that was begun, then the oldest.
    pub fn review(&mut self, mut listing: Vec<SourceFile>, settle_ms: u64, now_ms: u64) {
        let stamps: BTreeMap<_, _> = listing.iter().map(|file| (&file.name, file.stamp)).collect();
        self.held.retain(|name, (stamp, _)| stamps.get(name) == Some(stamp));
        self.sightings.retain(|name, (stamp, _)| stamps.get(name) == Some(stamp));
        self.absent.retain(|name, _| !stamps.contains_key(name) && self.positions.contains_key(name));
        for name in self.positions.keys().filter(|name| !stamps.contains_key(name)) {
            if !self.absent.contains_key(name) {
                self.absent.insert(name.clone(), now_ms);
            }
        }
        listing.retain(|file| {
            let finished = self.positions.get(&file.name).and_then(|position| position.finished);
            if finished == Some(file.stamp) || self.held.contains_key(&file.name) {
                self.sightings.remove(&file.name);
                return false;
            }
            let (_, since_ms) = *self.sightings.entry(file.name.clone()).or_insert((file.stamp, now_ms));
            let quiet_ms = match file.writers {
                Writers::Some => return false,
                Writers::None => file.age_ms.max(now_ms - since_ms),
                // A copy may carry an old time of modification from its start.
                Writers::Unknown => now_ms - since_ms,
            };
            quiet_ms >= settle_ms * if file.ends_mid_line { MID_LINE_PATIENCE } else { 1 }
        });
        let begun =
            |name| self.positions.get(name).is_some_and(|position: &Position| position.finished.is_none());
        let order =
            listing.iter().map(|file| (!begun(&file.name), file.stamp.modified_ns, &file.name, file.stamp));
        let mut order: Vec<_> = order.collect();
        order.sort_by_key(|&(later, modified_ns, name, _)| (later, modified_ns, name));
        self.due = order.into_iter().map(|(_, _, name, stamp)| (name.clone(), stamp)).collect();
    }

    pub fn hold(&mut self, name: String, stamp: Stamp, problem: String) {
        self.held.insert(name, (stamp, problem));
    }

    /// Returns the files that have been missing for so long that they will not be back.
    pub fn take_departed(&mut self, forget_ms: u64, now_ms: u64) -> Vec<String> {
        self.absent
            .extract_if(.., |_, since_ms| now_ms - *since_ms >= forget_ms)
            .map(|(name, _)| name)
            .collect()
    }

    pub fn problem(&self) -> Option<String> {
        let mut cut_short = self
            .absent
            .keys()
            .filter(|name| self.positions.get(*name).is_some_and(|it| it.finished.is_none()));
        let first = match self.held.values().next() {
            Some((_, problem)) => problem.clone(),
            None => {
                format!("{} left its folder before it was read to the end; put it back", cut_short.next()?)
            }
        };
        Some(match self.held.len().saturating_sub(1) + cut_short.count() {
            0 => first,
            more => format!("{first} (and {more} more files cannot be read)"),
        })
    }
}
