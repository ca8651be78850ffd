//! Every decision that a node takes, with no I/O.
//!
//! A node is a set of [`Machine`]s. Each is handed [`Event`]s and a [`Context`] with the time and a seeded
//! RNG, and leaves [`Effect`]s in that context. The `quayside` binary carries them out with threads, sockets
//! and RocksDB; the simulator carries them out with a heap of events. [`boot::recover`] is where both start.

pub mod boot;
pub mod catalog;
pub mod connector;
pub mod disk;
mod encoded;
pub mod envelope;
pub mod forwarder;
mod founding;
pub mod group;
pub mod instance;
mod journal;
pub mod ledger;
mod limits;
pub mod liveness;
mod machine;
pub mod packing;
pub mod parser;
pub mod peers;
pub mod placement;
pub mod queue;
pub mod replica;
pub mod restore;
pub mod router;
pub mod source;
pub mod statistics;
pub mod supervisor;
pub mod usage;
pub mod webhook;

pub use limits::Limits;
pub use machine::*;
