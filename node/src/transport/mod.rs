//! The API's port: gRPC, the same calls as JSON, and plain routes, behind one gate and one set of limits.
//!
//! Nothing here knows a single call. What it needs of them, it reads from the `.proto` files' descriptors.

mod bridge;
pub mod certificates;
mod intake;
mod listener;
mod passes;
pub mod seats;
mod status;
pub mod tls;
mod values;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use prost_reflect::{DescriptorPool, MethodDescriptor};
pub use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tower::ServiceExt;

pub use self::intake::REQUEST_BYTES_MAX;
use self::intake::{Budget, Framing, Reader};
pub use self::listener::{Closing, STRANGER_LIMIT, accept_clients, raise_open_files};
pub use self::passes::Pass;
use self::passes::Passes;
pub use self::status::Failure;

const PACKAGE: &str = "quayside.v1";
const GRPC: &str = "application/grpc";

/// `gate` sees the headers of each request before any of its body is read. What it returns goes into the
/// request's extensions. This returns once the port is closing, and leaves its calls to end.
pub async fn serve<C: Pass>(
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    grpc: Router,
    plain: Router,
    closing: Closing,
    gate: impl Fn(&HeaderMap) -> Result<C, Status> + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let mut methods = HashMap::new();
    for service in DescriptorPool::decode(quayside_protocol::DESCRIPTORS)?.services() {
        let public = service.methods().filter(|_| service.package_name() == PACKAGE);
        methods.extend(public.map(|method| (format!("{}/{}", service.name(), method.name()), method)));
    }
    let gate = Box::new(move |request: &mut Request, passes: &Passes| {
        let caller = gate(request.headers())?;
        passes.note(&caller);
        request.extensions_mut().insert(caller);
        Ok(())
    });
    let plain = plain.fallback(async |uri: Uri| Failure(no_such_call(&uri)));
    let routes = Routes { gate, grpc: grpc.with_state(()), plain, methods, budget: Arc::default() };
    listener::listen(listener, tls, Arc::new(routes), closing).await
}

type Gate = Box<dyn Fn(&mut Request, &Passes) -> Result<(), Status> + Send + Sync>;

struct Routes {
    gate: Gate,
    grpc: Router,
    plain: Router,
    /// By `Service/Method`.
    methods: HashMap<String, MethodDescriptor>,
    budget: Arc<Budget>,
}

fn is_grpc(request: &Request) -> bool {
    request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(GRPC.as_bytes()))
        && !request.uri().path().starts_with(bridge::PREFIX)
}

fn no_such_call(uri: &Uri) -> Status {
    Status::not_found(format!("there is nothing at {}; calls are at /api/v1/SERVICE/METHOD", uri.path()))
}

impl Routes {
    async fn answer(&self, request: Request) -> Result<Response, Status> {
        let path = request.uri().path();
        let method_after = |prefix: &str| self.methods.get(path.strip_prefix(prefix)?);
        let (method, framing) = if is_grpc(&request) {
            let unknown = || Status::unimplemented(format!("there is no call {path}"));
            (method_after(&format!("/{PACKAGE}.")).ok_or_else(unknown)?, Framing::Grpc)
        } else if let Some(method) = method_after(bridge::PREFIX) {
            (method, if method.is_client_streaming() { Framing::Lines } else { Framing::Whole })
        } else {
            let Ok(response) = self.plain.clone().oneshot(request.map(intake::paced)).await;
            return Ok(response);
        };
        let (head, body) = request.into_parts();
        // Kept until the handler answers, since it holds the decoded request for that long.
        let share = self.budget.share();
        let messages = Reader::new(body, framing, method.clone(), share.clone())?.messages();
        if framing != Framing::Grpc {
            return bridge::call(self.grpc.clone(), method, head, messages).await;
        }
        let Ok(response) =
            self.grpc.clone().oneshot(Request::from_parts(head, Body::from_stream(messages))).await;
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use axum::Extension;
    use axum::routing::post;
    use futures_util::TryStreamExt;
    use prost::Message;
    use quayside_protocol::v1;

    use super::*;

    impl Pass for String {
        fn id(&self) -> &str {
            self
        }

        async fn withdrawn(self) {
            std::future::pending().await
        }
    }

    async fn curl(address: std::net::SocketAddr, path: &str, arguments: &[&str]) -> String {
        let mut curl = tokio::process::Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", &format!("http://{address}{path}")]).args(arguments);
        String::from_utf8(curl.output().await.unwrap().stdout).unwrap()
    }

    fn framed(message: impl Message) -> Vec<u8> {
        let mut frame = [&[0], &(message.encoded_len() as u32).to_be_bytes()[..]].concat();
        message.encode(&mut frame).unwrap();
        frame
    }

    #[tokio::test]
    async fn bridged_calls_and_plain_routes_find_the_caller_and_plain_bodies_have_no_size_limit() {
        let list = async |Extension(name): Extension<String>| {
            framed(v1::ListNodesResponse { nodes: vec![v1::NodeInfo { name, ..Default::default() }] })
        };
        let measure = async |Extension(name): Extension<String>, body: Body| {
            let bytes = body.into_data_stream().try_fold(0, async |sum, chunk| Ok(sum + chunk.len())).await?;
            Ok::<_, Failure>(format!("{name} sent {bytes}"))
        };
        let grpc = Router::new().route("/quayside.v1.Admin/ListNodes", post(list));
        let plain = Router::new().route("/api/v1/measure", post(measure));
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (_open, closing) = tokio::sync::watch::channel(false);
        tokio::spawn(serve(listener, None, grpc, plain, Closing(closing), |_| Ok("ada".to_owned())));

        assert!(curl(address, "/api/v1/Admin/ListNodes", &["-d", ""]).await.contains(r#""name":"ada""#));
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(300_000_000).unwrap();
        let upload = ["-X", "POST", "-T", file.path().to_str().unwrap()];
        assert_eq!(curl(address, "/api/v1/measure", &upload).await, "ada sent 300000000");
    }
}
