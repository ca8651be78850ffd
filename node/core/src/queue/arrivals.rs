//! Publishes: whether there is room for them, and where they go.

use bytes::Bytes;
use quayside_protocol::internal::{Cause, Chunk, Publish, Reason, Refusal};

use super::QueueState;
use super::dedup::{KEYS_MAX, Key};
use super::index::Place;
use super::rules::Overflow;
use super::waiting::{History, Lot};
use crate::group::Applying;
use crate::usage::DAY_MS;
use crate::{StoreId, packing, refusal};

fn place(packed: &Bytes, entry: &Applying) -> Result<Place, Refusal> {
    if packed.is_empty() {
        return Err(refusal(Reason::Invalid, "there is nothing to publish"));
    }
    let offset = entry.data.element_offset(&packed[0]).expect("commands are decoded without copying");
    Ok(Place { entry: entry.index, offset: offset as u32, length: packed.len() as u32 })
}

impl QueueState {
    /// Ends the node's upload, and returns it if it has this many pieces.
    fn take_upload(&mut self, from: StoreId, pieces: u32) -> Result<Vec<Place>, Refusal> {
        let upload = self.uploads.remove(&from).filter(|_| pieces > 0).unwrap_or_default();
        if upload.len() != pieces as usize {
            return Err(refusal(Reason::Invalid, "an earlier piece of the message was refused"));
        }
        Ok(upload)
    }

    pub(super) fn add_chunk(
        &mut self,
        from: StoreId,
        chunk: &Chunk,
        entry: &Applying,
    ) -> Result<(), Refusal> {
        let mut pieces = self.take_upload(from, chunk.part)?;
        pieces.push(place(&chunk.packed, entry)?);
        self.uploads.insert(from, pieces);
        Ok(())
    }

    fn check_room(&self, count: u64, bytes: u64, keyed: bool) -> Result<(), Refusal> {
        let (rules, index) = (&self.rules, &self.index);
        let limit = if rules.max_messages > 0 && index.live_count + count > rules.max_messages {
            format!("max_messages is {}, and it holds {}", rules.max_messages, index.live_count)
        } else if rules.max_bytes > 0 && index.live_bytes + bytes > rules.max_bytes {
            format!("max_bytes is {}, and it holds {} bytes", rules.max_bytes, index.live_bytes)
        } else if keyed && self.dedup.is_full() {
            format!("it remembers at most {KEYS_MAX} idempotency keys; slow down, or shorten dedup_window_ms")
        } else {
            return Ok(());
        };
        let failed = if self.failed.count > 0 {
            format!(" ({} in its failed list)", self.failed.count)
        } else {
            String::new()
        };
        Err(refusal(Reason::Full, format!("the queue is full: {limit}{failed}")))
    }

    /// What a waiting consumer would take at once is no reason to refuse.
    fn check_overflow(&mut self, count: u64, body_bytes: u64, entry: &mut Applying) -> Result<(), Refusal> {
        let overflows = |state: &QueueState| {
            state.rules.overflows(state.waiting.ready_count + count, state.waiting.ready_bytes + body_bytes)
        };
        if self.rules.overflow == Overflow::DropHead || !overflows(self) {
            return Ok(());
        }
        self.catch_up(entry);
        if !overflows(self) {
            return Ok(());
        }
        let limit = match self.rules.max_ready {
            Some(max) if self.waiting.ready_count + count > max => format!("max_ready is {max}"),
            _ => format!("max_ready_bytes is {}", self.rules.max_ready_bytes.unwrap_or(0)),
        };
        Err(refusal(Reason::Overflow, format!("the queue is full: {limit}")))
    }

    pub(super) fn publish(
        &mut self,
        from: StoreId,
        publish: Publish,
        entry: &mut Applying,
    ) -> Result<u64, Refusal> {
        let pieces = self.take_upload(from, publish.chunks_before)?;
        let (place, count) = (place(&publish.packed, entry)?, publish.count.max(1));
        self.dedup.forget_old(self.rules.dedup_window_ms, entry.clock_ms);
        let key = Key::try_from(publish.key.as_ref()).ok();
        if key.is_some_and(|key| self.dedup.has(&key)) {
            return Ok(1);
        }
        let bytes = pieces.iter().chain([&place]).map(|place| u64::from(place.length)).sum();
        self.check_room(count.into(), bytes, key.is_some())?;
        let sizes = match self.rules.max_ready_bytes {
            None => Vec::new(),
            Some(_) if pieces.is_empty() => packing::body_sizes(&publish.packed).collect(),
            Some(_) => vec![bytes],
        };
        let overflow = self.check_overflow(count.into(), sizes.iter().sum(), entry);
        if self.rules.overflow != Overflow::RejectPublishDlx || !self.rules.dead_letters {
            overflow.clone()?;
        }
        if let Some(advance) = publish.advance {
            self.intake.advance(*advance, Some(self.index.next_id), entry)?;
        }
        key.into_iter().filter(|_| overflow.is_ok()).for_each(|key| self.dedup.add(key, entry.clock_ms));
        *self.inbound.entry((entry.time_ms / DAY_MS) as u32).or_default() += u64::from(count);
        let ids = self.index.add(pieces, place, count);
        self.ages.note(ids.end, entry.clock_ms);
        for size in sizes {
            if self.waiting.weights.note(size) {
                self.waiting.reweigh();
            }
        }
        let lot = Lot { ids, priority: self.rules.priority(publish.priority), history: History::default() };
        if overflow.is_err() {
            self.die(lot, Cause::Maxlen, None, entry);
            return overflow.map(|()| 0);
        }
        match publish.ttl_ms {
            // A queue cannot be given a TTL of 0, so 1 stands for it.
            _ if self.rules.message_ttl_ms == 1 && self.rules.drop_expired => {
                self.fleeting.push(lot.ids.clone())
            }
            Some(0) => self.fleeting.push(lot.ids.clone()),
            Some(ttl_ms) => self.lifetimes.add(lot.ids.clone(), ttl_ms, entry.clock_ms),
            None => {}
        }
        self.make_ready_after(lot, publish.delay_ms, entry);
        Ok(0)
    }
}
