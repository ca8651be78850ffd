use quayside_core::Limits;
use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sizes {
    Production,
    /// Drawn from the seed, so that chunking, paging, trimming and transfers happen all the time.
    Tiny,
}

impl Sizes {
    pub(crate) fn limits(self, rng: &mut Rng) -> Limits {
        let usual = Limits::default();
        if self == Sizes::Production {
            return usual;
        }
        let mut size = |least: u32, most: u32| 1usize << rng.random_range(least..=most);
        Limits {
            entry_bytes: size(6, 11),
            cache_bytes: size(0, 14),
            checkpoint_bytes: size(7, 13) as u64,
            retain_bytes: size(6, 14) as u64,
            read_bytes: size(8, 13),
            move_bytes: size(12, 16),
            page_spans: size(1, 5),
            window_bytes: size(8, 14),
            credit_bytes: size(7, 14) as u64,
            backlog_batches: size(0, 3) as u64,
            buffers_outages: rng.random_ratio(3, 4),
            session_expiry_ms: if rng.random() { 2000 } else { usual.session_expiry_ms },
            forget_ms: if rng.random() { 2000 } else { usual.forget_ms },
            ..usual
        }
    }
}
