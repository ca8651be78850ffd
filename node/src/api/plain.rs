//! Routes whose bodies are the messages' own bytes, so that `curl` needs no JSON and no base64.

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use futures_util::TryStreamExt;
use quayside_core::catalog::tenants::Act;
use quayside_protocol::v1::{GetRequest, Message, PublishRequest, SettleRequest, Verdict};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use super::access::Caller;
use crate::http_headers;
use crate::transport::Failure;

type Reply = Result<Response, Failure>;

pub fn routes() -> Router {
    let settle_as = |verdict| post(move |caller, queue, uri| settle(caller, queue, uri, verdict));
    Router::new()
        .route("/api/v1/queues/{queue}/send", post(send))
        .route("/api/v1/queues/{queue}/get", post(get))
        .route("/api/v1/queues/{queue}/ack", settle_as(Verdict::Ack))
        .route("/api/v1/queues/{queue}/nack", settle_as(Verdict::Nack))
        .route("/api/v1/queues/{queue}/reject", settle_as(Verdict::Reject))
}

fn options<T: DeserializeOwned>(uri: &Uri) -> Result<T, Status> {
    Query::try_from_uri(uri)
        .map(|query| query.0)
        .map_err(|rejection| Status::invalid_argument(rejection.body_text()))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SendOptions {
    env: String,
    priority: u32,
    delay_ms: u64,
    ttl_ms: Option<u64>,
}

async fn send(
    Extension(caller): Extension<Caller>,
    Path(queue): Path<String>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Reply {
    let (call, SendOptions { env, priority, delay_ms, ttl_ms }) = (caller.may(Act::Message)?, options(&uri)?);
    let not_text = |_| Status::invalid_argument("a header is not UTF-8");
    let key = headers
        .get("idempotency-key")
        .map_or(Ok(""), |key| str::from_utf8(key.as_bytes()))
        .map_err(not_text)?;
    let size = headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let (idempotency_key, headers) = (key.to_owned(), http_headers::from_http(&headers).map_err(not_text)?);
    let messages =
        vec![Message { headers, priority, delay_ms, ttl_ms, idempotency_key, ..Message::default() }];
    let pieces = body.into_data_stream().map_err(|error| Failure::from(error).0);
    let published = call.upload(PublishRequest { env, queue, messages }, size, pieces).await?;
    Ok(([(CONTENT_TYPE, "application/json")], format!("{}\n", serde_json::json!(published))).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GetOptions {
    env: String,
    wait_ms: u32,
    auto_ack: bool,
}

async fn get(Extension(caller): Extension<Caller>, Path(queue): Path<String>, uri: Uri) -> Reply {
    let (call, GetOptions { env, wait_ms, auto_ack }) = (caller.may(Act::Message)?, options(&uri)?);
    let Some(delivery) = call.get(GetRequest { env, queue, count: 1, wait_ms, auto_ack }).await?.pop() else {
        return Ok(StatusCode::NO_CONTENT.into_response());
    };
    let message = delivery.message.unwrap_or_default();
    let about = [
        ("quayside-receipt", delivery.receipt),
        ("quayside-id", delivery.id.to_string()),
        ("quayside-attempt", (delivery.earlier_deliveries + 1).to_string()),
        ("quayside-priority", message.priority.to_string()),
    ];
    // No browser may take a message for a page.
    let inert = [(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((http_headers::to_http(&message.headers), about, inert, message.body).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct SettleOptions {
    env: String,
    receipt: String,
    reason: String,
    delay_ms: Option<u64>,
}

async fn settle(
    Extension(caller): Extension<Caller>,
    Path(queue): Path<String>,
    uri: Uri,
    verdict: Verdict,
) -> Reply {
    let (call, SettleOptions { env, receipt, reason, delay_ms }) =
        (caller.may(Act::Message)?, options(&uri)?);
    call.settle(SettleRequest {
        env,
        queue,
        verdict: verdict.into(),
        receipts: vec![receipt],
        reason,
        delay_ms,
    })
    .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
