//! The leader's side of a transfer: the image, then the rows, then the live entries, one chunk at a time.
//!
//! Rows are read while the leader goes on applying, so they may be newer than the image. That is harmless:
//! the receiver replays the same entries, which write the same rows.
//!
//! A backup is a transfer to a reader that asks for each chunk. No log follows it, so it is sent those entries too.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::Message;
use quayside_protocol::internal::{self, Export, Query, TransferAck, TransferChunk, to_group};
use quayside_storage::keys::{self, GroupKeys};
use quayside_storage::{Family, Key, Row, Scan, checkpoint};
use raft::{ProgressState, SnapshotStatus};
use rangemap::RangeSet;

use super::Replica;
use crate::disk::Purpose;
use crate::{Context, StoreId};

/// In election timeouts. A lost chunk or acknowledgement costs the whole transfer.
const SILENCE_MAX: usize = 8;
/// A reader goes only as fast as its client takes the backup.
const READER_SILENCE_MAX: usize = 80;

#[derive(Default)]
pub(super) struct Sending {
    wanted: BTreeSet<u64>,
    transfers: BTreeMap<u64, Transfer>,
    started: u64,
    /// For readers. With no chunk, the reader must start over.
    answers: Vec<(StoreId, Query, Option<TransferChunk>)>,
}

struct Transfer {
    /// The term, and a number that rises within it.
    id: (u64, u64),
    image: Bytes,
    /// `None` once all rows are sent.
    next_row: Option<Key>,
    entries: RangeSet<u64>,
    chunks_sent: u64,
    awaits_ack: bool,
    silent_ticks: usize,
    /// Sent in this tick, and whether the next chunk waits for the next tick because of that.
    tick_bytes: usize,
    is_held: bool,
    /// Set for a backup: who asked last, and the index of the image.
    reader: Option<(StoreId, Query, u64)>,
}

impl Sending {
    pub fn want(&mut self, to: u64) {
        self.wanted.insert(to);
    }

    pub fn is_idle(&self) -> bool {
        self.transfers.is_empty()
    }
}

impl Replica {
    /// Also drops the transfers that Raft no longer waits for.
    pub(crate) fn wants_transfer(&mut self) -> bool {
        let (raft, leads) = (&self.node.raft, self.is_leader());
        let awaited =
            |to: &u64| leads && raft.prs().get(*to).is_some_and(|it| it.state == ProgressState::Snapshot);
        self.sending
            .transfers
            .retain(|to, it| (awaited(to) || (leads && it.reader.is_some())) && it.id.0 == raft.term);
        self.sending.wanted.retain(awaited);
        !self.sending.wanted.is_empty()
    }

    pub(crate) fn start_transfers(&mut self, state: Bytes, entries: &RangeSet<u64>, cx: &mut Context) {
        let image = checkpoint::encode(&self.image(state));
        for to in std::mem::take(&mut self.sending.wanted) {
            tracing::info!(
                group = self.keys.group,
                replica = to,
                index = self.applied,
                "starting a transfer"
            );
            let progress = self.node.raft.mut_prs().get_mut(to).expect("Raft waits for this transfer");
            progress.pending_snapshot = self.applied;
            self.add_transfer(to, image.clone(), entries.clone());
            self.continue_transfer(to, cx);
        }
    }

    fn add_transfer(&mut self, to: u64, image: Bytes, entries: RangeSet<u64>) {
        self.sending.started += 1;
        let transfer = Transfer {
            id: (self.term(), self.sending.started),
            image,
            next_row: Some(self.keys.all().start),
            entries,
            chunks_sent: 0,
            awaits_ack: false,
            silent_ticks: 0,
            tick_bytes: 0,
            is_held: false,
            reader: None,
        };
        self.sending.transfers.insert(to, transfer);
    }

    pub(crate) fn is_new_export(&self, export: Export) -> bool {
        export.number == 0 && !self.sending.transfers.contains_key(&export.id)
    }

    pub(crate) fn begin_export(&mut self, export: Export, state: Bytes, entries: RangeSet<u64>) {
        self.wake();
        self.add_transfer(export.id, checkpoint::encode(&self.image(state)), entries);
        let transfer = self.sending.transfers.get_mut(&export.id).expect("it was just added");
        (transfer.awaits_ack, transfer.reader) = (true, Some((0, Query::default(), self.applied)));
    }

    /// A query may come twice, and its second copy must not be taken for the next one.
    pub(crate) fn export(&mut self, from: StoreId, query: Query, export: Export, cx: &mut Context) {
        let transfer =
            self.sending.transfers.get_mut(&export.id).filter(|it| it.chunks_sent == export.number);
        let Some(Transfer { reader: Some(reader), awaits_ack, .. }) = transfer else {
            return self.sending.answers.push((from, query, None));
        };
        (reader.0, reader.1) = (from, query);
        if std::mem::take(awaits_ack) {
            self.continue_transfer(export.id, cx);
        }
    }

