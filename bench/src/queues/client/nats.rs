//! NATS JetStream. A queue is a work-queue stream in files, with a durable consumer that the server pushes to.
//! Each message is published with a reply subject for its confirm, and is acknowledged by itself.

use anyhow::{Context, bail, ensure};
use bytes::{Buf, BytesMut};
use serde_json::{Value, json};

use super::link::Link;
use super::{Address, Confirm, Consumer, Protocol, Publisher};
use crate::queues::audit::Body;
use crate::queues::broker::NODES;
use crate::queues::workload::{PREFETCH, Shape};

const CONSUMER: &str = "c";
const LINE_END: &[u8] = b"\r\n";

pub struct Nats;

/// Asking again changes nothing.
pub async fn declare(address: &Address, queue: &str) -> anyhow::Result<()> {
    let stream = json!({
        "name": queue, "subjects": [queue], "retention": "workqueue", "storage": "file", "num_replicas": NODES,
    });
    request(address, &format!("STREAM.CREATE.{queue}"), &stream.to_string()).await?;
    let consumer = json!({"stream_name": queue, "config": {
        "durable_name": CONSUMER, "deliver_subject": deliveries(queue), "ack_policy": "explicit",
        "max_ack_pending": PREFETCH,
    }});
    request(address, &format!("CONSUMER.DURABLE.CREATE.{queue}.{CONSUMER}"), &consumer.to_string()).await?;
    Ok(())
}

/// The names of the stream's leader and of its consumer's, which has a Raft group of its own.
pub async fn leaders(address: &Address, queue: &str) -> anyhow::Result<[String; 2]> {
    let leader = async |subject: String| {
        let group = &request(address, &subject, "").await?["cluster"];
        let followers = group["replicas"].as_array().map_or(0, Vec::len);
        ensure!(followers + 1 == NODES, "{subject} shows {group}");
        group["leader"].as_str().map(str::to_owned).with_context(|| format!("{subject} shows no leader"))
    };
    Ok([
        leader(format!("STREAM.INFO.{queue}")).await?,
        leader(format!("CONSUMER.INFO.{queue}.{CONSUMER}")).await?,
    ])
}

fn deliveries(queue: &str) -> String {
    format!("d.{queue}")
}

fn new_inbox() -> String {
    format!("r{:x}", rand::random::<u32>())
}

async fn request(address: &Address, call: &str, body: &str) -> anyhow::Result<Value> {
    let inbox = new_inbox();
    let mut link = subscribe(address, &inbox).await?;
    link.output
        .extend_from_slice(format!("PUB $JS.API.{call} {inbox} {}\r\n{body}\r\n", body.len()).as_bytes());
    let mut answer = None;
    loop {
        link.exchange().await?;
        read(&mut link, |message, _| {
            answer = Some(serde_json::from_slice::<Value>(message.payload)?);
            Ok(())
        })?;
        if let Some(answer) = answer {
            ensure!(answer["error"].is_null(), "{call}: {}", answer["error"]);
            return Ok(answer);
        }
    }
}

/// The subscription goes out with the first exchange.
async fn subscribe(address: &Address, subject: &str) -> anyhow::Result<Link> {
    let mut link = Link::connect(address.port).await?;
    let options = json!({"verbose": false, "pedantic": false});
    link.output.extend_from_slice(format!("CONNECT {options}\r\nSUB {subject} 1\r\n").as_bytes());
    Ok(link)
}

/// Returns once the server has read all that was sent before.
async fn ping(link: &mut Link) -> anyhow::Result<()> {
    link.output.extend_from_slice(b"PING\r\n");
    loop {
        link.exchange().await?;
        if read(link, |_, _| bail!("a message came when none was due"))? {
            return Ok(());
        }
    }
}

impl Protocol for Nats {
    type Publisher = NatsPublisher;
    type Consumer = NatsConsumer;

    async fn publisher(address: &Address, queue: &str, shape: Shape) -> anyhow::Result<NatsPublisher> {
        let inbox = new_inbox();
        let mut link = subscribe(address, &format!("{inbox}.*")).await?;
        ping(&mut link).await?;
        let around_number = [format!("PUB {queue} {inbox}."), format!(" {}\r\n", shape.body_bytes)];
        Ok(NatsPublisher { link, around_number, sent: 0 })
    }

    async fn consumer(address: &Address, queue: &str) -> anyhow::Result<NatsConsumer> {
        let mut link = subscribe(address, &deliveries(queue)).await?;
        ping(&mut link).await?;
        Ok(NatsConsumer { link })
    }
}

