//! AMQP 0-9-1 on Quayside's queues, with no I/O.
//!
//! A [`Connection`] is handed a client's bytes, the router's notices and this node's [`View`] of the cluster. It
//! leaves bytes for the client and requests for the router. The router hides changes of leader, so nothing here
//! knows of them.
//!
//! | Module | Job |
//! |---|---|
//! | `connection` | the handshake, frames to their channels, flow control and the ending |
//! | `channel` | each method; while one waits for the cluster, that channel's later frames wait too |
//! | `port` | all that the channels of a connection share |
//! | `arguments` | a queue's `x-` arguments as its settings |
//! | `content` | a stored message as a client sees it |

mod arguments;
mod channel;
pub mod codec;
mod connection;
mod content;
mod exception;
pub mod fields;
mod output;
mod port;
mod routes;

pub use connection::Connection;
pub use output::Output;
pub use port::{CLIENT_IDS, Doorkeeper, Setup, View};
