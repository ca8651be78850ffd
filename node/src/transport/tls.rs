//! Turns the configured certificates into TLS for the ports.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use quayside_client::{explain_tls, read_pem};
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use x509_parser::time::ASN1Time;

use crate::config::{ApiTls, PeerTls};

/// The first byte that any TLS client sends.
pub const HANDSHAKE_RECORD: u8 = 0x16;
const EXPIRY_WARNING_DAYS: i64 = 30;

/// Waits for the caller's first byte, and leaves it unread.
pub async fn is_offered(stream: &TcpStream) -> io::Result<bool> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(first == [HANDSHAKE_RECORD])
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read_pem(path)?.as_bytes()).collect();
    let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
    certificates.with_context(|| format!("{} holds no certificate in PEM form", path.display()))
}

/// Reads a chain whose first certificate must be valid now.
pub fn read_current(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let (chain, name) = (read_certificates(path)?, path.display());
    let parsed = x509_parser::parse_x509_certificate(&chain[0]);
    let validity = parsed.map_err(|_| anyhow!("{name} holds a damaged certificate"))?.1.validity().clone();
    let (from, until, now) = (validity.not_before, validity.not_after, ASN1Time::now());
    ensure!(now >= from, "{name} is not valid before {from}; check this machine's clock");
    ensure!(now <= until, "{name} expired on {until}; make a new certificate");
    if (until - now).is_some_and(|left| left.whole_days() < EXPIRY_WARNING_DAYS) {
        tracing::warn!("{name} expires on {until}");
    }
    Ok(chain)
}

fn read_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    // The library's error may quote a line of the key.
    PrivateKeyDer::from_pem_slice(read_pem(path)?.as_bytes())
        .map_err(|_| anyhow!("{} holds no unencrypted private key in PEM form", path.display()))
}

#[allow(deprecated, reason = "it lacks post-quantum key exchange, but aws-lc is a long C build")]
pub fn ring() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn mismatch(key: &Path, certificate: &Path) -> String {
    format!("{} does not work as the key of {}", key.display(), certificate.display())
}

/// `protocols` are those that a client may ask for by ALPN.
pub fn for_clients(ApiTls { certificate, key }: &ApiTls, protocols: &[&str]) -> anyhow::Result<TlsAcceptor> {
    let mut config = ServerConfig::builder_with_provider(ring())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(read_current(certificate)?, read_key(key)?)
        .with_context(|| mismatch(key, certificate))?;
    config.alpn_protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
    Ok(Arc::new(config).into())
}

/// Each side shows a certificate of the cluster's authority, and the caller checks the host's name too.
pub struct Mutual {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    host.to_owned().try_into().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

impl Mutual {
    pub fn new(PeerTls { certificate, key, authority }: &PeerTls) -> anyhow::Result<Mutual> {
        let mut roots = RootCertStore::empty();
        for root in read_certificates(authority)? {
            roots
                .add(root)
                .with_context(|| format!("{} holds a damaged certificate", authority.display()))?;
        }
        let (roots, chain, secret) = (Arc::new(roots), read_current(certificate)?, read_key(key)?);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), ring()).build()?;
        verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).map_err(|error| {
            let cause = explain_tls(&error.to_string());
            anyhow!("{} does not accept {}: {cause}", authority.display(), certificate.display())
        })?;
        let server = ServerConfig::builder_with_provider(ring())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), secret.clone_key())
            .with_context(|| mismatch(key, certificate))?;
        let client = ClientConfig::builder_with_provider(ring())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, secret)?;
        Ok(Mutual { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        Ok(self.acceptor.accept(stream).await?.into())
    }

    pub async fn connect(&self, address: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        Ok(self.connector.connect(server_name(address)?, stream).await?.into())
    }
}
