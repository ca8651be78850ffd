//! A message that was confirmed or delivered leaves its queue only because a consumer asked for that.

use std::collections::BTreeSet;

use super::{Fate, QueueHistory, Removal, Violation, require};

const NAME: &str = "nothing confirmed is lost";

pub fn check(history: &QueueHistory) -> Result<(), Violation> {
    let asked = history.deliveries.iter().filter(|delivery| delivery.removal != Removal::NotAsked);
    let removed: BTreeSet<_> = asked.map(|delivery| delivery.message).collect();
    let confirmed =
        history.published.iter().filter(|(_, fate)| **fate == Fate::Confirmed).map(|(key, _)| key);
    for message in confirmed.chain(history.deliveries.iter().map(|delivery| &delivery.message)) {
        require!(NAME, removed.contains(message), "{message} is gone, though no consumer acknowledged it");
    }
    Ok(())
}
