//! The instances that the catalog wants on a node.

use std::collections::BTreeMap;

use quayside_protocol::internal::QueueRecord;
use quayside_protocol::v1::ParserSpec;
use quayside_protocol::v1::connector_spec::Source;

use crate::catalog::{Catalog, tenants};
use crate::connector::{Connector, ConnectorPlan, DEFAULT_FAILED_MAX};
use crate::parser::{Parser, ParserPlan};
use crate::queue::rules;
use crate::webhook::{Webhook, WebhookPlan};
use crate::{ClientId, Spawn, StoreId};

#[derive(Clone, PartialEq)]
pub(crate) enum InstancePlan {
    Connector(ConnectorPlan),
    Parser(ParserPlan),
    Webhook(WebhookPlan),
}

impl InstancePlan {
    pub fn spawn(self, client: ClientId) -> Spawn {
        match self {
            InstancePlan::Connector(plan) => Spawn::Connector(Box::new(Connector::new(client, plan))),
            InstancePlan::Parser(plan) => Spawn::Parser(Box::new(Parser::new(client, plan))),
            InstancePlan::Webhook(plan) => Spawn::Webhook(Box::new(Webhook::new(client, plan))),
        }
    }
}

/// By number: 0 for the connector or the webhook, and the parsers from 1.
pub(crate) fn wanted(queue: &QueueRecord, catalog: &Catalog, me: StoreId) -> BTreeMap<usize, InstancePlan> {
    let (cluster, group, mut plans) = (catalog.cluster, queue.group, BTreeMap::new());
    if queue.webhook.is_some_and(|assignment| assignment.store == me)
        && tenants::is_messaging_on(&catalog.tenants, &queue.env)
        && let Some(webhook) = queue.spec.as_ref().and_then(|spec| rules::with_defaults(spec).webhook)
    {
        plans.insert(0, InstancePlan::Webhook(WebhookPlan { cluster, group, webhook }));
    }
    let Some((stream, spec)) = queue.stream.as_ref().and_then(|stream| Some((stream, stream.spec.as_ref()?)))
    else {
        return plans;
    };
    if let Some(assignment) = stream.connector.filter(|assignment| assignment.store == me)
        && let Some(Source::Directory(directory)) = spec.connector.as_ref().and_then(|it| it.source.clone())
    {
        // The number of parsers is nothing to the connector.
        let parser = ParserSpec { instances: 0, ..spec.parser.clone().unwrap_or_default() };
        let failed_max = if spec.failed_max == 0 { DEFAULT_FAILED_MAX } else { spec.failed_max };
        let plan = ConnectorPlan { group, epoch: assignment.epoch, directory, parser, failed_max };
        plans.insert(0, InstancePlan::Connector(plan));
    }
    for (number, _) in stream.parsers.iter().enumerate().filter(|(_, assignment)| assignment.store == me) {
        let mut sinks = stream.earlier_sinks.clone();
        sinks.insert(stream.sink_version, spec.sink.clone().unwrap_or_default());
        let plan = ParserPlan { group, number, ledger: format!("{cluster:x}-{group}"), sinks };
        plans.insert(number + 1, InstancePlan::Parser(plan));
    }
    plans
}
