//! One `Consume` call: deliveries out, verdicts in.

use quayside_core::packing;
use quayside_core::router::{Notice, Request};
use quayside_protocol::internal::{self, Parcel, Range, command};
use quayside_protocol::v1::{ConsumeRequest, ConsumeResponse, Delivery, Settle, Verdict, consume_request};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tonic::{Status, Streaming};

use super::refused;
use crate::runtime::LocalClient;

const DEFAULT_PREFETCH: u32 = 1000;
const PREFETCH_MAX: u32 = 100_000;
const REASON_BYTES_MAX: usize = 1024;
/// Past this many verdicts on their way to the log, the client's requests are left unread.
const UNCOMMITTED_MAX: u64 = 1024;

type Responses = Sender<Result<ConsumeResponse, Status>>;

struct Call {
    client: LocalClient,
    /// Known from the first delivery on.
    consumer: u64,
    submitted: u64,
    /// The next response. Its credit is given back when the client has room for it.
    pending: ConsumeResponse,
    pending_cost: u64,
    has_news: bool,
}

pub fn start(
    mut client: LocalClient,
    prefetch: u32,
    requests: Streaming<ConsumeRequest>,
) -> Receiver<Result<ConsumeResponse, Status>> {
    let prefetch = if prefetch == 0 { DEFAULT_PREFETCH } else { prefetch.min(PREFETCH_MAX) };
    client.request(Request::Subscribe { prefetch, sink_version: 0 });
    let call = Call {
        client,
        consumer: 0,
        submitted: 0,
        pending: ConsumeResponse::default(),
        pending_cost: 0,
        has_news: false,
    };
    let (responses, receiver) = channel(1);
    tokio::spawn(async move {
        if let Err(status) = call.run(requests, &responses).await {
            drop(responses.send(Err(status)).await);
        }
    });
    receiver
}

impl Call {
    async fn run(
        mut self,
        mut requests: Streaming<ConsumeRequest>,
        responses: &Responses,
    ) -> Result<(), Status> {
        let mut open = true;
        while open || self.has_news || self.pending.settled < self.submitted {
            tokio::select! {
                biased;
                () = responses.closed() => break,
                notice = self.client.notice() => self.hear(notice)?,
                Ok(room) = responses.reserve(), if self.has_news => room.send(Ok(self.take_news())),
                request = requests.message(), if open && self.submitted - self.pending.settled < UNCOMMITTED_MAX => {
                    match request?.map(|request| request.request) {
                        Some(Some(consume_request::Request::Settle(settle))) => self.settle(settle)?,
                        Some(_) => return Err(Status::invalid_argument("each request after the first must settle")),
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
                self.consumer = consumer;
                self.pending_cost += cost;
                self.pending.deliveries.extend(parcels.into_iter().flat_map(deliveries));
            }
            Notice::Done { result, .. } => self.pending.settled += result.map(|_| 1).map_err(refused)?,
            Notice::Ended { .. } => {
                return Err(Status::unavailable(
                    "this node lost touch with the queue, which took its messages back",
                ));
            }
            Notice::Answer(_) => {}
        }
        Ok(())
    }

    fn take_news(&mut self) -> ConsumeResponse {
        self.has_news = false;
        if self.pending_cost > 0 {
            self.client.request(Request::Taken {
                consumer: self.consumer,
                cost: std::mem::take(&mut self.pending_cost),
            });
        }
        ConsumeResponse {
            deliveries: std::mem::take(&mut self.pending.deliveries),
            settled: self.pending.settled,
        }
    }

    fn settle(&mut self, Settle { verdict, mut numbers, mut reason }: Settle) -> Result<(), Status> {
        if Verdict::try_from(verdict).is_err()
            || numbers.len() > PREFETCH_MAX as usize
            || numbers.contains(&u64::MAX)
        {
            return Err(Status::invalid_argument(
                "the verdict is unknown, or these are not numbers of deliveries",
            ));
        }
        numbers.sort_unstable();
        let runs = numbers.chunk_by(|number, next| number + 1 == *next);
        let numbers = runs.map(|run| Range { start: run[0], end: run[0] + run.len() as u64 }).collect();
        reason.truncate(reason.floor_char_boundary(REASON_BYTES_MAX));
        let settle = internal::Settle { consumer: self.consumer, verdict, numbers, reason, landed: None };
        self.client.request(Request::one(0, command::Kind::Settle(settle)));
        self.submitted += 1;
        Ok(())
    }
}

fn deliveries(
    Parcel { number, first_id, earlier_deliveries, packed, .. }: Parcel,
) -> impl Iterator<Item = Delivery> {
    packing::unpack(packed).zip(0..).map(move |(message, place)| Delivery {
        number: number + place,
        id: first_id + place,
        earlier_deliveries,
        message: Some(message),
    })
}
