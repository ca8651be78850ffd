//! A node of one, in memory, that runs one stream.

use std::sync::Arc;

use anyhow::anyhow;
use quayside_core::Limits;
use quayside_core::boot::{self, Settings};
use quayside_core::catalog::DEFAULT_ENV;
use quayside_protocol::internal::{Declare, catalog_command::Change};
use quayside_protocol::v1::connector_spec::Source;
use quayside_protocol::v1::{ApplyRequest, ConnectorSpec, DirectorySpec, ParserSpec, SinkSpec, StreamSpec};
use quayside_storage::{MemoryEngine, Store};

use crate::runtime::{Node, Workshop};

/// The workshop knows the file and the table, so the stream names neither.
pub async fn start(workshop: impl Workshop + 'static, parsers: u32) -> anyhow::Result<Arc<Node>> {
    let limits = Limits {
        // Nothing crosses a network, so no batch needs chunks.
        entry_bytes: 64 << 20,
        checkpoint_bytes: 1 << 20,
        backlog_batches: 4,
        buffers_outages: false,
        ..Limits::default()
    };
    let store = Store::open(MemoryEngine::default())?;
    let settings = Settings {
        read_traits: quayside_amqp::fields::read_traits,
        name: "load".into(),
        address: String::new(),
        seeds: Vec::new(),
        may_found: true,
        new_store: 1,
        new_token_hash: Default::default(),
    };
    let booted = boot::recover(&store, settings, &limits)?;
    let node = Node::start(store, booted, limits, None, workshop);
    let directory = DirectorySpec { settle_ms: Some(0), ..DirectorySpec::default() };
    let stream = StreamSpec {
        name: "load".into(),
        connector: Some(ConnectorSpec { node: String::new(), source: Some(Source::Directory(directory)) }),
        parser: Some(ParserSpec { instances: parsers, ..ParserSpec::default() }),
        sink: Some(SinkSpec::default()),
        ..StreamSpec::default()
    };
    let request = ApplyRequest { env: DEFAULT_ENV.into(), streams: vec![stream], ..ApplyRequest::default() };
    node.view_when(|view| view.catalog.revision > 0).await;
    let declare = Change::Declare(Declare { request: Some(request), ..Declare::default() });
    node.change(Some(declare), Vec::new()).await.map_err(|refusal| anyhow!(refusal.message))?;
    Ok(node)
}
