//! `quayside node` and `quayside settings`.

use std::io::{Write, stdout};
use std::time::Duration;

use clap::Subcommand;
use indicatif::ProgressBar;
use quayside_client::Client;
use quayside_client::v1::*;
use serde_json::{Map, Value};

use super::WrongCall;
use super::output::{count, moment, percent, print_fields, print_json, print_list, print_outcome, some_of};

const DRAIN_POLL: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub enum Verb {
    /// List nodes
    List,
    /// Make a token with which new nodes run `quayside join`
    Token {
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = humantime::parse_duration)]
        valid_for: Duration,
    },
    /// Move all work off a node, and wait for that
    Drain {
        name: String,
        /// Return at once; the drain goes on
        #[arg(long)]
        no_wait: bool,
    },
    /// Let a drained node take work again
    Resume { name: String },
    /// Forget a node that is drained or down. It stops, and its data can never rejoin
    Remove {
        name: String,
        /// Even if items are pinned to it, or a queue loses its majority with it
        #[arg(long)]
        force: bool,
    },
    /// Show what placement would do now, and why
    Plan {
        /// As if this node were being drained
        #[arg(long, value_name = "NAME")]
        drain: Vec<String>,
    },
    /// Show what placement has done, and why
    Moves {
        /// How many of the latest
        #[arg(long, default_value_t = 100)]
        count: u32,
    },
}

pub async fn run(verb: Verb, client: &Client, json: bool) -> anyhow::Result<()> {
    match verb {
        Verb::List => list(client, json).await?,
        Verb::Token { valid_for } => {
            let valid_ms = valid_for.as_millis().clamp(1, u64::MAX.into()) as u64;
            let token = client.create_join_token(CreateJoinTokenRequest { valid_ms }).await?;
            if !json {
                let until = moment(token.expires_ms);
                eprintln!(
                    "Until {until} UTC, run on each new node: quayside join --name NAME --server URL --token TOKEN"
                );
            }
            print_outcome(&token, json, token.secret.clone())?;
        }
        Verb::Drain { name, no_wait } => drain(name, no_wait, client, json).await?,
        Verb::Resume { name } => {
            let response = client.resume_node(NodeRequest { node: name.clone() }).await?;
            print_outcome(&response, json, format!("node {name} takes work again"))?;
        }
        Verb::Remove { name, force } => {
            let response = client.remove_node(RemoveNodeRequest { node: name.clone(), force }).await?;
            print_outcome(&response, json, format!("node {name}: removed"))?;
        }
        Verb::Plan { drain } => match client.plan_moves(PlanMovesRequest { drain }).await?.moves {
            moves if moves.is_empty() && !json => writeln!(stdout(), "nothing needs to move")?,
            moves => print_moves(&moves, json)?,
        },
        Verb::Moves { count } => {
            print_moves(&client.list_moves(ListMovesRequest { count }).await?.moves, json)?
        }
    }
    Ok(())
}

async fn list(client: &Client, json: bool) -> anyhow::Result<()> {
    let header =
        ["NAME", "ADDRESS", "STATUS", "CATALOG", "REPLICAS", "LEADERS", "INSTANCES", "USAGE", "LABELS"];
    Ok(print_list(&client.nodes().await?, json, header, |node| {
        let [replicas, leaders, instances] =
            [node.replicas, node.leaders, node.instances].map(|it| it.to_string());
        let labels: Vec<_> = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let NodeInfo { name, address, status, role, usage_percent, .. } = node.clone();
        [name, address, status, role, replicas, leaders, instances, percent(usage_percent), labels.join(" ")]
    })?)
}

fn print_moves(moves: &[Move], json: bool) -> std::io::Result<()> {
    print_list(moves, json, ["TIME (UTC)", "ENV", "NAME", "WHAT", "FROM", "TO", "REASON"], |made| {
        let Move { time_ms, env, name, what, from, to, reason } = made.clone();
        [moment(time_ms), env, name, what, from, to, reason]
    })
}

async fn drain(node: String, no_wait: bool, client: &Client, json: bool) -> anyhow::Result<()> {
    let bar = ProgressBar::new_spinner();
    loop {
        let state = client.drain_node(NodeRequest { node: node.clone() }).await?;
        let left = format!(
            "{} and {} to move",
            count(state.replicas, "replica"),
            count(state.instances, "instance")
        );
        if state.drained || no_wait {
            bar.finish_and_clear();
            let mut sentence = format!("node {node}: {}", if state.drained { "drained" } else { &left });
            if !state.pinned.is_empty() {
                sentence += &format!("; no other node may run {}", some_of(&state.pinned));
            }
            return Ok(print_outcome(&state, json, sentence)?);
        }
        bar.set_message(left);
        tokio::time::sleep(DRAIN_POLL).await;
    }
}

pub async fn settings(changes: &[String], client: &Client, json: bool) -> anyhow::Result<()> {
    let mut patch = ClusterSettings::default();
    let mut fields = Map::new();
    for change in changes {
        let wrong = |problem: String| WrongCall(format!("{change}: {problem}"));
        let (key, value) = change.split_once('=').ok_or_else(|| wrong("give KEY=VALUE".into()))?;
        let value = value
            .trim()
            .to_lowercase()
            .parse()
            .map_err(|_| wrong("give a whole number, true or false".into()))?;
        fields.insert(key.trim().into(), value);
        patch = serde_json::from_value(Value::Object(fields.clone()))
            .map_err(|error| wrong(error.to_string()))?;
    }
    let settings = match changes {
        [] => client.get_settings(GetSettingsRequest {}).await?,
        _ => client.update_settings(patch).await?,
    };
    if json {
        return Ok(print_json(&settings)?);
    }
    let settings = serde_json::json!(settings);
    let fields: Vec<_> =
        settings.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value)).collect();
    Ok(print_fields("SETTING", "VALUE", &fields)?)
}
