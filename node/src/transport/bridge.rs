//! Serves each gRPC call as JSON, by translating its messages and calling the gRPC routes in this process.

use std::convert::Infallible;
use std::io::{self, BufWriter, Write};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{ALLOW, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::{Buf, BufMut, Bytes};
use futures_util::future::ready;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};
use tokio::sync::mpsc;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::intake::GRPC_PREFIX_BYTES;
use super::{Failure, GRPC};

pub const PREFIX: &str = "/api/v1/";
/// A larger response is written piece by piece on another thread, so that it neither stalls other calls nor
/// exists whole as text.
const PIECE_BYTES: usize = 256 << 10;
/// The parser's complaints quote the input, which may be huge.
const COMPLAINT_CHARS_MAX: usize = 300;
const STYLE: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

pub async fn call(
    grpc: Router,
    method: &MethodDescriptor,
    mut head: Parts,
    texts: impl Stream<Item = Result<Bytes, Status>> + Send + 'static,
) -> Result<Response, Status> {
    if head.method != Method::POST {
        let failure = Failure(Status::invalid_argument("each call is a POST"));
        return Ok((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")], failure).into_response());
    }
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
    head.uri = path.parse().expect("names in .proto files are fit for a path");
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(GRPC));
    head.headers.remove(CONTENT_LENGTH);
    let (input, is_stream) = (method.input(), method.is_client_streaming());
    let requests = texts
        .try_filter(move |text| ready(!is_stream || !text.trim_ascii().is_empty()))
        .and_then(move |text| ready(from_json(&text, &input)));

    let Ok(response) = grpc.oneshot(Request::from_parts(head, Body::from_stream(requests))).await;
    check_status(response.headers())?;
    let mut replies = Replies { body: response.into_body(), unread: Bytes::new(), kind: method.output() };
    if !method.is_server_streaming() {
        let reply = replies.next().await?.ok_or_else(|| Status::internal("the call gave no response"))?;
        return Ok(([(CONTENT_TYPE, "application/json")], to_json(reply)).into_response());
    }
    let replies = stream::try_unfold(replies, |mut replies| async move {
        Ok(replies.next().await?.map(|reply| (reply, replies)))
    });
    let lines = replies.flat_map(|reply| {
        let error_line = |status| format!("{{\"error\":{}}}\n", Failure(status).json()).into();
        reply.map_or_else(error_line, to_json).into_data_stream()
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

fn check_status(headers: &HeaderMap) -> Result<(), Status> {
    Status::from_header_map(headers).filter(|status| status.code() != Code::Ok).map_or(Ok(()), Err)
}

fn from_json(text: &[u8], kind: &MessageDescriptor) -> Result<Bytes, Status> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut parser =
        serde_json::Deserializer::from_slice(if text.trim_ascii().is_empty() { b"{}" } else { text });
    let parsed = DynamicMessage::deserialize(kind.clone(), &mut parser);
    let message = parsed.and_then(|message| parser.end().map(|()| message)).map_err(|error| {
        let complaint: String = error.to_string().chars().take(COMPLAINT_CHARS_MAX).collect();
        Status::invalid_argument(format!("the JSON is not a valid {}: {complaint}", kind.name()))
    })?;
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(GRPC_PREFIX_BYTES + length);
    frame.put_u8(0);
    frame.put_u32(length as u32);
    message.encode(&mut frame).expect("a vector grows");
    Ok(frame.into())
}

/// One line.
fn to_json(message: DynamicMessage) -> Body {
    if message.encoded_len() <= PIECE_BYTES {
        let mut line = Vec::new();
        return match write_line(&message, &mut line) {
            Ok(()) => line.into(),
            Err(error) => Body::from_stream(stream::iter([Err::<Bytes, _>(error)])),
        };
    }
    let (sender, mut pieces) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        write_line(&message, BufWriter::with_capacity(PIECE_BYTES, Pieces(sender)))
    });
    Body::from_stream(stream::poll_fn(move |context| pieces.poll_recv(context)).map(Ok::<_, Infallible>))
}

fn write_line(message: &DynamicMessage, mut writer: impl Write) -> io::Result<()> {
    message.serialize_with_options(&mut serde_json::Serializer::new(&mut writer), &STYLE)?;
    writer.write_all(b"\n")?;
    writer.flush()
}

struct Pieces(mpsc::Sender<Bytes>);

impl Write for Pieces {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(piece)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The messages of a gRPC response. Unlike tonic's client, this does not copy them.
struct Replies {
    body: Body,
    unread: Bytes,
    kind: MessageDescriptor,
}

impl Replies {
    async fn next(&mut self) -> Result<Option<DynamicMessage>, Status> {
        loop {
            let declared = self.unread.get(1..GRPC_PREFIX_BYTES).map(|mut length| length.get_u32() as usize);
            if let Some(length) = declared.filter(|length| GRPC_PREFIX_BYTES + length <= self.unread.len()) {
                let encoded = self.unread.split_to(GRPC_PREFIX_BYTES + length).slice(GRPC_PREFIX_BYTES..);
                let decoded = DynamicMessage::decode(self.kind.clone(), encoded);
                return decoded.map(Some).map_err(|error| Status::internal(error.to_string()));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            match frame.map_err(|error| Failure::from(error).0)?.into_data() {
                Ok(data) if self.unread.is_empty() => self.unread = data,
                Ok(data) => self.unread = [&self.unread[..], &data].concat().into(),
                Err(frame) => frame.trailers_ref().map_or(Ok(()), check_status)?,
            }
        }
    }
}
