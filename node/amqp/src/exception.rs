//! What closes a channel or a connection, with RabbitMQ's reply codes.

use quayside_protocol::internal::{Reason, Refusal};

use crate::codec::{self, Method};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

#[derive(Debug)]
pub(crate) struct Exception {
    pub code: Code,
    text: String,
    /// The method that it is about, if any.
    pub cause: (u16, u16),
}

pub(crate) type Outcome<T = ()> = Result<T, Exception>;

impl Code {
    pub fn because(self, text: impl Into<String>) -> Exception {
        Exception { code: self, text: text.into(), cause: (0, 0) }
    }

    pub fn unless(self, holds: bool, text: impl FnOnce() -> String) -> Outcome {
        if holds { Ok(()) } else { Err(self.because(text())) }
    }

    fn name(self) -> &'static str {
        match self {
            Code::ConnectionForced => "CONNECTION_FORCED",
            Code::AccessRefused => "ACCESS_REFUSED",
            Code::NotFound => "NOT_FOUND",
            Code::ResourceLocked => "RESOURCE_LOCKED",
            Code::PreconditionFailed => "PRECONDITION_FAILED",
            Code::FrameError => "FRAME_ERROR",
            Code::CommandInvalid => "COMMAND_INVALID",
            Code::ChannelError => "CHANNEL_ERROR",
            Code::UnexpectedFrame => "UNEXPECTED_FRAME",
            Code::NotAllowed => "NOT_ALLOWED",
            Code::NotImplemented => "NOT_IMPLEMENTED",
            Code::InternalError => "INTERNAL_ERROR",
        }
    }
}

impl Exception {
    pub fn about(self, cause: (u16, u16)) -> Exception {
        Exception { cause, ..self }
    }

    /// If so, it closes only its channel.
    pub fn is_soft(&self) -> bool {
        (400..500).contains(&(self.code as u16))
    }

    pub fn close(&self, channel: u16) -> Method {
        let (reply_code, (class_id, method_id)) = (self.code as u16, self.cause);
        let reply_text = format!("{} - {}", self.code.name(), self.text).into();
        match channel {
            0 => Method::ConnectionClose { reply_code, reply_text, class_id, method_id },
            _ => Method::ChannelClose { reply_code, reply_text, class_id, method_id },
        }
    }
}

impl From<codec::Error> for Exception {
    fn from(error: codec::Error) -> Exception {
        let is_unexpected = error.reply_code() == Code::UnexpectedFrame as u16;
        if is_unexpected { Code::UnexpectedFrame } else { Code::FrameError }.because(error.to_string())
    }
}

impl From<Refusal> for Exception {
    fn from(refusal: Refusal) -> Exception {
        let code = match refusal.reason() {
            Reason::NotFound => Code::NotFound,
            Reason::NotOwner => Code::AccessRefused,
            Reason::OutcomeUnknown => Code::InternalError,
            _ => Code::PreconditionFailed,
        };
        code.because(refusal.message)
    }
}
