//! A queue, as a replicated service.
//!
//! [`QueueState`] is the same on each replica, and holds no message's bytes: they stay in the log entries
//! that published them. All else here is one replica's own work of finding and sending those bytes.

mod bodies;
mod consumers;
mod deliverer;
mod index;
mod intake;
mod pinning;
mod state;

use prost::Message;
use quayside_protocol::internal::{Answer, Credit, Query, Refusal, command, query::Question};
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op, Row};

use self::deliverer::Deliverer;
use self::pinning::Pinning;
pub use self::state::QueueState;
use crate::disk::{Purpose, Ticket};
use crate::group::{Applying, Host, Service};
use crate::replica::Pins;
use crate::{Context, StoreId};

pub struct QueueService {
    state: QueueState,
    /// Their rows must outlive the last checkpoint that needs them.
    dead_pages: Vec<u64>,
    /// A restart or a transfer may have left rows of pages that died before this state.
    swept: bool,
    pinning: Pinning,
    /// Set while this replica serves.
    deliverer: Option<Deliverer>,
}

fn decode_rows<T: Message + Default>(rows: Vec<Row>) -> Vec<T> {
    rows.into_iter().filter_map(|(_, row)| T::decode(row).ok()).collect()
}

impl Service for QueueService {
    type State = QueueState;

    fn new(state: QueueState) -> QueueService {
        QueueService {
            state,
            dead_pages: Vec::new(),
            swept: false,
            pinning: Pinning::default(),
            deliverer: None,
        }
    }

    fn state(&self) -> &QueueState {
        &self.state
    }

    fn apply(&mut self, from: StoreId, command: command::Kind, entry: &mut Applying) -> Result<(), Refusal> {
        self.state.apply(from, command, entry, &mut self.dead_pages)
    }

    /// The pieces before a refused one must not be taken for the start of a later message.
    fn skip(&mut self, from: StoreId) {
        self.state.uploads.remove(&from);
    }

    fn end_session(&mut self, store: StoreId, forever: bool) {
        self.state.consumers.cancel(|(node, _), _| node == store);
        if forever {
            self.state.uploads.remove(&store);
        }
    }

    fn end_entry(&mut self, entry: &mut Applying, cx: &Context) {
        self.state.index.seal_if_full(cx.limits.page_spans, entry);
        self.state.consumers.check_out();
        if let Some(deliverer) = &mut self.deliverer {
            deliverer.stirred = true;
        }
    }

    fn consumers_of(&self, store: StoreId) -> Vec<u64> {
        self.state.consumers.all.range((store, 0)..=(store, u64::MAX)).map(|(&(_, id), _)| id).collect()
    }

    fn pins(&mut self, host: Host, cx: &mut Context) -> Pins {
        self.pinning.pins(&self.state, host, cx)
    }

    fn dead_rows(&mut self, host: Host) -> Vec<Op> {
        let key = |first_id| host.replica.keys().row(Table::IndexPages, first_id);
        let dead = self.dead_pages.drain(..);
        if std::mem::replace(&mut self.swept, true) {
            return dead.map(|first_id| Op::Delete(Family::State, key(first_id))).collect();
        }
        let unpaged = self.state.index.unpaged_ids().into_iter();
        unpaged.map(|ids| Op::DeleteRange(Family::State, key(ids.start)..key(ids.end))).collect()
    }

    fn first_wanted_entry(&self) -> u64 {
        let index = &self.state.index;
        let paged = index.pages.values().next().map(|page| page.entries.start);
        let open = || index::find(&index.open, index.floor(), 0).map(|stretch| stretch.place.entry);
        let uploading =
            self.state.uploads.values().flat_map(|pieces| pieces.first()).map(|piece| piece.entry);
        uploading.chain(paged.or_else(open)).min().unwrap_or(u64::MAX)
    }

    fn credit(&mut self, from: StoreId, credit: Credit) {
        if let Some(deliverer) = &mut self.deliverer {
            deliverer.credit(from, credit);
        }
    }

    fn query(&mut self, from: StoreId, query: Query, host: Host, cx: &mut Context) {
        // Rows past these ends may be left from before a restart, and be written again.
        let (table, numbers) = match &query.question {
            Some(Question::FailedFrom(first)) => (Table::Failures, *first..self.state.failed),
            Some(Question::RunsFrom(first)) => (Table::Runs, *first..self.state.intake.next_run),
            question => {
                let mut answer = Answer { status: Some(self.state.status()), ..Answer::default() };
                if let Some(Question::PositionsAfter(name)) = question {
                    answer.positions = self.state.intake.positions_after(name, cx.limits.page_spans);
                }
                return host.answer(from, &query, answer, cx);
            }
        };
        let scan = host.replica.keys().scan_rows(table, numbers, cx.limits.entry_bytes);
        cx.read(scan, host.replica.ticket(Purpose::Answer(from, Box::new(query))));
    }

    fn read_done(&mut self, ticket: Ticket, rows: Vec<Row>, host: Host, cx: &mut Context) -> bool {
        let index = &self.state.index;
        match (ticket.purpose, &mut self.deliverer) {
            (Purpose::PageToTrim { first_id }, _) => return self.pinning.page_read(first_id, &rows, index),
            (Purpose::PageToDeliver { first_id, term }, Some(deliverer)) if deliverer.term == term => {
                deliverer.bodies.page_read(first_id, &rows, index, cx);
                deliverer.stirred = true;
            }
            (Purpose::Bodies { id, entry, term }, Some(deliverer)) if deliverer.term == term => {
                deliverer.bodies.entries_read(id, entry, rows, index, cx);
                deliverer.stirred = true;
            }
            (Purpose::Answer(to, query), Some(_)) => {
                let answer = match query.question {
                    Some(Question::FailedFrom(_)) => {
                        Answer { failures: decode_rows(rows), ..Answer::default() }
                    }
                    _ => Answer { runs: decode_rows(rows), ..Answer::default() },
                };
                host.answer(to, &query, answer, cx);
            }
            _ => {}
        }
        false
    }

    fn flush(&mut self, host: Host, stuck: &mut Vec<StoreId>, cx: &mut Context) -> Option<u64> {
        let (serving, term) = (host.replica.is_serving(), host.replica.term());
        self.deliverer.take_if(|deliverer| !serving || deliverer.term != term);
        if !serving {
            return None;
        }
        self.deliverer.get_or_insert_with(|| Deliverer::new(term)).flush(&self.state, host, stuck, cx)
    }
}
