//! The catalog, as a replicated service. The audit log is its rows, so an entry commits with its change.

use std::sync::Arc;

use prost::Message;
use quayside_protocol::internal::{
    Answer, Query, Reason, Refusal, catalog_command::Change, command, query::Question,
};
use quayside_protocol::v1::AuditEntry;
use quayside_storage::keys::Table;
use quayside_storage::{Family, Op, Row};

use super::Catalog;
use crate::disk::{Purpose, Ticket};
use crate::group::{Applying, Host, Service, decode_rows};
use crate::{Address, Context, Event, StoreId, refusal};

const AUDIT_ENTRIES_KEPT: u64 = 1_000_000;

pub struct CatalogService {
    catalog: Catalog,
    /// What the supervisor was last told: the revision, and whether this replica led.
    shown: Option<(u64, bool)>,
}

impl CatalogService {
    fn note(&mut self, audit: AuditEntry, entry: &mut Applying) {
        let number = self.catalog.audit_entries;
        self.catalog.audit_entries += 1;
        let audit = AuditEntry { number, time_ms: entry.time_ms, ..audit };
        entry.ops.push(Op::Put(
            Family::State,
            entry.keys.row(Table::Audit, number),
            audit.encode_to_vec().into(),
        ));
        let oldest = number.checked_sub(AUDIT_ENTRIES_KEPT);
        entry
            .ops
            .extend(oldest.map(|oldest| Op::Delete(Family::State, entry.keys.row(Table::Audit, oldest))));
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
        command.change.map_or(Ok(()), |change| self.catalog.change(change))?;
        command.audit.into_iter().for_each(|audit| self.note(audit, entry));
        Ok(self.catalog.revision)
    }

    fn query(&mut self, from: StoreId, query: Query, host: Host, cx: &mut Context) {
        let Some(Question::AuditFrom(first)) = query.question else {
            return host.answer(
                from,
                &query,
                Answer { revision: self.catalog.revision, ..Answer::default() },
                cx,
            );
        };
        let end = self.catalog.audit_entries;
        host.read_to_answer(
            from,
            query,
            Table::Audit,
            first.max(end.saturating_sub(AUDIT_ENTRIES_KEPT))..end,
            cx,
        );
    }

    fn read_done(&mut self, ticket: Ticket, rows: Vec<Row>, host: Host, cx: &mut Context) -> bool {
        if let Purpose::Answer(to, query) = ticket.purpose
            && host.replica.is_serving()
        {
            host.answer(to, &query, Answer { audit: decode_rows(rows), ..Answer::default() }, cx);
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
