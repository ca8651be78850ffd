//! One node's part in a replicated service: a replica, the sessions of those who send it commands, and the
//! service itself.
//!
//! A router says hello to all members, and the leader welcomes it with a session and the sequence number
//! that it expects. The router sends commands from there. Each is logged with its number, so whichever
//! leader applies it can tell a repeat. The leader confirms by sending the number that it has applied up to.

mod desk;
mod rescue;
mod service;
mod sessions;

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use quayside_protocol::internal::{
    Intent, Proposal, Reason, Settings, Settled, Submit, catalog_command, command, step, to_group, to_router,
};
use quayside_storage::{Error, Op, checkpoint};
use raft::eraftpb::Entry;

use self::desk::Desk;
pub(crate) use self::service::decode_rows;
pub use self::service::{Applying, Host, Service};
pub use self::sessions::{Session, Sessions};
use crate::disk::Ticket;
use crate::encoded::Encoded;
use crate::replica::{Image, Progress, Replica, Stored, decode_entry};
use crate::router::Request;
use crate::{Address, CATALOG, Context, Effect, Event, Limits, Machine, NO_CLIENT, StoreId, refusal};

pub struct Group<S> {
    replica: Replica,
    sessions: Sessions,
    service: S,
    /// Set while this replica serves.
    desk: Option<Desk>,
    /// The boots of routers that said hello while there was no desk.
    seekers: BTreeMap<StoreId, u64>,
    intent: Intent,
    intent_awaited: bool,
    settings: Settings,
    checkpoint_size: usize,
    /// A checkpoint at the next sleep might let something be deleted.
    untidy: bool,
    /// Waits for the writes under way.
    secession: Option<Intent>,
    /// What the supervisor of a node that is leaving was last told.
    has_heir: Option<bool>,
    retired: bool,
}

fn decode_state<S: Service>(state: &[u8]) -> Result<(Sessions, S), Error> {
    let (sessions, state) = if state.is_empty() { Default::default() } else { checkpoint::decode(state)? };
    Ok((sessions, S::new(state)))
}

impl<S: Service> Group<S> {
    pub fn first_state(state: &S::State) -> Bytes {
        checkpoint::encode(&(Sessions::default(), state))
    }

    pub fn new(stored: Stored, limits: &Limits) -> Result<Group<S>, Error> {
        let (sessions, service) = decode_state(&stored.image().state)?;
        Ok(Group {
            checkpoint_size: stored.image().state.len(),
            replica: Replica::new(stored, limits),
            sessions,
            service,
            desk: None,
            seekers: BTreeMap::new(),
            intent: Intent::default(),
            intent_awaited: false,
            settings: Settings::default(),
            untidy: true,
            secession: None,
            has_heir: None,
            retired: false,
        })
    }

    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    pub(crate) fn defer_first_election(&mut self, cx: &Context) {
        self.replica.defer_first_election(cx);
    }

    pub fn service(&self) -> &S {
        &self.service
    }

    /// The state as of the last applied entry.
    pub fn image(&self) -> Image {
        self.replica.image(self.encode_state())
    }

    /// Applies a stored entry that is known to have committed, without Raft. For checking a log offline.
    pub fn replay(&mut self, entry: Bytes, cx: &mut Context) -> Result<(), Error> {
        self.advance(Progress { installed: None, committed: vec![decode_entry(entry)?] }, cx);
        Ok(())
    }

    fn encode_state(&self) -> Bytes {
        checkpoint::encode(&(&self.sessions, self.service.state()))
    }

