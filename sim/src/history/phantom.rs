//! Nothing is delivered that was never published, and nothing published once is delivered as two messages.

use std::collections::BTreeSet;

use super::{Fate, QueueHistory, Violation, require};

const NAME: &str = "only what was published";

pub fn check(history: &QueueHistory) -> Result<(), Violation> {
    let mut seen = BTreeSet::new();
    for delivery in &history.deliveries {
        let (message, earlier) = (delivery.message, delivery.earlier_deliveries);
        let fate = history.published.get(&message);
        require!(NAME, fate.is_some(), "{message} was delivered, but never published");
        require!(NAME, fate != Some(&Fate::Refused), "{message} was refused, and yet delivered");
        require!(NAME, seen.insert((message, earlier)), "{message} came twice as delivery {}", earlier + 1);
    }
    Ok(())
}
