//! The AMQP 0-9-1 wire format, as RabbitMQ speaks it, for both ends of a connection.
//!
//! A connection carries [`Frame`]s. A message is a method frame, a header frame with its properties, and
//! as many body frames as its size needs. A broker only passes properties and bodies on, so they stay raw:
//! [`Glance`] checks the properties and picks out the few that steer a message, and [`Properties`] is for
//! the rare message that must be changed.
//!
//! Decoding copies nothing. Each string and body is a view of the input buffer and keeps all of it alive,
//! so copy what is to be kept for long.

mod field;
mod frame;
mod method;
mod properties;
mod table;
mod wire;

/// A short string. Encoding cuts it to 255 bytes, between two characters.
pub use bytestring::ByteString as Text;
pub use frame::{
    FRAME_OVERHEAD, Frame, PROTOCOL_HEADER, put_body, put_body_start, put_frame_end, put_header,
    put_heartbeat, put_method,
};
pub use method::Method;
pub use properties::{Glance, Properties};
pub use table::{MAX_NESTING, Table, Value};

/// Why input was refused. Each of these ends the connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("a frame of {size} bytes exceeds the agreed frame_max of {frame_max}")]
    FrameTooLarge { size: u32, frame_max: u32 },
    #[error("unknown frame type {0}")]
    UnknownFrame(u8),
    #[error("a frame ends with {0:#04x} instead of 0xce")]
    BadFrameEnd(u8),
    #[error("a heartbeat came on channel {0} instead of channel 0")]
    HeartbeatOnChannel(u16),
    #[error("a content header is for class {0} instead of basic")]
    ContentClass(u16),
    #[error("unknown method {method} of class {class}")]
    UnknownMethod { class: u16, method: u16 },
    #[error("a field runs past the end of its frame or table")]
    Truncated,
    #[error("{0} bytes follow the last field")]
    TrailingBytes(usize),
    #[error("malformed UTF-8 in a short string")]
    NotUtf8,
    #[error("unknown field type {0:#04x} in a table")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested more than {MAX_NESTING} deep")]
    TooDeep,
    #[error("the property flags {0:#06x} name a property that does not exist")]
    UnknownProperty(u16),
}

impl Error {
    /// The code for `connection.close`.
    pub fn reply_code(&self) -> u16 {
        const FRAME_ERROR: u16 = 501;
        const UNEXPECTED_FRAME: u16 = 505;
        match self {
            Error::HeartbeatOnChannel(_) | Error::ContentClass(_) => UNEXPECTED_FRAME,
            _ => FRAME_ERROR,
        }
    }
}
