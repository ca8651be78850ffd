//! Describes what a declaration changes, setting by setting.

use std::collections::{BTreeMap, BTreeSet};

use quayside_core::catalog::{Catalog, items};
use quayside_formats::hide_urls;
use quayside_protocol::RULES_KEY;
use quayside_protocol::internal::QueueRecord;
use quayside_protocol::v1::{ApplyRequest, Change, Supervision, connector_spec::Source};
use serde_json::json;

use super::specs;

pub fn between(before: &Catalog, after: &Catalog, request: &ApplyRequest) -> Vec<Change> {
    let queues = request.queues.iter().map(|queue| ("queue", &queue.name));
    let declared = queues.chain(request.streams.iter().map(|stream| ("stream", &stream.name)));
    let change = |(kind, name): (&str, &String)| {
        let [old, new] =
            [before, after].map(|catalog| catalog.queue(&request.env, name).map(|queue| queue.as_ref()));
        let action = match old {
            None => "create",
            Some(_) if old == new => "unchanged",
            Some(_) => "update",
        };
        let mut differences = differences(old, new);
        let [was, is] =
            [before, after].map(|catalog| new.map_or(0, |queue| catalog.rules_version(queue.group)));
        differences.extend((was != is).then(|| format!("parser.rules: version {is}")));
        Change { kind: kind.into(), name: name.clone(), action: action.into(), differences }
    };
    declared.map(change).collect()
}

fn differences(old: Option<&QueueRecord>, new: Option<&QueueRecord>) -> Vec<String> {
    let [was, is] = [old, new].map(|queue| queue.map(settings).unwrap_or_default());
    let keys: BTreeSet<_> = was.keys().chain(is.keys()).collect();
    let lines = keys.into_iter().filter_map(|key| match (was.get(key), is.get(key)) {
        (Some(was), Some(is)) if was != is => Some(format!("{key}: {was} -> {is}")),
        (Some(was), None) => Some(format!("{key}: {was} -> (default)")),
        (None, Some(is)) => Some(format!("{key}: {is}")),
        _ => None,
    });
    let mut lines: Vec<_> = lines.collect();
    let url =
        |queue: Option<&QueueRecord>| Some(queue?.stream.as_ref()?.spec.as_ref()?.sink.as_ref()?.url.clone());
    if was.get("sink.url") == is.get("sink.url") && url(old) != url(new) {
        lines.push("sink.url: its credentials or options change".into());
    }
    let hidden =
        |queue: Option<&QueueRecord>| queue?.spec.as_ref()?.webhook.clone().map(|it| (it.url, it.secret));
    if was.get("webhook.url") == is.get("webhook.url") && hidden(old) != hidden(new) {
        lines.push("webhook: its path or secret changes".into());
    }
    lines
}

/// Those that are set, with no secret among them.
fn settings(queue: &QueueRecord) -> BTreeMap<String, String> {
    let number = |number: u64| if number == 0 { String::new() } else { number.to_string() };
    let (mut pairs, mut settings) =
        (Vec::new(), queue.spec.as_ref().map(specs::settings).unwrap_or_default());
    if let Some(stream) = &queue.stream {
        let spec = stream.spec.clone().unwrap_or_default();
        let (connector, parser) = (spec.connector.unwrap_or_default(), spec.parser.unwrap_or_default());
        let sink = spec.sink.unwrap_or_default();
        for role in items::OF_A_STREAM {
            let noun = items::noun(role);
            let set = specs::differing(
                &format!("{noun}."),
                json!(items::supervision(queue, role)),
                json!(Supervision::default()),
            );
            settings.extend(set.into_iter().map(|(key, value)| (key, value.to_string())));
            settings.extend(items::item(queue, role).is_none().then(|| (noun.into(), "deleted".into())));
        }
        pairs.extend([
            ("tags", spec.tags.join(", ")),
            ("failed_max", number(spec.failed_max)),
            ("connector.node", connector.node),
            ("connector.host", connector.host),
            ("connector.instances", number(connector.instances.into())),
            ("parser.format", parser.format),
            ("parser.instances", number(parser.instances.into())),
            ("sink.url", stream.sink_location.clone()),
            ("sink.table", sink.table),
            ("sink.node", sink.node),
            ("earlier sinks kept", number(stream.earlier_sinks.len() as u64)),
        ]);
        if let Some(Source::Directory(directory)) = connector.source {
            pairs.extend([("connector.path", directory.path), ("connector.pattern", directory.pattern)]);
            pairs.extend(directory.settle_ms.map(|settle_ms| ("connector.settle_ms", settle_ms.to_string())));
        }
        let shown = parser.settings.into_iter().filter(|(key, _)| key != RULES_KEY);
        settings
            .extend(shown.map(|(key, value)| (format!("parser.{key}"), format!("{:?}", hide_urls(&value)))));
    }
    settings.extend(
        pairs.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value)),
    );
    settings
}
