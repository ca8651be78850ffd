//! Reads the rows that groups keep of their past: items' logs, statistics and moves.

use std::ops::Range;

use prost::Message;
use quayside_core::queue::log_table;
use quayside_core::statistics::{COARSE, FINE, Levels};
use quayside_core::{CATALOG, GroupId};
use quayside_protocol::internal::{self, Page, query::Question};
use quayside_protocol::v1::{
    GetItemLogRequest, GetStatisticsRequest, GetStatisticsResponse, LogLine, Move, Sample,
};
use quayside_storage::keys::Table;
use tonic::Status;

use super::access::Call;
use super::item_infos::role_of;
use super::unix_ms;

const DEFAULT_COUNT: u32 = 100;
const HOUR_MS: u64 = 3_600_000;

struct Source<'a> {
    name: &'a str,
    group: GroupId,
    table: Table,
}

impl Call {
    /// `latest` is for a journal. Also returns what the queue holds now.
    async fn rows<T: Message + Default>(
        &self,
        source: &Source<'_>,
        Range { mut start, end }: Range<u64>,
        latest: u32,
    ) -> Result<(Vec<T>, Levels), Status> {
        let mut rows = Vec::new();
        loop {
            let numbers = Some(internal::Range { start, end });
            let page = Page { table: source.table as u32, numbers, latest: latest.into() };
            let answer = self.ask(source.name, source.group, Question::Page(page)).await?;
            let Some((&last, _)) = answer.rows.last_key_value() else {
                return Ok((rows, Levels::of(&answer.levels.unwrap_or_default())));
            };
            start = last + 1;
            rows.extend(answer.rows.into_values().filter_map(|row| T::decode(row).ok()));
        }
    }

    async fn latest<T: Message + Default>(&self, source: Source<'_>, count: u32) -> Result<Vec<T>, Status> {
        let count = if count == 0 { DEFAULT_COUNT } else { count };
        let (mut rows, _) = self.rows(&source, 0..u64::MAX, count).await?;
        // More may have come meanwhile.
        Ok(rows.split_off(rows.len().saturating_sub(count as usize)))
    }

    fn stream_group(&self, env: &str, name: &str) -> Result<GroupId, Status> {
        let queue = self.queue(env, name).ok().filter(|queue| queue.stream.is_some());
        self.env(env)?;
        queue
            .map(|queue| queue.group)
            .ok_or_else(|| Status::not_found(format!("there is no stream {name:?}")))
    }

    pub async fn item_log(&self, request: GetItemLogRequest) -> Result<Vec<LogLine>, Status> {
        let GetItemLogRequest { env, kind, name, count } = request;
        let (group, table) = (self.stream_group(&env, &name)?, log_table(role_of(&kind)?));
        self.latest(Source { name: &name, group, table }, count).await
    }

    pub async fn moves(&self, count: u32) -> Result<Vec<Move>, Status> {
        self.latest(Source { name: "the catalog", group: CATALOG, table: Table::Moves }, count).await
    }

    pub async fn statistics(&self, request: GetStatisticsRequest) -> Result<GetStatisticsResponse, Status> {
        let (GetStatisticsRequest { env, stream, from_ms, to_ms }, now_ms) = (request, unix_ms());
        let to_ms = if to_ms == 0 { now_ms } else { to_ms.min(now_ms) };
        let from_ms = if from_ms == 0 { to_ms.saturating_sub(HOUR_MS) } else { from_ms };
        if from_ms > to_ms {
            return Err(Status::invalid_argument("the span must start before it ends, and in the past"));
        }
        // A span of just one day has begun a moment before that by the time that it gets here.
        let scale = if now_ms - from_ms <= FINE.span_ms + FINE.step_ms { FINE } else { COARSE };
        let from_ms = from_ms.max(now_ms.saturating_sub(scale.span_ms));
        let source = Source { name: &stream, group: self.stream_group(&env, &stream)?, table: scale.table };
        let (mut rows, mut now) = (Vec::new(), Levels::default());
        for numbers in scale.rows(from_ms..now_ms) {
            let more: Vec<Sample>;
            (more, now) = self.rows(&source, numbers, 0).await?;
            rows.extend(more);
        }
        Ok(GetStatisticsResponse { step_ms: scale.step_ms, samples: scale.series(from_ms..to_ms, rows, now) })
    }
}
