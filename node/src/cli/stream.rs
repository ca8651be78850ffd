//! `quayside stream`.

use std::io::{Write, stdout};

use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::RecordCounts;

use super::output::print_list;
use super::{failed, printable, rules, stream_test};

#[derive(Subcommand)]
pub enum Verb {
    /// List streams, with their counts and problems
    List,
    /// List a stream's runs: one for each file
    Runs { name: String },
    /// List the records that did not land
    Failed(failed::Listing),
    /// Print a stream's rule file, or list its versions
    Rules(rules::Show),
    /// Store a new version of a stream's rule file
    SetRules(rules::Set),
    /// Check a file's streams from this machine, and show what a sample would become. Nothing is written
    Test(stream_test::Test),
}

pub async fn run(verb: Verb, client: &Client, json: bool) -> anyhow::Result<()> {
    match verb {
        Verb::List => list(client, json).await,
        Verb::Runs { name } => list_runs(&name, client, json).await,
        Verb::Failed(listing) => failed::list(listing, client, json).await,
        Verb::Rules(show) => rules::show(show, client, json).await,
        Verb::SetRules(set) => rules::set(set, client, json).await,
        Verb::Test(_) => unreachable!("it needs no server, and is run before a client is made"),
    }
}

fn cells(counts: Option<RecordCounts>) -> [String; 5] {
    let counts = counts.map(|it| [it.read, it.inserted, it.filtered, it.failed, it.discarded]);
    counts.map_or_else(|| ["-"; 5].map(String::from), |counts| counts.map(|count| count.to_string()))
}

async fn list(client: &Client, json: bool) -> anyhow::Result<()> {
    let streams = client.streams().await?;
    let header =
        ["NAME", "STATUS", "READ", "INSERTED", "FILTERED", "FAILED", "DISCARDED", "TABLE", "DATABASE"];
    print_list(&streams, json, header, |stream| {
        let ([read, inserted, filtered, failed, discarded], stream) = (cells(stream.records), stream.clone());
        [stream.name, stream.status, read, inserted, filtered, failed, discarded, stream.table, stream.sink]
    })?;
    for stream in streams.iter().filter(|_| !json) {
        for problem in &stream.problems {
            writeln!(stdout(), "{}: {}", stream.name, printable(problem))?;
        }
    }
    Ok(())
}

async fn list_runs(name: &str, client: &Client, json: bool) -> anyhow::Result<()> {
    let mut runs = client.runs(name, 0).await?;
    while let Some(next) = runs.last().map(|last| last.id + 1)
        && let page = client.runs(name, next).await?
        && !page.is_empty()
    {
        runs.extend(page);
    }
    let header = ["RUN", "SOURCE", "STATUS", "READ", "INSERTED", "FILTERED", "FAILED", "DISCARDED"];
    Ok(print_list(&runs, json, header, |run| {
        let [read, inserted, filtered, failed, discarded] = cells(run.records);
        let status = if run.finished { "finished" } else { "running" };
        [run.id.to_string(), run.source.clone(), status.into(), read, inserted, filtered, failed, discarded]
    })?)
}
