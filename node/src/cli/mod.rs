//! The command line.

mod cluster;
mod exchange;
mod failed;
mod files;
mod item;
mod join;
mod messages;
mod node;
mod output;
mod queue;
mod queue_settings;
mod rescue;
mod rules;
mod spec_file;
mod stream;
mod stream_test;
mod tag;
mod tenancy;
mod tls;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{fmt, io};

use anyhow::anyhow;
use clap::{Parser, Subcommand};
use quayside_client::Client;
use rustix::process::{Signal, set_parent_process_death_signal};

pub use self::output::{printable, some_of};
use crate::config::Config;

/// Lands files and messages in databases, exactly once, while machines fail
#[derive(Parser)]
#[command(
    name = "quayside",
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 wrong call, 3 done but some records failed"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The address of any node, or of several with commas between them
    #[arg(
        long,
        global = true,
        env = "QUAYSIDE_SERVER",
        default_value = "http://127.0.0.1:7400",
        help_heading = "Cluster"
    )]
    server: String,
    /// The first one is in admin.token, in a node's data folder
    #[arg(long, global = true, env = "QUAYSIDE_TOKEN", hide_env_values = true, help_heading = "Cluster")]
    token: Option<String>,
    /// The authority to trust for https:// [default: the system's]
    #[arg(long, global = true, env = "QUAYSIDE_CA", value_name = "FILE", help_heading = "Cluster")]
    ca: Option<PathBuf>,
    /// The environment [default: the token's own, or else default]
    #[arg(
        long,
        global = true,
        env = "QUAYSIDE_ENV",
        default_value = "",
        hide_default_value = true,
        help_heading = "Cluster"
    )]
    env: String,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node. With no configuration, it is a cluster of one on loopback
    Serve {
        #[command(flatten)]
        node: NodeFiles,
        /// For `dev`, which cannot stop its nodes if it is killed
        #[arg(long, hide = true)]
        stop_with_parent: bool,
    },
    /// Add this machine to a running cluster, and run its node
    Join(join::Join),
    /// Make an empty data folder the first node of a new cluster, with all that a backup holds
    Restore {
        file: PathBuf,
        #[command(flatten)]
        node: NodeFiles,
    },
    /// On one stopped node: go on without nodes that are lost for good, and that held the catalog's majority
    Recover {
        #[command(flatten)]
        node: NodeFiles,
        /// Their names. Without it, this only shows how recent this node's catalog is
        #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
        lost: Vec<String>,
    },
    /// Run a cluster on this machine, until stopped
    Dev {
        #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
        nodes: u16,
        /// For the nodes' configurations, data and logs
        #[arg(long)]
        dir: PathBuf,
        /// Let AMQP clients on loopback in as guest / guest, with all rights
        #[arg(long)]
        allow_guest: bool,
    },
    /// Print a file's records as JSON, one on each line
    Parse {
        file: PathBuf,
        #[command(flatten)]
        reading: files::Reading,
    },
    /// Load files into a database, with no server. Run it again to resume
    Load(files::Load),
    /// Make certificates for a cluster
    Tls(tls::Tls),
    #[command(flatten)]
    Cluster(cluster::ClusterCommand),
}

#[derive(clap::Args)]
struct NodeFiles {
    /// The node's configuration
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data folder [default: the configuration's, or quayside-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl NodeFiles {
    fn read(self) -> anyhow::Result<Config> {
        let config = self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        Ok(Config { data: self.data.unwrap_or(config.data), ..config })
    }
}

enum Finish {
    Done,
    SomeFailed,
}

/// An error in the arguments that clap cannot see.
#[derive(Debug)]
struct WrongCall(String);

impl fmt::Display for WrongCall {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

pub fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(Finish::Done) => ExitCode::SUCCESS,
        Ok(Finish::SomeFailed) => ExitCode::from(3),
        // As with `| head`: the reader has all that it wants.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::from(if error.is::<WrongCall>() { 2 } else { 1 })
        }
    }
}

fn start_log() {
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
}

fn run(Arguments { command, server, token, ca, env, json }: Arguments) -> anyhow::Result<Finish> {
    let client = |needed: &str| {
        let token =
            token.ok_or_else(|| WrongCall(format!("give --token or set QUAYSIDE_TOKEN; {needed}")))?;
        anyhow::Ok(
            Client::with_authority(&server, &token, &env, ca.as_deref())
                .map_err(|it| WrongCall(it.to_string()))?,
        )
    };
    let with_server = |error: anyhow::Error| match error.downcast_ref() {
        Some(quayside_client::Error::Connection(cause)) => anyhow!("cannot reach {server}: {cause}"),
        _ => error,
    };
    match command {
        Command::Parse { file, reading } => return files::parse(&file, reading),
        Command::Load(load) => return files::load(load, json),
        Command::Cluster(cluster::ClusterCommand::Stream(stream::Verb::Test(test))) => {
            return stream_test::run(test, json);
        }
        Command::Tls(command) => tls::run(command, json)?,
        Command::Serve { node, stop_with_parent } => {
            if stop_with_parent {
                set_parent_process_death_signal(Some(Signal::KILL))?;
            }
            let config = node.read()?;
            start_log();
            actix::System::new().block_on(crate::serve::serve(config))?;
        }
        Command::Join(join) => {
            start_log();
            actix::System::new().block_on(async {
                let config = join::join(join, || client("`quayside node token` makes a join token")).await;
                crate::serve::serve(config.map_err(with_server)?).await
            })?;
        }
        Command::Restore { file, node } => rescue::restore(&file, &node.read()?, json)?,
        Command::Recover { node, lost } => rescue::recover(&node.read()?, &lost, json)?,
        Command::Dev { nodes, dir, allow_guest } => {
            start_log();
            actix::System::new().block_on(crate::dev::dev(nodes, &dir, allow_guest))?;
        }
        Command::Cluster(command) => actix::System::new().block_on(async {
            let client = client("the first token is in admin.token, in a node's data folder")?;
            cluster::run(command, &client, json).await.map_err(with_server)
        })?,
    }
    Ok(Finish::Done)
}
