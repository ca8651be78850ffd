//! Opens a peer connection. Each side greets with a fresh nonce, and then proves that it has the cluster's
//! secret with a keyed hash of its role and both greetings. The secret itself never travels.
//! With mutual TLS all this happens inside it, and the secret may be empty.

use std::io::{self, ErrorKind};
use std::time::Duration;

use prost::Message;
use quayside_core::StoreId;
use quayside_protocol::PEER_VERSION;
use quayside_protocol::internal::Greeting;
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

use crate::transport::tls::{HANDSHAKE_RECORD, Mutual};

const GREETING_BYTES_MAX: u32 = 1024;
/// How TLS answers a greeting in the clear.
const ALERT_RECORD: u8 = 0x15;
/// Of a handshake, and of data that the other side does not acknowledge.
pub const PATIENCE: Duration = Duration::from_secs(4);

pub type Stream = Either<TcpStream, TlsStream<TcpStream>>;

pub struct Credentials {
    key: [u8; 32],
    tls: Option<Mutual>,
    store: StoreId,
    address: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role<'a> {
    /// Of this address.
    Caller(&'a str),
    Listener,
}

fn refuse(reason: String) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason)
}

impl Credentials {
    pub fn new(secret: &str, tls: Option<Mutual>, store: StoreId, address: String) -> Credentials {
        Credentials {
            key: blake3::derive_key("quayside peer handshake", secret.as_bytes()),
            tls,
            store,
            address,
        }
    }

    fn proof(&self, by_caller: bool, prover: &[u8], verifier: &[u8]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        hasher.update(&[by_caller.into()]).update(&(prover.len() as u32).to_be_bytes());
        hasher.update(prover).update(verifier).finalize()
    }

    pub async fn shake(&self, stream: TcpStream, role: Role<'_>) -> io::Result<(Stream, Greeting)> {
        stream.set_nodelay(true)?;
        // Without these, a cut link would stay half open, and heal only after TCP's longest backoff.
        sockopt::set_tcp_user_timeout(&stream, PATIENCE.as_millis() as u32)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, 4 * PATIENCE)?;
        let opening = async {
            let mut stream = match (&self.tls, role) {
                (None, _) => Either::Left(stream),
                (Some(tls), Role::Caller(address)) => Either::Right(tls.connect(address, stream).await?),
                (Some(tls), Role::Listener) => Either::Right(tls.accept(stream).await?),
            };
            let greeting = self.exchange(&mut stream, role).await?;
            Ok((stream, greeting))
        };
        tokio::time::timeout(PATIENCE, opening).await?
    }

    async fn exchange(&self, stream: &mut Stream, role: Role<'_>) -> io::Result<Greeting> {
        let nonce = rand::random::<[u8; 16]>().to_vec().into();
        let ours =
            Greeting { version: PEER_VERSION, store: self.store, address: self.address.clone(), nonce };
        let ours = ours.encode_to_vec();
        stream.write_all(&[&(ours.len() as u32).to_be_bytes(), ours.as_slice()].concat()).await?;
        stream.flush().await?;
        let length = stream.read_u32().await?;
        if matches!(length.to_be_bytes(), [ALERT_RECORD | HANDSHAKE_RECORD, 3, ..]) {
            return Err(refuse("it uses TLS, and this node has no [peer_tls]".into()));
        }
        if length > GREETING_BYTES_MAX {
            return Err(refuse("it is not a Quayside node's peer port".into()));
        }
        let mut theirs = vec![0; length as usize];
        stream.read_exact(&mut theirs).await?;
        let greeting = Greeting::decode(theirs.as_slice())?;
        if greeting.version != PEER_VERSION {
            return Err(refuse(format!(
                "it speaks peer version {}, and this node {PEER_VERSION}",
                greeting.version
            )));
        }
        stream.write_all(self.proof(role != Role::Listener, &ours, &theirs).as_bytes()).await?;
        stream.flush().await?;
        let mut proof = [0; 32];
        stream.read_exact(&mut proof).await?;
        // `Hash` compares in constant time.
        if self.proof(role == Role::Listener, &theirs, &ours) != proof {
            return Err(refuse(
                "its secret_file holds another secret, or only one of the two nodes has one".into(),
            ));
        }
        Ok(greeting)
    }
}
