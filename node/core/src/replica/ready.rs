//! Carries out what Raft asks for. A leader sends entries while it writes them; any other replica sends
//! nothing that depends on a write until that write is durable.

use std::collections::{BTreeSet, VecDeque};

use quayside_protocol::internal::to_group;
use quayside_storage::{Family, Op, Row};
use raft::eraftpb::{Entry, EntryType, HardState, Message, MessageType};

use super::{Image, Replica, stored, wire};
use crate::disk::Purpose;
use crate::{CATALOG, Context, Effect};

pub(super) struct Writes {
    pending: VecDeque<Pending>,
    /// The term and vote last handed to the disk.
    vote: (u64, u64),
    /// Indexes of changes of members whose commit is not yet handed to the disk.
    member_changes: BTreeSet<u64>,
}

struct Pending {
    /// The last `Ready` that is durable with this write.
    number: u64,
    messages: Vec<Message>,
    /// It holds a vote, a transfer or the commit of new members. No message at all may overtake it.
    barrier: bool,
}

/// What the group must do before it asks for more.
pub(crate) struct Progress {
    /// Replaces its state.
    pub installed: Option<Image>,
    pub committed: Vec<Entry>,
}

fn member_changes(entries: &[Entry]) -> impl Iterator<Item = u64> {
    entries.iter().filter(|entry| entry.entry_type == EntryType::EntryConfChange).map(|entry| entry.index)
}

impl Writes {
    pub fn new(hard: &HardState, entries: &[Entry]) -> Writes {
        let member_changes = member_changes(entries).filter(|&index| index > hard.commit).collect();
        Writes { pending: VecDeque::new(), vote: (hard.term, hard.vote), member_changes }
    }

    fn has_barrier(&self) -> bool {
        self.pending.iter().any(|pending| pending.barrier)
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn knows_members(&self) -> bool {
        !self.has_barrier()
    }
}

impl Replica {
    /// Nothing is on its way to the disk, and Raft knows what is applied.
    pub(super) fn is_durable(&self) -> bool {
        let log = &self.node.raft.raft_log;
        self.writes.is_idle() && log.persisted == log.last_index() && log.applied == self.applied
    }

    /// `volatile`: the entries need not survive a crash, so long as no other replica relies on them.
    pub(crate) fn poll(&mut self, volatile: bool, cx: &mut Context) -> Option<Progress> {
        let log = &self.node.raft.raft_log;
        if log.applied < self.applied && self.applied <= log.persisted {
            self.node.advance_apply_to(self.applied);
        }
        if self.is_leader() {
            let matched = self.node.raft.prs().iter().map(|(_, progress)| progress.matched).min();
            self.replicated = matched.unwrap_or(0).min(self.node.raft.raft_log.committed);
        }
        self.fetch_missed(cx);
        if !self.node.has_ready() {
            return None;
        }
        let mut ready = self.node.ready();
        let mut ops = Vec::new();
        let installed = (!ready.snapshot().is_empty()).then(|| self.install(&mut ops));
        self.append(ready.take_entries(), &mut ops);

        // A commit index alone needs no write, except that a restart must not bring back former members.
        let hard = self.node.raft.hard_state();
        let voted =
            std::mem::replace(&mut self.writes.vote, (hard.term, hard.vote)) != (hard.term, hard.vote);
        let members_changed = self.writes.member_changes.extract_if(..=hard.commit, |_| true).count() > 0;
        let barrier = voted || members_changed || installed.is_some();
        if barrier || !ops.is_empty() {
            ops.push(stored::put_vote(self.keys.group, &hard));
            let sync = barrier || !volatile || self.roster.members().count() > 1;
            cx.write(ops, sync, self.ticket(Purpose::Ready));
            self.writes.pending.push_back(Pending { number: 0, messages: Vec::new(), barrier });
        } else if self.keys.group == CATALOG && ready.hs().is_some() {
            // So that a node which restarts without a catalog leader runs what it ran before.
            cx.write_behind(vec![stored::put_vote(CATALOG, &hard)]);
        }

        let barred = self.writes.has_barrier();
        let early = ready.take_messages().into_iter().map(|message| (true, message));
        let late = ready.take_persisted_messages().into_iter();
        let late = late.map(|message| (message.msg_type == MessageType::MsgHeartbeatResponse, message));
        for (may_overtake, message) in early.chain(late) {
            match self.writes.pending.back_mut() {
                Some(last) if barred || !may_overtake => last.messages.push(message),
                _ => self.send_raft(message, cx),
            }
        }
        let (number, committed) = (ready.number(), ready.take_committed_entries());
        self.node.advance_append_async(ready);
        match self.writes.pending.back_mut() {
            Some(last) => last.number = number,
            None => self.node.on_persist_ready(number),
        }
        Some(Progress { installed, committed })
    }

    fn append(&mut self, entries: Vec<Entry>, ops: &mut Vec<Op>) {
        let old_end = self.node.store().last() + 1;
        if let Some(first) = entries.first().filter(|first| first.index < old_end) {
            ops.push(Op::DeleteRange(Family::Log, self.keys.entries(first.index..old_end)));
        }
        self.writes.member_changes.extend(member_changes(&entries));
        for entry in entries {
            ops.push(Op::Put(Family::Log, self.keys.entry(entry.index), wire::encode_entry(&entry)));
            self.node.mut_store().append(entry);
        }
    }

    pub(super) fn written(&mut self, cx: &mut Context) {
        let done = self.writes.pending.pop_front().expect("each write is pending until it is done");
        self.node.on_persist_ready(done.number);
        for message in done.messages {
            self.send_raft(message, cx);
        }
    }

    fn send_raft(&mut self, message: Message, cx: &mut Context) {
        if message.msg_type == MessageType::MsgSnapshot {
            return self.sending.want(message.to);
        }
        let replicated = if self.is_leader() { self.replicated } else { 0 };
        self.send(message.to, to_group::Body::Raft(wire::message_out(message, replicated)), cx);
    }

    fn fetch_missed(&mut self, cx: &mut Context) {
        for index in self.node.store().missed.take() {
            if self.fetching.insert(index) {
                // Only applied entries are sure to stay as they are read.
                let scan = self.keys.scan_entries(index..self.applied + 1, cx.limits.read_bytes);
                cx.read(scan, self.ticket(Purpose::CatchUp { index }));
            }
        }
    }

    pub(super) fn catch_up(&mut self, index: u64, rows: Vec<Row>, cx: &mut Context) {
        self.fetching.remove(&index);
        if !self.is_leader() || index <= self.trimmer.point {
            return;
        }
        let entries = rows
            .into_iter()
            .zip(index..)
            .map(|((_, value), index)| wire::decode_entry(value).ok().filter(|entry| entry.index == index));
        let Some(entries) = entries.collect::<Option<Vec<_>>>().filter(|entries| !entries.is_empty()) else {
            let group = self.keys.group;
            return cx
                .effects
                .push(Effect::Damaged(format!("group {group} has lost entries from {index} on")));
        };
        let fetched = index..index + entries.len() as u64;
        self.node.mut_store().fetched = entries;
        let leader = self.id();
        for (replica, _) in self.roster.members().filter(|(replica, _)| *replica != leader) {
            let raft = &mut self.node.raft;
            let mut sent_from = None;
            while let Some(next) = raft.prs().get(replica).map(|progress| progress.next_idx)
                && (fetched.start..=fetched.end).contains(&next)
                && sent_from.replace(next) != Some(next)
            {
                raft.send_append(replica);
            }
        }
        self.node.mut_store().fetched = Vec::new();
    }
}
