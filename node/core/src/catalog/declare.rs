//! What `apply` does to the catalog.

use std::collections::BTreeSet;

use quayside_protocol::internal::{Declare, Mode, QueueRecord, Reason, Refusal, Role, StreamRecord};
use quayside_protocol::v1::{QueueSpec, SinkSpec, StreamSpec};

use super::{Catalog, items, tenants};
use crate::queue::rules::CLASSIC;
use crate::refusal;

pub const DEFAULT_ENV: &str = "default";

/// Whether a sink is a file, which all parsers must reach on the same node.
pub fn is_on_one_node(sink: &SinkSpec) -> bool {
    sink.url.starts_with("sqlite:")
}

impl Catalog {
    /// Changes all that is declared or, with a refusal, nothing.
    pub fn declare(&mut self, declare: &Declare) -> Result<(), Refusal> {
        let Some(request) = &declare.request else { return Ok(()) };
        if !self.tenants.environments.contains_key(&request.env) {
            return Err(tenants::no_environment(&request.env));
        }
        let queues = request.queues.iter().map(|spec| (spec.clone(), None));
        let of_stream = |spec: &StreamSpec| QueueSpec {
            name: spec.name.clone(),
            replicas: spec.replicas,
            ..QueueSpec::default()
        };
        let streams = request.streams.iter().map(|spec| (of_stream(spec), Some(spec)));
        let (mut names, mut changed, mut next_group) = (BTreeSet::new(), Vec::new(), self.next_group);
        let mut with_tags = self.clone();
        for (spec, stream) in queues.chain(streams) {
            let name = spec.name.clone();
            if !names.insert(name.clone()) {
                return Err(invalid(format!(
                    "{name:?} is declared twice; a stream's queue has the stream's name"
                )));
            }
            let old = self.queue(&request.env, &name).map(|old| old.as_ref());
            check_against(old, &spec, stream.is_some(), declare.expected.get(&name).copied())?;
            let mut queue = old.cloned().unwrap_or_else(|| {
                next_group += 1;
                let (env, origin) = (request.env.clone(), declare.origin.clone());
                QueueRecord { group: next_group - 1, env, origin, ..QueueRecord::default() }
            });
            if queue.spec.as_ref() != Some(&spec) {
                (queue.spec, queue.spec_revision) = (Some(spec), self.revision + 1);
            }
            if let Some(spec) = stream {
                let location = declare.sink_locations.get(&name).map_or("", String::as_str);
                let stream = queue.stream.get_or_insert_default();
                update_stream(stream, spec, location, request.forget_earlier_sinks).map_err(invalid)?;
                for role in items::OF_A_STREAM {
                    with_tags.update_item(old, &mut queue, role)?;
                }
            }
            if old != Some(&queue) {
                changed.push(queue);
            }
        }
        let revision = self.revision + u64::from(!changed.is_empty());
        for queue in changed {
            self.keep_rules(&queue);
            self.put(queue);
        }
        (self.revision, self.tags) = (revision, with_tags.tags);
        Ok(())
    }

    /// Only a change of the declared tags counts, so that a file leaves alone what was tagged or untagged by hand.
    fn update_item(
        &mut self,
        old: Option<&QueueRecord>,
        queue: &mut QueueRecord,
        role: Role,
    ) -> Result<(), Refusal> {
        let old = old.filter(|old| items::item(old, role).is_some());
        let (were, are) =
            (old.map(|old| declared_tags(old, role)).unwrap_or_default(), declared_tags(queue, role));
        let (env, autostart) = (queue.env.clone(), items::autostarts(queue, role));
        let (autoscale, was_restored) = (items::supervision(queue, role).autoscale, is_restored(queue));
        let item = items::item_mut(queue, role);
        match old {
            None if was_restored => item.set_mode(Mode::Restored),
            None => item.set_mode(if autostart { Mode::Run } else { Mode::NeverStarted }),
            Some(_) if autostart && matches!(item.mode(), Mode::NeverStarted | Mode::StoppedByOutage) => {
                item.set_mode(Mode::Run);
            }
            // Its nodes may have restarted since it was placed, which from now on would stop it.
            Some(old) if !autostart && items::autostarts(old, role) => item.instances.clear(),
            Some(_) => {}
        }
        item.scaled = if autoscale { item.scaled } else { 0 };
        were.difference(&are).for_each(|tag| items::set_tag(item, tag, false));
        for tag in are.difference(&were) {
            if self.tag(&env, tag).is_none() {
                self.create_tag(&env, tag)?;
            }
            self.need_active_tag(&env, tag)?;
            items::set_tag(item, tag, true);
        }
        Ok(())
    }
}

fn is_restored(queue: &QueueRecord) -> bool {
    items::OF_A_STREAM
        .iter()
        .any(|&role| items::item(queue, role).is_some_and(|it| it.mode() == Mode::Restored))
}

fn declared_tags(queue: &QueueRecord, role: Role) -> BTreeSet<String> {
    let of_stream = queue.stream.iter().flat_map(|stream| &stream.spec).flat_map(|spec| &spec.tags);
    of_stream.chain(&items::supervision(queue, role).tags).cloned().collect()
}

fn invalid(message: String) -> Refusal {
    refusal(Reason::Invalid, message)
}

fn check_against(
    old: Option<&QueueRecord>,
    spec: &QueueSpec,
    is_stream: bool,
    expected: Option<u64>,
) -> Result<(), Refusal> {
    let name = &spec.name;
    if let Some(old) = old.filter(|old| old.stream.is_some() != is_stream || expected == Some(0)) {
        let kind = if old.stream.is_some() { "stream" } else { "queue" };
        return Err(refusal(Reason::Exists, format!("a {kind} is named {name:?} already")));
    }
    if expected.is_some_and(|expected| expected != old.map_or(0, |old| old.spec_revision)) {
        return Err(refusal(Reason::Outdated, format!("{name:?} was changed meanwhile; try again")));
    }
    let nature = |spec: &QueueSpec| (spec.r#type == CLASSIC, spec.transient);
    if old.and_then(|old| old.spec.as_ref()).is_some_and(|old| nature(old) != nature(spec)) {
        return Err(invalid(format!(
            "the type and durability of {name:?} cannot change; make another queue"
        )));
    }
    Ok(())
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
