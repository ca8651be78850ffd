//! A gRPC status, as HTTP callers see it.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tonic::{Code, Status};

/// The error of a plain route. `?` makes one from a `Status`, or from an error of the request's body.
pub struct Failure(pub Status);

impl From<Status> for Failure {
    fn from(status: Status) -> Failure {
        Failure(status)
    }
}

impl From<axum::Error> for Failure {
    fn from(error: axum::Error) -> Failure {
        Failure(Status::from_error(error.into()))
    }
}

impl Failure {
    pub fn json(&self) -> Value {
        json!({"code": describe(self.0.code()).0, "message": self.0.message()})
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let challenge = (self.0.code() == Code::Unauthenticated).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        let (status, body) = (describe(self.0.code()).1, format!("{}\n", self.json()));
        (status, challenge, [(CONTENT_TYPE, "application/json")], body).into_response()
    }
}

fn describe(code: Code) -> (&'static str, StatusCode) {
    match code {
        Code::Ok => ("ok", StatusCode::OK),
        Code::Cancelled => ("cancelled", StatusCode::BAD_REQUEST),
        Code::Unknown => ("unknown", StatusCode::INTERNAL_SERVER_ERROR),
        Code::InvalidArgument => ("invalid_argument", StatusCode::BAD_REQUEST),
        Code::DeadlineExceeded => ("deadline_exceeded", StatusCode::REQUEST_TIMEOUT),
        Code::NotFound => ("not_found", StatusCode::NOT_FOUND),
        Code::AlreadyExists => ("already_exists", StatusCode::CONFLICT),
        Code::PermissionDenied => ("permission_denied", StatusCode::FORBIDDEN),
        Code::ResourceExhausted => ("resource_exhausted", StatusCode::TOO_MANY_REQUESTS),
        Code::FailedPrecondition => ("failed_precondition", StatusCode::BAD_REQUEST),
        Code::Aborted => ("aborted", StatusCode::CONFLICT),
        // The code that tonic gives to a message that is too large.
        Code::OutOfRange => ("out_of_range", StatusCode::PAYLOAD_TOO_LARGE),
        Code::Unimplemented => ("unimplemented", StatusCode::NOT_IMPLEMENTED),
        Code::Internal => ("internal", StatusCode::INTERNAL_SERVER_ERROR),
        Code::Unavailable => ("unavailable", StatusCode::SERVICE_UNAVAILABLE),
        Code::DataLoss => ("data_loss", StatusCode::INTERNAL_SERVER_ERROR),
        Code::Unauthenticated => ("unauthenticated", StatusCode::UNAUTHORIZED),
    }
}
