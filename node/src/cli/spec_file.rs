//! The file that declares queues and streams.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use quayside_protocol::v1::connector_spec::Source;
use quayside_protocol::v1::{
    ApplyRequest, ConnectorSpec, DirectorySpec, ParserSpec, QueueSpec, SinkSpec, StreamSpec, Supervision,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Value;

use crate::config::read_toml;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpecFile {
    #[serde(default)]
    queue: Vec<QueueSpec>,
    #[serde(default)]
    stream: Vec<Stream>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stream {
    name: String,
    #[serde(default)]
    tags: Vec<String>,
    replicas: Option<NonZeroU32>,
    failed_max: Option<std::num::NonZeroU64>,
    connector: Option<Connector>,
    #[serde(default)]
    parser: Parser,
    sink: Option<Sink>,
}

#[derive(Deserialize)]
struct Connector {
    #[serde(default)]
    node: String,
    #[serde(default)]
    host: String,
    instances: Option<NonZeroU32>,
    /// Those of its supervision and of its type.
    #[serde(flatten)]
    keys: toml::Table,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum SourceKeys {
    Directory {
        path: PathBuf,
        #[serde(default)]
        pattern: String,
        settle_ms: Option<u64>,
    },
}

#[derive(Default, Deserialize)]
struct Parser {
    #[serde(default)]
    format: String,
    instances: Option<NonZeroU32>,
    /// Those of its supervision, and the format's, which that checks.
    #[serde(flatten)]
    settings: toml::Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sink {
    url: String,
    table: Option<String>,
    #[serde(default)]
    node: String,
}

/// Makes its paths absolute, since the nodes run elsewhere.
pub fn read(path: &Path) -> anyhow::Result<ApplyRequest> {
    let (file, folder): (SpecFile, _) = read_toml(path)?;
    ensure!(
        file.queue.len() + file.stream.len() > 0,
        "{} declares no [[queue]] and no [[stream]]",
        path.display()
    );
    let streams = file.stream.into_iter().map(|stream| {
        let place = format!("{}, stream {:?}", path.display(), stream.name);
        stream.into_spec(&folder).context(place)
    });
    Ok(ApplyRequest {
        queues: file.queue,
        streams: streams.collect::<Result<_, _>>()?,
        ..ApplyRequest::default()
    })
}

fn or_0(number: Option<NonZeroU32>) -> u32 {
    number.map_or(0, NonZeroU32::get)
}

fn from_keys<T: DeserializeOwned>(keys: toml::Table) -> anyhow::Result<T> {
    keys.try_into()
        .map_err(|error: toml::de::Error| anyhow!("{}", error.to_string().trim().replace('\n', " ")))
}

/// `None` if it has none of those keys.
fn take_supervision(keys: &mut toml::Table) -> anyhow::Result<Option<Supervision>> {
    let known = serde_json::json!(Supervision::default());
    let own: toml::Table;
    (own, *keys) = std::mem::take(keys).into_iter().partition(|(key, _)| known.get(key).is_some());
    (!own.is_empty()).then(|| from_keys(own)).transpose()
}

/// Links are left alone: they may point elsewhere on the nodes.
fn absolute(folder: &Path, path: &Path) -> anyhow::Result<String> {
    let mut whole = PathBuf::new();
    for part in folder.join(path).components() {
        if part != std::path::Component::ParentDir || whole.is_symlink() || !whole.pop() {
            whole.push(part);
        }
    }
    whole.into_os_string().into_string().ok().context("a path is not UTF-8")
}

impl Stream {
    fn into_spec(mut self, folder: &Path) -> anyhow::Result<StreamSpec> {
        let connector = self.connector.map(|Connector { node, host, instances, mut keys }| {
            let supervision = take_supervision(&mut keys).context("connector")?;
            let SourceKeys::Directory { path, pattern, settle_ms } = from_keys(keys).context("connector")?;
            let source =
                Source::Directory(DirectorySpec { path: absolute(folder, &path)?, pattern, settle_ms });
            anyhow::Ok(ConnectorSpec {
                node,
                host,
                instances: or_0(instances),
                supervision,
                source: Some(source),
            })
        });
        let supervision = take_supervision(&mut self.parser.settings).context("parser")?;
        let sink = self.sink.map(|Sink { url, table, node }| {
            let parsed = quayside_connectors::SinkUrl::parse(&url).map_err(anyhow::Error::msg)?;
            let in_folder = parsed.sqlite_path().map(|path| absolute(folder, path)).transpose()?;
            let url = in_folder.map_or(url, |path| format!("sqlite:{path}"));
            anyhow::Ok(SinkSpec { url, table: table.unwrap_or_else(|| self.name.clone()), node })
        });
        let mut settings = BTreeMap::new();
        for (key, value) in self.parser.settings {
            flatten(key, value, &mut settings)?;
        }
        quayside_connectors::inline_files(&mut settings, folder).map_err(anyhow::Error::msg)?;
        Ok(StreamSpec {
            tags: self.tags,
            connector: connector.transpose()?,
            parser: Some(ParserSpec {
                format: self.parser.format,
                instances: or_0(self.parser.instances),
                settings,
                supervision,
            }),
            sink: sink.transpose()?,
            replicas: or_0(self.replicas),
            failed_max: self.failed_max.map_or(0, |max| max.get()),
            name: self.name,
        })
    }
}

/// Into the form that `--set` takes: dotted keys, and lists with commas.
fn flatten(key: String, value: Value, settings: &mut BTreeMap<String, String>) -> anyhow::Result<()> {
    let text = match value {
        Value::Table(table) => {
            return table
                .into_iter()
                .try_for_each(|(inner, value)| flatten(format!("{key}.{inner}"), value, settings));
        }
        Value::Array(items) => {
            let texts: Option<Vec<_>> =
                items.iter().map(|item| item.as_str().filter(|it| !it.contains(','))).collect();
            let Some(texts) = texts else { bail!("each item of {key} must be a text without a comma") };
            texts.join(",")
        }
        Value::String(text) => text,
        Value::Float(_) if key.starts_with("parameter.") => {
            bail!("put the value of {key} in quotes, so that it stays exact")
        }
        other => other.to_string(),
    };
    settings.insert(key, text);
    Ok(())
}
