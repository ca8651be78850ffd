//! The commands for one group that are not known to have committed, in the order of their sequence numbers.

use std::collections::VecDeque;

use prost::Message;
use quayside_protocol::internal::{Applied, Command, Refusal, Submit, command::Kind};

use super::Notice;
use crate::{ClientId, Context, Limits, NO_CLIENT};

#[derive(Default)]
pub(super) struct Outbox {
    waiting: VecDeque<Waiting>,
    first_sequence: u64,
    /// How many of them the present leader has been sent.
    sent: usize,
    sent_bytes: usize,
    /// Of the earlier commands of the request at the front: the first refusal, their number, and their results' sum.
    refusal: Option<Refusal>,
    done: u64,
    sum: u64,
}

struct Waiting {
    command: Command,
    bytes: usize,
    /// Set on the last command of a request.
    ticket: Option<(ClientId, u64)>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn first_sequence(&self) -> u64 {
        self.first_sequence
    }

    /// Returns the sequence number of the first command.
    pub fn push(&mut self, client: ClientId, ticket: u64, commands: Vec<Command>) -> u64 {
        let sequence = self.first_sequence + self.waiting.len() as u64;
        let count = commands.len();
        self.waiting.extend(commands.into_iter().zip(1..).map(|(command, number)| Waiting {
            bytes: command.encoded_len(),
            command: Command { follows: number > 1, ..command },
            ticket: (number == count).then_some((client, ticket)),
        }));
        sequence
    }

    /// Returns whether anything was confirmed.
    pub fn confirm(&mut self, mut applied: Applied, cx: &mut Context) -> bool {
        let before = self.first_sequence;
        while let Some(done) = self.waiting.pop_front_if(|_| self.first_sequence < applied.next_sequence) {
            if self.sent > 0 {
                self.sent -= 1;
                self.sent_bytes -= done.bytes;
            }
            let refusal = applied.refusals.remove(&self.first_sequence);
            self.refusal =
                self.refusal.take().or(refusal.map(|it| Refusal { commands_before: self.done, ..it }));
            self.sum += applied.results.get(&self.first_sequence).unwrap_or(&0);
            self.done += 1;
            self.first_sequence += 1;
            if let Some((client, ticket)) = done.ticket {
                let result = self.refusal.take().map_or(Ok(self.sum), Err);
                (self.done, self.sum) = (0, 0);
                cx.notify(client, Notice::Done { ticket, result });
            }
        }
        self.first_sequence > before
    }

    pub fn resend_from(&mut self, sequence: u64) {
        self.sent = (sequence.saturating_sub(self.first_sequence) as usize).min(self.waiting.len());
        self.sent_bytes = self.waiting.range(..self.sent).map(|waiting| waiting.bytes).sum();
    }

    /// Starts over for a new session. Reports that nobody waits for are safe to repeat, and nobody else would.
    pub fn abandon(&mut self, refusal: &Refusal, cx: &mut Context) {
        for waiting in std::mem::take(self).waiting {
            match (waiting.ticket, &waiting.command.kind) {
                (Some((NO_CLIENT, _)), Some(Kind::Report(_) | Kind::Catalog(_))) => {
                    self.waiting.push_back(waiting)
                }
                (Some((client, ticket)), _) => {
                    cx.notify(client, Notice::Done { ticket, result: Err(refusal.clone()) })
                }
                (None, _) => {}
            }
        }
    }

    pub fn next_submit(&mut self, session: u64, limits: &Limits) -> Option<Submit> {
        let first_sequence = self.first_sequence + self.sent as u64;
        let (mut commands, mut bytes) = (Vec::new(), 0);
        while let Some(next) = self.waiting.get(self.sent)
            && self.sent_bytes < limits.window_bytes
            && (commands.is_empty() || bytes + next.bytes <= limits.entry_bytes)
        {
            commands.push(next.command.clone());
            bytes += next.bytes;
            self.sent += 1;
            self.sent_bytes += next.bytes;
        }
        (!commands.is_empty()).then_some(Submit {
            session,
            first_sequence,
            commands,
            answered: self.first_sequence,
        })
    }
}
