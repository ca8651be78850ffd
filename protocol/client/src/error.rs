use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not an address such as http://127.0.0.1:7400")]
    Address(String),
    #[error("the token has characters that no token has")]
    Token,
    #[error("{0}")]
    Tls(String),
    /// The call may or may not have taken effect.
    #[error("cannot reach the node: {0}")]
    Connection(String),
    #[error("a delivery was no longer held: it was settled before, or timed out")]
    Lapsed,
    #[error("{message}")]
    Refused { code: Code, message: String },
}

impl From<Status> for Error {
    fn from(status: Status) -> Error {
        // A status that the node sent has no source.
        match std::iter::successors(std::error::Error::source(&status), |error| error.source()).last() {
            Some(cause) => Error::Connection(crate::explain_tls(&cause.to_string())),
            None => Error::Refused { code: status.code(), message: status.message().to_owned() },
        }
    }
}
