//! The follower's side of a transfer. Chunks fill the next generation of keys, and one write switches to it,
//! so a crash at any point leaves the old state or the new one.

use quayside_protocol::internal::{TransferAck, TransferChunk};
use quayside_storage::{Family, Op, checkpoint};
use raft::eraftpb::{Message, MessageType};

use super::log::Log;
use super::stored::Checkpoint;
use super::{Image, Replica};
use crate::Context;
use crate::disk::Purpose;

#[derive(Default)]
pub(super) struct Receiving {
    /// The newest transfer seen: its term and its number.
    id: (u64, u64),
    next_chunk: u64,
    image: Vec<u8>,
    /// Accepted by Raft, and not yet switched to.
    installing: Option<Image>,
    /// The next generation is known to be empty.
    swept: bool,
}

impl Replica {
    pub(super) fn receive_chunk(&mut self, chunk: TransferChunk, cx: &mut Context) {
        let raft = &self.node.raft;
        let follows = (chunk.to, chunk.from, chunk.term) == (raft.id, raft.leader_id, raft.term);
        if !follows || self.receiving.installing.is_some() {
            return;
        }
        let (id, next) = ((chunk.term, chunk.transfer), self.keys.next_generation());
        let mut ops = Vec::new();
        if chunk.number == 0 && id > self.receiving.id {
            self.receiving = Receiving { id, ..Receiving::default() };
            ops.extend(next.delete_all());
        }
        if (id, chunk.number) != (self.receiving.id, self.receiving.next_chunk) || self.receiving.swept {
            return;
        }
        self.receiving.next_chunk += 1;
        if chunk.last {
            return self.offer_to_raft(&chunk, cx);
        }
        self.receiving.image.extend_from_slice(&chunk.image);
        for (family, rows) in [(Family::State, chunk.rows), (Family::Log, chunk.entries)] {
            ops.extend(
                rows.into_iter().filter_map(|row| Some(Op::Put(family, next.adopt(&row.key)?, row.value))),
            );
        }
        let ack =
            TransferAck { from: chunk.to, term: chunk.term, transfer: chunk.transfer, number: chunk.number };
        cx.write(ops, false, self.ticket(Purpose::TransferWrite { to: chunk.from, ack }));
    }

    pub(crate) fn may_hold_chunks(&self) -> bool {
        !self.receiving.swept
    }

    /// Gives up any transfer that was left unfinished, and returns the write that deletes its chunks.
    pub(crate) fn abandon_transfer(&mut self) -> Vec<Op> {
        let closed = Receiving { id: self.receiving.id, swept: true, ..Receiving::default() };
        let swept = std::mem::replace(&mut self.receiving, closed).swept;
        if swept { Vec::new() } else { self.keys.next_generation().delete_all().into() }
    }

    fn offer_to_raft(&mut self, last: &TransferChunk, cx: &mut Context) {
        let image: Image = match checkpoint::decode(&std::mem::take(&mut self.receiving.image)) {
            Ok(image) => image,
            Err(error) => return tracing::error!(group = self.keys.group, "cannot use a transfer: {error}"),
        };
        let (to, from, term) = (last.to, last.from, last.term);
        let mut message =
            Message { msg_type: MessageType::MsgSnapshot, to, from, term, ..Message::default() };
        let metadata = message.mut_snapshot().mut_metadata();
        (metadata.index, metadata.term) = (image.index, image.term);
        metadata.set_conf_state(image.roster.conf_state());
        self.node.step(message).expect("a follower takes its leader's snapshot");
        if self.node.snap().is_some() {
            self.receiving.installing = Some(image);
        } else {
            cx.write_behind(self.keys.next_generation().delete_all().into());
        }
    }

    pub(super) fn install(&mut self, ops: &mut Vec<Op>) -> Image {
        let image = self.receiving.installing.take().expect("Raft has only snapshots that were offered here");
        ops.extend(self.keys.delete_all());
        self.keys = self.keys.next_generation();
        let checkpoint = Checkpoint::starting_at(self.id(), self.keys.generation, image);
        ops.push(checkpoint.put(self.keys.group));
        let Checkpoint { trimmer, terms, image, .. } = checkpoint;
        *self.node.mut_store() = Log::new(image.index, terms, image.index);
        self.trimmer = trimmer;
        self.roster = image.roster.clone();
        self.applied = image.index;
        self.bytes_since_checkpoint = 0;
        self.wake();
        image
    }
}
