//! The commands that call a cluster's API.

use std::io::{Write, stdout};
use std::path::PathBuf;

use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::{ApplyRequest, Failure, RecordCounts};
use serde_json::json;

use super::output::{print_json, print_list};
use super::{printable, spec_file};

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Create or update all that a file declares
    Apply {
        file: PathBuf,
        /// Only show the difference
        #[arg(long)]
        dry_run: bool,
        /// Give up on the streams' earlier databases; a batch that was in flight to one may land twice
        #[arg(long)]
        forget_earlier_sinks: bool,
    },
    /// Inspect queues
    #[command(subcommand)]
    Queue(QueueVerb),
    /// Inspect streams
    #[command(subcommand)]
    Stream(StreamVerb),
    /// Inspect nodes
    #[command(subcommand)]
    Node(NodeVerb),
}

#[derive(Subcommand)]
pub enum QueueVerb {
    /// List queues, with their leaders and counts
    List,
    /// List the messages that consumers rejected
    Failed(FailedList),
}

#[derive(Subcommand)]
pub enum StreamVerb {
    /// List streams, with their counts and problems
    List,
    /// List a stream's runs: one for each file
    Runs { name: String },
    /// List the records that did not land
    Failed(FailedList),
}

#[derive(Subcommand)]
pub enum NodeVerb {
    /// List nodes
    List,
}

#[derive(clap::Args)]
pub struct FailedList {
    name: String,
    /// The number of the first one to show
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many to show
    #[arg(long, default_value_t = 1000)]
    limit: usize,
}

pub async fn run(command: ClusterCommand, client: &Client, json: bool) -> anyhow::Result<()> {
    match command {
        ClusterCommand::Apply { file, dry_run, forget_earlier_sinks } => {
            apply(ApplyRequest { dry_run, forget_earlier_sinks, ..spec_file::read(&file)? }, client, json)
                .await
        }
        ClusterCommand::Queue(QueueVerb::List) => list_queues(client, json).await,
        ClusterCommand::Stream(StreamVerb::List) => list_streams(client, json).await,
        ClusterCommand::Stream(StreamVerb::Runs { name }) => list_runs(&name, client, json).await,
        ClusterCommand::Queue(QueueVerb::Failed(list)) | ClusterCommand::Stream(StreamVerb::Failed(list)) => {
            list_failed(list, client, json).await
        }
        ClusterCommand::Node(NodeVerb::List) => {
            let header = ["NAME", "ADDRESS", "STATUS", "CATALOG", "REPLICAS", "INSTANCES"];
            Ok(print_list(&client.nodes().await?, json, header, |node| {
                let node = node.clone();
                [
                    node.name,
                    node.address,
                    node.status,
                    node.role,
                    node.replicas.to_string(),
                    node.instances.to_string(),
                ]
            })?)
        }
    }
}

async fn apply(request: ApplyRequest, client: &Client, json: bool) -> anyhow::Result<()> {
    let dry_run = request.dry_run;
    let changes = client.apply(request).await?;
    if json {
        return Ok(print_json(&changes)?);
    }
    for change in changes {
        let verb = match (change.action.as_str(), dry_run) {
            ("unchanged", _) => "unchanged".to_owned(),
            (action, true) => format!("would {action}"),
            (action, false) => format!("{action}d"),
        };
        writeln!(stdout(), "{} {}: {verb}", change.kind, change.name)?;
        for difference in change.differences {
            writeln!(stdout(), "    {}", printable(&difference))?;
        }
    }
    Ok(())
}

async fn list_queues(client: &Client, json: bool) -> anyhow::Result<()> {
    let header = ["NAME", "TYPE", "LEADER", "REPLICAS", "READY", "UNACKED", "FAILED", "CONSUMERS"];
    Ok(print_list(&client.queues().await?, json, header, |queue| {
        let known = |text: String| if queue.leader.is_empty() { "-".into() } else { text };
        let [ready, unacked, failed, consumers] =
            [queue.ready, queue.unacked, queue.failed, queue.consumers].map(|count| known(count.to_string()));
        let learners = queue.learners.iter().map(|name| format!("({name})"));
        let replicas = queue.voters.iter().cloned().chain(learners).collect::<Vec<_>>().join(" ");
        let leader = known(queue.leader.clone());
        [queue.name.clone(), queue.r#type.clone(), leader, replicas, ready, unacked, failed, consumers]
    })?)
}

fn cells(counts: Option<RecordCounts>) -> [String; 4] {
    let counts = counts.map(|counts| [counts.read, counts.inserted, counts.filtered, counts.failed]);
    counts.map_or_else(|| ["-"; 4].map(String::from), |counts| counts.map(|count| count.to_string()))
}

async fn list_streams(client: &Client, json: bool) -> anyhow::Result<()> {
    let streams = client.streams().await?;
    let header = ["NAME", "STATUS", "READ", "INSERTED", "FILTERED", "FAILED", "TABLE", "DATABASE"];
    print_list(&streams, json, header, |stream| {
        let ([read, inserted, filtered, failed], stream) = (cells(stream.records), stream.clone());
        [stream.name, stream.status, read, inserted, filtered, failed, stream.table, stream.sink]
    })?;
    for stream in streams.iter().filter(|_| !json) {
        for problem in &stream.problems {
            writeln!(stdout(), "{}: {}", stream.name, printable(problem))?;
        }
    }
    Ok(())
}

async fn list_runs(name: &str, client: &Client, json: bool) -> anyhow::Result<()> {
    let mut runs = client.runs(name, 0).await?;
    while let Some(next) = runs.last().map(|last| last.id + 1)
        && let page = client.runs(name, next).await?
        && !page.is_empty()
    {
        runs.extend(page);
    }
    Ok(print_list(
        &runs,
        json,
        ["RUN", "SOURCE", "STATUS", "READ", "INSERTED", "FILTERED", "FAILED"],
        |run| {
            let [read, inserted, filtered, failed] = cells(run.records);
            let status = if run.finished { "finished" } else { "running" };
            [run.id.to_string(), run.source.clone(), status.into(), read, inserted, filtered, failed]
        },
    )?)
}

async fn list_failed(
    FailedList { name, from, limit }: FailedList,
    client: &Client,
    json: bool,
) -> anyhow::Result<()> {
    let mut failures: Vec<Failure> = Vec::new();
    while failures.len() <= limit
        && let page = client.failed(&name, failures.last().map_or(from, |last| last.number + 1)).await?
        && !page.is_empty()
    {
        failures.extend(page);
    }
    let next = failures.get(limit).map(|next| next.number);
    let shown = failures.into_iter().take(limit).map(|failure| {
        let Failure { number, message_id, run, source, line, reason, record, time_ms } = failure;
        json!({
            "number": number, "message_id": message_id, "run": run, "source": source, "line": line,
            "reason": reason, "record": String::from_utf8_lossy(&record), "time_ms": time_ms,
        })
    });
    print_list(&shown.collect::<Vec<_>>(), json, ["NUMBER", "WHERE", "REASON", "RECORD"], |failure| {
        let text = |key: &str| failure[key].as_str().unwrap_or_default();
        let place = match text("source") {
            "" => format!("message {}", failure["message_id"]),
            source => format!("{source} line {}", failure["line"]),
        };
        [
            failure["number"].to_string(),
            place,
            text("reason").into(),
            text("record").trim_end().chars().take(60).collect(),
        ]
    })?;
    if let Some(next) = next {
        eprintln!("There are more; go on with --from {next}");
    }
    Ok(())
}
