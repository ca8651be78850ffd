//! What users see of connectors, parsers and streams.

use std::sync::Arc;

use futures_util::future::join_all;
use quayside_core::CATALOG;
use quayside_core::catalog::{self, Catalog, items};
use quayside_core::instance::status::{self, ItemState, Status as ItemStatus};
use quayside_core::placement::Survey;
use quayside_protocol::internal::{QueueRecord, QueueStatus, Role, query::Question};
use quayside_protocol::v1::{
    InstanceInfo, ItemFilter, ItemInfo, StreamInfo, StreamSpec, connector_spec::Source,
};
use tonic::Status;

use super::listings::ask;
use super::{one_of, refused};
use crate::runtime::{Node, View};

pub struct Found {
    pub queue: Arc<QueueRecord>,
    pub role: Role,
    pub state: ItemState,
}

pub fn role_of(kind: &str) -> Result<Role, Status> {
    let role = items::OF_A_STREAM.into_iter().find(|&role| items::noun(role) == kind);
    role.ok_or_else(|| Status::invalid_argument("the kind must be one of: connector, parser"))
}

fn spec(queue: &QueueRecord) -> Option<&StreamSpec> {
    queue.stream.as_ref()?.spec.as_ref()
}

fn host(queue: &QueueRecord) -> &str {
    spec(queue).and_then(|spec| spec.connector.as_ref()).map_or("", |connector| &connector.host)
}

fn format(queue: &QueueRecord) -> &str {
    spec(queue).and_then(|spec| spec.parser.as_ref()).map_or("", |parser| &parser.format)
}

fn tags(queue: &QueueRecord, role: Role) -> &[String] {
    items::item(queue, role).map_or(&[], |item| &item.tags)
}

async fn queue_status(node: &Arc<Node>, queue: &QueueRecord) -> Option<QueueStatus> {
    ask(node, queue.group, Question::Status(true)).await?.status
}

/// What placement has measured. It is empty while the catalog has no leader.
pub async fn survey(node: &Arc<Node>) -> Survey {
    Survey::of(ask(node, CATALOG, Question::Gauges(true)).await.unwrap_or_default().gauges)
}

/// All but the status, which only the queue's leader knows.
fn passes(filter: &ItemFilter, queue: &QueueRecord, role: Role, catalog: &Catalog) -> bool {
    let (name, search, tags) = (catalog::name(queue), filter.search.to_lowercase(), tags(queue, role));
    let active_tags =
        tags.iter().map(String::as_str).filter(|tag| catalog.tag(&queue.env, tag) == Some(true));
    let is = |wanted: &str, value: &str| wanted.is_empty() || wanted.to_lowercase() == value.to_lowercase();
    let mut nodes = items::instances(queue, role).iter().map(|it| catalog.name_of(it.store));
    items::item(queue, role).is_some()
        && is(&filter.kind, items::noun(role))
        && (filter.names.is_empty() || filter.names.iter().any(|wanted| wanted == name))
        && [name, host(queue)]
            .into_iter()
            .chain(active_tags)
            .any(|text| text.to_lowercase().contains(&search))
        && is(&filter.host, host(queue))
        && is(&filter.format, format(queue))
        && (filter.node.is_empty() || nodes.any(|node| node == filter.node))
        && filter.tags.iter().all(|tag| tags.contains(tag))
}

pub async fn find(node: &Arc<Node>, env: &str, filter: &ItemFilter) -> Result<Vec<Found>, Status> {
    let View { catalog, peers, .. } = node.view();
    let role = Some(filter.kind.as_str()).filter(|kind| !kind.is_empty()).map(role_of).transpose()?;
    let wanted_status = filter.status.to_lowercase();
    one_of("status", &wanted_status, &ItemStatus::WORDS)?;
    filter.tags.iter().try_for_each(|tag| catalog.need_active_tag(env, tag)).map_err(refused)?;
    if !filter.node.is_empty() {
        super::nodes::store_named(&catalog, &filter.node)?;
    }
    let exists = |name: &&String| {
        let mut roles = items::OF_A_STREAM.into_iter().filter(|&other| role.is_none_or(|role| role == other));
        catalog.queue(env, name).is_some_and(|queue| roles.any(|role| items::item(queue, role).is_some()))
    };
    if let Some(name) = filter.names.iter().find(|name| !exists(name)) {
        return Err(Status::not_found(format!(
            "there is no {} {name:?}",
            role.map_or("stream", items::noun)
        )));
    }
    let (catalog, peers) = (&catalog, &peers);
    let of_queues = catalog.queues_of(env).map(|queue| async move {
        let roles: Vec<_> =
            items::OF_A_STREAM.into_iter().filter(|&role| passes(filter, queue, role, catalog)).collect();
        let status = if roles.is_empty() { None } else { queue_status(node, queue).await };
        let state = |role| status::of(queue, role, status.as_ref(), catalog, peers);
        roles
            .into_iter()
            .map(|role| Found { queue: queue.clone(), role, state: state(role) })
            .collect::<Vec<_>>()
    });
    let found = join_all(of_queues.collect::<Vec<_>>()).await.into_iter().flatten();
    Ok(found.filter(|it| wanted_status.is_empty() || it.state.status.word() == wanted_status).collect())
}

