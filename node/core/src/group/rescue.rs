//! A group's part in backups, restores, and recovery from the loss of its majority.

use quayside_protocol::internal::{Answer, Intent, query::Question, to_group};

use super::{Applying, Group, Host, Service};
use crate::replica::Progress;
use crate::{Context, StoreId};

impl<S: Service> Group<S> {
    /// Gives back any other message.
    pub(super) fn answer_for_rescue(
        &mut self,
        from: StoreId,
        body: to_group::Body,
        cx: &mut Context,
    ) -> Option<to_group::Body> {
        let to_group::Body::Query(query) = body else { return Some(body) };
        let host = Host { replica: &self.replica, sessions: &self.sessions };
        match query.question {
            Some(Question::Extent(_)) => {
                host.answer(
                    from,
                    &query,
                    Answer { extent: Some(self.replica.extent(cx.store)), ..Answer::default() },
                    cx,
                );
            }
            Some(Question::Export(export)) if self.desk.is_some() => {
                if self.replica.is_new_export(export) {
                    let pins = self.service.pins(host, cx);
                    self.replica.begin_export(export, self.encode_state(), pins.entries);
                }
                self.replica.export(from, query, export, cx);
            }
            _ => return Some(to_group::Body::Query(query)),
        }
        None
    }

    pub(super) fn answer_exports(&mut self, cx: &mut Context) {
        for (to, query, chunk) in self.replica.take_exported() {
            let host = Host { replica: &self.replica, sessions: &self.sessions };
            host.answer(to, &query, Answer { chunk, ..Answer::default() }, cx);
        }
    }

    pub(super) fn secede_if_told(&mut self, cx: &mut Context) {
        self.secession.take_if(|intent| intent.version <= self.replica.roster().intent_version());
        if self.secession.is_some() && self.apply_whole_log(cx) {
            let intent = self.secession.take().expect("it was just seen");
            self.secede(&intent, cx);
        }
    }

    /// Applies the entries that are not known to have committed too, since the lost members may have confirmed them.
    /// Returns false while a write is under way.
    pub(crate) fn apply_whole_log(&mut self, cx: &mut Context) -> bool {
        let Some(committed) = self.replica.unapplied() else { return false };
        self.desk = None;
        self.advance(Progress { installed: None, committed }, cx);
        true
    }

    pub(crate) fn service_mut(&mut self) -> &mut S {
        &mut self.service
    }

    /// Goes on as the only member. No session lasts, as a node may have had more confirmed than this replica holds.
    pub(crate) fn secede(&mut self, intent: &Intent, cx: &mut Context) {
        let (keys, mut ops) = (self.replica.keys(), Vec::new());
        let (index, time_ms, clock_ms) =
            (self.replica.applied(), self.sessions.time_ms, self.sessions.clock_ms);
        let mut entry = Applying { index, time_ms, clock_ms, data: &Default::default(), keys, ops: &mut ops };
        for store in self.sessions.forget_all() {
            self.service.end_session(store, true, &mut entry);
        }
        tracing::warn!(group = keys.group, "going on as the only member");
        ops.extend(self.replica.secede(intent, self.encode_state(), &cx.limits));
        cx.write_behind(ops);
    }
}
