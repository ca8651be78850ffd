//! Messages, deliveries and verdicts, between the API's form and the queue's.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use prost::Message as _;
use quayside_core::packing::{self, PROPERTIES_BYTES_MAX};
use quayside_core::{GroupId, StoreId, envelope};
use quayside_protocol::internal::{Envelope, Parcel, Range, Settle};
use quayside_protocol::v1::{Delivery, Message, Verdict};
use tonic::Status;

pub const PREFETCH_MAX: u32 = 100_000;
pub const PRIORITY_MAX: u32 = 255;
/// A response ends with the message that takes it past this, which most gRPC clients accept by default.
pub const RESPONSE_BYTES: usize = 2 << 20;
const REASON_BYTES_MAX: usize = 1024;
const HEADERS_MAX: usize = 64;
const DELAY_MAX_MS: u64 = 366 * quayside_core::usage::DAY_MS;

pub fn properties(headers: BTreeMap<String, String>) -> Result<Bytes, Status> {
    if headers.is_empty() {
        return Ok(Bytes::new());
    }
    let properties = Envelope { headers, ..Envelope::default() };
    if properties.headers.len() > HEADERS_MAX || properties.encoded_len() >= PROPERTIES_BYTES_MAX {
        let kib = PROPERTIES_BYTES_MAX >> 10;
        return Err(Status::invalid_argument(format!(
            "a message may have {HEADERS_MAX} headers, of {kib} KiB in all"
        )));
    }
    Ok(envelope::seal(&properties))
}

pub fn headers_of(properties: &Bytes) -> BTreeMap<String, String> {
    if properties.is_empty() {
        BTreeMap::new()
    } else {
        quayside_amqp::fields::text_headers(envelope::open(properties))
    }
}

pub fn shown(message: packing::Message, priority: u32) -> Message {
    Message { headers: headers_of(&message.properties), body: message.body, priority, ..Message::default() }
}

pub fn check_delay(delay_ms: u64) -> Result<(), Status> {
    if delay_ms > DELAY_MAX_MS {
        Err(Status::invalid_argument("a delay may be at most 366 days"))
    } else {
        Ok(())
    }
}

/// Who holds a delivery. With the delivery's number, it is a receipt.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub group: GroupId,
    pub store: StoreId,
    pub consumer: u64,
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:x}-{:x}-{:x}", self.group, self.store, self.consumer)
    }
}

pub fn read_receipt(receipt: &str) -> Option<(Holder, u64)> {
    let parts: Option<Vec<_>> =
        receipt.trim().splitn(4, '-').map(|part| u64::from_str_radix(part, 16).ok()).collect();
    let [group, store, consumer, number] = parts?.try_into().ok()?;
    Some((Holder { group, store, consumer }, number))
}

/// With a `holder`, each has a receipt.
pub fn deliveries(parcel: Parcel, holder: Option<Holder>) -> impl Iterator<Item = Delivery> {
    let Parcel { number, first_id, earlier_deliveries, priority, packed, .. } = parcel;
    packing::unpack(packed).zip(0..).map(move |(message, place)| Delivery {
        number: number + place,
        id: first_id + place,
        earlier_deliveries,
        message: Some(shown(message, priority)),
        receipt: holder.map(|holder| format!("{holder}-{:x}", number + place)).unwrap_or_default(),
    })
}

/// A number that is given twice counts once.
pub fn ranges(mut numbers: Vec<u64>) -> Result<Vec<Range>, Status> {
    if numbers.len() > PREFETCH_MAX as usize || numbers.contains(&u64::MAX) {
        return Err(Status::invalid_argument(format!(
            "give at most {PREFETCH_MAX} numbers, each as it was shown"
        )));
    }
    numbers.sort_unstable();
    numbers.dedup();
    let runs = numbers.chunk_by(|number, next| number + 1 == *next);
    Ok(runs.map(|run| Range { start: run[0], end: run[0] + run.len() as u64 }).collect())
}

/// A `Settle` that lacks only its consumer and its numbers.
pub fn verdict(verdict: i32, mut reason: String, delay_ms: Option<u64>) -> Result<Settle, Status> {
    Verdict::try_from(verdict).map_err(|_| Status::invalid_argument("the verdict is unknown"))?;
    delay_ms.map(check_delay).transpose()?;
    reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
    Ok(Settle { verdict, reason, delay_ms, ..Settle::default() })
}
