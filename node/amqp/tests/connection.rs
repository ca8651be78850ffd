//! Any frames in any order, and any answers from the cluster, leave a connection able to end cleanly.

use std::collections::{BTreeSet, VecDeque};

use bytes::{Buf, Bytes, BytesMut};
use quayside_amqp::codec::{self, Frame, Method, Properties, Table, Text};
use quayside_amqp::{Connection, Doorkeeper, Setup, View};
use quayside_core::catalog::{self, Catalog};
use quayside_core::router::{Notice, Request};
use quayside_core::{ClientId, GroupId, Limits, packing, refusal};
use quayside_protocol::internal::{Founding, Parcel, Reason, Remove, catalog_command::Change, command::Kind};
use rand::rngs::Xoshiro256PlusPlus as Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

struct Open;

impl Doorkeeper for Open {
    fn hash_token(&self, _: &str) -> Bytes {
        Bytes::new()
    }

    fn admit(&self, _: &str, _: u64) -> Result<(), String> {
        Ok(())
    }
}

fn text(choices: &[&'static str], rng: &mut Rng) -> Text {
    Text::from_static(choices.choose(rng).unwrap())
}

fn method(rng: &mut Rng) -> Method {
    let queue = text(&["a", "a", "b", "b", "", "amq.rabbitmq.reply-to"], rng);
    let (exchange, consumer_tag) =
        (text(&["", "amq.fanout", "amq.fanout", "x"], rng), text(&["", "", "c"], rng));
    let [yes, no_wait, multiple] = [2, 4, 2].map(|one_in| rng.random_ratio(1, one_in));
    let (delivery_tag, arguments, routing_key) = (rng.random_range(0..3), Table::default(), queue.clone());
    match rng.random_range(0..24) {
        0..5 => {
            let exclusive = queue != "a";
            Method::QueueDeclare {
                queue,
                passive: false,
                durable: true,
                exclusive,
                auto_delete: false,
                no_wait,
                arguments,
            }
        }
        5 => Method::QueueBind { queue, exchange, routing_key, no_wait, arguments },
        6 => Method::QueueDelete { queue, if_unused: yes, if_empty: false, no_wait },
        7..10 => Method::BasicConsume {
            queue,
            consumer_tag,
            no_local: false,
            no_ack: yes,
            exclusive: false,
            no_wait,
            arguments,
        },
        10 => Method::BasicCancel { consumer_tag, no_wait },
        11 => Method::BasicGet { queue, no_ack: yes },
        12 => Method::BasicAck { delivery_tag, multiple },
        13 => Method::BasicNack { delivery_tag, multiple, requeue: yes },
        14 => Method::BasicQos { prefetch_size: 0, prefetch_count: delivery_tag as u16, global: yes },
        15 => Method::BasicRecover { requeue: true },
        16 => Method::ConfirmSelect { no_wait },
        17 => Method::TxSelect {},
        18 => [Method::TxCommit {}, Method::TxRollback {}].choose(rng).unwrap().clone(),
        _ => Method::BasicPublish { exchange, routing_key, mandatory: yes, immediate: false },
    }
}

fn say(input: &mut BytesMut, rng: &mut Rng) {
    let (channel, method) = (rng.random_range(1..=2), method(rng));
    codec::put_method(input, channel, &method);
    if matches!(method, Method::BasicPublish { .. }) != rng.random_ratio(1, 300) {
        let pieces = rng.random_range(0..3);
        codec::put_header(input, channel, 5 * pieces, &Properties::default().encode());
        (0..pieces + u64::from(rng.random_ratio(1, 300)))
            .for_each(|_| codec::put_body(input, channel, b"piece"));
    }
}

/// Stands in for the router, with a real catalog.
struct Cluster {
    catalog: Catalog,
    requests: VecDeque<(ClientId, GroupId, Request)>,
    consumers: BTreeSet<ClientId>,
    deliveries: u64,
}

impl Cluster {
    fn view(&self) -> View {
        View {
            agreed: self.catalog.revision,
            catalog: self.catalog.clone().into(),
            in_touch: true,
            ..View::default()
        }
    }

    fn answer(&mut self, connection: &mut Connection, rng: &mut Rng) {
        let Some((client, group, request)) = self.requests.pop_front() else { return };
        let mut result = Ok(rng.random_range(0..2));
        match &request {
            Request::SubscribeAs(_) => drop(self.consumers.insert(client)),
            Request::Withdraw { .. } => drop(self.consumers.remove(&client)),
            Request::Submit { commands, .. } => match commands[0].kind.clone().unwrap() {
                Kind::Catalog(it) => {
                    result = it
                        .change
                        .map_or(Ok(()), |it| self.catalog.change(it))
                        .map(|()| self.catalog.revision);
                }
                Kind::Close(_) | Kind::CloseIf(_) => {
                    drop(self.catalog.change(Change::Remove(Remove { group, usage: None })))
                }
                _ if rng.random_ratio(1, 20) => {
                    result = Err(refusal(
                        *[Reason::Full, Reason::Overflow, Reason::NotFound].choose(rng).unwrap(),
                        "",
                    ));
                }
                _ => {}
            },
            _ => {}
        }
        connection.show(self.view());
        if let Request::Submit { ticket, .. } | Request::Stop { ticket } | Request::Withdraw { ticket, .. } =
            request
        {
            connection.notice(client, Notice::Done { ticket, result });
        }
    }

    fn deliver(&mut self, connection: &mut Connection, rng: &mut Rng) {
        let Some(&client) = self.consumers.iter().choose(rng) else { return };
        let commands = packing::publish(&vec![packing::Message::default(); 3], 100);
        let Some(Kind::Publish(publish)) = commands[0].kind.clone() else {
            panic!("small messages are not cut")
        };
        let parcels =
            vec![Parcel { number: self.deliveries, count: 3, packed: publish.packed, ..Parcel::default() }];
        self.deliveries += 3;
        connection.notice(client, Notice::Delivered { consumer: client, parcels, cost: 1, floor: 0 });
    }
}

/// Reads the server's frames, which must be well formed, and opens each channel again that it closes.
fn listen(connection: &mut Connection, input: &mut BytesMut, heard: &mut BTreeSet<&str>) {
    let output = connection.output();
    let mut bytes = BytesMut::from(output.copy_to_bytes(output.remaining()));
    while !bytes.is_empty() {
        let Frame::Method(channel, method) = Frame::decode(&mut bytes, 0).unwrap().unwrap() else { continue };
        heard.insert(method.name());
        if let Method::ChannelClose { .. } = method {
            codec::put_method(input, channel, &Method::ChannelCloseOk {});
            codec::put_method(input, channel, &Method::ChannelOpen {});
        }
    }
}

#[test]
fn a_connection_that_has_ended_holds_nothing_whatever_it_was_sent() {
    let mut heard = BTreeSet::new();
    for seed in 0..1000 {
        let rng = &mut Rng::seed_from_u64(seed);
        let catalog = Catalog::founded(&Founding::default());
        let mut cluster =
            Cluster { catalog, requests: VecDeque::new(), consumers: BTreeSet::new(), deliveries: 0 };
        let doorkeeper = Box::new(Open);
        let setup = Setup {
            store: 1,
            boot: 1,
            client: 1 << 40,
            limits: Limits::default(),
            seed,
            allow_guest: true,
            doorkeeper,
        };
        let (mut connection, mut input) =
            (Connection::new(setup, cluster.view(), 0), BytesMut::from(&codec::PROTOCOL_HEADER[..]));
        let (mechanism, response) = ("PLAIN".into(), "\0guest\0guest".into());
        for (channel, method) in [
            (
                0,
                Method::ConnectionStartOk {
                    client_properties: Table::default(),
                    mechanism,
                    response,
                    locale: Text::new(),
                },
            ),
            (0, Method::ConnectionTuneOk { channel_max: 0, frame_max: 0, heartbeat: 0 }),
            (0, Method::ConnectionOpen { virtual_host: "/".into() }),
            (1, Method::ChannelOpen {}),
            (2, Method::ChannelOpen {}),
        ] {
            codec::put_method(&mut input, channel, &method);
        }
        for step in 0..3000 {
            connection.set_time(step * 20);
            match rng.random_range(0..8) {
                _ if step == 300 => connection.hang_up(),
                0 | 1 if step < 300 => say(&mut input, rng),
                2 => cluster.deliver(&mut connection, rng),
                _ => cluster.answer(&mut connection, rng),
            }
            connection.receive(&mut input);
            connection.flush();
            cluster.requests.extend(connection.requests());
            listen(&mut connection, &mut input, &mut heard);
            if connection.is_finished() {
                break;
            }
        }
        assert!(connection.is_finished(), "seed {seed}");
        assert!(cluster.consumers.is_empty(), "seed {seed}");
        assert!(!cluster.catalog.queues.values().any(|queue| catalog::is_exclusive(queue)), "seed {seed}");
    }
    for name in
        ["basic.deliver", "basic.get-ok", "basic.nack", "basic.return", "tx.commit-ok", "connection.close"]
    {
        assert!(heard.contains(name), "no run got as far as {name}");
    }
}
