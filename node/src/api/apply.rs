//! Checks a declaration, and puts it in the catalog.

use std::collections::BTreeMap;
use std::path::Path;

use quayside_connectors::{Directory, SinkUrl, check_lookups};
use quayside_core::catalog::settings::INSTANCES_MAX;
use quayside_core::catalog::{Catalog, RESERVED_PREFIX};
use quayside_formats::Settings;
use quayside_protocol::internal::{Declare, QueueRecord, catalog_command};
use quayside_protocol::v1::{
    ApplyRequest, Change, ParserSpec, QueueSpec, StreamSpec, Supervision, connector_spec::Source,
};
use tonic::Status;

use super::access::{Call, need_shared};
use super::{changes, nodes, refused, specs};
use crate::config::{check_labels, check_name};

fn check_item(instances: u32, supervision: Option<&Supervision>) -> Result<(), String> {
    let Supervision { autoscale, instances_min, instances_max, labels, tags, .. } =
        supervision.cloned().unwrap_or_default();
    if instances.max(instances_min).max(instances_max) > INSTANCES_MAX {
        return Err(format!("instances may be at most {INSTANCES_MAX}"));
    }
    if instances_max > 0 && instances_min > instances_max {
        return Err("instances_min is above instances_max".into());
    }
    if !autoscale && instances_min + instances_max > 0 {
        return Err("instances_min and instances_max need autoscale = true".into());
    }
    tags.iter().try_for_each(|tag| check_name("tag", tag))?;
    check_labels(&labels)
}

/// Their later declarations are compared with their first, so most settings are free to change.
fn spare_amqp_clients(spec: &QueueSpec, old: Option<&QueueRecord>) -> Result<(), Status> {
    let name = &spec.name;
    match old {
        None if name.starts_with(RESERVED_PREFIX) => Err(Status::invalid_argument(format!(
            "{name:?} cannot name a queue: AMQP reserves the names that start with {RESERVED_PREFIX:?}"
        ))),
        Some(old @ QueueRecord { origin: Some(_), spec: Some(old_spec), .. }) => {
            need_shared(old)?;
            if old_spec.auto_delete != spec.auto_delete {
                return Err(Status::failed_precondition(format!(
                    "auto_delete of {name:?} cannot change: an AMQP client declared it, and could not do so again"
                )));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

impl Call {
    /// `before` is the latest catalog, and `expected` is as in `Declare`.
    pub async fn declare(
        &self,
        request: ApplyRequest,
        before: &Catalog,
        expected: BTreeMap<String, u64>,
    ) -> Result<Vec<Change>, Status> {
        // A stream reaches the nodes' files and network, which belong to no one environment.
        if !request.streams.is_empty() {
            self.need_all_envs("declare a stream")?;
        }
        let sink_locations = self.check(&request, before).map_err(Status::invalid_argument)?;
        let declare = Declare { request: Some(request.clone()), sink_locations, expected, origin: None };
        let mut after = before.clone();
        after.declare(&declare).map_err(refused)?;
        for spec in &request.queues {
            spare_amqp_clients(spec, before.queue(&request.env, &spec.name).map(AsRef::as_ref))?;
        }
        let changes = changes::between(before, &after, &request);
        if !request.dry_run && after.revision > before.revision {
            let audit = changes.iter().filter(|change| change.action != "unchanged").map(|change| {
                self.audit(
                    &request.env,
                    &format!("{} {}", change.kind, change.action),
                    &change.name,
                    change.differences.join("; "),
                )
            });
            self.commit(Some(catalog_command::Change::Declare(declare)), audit.collect()).await?;
        }
        Ok(changes)
    }

    /// Returns each stream's database.
    fn check(&self, request: &ApplyRequest, catalog: &Catalog) -> Result<BTreeMap<String, String>, String> {
        request.queues.iter().try_for_each(|spec| specs::check("queue", spec))?;
        for StreamSpec { name, replicas, .. } in &request.streams {
            specs::check(
                "stream",
                &QueueSpec { name: name.clone(), replicas: *replicas, ..QueueSpec::default() },
            )?;
        }
        let located = request.streams.iter().map(|stream| match self.check_stream(stream, catalog) {
            Ok(url) => Ok((stream.name.clone(), url.location())),
            Err(problem) => Err(format!("stream {:?}: {problem}", stream.name)),
        });
        located.collect()
    }

    pub fn check_parser(&self, parser: &ParserSpec) -> Result<(), String> {
        let settings = Settings::new(&parser.format, &parser.settings)?;
        settings.rules().map_or(Ok(()), |rules| check_lookups(rules, |path| self.api.own_files.check(path)))
    }

    fn check_stream(&self, stream: &StreamSpec, catalog: &Catalog) -> Result<SinkUrl, String> {
        stream.tags.iter().try_for_each(|tag| check_name("tag", tag))?;
        let connector = stream.connector.as_ref().ok_or("it needs a connector")?;
        let Source::Directory(directory) = connector.source.as_ref().ok_or("its connector needs a type")?;
        Directory::new(directory)?;
        let parser = stream.parser.clone().unwrap_or_default();
        self.check_parser(&parser)?;
        check_item(connector.instances, connector.supervision.as_ref())
            .map_err(|it| format!("connector: {it}"))?;
        check_item(parser.instances, parser.supervision.as_ref()).map_err(|it| format!("parser: {it}"))?;
        if !connector.host.is_empty() {
            check_name("host", &connector.host)?;
        }
        let sink = stream.sink.as_ref().ok_or("it needs a sink")?;
        check_name("table", &sink.table)?;
        let url = SinkUrl::parse(&sink.url)?;
        for path in [Path::new(&directory.path)].into_iter().chain(url.sqlite_path()) {
            if !path.is_absolute() {
                return Err(format!("the path {} must be absolute", path.display()));
            }
            self.api.own_files.check(path)?;
        }
        for name in [&connector.node, &sink.node].into_iter().filter(|name| !name.is_empty()) {
            nodes::store_named(catalog, name).map_err(|status| status.message().to_owned())?;
        }
        Ok(url)
    }
}
