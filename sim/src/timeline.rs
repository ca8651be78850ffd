//! What happened when, for the report.

use std::ops::Range;

use hdrhistogram::Histogram;
use quayside_core::GroupId;

pub struct Timeline {
    pub leaders: Vec<Lead>,
    pub faults: Vec<Struck>,
    pub samples: Vec<Sample>,
    /// From publish to confirm, in microseconds.
    pub latency: Histogram<u64>,
    worst_latency_us: Option<u64>,
}

/// A node has begun or ceased to serve a group.
pub struct Lead {
    pub at_us: u64,
    pub node: usize,
    /// `None` for all, when the node stops.
    pub group: Option<GroupId>,
    pub serves: bool,
}

pub struct Struck {
    pub during: Range<u64>,
    pub what: String,
}

pub struct Sample {
    pub at_us: u64,
    /// Messages and batches that are ready or unacknowledged, in all queues.
    pub backlog: u64,
    /// Of the confirms since the last sample.
    pub worst_latency_us: Option<u64>,
}

impl Timeline {
    pub fn new() -> Timeline {
        let latency = Histogram::new(2).expect("two digits are allowed");
        Timeline {
            leaders: Vec::new(),
            faults: Vec::new(),
            samples: Vec::new(),
            latency,
            worst_latency_us: None,
        }
    }

    pub fn confirmed(&mut self, latency_us: u64) {
        self.latency.record(latency_us).expect("the histogram grows");
        self.worst_latency_us = self.worst_latency_us.max(Some(latency_us));
    }

    pub fn sample(&mut self, at_us: u64, backlog: u64) {
        self.samples.push(Sample { at_us, backlog, worst_latency_us: self.worst_latency_us.take() });
    }
}
