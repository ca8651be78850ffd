//! Random frames, each built twice from the same values: with our types, and with the oracle's.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
use amq_protocol::protocol::{self, AMQPClass, BasicProperties};
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable, LongString, ShortString};
use bytes::Bytes;
use fastrand::Rng;
use quayside_amqp::codec::{Frame, Method, Properties, Table, Text, Value};

trait Twin<Theirs>: Sized {
    fn twins(rng: &mut Rng) -> (Self, Theirs);
}

macro_rules! plain_twins {
    ($($kind:ident($($range:tt)?)),*) => {$(
        impl Twin<$kind> for $kind {
            fn twins(rng: &mut Rng) -> ($kind, $kind) {
                let value = rng.$kind($($range)?);
                (value, value)
            }
        }
    )*};
}

plain_twins!(bool(), u8(..), u16(..), u32(..), u64(..));

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(..12)).map(|_| if rng.u8(..8) == 0 { 'é' } else { rng.alphanumeric() }).collect()
}

pub fn noise(rng: &mut Rng, len_max: usize) -> Vec<u8> {
    (0..rng.usize(..=len_max)).map(|_| rng.u8(..)).collect()
}

impl Twin<ShortString> for Text {
    fn twins(rng: &mut Rng) -> (Text, ShortString) {
        let word = word(rng);
        (word.as_str().into(), word.into())
    }
}

impl Twin<ShortString> for Bytes {
    fn twins(rng: &mut Rng) -> (Bytes, ShortString) {
        let (ours, theirs) = Text::twins(rng);
        (ours.into_bytes(), theirs)
    }
}

impl Twin<LongString> for Bytes {
    fn twins(rng: &mut Rng) -> (Bytes, LongString) {
        let bytes = noise(rng, 300);
        (bytes.clone().into(), bytes.into())
    }
}

impl Twin<FieldTable> for Table {
    fn twins(rng: &mut Rng) -> (Table, FieldTable) {
        table(rng, 3)
    }
}

fn table(rng: &mut Rng, levels: u8) -> (Table, FieldTable) {
    let (mut ours, mut theirs) = (Table::default(), FieldTable::default());
    // The oracle sorts its keys.
    for key in ["BCC", "CC", "a", "x-größe", "z"] {
        if rng.bool() {
            let value = value(rng, levels);
            ours.set(key, value.0);
            theirs.insert(key.into(), value.1);
        }
    }
    (ours, theirs)
}

fn value(rng: &mut Rng, levels: u8) -> (Value, AMQPValue) {
    let (bits, bytes) = (rng.u64(..), noise(rng, 20));
    match rng.u8(..if levels == 0 { 15 } else { 17 }) {
        0 => (Value::Bool(bits & 1 == 0), AMQPValue::Boolean(bits & 1 == 0)),
        1 => (Value::I8(bits as _), AMQPValue::ShortShortInt(bits as _)),
        2 => (Value::U8(bits as _), AMQPValue::ShortShortUInt(bits as _)),
        3 => (Value::I16(bits as _), AMQPValue::ShortInt(bits as _)),
        4 => (Value::U16(bits as _), AMQPValue::ShortUInt(bits as _)),
        5 => (Value::I32(bits as _), AMQPValue::LongInt(bits as _)),
        6 => (Value::U32(bits as _), AMQPValue::LongUInt(bits as _)),
        7 => (Value::I64(bits as _), AMQPValue::LongLongInt(bits as _)),
        8 => (Value::F32(bits as _), AMQPValue::Float(bits as _)),
        9 => (Value::F64(bits as _), AMQPValue::Double(bits as _)),
        10 => (
            Value::Decimal(3, bits as _),
            AMQPValue::DecimalValue(DecimalValue { scale: 3, value: bits as _ }),
        ),
        11 => (Value::Text(bytes.clone().into()), AMQPValue::LongString(bytes.into())),
        12 => (Value::Bytes(bytes.clone().into()), AMQPValue::ByteArray(bytes.into())),
        13 => (Value::Timestamp(bits), AMQPValue::Timestamp(bits)),
        14 => (Value::Void, AMQPValue::Void),
        15 => {
            let (ours, theirs): (_, Vec<_>) = (0..bits % 4).map(|_| value(rng, levels - 1)).unzip();
            (Value::Array(ours), AMQPValue::FieldArray(theirs.into()))
        }
        _ => {
            let (ours, theirs) = table(rng, levels - 1);
            (Value::Table(ours), AMQPValue::FieldTable(theirs))
        }
    }
}

