//! The deterministic simulator.

pub mod history;
