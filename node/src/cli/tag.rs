//! `quayside tag`.

use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::{CreateTagRequest, ListTagsRequest, UpdateTagRequest};

use super::output::{print_list, print_outcome};

#[derive(Subcommand)]
pub enum Verb {
    /// List the active tags
    List {
        /// The inactive ones too
        #[arg(long)]
        all: bool,
    },
    /// Create a tag
    Create { name: String },
    /// Rename a tag, on each item that has it too
    Rename { name: String, new_name: String },
    /// Keep a tag from being assigned or used in filters. Items keep it
    Deactivate { name: String },
    /// Make an inactive tag active again
    Activate { name: String },
}

pub async fn run(verb: Verb, client: &Client, json: bool) -> anyhow::Result<()> {
    let update = |name, new_name, active| {
        client.update_tag(UpdateTagRequest { name, new_name, active, ..Default::default() })
    };
    let (tag, done) = match verb {
        Verb::List { all } => {
            let tags =
                client.list_tags(ListTagsRequest { inactive_too: all, ..Default::default() }).await?.tags;
            return Ok(print_list(&tags, json, ["NAME", "STATUS", "ITEMS"], |tag| {
                [
                    tag.name.clone(),
                    if tag.active { "active" } else { "inactive" }.into(),
                    tag.items.to_string(),
                ]
            })?);
        }
        Verb::Create { name } => {
            (client.create_tag(CreateTagRequest { name, ..Default::default() }).await?, "created")
        }
        Verb::Rename { name, new_name } => (update(name, Some(new_name), None).await?, "renamed"),
        Verb::Deactivate { name } => (update(name, None, Some(false)).await?, "inactive"),
        Verb::Activate { name } => (update(name, None, Some(true)).await?, "active"),
    };
    Ok(print_outcome(&tag, json, format!("tag {}: {done}", tag.name))?)
}
