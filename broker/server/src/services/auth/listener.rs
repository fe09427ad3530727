//! What one listener demands of its clients: [`ListenerConfig`].

use std::sync::Arc;

use tailrace_metadata::Endpoint;
use tailrace_security::PLAIN;
use tailrace_security::tls::ServerTls;

use crate::cluster::Options;

/// Clients are told the other brokers' addresses for the port that they came through.
#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Plain,
    Tls,
    External,
}

impl Port {
    /// `None` if the broker lacks this listener.
    pub fn address_of(self, broker: &tailrace_metadata::Broker) -> Option<&Endpoint> {
        match self {
            Port::Plain => Some(&broker.client_address),
            Port::Tls => broker.tls_address.as_ref(),
            Port::External => broker.external_address.as_ref(),
        }
    }
}

#[derive(Clone)]
pub struct ListenerConfig {
    pub port: Port,
    pub tls: Option<ServerTls>,
    pub mechanisms: Arc<[String]>,
    /// A client that does not log in is served too, and no ACL applies to it.
    pub admits_anyone: bool,
}

impl ListenerConfig {
    pub fn new(port: Port, options: &Options) -> ListenerConfig {
        let is_open = match port {
            Port::Plain => options.allow_plaintext,
            Port::Tls => false,
            Port::External => options.external.as_ref().is_some_and(|external| external.insecure),
        };
        let tls =
            options.tls.as_ref().filter(|_| port != Port::Plain && !is_open).map(|tls| tls.server.clone());
        let offered = options.settings.sasl_mechanisms.iter().filter(|name| *name != PLAIN || tls.is_some());
        let mechanisms = offered.cloned().collect();
        ListenerConfig { port, tls, mechanisms, admits_anyone: is_open || !options.authenticates() }
    }
}
