//! Each method of AMQP 0-9-1 and of RabbitMQ's extensions, in one table.

use bytes::{Bytes, BytesMut};

use super::field::{Field, Reader, Writer};
use super::{Error, Table, Text};

/// A row is `class method "name" Variant [reserved] { fields } [reserved];`. Reserved fields are skipped on
/// reading, and written as zeros.
macro_rules! methods {
    ($(
        $class:literal $method:literal $name:literal $variant:ident
        $([$before:ty])? { $($field:ident: $kind:ty),* } $([$($after:ty),*])?;
    )*) => {
        #[derive(Debug, Clone, PartialEq)]
        pub enum Method {
            $(#[doc = concat!("`", $name, "`")] $variant { $($field: $kind),* },)*
        }

        impl Method {
            /// The class and the method number.
            pub fn id(&self) -> (u16, u16) {
                match self {
                    $(Method::$variant { .. } => ($class, $method),)*
                }
            }

            /// The name in the specification, such as `queue.declare`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Method::$variant { .. } => $name,)*
                }
            }

            pub(super) fn decode(payload: &Bytes) -> Result<Method, Error> {
                let reader = &mut Reader::new(payload);
                let method = match (u16::read(reader)?, u16::read(reader)?) {
                    $(($class, $method) => {
                        $(<$before>::read(reader)?;)?
                        let method = Method::$variant { $($field: Field::read(reader)?),* };
                        $($(<$after>::read(reader)?;)*)?
                        method
                    })*
                    (class, method) => return Err(Error::UnknownMethod { class, method }),
                };
                reader.finish()?;
                Ok(method)
            }

            pub(super) fn put(&self, out: &mut BytesMut) {
                let writer = &mut Writer::new(out);
                let (class, method) = self.id();
                class.write(writer);
                method.write(writer);
                match self {
                    $(Method::$variant { $($field),* } => {
                        $(<$before>::default().write(writer);)?
                        $($field.write(writer);)*
                        $($(<$after>::default().write(writer);)*)?
                    })*
                }
            }
        }
    };
}

