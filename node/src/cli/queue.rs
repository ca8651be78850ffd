//! `quayside queue`.

use std::io;

use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::*;
use serde_json::{Value, json};

use super::exchange::print_bindings;
use super::output::{count, print_fields, print_json, print_list, print_outcome};
use super::queue_settings::Settings;
use super::{failed, messages, rescue};

#[derive(Subcommand)]
pub enum Verb {
    /// List queues, with their status and counts
    List(Filter),
    /// Create a queue
    Create {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a queue's settings, counts and bindings
    Show { name: String },
    /// Change some of a queue's settings
    Edit {
        name: String,
        /// Put a setting, named as `show` names it, back to its default
        #[arg(long, value_name = "KEY")]
        reset: Vec<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Create a queue with another's settings, and none of its messages
    Duplicate { name: String, new_name: String },
    /// Discard the ready messages
    Purge(Doomed),
    /// Delete a queue and its messages
    Delete(Doomed),
    #[command(flatten)]
    Messages(messages::Verb),
    /// List the messages that were rejected, expired or passed their delivery limit
    Failed(failed::Listing),
    /// Make failed messages ready again
    Replay(failed::Selection),
    /// Discard items of the failed list
    Discard(failed::Selection),
    /// In all environments: have each queue whose majority was removed go on from its best surviving replica
    Recover {
        /// Messages that only the lost nodes had are gone. Without this, it only shows what it would do
        #[arg(long)]
        accept_loss: bool,
    },
}

#[derive(clap::Args)]
pub struct Filter {
    /// Any part of the name, in any case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[arg(long = "type", value_parser = ["quorum", "classic"])]
    kind: Option<String>,
    #[arg(long, value_parser = ["running", "idle", "full", "off", "unavailable"])]
    status: Option<String>,
    #[arg(long, conflicts_with = "transient")]
    durable: bool,
    #[arg(long)]
    transient: bool,
    /// Those of all environments
    #[arg(long)]
    all_envs: bool,
}

#[derive(clap::Args)]
pub struct Doomed {
    name: String,
    /// Even a stream's queue, whose records are then lost, or one that has no leader
    #[arg(long)]
    force: bool,
}

pub async fn run(verb: Verb, client: &Client, json: bool) -> anyhow::Result<()> {
    let env = String::new();
    let (deed, queue) = match verb {
        Verb::List(filter) => return list(filter, client, json).await,
        Verb::Show { name } => {
            return Ok(show(&client.get_queue(QueueRequest { env, queue: name }).await?, json)?);
        }
        Verb::Purge(doomed) => return discard(doomed, false, client, json).await,
        Verb::Delete(doomed) => return discard(doomed, true, client, json).await,
        Verb::Messages(verb) => return messages::run(verb, client, json).await,
        Verb::Failed(listing) => return failed::list(listing, client, json).await,
        Verb::Replay(selection) => return failed::resolve(selection, true, client, json).await,
        Verb::Discard(selection) => return failed::resolve(selection, false, client, json).await,
        Verb::Recover { accept_loss } => return rescue::recover_queues(accept_loss, client, json).await,
        Verb::Create { name, settings } => (
            "created",
            client.create_queue(CreateQueueRequest { env, spec: Some(settings.into_spec(name)) }).await?,
        ),
        Verb::Edit { name, reset, settings } => {
            let spec = Some(settings.into_spec(String::new()));
            ("updated", client.update_queue(UpdateQueueRequest { env, queue: name, spec, reset }).await?)
        }
        Verb::Duplicate { name, new_name } => {
            ("created", client.duplicate_queue(DuplicateQueueRequest { env, queue: name, new_name }).await?)
        }
    };
    Ok(print_outcome(&queue, json, format!("queue {}: {deed}", queue.name))?)
}

async fn discard(
    Doomed { name, force }: Doomed,
    delete: bool,
    client: &Client,
    json: bool,
) -> anyhow::Result<()> {
    let request = DiscardRequest { queue: name.clone(), force, ..DiscardRequest::default() };
    let (deed, gone) = if delete {
        ("deleted with", client.delete_queue(request).await?)
    } else {
        ("purged of", client.purge_queue(request).await?)
    };
    let records = if gone.records > 0 {
        format!(", which held {}", count(gone.records, "record"))
    } else {
        String::new()
    };
    Ok(print_outcome(
        &gone,
        json,
        format!("queue {name}: {deed} {}{records}", count(gone.messages, "message")),
    )?)
}

async fn list(filter: Filter, client: &Client, json: bool) -> anyhow::Result<()> {
    let request = ListQueuesRequest {
        env: String::new(),
        all_envs: filter.all_envs,
        search: filter.search.unwrap_or_default(),
        r#type: filter.kind.unwrap_or_default(),
        status: filter.status.unwrap_or_default(),
        durable: (filter.durable || filter.transient).then_some(filter.durable),
    };
    let header = [
        "NAME",
        "ENV",
        "TYPE",
        "STATUS",
        "LEADER",
        "TOTAL",
        "READY",
        "UNACKED",
        "DELAYED",
        "FAILED",
        "CONSUMERS",
    ];
    Ok(print_list(&client.list_queues(request).await?.queues, json, header, |queue| {
        let known = |text: String| if queue.leader.is_empty() { "-".into() } else { text };
        let counts = [queue.total, queue.ready, queue.unacked, queue.delayed, queue.failed, queue.consumers];
        let [total, ready, unacked, delayed, failed, consumers] =
            counts.map(|count| known(count.to_string()));
        let kind = format!("{}{}", queue.r#type, if queue.durable { "" } else { ", transient" });
        let (leader, QueueInfo { name, env, status, .. }) = (known(queue.leader.clone()), queue.clone());
        [name, env, kind, status, leader, total, ready, unacked, delayed, failed, consumers]
    })?)
}

fn show(queue: &QueueInfo, json: bool) -> io::Result<()> {
    if json {
        return print_json(queue);
    }
    let (state, spec) = (json!(queue), json!(queue.spec));
    let keys = [
        "env",
        "status",
        "exclusive",
        "leader",
        "voters",
        "learners",
        "total",
        "ready",
        "unacked",
        "delayed",
        "failed",
        "bytes",
        "consumers",
        "problems",
    ];
    let mut rows: Vec<_> = keys.map(|key| (key.to_owned(), &state[key])).into();
    let fields = |value| Value::as_object(value).into_iter().flatten();
    rows.extend(
        fields(&spec)
            .filter(|(key, _)| !["name", "webhook"].contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value)),
    );
    rows.extend(
        fields(&spec["webhook"])
            .filter(|(key, _)| *key != "secret")
            .map(|(key, value)| (format!("webhook.{key}"), value)),
    );
    print_fields("QUEUE", &queue.name, &rows)?;
    print_bindings(&queue.bindings)
}
