//! A client gets only what its queue took in, and gets it again only marked as redelivered. A queue acknowledges or
//! rejects a message only because a client did.

use std::collections::BTreeMap;

use quayside_protocol::internal::Cause;
use quayside_protocol::v1::Verdict;

use super::Logged;
use super::ledger::{Handled, Ledger, PHANTOM};
use crate::Checked;
use crate::checkers::trail::End;
use crate::cluster::Cluster;
use crate::history::require;

pub fn check(ledger: &Ledger, logged: &[Logged], cluster: &Cluster) -> Checked {
    // A dead letter may arrive more than once.
    let mut stored = BTreeMap::<_, Vec<_>>::new();
    logged.iter().for_each(|it| stored.entry(&it.copy).or_default().push(&it.taken));
    for (copy, Handled { deliveries, .. }) in &ledger.handled {
        if Ledger::groups_of(&copy.queue, cluster).any(|group| cluster.watch.forgetful.contains(&group)) {
            continue;
        }
        let (taken, fresh) =
            (stored.get(copy).map_or(0, Vec::len), deliveries.iter().filter(|&&again| !again).count());
        require!(PHANTOM, taken > 0, "{copy:?} was delivered, and is in no log");
        require!("a repeat is marked", fresh <= taken, "{copy:?} came {fresh} times as new");
    }
    // A listener may take messages with no acknowledgement, and never read them.
    for (copy, taken) in stored.into_iter().filter(|(copy, _)| !ledger.owners.contains_key(&copy.queue)) {
        let verdicts = ledger.handled.get(copy).map_or(&[][..], |it| &it.verdicts);
        let sent = |verdict| verdicts.iter().filter(|&&it| it == verdict).count();
        let acknowledged = taken.iter().filter(|it| it.end == Some(End::Acknowledged)).count();
        let rejected = taken.iter().filter(|it| it.causes == [Cause::Rejected]).count();
        let is_right = acknowledged <= sent(Verdict::Ack) && rejected <= sent(Verdict::Reject);
        require!(
            "nothing confirmed is lost",
            is_right,
            "{copy:?} was settled, and its clients said {verdicts:?}"
        );
    }
    Ok(())
}
