//! The commands that call a cluster's API.

use std::io::{Write, stdout};
use std::path::PathBuf;

use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::ApplyRequest;

use super::output::{print_json, print_list};
use super::{exchange, printable, queue, spec_file, stream, tenancy};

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
    /// Manage queues, and send and take messages
    #[command(subcommand)]
    Queue(Box<queue::Verb>),
    /// Manage exchanges, which route AMQP messages and dead letters to queues
    #[command(subcommand)]
    Exchange(exchange::Verb),
    /// Inspect streams
    #[command(subcommand)]
    Stream(stream::Verb),
    /// Inspect nodes
    #[command(subcommand)]
    Node(NodeVerb),
    #[command(flatten)]
    Tenancy(tenancy::Command),
}

#[derive(Subcommand)]
pub enum NodeVerb {
    /// List nodes
    List,
}

pub async fn run(command: ClusterCommand, client: &Client, json: bool) -> anyhow::Result<()> {
    match command {
        ClusterCommand::Apply { file, dry_run, forget_earlier_sinks } => {
            apply(ApplyRequest { dry_run, forget_earlier_sinks, ..spec_file::read(&file)? }, client, json)
                .await
        }
        ClusterCommand::Queue(verb) => queue::run(*verb, client, json).await,
        ClusterCommand::Exchange(verb) => exchange::run(verb, client, json).await,
        ClusterCommand::Stream(verb) => stream::run(verb, client, json).await,
        ClusterCommand::Tenancy(command) => tenancy::run(command, client, json).await,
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
    let changes = client.apply(request).await?.changes;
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
