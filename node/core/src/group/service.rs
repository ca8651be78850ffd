//! What a group replicates: a queue, or the catalog.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use quayside_protocol::internal::{
    Answer, Command, Credit, Frame, Query, Refusal, Settings, ToRouter, command, frame, to_router,
};
use quayside_storage::keys::{GroupKeys, Table};
use quayside_storage::{Op, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Sessions;
use crate::disk::{Purpose, Ticket};
use crate::replica::{Pins, Replica};
use crate::{Context, StoreId};

/// The entry being applied.
pub struct Applying<'a> {
    pub index: u64,
    /// The leader's wall clock.
    pub time_ms: u64,
    /// The log's own clock, which never goes back.
    pub clock_ms: u64,
    /// Commands' bytes are slices of this.
    pub data: &'a Bytes,
    pub keys: GroupKeys,
    /// Rows to write. Applying the entry again must write the same.
    pub ops: &'a mut Vec<Op>,
}

/// What a service sees of its group.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub replica: &'a Replica,
    pub sessions: &'a Sessions,
}

pub(crate) fn decode_rows<T: Message + Default>(rows: Vec<Row>) -> Vec<T> {
    rows.into_iter().filter_map(|(_, row)| T::decode(row).ok()).collect()
}

impl Host<'_> {
    /// The first page of these rows comes back to `Service::read_done`.
    pub(crate) fn read_to_answer(
        self,
        to: StoreId,
        query: Query,
        table: Table,
        numbers: Range<u64>,
        cx: &mut Context,
    ) {
        let scan = self.replica.keys().scan_rows(table, numbers, cx.limits.entry_bytes);
        cx.read(scan, self.replica.ticket(Purpose::Answer(to, Box::new(query))));
    }

    pub(crate) fn reply(self, to: StoreId, boot: u64, body: to_router::Body, cx: &mut Context) {
        let message = ToRouter { boot, term: self.replica.term(), body: Some(body) };
        cx.send(Frame { to, group: self.replica.keys().group, body: Some(frame::Body::ToRouter(message)) });
    }

    /// Sends `answer` with the group's members filled in.
    pub(crate) fn answer(self, to: StoreId, query: &Query, answer: Answer, cx: &mut Context) {
        let roster = self.replica.roster();
        let answer = Answer {
            ticket: query.ticket,
            client: query.client,
            leader: cx.store,
            term: self.replica.term(),
            voters: roster.voters.values().copied().collect(),
            learners: roster.learners.values().copied().collect(),
            ..answer
        };
        self.reply(to, query.boot, to_router::Body::Answer(Box::new(answer)), cx);
    }
}

/// The methods up to `end_entry` change replicated state, and must depend on nothing else.
pub trait Service {
    type State: Default + Serialize + DeserializeOwned;

    fn new(state: Self::State) -> Self;

    fn state(&self) -> &Self::State;

    /// What the result means depends on the command.
    fn apply(&mut self, from: StoreId, command: command::Kind, entry: &mut Applying) -> Result<u64, Refusal>;

    /// Stands in for a command that the leader turned down.
    fn skip(&mut self, _from: StoreId) {}

    /// `forever`: the session will take no more commands.
    fn end_session(&mut self, _store: StoreId, _forever: bool, _entry: &mut Applying) {}

    fn end_entry(&mut self, _entry: &mut Applying, _cx: &Context) {}

    fn configure(&mut self, _settings: Settings) {}

    /// Asked until it says yes, when this replica has become the leader.
    fn may_serve(&self, _host: Host, _cx: &Context) -> bool {
        true
    }

    /// Whether a lone replica may do without fsync.
    fn is_volatile(&self) -> bool {
        false
    }

    /// What the leader should log unasked, now.
    fn own_commands(&mut self, _clock_ms: u64, _host: Host, _cx: &mut Context) -> Vec<Command> {
        Vec::new()
    }

    /// When, on the log's clock, it will next have such a command.
    fn next_due_ms(&self) -> Option<u64> {
        None
    }

    /// Whether messages wait for a consumer to have room.
    fn has_backlog(&self) -> bool {
        false
    }

    fn consumers_of(&self, _store: StoreId) -> Vec<u64> {
        Vec::new()
    }

    fn pins(&mut self, _host: Host, _cx: &mut Context) -> Pins {
        Pins::default()
    }

    /// Deletions to write with a checkpoint of this state.
    fn dead_rows(&mut self, _host: Host) -> Vec<Op> {
        Vec::new()
    }

    /// The first entry worth keeping in memory.
    fn first_wanted_entry(&self) -> u64 {
        u64::MAX
    }

    fn credit(&mut self, _from: StoreId, _credit: Credit) {}

    fn query(&mut self, from: StoreId, query: Query, host: Host, cx: &mut Context) {
        host.answer(from, &query, Answer::default(), cx);
    }

    /// Returns whether fewer entries are pinned now.
    fn read_done(&mut self, _ticket: Ticket, _rows: Vec<Row>, _host: Host, _cx: &mut Context) -> bool {
        false
    }

    /// Adds to `stuck` the nodes that seem to have missed a message. Returns a deadline.
    fn flush(&mut self, host: Host, stuck: &mut Vec<StoreId>, cx: &mut Context) -> Option<u64>;
}