    pub(crate) fn take_exported(&mut self) -> Vec<(StoreId, Query, Option<TransferChunk>)> {
        std::mem::take(&mut self.sending.answers)
    }

    fn continue_transfer(&mut self, to: u64, cx: &mut Context) {
        let Some(transfer) = self.sending.transfers.get_mut(&to) else { return };
        let bytes_max = cx.limits.read_bytes;
        let scan = if !transfer.image.is_empty() {
            let image = transfer.image.split_to(bytes_max.min(transfer.image.len()));
            return self.send_chunk(to, TransferChunk { image, ..TransferChunk::default() }, cx);
        } else if let Some(next) = &transfer.next_row {
            Scan { family: Family::State, keys: next.clone()..self.keys.all().end, bytes_max }
        } else if let Some((first, last)) = transfer.entries.first().zip(transfer.entries.last()) {
            self.keys.scan_entries(first.start..last.end, bytes_max)
        } else {
            return self.send_chunk(to, TransferChunk { last: true, ..TransferChunk::default() }, cx);
        };
        let (term, transfer) = transfer.id;
        cx.read(scan, self.ticket(Purpose::TransferRead { to, term, transfer }));
    }

    pub(super) fn send_rows(&mut self, to: u64, id: (u64, u64), mut rows: Vec<Row>, cx: &mut Context) {
        let Some(transfer) = self.sending.transfers.get_mut(&to).filter(|transfer| transfer.id == id) else {
            return;
        };
        let last = rows.last().map(|(key, _)| key.clone());
        let mut chunk = TransferChunk::default();
        let list = if transfer.next_row.is_some() {
            transfer.next_row = last.as_ref().map(keys::after);
            if let Some((.., image_index)) = transfer.reader.as_ref().filter(|reader| reader.2 < self.applied)
            {
                transfer.entries.insert(image_index + 1..self.applied + 1);
            }
            &mut chunk.rows
        } else {
            rows.retain(|(key, _)| transfer.entries.contains(&keys::number(key)));
            transfer.entries.remove(0..last.map_or(u64::MAX, |key| keys::number(&key) + 1));
            &mut chunk.entries
        };
        if rows.is_empty() {
            return self.continue_transfer(to, cx);
        }
        let row =
            |(key, value): Row| internal::Row { key: Bytes::copy_from_slice(GroupKeys::suffix(&key)), value };
        list.extend(rows.into_iter().map(row));
        self.send_chunk(to, chunk, cx);
    }

    fn send_chunk(&mut self, to: u64, chunk: TransferChunk, cx: &mut Context) {
        let from = self.id();
        let Some(transfer) = self.sending.transfers.get_mut(&to) else { return };
        let (term, id) = transfer.id;
        let chunk = TransferChunk { to, from, term, transfer: id, number: transfer.chunks_sent, ..chunk };
        transfer.chunks_sent += 1;
        // Raft's own response answers the last chunk.
        transfer.awaits_ack = !chunk.last;
        transfer.silent_ticks = 0;
        transfer.tick_bytes += chunk.encoded_len();
        if let Some((reader, query, _)) = transfer.reader.clone() {
            self.sending.transfers.retain(|&other, _| other != to || !chunk.last);
            return self.sending.answers.push((reader, query, Some(chunk)));
        }
        self.send(to, to_group::Body::TransferChunk(chunk), cx);
    }

    pub(super) fn receive_transfer_ack(&mut self, ack: &TransferAck, cx: &mut Context) {
        let Some(transfer) = self.sending.transfers.get_mut(&ack.from) else { return };
        if transfer.awaits_ack
            && transfer.id == (ack.term, ack.transfer)
            && transfer.chunks_sent == ack.number + 1
        {
            transfer.awaits_ack = false;
            // A voter that lags is one that the group is short of, so it is not held back.
            transfer.is_held =
                transfer.tick_bytes >= cx.limits.move_bytes && !self.roster.voters.contains_key(&ack.from);
            if !transfer.is_held {
                self.continue_transfer(ack.from, cx);
            }
        }
    }

    pub(super) fn tick_transfers(&mut self, cx: &mut Context) {
        for to in self.sending.transfers.keys().copied().collect::<Vec<_>>() {
            let Some(transfer) = self.sending.transfers.get_mut(&to) else { continue };
            (transfer.silent_ticks, transfer.tick_bytes) = (transfer.silent_ticks + 1, 0);
            let patience = if transfer.reader.is_some() { READER_SILENCE_MAX } else { SILENCE_MAX };
            if std::mem::take(&mut transfer.is_held) {
                self.continue_transfer(to, cx);
            } else if transfer.silent_ticks > patience * cx.limits.election_ticks {
                self.abort_transfer(to);
            }
        }
    }

    pub(super) fn abort_transfer(&mut self, to: u64) {
        if self.sending.transfers.remove(&to).is_some() {
            self.node.report_snapshot(to, SnapshotStatus::Failure);
        }
    }
}
