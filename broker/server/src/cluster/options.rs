//! How one broker is set up: [`Options`].

use std::path::PathBuf;
use std::sync::Arc;

use tailrace_host::Buckets;
use tailrace_metadata::Endpoint;
use tailrace_metadata::restore::RestoreOrder;
use tailrace_rpc::PeerTls;
use tailrace_security::tls::ServerTls;
use tailrace_settings::BrokerSettings;
use tailrace_types::BrokerId;

#[derive(Clone)]
pub struct Options {
    pub id: BrokerId,
    pub data_dir: PathBuf,
    pub rack: Option<String>,
    pub listen: String,
    /// `None` for the address that is listened on.
    pub advertise: Option<Endpoint>,
    pub tls: Option<Tls>,
    /// Whether `listen` admits anyone, although the cluster has TLS or authentication.
    pub allow_plaintext: bool,
    pub external: Option<External>,
    pub rocketmq: Option<RocketMq>,
    pub http: Option<Http>,
    pub peer_listen: String,
    pub peer_advertise: Option<Endpoint>,
    pub metrics_listen: String,
    /// Empty for a cluster of one.
    pub peers: Vec<String>,
    pub peer_tls: Option<PeerTls>,
    /// The operator founds the cluster and names the rack.
    pub managed: bool,
    /// Only for the run after [`Ending::RecoverQuorum`](crate::Ending).
    pub recover_quorum: bool,
    /// It counts only if this broker helps to found a cluster.
    pub restore: Option<RestoreOrder>,
    pub buckets: Arc<dyn Buckets>,
    pub settings: BrokerSettings,
    /// What the process may use, from which the budgets are derived.
    pub memory_bytes: u64,
    /// The descriptors that the process may have, and how many of them are for logs.
    pub file_limit: usize,
    pub max_open_files: usize,
}

/// A second client listener, for clients that reach the brokers at other addresses.
#[derive(Clone)]
pub struct External {
    pub listen: String,
    /// `None` if the operator tells the controller.
    pub advertise: Option<Endpoint>,
    /// It admits anyone, in plain text, whatever the other listeners demand.
    pub insecure: bool,
}

/// The listener for RocketMQ's clients.
#[derive(Clone)]
pub struct RocketMq {
    pub listen: String,
    /// `None` to tell each client the address that it has used.
    pub advertise: Option<Endpoint>,
    /// For the clients that begin with it.
    pub tls: Option<ServerTls>,
}

/// The listener for the API and the console.
#[derive(Clone)]
pub struct Http {
    pub listen: String,
    /// The further names that browsers reach it by.
    pub advertise: Vec<Endpoint>,
    /// Nobody has asked for it, so the broker goes without if the address is taken.
    pub is_optional: bool,
}

#[derive(Clone)]
pub struct Tls {
    pub listen: String,
    /// `None` for the address that is listened on.
    pub advertise: Option<Endpoint>,
    pub server: ServerTls,
    /// Whether a client can log in with a certificate.
    pub takes_certificates: bool,
}

impl Options {
    /// Whether clients have names, and so whether ACLs apply.
    pub fn authenticates(&self) -> bool {
        !self.settings.sasl_mechanisms.is_empty()
            || self.tls.as_ref().is_some_and(|tls| tls.takes_certificates)
    }

    pub fn request_bytes(&self) -> usize {
        self.settings.queued_max_request_bytes.unwrap_or((self.memory_bytes / 4).min(1 << 30) as usize)
    }

    /// What all connections may hold in unread replies and waiting requests.
    pub fn held_bytes(&self) -> usize {
        (self.request_bytes() / 2).max(32 << 20)
    }

    pub fn encrypts_replication(&self) -> bool {
        self.tls.is_some() && self.peer_tls.is_some()
    }
}
