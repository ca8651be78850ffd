//! A queue, as a replicated service.
//!
//! [`QueueState`] is the same on each replica, and holds no message's bytes: they stay in the log entries
//! that published them. All else here is one replica's own work of finding and sending those bytes.

mod ages;
mod arrivals;
mod bodies;
mod browser;
mod consumers;
mod deaths;
mod dedup;
mod deliverer;
mod failed;
mod index;
mod intake;
mod lifetimes;
mod logs;
mod pinning;
mod returns;
pub mod rules;
mod standing;
mod state;
mod steward;
mod waiting;
mod weights;

use std::ops::Range;

use quayside_protocol::internal::{
    Answer, Command, Credit, Page, Query, Refusal, Role, Settings, command, query::Question,
};
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op, Row};

use self::deliverer::Deliverer;
pub use self::failed::{failures, numbers_of};
pub use self::logs::log_table;
use self::pinning::Pinning;
pub use self::standing::Standing;
pub use self::state::{Census, QueueState};
use self::steward::Steward;
use crate::disk::{Purpose, Ticket};
use crate::group::{Applying, Host, Service, decode_rows};
use crate::replica::Pins;
use crate::statistics::{COARSE, FINE};
use crate::{Context, StoreId, earliest, journal};

pub struct QueueService {
    state: QueueState,
    /// As the catalog has them. The state gets them through the log.
    settings: Settings,
    steward: Steward,
    /// A restart or a transfer may have left rows of pages that died before this state.
    swept: bool,
    pinning: Pinning,
    /// Set while this replica serves.
    deliverer: Option<Deliverer>,
}

impl QueueService {
    fn rows_of(&self, page: Page) -> (Table, Range<u64>) {
        let logs = [Role::Connector, Role::Parser].map(|role| self.state.intake.logs.journal(role));
        if let Some((log, lines)) = logs.into_iter().find(|(log, _)| log.table as u32 == page.table) {
            return (log.table, log.page(lines, page));
        }
        let numbers = page.numbers.unwrap_or_default();
        (if page.table == FINE.table as u32 { FINE } else { COARSE }.table, numbers.start..numbers.end)
    }
}

impl Service for QueueService {
    type State = QueueState;

    fn new(state: QueueState) -> QueueService {
        QueueService {
            state,
            settings: Settings::default(),
            steward: Steward::default(),
            swept: false,
            pinning: Pinning::default(),
            deliverer: None,
        }
    }

    fn state(&self) -> &QueueState {
        &self.state
    }

    fn apply(&mut self, from: StoreId, command: command::Kind, entry: &mut Applying) -> Result<u64, Refusal> {
        self.state.apply(from, command, entry)
    }

    /// The pieces before a refused one must not be taken for the start of a later message.
    fn skip(&mut self, from: StoreId) {
        self.state.uploads.remove(&from);
    }

    fn end_session(&mut self, store: StoreId, forever: bool, entry: &mut Applying) {
        self.state.end_session(store, forever, entry);
    }

    fn end_entry(&mut self, entry: &mut Applying, cx: &Context) {
        self.state.catch_up(entry);
        self.state.note_levels(entry);
        self.state.index.seal_if_full(cx.limits.page_spans, entry);
        if let Some(deliverer) = &mut self.deliverer {
            deliverer.stirred = true;
        }
    }

    fn has_backlog(&self) -> bool {
        self.state.waiting.ready_count > 0
    }

    fn consumers_of(&self, store: StoreId) -> Vec<u64> {
        self.state.consumers.all.range((store, 0)..=(store, u64::MAX)).map(|(&(_, id), _)| id).collect()
    }

    fn pins(&mut self, host: Host, cx: &mut Context) -> Pins {
        self.pinning.pins(&self.state, host, cx)
    }

    fn dead_rows(&mut self, host: Host) -> Vec<Op> {
        let key = |first_id| host.replica.keys().row(Table::IndexPages, first_id);
        let dead = std::mem::take(&mut self.state.index.dead_pages).into_iter();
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

    fn configure(&mut self, settings: Settings) {
        self.settings = settings;
    }

    /// A transient queue that may be about to be deleted must confirm nothing.
    fn may_serve(&self, host: Host, cx: &Context) -> bool {
        !self.state.rules.transient || steward::has_lasted(&self.state, host, cx).is_some()
    }

    /// Only once the log durably has the witnesses, by which a restart will know to delete the queue.
    fn is_volatile(&self) -> bool {
        self.state.rules.transient && !self.state.witnesses.is_empty()
    }

    fn own_commands(&mut self, clock_ms: u64, host: Host, cx: &mut Context) -> Vec<Command> {
        if self.steward.term != host.replica.term() {
            self.steward = Steward::new(host.replica.term());
        }
        self.steward.commands(&self.state, &self.settings, clock_ms, host, cx)
    }

    fn next_due_ms(&self) -> Option<u64> {
        self.steward.next_due_ms(&self.state)
    }

    fn query(&mut self, from: StoreId, query: Query, host: Host, cx: &mut Context) {
        let state = &self.state;
        let mut answer = Answer::default();
        // Rows past the state's ends may be left from before a restart, and be written again.
        match (&query.question, &mut self.deliverer) {
            (&Some(Question::FailedFrom(first)), _) => {
                return host.read_to_answer(from, query, Table::Failures, state.failed.to_scan(first), cx);
            }
            (&Some(Question::RunsFrom(first)), _) => {
                return host.read_to_answer(from, query, Table::Runs, first..state.intake.next_run, cx);
            }
            (&Some(Question::Page(page)), _) => {
                let (table, numbers) = self.rows_of(page);
                return host.read_to_answer(from, query, table, numbers, cx);
            }
            (Some(Question::Browse(_)), Some(deliverer)) => {
                deliverer.stirred = true;
                return deliverer.browser.ask(from, query);
            }
            (Some(Question::Usage(_)), _) => answer.usage = Some(state.usage()),
            (Some(Question::PositionsAfter(name)), _) => {
                answer.positions = state.intake.positions_after(name, cx.limits.page_spans);
            }
            _ => {}
        }
        host.answer(from, &query, Answer { status: Some(state.status()), ..answer }, cx);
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
                    Some(Question::FailedFrom(first)) => self.state.failed.answer(first, decode_rows(rows)),
                    Some(Question::Page(_)) => {
                        let levels = self.state.intake.statistics.levels.put_in(Default::default());
                        Answer { levels: Some(levels), ..journal::answer(rows) }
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
        let deliverer = self.deliverer.get_or_insert_with(|| Deliverer::new(term));
        earliest(
            deliverer.flush(&self.state, host, stuck, cx),
            self.steward.call_forwarder(&self.state, host, cx),
        )
    }
}
