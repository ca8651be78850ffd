//! Lists, drains and removes nodes, and recovers the queues that lost their majority with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use quayside_core::catalog::{self, Catalog, Remains, items};
use quayside_core::peers::Presence;
use quayside_core::router::{Notice, Request};
use quayside_core::{CATALOG, StoreId};
use quayside_protocol::internal::{Member, QueueRecord, Recover, catalog_command::Change, query::Question};
use quayside_protocol::v1::{DrainNodeResponse, NodeInfo, Recovery};
use tonic::Status;

use super::access::Call;
use super::listings::ask;
use super::{LEADER_WAIT, item_infos};
use crate::cli::some_of;
use crate::runtime::{Node, View};

pub fn store_named(catalog: &Catalog, name: &str) -> Result<StoreId, Status> {
    catalog.node_named(name).map(|node| node.store).ok_or_else(|| {
        let known: Vec<_> = catalog.nodes.iter().map(|node| node.name.as_str()).collect();
        Status::not_found(format!("there is no node {name:?}; the nodes are {}", known.join(", ")))
    })
}

pub async fn list(node: &Arc<Node>) -> Vec<NodeInfo> {
    let (answer, survey) = tokio::join!(ask(node, CATALOG, Question::Status(true)), item_infos::survey(node));
    let View { catalog, peers, .. } = node.view();
    let infos = catalog.nodes.iter().map(|record| {
        let store = record.store;
        let status = match peers.heard.get(&store).filter(|_| peers.is_up(store)) {
            None if catalog.membership.lost.contains(&store) => "lost",
            None => "down",
            Some(peer) if peer.leaving => "leaving",
            Some(_) if catalog.is_draining(store) && catalog.remains(store).is_drained() => "drained",
            Some(_) if catalog.is_draining(store) => "draining",
            Some(peer) if peer.disk_low => "disk low",
            Some(_) => "up",
        };
        let role = match &answer {
            None => "",
            Some(answer) if answer.leader == store => "leader",
            Some(answer) if answer.voters.contains(&store) => "voter",
            Some(_) => "learner",
        };
        let (name, address, labels, cores) =
            (record.name.clone(), record.address.clone(), record.labels.clone(), record.cores);
        (
            store,
            NodeInfo {
                name,
                address,
                status: status.into(),
                role: role.into(),
                labels,
                cores,
                ..NodeInfo::default()
            },
        )
    });
    let mut infos: BTreeMap<_, _> = infos.collect();
    let mut change =
        |store, change: &dyn Fn(&mut NodeInfo)| infos.get_mut(&store).into_iter().for_each(change);
    for queue in catalog.queues.values() {
        catalog::members(queue).for_each(|member| change(member.store, &|info| info.replicas += 1));
        queue.intent.iter().for_each(|intent| change(intent.leader, &|info| info.leaders += 1));
        for role in items::ROLES {
            for (assignment, number) in items::instances(queue, role).iter().zip(0..) {
                let busy = survey.gauges.get(&(queue.group, role, number)).map_or(0, |gauge| gauge.busy);
                change(assignment.store, &|info| {
                    info.instances += 1;
                    info.usage_percent += f64::from(busy) / 10.0 / f64::from(info.cores.max(1));
                });
            }
        }
    }
    catalog.nodes.iter().filter_map(|node| infos.remove(&node.store)).collect()
}

impl Call {
    pub async fn drain(&self, name: &str) -> Result<DrainNodeResponse, Status> {
        let catalog = self.recent_catalog().await?;
        let store = store_named(&catalog, name)?;
        if !catalog.is_draining(store) {
            self.change(Change::Drain(store), "", "node drain", name, String::new()).await?;
        }
        let remains = self.catalog().remains(store);
        let (drained, Remains { replicas, instances, pinned }) = (remains.is_drained(), remains);
        Ok(DrainNodeResponse { drained, replicas, instances, pinned })
    }

    pub async fn remove_node(&self, name: &str, force: bool) -> Result<(), Status> {
        let (catalog, peers) = (self.latest_catalog().await?, self.api.node.view().peers);
        let (store, refuse) =
            (store_named(&catalog, name)?, |message| Err(Status::failed_precondition(message)));
        let remains = catalog.remains(store);
        if peers.presence(store) != Presence::Gone && !(catalog.is_draining(store) && remains.is_drained()) {
            return refuse(format!("{name} is running, and is not drained; see `quayside node drain`"));
        }
        let needs_it = |queue: &&Arc<QueueRecord>| {
            catalog::members(queue).any(|it| it.store == store)
                && catalog.lacks_majority(queue, |it| !peers.is_up(it))
        };
        let stranded: Vec<_> =
            catalog.queues.values().filter(needs_it).map(|it| catalog::name(it).to_owned()).collect();
        if !force && !stranded.is_empty() {
            return refuse(format!(
                "without {name} these queues have no majority: {}. If it is lost for good, use force, and then \
                 `quayside queue recover`",
                some_of(&stranded)
            ));
        }
        if !force && !remains.pinned.is_empty() {
            return refuse(format!(
                "only {name} may run {}; change that, or use force",
                some_of(&remains.pinned)
            ));
        }
        let audit = self.audit("", "node remove", name, if force { "by force" } else { "" }.into());
        self.commit(Some(Change::RemoveNode(store)), vec![audit]).await
    }

    /// The one with the longest log. Each must answer, as any of them may be the only one with some message.
    async fn best_survivor(&self, queue: &QueueRecord, catalog: &Catalog) -> Result<Option<Member>, Status> {
        let settled = catalog::members(queue).filter(|it| !queue.arriving.contains(&it.store));
        let mut silent: Vec<_> = settled.filter(|it| catalog.node(it.store).is_some()).copied().collect();
        let (mut client, mut extents) = (self.api.node.client(queue.group), Vec::new());
        client.request(Request::Extents);
        while let Some(awaited) = silent.first() {
            let Ok(Notice::Answer(answer)) = tokio::time::timeout(LEADER_WAIT, client.notice()).await else {
                let (node, name) = (catalog.name_of(awaited.store), catalog::name(queue));
                let message =
                    format!("{node} has a replica of {name:?}, and does not answer; start it or remove it");
                return Err(Status::unavailable(message));
            };
            extents.extend(answer.extent.filter(|extent| extent.last_index > 0));
            silent.retain(|member| member.store != answer.leader);
        }
        Ok(extents.iter().max_by_key(|it| (it.last_term, it.last_index)).and_then(|extent| extent.member))
    }

    pub async fn recover_queues(&self, accept_loss: bool) -> Result<Vec<Recovery>, Status> {
        let catalog = self.latest_catalog().await?;
        let (mut recover, mut audit, mut recoveries) = (Recover::default(), Vec::new(), Vec::new());
        for queue in catalog.queues.values().filter(|queue| catalog.lacks_majority(queue, |_| false)) {
            let survivor = self.best_survivor(queue, &catalog).await?;
            let (name, node) = (catalog::name(queue), catalog.name_of(survivor.map_or(0, |it| it.store)));
            recover.survivors.extend(survivor.map(|survivor| (queue.group, survivor)));
            audit.extend(
                survivor.map(|_| self.audit(&queue.env, "queue recover", name, format!("from {node}"))),
            );
            recoveries.push(Recovery { env: queue.env.clone(), name: name.into(), node: node.into() });
        }
        if accept_loss && !audit.is_empty() {
            self.commit(Some(Change::Recover(recover)), audit).await?;
        }
        Ok(recoveries)
    }
}