    fn receive(&mut self, from: StoreId, body: to_group::Body, cx: &mut Context) {
        let Some(body) = self.replica.receive(from, body, cx) else { return self.check_desk(cx) };
        let Some(body) = self.answer_for_rescue(from, body, cx) else { return };
        let host = Host { replica: &self.replica, sessions: &self.sessions };
        match (body, &mut self.desk) {
            (to_group::Body::Hello(boot), Some(desk)) => desk.hello(from, boot, host),
            (to_group::Body::Hello(boot), None) => {
                self.seekers.insert(from, boot);
                self.replica.hasten_first_election();
            }
            (to_group::Body::Submit(submit), Some(desk)) => desk.submit(from, submit, host),
            (to_group::Body::Query(query), Some(_)) => self.service.query(from, query, host, cx),
            (to_group::Body::Credit(credit), Some(_))
                if self.sessions.get(from).is_some_and(|session| session.id == credit.session) =>
            {
                self.service.credit(from, credit);
            }
            _ => {}
        }
    }

    fn check_desk(&mut self, cx: &mut Context) {
        let serving = self.replica.is_serving();
        self.desk.take_if(|desk| !serving || desk.term != self.replica.term());
        let host = Host { replica: &self.replica, sessions: &self.sessions };
        if serving && self.desk.is_none() && self.service.may_serve(host, cx) {
            tracing::debug!(group = self.replica.keys().group, term = self.replica.term(), "leading");
            let desk = self.desk.insert(Desk::new(host, cx));
            for (store, boot) in std::mem::take(&mut self.seekers) {
                desk.hello(store, boot, host);
            }
            if self.sessions.all().next().is_none() {
                for peer in self.replica.peers().up() {
                    host.reply(peer.node.store, peer.boot, to_router::Body::Started(true), cx);
                }
            }
            self.push_own_commands(cx);
        }
    }

    fn push_own_commands(&mut self, cx: &mut Context) {
        let Some(desk) = &mut self.desk else { return };
        let host = Host { replica: &self.replica, sessions: &self.sessions };
        for command in self.service.own_commands(desk.clock_ms(cx), host, cx) {
            desk.push(cx.store, step::Kind::Own(command));
        }
    }

    fn advance(&mut self, Progress { installed, committed }: Progress, cx: &mut Context) {
        if let Some(image) = installed {
            self.untidy = true;
            match decode_state(&image.state) {
                Ok(state) => {
                    (self.sessions, self.service) = state;
                    self.service.configure(self.settings.clone());
                }
                Err(error) => return cx.effects.push(Effect::Damaged(error.to_string())),
            }
        }
        let mut ops = Vec::new();
        for entry in committed {
            self.untidy = true;
            if self.replica.apply(&entry) {
                self.apply(&entry, &mut ops, cx);
            }
        }
        cx.write_behind(ops);
    }

    fn apply(&mut self, entry: &Entry, ops: &mut Vec<Op>, cx: &Context) {
        let proposal = Proposal::decode(entry.data.clone()).expect("a leader encoded it");
        let time_ms = self.sessions.time_ms.max(proposal.time_ms);
        self.sessions.time_ms = time_ms;
        self.sessions.clock_ms = self.sessions.clock_ms.max(proposal.clock_ms);
        let (clock_ms, keys) = (self.sessions.clock_ms, self.replica.keys());
        let mut entry = Applying {
            index: entry.index,
            time_ms: proposal.time_ms,
            clock_ms,
            data: &entry.data,
            keys,
            ops,
        };
        for step in proposal.steps {
            match step.kind {
                Some(step::Kind::Submit(submit)) => self.apply_submit(step.store, submit, &mut entry),
                Some(step::Kind::Own(command)) => {
                    drop(command.kind.map(|kind| self.service.apply(step.store, kind, &mut entry)));
                }
                Some(step::Kind::Intent(intent)) => self.replica.intend(&intent),
                Some(step::Kind::OpenBoot(boot)) => {
                    if self.sessions.open(step.store, boot, entry.index) {
                        self.service.end_session(step.store, true, &mut entry);
                    }
                    self.session_changed(step.store, &mut entry, cx);
                }
                Some(step::Kind::EndSession(id)) => {
                    if let Some(session) = self.sessions.get_mut(step.store, id) {
                        session.ended_ms = Some(time_ms);
                        self.service.end_session(step.store, false, &mut entry);
                    }
                    self.session_changed(step.store, &mut entry, cx);
                }
                Some(step::Kind::ForgetSession(id)) => {
                    if self.sessions.forget(step.store, id) {
                        self.service.end_session(step.store, true, &mut entry);
                    }
                    self.session_changed(step.store, &mut entry, cx);
                }
                None => {}
            }
        }
        self.service.end_entry(&mut entry, cx);
    }

