//! `quayside exchange`.

use std::io::{self, Write};

use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::*;
use quayside_core::catalog::EXCHANGE_TYPES;
use serde_json::json;

use super::files::key_and_value;
use super::output::{print_fields, print_json, print_list, print_outcome};
use crate::api::describe_arguments;

#[derive(Subcommand)]
pub enum Verb {
    /// List exchanges
    List,
    /// Show an exchange's settings and bindings
    Show { name: String },
    /// Create an exchange
    Create {
        name: String,
        #[arg(long = "type", value_name = "TYPE", default_value = "direct", value_parser = EXCHANGE_TYPES)]
        kind: String,
        /// For AMQP clients that declare it as not durable. It lasts all the same
        #[arg(long)]
        transient: bool,
        /// Delete it when its last binding goes
        #[arg(long)]
        auto_delete: bool,
        /// Let only other exchanges send to it
        #[arg(long)]
        internal: bool,
        /// Where the messages go that match no binding
        #[arg(long, value_name = "EXCHANGE")]
        alternate: Option<String>,
    },
    /// Delete an exchange, with the bindings from it and to it
    Delete {
        name: String,
        /// Only if no binding leads from it
        #[arg(long)]
        if_unused: bool,
    },
    /// Route an exchange's messages to a queue, or to another exchange
    Bind(Route),
    /// Remove the binding that was made with the same arguments
    Unbind(Route),
}

#[derive(clap::Args)]
pub struct Route {
    exchange: String,
    #[arg(required_unless_present = "to_exchange")]
    queue: Option<String>,
    /// Instead of a queue
    #[arg(long, value_name = "EXCHANGE", conflicts_with = "queue")]
    to_exchange: Option<String>,
    /// For a topic exchange it is a pattern, where * is one word and # any number
    #[arg(long, value_name = "KEY")]
    routing_key: Option<String>,
    /// For a headers exchange: a text to match. With x-match=any, one match is enough
    #[arg(long = "header", value_name = "NAME=TEXT", value_parser = key_and_value)]
    headers: Vec<(String, String)>,
    /// The same for a value of any type, such as pages=5. null matches any value
    #[arg(long = "argument", value_name = "NAME=JSON", value_parser = key_and_value)]
    arguments: Vec<(String, String)>,
}

impl From<Route> for BindingRequest {
    fn from(route: Route) -> BindingRequest {
        let headers = route.headers.into_iter().map(|(name, text)| (name, json!(text).to_string()));
        let binding = Binding {
            exchange: route.exchange,
            queue: route.queue.unwrap_or_default(),
            to_exchange: route.to_exchange.unwrap_or_default(),
            routing_key: route.routing_key.unwrap_or_default(),
            arguments: headers.chain(route.arguments).collect(),
        };
        BindingRequest { env: String::new(), binding: Some(binding) }
    }
}

pub async fn run(verb: Verb, client: &Client, json: bool) -> anyhow::Result<()> {
    let env = String::new();
    let print_change = |binding: Binding, deed| {
        print_outcome(&binding, json, format!("exchange {}: {deed} {}", binding.exchange, target(&binding)))
    };
    Ok(match verb {
        Verb::List => list(&client.list_exchanges(ListExchangesRequest { env }).await?.exchanges, json),
        Verb::Show { name } => {
            show(&client.get_exchange(ExchangeRequest { env, exchange: name }).await?, json)
        }
        Verb::Create { name, kind, transient, auto_delete, internal, alternate } => {
            let (sentence, alternate) = (format!("exchange {name}: created"), alternate.unwrap_or_default());
            let spec = Some(ExchangeSpec { name, r#type: kind, transient, auto_delete, internal, alternate });
            print_outcome(&client.create_exchange(CreateExchangeRequest { env, spec }).await?, json, sentence)
        }
        Verb::Delete { name, if_unused } => {
            let sentence = format!("exchange {name}: deleted");
            let request = DeleteExchangeRequest { env, exchange: name, if_unused };
            print_outcome(&client.delete_exchange(request).await?, json, sentence)
        }
        Verb::Bind(route) => print_change(client.bind(route.into()).await?, "bound to"),
        Verb::Unbind(route) => print_change(client.unbind(route.into()).await?, "unbound from"),
    }?)
}

fn target(Binding { queue, to_exchange, .. }: &Binding) -> String {
    if queue.is_empty() { format!("exchange {to_exchange}") } else { format!("queue {queue}") }
}

fn list(exchanges: &[ExchangeInfo], json: bool) -> io::Result<()> {
    print_list(
        exchanges,
        json,
        ["NAME", "TYPE", "BINDINGS", "ALTERNATE"],
        |ExchangeInfo { spec, bindings }| {
            let ExchangeSpec { name, r#type, alternate, .. } = spec.clone().unwrap_or_default();
            [name, r#type, bindings.len().to_string(), alternate]
        },
    )
}

fn show(exchange: &ExchangeInfo, json: bool) -> io::Result<()> {
    if json {
        return print_json(exchange);
    }
    let spec = json!(exchange.spec);
    let fields =
        ["type", "transient", "auto_delete", "internal", "alternate"].map(|key| (key.into(), &spec[key]));
    print_fields("EXCHANGE", spec["name"].as_str().unwrap_or_default(), &fields)?;
    print_bindings(&exchange.bindings)
}

/// As a second table, if there are any.
pub fn print_bindings(bindings: &[Binding]) -> io::Result<()> {
    if bindings.is_empty() {
        return Ok(());
    }
    writeln!(io::stdout())?;
    print_list(bindings, false, ["FROM", "TO", "ROUTING KEY", "ARGUMENTS"], |binding| {
        [binding.exchange.clone(), target(binding), binding.routing_key.clone(), describe_arguments(binding)]
    })
}
