//! Reads a queue's counts, failed list and runs, as an operator would.

use quayside_core::ClientId;
use quayside_core::router::Request;
use quayside_protocol::internal::query::Question;
use quayside_protocol::internal::{Answer, QueueStatus};
use quayside_protocol::v1::{Failure, Run};

use super::{Connection, Port, group_of};

#[derive(Default)]
pub struct Audit {
    connection: Option<Connection>,
    pub status: QueueStatus,
    pub failures: Vec<Failure>,
    pub runs: Vec<Run>,
}

const STATUS: u64 = 0;
const FAILURES: u64 = 1;
const RUNS: u64 = 2;

impl Audit {
    pub fn start(&mut self, name: &str, port: &mut Port) {
        port.reconnect(&mut self.connection, group_of(name, port.cluster));
        self.ask(STATUS, Question::Status(true), port);
    }

    pub fn owns(&self, client: ClientId) -> bool {
        self.connection.is_some_and(|it| it.client == client)
    }

    pub fn unfinished(&self, name: &str) -> Option<String> {
        self.connection.map(|_| format!("{name} does not answer queries"))
    }

    fn ask(&mut self, ticket: u64, question: Question, port: &mut Port) {
        port.request(self.connection.expect("all nodes are up"), Request::Query { ticket, question });
    }

    pub fn answered(&mut self, answer: Answer, port: &mut Port) {
        let more_failures = answer.ticket == STATUS || !answer.failed_rows.is_empty();
        let more_runs = answer.ticket == FAILURES || !answer.runs.is_empty();
        self.failures.extend(quayside_core::queue::failures(&answer));
        self.runs.extend(answer.runs);
        if let Some(status) = answer.status {
            self.status = status;
        }
        if more_failures {
            self.ask(
                FAILURES,
                Question::FailedFrom(self.failures.last().map_or(0, |last| last.number + 1)),
                port,
            );
        } else if more_runs {
            self.ask(RUNS, Question::RunsFrom(self.runs.last().map_or(0, |last| last.id + 1)), port);
        } else {
            port.close(&mut self.connection);
        }
    }
}
