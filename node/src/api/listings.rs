//! Joins what the catalog intends with what each group's leader reports.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use quayside_core::catalog::{self, Catalog};
use quayside_core::{CATALOG, GroupId, StoreId};
use quayside_protocol::internal::{Answer, QueueRecord, QueueStatus, StreamRecord, query::Question};
use quayside_protocol::v1::{NodeInfo, QueueInfo, StreamInfo, connector_spec::Source};

use crate::runtime::{Node, View};

/// A listing is most needed when groups have no leader, so it does not wait long for one.
const ANSWER_WAIT: Duration = Duration::from_secs(2);

async fn ask(node: &Arc<Node>, group: GroupId) -> Option<Answer> {
    tokio::time::timeout(ANSWER_WAIT, node.ask(group, Question::Status(true))).await.ok()
}

fn name_of(catalog: &Catalog, store: StoreId) -> String {
    catalog.node(store).map_or_else(|| "(replaced)".into(), |node| node.name.clone())
}

pub async fn queues(node: &Arc<Node>, env: &str) -> Vec<QueueInfo> {
    let catalog = node.view().catalog;
    join_all(
        catalog.queues_of(env).map(async |queue| queue_info(queue, ask(node, queue.group).await, &catalog)),
    )
    .await
}

fn queue_info(queue: &QueueRecord, answer: Option<Answer>, catalog: &Catalog) -> QueueInfo {
    let names = |stores: Vec<StoreId>| stores.into_iter().map(|store| name_of(catalog, store)).collect();
    let info =
        QueueInfo { name: catalog::name(queue).into(), r#type: "quorum".into(), ..QueueInfo::default() };
    let Some(answer) = answer else {
        return QueueInfo {
            voters: names(catalog::members(queue).map(|member| member.store).collect()),
            ..info
        };
    };
    let QueueStatus { ready, unacked, failed, consumers, .. } = answer.status.unwrap_or_default();
    let (leader, voters, learners) =
        (name_of(catalog, answer.leader), names(answer.voters), names(answer.learners));
    QueueInfo { leader, voters, learners, ready, unacked, failed, consumers, ..info }
}

pub async fn streams(node: &Arc<Node>, env: &str) -> Vec<StreamInfo> {
    let view = node.view();
    let streams = view.catalog.queues_of(env).filter_map(|queue| Some((queue.group, queue.stream.as_ref()?)));
    let info = async |group| ask(node, group).await.and_then(|answer| answer.status);
    let infos = streams.map(|(group, stream)| (info(group), stream, &view));
    join_all(infos.map(|(status, stream, view)| async move { stream_info(stream, status.await, view) })).await
}

fn stream_info(stream: &StreamRecord, status: Option<QueueStatus>, view: &View) -> StreamInfo {
    let spec = stream.spec.clone().unwrap_or_default();
    let reported = status.iter().flat_map(|status| &status.problems);
    let mut problems: Vec<_> = reported.map(|(instance, problem)| format!("{instance}: {problem}")).collect();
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
    let answer = ask(node, CATALOG).await;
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
        let streams = catalog.queues.values().filter_map(|queue| queue.stream.as_ref());
        let instances = streams.flat_map(|stream| stream.connector.iter().chain(&stream.parsers));
        NodeInfo {
            name: record.name.clone(),
            address: record.address.clone(),
            status: status.into(),
            role: role.into(),
            replicas: members.filter(|member| member.store == store).count() as u64,
            instances: instances.filter(|instance| instance.store == store).count() as u64,
        }
    });
    infos.collect()
}
