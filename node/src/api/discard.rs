//! The calls that throw messages away, or bring them back from the failed list.

use std::sync::Arc;

use quayside_core::GroupId;
use quayside_core::queue::numbers_of;
use quayside_protocol::internal::{
    Answer, FailedRow, QueueRecord, QueueStatus, Range, Reason, Remove, Resolve, catalog_command::Change,
    command::Kind, query::Question,
};
use quayside_protocol::v1::{
    DiscardRequest, DiscardResponse, Failure, ResolveFailedRequest, ResolveFailedResponse,
};
use tonic::Status;

use super::access::Call;
use super::messages::ranges;
use super::{committed, from_leader};

impl Call {
    fn queue_to_discard(&self, request: &DiscardRequest) -> Result<Arc<QueueRecord>, Status> {
        let queue = self.queue(&request.env, &request.queue)?;
        if queue.stream.is_some() && !request.force {
            let message = "this is a stream's queue, whose records would never be read again; use force if that is meant";
            return Err(Status::failed_precondition(message));
        }
        Ok(queue)
    }

    /// Asking first means that a call which finds no leader leaves nothing behind to take effect later.
    async fn status(&self, name: &str, group: GroupId) -> Result<QueueStatus, Status> {
        Ok(self.ask(name, group, Question::Status(true)).await?.status.unwrap_or_default())
    }

    async fn command(&self, name: &str, group: GroupId, command: Kind) -> Result<u64, Status> {
        committed(name, self.api.node.submit(group, vec![command.into()])).await
    }

    /// The entry goes to the catalog whether or not the caller waits, and whether or not that has a leader now.
    async fn note(&self, queue: &QueueRecord, action: &str, detail: String) {
        let audit = self.audit(&queue.env, action, quayside_core::catalog::name(queue), detail);
        drop(self.commit(None, vec![audit]).await);
    }

    pub async fn purge(&self, request: DiscardRequest) -> Result<DiscardResponse, Status> {
        let (queue, name) = (self.queue_to_discard(&request)?, request.queue);
        self.to_the_end(move |call| async move {
            let discarded = |status: QueueStatus| status.records.unwrap_or_default().discarded;
            let before = discarded(call.status(&name, queue.group).await?);
            let messages = call.command(&name, queue.group, Kind::Purge(true)).await?;
            let records = call
                .status(&name, queue.group)
                .await
                .map_or(0, |after| discarded(after).saturating_sub(before));
            call.note(&queue, "queue purge", format!("{messages} messages, {records} records")).await;
            Ok(DiscardResponse { messages, records })
        })
        .await
    }

    pub async fn delete(&self, request: DiscardRequest) -> Result<DiscardResponse, Status> {
        let (queue, name) = (self.queue_to_discard(&request)?, request.queue);
        self.to_the_end(move |call| async move {
            let (node, group) = (&call.api.node, queue.group);
            call.latest_catalog().await?;
            let counts = match call.status(&name, group).await {
                Ok(status) => status.records.unwrap_or_default(),
                Err(_) if request.force => {
                    let audit = call.audit(
                        &queue.env,
                        "queue delete",
                        &name,
                        "by force, while it had no leader".into(),
                    );
                    call.commit(Some(Change::Remove(Remove { group, usage: None })), vec![audit]).await?;
                    return Ok(DiscardResponse::default());
                }
                Err(status) => {
                    return Err(Status::new(
                        status.code(),
                        format!("{}. Force deletes it even so", status.message()),
                    ));
                }
            };
            // The queue may be gone before its answer gets here.
            let closed = node.submit(group, vec![Kind::Close(true).into()]);
            let closed = async {
                closed.await.or_else(|it| if it.reason() == Reason::NotFound { Ok(0) } else { Err(it) })
            };
            let messages = committed(&name, closed).await?;
            let records = counts.read - counts.inserted - counts.filtered - counts.failed - counts.discarded;
            call.note(&queue, "queue delete", format!("{messages} messages, {records} records")).await;
            let view =
                from_leader("the catalog", node.view_when(|view| view.catalog.is_deleted(group))).await?;
            call.await_agreement(view.catalog.revision).await;
            Ok(DiscardResponse { messages, records })
        })
        .await
    }

    /// Skips what was resolved while a page was read, so that only the last page is empty.
    pub async fn failed_page(&self, name: &str, group: GroupId, mut from: u64) -> Result<Answer, Status> {
        loop {
            let answer = self.ask(name, group, Question::FailedFrom(from)).await?;
            match answer.failed_rows.last() {
                Some(last) if answer.unresolved.is_empty() => from = numbers_of(last).end,
                _ => return Ok(answer),
            }
        }
    }

    pub async fn resolve(
        &self,
        request: ResolveFailedRequest,
        replay: bool,
    ) -> Result<ResolveFailedResponse, Status> {
        let ResolveFailedRequest { env, queue: name, numbers, all } = request;
        let queue = if replay { self.application_queue(&env, &name)? } else { self.queue(&env, &name)? };
        if all != numbers.is_empty() {
            return Err(Status::invalid_argument("give either the failures' numbers, or all"));
        }
        let mut wanted = ranges(numbers)?;
        self.to_the_end(move |call| async move {
            // A replayed message may fail again at once, and must not be met twice.
            let end = call.status(&name, queue.group).await?.next_failure;
            wanted.extend(all.then_some(Range { start: 0, end }));
            let (mut count, mut from) = (0, 0);
            while let Some(next) = wanted.iter().find(|numbers| numbers.end > from)
                && let rows = call.failed_page(&name, queue.group, next.start.max(from)).await?.failed_rows
                && let Some(last) = rows.last()
            {
                from = numbers_of(last).end;
                let resolve =
                    Resolve { replay, rows: rows.into_iter().map(bare).collect(), numbers: wanted.clone() };
                count += call.command(&name, queue.group, Kind::Resolve(resolve)).await?;
            }
            call.note(
                &queue,
                if replay { "queue replay" } else { "queue discard" },
                format!("{count} failures"),
            )
            .await;
            Ok(ResolveFailedResponse { count })
        })
        .await
    }

    /// Goes on if the caller hangs up, so that no change misses its entry in the audit log.
    async fn to_the_end<T: Send + 'static, F>(&self, work: impl FnOnce(Call) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>> + Send + 'static,
    {
        tokio::spawn(work(self.clone())).await.map_err(|error| Status::internal(error.to_string()))?
    }
}

fn bare(row: FailedRow) -> FailedRow {
    let first = row.first.map(|Failure { number, message_id, .. }| Failure {
        number,
        message_id,
        ..Failure::default()
    });
    FailedRow { first, ..row }
}