    fn session_changed(&mut self, store: StoreId, entry: &mut Applying, cx: &Context) {
        for expired in self.sessions.expire(cx.limits.session_expiry_ms) {
            self.service.end_session(expired, true, entry);
        }
        if let Some(desk) = &mut self.desk {
            desk.session_changed(store);
        }
    }

    fn apply_submit(&mut self, store: StoreId, submit: Submit, entry: &mut Applying) {
        let Some(session) = self.sessions.get_mut(store, submit.session) else { return };
        let revived = session.ended_ms.take().is_some();
        session.refusals.retain(|&sequence, _| sequence >= submit.answered);
        session.results.retain(|&sequence, _| sequence >= submit.answered);
        for (command, sequence) in submit.commands.into_iter().zip(submit.first_sequence..) {
            if sequence != session.next_sequence {
                continue;
            }
            session.next_sequence += 1;
            let result = match command.kind {
                _ if command.follows && session.last_was_refused => {
                    self.service.skip(store);
                    Err(refusal(Reason::Invalid, ""))
                }
                Some(command::Kind::Refused(refusal)) => {
                    self.service.skip(store);
                    Err(refusal)
                }
                Some(kind) => self.service.apply(store, kind, entry),
                None => Err(refusal(Reason::Invalid, "this version of Quayside does not know the command")),
            };
            session.last_was_refused = result.is_err();
            match result {
                Ok(result) => session.results.extend((result > 0).then_some((sequence, result))),
                Err(refusal) => drop(session.refusals.insert(sequence, Encoded::new(&refusal))),
            }
        }
        if let Some(desk) = &mut self.desk {
            desk.to_confirm.insert(store);
            desk.check_sessions |= revived;
        }
    }

    fn lead(&mut self, cx: &mut Context) {
        self.check_desk(cx);
        self.push_own_commands(cx);
        let Some(desk) = &mut self.desk else { return };
        desk.end_sessions_of_the_gone(Host { replica: &self.replica, sessions: &self.sessions });
        let version = self.intent.version;
        if version > self.replica.roster().intent_version().max(desk.intent_proposed) {
            desk.intent_proposed = version;
            desk.push(cx.store, step::Kind::Intent(self.intent.clone()));
        }
        desk.propose(&mut self.replica, self.service.has_backlog(), cx);
        self.replica.reconcile();
        let unreported = self.intent_awaited && desk.intent_reported < version;
        if unreported && self.replica.roster().intent_version() == version && self.replica.has_settled() {
            desk.intent_reported = version;
            let settled =
                catalog_command::Change::Settled(Settled { group: self.replica.keys().group, version });
            cx.request(NO_CLIENT, CATALOG, Request::one(0, settled.into()));
        }
    }

    fn work(&mut self, cx: &mut Context) {
        self.lead(cx);
        while let Some(progress) = self.replica.poll(self.service.is_volatile(), cx) {
            self.advance(progress, cx);
            self.lead(cx);
        }
    }

    /// A large state is stored less often, so that checkpoints stay a fixed share of all writing.
    fn checkpoint_if_due(&mut self, cx: &mut Context) {
        let due_bytes = cx.limits.checkpoint_bytes.max(4 * self.checkpoint_size as u64);
        let tidies = self.replica.is_asleep()
            && self.replica.may_trim()
            && (self.untidy || self.replica.can_trim_more() || self.replica.may_hold_chunks());
        if self.replica.bytes_since_checkpoint() < due_bytes && !tidies {
            return;
        }
        let host = Host { replica: &self.replica, sessions: &self.sessions };
        let pins = self.replica.may_trim().then(|| self.service.pins(host, cx));
        let mut ops = if pins.is_some() { self.service.dead_rows(host) } else { Vec::new() };
        let state = self.encode_state();
        self.checkpoint_size = state.len();
        self.untidy = !tidies;
        if tidies {
            ops.extend(self.replica.abandon_transfer());
        }
        ops.extend(self.replica.checkpoint(state, pins.as_ref(), &cx.limits));
        cx.write_behind(ops);
    }

