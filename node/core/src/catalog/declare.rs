//! What `apply` does to the catalog.

use std::collections::BTreeSet;

use quayside_protocol::internal::{Declare, QueueRecord, StreamRecord};
use quayside_protocol::v1::{QueueSpec, SinkSpec, StreamSpec};

use super::Catalog;

pub const DEFAULT_ENV: &str = "default";

/// Whether a sink is a file, which all parsers must reach on the same node.
pub fn is_on_one_node(sink: &SinkSpec) -> bool {
    sink.url.starts_with("sqlite:")
}

impl Catalog {
    /// Changes all that is declared or, with an error, nothing.
    pub fn declare(&mut self, declare: &Declare) -> Result<(), String> {
        let Some(request) = &declare.request else { return Ok(()) };
        let queues = request.queues.iter().map(|spec| (spec.clone(), None));
        let streams = request.streams.iter();
        let streams =
            streams.map(|spec| (QueueSpec { name: spec.name.clone(), replicas: spec.replicas }, Some(spec)));
        let (mut names, mut changed, mut next_group) = (BTreeSet::new(), Vec::new(), self.next_group);
        for (spec, stream) in queues.chain(streams) {
            let name = spec.name.clone();
            if !names.insert(name.clone()) {
                return Err(format!("\"{name}\" is declared twice; a stream's queue has the stream's name"));
            }
            let old = self.queue(&request.env, &name).map(|old| old.as_ref());
            let mut queue = match old {
                Some(old) if old.stream.is_some() == stream.is_some() => old.clone(),
                Some(_) if stream.is_some() => return Err(format!("a queue is named \"{name}\" already")),
                Some(_) => return Err(format!("a stream is named \"{name}\" already")),
                None => {
                    next_group += 1;
                    QueueRecord { group: next_group - 1, env: request.env.clone(), ..QueueRecord::default() }
                }
            };
            queue.spec = Some(spec);
            if let Some(spec) = stream {
                let location = declare.sink_locations.get(&name).map_or("", String::as_str);
                update_stream(
                    queue.stream.get_or_insert_default(),
                    spec,
                    location,
                    request.forget_earlier_sinks,
                )?;
            }
            if old != Some(&queue) {
                changed.push(queue);
            }
        }
        self.revision += u64::from(!changed.is_empty());
        changed.into_iter().for_each(|queue| self.put(queue));
        Ok(())
    }
}

/// Only the database that a batch was bound for knows whether it has landed, so that one must stay in reach.
fn update_stream(
    stream: &mut StreamRecord,
    spec: &StreamSpec,
    location: &str,
    forget: bool,
) -> Result<(), String> {
    let sink = spec.sink.clone().unwrap_or_default();
    let old_sink = stream.spec.replace(spec.clone()).and_then(|old| old.sink);
    let leaves_home = !stream.sink_home.is_empty() && !sink.node.is_empty() && sink.node != stream.sink_home;
    if leaves_home && !forget {
        return Err(format!(
            "stream \"{}\" has a SQLite file on node {}, where batches may be landing; once it is idle, apply \
             with --forget-earlier-sinks",
            spec.name, stream.sink_home
        ));
    }
    if stream.sink_version == 0 || stream.sink_location != location || (leaves_home && is_on_one_node(&sink))
    {
        stream.earlier_sinks.extend(old_sink.map(|old| (stream.sink_version, old)));
        stream.sink_version += 1;
        stream.sink_location = location.to_owned();
    }
    if forget {
        stream.earlier_sinks.clear();
        if leaves_home || !is_on_one_node(&sink) {
            stream.sink_home.clear();
        }
    }
    Ok(())
}
