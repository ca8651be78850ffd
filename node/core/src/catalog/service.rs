//! The catalog, as a replicated service. The audit log and the moves are its rows, so each commits with its change.

use std::sync::Arc;

use quayside_protocol::internal::{
    Answer, Query, Reason, Refusal, catalog_command::Change, command, query::Question,
};
use quayside_protocol::v1::{AuditEntry, Move};
use quayside_storage::Row;
use quayside_storage::keys::Table;

use super::Catalog;
use crate::disk::{Purpose, Ticket};
use crate::group::{Applying, Host, Service, decode_rows};
use crate::journal::{self, Journal};
use crate::placement::PLACEMENT_CLIENT;
use crate::{Address, Context, Event, StoreId, refusal};

const AUDIT: Journal = Journal { table: Table::Audit, rows_kept: 1_000_000 };
const MOVES: Journal = Journal { table: Table::Moves, rows_kept: 10_000 };

pub struct CatalogService {
    catalog: Catalog,
    /// What the supervisor was last told: the revision, and whether this replica led.
    shown: Option<(u64, bool)>,
}

impl CatalogService {
    pub(crate) fn catalog_mut(&mut self) -> &mut Catalog {
        &mut self.catalog
    }
}

impl Service for CatalogService {
    type State = Catalog;

    fn new(catalog: Catalog) -> CatalogService {
        CatalogService { catalog, shown: None }
    }

    fn state(&self) -> &Catalog {
        &self.catalog
    }

    /// The result is the catalog's revision.
    fn apply(
        &mut self,
        _from: StoreId,
        command: command::Kind,
        entry: &mut Applying,
    ) -> Result<u64, Refusal> {
        let command::Kind::Catalog(mut command) = command else {
            return Err(refusal(Reason::Invalid, "that is no command for the catalog"));
        };
        // A queue that asks for its own removal does not know its name.
        if let Some(Change::Remove(remove)) = &command.change
            && let Some(queue) = self.catalog.queues.get(&remove.group)
        {
            for audit in &mut command.audit {
                (audit.env, audit.target) = (queue.env.clone(), super::name(queue).to_owned());
            }
            // Applications make and drop temporary queues all the time.
            command.audit.retain(|_| !super::is_temporary(queue));
        }
        let time_ms = entry.time_ms;
        match command.change {
            Some(Change::Plan(plan)) => {
                for made in self.catalog.follow(plan)? {
                    MOVES.append(&mut self.catalog.moves, &Move { time_ms, ..made }, entry);
                }
            }
            change => change.map_or(Ok(()), |change| self.catalog.change(change))?,
        }
        for audit in command.audit {
            let audit = AuditEntry { number: self.catalog.audit_entries, time_ms, ..audit };
            AUDIT.append(&mut self.catalog.audit_entries, &audit, entry);
        }
        Ok(self.catalog.revision)
    }

    fn query(&mut self, from: StoreId, query: Query, host: Host, cx: &mut Context) {
        let Catalog { audit_entries, moves, revision, .. } = self.catalog;
        match query.question {
            Some(Question::AuditFrom(first)) => {
                let numbers = AUDIT.kept(audit_entries);
                host.read_to_answer(from, query, AUDIT.table, first.max(numbers.start)..numbers.end, cx);
            }
            Some(Question::Page(page)) => {
                host.read_to_answer(from, query, MOVES.table, MOVES.page(moves, page), cx);
            }
            Some(Question::Gauges(_)) => {
                cx.tell(Address::Client(PLACEMENT_CLIENT), Event::Asked(from, query.into()))
            }
            _ => host.answer(from, &query, Answer { revision, ..Answer::default() }, cx),
        }
    }

    fn read_done(&mut self, ticket: Ticket, rows: Vec<Row>, host: Host, cx: &mut Context) -> bool {
        if let Purpose::Answer(to, query) = ticket.purpose
            && host.replica.is_serving()
        {
            let answer = match query.question {
                Some(Question::AuditFrom(_)) => Answer { audit: decode_rows(rows), ..Answer::default() },
                _ => journal::answer(rows),
            };
            host.answer(to, &query, answer, cx);
        }
        false
    }

    fn flush(&mut self, host: Host, _stuck: &mut Vec<StoreId>, cx: &mut Context) -> Option<u64> {
        let (revision, leading) = (self.catalog.revision, host.replica.is_serving());
        if self.shown.replace((revision, leading)) != Some((revision, leading)) {
            cx.tell(Address::Supervisor, Event::Catalog { catalog: Arc::new(self.catalog.clone()), leading });
        }
        None
    }
}
