//! `quayside backup`, `restore`, `recover` and `queue recover`.

use std::fs::{self, File};
use std::io::{BufReader, Write, stdout};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use quayside_client::Client;
use quayside_client::v1::RecoverQueuesRequest;
use quayside_core::restore::{Restore, Survivor};
use quayside_core::{Limits, boot};
use serde_json::json;

use super::output::{count, print_list, print_outcome};
use crate::backup_file;
use crate::config::Config;
use crate::data_folder::DataFolder;

fn bar(template: &str, length: u64) -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::new(length)
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear))
}

/// The file appears only when it is whole. Only its owner can read it, as it holds the streams' passwords.
pub async fn backup(path: &Path, client: &Client, json: bool) -> anyhow::Result<()> {
    let (cannot, whole_path) = (|| format!("cannot write {}", path.display()), std::path::absolute(path)?);
    let folder = whole_path.parent().unwrap_or(&whole_path);
    let mut draft = tempfile::NamedTempFile::new_in(folder).with_context(cannot)?;
    let (mut pieces, mut bytes, mut queues) = (client.backup().await?, 0, 0);
    let bar = bar("{wide_bar} {pos} of {len} queues, {msg}", 0)?;
    while let Some(piece) = pieces.message().await.map_err(quayside_client::Error::from)? {
        draft.write_all(&piece.data).with_context(cannot)?;
        (bytes, queues) = (bytes + piece.data.len() as u64, piece.queues);
        bar.set_length(queues);
        bar.set_position(piece.queues_done);
        bar.set_message(indicatif::HumanBytes(bytes).to_string());
    }
    draft.as_file().sync_all().with_context(cannot)?;
    draft.persist(path).with_context(cannot)?;
    File::open(folder)?.sync_all()?;
    drop(bar);
    let sentence =
        format!("wrote {}: {}, {}", path.display(), count(queues, "queue"), indicatif::HumanBytes(bytes));
    Ok(print_outcome(&json!({"queues": queues, "bytes": bytes}), json, sentence)?)
}

pub fn restore(path: &Path, config: &Config, json: bool) -> anyhow::Result<()> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let folder = DataFolder::lock(&config.data)?;
    ensure!(
        !folder.store().exists(),
        "{} has a node's data; restore into an empty folder",
        folder.path.display()
    );
    let draft = tempfile::Builder::new().prefix("restoring-").tempdir_in(&folder.path)?;
    let store = quayside_rocks::open(draft.path())?;
    let mut restore = Restore::new(&store);
    let bar = bar("{wide_bar} {percent}%, {eta} left", file.metadata()?.len())?;
    backup_file::read(BufReader::new(bar.wrap_read(file)), |group, chunk| Ok(restore.add(group, chunk)?))
        .with_context(|| format!("cannot restore {}", path.display()))?;
    let catalog = restore.finish(folder.new_node(config)?, rand::random(), &Limits::default())?;
    drop((store, bar));
    fs::rename(draft.keep(), folder.store())?;
    File::open(&folder.path)?.sync_all()?;
    let queues = catalog.queues.len() as u64;
    let sentence = format!(
        "restored {} into {}; start this node, and let the others join it",
        count(queues, "queue"),
        folder.path.display()
    );
    Ok(print_outcome(&json!({"queues": queues}), json, sentence)?)
}

/// With no `lost`, only shows how recent this node's copy of the catalog is.
pub fn recover(config: &Config, lost: &[String], json: bool) -> anyhow::Result<()> {
    let folder = DataFolder::lock(&config.data)?;
    ensure!(folder.store().exists(), "{} has no node's data", folder.path.display());
    let store = quayside_rocks::open(&folder.store())?;
    let me = boot::identity(&store)?
        .filter(|it| it.founding.is_some())
        .context("this node never joined a cluster")?
        .store;
    let survivor = Survivor::load(&store, &Limits::default())?;
    let (catalog, voters) = (survivor.catalog(), survivor.voters());
    ensure!(catalog.node(me).is_some(), "this node has no copy of the catalog; use another");
    let (revision, names) =
        (catalog.revision, voters.iter().map(|&it| catalog.name_of(it)).collect::<Vec<_>>().join(", "));
    if lost.is_empty() {
        let sentence = format!("this node has revision {revision} of the catalog, whose voters are {names}");
        return Ok(print_outcome(&json!({"revision": revision}), json, sentence)?);
    }
    let store_of = |name: &String| match catalog.node_named(name) {
        Some(node) if node.store == me => bail!("{name} is this node"),
        node => node.map(|node| node.store).with_context(|| format!("there is no node {name:?}")),
    };
    let mut lost = lost.iter().map(store_of).collect::<anyhow::Result<Vec<_>>>()?;
    lost.sort_unstable();
    lost.dedup();
    let left = voters.iter().filter(|&voter| !lost.contains(voter) && catalog.node(*voter).is_some()).count();
    ensure!(
        2 * left <= voters.len(),
        "the catalog's voters are {names}, and a majority of them is left; start them, and use `quayside node remove`"
    );
    survivor.outlive(&lost)?;
    let sentence = format!(
        "removed {}; start this node, and run `quayside queue recover`",
        count(lost.len() as u64, "node")
    );
    Ok(print_outcome(&json!({"revision": revision}), json, sentence)?)
}

pub async fn recover_queues(accept_loss: bool, client: &Client, json: bool) -> anyhow::Result<()> {
    let queues = client.recover_queues(RecoverQueuesRequest { accept_loss }).await?.queues;
    if queues.is_empty() && !json {
        return Ok(writeln!(stdout(), "no queue has lost its majority with a node that was removed")?);
    }
    print_list(&queues, json, ["ENV", "NAME", "OUTCOME"], |queue| {
        let outcome = match (queue.node.as_str(), accept_loss) {
            ("", _) => "no replica is left; delete it with --force".to_owned(),
            (node, true) => format!("goes on from {node}"),
            (node, false) => format!("would go on from {node}, with --accept-loss"),
        };
        [queue.env.clone(), queue.name.clone(), outcome]
    })?;
    Ok(())
}
