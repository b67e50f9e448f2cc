//! The CA that credentials trust, and the certificate that the collector serves.

use std::{
    fs,
    io::Write,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore, ServerConfig,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
};
use time::{Duration, OffsetDateTime};

use super::config::Config;

const CA: &str = "ca.pem";
const CA_KEY: &str = "ca.key";
/// The certificate and its key in one file, so that they are replaced together.
const SERVER: &str = "server.pem";
const CA_LIFE: Duration = Duration::days(30 * 365);
const SERVER_LIFE: Duration = Duration::days(10 * 365);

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
    // A name of its own, so that another site's credential fails as "unknown issuer" and not as "bad signature".
    let mut params = parameters(&format!("hwmuster CA {:08x}", fastrand::u32(..)), Vec::new(), CA_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate()?;
    save(&config.trust_dir.join(CA_KEY), &key.serialize_pem(), 0o600)?;
    save(&config.trust_dir.join(CA), &params.self_signed(&key)?.pem(), 0o644)?;
    Ok(true)
}

/// The start of validity stays at rcgen's 1975: a node may boot with its clock unset.
fn parameters(common_name: &str, names: Vec<String>, life: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_after = OffsetDateTime::now_utc() + life;
    Ok(params)
}

fn issue(config: &Config) -> Result<()> {
    let read = |name| {
        let path = config.trust_dir.join(name);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    let issuer = Issuer::from_ca_cert_pem(&read(CA)?, KeyPair::from_pem(&read(CA_KEY)?)?)?;
    let mut params = parameters("hwmuster collector", vec![config.advertise.host.to_str().into()], SERVER_LIFE)?;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    make_private_dir(&config.state_dir)?;
    save(&config.state_dir.join(SERVER), &(params.signed_by(&key, &issuer)?.pem() + &key.serialize_pem()), 0o600)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(found)
}

/// What a credential trusts.
pub fn authorities(config: &Config) -> Result<Vec<CertificateDer<'static>>> {
    certificates(&config.own_certificate.as_ref().map_or(config.trust_dir.join(CA), |own| own.ca.clone()))
}

/// The TLS set-up, checked as an agent will check it. Our own certificate is issued anew if it does not pass.
pub fn server_config(config: &Config) -> Result<ServerConfig> {
    if let Some(own) = &config.own_certificate {
        return load(config, &own.certificate, &own.key);
    }
    let path = config.state_dir.join(SERVER);
    load(config, &path, &path).or_else(|_| {
        issue(config).context("cannot issue the collector's certificate")?;
        load(config, &path, &path)
    })
}

fn load(config: &Config, certificate: &Path, key: &Path) -> Result<ServerConfig> {
    let chain = certificates(certificate)?;
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities(config)?);
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?;
    verifier
        .verify_server_cert(&chain[0], &chain[1..], &config.advertise.host, &[], UnixTime::now())
        .with_context(|| format!("agents would not trust {} at {}", certificate.display(), config.advertise))?;
    let secret =
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a key from {}", key.display()))?;
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, secret);
    server.with_context(|| format!("{} is not the key of {}", key.display(), certificate.display()))
}
