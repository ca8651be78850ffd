//! One member of a Raft group: raft-rs, with its log on disk.
//!
//! The replica knows nothing of what entries mean. Its [`crate::group::Group`] proposes them, applies the
//! committed ones, and supplies the state for checkpoints and transfers.
//!
//! | File | Job |
//! |---|---|
//! | `ready` | writes what Raft asks for, and holds back messages until it is durable |
//! | `pace` | ticks, sleeps and wakes |
//! | `roster` | changes members, one at a time |
//! | `handover` | gives the leadership to the preferred node, or away from one that is stopping |
//! | `trimmer` | deletes dead entries |
//! | `sending`, `receiving` | transfers to a replica that is behind the trim point, and to backups |

mod handover;
mod log;
mod pace;
mod ready;
mod receiving;
mod roster;
mod sending;
mod stored;
mod trimmer;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use protobuf::Message as _;
use quayside_protocol::internal::{Intent, RaftMessage, to_group};
use quayside_storage::keys::GroupKeys;
use quayside_storage::{Family, Op, Row};
use raft::eraftpb::{ConfChange, Entry, EntryType, MessageType};
use raft::{Config, INVALID_ID, ProgressState, RaftState, RawNode, StateRole};

use self::log::Log;
pub(crate) use self::ready::Progress;
use self::roster::Move;
pub use self::roster::Roster;
use self::stored::Checkpoint;
pub use self::stored::{Image, Stored};
pub use self::trimmer::Pins;
use self::trimmer::Trimmer;
pub(crate) use self::wire::decode_entry;
use crate::disk::{Purpose, Ticket};
use crate::peers::Peers;
use crate::{Address, CATALOG, Context, Limits, StoreId};

pub struct Replica {
    node: RawNode<Log>,
    keys: GroupKeys,
    roster: Roster,
    trimmer: Trimmer,
    peers: Arc<Peers>,
    /// Where to answer replicas that this one's roster does not have yet.
    strangers: BTreeMap<u64, StoreId>,
    applied: u64,
    /// All members hold the log up to here.
    replicated: u64,
    bytes_since_checkpoint: u64,
    /// Indexes being read for replicas that lag.
    fetching: BTreeSet<u64>,
    writes: ready::Writes,
    pace: pace::Pace,
    /// Ticks until this leader may try to hand over.
    handover_ticks: usize,
    sending: sending::Sending,
    receiving: receiving::Receiving,
}

