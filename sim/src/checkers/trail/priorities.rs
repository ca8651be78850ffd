//! No message is handed out while one of higher priority, or an older one of the same, stays ready.

use quayside_core::queue::Standing;

use super::{Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

pub struct Priorities;

impl Rule for Priorities {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        let Some(last) = step.handed_out().map(|(id, _)| trail.rank(id)).max() else { return Ok(()) };
        let passed = trail.with(Standing::Ready).find(|&id| trail.rank(id) < last);
        require!("order by priority", passed.is_none(), "message {} went before {passed:?}", last.1);
        Ok(())
    }
}
