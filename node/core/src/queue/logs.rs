//! What a queue's instances last said of themselves, and the recent log of each item.

use std::collections::BTreeMap;

use quayside_protocol::internal::{Report, Role};
use quayside_protocol::v1::LogLine;
use quayside_storage::keys::Table;
use serde::{Deserialize, Serialize};

use crate::encoded::Encoded;
use crate::group::Applying;
use crate::journal::Journal;

const LINES_KEPT: u64 = 1000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Logs {
    /// By role and number.
    reports: BTreeMap<(i32, u32), Encoded<Report>>,
    /// The lines that the connector and the parser have ever had.
    lines: [u64; 2],
}

pub fn log_table(role: Role) -> Table {
    if role == Role::Connector { Table::ConnectorLog } else { Table::ParserLog }
}

impl Logs {
    pub fn reports(&self) -> Vec<Report> {
        self.reports.values().map(Encoded::get).collect()
    }

    /// With its number of lines.
    pub fn journal(&self, role: Role) -> (Journal, u64) {
        (Journal { table: log_table(role), rows_kept: LINES_KEPT }, self.lines[role as usize])
    }

    pub fn note(&mut self, role: Role, instance: u32, is_error: bool, text: String, entry: &mut Applying) {
        let (journal, number) = self.journal(role);
        let line = LogLine { number, time_ms: entry.time_ms, instance, is_error, text };
        journal.append(&mut self.lines[role as usize], &line, entry);
    }

    /// An instance that has been replaced may still have a last word, which only the log takes.
    pub fn report(&mut self, mut report: Report, entry: &mut Applying) {
        let (note, key) = (std::mem::take(&mut report.note), (report.role, report.number));
        let last = self.reports.get(&key).map(Encoded::get).unwrap_or_default();
        let is_error = note.is_empty();
        let text = if is_error { report.problem.clone() } else { note };
        if !text.is_empty() && (!is_error || report != last) && report.role() != Role::Webhook {
            self.note(report.role(), report.number + 1, is_error, text, entry);
        }
        if (report.epoch, report.boot, report.client) >= (last.epoch, last.boot, last.client) {
            self.reports.insert(key, Encoded::new(&report));
        }
    }
}
