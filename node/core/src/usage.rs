//! Sums of inbound messages.

use std::ops::Range;

use quayside_protocol::internal::Usage;
use quayside_protocol::v1::Tier;

pub const DAY_MS: u64 = 86_400_000;

pub fn add(sum: &mut Usage, more: &Usage) {
    for (&day, &count) in &more.days {
        *sum.days.entry(day).or_default() += count;
    }
}

pub fn total(usage: &Usage, days: Range<u32>) -> u64 {
    usage.days.range(days).map(|(_, count)| count).sum()
}

pub fn is_reached(tier: &Tier, total: u64) -> bool {
    total >= tier.monthly_limit
}
