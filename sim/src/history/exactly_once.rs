//! Each record of the source is in the table, filtered out, in the failed list or discarded, exactly once.

use std::collections::BTreeMap;

use super::{StreamHistory, Violation, require};

const NAME: &str = "each record exactly once";

pub fn check(history: &StreamHistory) -> Result<(), Violation> {
    let places = [
        ("in the table", &history.table),
        ("filtered", &history.filtered),
        ("failed", &history.failed),
        ("discarded", &history.discarded),
    ];
    let mut found = BTreeMap::new();
    for (place, records) in places {
        for record in records {
            let known = history.source.contains(record) || history.withdrawn.contains(record);
            require!(NAME, known, "record {record} is {place}, but was never in the source");
            let other = found.insert(record, place);
            require!(NAME, other.is_none(), "record {record} is {place}, and also {}", other.unwrap_or(""));
        }
    }
    for record in &history.source {
        require!(NAME, found.contains_key(record), "record {record} is neither in the table nor failed");
    }
    Ok(())
}
