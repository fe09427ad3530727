//! Making and reading certificates: a cluster's two authorities, and the one certificate that each signs.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use tailrace_rpc::PeerTls;

use crate::secrets::{AUTHORITY, Files, file, files};

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";
const AUTHORITY_KEY: &str = "ca.key";
/// A certificate is valid from this long ago, for clocks that are behind.
const SKEW: Duration = Duration::from_hours(1);

/// Each has an authority of its own, so that nothing made for clients opens the peer port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// Brokers and the operator show it to each other.
    Peer,
    /// Brokers show it to clients.
    Client,
}

/// What a certificate says.
#[derive(Debug)]
pub struct Request {
    pub side: Side,
    pub hosts: Vec<String>,
    /// `None` is for ever.
    pub lifetime: Option<Duration>,
}

pub fn new_authority(side: Side) -> Result<Files> {
    let key = KeyPair::generate()?;
    let certificate = authority_params(side).self_signed(&key)?;
    Ok(files([(AUTHORITY, certificate.pem().into()), (AUTHORITY_KEY, key.serialize_pem().into())]))
}

pub fn issue(request: &Request, authority: &Secret, now: Timestamp) -> Result<Files> {
    // A parser's own words could quote the key.
    let signing_key = KeyPair::from_pem(&String::from_utf8_lossy(file(authority, AUTHORITY_KEY)?))
        .map_err(|_| anyhow!("Secret {} holds no usable {AUTHORITY_KEY}", authority.name_any()))?;
    let mut params = CertificateParams::new(request.hosts.clone())?;
    let (name, usages) = match request.side {
        Side::Peer => ("Tailrace peer", vec![ServerAuth, ClientAuth]),
        Side::Client => ("Tailrace broker", vec![ServerAuth]),
    };
    params.distinguished_name.push(DnType::CommonName, name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = usages;
    params.use_authority_key_identifier_extension = true;
    if let Some(lifetime) = request.lifetime {
        let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().try_into()?);
        (params.not_before, params.not_after) = (now - SKEW, now + lifetime);
    }
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, &Issuer::new(authority_params(request.side), signing_key))?;
    Ok(files([
        (AUTHORITY, file(authority, AUTHORITY)?.to_vec()),
        (CERTIFICATE, certificate.pem().into()),
        (KEY, key.serialize_pem().into()),
    ]))
}

/// Also tells whether a Secret's three files fit together.
pub fn load(issued: &Secret) -> Result<PeerTls> {
    let loaded = PeerTls::from_pem(file(issued, AUTHORITY)?, file(issued, CERTIFICATE)?, file(issued, KEY)?);
    loaded.map_err(|_| {
        let name = issued.name_any();
        anyhow!("Secret {name} must hold {AUTHORITY}, {CERTIFICATE} and its {KEY}, all in PEM")
    })
}

/// The first certificate in one of a Secret's files.
pub fn first(secret: &Secret, name: &str) -> Result<CertificateDer<'static>> {
    let found = CertificateDer::from_pem_slice(file(secret, name)?).ok();
    found.with_context(|| format!("{name} in Secret {} is no PEM certificate", secret.name_any()))
}

pub fn expiry(issued: &Secret) -> Option<Timestamp> {
    Timestamp::from_second(tailrace_security::certificate::not_after(&first(issued, CERTIFICATE).ok()?)?).ok()
}

pub fn covers(certificate: &CertificateDer<'_>, host: &str) -> bool {
    let parsed = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(host).ok());
    parsed.is_some_and(|(certificate, host)| rustls::client::verify_server_name(&certificate, &host).is_ok())
}

/// Certificates name their issuer by these values, so existing authorities depend on them.
fn authority_params(side: Side) -> CertificateParams {
    let mut params = CertificateParams::default();
    let name = if side == Side::Peer { "Tailrace peer authority" } else { "Tailrace broker authority" };
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}
