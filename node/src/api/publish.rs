//! Sending messages.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use prost::Message as _;
use quayside_core::packing;
use quayside_core::queue::rules;
use quayside_protocol::internal::{Command, Publish, QueueRecord, command::Kind};
use quayside_protocol::v1::{Message, PublishRequest, PublishResponse};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::access::Call;
use super::messages::{self, PRIORITY_MAX};
use super::{Api, refused};
use crate::transport::REQUEST_BYTES_MAX;

/// What a call costs the node while it waits, besides its messages.
const CALL_BYTES: usize = 1024;
const KEY_BYTES_MAX: usize = 1024;
/// Room for the largest message, and small ones beside it.
const UPLOAD_BYTES: usize = 600 << 20;

/// One permit for each byte that this node holds of messages which are not confirmed yet.
pub struct Room {
    requests: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Room {
        Room {
            requests: Semaphore::new(2 * REQUEST_BYTES_MAX).into(),
            uploads: Semaphore::new(UPLOAD_BYTES).into(),
        }
    }
}

fn check_size(queue: &QueueRecord, bytes: u64) -> Result<(), Status> {
    match queue.spec.as_ref().map(rules::max_message_bytes) {
        Some(limit) if bytes > limit => Err(Status::out_of_range(format!(
            "the message is too large: this queue's max_message_bytes is {limit}"
        ))),
        _ => Ok(()),
    }
}

/// Neighbours that are alike share a command, which is what makes a bulk cheap. But a command is refused whole,
/// so for a queue with a limit each message has its own: a bulk then fills it, however large the bulk is.
fn commands(queue: &QueueRecord, messages: Vec<Message>, entry_bytes: usize) -> Result<Vec<Command>, Status> {
    let (mut commands, mut alike, mut model) = (Vec::new(), Vec::new(), Publish::default());
    let one_by_one = queue.spec.as_ref().is_some_and(rules::may_refuse);
    for Message { body, headers, priority, delay_ms, idempotency_key, ttl_ms } in messages {
        check_size(queue, body.len() as u64)?;
        messages::check_delay(delay_ms)?;
        if priority > PRIORITY_MAX || idempotency_key.len() > KEY_BYTES_MAX {
            let message = format!(
                "a priority may be at most {PRIORITY_MAX}, and an idempotency key {KEY_BYTES_MAX} bytes"
            );
            return Err(Status::invalid_argument(message));
        }
        if one_by_one
            || (priority, delay_ms, ttl_ms) != (model.priority, model.delay_ms, model.ttl_ms)
            || !idempotency_key.is_empty()
            || !model.key.is_empty()
        {
            commands.extend(packing::publish_as(&model, &std::mem::take(&mut alike), entry_bytes));
            let key = (!idempotency_key.is_empty()).then(|| blake3::hash(idempotency_key.as_bytes()));
            let key = key.map(|hash| Bytes::copy_from_slice(&hash.as_bytes()[..16])).unwrap_or_default();
            model = Publish { priority, delay_ms, ttl_ms, key, ..Publish::default() };
        }
        alike.push(packing::Message { properties: messages::properties(headers)?, body });
    }
    commands.extend(packing::publish_as(&model, &alike, entry_bytes));
    Ok(commands)
}

impl Call {
    pub async fn publish(&self, request: PublishRequest) -> Result<PublishResponse, Status> {
        let bytes = (CALL_BYTES + request.encoded_len()).min(2 * REQUEST_BYTES_MAX);
        let room = self.api.room.requests.clone().acquire_many_owned(bytes as u32).await;
        self.submit(request, room.expect("it is never closed")).await
    }

    /// `start` has one message, whose body `rest` goes on with. `size` is that of the whole, if it is known.
    pub async fn upload(
        &self,
        mut start: PublishRequest,
        size: Option<u64>,
        rest: impl Stream<Item = Result<Bytes, Status>>,
    ) -> Result<PublishResponse, Status> {
        let queue = self.open_queue(&start.env, &start.queue)?;
        check_size(&queue, size.unwrap_or(0))?;
        let [message] = start.messages.as_mut_slice() else {
            return Err(Status::invalid_argument("the first part must start one message"));
        };
        let take_room = |bytes: usize| {
            let busy = |_| {
                Status::resource_exhausted(
                    "this node is at its limit of uploads; send this one again shortly",
                )
            };
            self.api.room.uploads.clone().try_acquire_many_owned(bytes as u32).map_err(busy)
        };
        let mut room = take_room(CALL_BYTES + size.unwrap_or(0) as usize)?;
        let mut body = Vec::with_capacity(size.unwrap_or(0) as usize);
        let (mut rest, mut next) = (std::pin::pin!(rest), Some(std::mem::take(&mut message.body)));
        let wrong_size = || Status::invalid_argument("the body has another size than was announced");
        while let Some(piece) = next {
            let length = (body.len() + piece.len()) as u64;
            check_size(&queue, length)?;
            match size {
                Some(size) if length > size => return Err(wrong_size()),
                Some(_) => {}
                None => room.merge(take_room(piece.len())?),
            }
            body.extend_from_slice(&piece);
            next = tokio::select! {
                biased;
                next = rest.try_next() => next?,
                status = self.revoked(&queue.env) => return Err(status),
            };
        }
        if size.is_some_and(|size| size != body.len() as u64) {
            return Err(wrong_size());
        }
        message.body = body.into();
        self.submit(start, room).await
    }

    async fn submit(
        &self,
        request: PublishRequest,
        room: OwnedSemaphorePermit,
    ) -> Result<PublishResponse, Status> {
        let (queue, api) = (self.open_queue(&request.env, &request.queue)?, self.api.clone());
        let commands = commands(&queue, request.messages, api.node.limits.entry_bytes)?;
        let env = queue.env.clone();
        // The router keeps the commands even if the caller hangs up, so their room stays taken until they commit.
        let submitted = tokio::spawn(async move { (api.enqueue(&queue, commands).await, drop(room)).0 });
        tokio::select! {
            biased;
            result = submitted => result.map_err(|error| Status::internal(error.to_string()))?,
            status = self.revoked(&env) => Err(status),
        }
    }
}

impl Api {
    /// Only what the queue takes stays counted against the tiers.
    async fn enqueue(&self, queue: &QueueRecord, commands: Vec<Command>) -> Result<PublishResponse, Status> {
        let count_of = |command: &Command| {
            if let Some(Kind::Publish(publish)) = &command.kind { publish.count.into() } else { 0 }
        };
        let counts: Vec<u64> = commands.iter().map(count_of).collect();
        let count = counts.iter().sum();
        self.quotas.admit(&queue.env, count)?;
        match self.node.submit(queue.group, commands).await {
            Ok(duplicates) => {
                self.quotas.refund(&queue.env, duplicates);
                Ok(PublishResponse { duplicates })
            }
            Err(mut refusal) => {
                let taken: u64 = counts.iter().take(refusal.commands_before as usize).sum();
                self.quotas.refund(&queue.env, count - taken);
                if taken > 0 {
                    refusal.message += &format!(". It took the first {taken} of the {count} messages");
                }
                Err(refused(refusal))
            }
        }
    }
}
