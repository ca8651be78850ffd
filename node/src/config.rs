//! A node's configuration file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FILE_BYTES_MAX: u64 = 16 << 20;
const NAME_BYTES_MAX: usize = 255;
const SECRET_BYTES_MIN: usize = 16;

/// Paths are relative to the file.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub name: String,
    pub data: PathBuf,
    pub api_listen: SocketAddr,
    pub peer_listen: SocketAddr,
    /// Where other nodes reach this one, if not at `peer_listen`.
    pub peer_address: Option<String>,
    pub seeds: Vec<String>,
    pub secret_file: Option<PathBuf>,
    /// More files that no stream may read.
    pub private_files: Vec<PathBuf>,
    /// Publishing pauses while the data's disk has less than this free.
    pub disk_reserve_mib: u64,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            name: "n1".into(),
            data: "quayside-data".into(),
            api_listen: ([127, 0, 0, 1], 7400).into(),
            peer_listen: ([127, 0, 0, 1], 7401).into(),
            peer_address: None,
            seeds: Vec::new(),
            secret_file: None,
            private_files: Vec::new(),
            disk_reserve_mib: 512,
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

impl Config {
    pub fn read(path: &Path) -> anyhow::Result<Config> {
        let (mut config, folder): (Config, _) = read_toml(path)?;
        for path in
            [&mut config.data].into_iter().chain(&mut config.secret_file).chain(&mut config.private_files)
        {
            *path = folder.join(&path);
        }
        config.private_files.push(path.to_owned());
        config.check().with_context(|| path.display().to_string())?;
        Ok(config)
    }

    fn check(&self) -> anyhow::Result<()> {
        check_name("node", &self.name).map_err(anyhow::Error::msg)?;
        let is_open_ended = self.peer_listen.ip().is_unspecified() || self.peer_listen.port() == 0;
        if self.peer_address.is_none() && is_open_ended && !self.seeds.is_empty() {
            bail!(
                "peer_listen is {}, so set peer_address to where other nodes reach this one",
                self.peer_listen
            );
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
            self.is_alone() || self.secret_file.is_some(),
            "a node with seeds needs secret_file: a file with the same random text on each node"
        );
        Ok(())
    }

    pub fn address(&self) -> String {
        self.peer_address.clone().unwrap_or_else(|| self.peer_listen.to_string())
    }

    /// No other node is known that could restore this one's data.
    pub fn is_alone(&self) -> bool {
        self.seeds.iter().all(|seed| *seed == self.address())
    }

    /// Without a file it is random, so that no peer gets in.
    pub fn secret(&self) -> anyhow::Result<String> {
        let Some(path) = &self.secret_file else { return Ok(crate::data_folder::random_secret()) };
        let secret =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            secret.trim().len() >= SECRET_BYTES_MIN,
            "{} must hold {SECRET_BYTES_MIN} characters or more",
            path.display()
        );
        Ok(secret.trim().to_owned())
    }
}
