//! One `Consume` call: deliveries out, verdicts in.

use prost::Message;
use quayside_core::router::{Notice, Request};
use quayside_protocol::internal::{self, Command, Reason, command};
use quayside_protocol::v1::{ConsumeRequest, ConsumeResponse, Settle, Subscribe, Verdict, consume_request};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tonic::{Status, Streaming};

use super::access::{Call, need_shared};
use super::get::messages_taken_back;
use super::messages::{self, Holder, PREFETCH_MAX, RESPONSE_BYTES};
use super::refused;
use crate::runtime::LocalClient;

const DEFAULT_PREFETCH: u32 = 1000;
/// Past this many verdicts on their way to the log, the client's requests are left unread.
const UNCOMMITTED_MAX: u64 = 1024;

type Responses = Sender<Result<ConsumeResponse, Status>>;

struct Consumer {
    client: LocalClient,
    /// Its `consumer` is known from the first delivery on.
    holder: Holder,
    receipts: bool,
    submitted: u64,
    /// What is to be sent. Its credit is given back when the client has had room for all of it.
    pending: ConsumeResponse,
    pending_cost: u64,
    has_news: bool,
}

pub fn start(
    call: Call,
    subscribe: Subscribe,
    requests: Streaming<ConsumeRequest>,
) -> Result<Receiver<Result<ConsumeResponse, Status>>, Status> {
    let (queue, node) = (call.open_queue(&subscribe.env, &subscribe.queue)?, &call.api.node);
    need_shared(&queue)?;
    let prefetch =
        if subscribe.prefetch == 0 { DEFAULT_PREFETCH } else { subscribe.prefetch.min(PREFETCH_MAX) };
    let mut consumer = Consumer {
        client: node.client(queue.group),
        holder: Holder { group: queue.group, store: node.store, consumer: 0 },
        receipts: subscribe.receipts,
        submitted: 0,
        pending: ConsumeResponse::default(),
        pending_cost: 0,
        has_news: false,
    };
    consumer.client.request(Request::Subscribe { prefetch, sink_version: 0 });
    let (responses, receiver) = channel(1);
    tokio::spawn(async move {
        let ended = tokio::select! {
            ended = consumer.run(requests, &responses) => ended,
            status = call.interrupted(&queue.env) => {
                // What it holds has done nothing wrong.
                consumer.client.request(Request::Finish);
                Err(status)
            }
        };
        drop(consumer);
        if let Err(status) = ended {
            drop(responses.send(Err(status)).await);
        }
    });
    Ok(receiver)
}

impl Consumer {
    async fn run(
        &mut self,
        mut requests: Streaming<ConsumeRequest>,
        responses: &Responses,
    ) -> Result<(), Status> {
        let mut open = true;
        while open || self.receipts || self.has_news || self.pending.settled < self.submitted {
            tokio::select! {
                biased;
                () = responses.closed() => return Ok(()),
                notice = self.client.notice() => self.hear(notice)?,
                Ok(room) = responses.reserve(), if self.has_news => room.send(Ok(self.take_news())),
                request = requests.message(), if open && self.submitted - self.pending.settled < UNCOMMITTED_MAX => {
                    match request?.map(|request| request.request) {
                        Some(Some(consume_request::Request::Settle(settle))) => self.settle(settle)?,
                        Some(Some(consume_request::Request::Finish(_))) => {
                            (open, self.receipts) = (false, false);
                            self.client.request(Request::Finish);
                        }
                        Some(_) => return Err(Status::invalid_argument("only the first request may subscribe")),
                        None => open = false,
                    }
                }
            }
        }
        Ok(())
    }

    fn hear(&mut self, notice: Notice) -> Result<(), Status> {
        self.has_news = true;
        match notice {
            Notice::Delivered { consumer, parcels, cost, .. } => {
                self.holder.consumer = consumer;
                self.pending_cost += cost;
                let holder = self.receipts.then_some(self.holder);
                self.pending
                    .deliveries
                    .extend(parcels.into_iter().flat_map(|parcel| messages::deliveries(parcel, holder)));
            }
            Notice::Done { result: Err(refusal), .. } if refusal.reason() != Reason::NotHeld => {
                return Err(refused(refusal));
            }
            Notice::Done { result, .. } => {
                self.pending.settled += 1;
                self.pending.lapsed += u64::from(result.is_err());
            }
            Notice::Ended { .. } | Notice::Answer(_) => return Err(messages_taken_back()),
        }
        Ok(())
    }

    fn take_news(&mut self) -> ConsumeResponse {
        let mut bytes = 0;
        let last = self.pending.deliveries.iter().position(|delivery| {
            bytes += delivery.encoded_len();
            bytes >= RESPONSE_BYTES
        });
        let later = last.map(|last| self.pending.deliveries.split_off(last + 1)).unwrap_or_default();
        self.has_news = !later.is_empty();
        if !self.has_news && self.pending_cost > 0 {
            let (consumer, cost) = (self.holder.consumer, std::mem::take(&mut self.pending_cost));
            self.client.request(Request::Taken { consumer, cost });
        }
        ConsumeResponse { deliveries: std::mem::replace(&mut self.pending.deliveries, later), ..self.pending }
    }

    fn settle(&mut self, Settle { verdict, numbers, reason, delay_ms }: Settle) -> Result<(), Status> {
        let (consumer, numbers) = (self.holder.consumer, messages::ranges(numbers)?);
        let settle = internal::Settle { consumer, numbers, ..messages::verdict(verdict, reason, delay_ms)? };
        let unhurried = settle.verdict() == Verdict::Ack;
        let commands = vec![Command { unhurried, ..command::Kind::Settle(settle).into() }];
        self.client.request(Request::Submit { ticket: 0, commands });
        self.submitted += 1;
        Ok(())
    }
}
