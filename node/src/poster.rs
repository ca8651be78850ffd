//! Sends a webhook's requests, signed as the Standard Webhooks specification says.

use std::error::Error;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use actix::{Arbiter, ArbiterHandle};
use axum::http::header::{CONTENT_TYPE, USER_AGENT};
use axum::http::{HeaderValue, Request, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, dns::Name};
use hyper_util::rt::TokioExecutor;
use quayside_core::webhook::{Post, WebhookPlan};
use quayside_protocol::v1::Webhook;
use ring::hmac;
use tower::util::BoxCloneSyncService;

use crate::api::headers_of;
use crate::http_headers;
use crate::transport::tls;

const SECRET_BYTES_MIN: usize = 16;
/// A response's body is read only so that its connection can be used again.
const RESPONSE_BYTES_MAX: usize = 64 << 10;

type Resolver = BoxCloneSyncService<Name, std::vec::IntoIter<SocketAddr>, io::Error>;
type Tcp = HttpConnector<Resolver>;
type Pool<Connector> = Client<Connector, Full<Bytes>>;

/// One thread serves all webhooks, with a pool of connections for each scheme.
static THREAD: LazyLock<ArbiterHandle> = LazyLock::new(|| Arbiter::new().handle());
static HTTP: LazyLock<Pool<Tcp>> = LazyLock::new(|| Client::builder(TokioExecutor::new()).build(tcp()));
/// An error on a machine that trusts no authority.
static HTTPS: LazyLock<io::Result<Pool<HttpsConnector<Tcp>>>> = LazyLock::new(|| {
    let tls =
        HttpsConnectorBuilder::new().with_provider_and_native_roots(tls::ring())?.https_only().enable_http1();
    Ok(Client::builder(TokioExecutor::new()).build(tls.wrap_connector(tcp())))
});

fn tcp() -> Tcp {
    let mut tcp = HttpConnector::new_with_resolver(Resolver::new(tower::service_fn(resolve)));
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp
}

/// Clouds serve a machine's credentials at such addresses.
fn is_link_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

async fn resolve(name: Name) -> io::Result<std::vec::IntoIter<SocketAddr>> {
    let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
    if addresses.iter().any(|address| is_link_local(address.ip())) {
        return Err(io::Error::other("its host has a link-local address"));
    }
    Ok(addresses.into_iter())
}

/// Scheme, host and port. The rest of a URL may hold a secret.
pub fn origin(url: &str) -> Result<String, &'static str> {
    let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let parts = uri.as_ref().and_then(|uri| Some((uri.scheme_str()?, uri.authority()?)));
    let (scheme, authority) = parts.ok_or("webhook.url must be an http:// or https:// URL")?;
    if authority.as_str().contains('@') {
        return Err("webhook.url cannot hold a user or a password; check the signature instead");
    }
    if authority.host().trim_matches(['[', ']']).parse().is_ok_and(is_link_local) {
        return Err("webhook.url cannot be a link-local address");
    }
    Ok(format!("{scheme}://{authority}"))
}

pub fn signing_key(secret: &str) -> Result<hmac::Key, String> {
    let key = match secret.strip_prefix("whsec_") {
        Some(encoded) => {
            BASE64_STANDARD.decode(encoded).map_err(|_| "webhook.secret has no base64 after whsec_")?
        }
        None => secret.into(),
    };
    if key.len() < SECRET_BYTES_MIN {
        return Err(format!("webhook.secret must have {SECRET_BYTES_MIN} bytes or more"));
    }
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &key))
}

pub struct Poster(Arc<Webhook>);

impl Poster {
    pub fn new(plan: &WebhookPlan) -> Poster {
        Poster(Arc::new(plan.webhook.clone()))
    }

    pub fn post(&self, post: Post, done: impl FnOnce(Result<(), String>) + Send + 'static) {
        let webhook = self.0.clone();
        THREAD.spawn(async move {
            done(send(&webhook, post).await.map_err(|error| {
                let cause =
                    std::iter::successors(Some(&*error as &dyn Error), |&error| error.source()).last();
                format!("{}: {}", origin(&webhook.url).unwrap_or_default(), cause.unwrap_or(&*error))
            }));
        });
    }
}

async fn send(
    webhook: &Webhook,
    Post { id, attempt, message, .. }: Post,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let timestamp = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let mut signature = hmac::Context::with_key(&signing_key(&webhook.secret)?);
    signature.update(format!("{id}.{timestamp}.").as_bytes());
    signature.update(&message.body);
    let headers = headers_of(&message.properties);
    let kind = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let kind = kind.and_then(|(_, kind)| HeaderValue::try_from(kind).ok());
    let mut request = Request::post(&webhook.url)
        .header(USER_AGENT, concat!("quayside/", env!("CARGO_PKG_VERSION")))
        .header(CONTENT_TYPE, kind.unwrap_or(HeaderValue::from_static("application/octet-stream")))
        .header("webhook-id", id)
        .header("webhook-timestamp", timestamp)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature.sign())))
        .header("quayside-attempt", attempt)
        .body(Full::new(message.body))?;
    request.headers_mut().extend(http_headers::to_http(&headers));

    let deadline = tokio::time::Instant::now() + Duration::from_millis(webhook.timeout_ms.into());
    let response = match request.uri().scheme_str() {
        Some("http") => HTTP.request(request),
        _ => HTTPS.as_ref().map_err(ToString::to_string)?.request(request),
    };
    let response = tokio::time::timeout_at(deadline, response).await;
    let (head, body) =
        response.map_err(|_| format!("no answer within {} ms", webhook.timeout_ms))??.into_parts();
    drop(tokio::time::timeout_at(deadline, Limited::new(body, RESPONSE_BYTES_MAX).collect()).await);
    if head.status.is_success() { Ok(()) } else { Err(format!("it answered {}", head.status).into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_origin_of_a_url_is_shown_and_link_local_ones_are_refused() {
        assert_eq!(origin("https://hooks.test:8443/T0/secret?key=1").unwrap(), "https://hooks.test:8443");
        for url in [
            "http://169.254.0.7/",
            "http://[fe80::7]/",
            "http://[::ffff:169.254.0.7]/",
            "http://u:p@a.test",
            "ftp://a.test",
            "a.test",
        ] {
            assert!(origin(url).is_err(), "{url}");
        }
    }
}
