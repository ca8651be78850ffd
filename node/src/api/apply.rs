//! Checks a declaration, and puts it in the catalog.

use std::collections::BTreeMap;
use std::path::Path;

use quayside_connectors::{Directory, SinkUrl};
use quayside_core::catalog::Catalog;
use quayside_formats::Settings;
use quayside_protocol::internal::Declare;
use quayside_protocol::v1::{ApplyRequest, Change, StreamSpec, connector_spec::Source};
use tonic::Status;

use super::{Api, LEADER_WAIT, changes, environment, from_leader, refused};
use crate::config::check_name;

const REPLICAS_MAX: u32 = 9;
const PARSERS_MAX: u32 = 64;

impl Api {
    pub(super) async fn apply_declared(&self, mut request: ApplyRequest) -> Result<Vec<Change>, Status> {
        request.env = environment(&request.env)?.to_owned();
        // An empty change goes first. So the comparison is with the latest catalog, and a call that times out for
        // want of a leader leaves nothing behind to take effect later.
        let latest = from_leader("the catalog", async {
            let revision = self.node.declare(Declare::default()).await.map_err(refused)?;
            Ok::<_, Status>(self.node.view_when(|view| view.catalog.revision >= revision).await.catalog)
        });
        let before = latest.await??;
        let sink_locations = self.check(&request, &before).map_err(Status::invalid_argument)?;
        let declare = Declare { request: Some(request.clone()), sink_locations };
        let mut after = Catalog::clone(&before);
        after.declare(&declare).map_err(Status::failed_precondition)?;
        if !request.dry_run && after.revision > before.revision {
            let declared = tokio::time::timeout(LEADER_WAIT, self.node.declare(declare)).await;
            let unsure =
                |_| Status::unavailable("the catalog lost its leader; the change may yet take effect");
            let revision = declared.map_err(unsure)?.map_err(refused)?;
            // It has committed, so a node that lags is no reason to fail.
            let _ =
                tokio::time::timeout(LEADER_WAIT, self.node.view_when(|view| view.agreed >= revision)).await;
        }
        Ok(changes::between(&before, &after, &request))
    }

    /// Returns each stream's database.
    fn check(&self, request: &ApplyRequest, catalog: &Catalog) -> Result<BTreeMap<String, String>, String> {
        let queues = request.queues.iter().map(|queue| ("queue", &queue.name, queue.replicas));
        for (kind, name, replicas) in
            queues.chain(request.streams.iter().map(|it| ("stream", &it.name, it.replicas)))
        {
            check_name(kind, name)?;
            if replicas > REPLICAS_MAX {
                return Err(format!("{kind} {name:?}: replicas may be at most {REPLICAS_MAX}"));
            }
        }
        let located = request.streams.iter().map(|stream| match self.check_stream(stream, catalog) {
            Ok(url) => Ok((stream.name.clone(), url.location())),
            Err(problem) => Err(format!("stream {:?}: {problem}", stream.name)),
        });
        located.collect()
    }

    fn check_stream(&self, stream: &StreamSpec, catalog: &Catalog) -> Result<SinkUrl, String> {
        stream.tags.iter().try_for_each(|tag| check_name("tag", tag))?;
        let connector = stream.connector.as_ref().ok_or("it needs a connector")?;
        let Source::Directory(directory) = connector.source.as_ref().ok_or("its connector needs a type")?;
        Directory::new(directory)?;
        let parser = stream.parser.clone().unwrap_or_default();
        Settings::new(&parser.format, &parser.settings)?;
        if parser.instances > PARSERS_MAX {
            return Err(format!("instances may be at most {PARSERS_MAX}"));
        }
        let sink = stream.sink.as_ref().ok_or("it needs a sink")?;
        check_name("table", &sink.table)?;
        let url = SinkUrl::parse(&sink.url)?;
        for path in [Path::new(&directory.path)].into_iter().chain(url.sqlite_path()) {
            if !path.is_absolute() {
                return Err(format!("the path {} must be absolute", path.display()));
            }
            self.own_files.check(path)?;
        }
        let unknown = |name: &&String| !name.is_empty() && catalog.node_named(name).is_none();
        if let Some(name) = [&connector.node, &sink.node].into_iter().find(unknown) {
            let known: Vec<_> = catalog.nodes.iter().map(|node| node.name.as_str()).collect();
            return Err(format!("there is no node {name:?}; the nodes are {}", known.join(", ")));
        }
        Ok(url)
    }
}
