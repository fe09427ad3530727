//! TLS from PEM files: [`ServerTls`] accepts, and [`connector`] dials.

use std::io;
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tailrace_host::Stream;
use tokio_rustls::TlsAcceptor;
pub use tokio_rustls::TlsConnector;

use crate::certificate;
pub use crate::stream::BUFFERED_BYTES;
use crate::stream::{Encrypted, ReadAhead};

#[derive(Debug, thiserror::Error)]
#[error("{what} cannot be used: {why}")]
pub struct Error {
    pub what: &'static str,
    pub why: String,
}

/// A certificate with its chain, and its key, as PEM.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    pub certificate: &'a [u8],
    pub key: &'a [u8],
}

/// What a server asks of its clients. The bytes are the authority that signs their certificates.
#[derive(Clone, Copy)]
pub enum ClientCertificates<'a> {
    Unwanted,
    Optional(&'a [u8]),
    Required(&'a [u8]),
}

/// Its clones follow [`ServerTls::replace`].
#[derive(Clone)]
pub struct ServerTls(Arc<ArcSwap<Loaded>>);

struct Loaded {
    acceptor: TlsAcceptor,
    /// It offers HTTP/2, and asks for no certificate.
    grpc: TlsAcceptor,
    not_after: i64,
}

impl ServerTls {
    /// `protocols` are those to offer by ALPN.
    pub fn new(
        identity: Identity,
        clients: ClientCertificates,
        protocols: &[&str],
    ) -> Result<ServerTls, Error> {
        let (chain, key) = identity.parse()?;
        let not_after = certificate::not_after(&chain[0]).ok_or(blame("certificate")("it is not X.509"))?;
        let provider = Arc::new(crypto_provider());
        let by = |authority| {
            roots(authority).map(|roots| WebPkiClientVerifier::builder_with_provider(roots, provider.clone()))
        };
        let verifier = match clients {
            ClientCertificates::Unwanted => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientCertificates::Optional(authority) => by(authority)?.allow_unauthenticated().build(),
            ClientCertificates::Required(authority) => by(authority)?.build(),
        };
        let acceptor = |verifier, protocols: &[&str]| {
            let mut config = ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()
                .map_err(blame("TLS setup"))?
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain.clone(), key.clone_key())
                .map_err(blame("key"))?;
            config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
            // A resumed session would skip the check of a certificate that has expired since.
            config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok::<_, Error>(Arc::new(config).into())
        };
        let loaded = Loaded {
            acceptor: acceptor(verifier.map_err(blame("authority"))?, protocols)?,
            grpc: acceptor(WebPkiClientVerifier::no_client_auth(), &["h2"])?,
            not_after,
        };
        Ok(ServerTls(Arc::new(ArcSwap::from_pointee(loaded))))
    }

    /// With a certificate that is made now, and signs itself. It hides the traffic, but proves nothing.
    pub fn self_signed() -> Result<ServerTls, Error> {
        let made =
            rcgen::generate_simple_self_signed(["localhost".into()]).map_err(blame("a new certificate"))?;
        let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let identity = Identity { certificate: certificate.as_bytes(), key: key.as_bytes() };
        ServerTls::new(identity, ClientCertificates::Unwanted, &[])
    }

    /// New connections use `newer` from now on.
    pub fn replace(&self, newer: &ServerTls) {
        self.0.store(newer.0.load_full());
    }

    /// When the certificate expires, in seconds since 1970.
    pub fn not_after(&self) -> i64 {
        self.0.load().not_after
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.load().acceptor.clone()
    }

    /// Also tells the subject of the client's certificate, if it showed one. `first` is what has been read
    /// from the stream already.
    pub async fn accept(
        &self,
        first: &[u8],
        stream: Box<dyn Stream>,
    ) -> io::Result<(Box<dyn Stream>, Option<String>)> {
        let stream = self.acceptor().accept(ReadAhead::accepted(first, stream)).await?;
        let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let subject = shown.and_then(|der| certificate::subject(der));
        Ok((Box::new(Encrypted::new(stream.into())), subject))
    }

    pub async fn accept_grpc(&self, first: &[u8], stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        let acceptor = self.0.load().grpc.clone();
        Ok(Box::new(Encrypted::new(acceptor.accept(ReadAhead::accepted(first, stream)).await?.into())))
    }
}

/// Trusts only `authority`.
pub fn connector(
    authority: &[u8],
    identity: Option<Identity>,
    protocols: &[&str],
) -> Result<TlsConnector, Error> {
    connector_for(roots(authority)?, identity, protocols)
}

/// Trusts the system's authorities, or those that `SSL_CERT_FILE` names. It reads them from the disk.
pub fn system_connector() -> Result<TlsConnector, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(blame("the system's authorities")("it has none"));
    }
    connector_for(roots.into(), None, &[])
}

fn connector_for(
    roots: Arc<RootCertStore>,
    identity: Option<Identity>,
    protocols: &[&str],
) -> Result<TlsConnector, Error> {
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto_provider()))
        .with_safe_default_protocol_versions()
        .map_err(blame("TLS setup"))?
        .with_root_certificates(roots);
    let mut config = match identity.map(Identity::parse).transpose()? {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(blame("key"))?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().into()).collect();
    Ok(Arc::new(config).into())
}

/// The server's certificate must name `host`.
pub async fn connect(
    connector: &TlsConnector,
    host: &str,
    stream: Box<dyn Stream>,
) -> io::Result<Box<dyn Stream>> {
    let stream = connector.connect(server_name(host)?, ReadAhead::dialled(stream)).await?;
    Ok(Box::new(Encrypted::new(stream.into())))
}

/// The one cryptography that Tailrace links.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds five times as fast")]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl Identity<'_> {
    fn parse(self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), Error> {
        let chain = certificates(self.certificate, "certificate")?;
        // The parser's own words could quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(without_mark(self.key));
        Ok((chain, key.map_err(|_| blame("key")("it holds no unencrypted PEM key"))?))
    }
}

fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_string()).map_err(io::Error::other)
}

fn roots(authority: &[u8]) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for root in certificates(authority, "authority")? {
        roots.add(root).map_err(blame("authority"))?;
    }
    Ok(Arc::new(roots))
}

fn certificates(pem: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_mark(pem)).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or(blame(what)("it holds no whole PEM certificate"))
}

/// After a byte order mark, the parser would pass over the first certificate without a word.
fn without_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

fn blame<E: ToString>(what: &'static str) -> impl Fn(E) -> Error {
    move |error| Error { what, why: error.to_string() }
}