pub fn properties(rng: &mut Rng) -> (Properties, BasicProperties) {
    let (mut ours, mut theirs) = (Properties::default(), BasicProperties::default());
    macro_rules! maybe {
        ($($field:ident $setter:ident),*) => {$(
            if rng.bool() {
                let twins = Twin::twins(rng);
                (ours.$field, theirs) = (Some(twins.0), theirs.$setter(twins.1));
            }
        )*};
    }
    maybe! {
        content_type with_content_type, content_encoding with_content_encoding, headers with_headers,
        delivery_mode with_delivery_mode, priority with_priority, correlation_id with_correlation_id,
        reply_to with_reply_to, expiration with_expiration, message_id with_message_id,
        timestamp with_timestamp, kind with_type, user_id with_user_id, app_id with_app_id,
        cluster_id with_cluster_id
    }
    (ours, theirs)
}

/// One of each method.
pub fn methods(rng: &mut Rng) -> Vec<(Method, AMQPClass)> {
    macro_rules! pairs {
        ($($ours:ident = $class:ident $module:ident::$theirs:ident { $($field:ident $(as $other:ident)?),* })*) => {
            vec![$({
                $(let $field = Twin::twins(rng);)*
                #[allow(unused_mut, reason = "some methods have no fields")]
                let mut theirs = protocol::$module::$theirs::default();
                $(pairs!(@field theirs $field $($other)?) = $field.1;)*
                let theirs = AMQPClass::$class(protocol::$module::AMQPMethod::$theirs(theirs));
                (Method::$ours { $($field: $field.0),* }, theirs)
            }),*]
        };
        (@field $method:ident $field:ident) => { $method.$field };
        (@field $method:ident $field:ident $other:ident) => { $method.$other };
    }
    let mut methods = pairs! {
        ConnectionStart = Connection connection::Start {
            version_major, version_minor, server_properties, mechanisms, locales
        }
        ConnectionStartOk = Connection connection::StartOk { client_properties, mechanism, response, locale }
        ConnectionSecure = Connection connection::Secure { challenge }
        ConnectionSecureOk = Connection connection::SecureOk { response }
        ConnectionTune = Connection connection::Tune { channel_max, frame_max, heartbeat }
        ConnectionTuneOk = Connection connection::TuneOk { channel_max, frame_max, heartbeat }
        ConnectionOpen = Connection connection::Open { virtual_host }
        ConnectionOpenOk = Connection connection::OpenOk {}
        ConnectionClose = Connection connection::Close { reply_code, reply_text, class_id, method_id }
        ConnectionCloseOk = Connection connection::CloseOk {}
        ConnectionBlocked = Connection connection::Blocked { reason }
        ConnectionUnblocked = Connection connection::Unblocked {}
        ConnectionUpdateSecret = Connection connection::UpdateSecret { new_secret, reason }
        ConnectionUpdateSecretOk = Connection connection::UpdateSecretOk {}
        ChannelOpen = Channel channel::Open {}
        ChannelOpenOk = Channel channel::OpenOk {}
        ChannelFlow = Channel channel::Flow { active }
        ChannelFlowOk = Channel channel::FlowOk { active }
        ChannelClose = Channel channel::Close { reply_code, reply_text, class_id, method_id }
        ChannelCloseOk = Channel channel::CloseOk {}
        AccessRequest = Access access::Request { realm, exclusive, passive, active, write, read }
        AccessRequestOk = Access access::RequestOk {}
        ExchangeDeclare = Exchange exchange::Declare {
            exchange, kind, passive, durable, auto_delete, internal, no_wait as nowait, arguments
        }
        ExchangeDeclareOk = Exchange exchange::DeclareOk {}
        ExchangeDelete = Exchange exchange::Delete { exchange, if_unused, no_wait as nowait }
        ExchangeDeleteOk = Exchange exchange::DeleteOk {}
        ExchangeBind = Exchange exchange::Bind {
            destination, source, routing_key, no_wait as nowait, arguments
        }
        ExchangeBindOk = Exchange exchange::BindOk {}
        ExchangeUnbind = Exchange exchange::Unbind {
            destination, source, routing_key, no_wait as nowait, arguments
        }
        ExchangeUnbindOk = Exchange exchange::UnbindOk {}
        QueueDeclare = Queue queue::Declare {
            queue, passive, durable, exclusive, auto_delete, no_wait as nowait, arguments
        }
        QueueDeclareOk = Queue queue::DeclareOk { queue, message_count, consumer_count }
        QueueBind = Queue queue::Bind { queue, exchange, routing_key, no_wait as nowait, arguments }
        QueueBindOk = Queue queue::BindOk {}
        QueuePurge = Queue queue::Purge { queue, no_wait as nowait }
        QueuePurgeOk = Queue queue::PurgeOk { message_count }
        QueueDelete = Queue queue::Delete { queue, if_unused, if_empty, no_wait as nowait }
        QueueDeleteOk = Queue queue::DeleteOk { message_count }
        QueueUnbind = Queue queue::Unbind { queue, exchange, routing_key, arguments }
        QueueUnbindOk = Queue queue::UnbindOk {}
        BasicQosOk = Basic basic::QosOk {}
        BasicConsume = Basic basic::Consume {
            queue, consumer_tag, no_local, no_ack, exclusive, no_wait as nowait, arguments
        }
        BasicConsumeOk = Basic basic::ConsumeOk { consumer_tag }
        BasicCancel = Basic basic::Cancel { consumer_tag, no_wait as nowait }
        BasicCancelOk = Basic basic::CancelOk { consumer_tag }
        BasicPublish = Basic basic::Publish { exchange, routing_key, mandatory, immediate }
        BasicReturn = Basic basic::Return { reply_code, reply_text, exchange, routing_key }
        BasicDeliver = Basic basic::Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
        BasicGet = Basic basic::Get { queue, no_ack }
        BasicGetOk = Basic basic::GetOk { delivery_tag, redelivered, exchange, routing_key, message_count }
        BasicGetEmpty = Basic basic::GetEmpty {}
        BasicAck = Basic basic::Ack { delivery_tag, multiple }
        BasicReject = Basic basic::Reject { delivery_tag, requeue }
        BasicRecoverAsync = Basic basic::RecoverAsync { requeue }
        BasicRecover = Basic basic::Recover { requeue }
        BasicRecoverOk = Basic basic::RecoverOk {}
        BasicNack = Basic basic::Nack { delivery_tag, multiple, requeue }
        ConfirmSelect = Confirm confirm::Select { no_wait as nowait }
        ConfirmSelectOk = Confirm confirm::SelectOk {}
        TxSelect = Tx tx::Select {}
        TxSelectOk = Tx tx::SelectOk {}
        TxCommit = Tx tx::Commit {}
        TxCommitOk = Tx tx::CommitOk {}
        TxRollback = Tx tx::Rollback {}
        TxRollbackOk = Tx tx::RollbackOk {}
    };
    // The oracle has no `prefetch_size`.
    let (prefetch_count, global) = (rng.u16(..), rng.bool());
    methods.push((
        Method::BasicQos { prefetch_size: 0, prefetch_count, global },
        AMQPClass::Basic(protocol::basic::AMQPMethod::Qos(protocol::basic::Qos { prefetch_count, global })),
    ));
    methods
}

/// Each method, and each other kind of frame.
pub fn frames(rng: &mut Rng) -> Vec<(Frame, AMQPFrame)> {
    let (channel, body_size, body) = (rng.u16(1..), rng.u64(..), noise(rng, 500));
    let (ours, properties) = properties(rng);
    let mut frames = vec![
        (Frame::Heartbeat, AMQPFrame::Heartbeat),
        (Frame::Body(channel, body.clone().into()), AMQPFrame::Body(channel, body)),
        (
            Frame::Header { channel, body_size, properties: ours.encode() },
            AMQPFrame::Header(channel, AMQPContentHeader { class_id: 60, body_size, properties }),
        ),
    ];
    for (ours, theirs) in methods(rng) {
        let channel = if matches!(theirs, AMQPClass::Connection(_)) { 0 } else { channel };
        frames.push((Frame::Method(channel, ours), AMQPFrame::Method(channel, theirs)));
    }
    frames
}
