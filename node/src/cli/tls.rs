//! `quayside tls`.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Subcommand, value_parser};

use crate::transport::certificates::{make_authority, make_node};

#[derive(Args)]
pub struct Tls {
    #[command(subcommand)]
    command: Command,
    /// The folder of the authority and the certificates
    #[arg(long, global = true, default_value = "tls")]
    dir: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Make the cluster's authority: ca.pem and ca.key
    Init {
        /// How long it is valid
        #[arg(long, default_value_t = 7300, value_parser = value_parser!(u16).range(1..))]
        days: u16,
    },
    /// Make a node's certificate and key: NAME.pem and NAME.key
    Node {
        name: String,
        /// Each host name and IP address by which clients or other nodes reach it
        #[arg(required = true, value_name = "HOST", value_delimiter = ',')]
        hosts: Vec<String>,
        /// How long it is valid
        #[arg(long, default_value_t = 825, value_parser = value_parser!(u16).range(1..))]
        days: u16,
    },
}

pub fn run(Tls { command, dir }: Tls, json: bool) -> anyhow::Result<()> {
    let files = match command {
        Command::Init { days } => make_authority(&dir, days)?,
        Command::Node { name, hosts, days } => make_node(&dir, &name, &hosts, days)?,
    };
    let wrote = || format!("wrote {} and {}", files.certificate.display(), files.key.display());
    Ok(writeln!(std::io::stdout(), "{}", if json { serde_json::to_string(&files)? } else { wrote() })?)
}
