//! Merges the writes of all groups, so that one fsync serves them all.

use quayside_protocol::internal::{Query, TransferAck};
use quayside_storage::{Op, Scan};

use crate::{Address, Event, StoreId};

/// Jobs take effect in the order given: a read sees each write before it.
#[derive(Debug)]
pub enum DiskJob {
    Write { ops: Vec<Op>, sync: bool, ticket: Option<Ticket> },
    Read(Scan, Ticket),
}

/// Comes back to `address` when its job is done.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub address: Address,
    /// A group's address may pass to another replica meanwhile.
    pub(crate) replica: u64,
    pub(crate) purpose: Purpose,
}

impl Ticket {
    pub fn written(self) -> (Address, Event) {
        (self.address, Event::Disk(self, Vec::new()))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    Probe,
    Ready,
    CatchUp { index: u64 },
    TransferRead { to: u64, term: u64, transfer: u64 },
    TransferWrite { to: u64, ack: TransferAck },
    Bodies { id: u64, entry: u64, term: u64 },
    PageToDeliver { first_id: u64, term: u64 },
    PageToTrim { first_id: u64 },
    Answer(StoreId, Box<Query>),
}

/// The jobs that arrived while the last batch was being written. Commit `ops`, hand back `written`, and
/// only then start `reads`.
#[derive(Debug, Default)]
pub struct WriteBatch {
    pub ops: Vec<Op>,
    pub sync: bool,
    pub written: Vec<Ticket>,
    pub reads: Vec<(Scan, Ticket)>,
    bytes: usize,
}

impl WriteBatch {
    /// Past this, merging saves next to nothing and costs memory and latency.
    const BYTES_MAX: usize = 8 << 20;

    /// Takes jobs until there are no more, or the batch is full.
    pub fn gather(jobs: impl IntoIterator<Item = DiskJob>) -> WriteBatch {
        let mut batch = WriteBatch::default();
        for job in jobs {
            batch.add(job);
            if batch.bytes >= WriteBatch::BYTES_MAX {
                break;
            }
        }
        batch
    }

    fn add(&mut self, job: DiskJob) {
        match job {
            DiskJob::Write { mut ops, sync, ticket } => {
                let sizes = ops.iter().map(|op| if let Op::Put(_, _, value) = op { value.len() } else { 0 });
                self.bytes += sizes.sum::<usize>();
                if self.ops.is_empty() {
                    self.ops = ops;
                } else {
                    self.ops.append(&mut ops);
                }
                self.sync |= sync;
                self.written.extend(ticket);
            }
            DiskJob::Read(scan, ticket) => self.reads.push((scan, ticket)),
        }
    }
}
