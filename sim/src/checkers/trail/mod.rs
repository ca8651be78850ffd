//! Follows each message through a queue's committed log, and has each step judged by each rule.
//!
//! The queue's own code only says where each message is. What should have happened is worked out here, from the
//! commands and the log's clock.

mod accounts;
mod ack_timeout;
mod delays;
mod duplicates;
mod expiry;
mod failures;
mod limits;
mod prefetch;
mod priorities;
mod single_active;
mod spy;

use quayside_core::group::Group;
use quayside_core::packing::Message;
use quayside_core::queue::Standing;
use quayside_core::{Context, GroupId, StoreId};
use quayside_protocol::internal::{QueueStatus, Refusal, Settle, Subscribe, command::Kind};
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
}

/// A message that the queue took in.
#[derive(Clone, Default)]
pub struct Taken {
    pub message: Message,
    pub priority: u32,
    pub end: Option<End>,
    /// Each state that it has been in, as browsing names it.
    pub states: Vec<&'static str>,
    published_ms: u64,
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
    /// Whether an operator closed it, if it has closed by a command.
    pub closed_as_asked: Option<bool>,
    pub lost_all_consumers: bool,
    outlived_its_nodes: bool,
    pub paths: Paths,
    spec: QueueSpec,
    /// In the order of subscribing.
    consumers: Vec<(Holder, Subscribe)>,
}

enum Cause {
    Command(StoreId, Kind, Result<u64, Refusal>),
    SessionEnded(StoreId),
    EntryEnded,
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
    blame: Blame,
}

struct Step {
    cause: Cause,
    clock_ms: u64,
    moves: Vec<Move>,
    status: QueueStatus,
    /// Of a publish, with its earlier pieces.
    offered_bytes: u64,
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
        Box::new(failures::Failures),
        Box::new(limits::Limits),
        Box::new(prefetch::Prefetch::default()),
        Box::new(priorities::Priorities),
        Box::new(single_active::SingleActive),
    ]
}

impl Step {
    /// Whether timers fire in it, and messages are handed out.
    fn passes_time(&self) -> bool {
        matches!(self.cause, Cause::EntryEnded | Cause::Command(_, Kind::Stop(_), _))
    }

    fn handed_out(&self) -> impl Iterator<Item = (u64, Holder)> {
        self.moves.iter().filter_map(|it| Some((it.id, holder(it.to)?)))
    }

    /// The command, if it names the delivery that this move ends.
    fn settle_of(&self, it: &Move) -> Option<&Settle> {
        let (Cause::Command(from, Kind::Settle(settle), _), Some(Standing::Held(holder, number))) =
            (&self.cause, it.from)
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

impl Trail {
    fn consumer(&self, holder: Holder) -> Option<&Subscribe> {
        self.consumers.iter().find(|(its, _)| *its == holder).map(|(_, subscribe)| subscribe)
    }

    fn with(&self, wanted: Standing) -> impl Iterator<Item = u64> {
        self.standings.iter().filter(move |(_, standing)| *standing == wanted).map(|&(id, _)| id)
    }

    fn held_by(&self, its: Holder) -> usize {
        self.standings.iter().filter(|it| holder(Some(it.1)) == Some(its)).count()
    }

    pub fn failed(&self) -> Vec<u64> {
        self.with(Standing::Failed).collect()
    }

    /// `None` if the message cannot expire.
    fn expiry_ms(&self, id: u64) -> Option<u64> {
        let (taken, ttl_ms) = (&self.taken[id as usize], self.spec.message_ttl_ms);
        (ttl_ms > 0 && !taken.replayed).then_some(taken.published_ms + ttl_ms)
    }
}

fn holder(standing: Option<Standing>) -> Option<Holder> {
    match standing? {
        Standing::Held(holder, _) => Some(holder),
        _ => None,
    }
}

fn moves(before: &[(u64, Standing)], after: &[(u64, Standing)]) -> Vec<Move> {
    let mut moves = Vec::new();
    let (mut before, mut after) = (before.iter().peekable(), after.iter().peekable());
    while let Some(id) = before.peek().into_iter().chain(after.peek()).map(|it| it.0).min() {
        let from = before.next_if(|it| it.0 == id).map(|it| it.1);
        let to = after.next_if(|it| it.0 == id).map(|it| it.1);
        if from != to {
            moves.push(Move { id, from, to, blame: Blame::None });
        }
    }
    moves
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
