//! The leader's dealings with routers: which of their commands enter the log, and what they are told.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use quayside_protocol::internal::{Proposal, Reason, Step, Submit, Welcome, command, step, to_router};

use super::{Host, Service};
use crate::peers::Presence;
use crate::replica::Replica;
use crate::{Context, StoreId, refusal};

/// Lasts one term. Nothing in it is replicated.
pub(super) struct Desk {
    pub term: u64,
    /// The log's clock and this node's when the term began.
    opened_ms: (u64, u64),
    steps: Vec<Step>,
    steps_bytes: usize,
    /// Whether somebody waits for one of the steps.
    is_urgent: bool,
    /// When steps that nobody waits for have waited long enough.
    pub linger_until_ms: Option<u64>,
    /// By node: its session, and the sequence number after the last one that entered the log.
    expected: BTreeMap<StoreId, (u64, u64)>,
    /// Nodes with an opening, and those with an ending, on its way through the log.
    opening: BTreeSet<StoreId>,
    ending: BTreeSet<StoreId>,
    pub to_welcome: BTreeSet<StoreId>,
    pub to_confirm: BTreeSet<StoreId>,
    pub check_sessions: bool,
    pub intent_proposed: u64,
    pub intent_reported: u64,
}

impl Desk {
    /// Only the time since the last entry is taken from wall clocks, so one that jumps later upsets no timeout.
    pub fn new(host: Host, cx: &Context) -> Desk {
        Desk {
            opened_ms: (host.sessions.clock_ms + cx.unix_ms.saturating_sub(host.sessions.time_ms), cx.now_ms),
            term: host.replica.term(),
            steps: Vec::new(),
            steps_bytes: 0,
            is_urgent: false,
            linger_until_ms: None,
            expected: BTreeMap::new(),
            opening: BTreeSet::new(),
            ending: BTreeSet::new(),
            to_welcome: host.sessions.open_ones().map(|(store, _)| store).collect(),
            to_confirm: BTreeSet::new(),
            check_sessions: true,
            intent_proposed: 0,
            intent_reported: 0,
        }
    }

    pub fn clock_ms(&self, cx: &Context) -> u64 {
        self.opened_ms.0 + (cx.now_ms - self.opened_ms.1)
    }

    pub fn push(&mut self, store: StoreId, kind: step::Kind) {
        self.is_urgent |=
            !matches!(&kind, step::Kind::Submit(it) if it.commands.iter().all(|it| it.unhurried));
        self.steps_bytes += kind.encoded_len();
        self.steps.push(Step { store, kind: Some(kind) });
    }

    pub fn session_changed(&mut self, store: StoreId) {
        self.opening.remove(&store);
        self.ending.remove(&store);
        self.to_welcome.insert(store);
        self.check_sessions = true;
    }

    pub fn hello(&mut self, from: StoreId, boot: u64, host: Host) {
        match host.sessions.get(from) {
            Some(session) if session.boot > boot => {}
            Some(session) if session.boot == boot && session.ended_ms.is_none() => {
                self.to_welcome.insert(from);
            }
            _ if self.opening.insert(from) => self.push(from, step::Kind::OpenBoot(boot)),
            _ => {}
        }
    }

    fn expected(&mut self, store: StoreId, session: &super::Session) -> &mut u64 {
        let expected = self.expected.entry(store).or_default();
        if expected.0 != session.id {
            *expected = (session.id, session.next_sequence);
        }
        &mut expected.1
    }

    /// Drops repeats, and all after a gap. The router sends again from where a welcome tells it to.
    pub fn submit(&mut self, from: StoreId, mut submit: Submit, host: Host) {
        let Some(session) = host.sessions.get(from).filter(|session| session.id == submit.session) else {
            return;
        };
        let expected = self.expected(from, session);
        let end = submit.first_sequence + submit.commands.len() as u64;
        if !(submit.first_sequence..end).contains(expected) {
            return;
        }
        submit.commands.drain(..(*expected - submit.first_sequence) as usize);
        submit.first_sequence = std::mem::replace(expected, end);
        if let Some(node) = node_low_on_disk(host.replica) {
            for command in submit.commands.iter_mut().filter(|command| !command.admitted) {
                if let Some(command::Kind::Publish(_) | command::Kind::Chunk(_)) = command.kind {
                    let message = format!(
                        "the disk of node {node} is nearly full; publishing resumes once it has room"
                    );
                    *command = command::Kind::Refused(refusal(Reason::DiskLow, message)).into();
                }
            }
        }
        self.push(from, step::Kind::Submit(submit));
    }

    pub fn end_sessions_of_the_gone(&mut self, host: Host) {
        if !std::mem::take(&mut self.check_sessions) {
            return;
        }
        let peers = host.replica.peers();
        for (store, session) in host.sessions.all() {
            let step = if peers.heard.get(&store).is_some_and(|peer| peer.boot > session.boot) {
                step::Kind::ForgetSession(session.id)
            } else if session.ended_ms.is_none() && peers.presence(store) == Presence::Gone {
                step::Kind::EndSession(session.id)
            } else {
                continue;
            };
            if self.ending.insert(store) {
                self.push(store, step);
            }
        }
    }

    /// Each entry costs each replica an fsync. So less than a full one waits for the last to commit, and what nobody
    /// is waiting for lingers. With a backlog, consumers wait for the room that acknowledgements make.
    pub fn propose(&mut self, replica: &mut Replica, has_backlog: bool, cx: &Context) {
        if self.steps.is_empty() {
            return;
        }
        let is_full = self.steps_bytes >= cx.limits.entry_bytes;
        if !(self.is_urgent || has_backlog || is_full)
            && cx.now_ms < *self.linger_until_ms.get_or_insert(cx.now_ms + cx.limits.linger_ms)
        {
            return;
        }
        (self.is_urgent, self.linger_until_ms) = (true, None);
        if !replica.takes_proposals() || (replica.has_uncommitted() && !is_full) {
            return;
        }
        (self.is_urgent, self.steps_bytes) = (false, 0);
        let clock_ms = self.clock_ms(cx);
        let mut steps = self.steps.drain(..).peekable();
        while let Some(first) = steps.next() {
            let mut bytes = first.encoded_len();
            let mut proposal = Proposal { time_ms: cx.unix_ms, clock_ms, steps: vec![first] };
            while let Some(step) = steps.next_if(|step| {
                bytes += step.encoded_len();
                bytes <= cx.limits.entry_bytes
            }) {
                proposal.steps.push(step);
            }
            replica.propose(proposal.encode_to_vec());
        }
    }

    pub fn reply(&mut self, host: Host, service: &impl Service, cx: &mut Context) {
        for store in std::mem::take(&mut self.to_welcome) {
            let Some(session) = host.sessions.get(store) else { continue };
            self.to_confirm.remove(&store);
            let welcome = Welcome {
                applied: Some(session.applied()),
                expected_sequence: *self.expected(store, session),
                consumers: service.consumers_of(store),
            };
            host.reply(store, session.boot, to_router::Body::Welcome(welcome), cx);
        }
        for store in std::mem::take(&mut self.to_confirm) {
            let Some(session) = host.sessions.get(store) else { continue };
            host.reply(store, session.boot, to_router::Body::Applied(session.applied()), cx);
        }
    }
}

fn node_low_on_disk(replica: &Replica) -> Option<&str> {
    let members = replica.roster().members().filter_map(|(_, store)| replica.peers().heard.get(&store));
    members
        .filter(|peer| peer.disk_low && peer.presence == Presence::Up)
        .map(|peer| peer.node.name.as_str())
        .next()
}
