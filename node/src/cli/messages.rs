//! The `quayside queue` verbs that send and take messages.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Subcommand;
use quayside_client::Client;
use quayside_client::v1::*;
use serde_json::{Value, json};

use super::files::key_and_value;
use super::output::{count, print_list, print_outcome};
use super::queue_settings::milliseconds;

/// Of one request, when lines are sent.
const BULK_MESSAGES: usize = 1000;
const BULK_BYTES: usize = 1 << 20;
/// No queue takes more, so reading stops there.
const MESSAGE_BYTES_MAX: u64 = 524_288_000;

#[derive(Subcommand)]
pub enum Verb {
    /// Send messages: the arguments, or else a file or standard input
    Send(Send),
    /// Take ready messages, and show their receipts
    Get {
        name: String,
        #[arg(long, value_name = "N", default_value_t = 1)]
        count: u32,
        /// How long to wait for a first message, such as 20s
        #[arg(long, value_name = "TIME", default_value = "0s", value_parser = milliseconds)]
        wait: u64,
        /// Acknowledge them before they are shown
        #[arg(long)]
        auto_ack: bool,
        /// Write only the bodies, as they are; receipts go to standard error
        #[arg(long)]
        raw: bool,
    },
    /// Print each message's body on a line as it comes, and then acknowledge it
    Consume {
        name: String,
        /// Stop after this many
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        count: Option<u64>,
    },
    /// Acknowledge messages, which then leave the queue
    Ack(Receipts),
    /// Give messages back, to be delivered again
    Nack {
        #[command(flatten)]
        receipts: Receipts,
        /// When, such as 30s [default: by the queue's backoff]
        #[arg(long, value_name = "TIME", value_parser = milliseconds)]
        delay: Option<u64>,
    },
    /// Move messages to the failed list
    Reject(Receipts),
    /// Show messages without taking them
    Browse {
        name: String,
        /// The id of the first
        #[arg(long, value_name = "ID", default_value_t = 0)]
        from: u64,
        #[arg(long, value_name = "N", default_value_t = 20)]
        count: u32,
    },
}

#[derive(clap::Args)]
pub struct Send {
    name: String,
    #[arg(value_name = "BODY", conflicts_with_all = ["file", "lines"])]
    bodies: Vec<String>,
    #[arg(long)]
    file: Option<PathBuf>,
    /// Each line that is not empty is a message
    #[arg(long)]
    lines: bool,
    #[arg(long = "header", value_name = "KEY=VALUE", value_parser = key_and_value)]
    headers: Vec<(String, String)>,
    /// Higher ones are delivered first
    #[arg(long, value_name = "N", default_value_t = 0)]
    priority: u8,
    /// Keep them out of reach for this long, such as 10m
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = milliseconds)]
    delay: u64,
    /// Dead-letter them, or else drop them, if they still wait after this long
    #[arg(long, value_name = "TIME", value_parser = milliseconds)]
    ttl: Option<u64>,
    /// Drop the message if the queue has seen this key lately. Further messages get KEY/1, KEY/2 and so on
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
}

#[derive(clap::Args)]
pub struct Receipts {
    name: String,
    #[arg(required = true, value_name = "RECEIPT")]
    receipts: Vec<String>,
    /// Kept in the failed list
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
}

pub async fn run(verb: Verb, client: &Client, json: bool) -> anyhow::Result<()> {
    let env = String::new();
    let (verdict, Receipts { name, receipts, reason }, delay_ms) = match verb {
        Verb::Send(what) => return send(what, client, json).await,
        Verb::Consume { name, count } => {
            return consume(&name, count.unwrap_or(u64::MAX), client, json).await;
        }
        Verb::Get { name, count, wait, auto_ack, raw } => {
            let request = GetRequest {
                env,
                queue: name,
                count,
                wait_ms: wait.try_into().unwrap_or(u32::MAX),
                auto_ack,
            };
            return Ok(print_deliveries(client.get(request).await?.deliveries, raw, json)?);
        }
        Verb::Browse { name, from, count } => {
            let browsed =
                client.browse(BrowseRequest { env, queue: name, from, count }).await?.messages.into_iter();
            let shown = browsed.map(|it| {
                readable(json!({"id": it.id, "state": it.state, "body_bytes": it.body_bytes}), it.message)
            });
            return Ok(print_list(
                &shown.collect::<Vec<_>>(),
                json,
                ["ID", "STATE", "BYTES", "HEADERS", "BODY"],
                |it| {
                    let [id, state, bytes, headers, body] =
                        ["id", "state", "body_bytes", "headers", "body"].map(|key| cell(it, key));
                    [id, state, bytes, headers, body.chars().take(60).collect()]
                },
            )?);
        }
        Verb::Ack(receipts) => (Verdict::Ack, receipts, None),
        Verb::Nack { receipts, delay } => (Verdict::Nack, receipts, delay),
        Verb::Reject(receipts) => (Verdict::Reject, receipts, None),
    };
    let settled = receipts.len() as u64;
    client
        .settle(SettleRequest { env, queue: name, verdict: verdict.into(), receipts, reason, delay_ms })
        .await?;
    Ok(print_outcome(&json!({"settled": settled}), json, format!("settled {}", count(settled, "message")))?)
}

/// Adds the message to `about`. A body that is not UTF-8 goes under `body_base64`.
fn readable(mut about: Value, message: Option<Message>) -> Value {
    let Message { body, headers, priority, .. } = message.unwrap_or_default();
    (about["headers"], about["priority"]) = (json!(headers), priority.into());
    match str::from_utf8(&body) {
        Ok(text) => about["body"] = text.into(),
        Err(_) => about["body_base64"] = BASE64_STANDARD.encode(&body).into(),
    }
    about
}

