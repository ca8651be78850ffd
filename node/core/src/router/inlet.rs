//! One consumer's end of its deliveries: drops repeats, joins pieces and grants credit.

use quayside_protocol::internal::{Credit, Cursor, Deliver};

use super::Notice;
use crate::packing::{cost, unpack_start};

pub(super) struct Inlet {
    pub consumer: u64,
    /// The sequence number of its subscription.
    pub subscribed_at: u64,
    received: Cursor,
    received_bytes: u64,
    taken_bytes: u64,
    /// Of the chunked message with this delivery number.
    pieces: (u64, Vec<u8>),
    pieces_cost: u64,
    granted_bytes: u64,
    rewinds: u64,
    /// The leader must be told to send from `received`.
    pub must_rewind: bool,
}

fn order(cursor: Cursor) -> (u64, u32) {
    (cursor.number, cursor.part)
}

impl Inlet {
    pub fn new(consumer: u64, subscribed_at: u64) -> Inlet {
        Inlet {
            consumer,
            subscribed_at,
            received: Cursor::default(),
            received_bytes: 0,
            taken_bytes: 0,
            pieces: (0, Vec::new()),
            pieces_cost: 0,
            granted_bytes: 0,
            rewinds: 0,
            must_rewind: true,
        }
    }

    pub fn taken(&mut self, cost: u64) {
        self.taken_bytes += cost;
    }

    pub fn receive(&mut self, deliver: Deliver) -> Option<Notice> {
        let (from, to) = (deliver.from?, deliver.to?);
        if from != self.received {
            // A repeat needs no answer. A gap does, but only once for all that follows it.
            self.must_rewind |= order(to) > order(self.received) && deliver.rewinds == self.rewinds;
            return None;
        }
        self.received = to;
        let (mut parcels, mut whole_cost) = (Vec::new(), 0);
        for mut parcel in deliver.parcels {
            self.received_bytes += cost(&parcel);
            self.pieces_cost += cost(&parcel);
            // The rest of a message that timed out on its way never comes.
            let (number, mut pieces) = std::mem::take(&mut self.pieces);
            if number != parcel.number {
                pieces = Vec::new();
            }
            if parcel.count == 0 || !pieces.is_empty() {
                if pieces.is_empty() {
                    // Growing it later would copy it all, and hold up every queue meanwhile.
                    let body_bytes =
                        unpack_start(parcel.packed.clone()).map_or(0, |(_, body_bytes)| body_bytes);
                    pieces.reserve(parcel.packed.len() + body_bytes as usize);
                }
                pieces.extend_from_slice(&parcel.packed);
                if parcel.count == 0 {
                    self.pieces = (parcel.number, pieces);
                    continue;
                }
                parcel.packed = pieces.into();
            }
            whole_cost += std::mem::take(&mut self.pieces_cost);
            parcels.push(parcel);
        }
        let (consumer, floor) = (self.consumer, deliver.floor);
        (!parcels.is_empty()).then_some(Notice::Delivered { consumer, parcels, cost: whole_cost, floor })
    }

    pub fn credit(&mut self, session: u64, window_bytes: u64) -> Option<Credit> {
        // Pieces cannot be taken, so they do not count: a message may be larger than the window.
        let limit_bytes = (self.taken_bytes + self.pieces_cost + window_bytes).max(self.granted_bytes);
        if !self.must_rewind && limit_bytes - self.granted_bytes < window_bytes.div_ceil(4) {
            return None;
        }
        self.rewinds += u64::from(std::mem::take(&mut self.must_rewind));
        self.granted_bytes = limit_bytes;
        let Inlet { consumer, received, received_bytes, rewinds, .. } = *self;
        Some(Credit { session, consumer, received: Some(received), received_bytes, limit_bytes, rewinds })
    }
}
