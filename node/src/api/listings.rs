//! Joins what the catalog intends with what each group's leader reports.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use quayside_core::catalog::{self, Catalog, tenants};
use quayside_core::queue::rules::{self, CLASSIC, QUORUM};
use quayside_core::{CATALOG, GroupId, StoreId};
use quayside_protocol::internal::{Answer, QueueRecord, QueueStatus, StreamRecord, query::Question};
use quayside_protocol::v1::{ListQueuesRequest, NodeInfo, QueueInfo, StreamInfo, connector_spec::Source};

use tonic::Status;

use super::{one_of, specs};
use crate::runtime::{Node, View};

/// A listing is most needed when groups have no leader, so it does not wait long for one.
const ANSWER_WAIT: Duration = Duration::from_secs(2);

pub async fn ask(node: &Arc<Node>, group: GroupId, question: Question) -> Option<Answer> {
    tokio::time::timeout(ANSWER_WAIT, node.ask(group, question)).await.ok()?
}

fn name_of(catalog: &Catalog, store: StoreId) -> String {
    catalog.node(store).map_or_else(|| "(replaced)".into(), |node| node.name.clone())
}

fn problems(status: &QueueStatus) -> Vec<String> {
    status.problems.iter().map(|(instance, problem)| format!("{instance}: {problem}")).collect()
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
    let names = |stores: Vec<StoreId>| stores.into_iter().map(|store| name_of(catalog, store)).collect();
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
        leader: name_of(catalog, answer.leader),
        term: answer.term,
        voters: names(answer.voters),
        learners: names(answer.learners),
        status: word.into(),
        problems: problems(&status),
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

pub async fn streams(node: &Arc<Node>, env: &str) -> Vec<StreamInfo> {
    let view = node.view();
    let streams = view.catalog.queues_of(env).filter_map(|queue| Some((queue.group, queue.stream.as_ref()?)));
    let info = async |group| ask(node, group, Question::Status(true)).await.and_then(|answer| answer.status);
    let infos = streams.map(|(group, stream)| (info(group), stream, &view));
    join_all(infos.map(|(status, stream, view)| async move { stream_info(stream, status.await, view) })).await
}

fn stream_info(stream: &StreamRecord, status: Option<QueueStatus>, view: &View) -> StreamInfo {
    let spec = stream.spec.clone().unwrap_or_default();
    let mut problems = status.as_ref().map(problems).unwrap_or_default();
    let stranded = |store| (!view.peers.is_up(store)).then(|| name_of(&view.catalog, store));
    if let Some(node) = stream.connector.and_then(|connector| stranded(connector.store)) {
        problems.push(format!("the connector's node {node} is down"));
    }
    if let Some(nodes) =
        stream.parsers.iter().map(|parser| stranded(parser.store)).collect::<Option<Vec<_>>>()
        && let Some(node) = nodes.first()
    {
        problems.push(format!("the parsers' node {node} is down"));
    }
    let word = match &status {
        None => {
            problems.push("its queue has no leader; a majority of its nodes must be up".into());
            "unavailable"
        }
        Some(_) if !problems.is_empty() => "error",
        Some(status) if status.open_runs > 0 => "running",
        Some(status) if status.consumers == 0 || status.owner.is_none_or(|owner| owner.claim == 0) => {
            "starting"
        }
        Some(_) => "ready",
    };
    let source = spec.connector.and_then(|connector| connector.source).map(|Source::Directory(directory)| {
        format!("{}/{}", directory.path, if directory.pattern.is_empty() { "*" } else { &directory.pattern })
    });
    StreamInfo {
        name: spec.name,
        tags: spec.tags,
        status: word.into(),
        source: source.unwrap_or_default(),
        sink: stream.sink_location.clone(),
        table: spec.sink.unwrap_or_default().table,
        records: status.and_then(|status| status.records),
        problems,
        connector_node: stream.connector.map(|it| name_of(&view.catalog, it.store)).unwrap_or_default(),
        parser_nodes: stream.parsers.iter().map(|parser| name_of(&view.catalog, parser.store)).collect(),
    }
}

pub async fn nodes(node: &Arc<Node>) -> Vec<NodeInfo> {
    let answer = ask(node, CATALOG, Question::Status(true)).await;
    let View { catalog, peers, .. } = node.view();
    let infos = catalog.nodes.iter().map(|record| {
        let store = record.store;
        let status = match peers.heard.get(&store).filter(|_| peers.is_up(store)) {
            None => "down",
            Some(peer) if peer.disk_low => "disk low",
            Some(_) => "up",
        };
        let role = match &answer {
            None => "",
            Some(answer) if answer.leader == store => "leader",
            Some(answer) if answer.voters.contains(&store) => "voter",
            Some(_) => "learner",
        };
        let members = catalog.queues.values().flat_map(|queue| catalog::members(queue));
        let instances = catalog.queues.values().flat_map(|queue| catalog::instance_stores(queue));
        NodeInfo {
            name: record.name.clone(),
            address: record.address.clone(),
            status: status.into(),
            role: role.into(),
            replicas: members.filter(|member| member.store == store).count() as u64,
            instances: instances.filter(|&its_store| its_store == store).count() as u64,
        }
    });
    infos.collect()
}
