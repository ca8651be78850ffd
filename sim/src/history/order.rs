//! Each consumer gets each publisher's messages in the order published, apart from redeliveries.

use std::collections::BTreeMap;

use super::{QueueHistory, Violation, require};

const NAME: &str = "order per publisher";

pub fn check(history: &QueueHistory) -> Result<(), Violation> {
    let mut latest = BTreeMap::new();
    for delivery in history.deliveries.iter().filter(|delivery| delivery.earlier_deliveries == 0) {
        let message = delivery.message;
        if let Some(before) = latest.insert((delivery.consumer, message.publisher), message) {
            require!(NAME, before < message, "consumer {} got {message} after {before}", delivery.consumer);
        }
    }
    Ok(())
}
