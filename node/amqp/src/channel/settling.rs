//! Acknowledgements, and the transactions that hold them and publishes back.

use std::collections::BTreeMap;

use quayside_core::packing;
use quayside_core::router::add_numbers;
use quayside_protocol::internal::{Command, Range, Settle, command::Kind};
use quayside_protocol::v1::Verdict;

use super::reception::{Received, hold_unfinished};
use super::unacked::{Holder, Run};
use super::{Channel, Until};
use crate::codec::Method;
use crate::exception::{Code, Outcome};
use crate::port::Port;

/// The verdicts that have gathered.
#[derive(Default)]
pub(super) struct Settles(BTreeMap<(Holder, Verdict), Vec<Range>>);

impl Settles {
    pub fn add(&mut self, run: Run, verdict: Verdict) {
        let numbers = Range { start: run.first_number, end: run.first_number + run.count };
        add_numbers(self.0.entry((run.holder, verdict)).or_default(), numbers);
    }

    /// A delivery that has timed out or lost its queue is refused, and a client can do nothing about that.
    pub fn flush(&mut self, channel: u16, port: &mut Port) {
        while let Some((((group, consumer), verdict), numbers)) = self.0.pop_first() {
            let settle = Settle { consumer, verdict: verdict.into(), numbers, ..Settle::default() };
            let command = Command { unhurried: verdict == Verdict::Ack, ..Kind::Settle(settle).into() };
            port.submit(channel, group, vec![command], 0);
        }
    }
}

#[derive(Default)]
pub(super) struct Transaction {
    messages: Vec<Received>,
    bytes: usize,
    verdicts: Vec<(Run, Verdict)>,
}

impl Transaction {
    pub fn add(&mut self, received: Received, port: &mut Port) -> Outcome {
        let bytes = size_of::<Received>() + packing::size(&received.message);
        hold_unfinished(bytes, port)?;
        self.bytes += bytes;
        self.messages.push(received);
        Ok(())
    }
}

impl Channel {
    pub(super) fn settle(&mut self, tag: u64, multiple: bool, verdict: Verdict, port: &mut Port) -> Outcome {
        let was_at_limit = self.room() == 0;
        let taken = |run| match &mut self.transaction {
            Some(transaction) => transaction.verdicts.push((run, verdict)),
            None => self.settles.add(run, verdict),
        };
        if (tag, multiple) == (0, true) {
            self.unacked.take_all().for_each(taken);
        } else if !self.unacked.take(tag, multiple, taken) {
            return Err(Code::PreconditionFailed.because(format!("unknown delivery tag {tag}")));
        }
        if was_at_limit {
            self.queue_turns(port);
        }
        Ok(())
    }

    pub(super) fn recover(&mut self, port: &mut Port) {
        self.unacked.take_all().for_each(|run| self.settles.add(run, Verdict::Nack));
        self.queue_turns(port);
    }

    fn take_transaction(&mut self, port: &mut Port) -> Transaction {
        let transaction = self.transaction.as_mut().map(std::mem::take).unwrap_or_default();
        port.unfinished_bytes -= transaction.bytes;
        transaction
    }

    pub(super) fn roll_back(&mut self, port: &mut Port) {
        self.take_transaction(port).verdicts.into_iter().for_each(|(run, _)| self.unacked.add(run));
    }

    pub(super) fn transact(&mut self, method: &Method, port: &mut Port) -> Outcome {
        let refused = Code::PreconditionFailed;
        match method {
            Method::TxSelect {} => {
                refused.unless(self.publisher.confirms.is_none(), || {
                    "cannot switch from confirm to tx mode".into()
                })?;
                self.transaction.get_or_insert_default();
                self.reply(false, Method::TxSelectOk {}, port)
            }
            _ if self.transaction.is_none() => Err(refused.because("channel is not transactional")),
            Method::TxRollback {} => {
                self.roll_back(port);
                self.reply(false, Method::TxRollbackOk {}, port)
            }
            _ => self.commit(port),
        }
    }

    /// Nothing is atomic across queues. So the verdicts follow the messages, and a failure between them loses nothing.
    fn commit(&mut self, port: &mut Port) -> Outcome {
        let forever = Until::Idle { wait_ms: u64::MAX };
        let Transaction { messages, verdicts, .. } = self.take_transaction(port);
        self.transaction = Some(Transaction { verdicts, ..Transaction::default() });
        self.publisher.committing = Some(None);
        messages.into_iter().try_for_each(|received| self.publisher.publish(self.number, received, port))?;
        self.flush(port);
        self.wait(forever, port, move |channel, port, _| {
            if let Some(failure) = channel.publisher.committing.take().flatten() {
                return Err(Code::PreconditionFailed.because(format!("partial tx completion: {failure}")));
            }
            for (run, verdict) in channel.take_transaction(port).verdicts {
                channel.settles.add(run, verdict);
            }
            channel.flush(port);
            channel.wait(forever, port, |channel, port, _| channel.reply(false, Method::TxCommitOk {}, port))
        })
    }
}
