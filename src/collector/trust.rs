//! The CA that credentials trust, and the certificate that the collector serves.

use std::{
    fs,
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
};
use time::{Duration, OffsetDateTime};

use super::{config::Config, expiry::Validity};
use crate::protocol;

pub const CA_KEY: &str = "ca.key";
pub const CA: &str = "ca.pem";
/// The CA that is to take over, and its key. New credentials trust it already.
pub const NEXT_CA: &str = "next-ca.key";
/// The certificate and its key in one file, so that they are replaced together.
pub const SERVER: &str = "server.pem";
const CA_LIFE: Duration = Duration::days(30 * 365);
const SERVER_LIFE: Duration = Duration::days(10 * 365);

pub type Certificates = Vec<CertificateDer<'static>>;

/// What the collector serves, checked as an agent will check it.
pub struct Identity {
    pub tls: Arc<ServerConfig>,
    pub chain: Certificates,
    /// Of the certificate first, then of the CAs behind it.
    pub validities: Vec<Validity>,
}

pub fn make_private_dir(dir: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| format!("cannot make {}", dir.display()))
}

/// Replaces a file whole or not at all.
pub fn save(path: &Path, contents: &str, mode: u32) -> Result<()> {
    let save = || -> Result<()> {
        let dir = std::path::absolute(path)?.with_file_name("");
        let mut file = tempfile::NamedTempFile::new_in(&dir)?;
        file.write_all(contents.as_bytes())?;
        file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(fs::File::open(dir)?.sync_all()?)
    };
    save().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes the CA unless one is there, as after a restore. Says whether it did.
pub fn make_ca(config: &Config) -> Result<bool> {
    if config.own_certificate.is_some() || config.trust_dir.join(CA).try_exists()? {
        return Ok(false);
    }
    let (certificate, key) = new_ca()?;
    install_ca(config, &certificate, &key).map(|()| true)
}

/// Every report has a handshake of its own, and on P-384, the library's default, that takes ten times as long.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

fn new_ca() -> Result<(String, KeyPair)> {
    // A name of its own, so that another site's credential fails as "unknown issuer" and not as "bad signature".
    let mut params = parameters(&format!("hwmuster CA {:08x}", fastrand::u32(..)), Vec::new(), CA_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = new_key()?;
    Ok((params.self_signed(&key)?.pem(), key))
}

fn install_ca(config: &Config, certificate: &str, key: &KeyPair) -> Result<()> {
    save(&config.trust_dir.join(CA_KEY), &key.serialize_pem(), 0o600)?;
    save(&config.trust_dir.join(CA), certificate, 0o644)
}

/// Makes the CA that will take over, unless it is there.
pub fn prepare_next_ca(config: &Config) -> Result<()> {
    ensure_ours(config)?;
    if next_ca(config)?.is_some() {
        return Ok(());
    }
    let (certificate, key) = new_ca()?;
    save(&config.trust_dir.join(NEXT_CA), &(key.serialize_pem() + &certificate), 0o600)
}

/// The [`fingerprints`] of the CA that waits to take over.
pub fn next_ca(config: &Config) -> Result<Option<String>> {
    let path = config.trust_dir.join(NEXT_CA);
    path.try_exists()?.then(|| certificates(&path).map(|found| fingerprints(&found))).transpose()
}

/// The waiting CA's file goes last, so that a run that was cut off can be repeated.
pub fn switch_ca(config: &Config) -> Result<()> {
    let path = config.trust_dir.join(NEXT_CA);
    let text = read(&path)?;
    let start = text.find("-----BEGIN CERTIFICATE").with_context(|| format!("{} is damaged", path.display()))?;
    install_ca(config, &text[start..], &KeyPair::from_pem(&text[..start])?)?;
    renew(config)?;
    Ok(fs::remove_file(path)?)
}

fn ensure_ours(config: &Config) -> Result<()> {
    ensure!(
        config.own_certificate.is_none(),
        "the certificate under [tls] is the site's own. Replace its files instead"
    );
    Ok(())
}

/// The start of validity stays at rcgen's 1975: a node may boot with its clock unset.
fn parameters(common_name: &str, names: Vec<String>, life: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_after = OffsetDateTime::now_utc() + life;
    Ok(params)
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Issues a certificate with a new key. Besides a switch of CAs, this is the only use of the CA's key.
pub fn renew(config: &Config) -> Result<()> {
    ensure_ours(config)?;
    let dir = &config.trust_dir;
    let issuer = Issuer::from_ca_cert_pem(&read(&dir.join(CA))?, KeyPair::from_pem(&read(&dir.join(CA_KEY))?)?)?;
    let mut params = parameters("hwmuster collector", vec![config.advertise.host.to_str().into()], SERVER_LIFE)?;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = new_key()?;
    // A service that reads the folder through its group gets this file the same way.
    let mode = 0o600 | (dir.metadata()?.mode() & 0o040);
    save(&dir.join(SERVER), &(params.signed_by(&key, &issuer)?.pem() + &key.serialize_pem()), mode)
}

fn certificates(path: &Path) -> Result<Certificates> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(found)
}

/// Names certificates, as a comma list.
pub fn fingerprints(certificates: &[CertificateDer]) -> String {
    certificates.iter().map(|der| protocol::sha256(der)).join(",")
}

pub fn ca_file(config: &Config) -> PathBuf {
    config.own_certificate.as_ref().map_or(config.trust_dir.join(CA), |own| own.ca.clone())
}

/// What a new credential trusts.
pub fn authorities(config: &Config) -> Result<Certificates> {
    let mut authorities = certificates(&ca_file(config))?;
    if next_ca(config)?.is_some() {
        authorities.extend(certificates(&config.trust_dir.join(NEXT_CA))?);
    }
    Ok(authorities)
}

/// Our own certificate is issued anew if it does not pass, provided that we may read the CA's key.
pub fn identity_or_renew(config: &Config) -> Result<Identity> {
    match identity(config) {
        Err(error) if config.own_certificate.is_none() => {
            renew(config).with_context(|| format!("{error:#}; issuing another failed"))?;
            identity(config)
        }
        found => found,
    }
}

pub fn identity(config: &Config) -> Result<Identity> {
    let ours = config.trust_dir.join(SERVER);
    match &config.own_certificate {
        Some(own) => load(config, &own.certificate, &own.key),
        None => load(config, &ours, &ours).context("the certificate needs `hwmuster certificate renew`"),
    }
}

fn load(config: &Config, certificate: &Path, key: &Path) -> Result<Identity> {
    let (chain, authorities) = (certificates(certificate)?, certificates(&ca_file(config))?);
    let provider = protocol::tls_provider();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?;
    verifier
        .verify_server_cert(&chain[0], &chain[1..], &config.advertise.host, &[], UnixTime::now())
        .with_context(|| format!("agents would not trust {} at {}", certificate.display(), config.advertise))?;
    let secret =
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a key from {}", key.display()))?;
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain.clone(), secret)
        .with_context(|| format!("{} is not the key of {}", key.display(), certificate.display()))?;
    // No cache of sessions would last from one report of a large fleet's node to its next.
    server.send_tls13_tickets = 0;
    Ok(Identity { tls: Arc::new(server), validities: Validity::of_chain(&chain, &authorities)?, chain })
}

pub fn how_to_replace(config: &Config) -> &'static str {
    match config.own_certificate {
        Some(_) => "Replace the files named under [tls]; a running collector takes them up",
        None => "Run `hwmuster certificate renew`, or for the CA `hwmuster certificate next-ca`",
    }
}
