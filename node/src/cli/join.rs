//! `quayside join`: has a running cluster let this node in, and then serves.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::Args;
use quayside_client::Client;
use quayside_client::v1::JoinRequest;

use super::WrongCall;
use crate::config::Config;
use crate::data_folder::{DataFolder, Entry};

#[derive(Args)]
#[command(
    after_help = "Example: quayside join --name n4 --server http://127.0.0.1:7400 --token JOIN_TOKEN \\\n             \
    --api-listen 127.0.0.1:7430 --peer-listen 127.0.0.1:7431 --amqp-listen 127.0.0.1:5675"
)]
pub struct Join {
    /// The node's configuration, which needs no seeds and no secret
    #[arg(long, value_name = "FILE", required_unless_present = "name", conflicts_with = "Draft")]
    config: Option<PathBuf>,
    #[command(flatten)]
    draft: Draft,
}

#[derive(Args)]
struct Draft {
    /// Instead of --config: writes NAME.toml with these settings, and keeps the data in NAME
    #[arg(long)]
    name: Option<String>,
    #[arg(long)]
    zone: Option<String>,
    #[arg(long, value_name = "ADDRESS")]
    api_listen: Option<SocketAddr>,
    #[arg(long, value_name = "ADDRESS")]
    peer_listen: Option<SocketAddr>,
    #[arg(long, value_name = "ADDRESS")]
    amqp_listen: Option<SocketAddr>,
}

impl Draft {
    /// The same command may be run again.
    fn write(self) -> anyhow::Result<PathBuf> {
        let (name, usual) = (self.name.unwrap_or_default(), Config::default());
        ensure!(!name.contains('/'), WrongCall("a name with a slash needs --config".into()));
        let path = PathBuf::from(format!("{name}.toml"));
        let config = Config {
            data: name.clone().into(),
            name,
            zone: self.zone,
            api_listen: self.api_listen.unwrap_or(usual.api_listen),
            peer_listen: self.peer_listen.unwrap_or(usual.peer_listen),
            amqp_listen: self.amqp_listen.unwrap_or(usual.amqp_listen),
            ..usual
        };
        config.check()?;
        let text = format!("{WRITTEN_BY_JOIN}{}", toml::to_string(&config)?);
        let is_free =
            std::fs::read_to_string(&path).map_or(!path.exists(), |old| old.starts_with(WRITTEN_BY_JOIN));
        ensure!(is_free, "{} exists; give it as --config", path.display());
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

const WRITTEN_BY_JOIN: &str =
    "# Written by `quayside join --name`, which overwrites it while this line is here.\n";

/// Returns the configuration to serve with. A node that has joined before needs no client.
pub async fn join(join: Join, client: impl FnOnce() -> anyhow::Result<Client>) -> anyhow::Result<Config> {
    let path = join.config.map_or_else(|| join.draft.write(), Ok)?;
    let config = Config::read(&path)?;
    let folder = DataFolder::lock(&config.data)?;
    if !folder.has_joined() {
        ensure!(
            !folder.store().exists(),
            "{} has a node's data; join with an empty folder",
            folder.path.display()
        );
        config.need_peer_address()?;
        let (name, peer_address) = (config.name.clone(), config.address());
        let entry = client()?
            .join(JoinRequest { name, peer_address, has_peer_tls: config.peer_tls.is_some() })
            .await?;
        folder.join(&Entry { seeds: entry.seeds, secret: entry.secret })?;
        tracing::info!(
            "joining; from now on, start this node with: quayside serve --config {}",
            path.display()
        );
    }
    Ok(config)
}
