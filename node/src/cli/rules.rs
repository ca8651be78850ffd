//! `quayside stream rules` and `set-rules`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use quayside_client::Client;
use quayside_client::v1::{GetRulesRequest, SetRulesRequest};
use quayside_connectors::read_text;

use super::output::{print_json, print_list, print_outcome};

#[derive(clap::Args)]
pub struct Show {
    name: String,
    /// [default: the present one]
    #[arg(long, value_name = "N")]
    at: Option<u64>,
    /// List the versions that are kept
    #[arg(long, conflicts_with = "at")]
    versions: bool,
}

#[derive(clap::Args)]
pub struct Set {
    name: String,
    file: PathBuf,
    /// Refuse unless this is the present version
    #[arg(long, value_name = "N")]
    if_version: Option<u64>,
}

pub async fn show(Show { name, at, versions }: Show, client: &Client, json: bool) -> anyhow::Result<()> {
    let request = GetRulesRequest { stream: name.clone(), version: at.unwrap_or(0), ..Default::default() };
    let file = client.get_rules(request).await?;
    if versions {
        return Ok(print_list(&file.versions, json, ["VERSION"], |version| [version.to_string()])?);
    }
    if json {
        return Ok(print_json(&file)?);
    }
    ensure!(!file.text.is_empty(), "the stream {name:?} has no rules");
    // TOML allows no control character that could steer a terminal.
    Ok(stdout().write_all(file.text.as_bytes())?)
}

pub async fn set(Set { name, file, if_version }: Set, client: &Client, json: bool) -> anyhow::Result<()> {
    let text = read_text(&file).with_context(|| format!("cannot read {}", file.display()))?;
    // As after a redirection that failed. It would let every record through unchecked.
    ensure!(
        !text.is_empty(),
        "{} is empty; to take the rules away, apply the stream without them",
        file.display()
    );
    let request =
        SetRulesRequest { stream: name.clone(), text, expected_version: if_version, ..Default::default() };
    let stored = client.set_rules(request).await?;
    Ok(print_outcome(&stored, json, format!("stream {name}: rules at version {}", stored.version))?)
}