impl Replica {
    pub(crate) fn new(stored: Stored, limits: &Limits) -> Replica {
        let Stored { group, checkpoint, hard, entries } = stored;
        let Checkpoint { replica, generation, trimmer, terms, image } = checkpoint;
        let writes = ready::Writes::new(&hard, &entries);
        let mut log = Log::new(trimmer.point, terms, image.index);
        log.initial = RaftState::new(hard, image.roster.conf_state());
        entries.into_iter().for_each(|entry| log.append(entry));
        let config = Config {
            id: replica,
            election_tick: limits.election_ticks,
            heartbeat_tick: 1,
            applied: image.index,
            max_size_per_msg: limits.entry_bytes as u64,
            max_committed_size_per_ready: limits.read_bytes as u64,
            max_inflight_msgs: 16,
            check_quorum: true,
            pre_vote: true,
            // Only a queue's leader acts on a commit, so followers can learn of it with the next entry.
            skip_bcast_commit: group != CATALOG,
            ..Config::default()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        Replica {
            node: RawNode::new(&config, log, &logger).expect("the limits suit Raft"),
            keys: GroupKeys { group, generation },
            roster: image.roster,
            trimmer,
            peers: Arc::default(),
            strangers: BTreeMap::new(),
            applied: image.index,
            replicated: 0,
            bytes_since_checkpoint: 0,
            fetching: BTreeSet::new(),
            writes,
            pace: pace::Pace::default(),
            handover_ticks: 0,
            sending: sending::Sending::default(),
            receiving: receiving::Receiving::default(),
        }
    }

    pub fn id(&self) -> u64 {
        self.node.raft.id
    }

    pub fn keys(&self) -> GroupKeys {
        self.keys
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    /// The replica that this one voted for in its term, or 0.
    pub fn vote(&self) -> u64 {
        self.node.raft.vote
    }

    pub fn last_index(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    pub fn applied_term(&self) -> u64 {
        self.node.store().term_at(self.applied)
    }

    pub fn applied(&self) -> u64 {
        self.applied
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn cache_bytes(&self) -> usize {
        self.node.store().cache_bytes()
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    /// Leads, and has applied all that earlier leaders committed.
    pub fn is_serving(&self) -> bool {
        self.is_leader() && self.applied_term() == self.term()
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.peers
    }

    pub(crate) fn cached(&self, index: u64) -> Option<&Bytes> {
        self.node.store().cached(index)
    }

    pub(crate) fn ticket(&self, purpose: Purpose) -> Ticket {
        Ticket { address: Address::Group(self.keys.group), replica: self.id(), purpose }
    }

    fn send(&self, to: u64, body: to_group::Body, cx: &mut Context) {
        if let Some(store) = self.roster.store_of(to).or_else(|| self.strangers.get(&to).copied()) {
            cx.send_to_group(store, self.keys.group, body);
        }
    }

    fn is_up(&self, replica: u64) -> bool {
        self.roster.store_of(replica).is_some_and(|store| self.peers.is_up(store))
    }

    /// Takes what one replica sends another. Gives back anything else.
    pub(crate) fn receive(
        &mut self,
        from: StoreId,
        body: to_group::Body,
        cx: &mut Context,
    ) -> Option<to_group::Body> {
        match body {
            to_group::Body::Raft(message) => self.step(from, message),
            to_group::Body::Founded(_) => self.hasten_first_election(),
            to_group::Body::Sleep(sleep) => self.receive_sleep(&sleep),
            to_group::Body::TransferChunk(chunk) => self.receive_chunk(chunk, cx),
            to_group::Body::TransferAck(ack) => self.receive_transfer_ack(&ack, cx),
            other => return Some(other),
        }
        None
    }

    fn step(&mut self, from: StoreId, message: RaftMessage) {
        let replicated = message.replicated;
        let Some(message) = wire::message_in(message).filter(|message| message.to == self.id()) else {
            return;
        };
        match message.msg_type {
            MessageType::MsgAppendResponse | MessageType::MsgHeartbeatResponse
                if message.term <= self.term() => {}
            // Raft would look for changes of members in entries that a transfer has just replaced.
            MessageType::MsgTimeoutNow if !self.is_durable() => return,
            _ => self.wake(),
        }
        if self.roster.store_of(message.from).is_none() {
            self.strangers.insert(message.from, from);
        }
        self.replicated = self.replicated.max(replicated);
        // Raft refuses only messages that are safe to lose.
        let _ = self.node.step(message);
    }

    /// Takes the result of one of its own disk jobs. Gives back any other.
    pub(crate) fn disk_done(
        &mut self,
        purpose: Purpose,
        rows: Vec<Row>,
        cx: &mut Context,
    ) -> Option<(Purpose, Vec<Row>)> {
        match purpose {
            Purpose::Ready => self.written(cx),
            Purpose::CatchUp { index } => self.catch_up(index, rows, cx),
            Purpose::TransferRead { to, term, transfer } => self.send_rows(to, (term, transfer), rows, cx),
            Purpose::TransferWrite { to, ack } => self.send(to, to_group::Body::TransferAck(ack), cx),
            other => return Some((other, rows)),
        }
        None
    }

    /// False while the leader hands over, when Raft would drop a proposal.
    pub(crate) fn takes_proposals(&self) -> bool {
        self.is_leader() && self.node.raft.lead_transferee.is_none()
    }

    pub(crate) fn has_uncommitted(&self) -> bool {
        self.node.raft.raft_log.committed < self.last_index()
    }

    pub(crate) fn propose(&mut self, data: Vec<u8>) {
        self.wake();
        self.node.propose(Vec::new(), data).expect("a leader that is not handing over takes proposals");
    }

    /// Counts a committed entry as applied. Returns whether it is a proposal, which the caller must apply.
    pub(crate) fn apply(&mut self, entry: &Entry) -> bool {
        self.applied = entry.index;
        self.bytes_since_checkpoint += log::weight(entry) as u64;
        if entry.entry_type != EntryType::EntryConfChange {
            return !entry.data.is_empty();
        }
        let change = ConfChange::parse_from_bytes(&entry.data).expect("a leader encoded it");
        self.node.apply_conf_change(&change).expect("a change leaves at least its proposer a voter");
        self.roster.apply(&change, entry.index);
        self.strangers.retain(|replica, _| self.roster.store_of(*replica).is_none());
        self.wake();
        if self.is_leader() && !self.roster.voters.contains_key(&self.id()) {
            self.step_down();
        }
        false
    }

    fn step_down(&mut self) {
        let term = self.term();
        self.node.raft.become_follower(term, INVALID_ID);
    }

    pub(crate) fn intend(&mut self, intent: &Intent) {
        self.roster.intend(intent);
    }

    /// Takes the next step towards the intended members, if one is safe now.
    pub(crate) fn reconcile(&mut self) {
        let raft = &self.node.raft;
        if self.roster.is_settled()
            || !self.is_serving()
            || !self.takes_proposals()
            || raft.has_pending_conf()
        {
            return;
        }
        match self.roster.next_move(self.id(), |replica| self.is_fit(replica)) {
            Some(Move::Change(change)) => {
                self.node.propose_conf_change(Vec::new(), change).expect("this leader takes proposals");
            }
            Some(Move::HandOver(to)) => self.node.transfer_leader(to),
            None => return,
        }
        self.wake();
    }

    /// Under load no follower is ever level, so it is enough to lack only what is on its way.
    fn is_fit(&self, replica: u64) -> bool {
        let level = self.node.raft.prs().get(replica).is_some_and(|progress| match progress.state {
            ProgressState::Replicate => progress.next_idx > self.applied,
            // After a transfer, Raft probes until there is a new entry.
            _ => progress.matched >= self.applied,
        });
        replica == self.id() || (level && self.is_up(replica))
    }

    /// Whether a majority durably knows of the intended members, so that the group needs no former one.
    pub(crate) fn has_settled(&self) -> bool {
        let knows = |voter| match self.node.raft.prs().get(voter) {
            _ if voter == self.id() => self.writes.knows_members(),
            progress => progress.is_some_and(|progress| progress.committed_index >= self.roster.changed_at),
        };
        self.roster.is_settled() && self.roster.is_quorum(knows)
    }

    pub(crate) fn image(&self, state: Bytes) -> Image {
        Image { index: self.applied, term: self.applied_term(), roster: self.roster.clone(), state }
    }

    pub(crate) fn bytes_since_checkpoint(&self) -> u64 {
        self.bytes_since_checkpoint
    }

    /// A transfer reads entries and rows as of its start.
    pub(crate) fn may_trim(&self) -> bool {
        self.sending.is_idle()
    }

    /// Whether a member that lagged at the last checkpoint has caught up since.
    pub(crate) fn can_trim_more(&self) -> bool {
        self.trimmer.has_mark_up_to(self.replicated)
    }

    /// Returns the write that stores the state and, given `pins`, deletes the entries that are dead in it.
    pub(crate) fn checkpoint(&mut self, state: Bytes, pins: Option<&Pins>, limits: &Limits) -> Vec<Op> {
        self.trimmer.mark(self.applied, std::mem::take(&mut self.bytes_since_checkpoint));
        let dead = pins.map(|pins| self.trimmer.trim(self.replicated, pins, limits.retain_bytes));
        self.node.mut_store().trim(self.trimmer.point);
        let checkpoint = Checkpoint {
            replica: self.id(),
            generation: self.keys.generation,
            trimmer: self.trimmer.clone(),
            terms: self.node.store().terms_through(self.applied),
            image: self.image(state),
        };
        let deletions =
            dead.into_iter().flatten().map(|dead| Op::DeleteRange(Family::Log, self.keys.entries(dead)));
        deletions.chain([checkpoint.put(self.keys.group)]).collect()
    }

    /// Frees the cached entries that neither a follower nor, from `wanted` on, a consumer is waiting for.
    pub(crate) fn evict(&mut self, wanted: u64, limits: &Limits) {
        let busy = self.is_leader() && !self.is_asleep();
        let unwanted = if busy { self.replicated.min(wanted.saturating_sub(1)) } else { u64::MAX };
        // Raft still reads the entries after its own applied index.
        let applied = self.node.raft.raft_log.applied;
        self.node.mut_store().evict(applied, unwanted, limits.cache_bytes);
    }

    pub(crate) fn retire(&self) -> Vec<Op> {
        stored::retire(self.keys, self.id())
    }
}
