//! Mutual TLS on the peer port: [`PeerTls`].

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_host::Stream;
use tailrace_security::tls::{self, ClientCertificates, Identity, ServerTls};
use tokio_rustls::TlsConnector;

const PROTOCOLS: &[&str] = &["h2"];

#[derive(Debug, thiserror::Error)]
#[error("the peer {0}")]
pub struct TlsError(tls::Error);

/// Each side must show a certificate from the one authority, and the server's must name the host
/// that was dialled. Its clones follow [`PeerTls::replace`].
#[derive(Clone)]
pub struct PeerTls {
    pub server: ServerTls,
    connector: Arc<Mutex<TlsConnector>>,
}

impl PeerTls {
    pub fn from_pem(authority: &[u8], certificate: &[u8], key: &[u8]) -> Result<PeerTls, TlsError> {
        let identity = Identity { certificate, key };
        let connector = tls::connector(authority, Some(identity), PROTOCOLS).map_err(TlsError)?;
        let server = ServerTls::new(identity, ClientCertificates::Required(authority), PROTOCOLS);
        Ok(PeerTls { server: server.map_err(TlsError)?, connector: Arc::new(Mutex::new(connector)) })
    }

    /// New connections use `newer` from now on.
    pub fn replace(&self, newer: &PeerTls) {
        self.server.replace(&newer.server);
        let connector = newer.connector.lock().clone();
        *self.connector.lock() = connector;
    }

    /// Secures a connection to `HOST:PORT`.
    pub async fn connect(&self, address: &str, stream: Box<dyn Stream>) -> io::Result<Box<dyn Stream>> {
        let connector = self.connector.lock().clone();
        tls::connect(&connector, address.rsplit_once(':').map_or(address, |(host, _)| host), stream).await
    }
}
