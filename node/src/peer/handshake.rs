//! Opens a peer connection. Each side greets with a fresh nonce, and then proves that it has the cluster's
//! secret with a keyed hash of its role and both greetings. The secret itself never travels.

use std::io::{self, ErrorKind};
use std::time::Duration;

use prost::Message;
use quayside_core::StoreId;
use quayside_protocol::PEER_VERSION;
use quayside_protocol::internal::Greeting;
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const GREETING_BYTES_MAX: u32 = 1024;
/// Of a handshake, and of data that the other side does not acknowledge.
pub const PATIENCE: Duration = Duration::from_secs(4);

pub struct Credentials {
    key: [u8; 32],
    store: StoreId,
    address: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Caller,
    Listener,
}

fn refuse(reason: String) -> io::Error {
    io::Error::new(ErrorKind::PermissionDenied, reason)
}

impl Credentials {
    pub fn new(secret: &str, store: StoreId, address: String) -> Credentials {
        Credentials { key: blake3::derive_key("quayside peer handshake", secret.as_bytes()), store, address }
    }

    fn proof(&self, by_caller: bool, prover: &[u8], verifier: &[u8]) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(&self.key);
        hasher.update(&[by_caller.into()]).update(&(prover.len() as u32).to_be_bytes());
        hasher.update(prover).update(verifier).finalize()
    }

    pub async fn shake(&self, stream: &mut TcpStream, role: Role) -> io::Result<Greeting> {
        stream.set_nodelay(true)?;
        // Without these, a cut link would stay half open, and heal only after TCP's longest backoff.
        sockopt::set_tcp_user_timeout(&stream, PATIENCE.as_millis() as u32)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, 4 * PATIENCE)?;
        tokio::time::timeout(PATIENCE, self.exchange(stream, role)).await?
    }

    async fn exchange(&self, stream: &mut TcpStream, role: Role) -> io::Result<Greeting> {
        let nonce = rand::random::<[u8; 16]>().to_vec().into();
        let ours =
            Greeting { version: PEER_VERSION, store: self.store, address: self.address.clone(), nonce };
        let ours = ours.encode_to_vec();
        stream.write_all(&[&(ours.len() as u32).to_be_bytes(), ours.as_slice()].concat()).await?;
        let length = stream.read_u32().await?;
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
        stream.write_all(self.proof(role == Role::Caller, &ours, &theirs).as_bytes()).await?;
        let mut proof = [0; 32];
        stream.read_exact(&mut proof).await?;
        // `Hash` compares in constant time.
        if self.proof(role == Role::Listener, &theirs, &ours) != proof {
            return Err(refuse("its secret_file holds another secret".into()));
        }
        Ok(greeting)
    }
}
