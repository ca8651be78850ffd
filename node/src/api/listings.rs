//! Joins what the catalog intends with what each group's leader reports.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use quayside_core::catalog::{self, Catalog, items, tenants};
use quayside_core::queue::rules::{self, CLASSIC, QUORUM};
use quayside_core::{GroupId, StoreId};
use quayside_protocol::internal::{Answer, QueueRecord, QueueStatus, Report, query::Question};
use quayside_protocol::v1::{ListQueuesRequest, QueueInfo};
use tonic::Status;

use super::{one_of, specs};
use crate::runtime::Node;

/// A listing is most needed when groups have no leader, so it does not wait long for one.
const ANSWER_WAIT: Duration = Duration::from_secs(2);

pub async fn ask(node: &Arc<Node>, group: GroupId, question: Question) -> Option<Answer> {
    tokio::time::timeout(ANSWER_WAIT, node.ask(group, question)).await.ok()?
}

/// An instance that died with its node has left its last report behind.
fn problems(queue: &QueueRecord, status: &QueueStatus) -> Vec<String> {
    let is_current = |report: &Report| {
        items::instances(queue, report.role())
            .get(report.number as usize)
            .is_some_and(|it| it.epoch == report.epoch)
    };
    let failing = status.reports.iter().filter(|it| !it.problem.is_empty() && !it.ended && is_current(it));
    failing.map(|it| format!("{}: {}", items::instance_name(it.role(), it.number), it.problem)).collect()
}

/// `env` is `None` for all.
pub async fn queues(
    node: &Arc<Node>,
    env: Option<&str>,
    filter: &ListQueuesRequest,
) -> Result<Vec<QueueInfo>, Status> {
    one_of("type", &filter.r#type, &[QUORUM, CLASSIC])?;
    one_of("status", &filter.status, &["running", "idle", "full", "off", "unavailable"])?;
    let (catalog, search) = (node.view().catalog, filter.search.to_lowercase());
    let envs = catalog.tenants.environments.keys().filter(|name| env.is_none_or(|env| env == *name));
    let queues = envs.flat_map(|env| catalog.queues_of(env)).filter(|queue| {
        let Some(spec) = &queue.spec else { return false };
        spec.name.to_lowercase().contains(&search)
            && (filter.r#type.is_empty() || (spec.r#type == CLASSIC) == (filter.r#type == CLASSIC))
            && filter.durable != Some(spec.transient)
    });
    let mut infos = join_all(queues.map(|queue| queue_info(node, queue, &catalog)).collect::<Vec<_>>()).await;
    infos.retain(|info| filter.status.is_empty() || info.status == filter.status);
    infos.iter_mut().for_each(|info| info.spec = None);
    Ok(infos)
}

/// All that the catalog knows, with the counts of an empty queue.
pub fn declared(queue: &QueueRecord) -> QueueInfo {
    let spec = specs::shown(&rules::with_defaults(&queue.spec.clone().unwrap_or_default()));
    QueueInfo {
        name: spec.name.clone(),
        env: queue.env.clone(),
        r#type: spec.r#type.clone(),
        durable: !spec.transient,
        stream: queue.stream.is_some(),
        exclusive: catalog::is_exclusive(queue),
        status: "idle".into(),
        spec: Some(spec),
        ..QueueInfo::default()
    }
}

pub async fn queue_info(node: &Arc<Node>, queue: &QueueRecord, catalog: &Catalog) -> QueueInfo {
    let names =
        |stores: Vec<StoreId>| stores.into_iter().map(|store| catalog.name_of(store).to_owned()).collect();
    let info = declared(queue);
    let Some(answer) = ask(node, queue.group, Question::Status(true)).await else {
        let voters = names(catalog::members(queue).map(|member| member.store).collect());
        return QueueInfo { voters, status: "unavailable".into(), ..info };
    };
    let status = answer.status.unwrap_or_default();
    let QueueStatus { ready, unacked, delayed, failed, consumers, messages: total, bytes, .. } = status;
    let spec = info.spec.clone().unwrap_or_default();
    let is_at = |count, limit| limit > 0 && count >= limit;
    let word = match consumers {
        _ if !info.stream && !tenants::is_messaging_on(&catalog.tenants, &queue.env) => "off",
        _ if is_at(total, spec.max_messages) || is_at(bytes, spec.max_bytes) => "full",
        _ if spec.max_ready.is_some_and(|max_ready| ready >= max_ready) => "full",
        0 => "idle",
        _ => "running",
    };
    QueueInfo {
        leader: catalog.name_of(answer.leader).into(),
        term: answer.term,
        voters: names(answer.voters),
        learners: names(answer.learners),
        status: word.into(),
        problems: problems(queue, &status),
        ready,
        unacked,
        delayed,
        failed,
        consumers,
        total,
        bytes,
        ..info
    }
}
