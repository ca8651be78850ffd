//! `quayside env`, `token`, `usage` and `audit`.

use std::io::{Write, stdout};

use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::*;

use super::output::{count, moment, print_json, print_list, print_outcome};

#[derive(Subcommand)]
pub enum Command {
    /// Manage environments
    #[command(subcommand)]
    Env(EnvVerb),
    /// Manage tokens
    #[command(subcommand)]
    Token(TokenVerb),
    /// Show inbound messages by day, against the tier's monthly limit
    Usage {
        /// As in 2027-01 [default: this month]
        #[arg(long)]
        month: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Show the log of administrative changes
    Audit {
        /// The number of the first entry to show
        #[arg(long, default_value_t = 0)]
        from: u64,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(clap::Args)]
pub struct Scope {
    /// The whole cluster, instead of one environment
    #[arg(long)]
    all_envs: bool,
}

#[derive(Subcommand)]
pub enum EnvVerb {
    /// List environments
    List,
    /// Create an environment
    Create { name: String },
    /// Delete an empty environment, and its tokens
    Delete { name: String },
    /// Switch sends and gets on or off, for --env or for all
    Messaging {
        #[arg(value_parser = ["on", "off"])]
        state: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// Set the monthly limit of inbound messages, for --env or for all
    Tier {
        #[arg(required_unless_present = "none", requires = "monthly_limit")]
        name: Option<String>,
        #[arg(long, value_name = "N")]
        monthly_limit: Option<u64>,
        /// Refuse publishes at the limit, instead of only warning
        #[arg(long)]
        refuse: bool,
        /// Remove the tier
        #[arg(long, conflicts_with_all = ["name", "monthly_limit", "refuse"])]
        none: bool,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Subcommand)]
pub enum TokenVerb {
    /// Create a token, for --env or for all. It is shown only this once
    Create {
        description: String,
        #[arg(long, value_parser = ["admin", "read-only", "messaging"])]
        role: String,
        #[command(flatten)]
        scope: Scope,
    },
    /// List tokens
    List {
        /// Any part of the id or the description, in any case
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        #[arg(long, value_parser = ["admin", "read-only", "messaging"])]
        role: Option<String>,
        #[arg(long, value_name = "true|false", hide_possible_values = true)]
        active: Option<bool>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Stop a token from working, and end its open calls
    Deactivate { id: String },
    /// Make a deactivated token work again
    Activate { id: String },
}

pub async fn run(command: Command, client: &Client, json: bool) -> anyhow::Result<()> {
    let env = String::new();
    match command {
        Command::Env(verb) => run_env(verb, client, json).await,
        Command::Token(verb) => run_token(verb, client, json).await,
        Command::Usage { month, scope: Scope { all_envs } } => print_usage(
            client.get_usage(GetUsageRequest { env, all_envs, month: month.unwrap_or_default() }).await?,
            json,
        ),
        Command::Audit { mut from, scope: Scope { all_envs } } => {
            let mut entries = Vec::new();
            while let page =
                client.list_audit(ListAuditRequest { env: env.clone(), all_envs, from }).await?.entries
                && let Some(last) = page.last()
            {
                from = last.number + 1;
                entries.extend(page);
            }
            Ok(print_list(
                &entries,
                json,
                ["NUMBER", "TIME (UTC)", "TOKEN", "ENV", "ACTION", "TARGET", "DETAIL"],
                |entry| {
                    let AuditEntry { number, time_ms, token, env, action, target, detail } = entry.clone();
                    [number.to_string(), moment(time_ms), token, env, action, target, detail]
                },
            )?)
        }
    }
}

fn describe(tier: &Option<Tier>) -> String {
    tier.as_ref().map_or_else(
        || "none".into(),
        |Tier { name, monthly_limit, refuse }| {
            format!("{name}, {} at {monthly_limit} a month", if *refuse { "refuses" } else { "warns" })
        },
    )
}

fn print_usage(usage: GetUsageResponse, json: bool) -> anyhow::Result<()> {
    if json {
        return Ok(print_json(&usage)?);
    }
    print_list(&usage.days, false, ["DATE (UTC)", "MESSAGES", "RUNNING TOTAL"], |day| {
        [day.date.clone(), day.messages.to_string(), day.running_total.to_string()]
    })?;
    for (env, total) in &usage.environments {
        writeln!(stdout(), "{env}: {}", count(*total, "message"))?;
    }
    let reached = if usage.limit_reached { ". THE LIMIT IS REACHED" } else { "" };
    writeln!(
        stdout(),
        "{}: {}. Tier: {}{reached}",
        usage.month,
        count(usage.total, "message"),
        describe(&usage.tier)
    )?;
    if usage.queues_unanswered > 0 {
        eprintln!("These figures leave out {} with no leader", count(usage.queues_unanswered, "queue"));
    }
    Ok(())
}

async fn run_env(verb: EnvVerb, client: &Client, json: bool) -> anyhow::Result<()> {
    let env = String::new();
    match verb {
        EnvVerb::List => {
            let list = client.list_environments(ListEnvironmentsRequest {}).await?;
            print_list(&list.environments, json, ["NAME", "MESSAGING", "TIER"], |it| {
                let state = match (list.messaging, it.messaging) {
                    (_, false) => "off",
                    (false, true) => "off for all",
                    (true, true) => "on",
                };
                [it.name.clone(), state.into(), describe(&it.tier)]
            })?;
            if !json && list.tier.is_some() {
                writeln!(stdout(), "The tier for all together: {}", describe(&list.tier))?;
            }
        }
        EnvVerb::Create { name } => {
            let created = client.create_environment(EnvironmentRequest { name }).await?;
            print_outcome(&created, json, format!("environment {}: created", created.name))?;
        }
        EnvVerb::Delete { name } => {
            let sentence = format!("environment {name}: deleted");
            print_outcome(&client.delete_environment(EnvironmentRequest { name }).await?, json, sentence)?;
        }
        EnvVerb::Messaging { state, scope: Scope { all_envs } } => {
            let done = client.set_messaging(SetMessagingRequest { env, all_envs, on: state == "on" }).await?;
            print_outcome(&done, json, format!("messaging: {state}"))?;
        }
        EnvVerb::Tier { name, monthly_limit, refuse, scope: Scope { all_envs }, .. } => {
            let tier =
                name.zip(monthly_limit).map(|(name, monthly_limit)| Tier { name, monthly_limit, refuse });
            let sentence = format!("tier: {}", describe(&tier));
            print_outcome(&client.set_tier(SetTierRequest { env, all_envs, tier }).await?, json, sentence)?;
        }
    }
    Ok(())
}

async fn run_token(verb: TokenVerb, client: &Client, json: bool) -> anyhow::Result<()> {
    let env = String::new();
    let (id, active) = match verb {
        TokenVerb::Create { description, role, scope: Scope { all_envs } } => {
            let created =
                client.create_token(CreateTokenRequest { env, all_envs, description, role }).await?;
            if let Some(token) = created.token.as_ref().filter(|_| !json) {
                eprintln!("Token {} is shown only this once:", token.id);
            }
            return Ok(print_outcome(&created, json, created.secret.clone())?);
        }
        TokenVerb::List { search, role, active, scope: Scope { all_envs } } => {
            let request = ListTokensRequest {
                env,
                all_envs,
                search: search.unwrap_or_default(),
                role: role.unwrap_or_default(),
                active,
            };
            let header = ["ID", "ENV", "ROLE", "STATUS", "CREATED (UTC)", "DESCRIPTION"];
            return Ok(print_list(&client.list_tokens(request).await?.tokens, json, header, |token| {
                let Token { id, description, env, role, active, created_ms, .. } = token.clone();
                let (env, status) = (
                    if env.is_empty() { "(all)".into() } else { env },
                    if active { "active" } else { "inactive" },
                );
                [id, env, role, status.into(), moment(created_ms), description]
            })?);
        }
        TokenVerb::Deactivate { id } => (id, false),
        TokenVerb::Activate { id } => (id, true),
    };
    let token = client.set_token_active(SetTokenActiveRequest { id, active }).await?;
    Ok(print_outcome(
        &token,
        json,
        format!("token {}: {}", token.id, if active { "active" } else { "inactive" }),
    )?)
}
