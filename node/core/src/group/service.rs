//! What a group replicates: a queue, or the catalog.

use bytes::Bytes;
use quayside_protocol::internal::{
    Answer, Credit, Frame, Query, Refusal, ToRouter, command, frame, to_router,
};
use quayside_storage::keys::GroupKeys;
use quayside_storage::{Op, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Sessions;
use crate::disk::Ticket;
use crate::replica::{Pins, Replica};
use crate::{Context, StoreId};

/// The entry being applied.
pub struct Applying<'a> {
    pub index: u64,
    pub time_ms: u64,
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

impl Host<'_> {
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

    fn apply(&mut self, from: StoreId, command: command::Kind, entry: &mut Applying) -> Result<(), Refusal>;

    /// Stands in for a command that the leader turned down.
    fn skip(&mut self, _from: StoreId) {}

    /// `forever`: the session will take no more commands.
    fn end_session(&mut self, _store: StoreId, _forever: bool) {}

    fn end_entry(&mut self, _entry: &mut Applying, _cx: &Context) {}

    fn revision(&self) -> u64 {
        0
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
