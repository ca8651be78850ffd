//! A queue's or a stream's failed list.

use quayside_client::Client;
use quayside_client::v1::{Failure, ResolveFailedRequest};
use serde_json::json;

use super::output::{count, print_list, print_outcome};

#[derive(clap::Args)]
pub struct Listing {
    name: String,
    /// The number of the first one to show
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many to show
    #[arg(long, default_value_t = 1000)]
    limit: usize,
}

#[derive(clap::Args)]
pub struct Selection {
    name: String,
    /// As the failed list shows them
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "NUMBER")]
    numbers: Vec<u64>,
    #[arg(long)]
    all: bool,
}

pub async fn list(Listing { name, from, limit }: Listing, client: &Client, json: bool) -> anyhow::Result<()> {
    let mut failures: Vec<Failure> = Vec::new();
    while failures.len() <= limit
        && let page = client.failed(&name, failures.last().map_or(from, |last| last.number + 1)).await?
        && !page.is_empty()
    {
        failures.extend(page);
    }
    let next = failures.get(limit).map(|next| next.number);
    let shown = failures.into_iter().take(limit).map(|mut failure| {
        let (record, mut shown) = (std::mem::take(&mut failure.record), json!(failure));
        shown["record"] = String::from_utf8_lossy(&record).into();
        shown
    });
    print_list(&shown.collect::<Vec<_>>(), json, ["NUMBER", "WHERE", "REASON", "RECORD"], |failure| {
        let text = |key: &str| failure[key].as_str().unwrap_or_default();
        let place = match text("source") {
            "" => format!("message {}", failure["message_id"]),
            source => format!("{source} line {}", failure["line"]),
        };
        [
            failure["number"].to_string(),
            place,
            text("reason").into(),
            text("record").trim_end().chars().take(60).collect(),
        ]
    })?;
    if let Some(next) = next {
        eprintln!("There are more; go on with --from {next}");
    }
    Ok(())
}

pub async fn resolve(
    Selection { name, numbers, all }: Selection,
    replay: bool,
    client: &Client,
    json: bool,
) -> anyhow::Result<()> {
    let request = ResolveFailedRequest { queue: name, numbers, all, ..ResolveFailedRequest::default() };
    let (verb, response) = match replay {
        true => ("replayed", client.replay_failed(request).await?),
        false => ("discarded", client.discard_failed(request).await?),
    };
    Ok(print_outcome(&response, json, format!("{verb} {}", count(response.count, "failure")))?)
}
