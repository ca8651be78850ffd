//! `quayside connector` and `quayside parser`.

use std::io::{Write, stdout};
use std::time::Duration;

use clap::{Args, Subcommand};
use quayside_client::Client;
use quayside_client::v1::*;

use super::output::{count, moment, percent, print_json, print_list};
use super::{WrongCall, printable};

#[derive(Subcommand)]
pub enum Verb {
    /// List them, with their status and problems
    List(Filter),
    /// Show one's instances: where each runs, and why
    Show { name: String },
    /// Show one's recent log
    Log {
        name: String,
        /// How many of the latest lines
        #[arg(long, default_value_t = 100)]
        count: u32,
    },
    /// Show one's statistics: at 15 s steps within a day, and at 10 minutes within a month
    Stats {
        name: String,
        /// How far back
        #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
        last: Duration,
    },
    /// Start those that are stopped or have given up
    Start {
        #[command(flatten)]
        selection: Selection,
        /// After a restore or a recovery: accept that records may land a second time
        #[arg(long)]
        accept_repeats: bool,
    },
    /// Stop them, once they have finished what they hold
    Stop(Selection),
    /// Give them tags
    #[command(after_help = "Example: quayside connector tag nightly,finance --host LPAR1")]
    Tag(Tagging),
    /// Take tags from them
    Untag(Tagging),
    /// Stop and delete them. What is queued and what has landed stays, and `apply` brings them back
    Delete(Selection),
}

#[derive(Args)]
pub struct Filter {
    /// Of their streams
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Any part of the name, the host or a tag
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// The system that the data comes from
    #[arg(long)]
    host: Option<String>,
    /// A node on which they have an instance
    #[arg(long)]
    node: Option<String>,
    #[arg(long)]
    format: Option<String>,
    /// starting, running, ready, stopping, stopped, error or degraded
    #[arg(long)]
    status: Option<String>,
    /// Those that have this tag; repeat it for several
    #[arg(long = "tag", value_name = "TAG")]
    with_tags: Vec<String>,
}

