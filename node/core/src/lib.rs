//! Every decision that a node takes, with no I/O.

pub mod ledger;
pub mod source;
