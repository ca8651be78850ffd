//! A node's configuration file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use quayside_core::catalog::ZONE;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FILE_BYTES_MAX: u64 = 16 << 20;
const NAME_BYTES_MAX: usize = 255;
/// Each heartbeat carries them.
const LABELS_MAX: usize = 32;
const SECRET_BYTES_MIN: usize = 16;

/// Paths are relative to the file.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub name: String,
    /// Nodes that may fail together share one. Replicas are spread over them.
    pub zone: Option<String>,
    pub data: PathBuf,
    pub api_listen: SocketAddr,
    pub peer_listen: SocketAddr,
    /// It has the API's TLS.
    pub amqp_listen: SocketAddr,
    /// Lets AMQP clients on loopback in as guest / guest, with all rights.
    pub allow_guest: bool,
    /// Where other nodes reach this one, if not at `peer_listen`.
    pub peer_address: Option<String>,
    pub seeds: Vec<String>,
    pub secret_file: Option<PathBuf>,
    /// Files that no stream may read. `read` adds the configuration and the files that it names.
    pub private_files: Vec<PathBuf>,
    /// Publishing pauses while the data's disk has less than this free.
    pub disk_reserve_mib: u64,
    /// How long a node that is out of touch with the catalog honours tokens.
    pub token_grace_s: u32,
    /// Lets a port without TLS listen beyond loopback.
    pub allow_unencrypted: bool,
    /// For items that may run only on some nodes.
    pub labels: BTreeMap<String, String>,
    pub api_tls: Option<ApiTls>,
    pub peer_tls: Option<PeerTls>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct ApiTls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct PeerTls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Whoever has a certificate from it is taken for a node.
    pub authority: PathBuf,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            name: "n1".into(),
            zone: None,
            labels: BTreeMap::new(),
            data: "quayside-data".into(),
            api_listen: ([127, 0, 0, 1], 7400).into(),
            peer_listen: ([127, 0, 0, 1], 7401).into(),
            amqp_listen: ([127, 0, 0, 1], 5672).into(),
            allow_guest: false,
            peer_address: None,
            seeds: Vec::new(),
            secret_file: None,
            private_files: Vec::new(),
            disk_reserve_mib: 512,
            token_grace_s: 300,
            allow_unencrypted: false,
            api_tls: None,
            peer_tls: None,
        }
    }
}

/// Returns the file's content, and the folder that its paths are relative to.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> anyhow::Result<(T, PathBuf)> {
    let read = || {
        let file = std::io::Read::take(std::fs::File::open(path)?, FILE_BYTES_MAX + 1);
        let text = std::io::read_to_string(file).context("cannot read it as UTF-8 text")?;
        ensure!(text.len() as u64 <= FILE_BYTES_MAX, "it is larger than {} MiB", FILE_BYTES_MAX >> 20);
        // The library's own rendering quotes the line, which may hold a password.
        let content = toml::from_str(&text).map_err(|error| {
            let before = text.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
            anyhow::anyhow!("line {}: {}", 1 + before.filter(|&&byte| byte == b'\n').count(), error.message())
        })?;
        Ok((content, std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default()))
    };
    read().with_context(|| path.display().to_string())
}

pub fn check_name(kind: &str, name: &str) -> Result<(), String> {
    if name.is_empty()
        || name.len() > NAME_BYTES_MAX
        || name.trim() != name
        || name.contains(char::is_control)
    {
        let start: String = name.chars().take(40).collect();
        return Err(format!(
            "{start:?} cannot name a {kind}: give 1 to {NAME_BYTES_MAX} bytes, with no control character and no \
             space at either end"
        ));
    }
    Ok(())
}

pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<(), String> {
    if labels.len() > LABELS_MAX {
        return Err(format!("there may be at most {LABELS_MAX} labels"));
    }
    labels.iter().flat_map(|(key, value)| [key, value]).try_for_each(|text| check_name("label", text))
}

impl Config {
    pub fn all_labels(&self) -> BTreeMap<String, String> {
        self.labels.clone().into_iter().chain(self.zone.clone().map(|zone| (ZONE.into(), zone))).collect()
    }

    pub fn read(path: &Path) -> anyhow::Result<Config> {
        let (mut config, folder): (Config, _) = read_toml(path)?;
        let api = config.api_tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        let peer = config
            .peer_tls
            .iter_mut()
            .flat_map(|tls| [&mut tls.certificate, &mut tls.key, &mut tls.authority]);
        let mut private_files = vec![path.to_owned()];
        for path in api.chain(peer).chain(&mut config.secret_file).chain(&mut config.private_files) {
            *path = folder.join(&path);
            private_files.push(path.clone());
        }
        // `quayside tls init` leaves the authority's key there, and with it anyone could become a node.
        private_files.extend(config.peer_tls.iter().map(|tls| tls.authority.with_extension("key")));
        (config.data, config.private_files) = (folder.join(&config.data), private_files);
        config.check().with_context(|| path.display().to_string())?;
        Ok(config)
    }

    pub fn check(&self) -> anyhow::Result<()> {
        check_name("node", &self.name).map_err(anyhow::Error::msg)?;
        ensure!(!self.labels.contains_key(ZONE), "give the zone as `zone`, above [labels]");
        check_labels(&self.all_labels()).map_err(anyhow::Error::msg)?;
        if !self.seeds.is_empty() {
            self.need_peer_address()?;
        }
        for (place, address) in self.seeds.iter().chain(&self.peer_address).enumerate() {
            let has_port = address.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok()
            });
            ensure!(has_port, "{address:?} is not a peer address such as \"10.0.0.1:7401\"");
            ensure!(
                place >= self.seeds.len() || !self.seeds[..place].contains(address),
                "seeds lists {address} twice"
            );
        }
        ensure!(
            self.is_alone() || self.secret_file.is_some() || self.peer_tls.is_some(),
            "a node with seeds needs [peer_tls], or secret_file: a file with the same random text on each node"
        );
        ensure!(self.token_grace_s > 0, "token_grace_s must be 1 or more");
        for (port, address, tls, has_tls) in [
            ("api", self.api_listen, "api_tls", self.api_tls.is_some()),
            ("amqp", self.amqp_listen, "api_tls", self.api_tls.is_some()),
            ("peer", self.peer_listen, "peer_tls", self.peer_tls.is_some()),
        ] {
            ensure!(
                has_tls || self.allow_unencrypted || address.ip().to_canonical().is_loopback(),
                "{port}_listen is {address}, which is beyond loopback, so it needs [{tls}] (see `quayside tls`), \
                 or else allow_unencrypted = true"
            );
        }
        Ok(())
    }

    pub fn need_peer_address(&self) -> anyhow::Result<()> {
        let is_open_ended = self.peer_listen.ip().is_unspecified() || self.peer_listen.port() == 0;
        ensure!(
            self.peer_address.is_some() || !is_open_ended,
            "peer_listen is {}, so set peer_address to where other nodes reach this one",
            self.peer_listen
        );
        Ok(())
    }

    pub fn address(&self) -> String {
        self.peer_address.clone().unwrap_or_else(|| self.peer_listen.to_string())
    }

    fn is_alone(&self) -> bool {
        self.seeds.iter().all(|seed| *seed == self.address())
    }

    /// That of `secret_file`.
    pub fn secret(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.secret_file else { return Ok(None) };
        let secret =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            secret.trim().len() >= SECRET_BYTES_MIN,
            "{} must hold {SECRET_BYTES_MIN} characters or more",
            path.display()
        );
        Ok(Some(secret.trim().to_owned()))
    }
}
