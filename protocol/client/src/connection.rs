//! The connection to a node, with or without TLS.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::{Error, WINDOW_BYTES};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const PEM_BYTES_MAX: u64 = 4 << 20;

/// Connects at the first call. Without `authority`, `https://` trusts the system's authorities.
pub fn channel(server: &str, authority: Option<&Path>) -> Result<Channel, Error> {
    let scheme = if authority.is_some() { "https" } else { "http" };
    let url = if server.contains("://") { server.to_owned() } else { format!("{scheme}://{server}") };
    let wrong_address = || Error::Address(server.to_owned());
    let mut endpoint = Endpoint::from_shared(url).map_err(|_| wrong_address())?;
    match (endpoint.uri().scheme_str(), endpoint.uri().host()) {
        (Some("http"), Some(_)) => {}
        (Some("https"), Some(host)) => {
            let tls = trusting(authority)?.domain_name(host.trim_matches(['[', ']'])).timeout(CONNECT_LIMIT);
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                Error::Tls(format!("cannot set up TLS for {server}: {cause}"))
            })?;
        }
        _ => return Err(wrong_address()),
    }
    Ok(endpoint
        .connect_timeout(CONNECT_LIMIT)
        .http2_keep_alive_interval(Duration::from_secs(5))
        .keep_alive_timeout(Duration::from_secs(10))
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .connect_lazy())
}

fn trusting(authority: Option<&Path>) -> Result<ClientTlsConfig, Error> {
    let Some(path) = authority else { return Ok(ClientTlsConfig::new().with_native_roots()) };
    let pem = read_pem(path)?;
    if !pem.contains("-----BEGIN CERTIFICATE-----") {
        return Err(Error::Tls(format!("{} holds no certificate in PEM form", path.display())));
    }
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
}

/// Reads a file of certificates or keys.
pub fn read_pem(path: &Path) -> Result<String, Error> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(PEM_BYTES_MAX)));
    let text =
        text.map_err(|error| Error::Tls(format!("cannot read {} as PEM text: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Puts into plain words the errors for which rustls has only a code. Others stay as they are.
pub fn explain_tls(error: &str) -> String {
    let causes = [
        ("UnknownIssuer", "its certificate is from an authority that is not trusted here"),
        ("UnknownCA", "it does not trust the authority of this node's certificate"),
        ("CertificateExpired", "it finds this node's certificate expired"),
        ("InvalidContentType", "it does not use TLS"),
    ];
    causes.iter().find(|(code, _)| error.contains(code)).map_or(error, |(_, cause)| cause).to_owned()
}
