//! How a node's data is laid out, over any ordered key-value [`Engine`].

pub mod checkpoint;
pub mod contract;
mod engine;
pub mod keys;
mod memory;
mod store;

pub use engine::{Engine, Error, Family, Key, Op, Row, Scan};
pub use memory::MemoryEngine;
pub use store::Store;

/// Of everything on disk: keys, entries, rows and checkpoints.
pub const FORMAT_VERSION: u32 = 1;
