//! Browses a queue at rest from end to end. It must show its failed messages, and no others.

use quayside_core::router::Request;
use quayside_core::{ClientId, GroupId};
use quayside_protocol::internal::query::Question;
use quayside_protocol::internal::{Browse, Glimpse};

use crate::Checked;
use crate::history::require;
use crate::workload::{Connection, Port};

#[derive(Default)]
pub struct Survey {
    connection: Option<Connection>,
    failed: Vec<u64>,
}

impl Survey {
    pub fn start(&mut self, group: GroupId, port: &mut Port) {
        self.connection = port.connect(group);
        self.ask(0, port);
    }

    fn ask(&self, from: u64, port: &mut Port) {
        let question = Question::Browse(Browse { from, count: 7 });
        port.request(self.connection.expect("all nodes are up"), Request::Query { ticket: from, question });
    }

    /// Its queue, if the client is this one.
    pub fn group_of(&self, client: ClientId) -> Option<GroupId> {
        self.connection.filter(|it| it.client == client).map(|it| it.group)
    }

    pub fn is_done(&self) -> bool {
        self.connection.is_none()
    }

    pub fn answered(&mut self, glimpses: &[Glimpse], port: &mut Port) {
        self.failed.extend(glimpses.iter().filter(|it| it.state == "failed").map(|it| it.id));
        match glimpses.last() {
            Some(last) => self.ask(last.id + 1, port),
            None => port.close(&mut self.connection),
        }
    }

    pub fn check(&self, failed: &[u64]) -> Checked {
        require!(
            "browsing shows all",
            self.failed == failed,
            "{failed:?} failed, and it shows {:?}",
            self.failed
        );
        Ok(())
    }
}
