//! Makes a cluster's authority, and its nodes' certificates.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use quayside_client::read_pem;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use serde::Serialize;
use tokio_rustls::rustls::pki_types::ServerName;

use super::tls::read_current;

const AUTHORITY: &str = "ca";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize)]
pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Files {
    fn of(folder: &Path, name: &str) -> Files {
        Files { certificate: folder.join(format!("{name}.pem")), key: folder.join(format!("{name}.key")) }
    }

    fn create(self, folder: &Path, certificate: &Certificate, key: &KeyPair) -> anyhow::Result<Files> {
        for path in [&self.key, &self.certificate] {
            ensure!(!path.exists(), "{} exists already; move it away to make a new one", path.display());
        }
        let contents =
            [(&self.key, key.serialize_pem(), 0o600), (&self.certificate, certificate.pem(), 0o644)];
        for (path, content, mode) in contents {
            let write = || {
                fs::create_dir_all(folder)?;
                let mut draft = tempfile::NamedTempFile::new_in(folder)?;
                draft.write_all(content.as_bytes())?;
                draft.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
                draft.as_file().sync_all()?;
                anyhow::Ok(draft.persist_noclobber(path)?)
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(self)
    }
}

fn parameters(name: &str, hosts: &[String], days: u16) -> anyhow::Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
    // Other machines' clocks may be behind.
    (parameters.not_before, parameters.not_after) = (now - DAY, now + DAY * days.into());
    Ok(parameters)
}

pub fn make_authority(folder: &Path, days: u16) -> anyhow::Result<Files> {
    // With a name of its own, another cluster's authority is reported as unknown, and not as a forgery.
    let mut parameters = parameters(&format!("Quayside authority {:08x}", rand::random::<u32>()), &[], days)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate()?;
    Files::of(folder, AUTHORITY).create(folder, &parameters.self_signed(&key)?, &key)
}

fn read_authority(folder: &Path) -> anyhow::Result<Issuer<'static, KeyPair>> {
    let Files { certificate, key } = Files::of(folder, AUTHORITY);
    ensure!(certificate.exists(), "there is no {}; make it with `quayside tls init`", certificate.display());
    let chain = read_current(&certificate)?;
    let pair = KeyPair::from_pem(&read_pem(&key)?)
        .map_err(|_| anyhow!("{} holds no unencrypted PKCS #8 key in PEM form", key.display()))?;
    ensure!(
        x509_parser::parse_x509_certificate(&chain[0])?.1.public_key().raw == pair.subject_public_key_info(),
        "{} is not the key of {}",
        key.display(),
        certificate.display()
    );
    Ok(Issuer::from_ca_cert_der(&chain[0], pair)?)
}

/// The certificate serves both ports, and the node's calls to its peers.
pub fn make_node(folder: &Path, name: &str, hosts: &[String], days: u16) -> anyhow::Result<Files> {
    crate::config::check_name("node", name).map_err(anyhow::Error::msg)?;
    ensure!(name != AUTHORITY && !name.contains('/'), "{name:?} cannot name a node's files");
    for host in hosts {
        ensure!(
            ServerName::try_from(host.as_str()).is_ok(),
            "{host:?} is not a host name or an IP address; give it with no scheme and no port"
        );
    }
    let mut parameters = parameters(name, hosts, days)?;
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.use_authority_key_identifier_extension = true;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate()?;
    Files::of(folder, name).create(folder, &parameters.signed_by(&key, &read_authority(folder)?)?, &key)
}
