//! Nothing is delivered after its committed acknowledgement.
//!
//! "After" is by the queue's count of deliveries: an earlier delivery may still be on its way to a consumer
//! that was cut off.

use std::collections::BTreeMap;

use super::{QueueHistory, Removal, Violation, require};

const NAME: &str = "nothing after its ack";

pub fn check(history: &QueueHistory) -> Result<(), Violation> {
    let mut last = BTreeMap::new();
    for delivery in &history.deliveries {
        let earlier = last.entry(delivery.message).or_insert(0);
        *earlier = delivery.earlier_deliveries.max(*earlier);
    }
    for acked in history.deliveries.iter().filter(|delivery| delivery.removal == Removal::Committed) {
        let (message, earlier) = (acked.message, acked.earlier_deliveries);
        require!(NAME, last[&message] == earlier, "{message} came again after delivery {}", earlier + 1);
    }
    Ok(())
}
