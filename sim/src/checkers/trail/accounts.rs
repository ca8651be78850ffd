//! A message moves only for a cause, a command moves all that it names, and the queue's counts are right.

use quayside_core::queue::Standing::{Dead, Delayed, Failed, Held, Ready};
use quayside_core::queue::numbers_of;
use quayside_protocol::internal::{Reason, Resolve, command::Kind};
use quayside_protocol::v1::Verdict;

use super::{Cause, Closure, Move, Rule, Step, Trail};
use crate::Checked;
use crate::history::require;

const NAME: &str = "each message is accounted for";

#[derive(Default)]
pub struct Accounts {
    acknowledged: u64,
    left: u64,
}

fn names(resolve: &Resolve, id: u64) -> bool {
    resolve.rows.iter().any(|row| {
        let (numbers, first_id) = (numbers_of(row), row.first.as_ref().map_or(0, |first| first.message_id));
        let number =
            id.checked_sub(first_id).map(|place| numbers.start + place).filter(|it| numbers.contains(it));
        number.is_some_and(|number| resolve.numbers.iter().any(|it| (it.start..it.end).contains(&number)))
    })
}

/// `deaths` judges where one that dies goes.
fn has_cause(it: &Move, step: &Step, trail: &Trail) -> bool {
    match (&step.cause, it.from, it.to) {
        (_, Some(Ready | Delayed | Held(..)), _) if step.passes_time() => true,
        (_, _, Some(Held(..))) => false,
        (Cause::Command(_, Kind::Publish(_), _), None, _) => {
            trail.taken.get(it.id as usize).is_some_and(|taken| taken.refused == it.dies)
        }
        (Cause::Command(_, Kind::Purge(_), _), Some(Ready), None) => true,
        (Cause::Command(_, Kind::Resolve(resolve), _), Some(Failed), to) => {
            names(resolve, it.id) && to == resolve.replay.then_some(Ready)
        }
        (Cause::Command(_, Kind::Settle(_), _), from, to) => match step.verdict_on(it) {
            Some(Verdict::Ack) => to.is_none(),
            Some(Verdict::Nack) => from != Some(Dead),
            Some(Verdict::Reject) => it.dies || (from, to) == (Some(Dead), Some(Failed)),
            None => false,
        },
        (Cause::Command(from, Kind::Detach(detach), Ok(_)), Some(Held(holder, number)), _) => {
            holder == (*from, detach.consumer) && number >= detach.keep
        }
        (_, Some(Held(holder, _)), _) => trail.is_ended_by(holder, step),
        _ => false,
    }
}

fn check_result(step: &Step, trail: &Trail) -> Checked {
    let (Cause::Command(_, kind, result), moved) = (&step.cause, step.moves.len() as u64) else {
        return Ok(());
    };
    match kind {
        Kind::Close(false) => {}
        _ if trail.closure == Some(Closure::NodesWereDown) => {
            let is_gone = result.as_ref().is_err_and(|refusal| refusal.reason() == Reason::NotFound);
            require!(
                NAME,
                is_gone && moved == 0,
                "a queue that may have lost its log's end answered {result:?}"
            );
            return Ok(());
        }
        Kind::Settle(settle) => {
            let named: u64 = settle.numbers.iter().map(|numbers| numbers.end - numbers.start).sum();
            require!(NAME, result.is_ok() == (named == moved), "{moved} of {named} were settled: {result:?}");
        }
        Kind::Purge(_) | Kind::Resolve(_) => {
            require!(NAME, *result == Ok(moved), "{moved} messages moved, but the result is {result:?}");
        }
        _ => {}
    }
    // A batch that a parser has held may have landed, and so stays.
    let is_stream = step.status.next_run > 0;
    let missed = matches!(kind, Kind::Purge(_)) && !is_stream && trail.with(Ready).next().is_some();
    require!(NAME, !missed, "a purge left ready messages");
    Ok(())
}

impl Rule for Accounts {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked {
        for it in &step.moves {
            require!(NAME, has_cause(it, step, trail), "there is no cause for {it:?}");
            self.left += u64::from(it.to.is_none());
            self.acknowledged += u64::from(step.verdict_on(it) == Some(Verdict::Ack));
        }
        check_result(step, trail)?;
        for ended in trail.holders().filter(|&its| trail.is_ended_by(its, step)) {
            require!(NAME, trail.held_by(ended).next().is_none(), "{ended:?} has ended, and holds messages");
        }
        // The counts have the rest of the publish in them.
        if matches!(step.cause, Cause::RoomSought) {
            return Ok(());
        }
        let (status, live) = (&step.status, trail.taken.len() as u64 - self.left);
        let [ready, delayed, failed] = [Ready, Delayed, Failed].map(|it| trail.with(it).count() as u64);
        let placed = trail.standings.len() as u64;
        require!(NAME, placed == live, "{live} messages should be in the queue, but {placed} are");
        let failures = failed + status.records.unwrap_or_default().failed;
        let counts = [live, ready, delayed, step.unacked, failures, self.acknowledged];
        let reported = [
            status.messages,
            status.ready,
            status.delayed,
            status.unacked,
            status.failed,
            status.acknowledged,
        ];
        let agrees = counts == reported && (live == 0) == (status.bytes == 0);
        require!("counters add up", agrees, "the queue has {counts:?}, but reports {status:?}");
        Ok(())
    }
}
