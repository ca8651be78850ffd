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
        labels: Default::default(),
        cores: 1,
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
        connector: Some(ConnectorSpec {
            source: Some(Source::Directory(directory)),
            ..ConnectorSpec::default()
        }),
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use quayside_core::connector::{ConnectorPlan, SourceJob, SourceReply};
    use quayside_core::instance::PANICKED;
    use quayside_core::parser::{SinkJob, SinkReply};
    use quayside_core::router::Notice;
    use quayside_core::{Address, Event, packing};
    use quayside_protocol::internal::{Parcel, Report, Role, command::Kind, query::Question};

    use super::*;
    use crate::runtime::Tool;

    struct Idle;

    impl Workshop for Idle {
        fn source(&self, _: &ConnectorPlan) -> Tool<SourceJob, SourceReply> {
            Box::new(|_| SourceReply::Listed(Ok(Vec::new())))
        }

        fn sink(&self) -> Tool<SinkJob, SinkReply> {
            Box::new(|_| SinkReply::Done)
        }
    }

    async fn parser_report(node: &Arc<Node>, problem: &str) -> Report {
        loop {
            let status = node.ask(1, Question::Status(true)).await.unwrap().status.unwrap();
            let mut reports = status.reports.into_iter();
            match reports.find(|it| it.role() == Role::Parser && it.problem == problem) {
                Some(report) => return report,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    #[test]
    fn a_panic_in_an_instance_is_reported_and_retried_while_the_node_goes_on() {
        let test = async {
            let node = start(Idle, 1).await.unwrap();
            let first = parser_report(&node, "").await;
            let Some(Kind::Publish(publish)) = packing::publish(&[Default::default()], 1000).remove(0).kind
            else {
                panic!("it is small");
            };
            // No parser has a sink of this version.
            let parcels =
                vec![Parcel { count: 1, sink_version: 9, packed: publish.packed, ..Parcel::default() }];
            let poison = Notice::Delivered { consumer: 0, parcels, cost: 0, floor: 0 };
            node.tell(Address::Client(first.client), Event::Notice(poison));
            parser_report(&node, PANICKED).await;
            assert!(parser_report(&node, "").await.client > first.client);
        };
        actix::System::new()
            .block_on(async { tokio::time::timeout(Duration::from_secs(60), test).await })
            .unwrap();
    }
}
