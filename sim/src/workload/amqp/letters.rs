//! A dead letter leaves its queue only for its target, where it arrives at least once and with a true record of its
//! deaths. It stays behind, in the failed list, only if it would go round in a cycle.

use std::collections::BTreeSet;

use quayside_core::queue::rules::cause_name;

use super::ledger::{Copy, Death, PHANTOM};
use super::{Logged, topology};
use crate::Checked;
use crate::checkers::trail::End;
use crate::history::require;
use crate::paths::{Path, Paths};

const NAME: &str = "dead letters arrive";

/// What it should become in its target, for each cause that it may have died of.
fn successors(Logged { copy, taken }: &Logged) -> impl Iterator<Item = Copy> {
    taken.causes.iter().filter_map(|&cause| {
        let (queue, reason) = (copy.queue.clone(), cause_name(cause).to_owned());
        let (earlier, mut deaths): (Vec<_>, _) =
            copy.deaths.iter().cloned().partition(|it| it.queue == queue && it.reason == reason);
        deaths.insert(0, Death { queue, reason, count: earlier.first().map_or(0, |it| it.count) + 1 });
        Some(Copy { queue: topology::dead_end(&copy.queue)?.1.into(), key: copy.key, deaths })
    })
}

/// It has left this queue before, and nobody has rejected it since.
fn is_in_cycle(letter: &Copy) -> bool {
    letter.deaths.iter().take_while(|it| it.reason != "rejected").any(|it| it.queue == letter.queue)
}

pub fn check(logged: &[Logged], paths: &mut Paths) -> Checked {
    let mut arrived = BTreeSet::new();
    let sent: BTreeSet<_> = logged.iter().flat_map(successors).filter(|it| !is_in_cycle(it)).collect();
    for Logged { copy, .. } in logged.iter().filter(|it| !it.copy.deaths.is_empty()) {
        require!(PHANTOM, sent.contains(copy), "no death leads to {copy:?}");
        paths.reach_if(Path::LetterRepeated, !arrived.insert(copy));
        paths.reach_if(Path::LetterRetried, copy.deaths[0].count > 1);
    }
    for it in logged.iter().filter(|it| successors(it).next().is_some()) {
        let (copy, is_forwarded) = (&it.copy, it.taken.end == Some(End::Forwarded));
        let has_arrived = successors(it).any(|letter| arrived.contains(&letter));
        require!(NAME, !is_forwarded || has_arrived, "{copy:?} died and left, and its target never got it");
        let is_stuck = successors(it).any(|letter| is_in_cycle(&letter));
        require!(
            NAME,
            is_forwarded || is_stuck,
            "{copy:?} died and was not forwarded, though it has a target"
        );
    }
    Ok(())
}