#[derive(Args)]
pub struct Selection {
    #[command(flatten)]
    filter: Filter,
    /// All of the environment
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub struct Tagging {
    /// Separated by commas
    tags: String,
    #[command(flatten)]
    selection: Selection,
}

impl Filter {
    fn of(self, kind: &str) -> ItemFilter {
        let [search, host, node, format, status] =
            [self.search, self.host, self.node, self.format, self.status].map(Option::unwrap_or_default);
        ItemFilter {
            kind: kind.into(),
            names: self.names,
            search,
            host,
            node,
            format,
            status,
            tags: self.with_tags,
        }
    }
}

pub async fn run(kind: &str, verb: Verb, client: &Client, json: bool) -> anyhow::Result<()> {
    let mut request = ChangeItemsRequest::default();
    let mut with_tags = |action, done, Tagging { tags, selection }| {
        request.tags = tags.split(',').map(|tag| tag.trim().to_owned()).collect();
        (action, done, selection)
    };
    let (action, done, Selection { filter, all }) = match verb {
        Verb::List(filter) => return list(filter.of(kind), client, json).await,
        Verb::Show { name } => return show(kind, name, client, json).await,
        Verb::Log { name, count } => return log(kind, name, count, client, json).await,
        Verb::Stats { name, last } => return stats(kind, name, last, client, json).await,
        Verb::Tag(tagging) => with_tags("tag", "tagged", tagging),
        Verb::Untag(tagging) => with_tags("untag", "untagged", tagging),
        Verb::Start { selection, accept_repeats } => {
            request.accept_repeats = accept_repeats;
            ("start", "started", selection)
        }
        Verb::Stop(selection) => ("stop", "stopped", selection),
        Verb::Delete(selection) => ("delete", "deleted", selection),
    };
    let filter = filter.of(kind);
    if all == (filter != ItemFilter { kind: kind.into(), ..ItemFilter::default() }) {
        return Err(WrongCall("give names or filters, or else --all".into()).into());
    }
    let request = ChangeItemsRequest { filter: Some(filter), all, action: action.into(), ..request };
    let items = client.change_items(request).await?.items;
    if json {
        return Ok(print_json(&items)?);
    }
    for item in &items {
        writeln!(stdout(), "{kind} {}: {}", item.name, if item.changed { done } else { "unchanged" })?;
    }
    Ok(writeln!(stdout(), "{} {done}", count(items.iter().filter(|item| item.changed).count() as u64, kind))?)
}

async fn fetch(filter: ItemFilter, client: &Client) -> anyhow::Result<Vec<ItemInfo>> {
    Ok(client.list_items(ListItemsRequest { filter: Some(filter), ..Default::default() }).await?.items)
}

fn print_items(items: &[ItemInfo]) -> std::io::Result<()> {
    print_list(items, false, ["NAME", "STATUS", "USAGE", "NODES", "HOST", "FORMAT", "TAGS"], |item| {
        let nodes: Vec<_> = item.instances.iter().map(|instance| instance.node.as_str()).collect();
        let ItemInfo { name, status, usage_percent, host, format, tags, .. } = item.clone();
        [name, status, percent(usage_percent), nodes.join(" "), host, format, tags.join(", ")]
    })?;
    let mut problems =
        items.iter().flat_map(|item| item.problems.iter().map(|problem| (&item.name, problem)));
    problems.try_for_each(|(name, problem)| writeln!(stdout(), "{name}: {}", printable(problem)))
}

async fn list(filter: ItemFilter, client: &Client, json: bool) -> anyhow::Result<()> {
    let items = fetch(filter, client).await?;
    Ok(if json { print_json(&items) } else { print_items(&items) }?)
}

async fn show(kind: &str, name: String, client: &Client, json: bool) -> anyhow::Result<()> {
    let items =
        fetch(ItemFilter { kind: kind.into(), names: vec![name], ..ItemFilter::default() }, client).await?;
    for item in &items {
        if json {
            return Ok(print_json(item)?);
        }
        print_items(&items)?;
        let on = |is_on| if is_on { "on" } else { "off" };
        let retries = item.retries.map_or("no limit".into(), |retries| retries.to_string());
        let delay = item.retry_delay_s.map_or("up to 5".into(), |delay_s| delay_s.to_string());
        let (autostart, autoscale) = (on(item.autostart), on(item.autoscale));
        writeln!(
            stdout(),
            "\nautostart {autostart}, autoscale {autoscale}, retries: {retries}, {delay} s apart\n"
        )?;
        print_list(&item.instances, false, ["INSTANCE", "STATUS", "USAGE", "NODE", "WHY THERE"], |it| {
            [
                it.number.to_string(),
                it.status.clone(),
                percent(it.usage_percent),
                it.node.clone(),
                it.reason.clone(),
            ]
        })?;
    }
    Ok(())
}

async fn log(kind: &str, name: String, count: u32, client: &Client, json: bool) -> anyhow::Result<()> {
    let request = GetItemLogRequest { kind: kind.into(), name, count, ..Default::default() };
    Ok(print_list(
        &client.get_item_log(request).await?.lines,
        json,
        ["TIME (UTC)", "INSTANCE", "LEVEL", "TEXT"],
        |line| {
            let instance = if line.instance == 0 { String::new() } else { line.instance.to_string() };
            [
                moment(line.time_ms),
                instance,
                if line.is_error { "error" } else { "info" }.into(),
                line.text.clone(),
            ]
        },
    )?)
}

async fn stats(
    kind: &str,
    stream: String,
    last: Duration,
    client: &Client,
    json: bool,
) -> anyhow::Result<()> {
    let from_ms =
        (jiff::Timestamp::now().as_millisecond() as u128).saturating_sub(last.as_millis()).max(1) as u64;
    let samples =
        client.get_statistics(GetStatisticsRequest { stream, from_ms, ..Default::default() }).await?.samples;
    if kind == "connector" {
        return Ok(print_list(&samples, json, ["TIME (UTC)", "USAGE", "ENQUEUED", "STORED"], |it| {
            [
                moment(it.time_ms),
                percent(it.connector_usage_percent),
                it.enqueued.to_string(),
                it.stored.to_string(),
            ]
        })?);
    }
    let header = [
        "TIME (UTC)",
        "USAGE",
        "DEQUEUED",
        "STORED",
        "PARSED",
        "IGNORED",
        "ERRORS",
        "WAITING",
        "INSERTED",
        "BATCHES",
        "UNMATCHED",
        "AMBIGUOUS",
    ];
    Ok(print_list(&samples, json, header, |it| {
        let counts = [
            it.dequeued,
            it.stored,
            it.parsed,
            it.ignored,
            it.errors,
            it.waiting,
            it.inserted,
            it.batches_processed,
            it.unmatched,
            it.ambiguous,
        ];
        std::array::from_fn(|column| match column {
            0 => moment(it.time_ms),
            1 => percent(it.parser_usage_percent),
            _ => counts[column - 2].to_string(),
        })
    })?)
}
