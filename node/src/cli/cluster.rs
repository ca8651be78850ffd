//! The commands that call a cluster's API.

use std::io::{Write, stdout};
use std::path::PathBuf;

use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::ApplyRequest;

use super::output::print_json;
use super::{exchange, item, node, printable, queue, rescue, spec_file, stream, tag, tenancy};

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
    /// Inspect and test streams, and edit their rules
    #[command(subcommand)]
    Stream(stream::Verb),
    /// Watch, start, stop, tag and delete the connectors of streams
    #[command(subcommand)]
    Connector(item::Verb),
    /// Watch, start, stop, tag and delete the parsers of streams
    #[command(subcommand)]
    Parser(item::Verb),
    /// Manage the tags of connectors and parsers
    #[command(subcommand)]
    Tag(tag::Verb),
    /// Add, drain and remove nodes, and see what moves between them
    #[command(subcommand)]
    Node(node::Verb),
    /// Show or change the cluster's settings for autoscaling and placement
    #[command(after_help = "Example: quayside settings window_s=300 cluster_instances_max=500")]
    Settings {
        #[arg(value_name = "KEY=VALUE")]
        changes: Vec<String>,
    },
    /// Copy the running cluster's catalog and queues to a file
    Backup { file: PathBuf },
    #[command(flatten)]
    Tenancy(tenancy::Command),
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
        ClusterCommand::Connector(verb) => item::run("connector", verb, client, json).await,
        ClusterCommand::Parser(verb) => item::run("parser", verb, client, json).await,
        ClusterCommand::Tag(verb) => tag::run(verb, client, json).await,
        ClusterCommand::Node(verb) => node::run(verb, client, json).await,
        ClusterCommand::Settings { changes } => node::settings(&changes, client, json).await,
        ClusterCommand::Backup { file } => rescue::backup(&file, client, json).await,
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