    fn retire(&mut self, cx: &mut Context) {
        let group = self.replica.keys().group;
        self.retired = true;
        cx.write_behind(self.replica.retire());
        cx.effects.push(Effect::Stop(Address::Group(group)));
        cx.tell(Address::Supervisor, Event::Retired(group));
    }
}

impl<S: Service> Machine for Group<S> {
    fn handle(&mut self, event: Event, cx: &mut Context) {
        match event {
            _ if self.retired => {}
            Event::ToGroup(from, body) => self.receive(from, body, cx),
            Event::Disk(ticket, rows) if ticket.replica == self.replica.id() => {
                if let Some((purpose, rows)) = self.replica.disk_done(ticket.purpose, rows, cx) {
                    let host = Host { replica: &self.replica, sessions: &self.sessions };
                    self.untidy |= self.service.read_done(Ticket { purpose, ..ticket }, rows, host, cx);
                }
            }
            Event::Peers(peers) => {
                self.replica.set_peers(peers, cx);
                if let Some(desk) = &mut self.desk {
                    // A report is lost if the catalog has forgotten this node's session meanwhile.
                    (desk.check_sessions, desk.intent_reported) = (true, 0);
                }
            }
            Event::Intent { intent, awaited } => (self.intent, self.intent_awaited) = (intent, awaited),
            Event::Configure(settings) => {
                self.settings = *settings;
                self.service.configure(self.settings.clone());
                // Ahead of any command that was sent after the change.
                self.push_own_commands(cx);
            }
            Event::Secede(intent) => self.secession = Some(intent),
            Event::Retire => self.retire(cx),
            _ => {}
        }
    }

    fn flush(&mut self, cx: &mut Context) -> Option<u64> {
        if self.retired {
            return None;
        }
        self.secede_if_told(cx);
        // Ticking comes second, as a replica with writes or entries to apply does not tick.
        self.work(cx);
        if self.replica.is_tick_due(cx) {
            self.replica.tick(cx);
            self.work(cx);
        }
        if self.replica.wants_transfer() {
            let pins = self.service.pins(Host { replica: &self.replica, sessions: &self.sessions }, cx);
            self.replica.start_transfers(self.encode_state(), &pins.entries, cx);
        }
        let (host, mut stuck) = (Host { replica: &self.replica, sessions: &self.sessions }, Vec::new());
        let deadline = self.service.flush(host, &mut stuck, cx);
        if let Some(desk) = &mut self.desk {
            desk.to_welcome.extend(stuck);
            desk.reply(host, &self.service, cx);
        }
        self.answer_exports(cx);
        self.checkpoint_if_due(cx);
        if self.replica.peers().is_leaving(cx.store)
            && let has_heir = self.replica.has_heir(cx)
            && self.has_heir.replace(has_heir) != Some(has_heir)
        {
            cx.tell(Address::Supervisor, Event::Leading(self.replica.keys().group, has_heir));
        }
        self.replica.evict(self.service.first_wanted_entry(), &cx.limits);
        let due = self.desk.as_ref().zip(self.service.next_due_ms());
        let due =
            due.map(|(desk, due_ms)| cx.now_ms.saturating_add(due_ms.saturating_sub(desk.clock_ms(cx))));
        let linger = self.desk.as_ref().and_then(|desk| desk.linger_until_ms);
        [deadline, due, linger, self.replica.deadline()].into_iter().flatten().min()
    }
}
