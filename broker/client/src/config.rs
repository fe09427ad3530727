//! How a client makes its connections: [`Config`].

use std::sync::Arc;
use std::time::Duration;

use tailrace_security::tls::TlsConnector;

use crate::Credentials;

#[derive(Clone)]
pub struct Config {
    pub client_id: &'static str,
    pub timeouts: Timeouts,
    /// Whether a new connection asks which versions the broker serves. Otherwise each call uses its newest.
    pub negotiates_versions: bool,
    pub decoding: Decoding,
    /// Without it, connections are plain and anonymous.
    pub security: Option<LoadSecurity>,
}

/// `None` sets no timer, for a network whose streams time out by themselves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    pub connect: Option<Duration>,
    /// For TLS, and again for ApiVersions: what a broker answers at once.
    pub handshake: Option<Duration>,
    /// How long a request or a reply may stand still, so that a large one passes a slow network.
    pub request: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoding {
    /// Safe with any server. It mends strings that are not UTF-8, and ignores what follows a reply.
    Guarded,
    /// For testing a broker: it refuses both, and believes the lengths that a reply claims.
    Exact,
}

/// Called for each new connection, so that a client outlives the renewal of a certificate or a password.
pub type LoadSecurity =
    Arc<dyn Fn() -> Result<Security, Box<dyn std::error::Error + Send + Sync>> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Security {
    pub tls: Option<TlsConnector>,
    pub sasl: Option<Credentials>,
}

impl Config {
    pub fn new(client_id: &'static str, timeouts: Timeouts) -> Config {
        Config { client_id, timeouts, negotiates_versions: true, decoding: Decoding::Guarded, security: None }
    }
}