pub struct NatsPublisher {
    link: Link,
    /// The line before a body, whose reply subject ends with the message's number.
    around_number: [String; 2],
    sent: u64,
}

impl Publisher for NatsPublisher {
    fn send(&mut self, body: &Body) {
        let ([before, after], [stamp, noise]) = (&self.around_number, body.parts());
        let mut digits = itoa::Buffer::new();
        let number = digits.format(self.sent);
        for part in [before.as_bytes(), number.as_bytes(), after.as_bytes(), stamp, noise, LINE_END] {
            self.link.output.extend_from_slice(part);
        }
        self.sent += 1;
    }

    async fn exchange(&mut self, confirms: &mut Vec<Confirm>) -> anyhow::Result<()> {
        self.link.exchange().await?;
        read(&mut self.link, |Message { subject, payload, .. }, _| {
            // A refusal starts with its error.
            ensure!(payload.starts_with(br#"{"stream":"#), "refused: {}", payload.escape_ascii());
            confirms.push(Confirm::One(number(subject.rsplit(|&byte| byte == b'.').next())?));
            Ok(())
        })?;
        Ok(())
    }
}

pub struct NatsConsumer {
    link: Link,
}

impl Consumer for NatsConsumer {
    async fn receive(&mut self, take: &mut impl FnMut(&[u8]) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.link.exchange().await?;
        read(&mut self.link, |message, output| {
            take(message.payload)?;
            // An empty reply is an acknowledgement.
            for part in [b"PUB ", message.reply.context("a delivery has no reply subject")?, b" 0\r\n\r\n"] {
                output.extend_from_slice(part);
            }
            Ok(())
        })?;
        Ok(())
    }

    async fn finish(mut self) -> anyhow::Result<()> {
        ping(&mut self.link).await
    }
}

#[derive(Debug, PartialEq)]
struct Message<'a> {
    subject: &'a [u8],
    reply: Option<&'a [u8]>,
    payload: &'a [u8],
}

#[derive(Debug, PartialEq)]
enum Operation<'a> {
    Message(Message<'a>),
    Info,
    Ping,
    Pong,
}

/// Passes on each whole message in the input, and returns whether a `PONG` was there.
fn read(
    link: &mut Link,
    mut each: impl FnMut(Message, &mut BytesMut) -> anyhow::Result<()>,
) -> anyhow::Result<bool> {
    let mut ponged = false;
    while let Some((operation, len)) = parse(&link.input)? {
        match operation {
            Operation::Message(message) => each(message, &mut link.output)?,
            Operation::Info => {}
            Operation::Ping => link.output.extend_from_slice(b"PONG\r\n"),
            Operation::Pong => ponged = true,
        }
        link.input.advance(len);
    }
    Ok(ponged)
}

/// The first operation and its length, if all of it is there.
fn parse(input: &[u8]) -> anyhow::Result<Option<(Operation<'_>, usize)>> {
    let Some(newline) = memchr::memchr(b'\n', input) else { return Ok(None) };
    let (line, rest) = input.split_at(newline + 1);
    let mut words = line.trim_ascii_end().split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    let operation = match words.next().unwrap_or_default() {
        b"MSG" => {
            let (subject, _subscription) = (words.next().unwrap_or_default(), words.next());
            let (len, reply) = (number(words.next_back())? as usize, words.next());
            if rest.len() < len + LINE_END.len() {
                return Ok(None);
            }
            let message = Message { subject, reply, payload: &rest[..len] };
            return Ok(Some((Operation::Message(message), line.len() + len + LINE_END.len())));
        }
        b"INFO" => Operation::Info,
        b"PING" => Operation::Ping,
        b"PONG" => Operation::Pong,
        _ => bail!("NATS says {}", line.escape_ascii()),
    };
    Ok(Some((operation, line.len())))
}

fn number(digits: Option<&[u8]>) -> anyhow::Result<u64> {
    Ok(str::from_utf8(digits.unwrap_or_default())?.parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_parsed_only_when_it_is_whole() {
        let cases: [(&[u8], Option<&[u8]>); 2] =
            [(b"MSG q 1 ack.7 4\r\na\r\nb\r\n", Some(b"ack.7")), (b"MSG q 1 4\r\na\r\nb\r\n", None)];
        for (input, reply) in cases {
            assert!((0..input.len()).all(|len| parse(&input[..len]).unwrap().is_none()));
            let message = Operation::Message(Message { subject: b"q", reply, payload: b"a\r\nb" });
            assert_eq!(parse(&[input, b"PING\r\n"].concat()).unwrap(), Some((message, input.len())));
        }
        assert!(parse(b"-ERR 'Slow Consumer'\r\n").is_err());
    }
}
