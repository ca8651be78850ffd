//! The instances that the catalog wants on a node.

use std::collections::BTreeMap;

use quayside_protocol::RULES_KEY;
use quayside_protocol::internal::{Assignment, QueueRecord, Role};
use quayside_protocol::v1::ParserSpec;
use quayside_protocol::v1::connector_spec::Source;

use super::Shift;
use crate::catalog::{Catalog, items, tenants};
use crate::connector::{Connector, ConnectorPlan, DEFAULT_FAILED_MAX};
use crate::parser::{Parser, ParserPlan};
use crate::queue::rules;
use crate::webhook::{Webhook, WebhookPlan};
use crate::{Context, GroupId, Spawn};

/// What any instance is told. An instance is restarted when this or its plan changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Duty {
    pub group: GroupId,
    pub role: Role,
    pub number: u32,
    pub epoch: u64,
    /// The first line of its log.
    pub greeting: String,
    pub retries: Option<u32>,
    pub retry_delay_s: Option<u32>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Plan {
    Connector(ConnectorPlan),
    Parser(ParserPlan),
    Webhook(WebhookPlan),
}

impl Plan {
    pub fn spawn(self, shift: Shift) -> Spawn {
        match self {
            Plan::Connector(plan) => Spawn::Connector(Box::new(Connector::new(shift, plan))),
            Plan::Parser(plan) => Spawn::Parser(Box::new(Parser::new(shift, plan))),
            Plan::Webhook(plan) => Spawn::Webhook(Box::new(Webhook::new(shift, plan))),
        }
    }
}

pub(super) fn wanted(
    queue: &QueueRecord,
    catalog: &Catalog,
    cx: &Context,
) -> BTreeMap<(Role, u32), (Duty, Plan)> {
    let mut plans = BTreeMap::new();
    for role in items::ROLES {
        let is_mine =
            |it: &Assignment| it.store == cx.store && (it.boot == cx.boot || items::autostarts(queue, role));
        for (assignment, number) in
            items::instances(queue, role).iter().zip(0..).filter(|(it, _)| is_mine(it))
        {
            let supervision = items::supervision(queue, role);
            let duty = Duty {
                group: queue.group,
                role,
                number,
                epoch: assignment.epoch,
                greeting: format!("started on {}: {}", catalog.name_of(cx.store), assignment.reason),
                retries: supervision.retries,
                retry_delay_s: supervision.retry_delay_s,
            };
            plans.extend(plan(queue, role, catalog).map(|plan| ((role, number), (duty, plan))));
        }
    }
    plans
}

fn plan(queue: &QueueRecord, role: Role, catalog: &Catalog) -> Option<Plan> {
    let origin = catalog.cluster.wrapping_add(queue.rescue.as_ref().map_or(0, |rescue| rescue.incarnation));
    let prefix = format!("{origin:x}-{}", queue.group);
    if role == Role::Webhook {
        let webhook = rules::with_defaults(queue.spec.as_ref()?).webhook?;
        let is_on = tenants::is_messaging_on(&catalog.tenants, &queue.env);
        return is_on.then_some(Plan::Webhook(WebhookPlan { id_prefix: prefix, webhook }));
    }
    let stream = queue.stream.as_ref()?;
    let spec = stream.spec.as_ref()?;
    // How the parsers are run is no reason to restart an instance.
    let parser = ParserSpec { instances: 0, supervision: None, ..spec.parser.clone().unwrap_or_default() };
    if role == Role::Parser {
        let mut sinks = stream.earlier_sinks.clone();
        sinks.insert(stream.sink_version, spec.sink.clone().unwrap_or_default());
        let parser = parser.settings.contains_key(RULES_KEY).then(|| parser.into());
        return Some(Plan::Parser(ParserPlan { ledger: prefix, sinks, parser }));
    }
    let (Source::Directory(directory), item) =
        (spec.connector.as_ref()?.source.clone()?, items::item(queue, role)?);
    Some(Plan::Connector(ConnectorPlan {
        era: item.era,
        count: item.instances.len() as u32,
        directory,
        sink: Box::new(spec.sink.clone().unwrap_or_default()),
        parser,
        failed_max: if spec.failed_max == 0 { DEFAULT_FAILED_MAX } else { spec.failed_max },
    }))
}
