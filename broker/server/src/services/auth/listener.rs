//! What one listener demands of its clients: [`Door`].

use std::sync::Arc;

use tailrace_security::PLAIN;
use tailrace_security::tls::ServerTls;

use crate::Options;

/// Clients are told the other brokers' addresses for the port that they came through.
#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Plain,
    Tls,
    External,
}

#[derive(Clone)]
pub struct Door {
    pub port: Port,
    pub tls: Option<ServerTls>,
    pub mechanisms: Arc<[String]>,
    /// A client that does not log in is served too, and no ACL applies to it.
    pub admits_anyone: bool,
}

impl Door {
    pub fn new(port: Port, options: &Options) -> Door {
        let is_open = match port {
            Port::Plain => options.allow_plaintext,
            Port::Tls => false,
            Port::External => options.external.as_ref().is_some_and(|external| external.insecure),
        };
        let tls =
            options.tls.as_ref().filter(|_| port != Port::Plain && !is_open).map(|tls| tls.server.clone());
        let offered = options.settings.sasl_mechanisms.iter().filter(|name| *name != PLAIN || tls.is_some());
        let mechanisms = offered.cloned().collect();
        Door { port, tls, mechanisms, admits_anyone: is_open || !options.authenticates() }
    }
}
