//! AMQP 0-9-1, with no I/O.

pub mod codec;