/// Instances that have the same problem share a line.
fn problems(role: Role, state: &ItemState) -> Vec<String> {
    let failing = state.instances.iter().zip(0..).filter(|(instance, _)| !instance.problem.is_empty());
    let mut lines: Vec<_> =
        state.remark.iter().map(|remark| format!("{}: {remark}", items::noun(role))).collect();
    for (instance, number) in failing {
        let is_general = state.instances.iter().all(|other| other.problem == instance.problem);
        let who = if is_general { items::noun(role).into() } else { items::instance_name(role, number) };
        lines.push(format!("{who}: {}", instance.problem));
    }
    lines.dedup();
    lines
}

pub fn describe(Found { queue, role, state }: Found, survey: &Survey, catalog: &Catalog) -> ItemInfo {
    let placed = items::instances(&queue, role).iter().zip(&state.instances).zip(0..);
    let instances = placed.map(|((assignment, instance), number)| InstanceInfo {
        number: number + 1,
        node: catalog.name_of(assignment.store).into(),
        status: instance.status.word().into(),
        problem: instance.problem.clone(),
        usage_percent: survey
            .gauges
            .get(&(queue.group, role, number))
            .map_or(0.0, |it| f64::from(it.busy) / 10.0),
        reason: assignment.reason.clone(),
    });
    let (instances, supervision): (Vec<_>, _) = (instances.collect(), items::supervision(&queue, role));
    ItemInfo {
        kind: items::noun(role).into(),
        name: catalog::name(&queue).into(),
        status: state.status.word().into(),
        host: host(&queue).into(),
        format: format(&queue).into(),
        tags: tags(&queue, role).to_vec(),
        autostart: items::autostarts(&queue, role),
        autoscale: supervision.autoscale,
        retries: supervision.retries,
        retry_delay_s: supervision.retry_delay_s,
        usage_percent: instances.iter().fold(0.0, |sum, it| sum + it.usage_percent)
            / instances.len().max(1) as f64,
        problems: problems(role, &state),
        instances,
    }
}

pub async fn streams(node: &Arc<Node>, env: &str) -> Vec<StreamInfo> {
    let view = &node.view();
    let streams = view.catalog.queues_of(env).filter(|queue| queue.stream.is_some());
    let infos = streams.map(|queue| async move { stream_info(queue, queue_status(node, queue).await, view) });
    join_all(infos.collect::<Vec<_>>()).await
}

fn stream_info(
    queue: &QueueRecord,
    status: Option<QueueStatus>,
    View { catalog, peers, .. }: &View,
) -> StreamInfo {
    let (stream, spec) = (queue.stream.clone().unwrap_or_default(), spec(queue).cloned().unwrap_or_default());
    let states =
        items::OF_A_STREAM.map(|role| (role, status::of(queue, role, status.as_ref(), catalog, peers)));
    let worst = states.iter().map(|(_, state)| state.status).max().unwrap_or(ItemStatus::Stopped);
    let nodes =
        |role| items::instances(queue, role).iter().map(|it| catalog.name_of(it.store).into()).collect();
    let mut tags = items::OF_A_STREAM.map(|role| tags(queue, role)).concat();
    tags.sort();
    tags.dedup();
    let source = spec.connector.and_then(|connector| connector.source).map(|Source::Directory(directory)| {
        format!("{}/{}", directory.path, if directory.pattern.is_empty() { "*" } else { &directory.pattern })
    });
    StreamInfo {
        name: spec.name,
        tags,
        status: if status.is_some() { worst.word() } else { "unavailable" }.into(),
        source: source.unwrap_or_default(),
        sink: stream.sink_location,
        table: spec.sink.unwrap_or_default().table,
        records: status.and_then(|status| status.records),
        problems: states.iter().flat_map(|(role, state)| problems(*role, state)).collect(),
        connector_nodes: nodes(Role::Connector),
        parser_nodes: nodes(Role::Parser),
    }
}