fn readable_delivery(Delivery { id, earlier_deliveries, message, receipt, .. }: Delivery) -> Value {
    readable(json!({"id": id, "earlier_deliveries": earlier_deliveries, "receipt": receipt}), message)
}

fn cell(shown: &Value, key: &str) -> String {
    match &shown[key] {
        Value::String(text) => text.clone(),
        Value::Null => format!("base64:{}", cell(shown, "body_base64")),
        Value::Object(headers) if headers.is_empty() => String::new(),
        other => other.to_string(),
    }
}

fn print_deliveries(deliveries: Vec<Delivery>, raw: bool, json: bool) -> io::Result<()> {
    if !raw {
        let shown: Vec<_> = deliveries.into_iter().map(readable_delivery).collect();
        let keys = ["id", "receipt", "headers", "body"];
        return print_list(&shown, json, ["ID", "RECEIPT", "HEADERS", "BODY"], |it| {
            keys.map(|key| cell(it, key))
        });
    }
    for Delivery { message, receipt, .. } in deliveries {
        stdout().write_all(&message.unwrap_or_default().body).and_then(|()| stdout().flush())?;
        if !receipt.is_empty() {
            eprintln!("{receipt}");
        }
    }
    Ok(())
}

async fn consume(name: &str, mut left: u64, client: &Client, json: bool) -> anyhow::Result<()> {
    let mut consumer = client.consume(name, left.min(1000) as u32).await?;
    let is_terminal = io::IsTerminal::is_terminal(&stdout());
    while left > 0 {
        let (mut printed, mut text) = (Vec::new(), Vec::new());
        for delivery in consumer.receive().await?.into_iter().take(left.try_into().unwrap_or(usize::MAX)) {
            printed.push(delivery.number);
            match delivery.message.as_ref().map(|message| &message.body) {
                _ if json => write!(text, "{}", readable_delivery(delivery))?,
                Some(body) if is_terminal => {
                    write!(text, "{}", super::printable(&String::from_utf8_lossy(body)))?
                }
                body => text.extend(body.into_iter().flatten()),
            }
            text.push(b'\n');
        }
        stdout().write_all(&text)?;
        left -= printed.len() as u64;
        consumer.settle(Verdict::Ack, printed, "");
    }
    Ok(consumer.finish().await?)
}

fn bodies(
    Send { bodies, file, lines, .. }: &mut Send,
) -> anyhow::Result<Box<dyn Iterator<Item = io::Result<Vec<u8>>>>> {
    if !bodies.is_empty() {
        return Ok(Box::new(std::mem::take(bodies).into_iter().map(|body| Ok(body.into()))));
    }
    let mut input: Box<dyn BufRead> = match file {
        Some(path) => Box::new(BufReader::new(
            File::open(&path).with_context(|| format!("cannot read {}", path.display()))?,
        )),
        None => Box::new(io::stdin().lock()),
    };
    if !*lines {
        let mut body = Vec::new();
        return Ok(Box::new(std::iter::once(
            input.take(MESSAGE_BYTES_MAX + 1).read_to_end(&mut body).map(|_| body),
        )));
    }
    let lines = std::iter::from_fn(move || {
        let mut line = Vec::new();
        let length = input.by_ref().take(MESSAGE_BYTES_MAX + 3).read_until(b'\n', &mut line);
        line.pop_if(|last| *last == b'\n').and_then(|_| line.pop_if(|last| *last == b'\r'));
        length.map(|length| (length > 0).then_some(line)).transpose()
    });
    Ok(Box::new(lines.filter(|line| !line.as_ref().is_ok_and(Vec::is_empty))))
}

async fn send(mut what: Send, client: &Client, json: bool) -> anyhow::Result<()> {
    let mut bodies = bodies(&mut what)?.peekable();
    let model = Message {
        headers: what.headers.into_iter().collect(),
        priority: what.priority.into(),
        delay_ms: what.delay,
        ttl_ms: what.ttl,
        ..Message::default()
    };
    let (mut sent, mut duplicates) = (0, 0);
    while bodies.peek().is_some() {
        let (mut bulk, mut bytes) = (Vec::new(), 0);
        while let Some(body) = bodies.next_if(|body| {
            bytes += body.as_ref().map_or(0, Vec::len);
            bulk.is_empty() || (bulk.len() < BULK_MESSAGES && bytes <= BULK_BYTES)
        }) {
            let (body, place) = (body?, sent + bulk.len() as u64);
            ensure!(
                body.len() as u64 <= MESSAGE_BYTES_MAX,
                "no queue takes a message past {MESSAGE_BYTES_MAX} bytes"
            );
            let key = what
                .idempotency_key
                .as_ref()
                .map(|key| if place == 0 { key.clone() } else { format!("{key}/{place}") });
            bulk.push(Message {
                body: body.into(),
                idempotency_key: key.unwrap_or_default(),
                ..model.clone()
            });
        }
        let length = bulk.len() as u64;
        duplicates += match client.publish(&what.name, bulk).await {
            Err(error) if sent > 0 => anyhow::bail!("after {}: {error}", count(sent, "message")),
            published => published?,
        };
        sent += length;
    }
    let dropped = if duplicates > 0 {
        format!(", and dropped {}", count(duplicates, "duplicate"))
    } else {
        String::new()
    };
    let outcome = json!({"sent": sent - duplicates, "duplicates": duplicates});
    Ok(print_outcome(&outcome, json, format!("sent {}{dropped}", count(sent - duplicates, "message")))?)
}
