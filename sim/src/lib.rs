//! Runs the production cores over a simulated network, disk, clock, source and sink, and checks the guarantees.
//!
//! A [`Scenario`] says what to run: it is read from a file, or drawn from a seed. [`run`] plays it, and the same
//! scenario always gives the same [`Outcome`].

mod checkers;
mod cluster;
pub mod history;
mod nemesis;
pub mod paths;
pub mod report;
mod run;
pub mod scenario;
pub mod sweep;
mod timeline;
mod tolerance;
mod workload;

pub use run::{Outcome, run};
pub use scenario::Scenario;

/// Simulated time is counted in microseconds.
const MS: u64 = 1000;
const SECOND: u64 = 1000 * MS;

type Rng = rand::rngs::Xoshiro256PlusPlus;
type Checked = Result<(), history::Violation>;

fn micros(duration: std::time::Duration) -> u64 {
    duration.as_micros() as u64
}