methods! {
    10 10 "connection.start" ConnectionStart {
        version_major: u8, version_minor: u8, server_properties: Table, mechanisms: Bytes, locales: Bytes
    };
    10 11 "connection.start-ok" ConnectionStartOk {
        client_properties: Table, mechanism: Text, response: Bytes, locale: Text
    };
    10 20 "connection.secure" ConnectionSecure { challenge: Bytes };
    10 21 "connection.secure-ok" ConnectionSecureOk { response: Bytes };
    10 30 "connection.tune" ConnectionTune { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 31 "connection.tune-ok" ConnectionTuneOk { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 40 "connection.open" ConnectionOpen { virtual_host: Text } [Text, bool];
    10 41 "connection.open-ok" ConnectionOpenOk [Text] {};
    10 50 "connection.close" ConnectionClose {
        reply_code: u16, reply_text: Text, class_id: u16, method_id: u16
    };
    10 51 "connection.close-ok" ConnectionCloseOk {};
    10 60 "connection.blocked" ConnectionBlocked { reason: Text };
    10 61 "connection.unblocked" ConnectionUnblocked {};
    10 70 "connection.update-secret" ConnectionUpdateSecret { new_secret: Bytes, reason: Text };
    10 71 "connection.update-secret-ok" ConnectionUpdateSecretOk {};

    20 10 "channel.open" ChannelOpen [Text] {};
    20 11 "channel.open-ok" ChannelOpenOk [Bytes] {};
    20 20 "channel.flow" ChannelFlow { active: bool };
    20 21 "channel.flow-ok" ChannelFlowOk { active: bool };
    20 40 "channel.close" ChannelClose { reply_code: u16, reply_text: Text, class_id: u16, method_id: u16 };
    20 41 "channel.close-ok" ChannelCloseOk {};

    30 10 "access.request" AccessRequest {
        realm: Text, exclusive: bool, passive: bool, active: bool, write: bool, read: bool
    };
    30 11 "access.request-ok" AccessRequestOk [u16] {};

    40 10 "exchange.declare" ExchangeDeclare [u16] {
        exchange: Text, kind: Text, passive: bool, durable: bool, auto_delete: bool, internal: bool,
        no_wait: bool, arguments: Table
    };
    40 11 "exchange.declare-ok" ExchangeDeclareOk {};
    40 20 "exchange.delete" ExchangeDelete [u16] { exchange: Text, if_unused: bool, no_wait: bool };
    40 21 "exchange.delete-ok" ExchangeDeleteOk {};
    40 30 "exchange.bind" ExchangeBind [u16] {
        destination: Text, source: Text, routing_key: Text, no_wait: bool, arguments: Table
    };
    40 31 "exchange.bind-ok" ExchangeBindOk {};
    40 40 "exchange.unbind" ExchangeUnbind [u16] {
        destination: Text, source: Text, routing_key: Text, no_wait: bool, arguments: Table
    };
    40 51 "exchange.unbind-ok" ExchangeUnbindOk {};

    50 10 "queue.declare" QueueDeclare [u16] {
        queue: Text, passive: bool, durable: bool, exclusive: bool, auto_delete: bool, no_wait: bool,
        arguments: Table
    };
    50 11 "queue.declare-ok" QueueDeclareOk { queue: Text, message_count: u32, consumer_count: u32 };
    50 20 "queue.bind" QueueBind [u16] {
        queue: Text, exchange: Text, routing_key: Text, no_wait: bool, arguments: Table
    };
    50 21 "queue.bind-ok" QueueBindOk {};
    50 30 "queue.purge" QueuePurge [u16] { queue: Text, no_wait: bool };
    50 31 "queue.purge-ok" QueuePurgeOk { message_count: u32 };
    50 40 "queue.delete" QueueDelete [u16] { queue: Text, if_unused: bool, if_empty: bool, no_wait: bool };
    50 41 "queue.delete-ok" QueueDeleteOk { message_count: u32 };
    50 50 "queue.unbind" QueueUnbind [u16] {
        queue: Text, exchange: Text, routing_key: Text, arguments: Table
    };
    50 51 "queue.unbind-ok" QueueUnbindOk {};

    60 10 "basic.qos" BasicQos { prefetch_size: u32, prefetch_count: u16, global: bool };
    60 11 "basic.qos-ok" BasicQosOk {};
    60 20 "basic.consume" BasicConsume [u16] {
        queue: Text, consumer_tag: Text, no_local: bool, no_ack: bool, exclusive: bool, no_wait: bool,
        arguments: Table
    };
    60 21 "basic.consume-ok" BasicConsumeOk { consumer_tag: Text };
    60 30 "basic.cancel" BasicCancel { consumer_tag: Text, no_wait: bool };
    60 31 "basic.cancel-ok" BasicCancelOk { consumer_tag: Text };
    60 40 "basic.publish" BasicPublish [u16] {
        exchange: Text, routing_key: Text, mandatory: bool, immediate: bool
    };
    60 50 "basic.return" BasicReturn { reply_code: u16, reply_text: Text, exchange: Text, routing_key: Text };
    60 60 "basic.deliver" BasicDeliver {
        consumer_tag: Text, delivery_tag: u64, redelivered: bool, exchange: Text, routing_key: Text
    };
    60 70 "basic.get" BasicGet [u16] { queue: Text, no_ack: bool };
    60 71 "basic.get-ok" BasicGetOk {
        delivery_tag: u64, redelivered: bool, exchange: Text, routing_key: Text, message_count: u32
    };
    60 72 "basic.get-empty" BasicGetEmpty [Text] {};
    60 80 "basic.ack" BasicAck { delivery_tag: u64, multiple: bool };
    60 90 "basic.reject" BasicReject { delivery_tag: u64, requeue: bool };
    60 100 "basic.recover-async" BasicRecoverAsync { requeue: bool };
    60 110 "basic.recover" BasicRecover { requeue: bool };
    60 111 "basic.recover-ok" BasicRecoverOk {};
    60 120 "basic.nack" BasicNack { delivery_tag: u64, multiple: bool, requeue: bool };

    85 10 "confirm.select" ConfirmSelect { no_wait: bool };
    85 11 "confirm.select-ok" ConfirmSelectOk {};

    90 10 "tx.select" TxSelect {};
    90 11 "tx.select-ok" TxSelectOk {};
    90 20 "tx.commit" TxCommit {};
    90 21 "tx.commit-ok" TxCommitOk {};
    90 30 "tx.rollback" TxRollback {};
    90 31 "tx.rollback-ok" TxRollbackOk {};
}
