//! Follows each message through a queue's committed log, and has each step judged by each rule.
//!
//! The queue's own code only says where each message is. What should have happened is worked out here, from the
//! commands and the log's clock.

mod accounts;
mod ack_timeout;
mod closing;
mod deaths;
mod delays;
mod duplicates;
mod exclusion;
mod expiry;
mod limits;
mod notes;
mod overflow;
mod prefetch;
mod priorities;
mod single_active;
mod spy;
mod turns;

use std::cmp::Reverse;

use quayside_core::group::Group;
use quayside_core::packing::Message;
use quayside_core::queue::Standing;
use quayside_core::{Context, GroupId, StoreId};
use quayside_protocol::internal::{self, QueueStatus, Reason, Refusal, Settle, Subscribe, command::Kind};
use quayside_protocol::v1::{QueueSpec, Verdict};

use self::spy::Spy;
use crate::Checked;
use crate::cluster::Cluster;
use crate::history::Violation;
use crate::paths::Paths;

/// A consumer's node, and its id there.
type Holder = (StoreId, u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Acknowledged,
    Purged,
    Discarded,
    /// It died, and the settings say not to keep it.
    Dropped,
    Forwarded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Closure {
    Asked,
    NodesWereDown,
    LastConsumerLeft,
    Unused,
}

/// A message that the queue took in.
#[derive(Clone, Default)]
pub struct Taken {
    pub message: Message,
    pub priority: u32,
    pub end: Option<End>,
    /// Each state that it has been in, as browsing names it.
    pub states: Vec<&'static str>,
    /// The index of the entry that published it.
    pub entry: u64,
    /// It overflowed, and was taken in only as a dead letter.
    pub refused: bool,
    /// What may have caused its last death.
    pub causes: Vec<internal::Cause>,
    published_ms: u64,
    ttl_ms: Option<u64>,
    /// Against `max_ready_bytes`. `None` if it is older than that limit, and so counts by an estimate.
    weight: Option<u64>,
    /// Deliveries that have ended.
    returns: u32,
    replayed: bool,
    /// Since its last replay: the failures that were surely its own, and those that may have been.
    failures: (u32, u32),
}

/// What a queue's log comes to.
#[derive(Clone, Default)]
pub struct Trail {
    /// By id.
    pub taken: Vec<Taken>,
    pub standings: Vec<(u64, Standing)>,
    pub settings_revision: u64,
    pub closure: Option<Closure>,
    /// The index of the last entry that found it open.
    pub closed_at: u64,
    pub paths: Paths,
    spec: QueueSpec,
    /// In the order of subscribing.
    consumers: Vec<(Holder, Subscribe)>,
    /// Detached consumers whose messages go back as a consumer's would.
    bound_leases: Vec<Holder>,
    used_ms: u64,
}

enum Cause {
    Command(StoreId, Kind, Result<u64, Refusal>),
    SessionEnded(StoreId),
    EntryEnded,
    /// The first half of a publish that would overflow.
    RoomSought,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blame {
    Own,
    /// It timed out alone, perhaps after others that were held with it.
    Perhaps,
    None,
}

#[derive(Debug)]
struct Move {
    id: u64,
    from: Option<Standing>,
    to: Option<Standing>,
    /// Like `from`, but `Held` for a dead letter that a forwarder had.
    was: Option<Standing>,
    blame: Blame,
    /// It fails, is dropped, or becomes a dead letter.
    dies: bool,
}

struct Step {
    cause: Cause,
    clock_ms: u64,
    moves: Vec<Move>,
    status: QueueStatus,
    /// Held by consumers and forwarders.
    unacked: u64,
    offer: Offer,
    was_closed: bool,
}

/// Of a publish.
#[derive(Default)]
struct Offer {
    /// With its earlier pieces.
    bytes: u64,
    /// `None` if that was not asked, or goes by an estimate.
    overflows: Option<bool>,
}

/// Is shown each step, and the trail as it is after that step.
trait Rule {
    fn check(&mut self, step: &Step, trail: &Trail) -> Checked;
}

fn rules() -> Vec<Box<dyn Rule>> {
    vec![
        Box::new(accounts::Accounts::default()),
        Box::new(ack_timeout::AckTimeout::default()),
        Box::new(delays::Delays::default()),
        Box::new(duplicates::Duplicates::default()),
        Box::new(expiry::Expiry),
        Box::new(closing::Closing),
        Box::new(deaths::Deaths),
        Box::new(exclusion::Exclusion),
        Box::new(overflow::Overflow),
        Box::new(limits::Limits),
        Box::new(prefetch::Prefetch),
        Box::new(priorities::Priorities),
        Box::new(single_active::SingleActive),
        Box::new(turns::Turns::default()),
    ]
}

impl Step {
    /// Whether timers fire in it, and messages are handed out.
    fn passes_time(&self) -> bool {
        matches!(self.cause, Cause::EntryEnded | Cause::RoomSought | Cause::Command(_, Kind::Touch(_), Ok(_)))
            || matches!(&self.cause, Cause::Command(_, Kind::Stop(_), result) if !result.as_ref().is_err_and(|it| it.reason() == Reason::NotFound))
    }

    fn handed_out(&self) -> impl Iterator<Item = (u64, Holder)> {
        self.moves.iter().filter_map(|it| Some((it.id, holder(it.to)?)))
    }

    /// The command, if it names the delivery that this move ends.
    fn settle_of(&self, it: &Move) -> Option<&Settle> {
        let (Cause::Command(from, Kind::Settle(settle), _), Some(Standing::Held(holder, number))) =
            (&self.cause, it.was)
        else {
            return None;
        };
        let named = holder == (if settle.holder == 0 { *from } else { settle.holder }, settle.consumer)
            && settle.numbers.iter().any(|numbers| (numbers.start..numbers.end).contains(&number));
        named.then_some(settle)
    }

    fn verdict_on(&self, it: &Move) -> Option<Verdict> {
        self.settle_of(it).map(Settle::verdict)
    }
}

impl Taken {
    /// `None` unless it has passed this TTL.
    fn overdue_ms(&self, ttl_ms: Option<u64>, clock_ms: u64) -> Option<u64> {
        clock_ms.checked_sub(self.published_ms + ttl_ms.filter(|_| !self.replayed)?)
    }
}

/// Gets and forwarders are not.
fn is_real(consumer: &Subscribe) -> bool {
    !consumer.is_get && !consumer.forwards
}

impl Trail {
    fn consumer(&self, holder: Holder) -> Option<&Subscribe> {
        self.consumers.iter().find(|(its, _)| *its == holder).map(|(_, subscribe)| subscribe)
    }

    fn with(&self, wanted: Standing) -> impl Iterator<Item = u64> {
        self.standings.iter().filter(move |(_, standing)| *standing == wanted).map(|&(id, _)| id)
    }

    fn real_consumers(&self) -> impl Iterator<Item = &(Holder, Subscribe)> {
        self.consumers.iter().filter(|(_, it)| is_real(it))
    }

    /// A get comes first only while there is no other.
    fn first_consumer(&self) -> Option<Holder> {
        self.consumers.iter().filter(|(_, it)| !it.forwards).min_by_key(|(_, it)| it.is_get).map(|it| it.0)
    }

    /// What a finished get holds belongs to none of these, so nothing but a verdict or a timeout may take it away.
    fn holders(&self) -> impl Iterator<Item = Holder> {
        self.consumers.iter().map(|it| it.0).chain(self.bound_leases.iter().copied())
    }

    fn is_ended_by(&self, its: Holder, step: &Step) -> bool {
        let ends = match &step.cause {
            Cause::SessionEnded(store) => its.0 == *store,
            Cause::Command(from, Kind::Cancel(id) | Kind::Finish(id), Ok(_)) => its == (*from, *id),
            Cause::Command(_, Kind::Subscribe(newer), Ok(_)) => {
                self.consumer(its).is_some_and(|it| it.sink_version < newer.sink_version)
            }
            _ => false,
        };
        ends && self.holders().any(|holder| holder == its)
    }

    fn held_by(&self, its: Holder) -> impl Iterator<Item = u64> {
        self.standings.iter().filter(move |it| holder(Some(it.1)) == Some(its)).map(|it| it.0)
    }

    fn ready(&self) -> impl Iterator<Item = &Taken> {
        self.with(Standing::Ready).map(|id| &self.taken[id as usize])
    }

    pub fn failed(&self) -> Vec<u64> {
        self.with(Standing::Failed).collect()
    }

    /// The lowest goes out first.
    fn rank(&self, id: u64) -> (Reverse<u32>, u64) {
        (Reverse(self.taken[id as usize].priority), id)
    }

    fn queue_ttl_ms(&self) -> Option<u64> {
        Some(self.spec.message_ttl_ms).filter(|&ttl_ms| ttl_ms > 0)
    }

    /// Whether these are too many to be ready. `None` if that goes by an estimate.
    fn overflows<'a>(&self, messages: impl Iterator<Item = &'a Taken>) -> Option<bool> {
        let (count, bytes) = messages.fold((0, Some(0)), |(count, bytes), taken| {
            (count + 1, bytes.zip(taken.weight).map(|(bytes, weight)| bytes + weight))
        });
        if self.spec.max_ready.is_some_and(|max| count > max) {
            return Some(true);
        }
        self.spec.max_ready_bytes.map_or(Some(false), |max| Some(bytes? > max))
    }
}

fn holder(standing: Option<Standing>) -> Option<Holder> {
    match standing? {
        Standing::Held(holder, _) => Some(holder),
        _ => None,
    }
}

/// How late a timer may be, as the queue rounds times up so that neighbours can share a record.
fn slack_ms(wait_ms: u64) -> u64 {
    wait_ms / 16 + 2
}

pub fn follow(group: GroupId, cluster: &Cluster) -> Result<Trail, Violation> {
    let watch = &cluster.watch;
    let Some(first) = watch.replay.first(group) else { return Ok(Trail::default()) };
    let mut replayer = Group::<Spy>::new(first.clone(), &cluster.limits).expect("a checkpoint can be read");
    let mut cx = Context::new(0, 0, cluster.limits, 0);
    for ((_, entry), index) in watch.canons[&group].entries.iter().zip(super::agreement::FIRST_INDEX..) {
        replayer.replay(entry.clone(), &mut cx).expect("a stored entry can be read");
        if let Some(Violation { checker, detail }) = replayer.service().violation.clone() {
            return Err(Violation { checker, detail: format!("entry {index} of group {group}: {detail}") });
        }
    }
    Ok(replayer.service().trail.clone())
}
