//! Taking messages without a stream: a get is a consumer that is stopped at once, and leaves a lease behind.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use prost::Message;
use quayside_core::router::{Notice, Request};
use quayside_protocol::internal::{Range, Settle, command::Kind};
use quayside_protocol::v1::{Delivery, GetRequest, SettleRequest};
use tokio::time::timeout;
use tonic::Status;

use super::access::{Call, need_shared};
use super::messages::{self, Holder, RESPONSE_BYTES};
use super::{committed, from_leader, refused};
use crate::runtime::LocalClient;

const COUNT_MAX: u32 = 10_000;
const WAIT_MAX_MS: u32 = 300_000;
/// For a message that is checked out to arrive, be it the largest.
const TRANSFER_WAIT: Duration = Duration::from_secs(120);

struct Get {
    client: LocalClient,
    holder: Holder,
    deliveries: Vec<Delivery>,
    bytes: usize,
}

impl Get {
    /// Returns a command's result, if that is what came.
    async fn hear(&mut self) -> Result<Option<u64>, Status> {
        match self.client.notice().await {
            Notice::Delivered { consumer, parcels, .. } => {
                self.holder.consumer = consumer;
                for delivery in
                    parcels.into_iter().flat_map(|parcel| messages::deliveries(parcel, Some(self.holder)))
                {
                    if self.bytes < RESPONSE_BYTES {
                        self.bytes += delivery.encoded_len();
                        self.deliveries.push(delivery);
                    }
                }
                Ok(None)
            }
            Notice::Done { result, .. } => result.map(Some).map_err(refused),
            Notice::Ended { .. } | Notice::Answer(_) => Err(messages_taken_back()),
        }
    }

    async fn result_of(&mut self, name: &str, request: Request) -> Result<u64, Status> {
        self.client.request(request);
        let result = async {
            loop {
                if let Some(result) = self.hear().await? {
                    return Ok(result);
                }
            }
        };
        from_leader(name, result).await?
    }

    fn end_number(&self) -> u64 {
        self.deliveries.last().map_or(0, |last| last.number + 1)
    }

    async fn collect(&mut self, request: &GetRequest) -> Result<(), Status> {
        self.client.request(Request::Get { count: request.count.clamp(1, COUNT_MAX) });
        if request.wait_ms > 0 {
            timeout(Duration::from_millis(request.wait_ms.into()), self.hear()).await.unwrap_or(Ok(None))?;
        }
        let checked_out = self.result_of(&request.queue, Request::Stop { ticket: 0 }).await?;
        while self.end_number() < checked_out && self.bytes < RESPONSE_BYTES {
            timeout(TRANSFER_WAIT, self.hear()).await.map_err(|_| messages_taken_back())??;
        }
        Ok(())
    }
}

pub fn messages_taken_back() -> Status {
    Status::unavailable("the queue was deleted, or lost touch with this node and took its messages back")
}

impl Call {
    pub async fn get(&self, request: GetRequest) -> Result<Vec<Delivery>, Status> {
        let queue = self.open_queue(&request.env, &request.queue)?;
        need_shared(&queue)?;
        if request.wait_ms > WAIT_MAX_MS {
            return Err(Status::invalid_argument(format!("wait_ms may be at most {WAIT_MAX_MS}")));
        }
        let (node, group) = (&self.api.node, queue.group);
        let holder = Holder { group, store: node.store, consumer: 0 };
        let mut get = Get { client: node.client(group), holder, deliveries: Vec::new(), bytes: 0 };
        tokio::select! {
            collected = get.collect(&request) => collected?,
            status = self.interrupted(&queue.env) => return Err(status),
        }
        // Nothing more is taken from here on, whatever still arrives.
        let (keep, mut deliveries) = (get.end_number(), std::mem::take(&mut get.deliveries));
        if keep == 0 {
            return Ok(deliveries);
        }
        get.result_of(&request.queue, Request::Detach { ticket: 0, keep }).await?;
        if request.auto_ack {
            let numbers = vec![Range { start: 0, end: keep }];
            let ack = Settle { consumer: get.holder.consumer, numbers, ..Settle::default() };
            get.result_of(&request.queue, Request::one(0, Kind::Settle(ack))).await?;
            deliveries.iter_mut().for_each(|delivery| delivery.receipt.clear());
        }
        Ok(deliveries)
    }

    /// It works while messaging is off, so that what was taken before can be finished.
    pub async fn settle(&self, request: SettleRequest) -> Result<(), Status> {
        let queue = self.application_queue(&request.env, &request.queue)?;
        need_shared(&queue)?;
        let (group, verdict) =
            (queue.group, messages::verdict(request.verdict, request.reason, request.delay_ms)?);
        if !(1..=COUNT_MAX as usize).contains(&request.receipts.len()) {
            return Err(Status::invalid_argument(format!("give from 1 to {COUNT_MAX} receipts")));
        }
        let mut numbers: BTreeMap<Holder, Vec<u64>> = BTreeMap::new();
        for receipt in &request.receipts {
            let read = messages::read_receipt(receipt).filter(|(holder, _)| holder.group == group);
            let (holder, number) =
                read.ok_or_else(|| Status::invalid_argument("that is not a receipt of this queue"))?;
            numbers.entry(holder).or_default().push(number);
        }
        let mut settles = Vec::new();
        for (Holder { store, consumer, .. }, numbers) in numbers {
            let settle =
                Settle { holder: store, consumer, numbers: messages::ranges(numbers)?, ..verdict.clone() };
            settles.push(committed(
                &request.queue,
                self.api.node.submit(group, vec![Kind::Settle(settle).into()]),
            ));
        }
        try_join_all(settles).await.map(drop)
    }
}
