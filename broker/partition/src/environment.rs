//! All that replicas know of the broker around them: [`Environment`] and [`Controller`].

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;
use prometheus::Registry;
use tailrace_host::{BoxFuture, Host};
use tailrace_metadata::{Command, Image};
use tailrace_rpc::{Decided, PeerClient, PeerTls, Peers};
use tailrace_settings::BrokerSettings;
use tailrace_types::{BrokerId, ClusterId, Timestamp};
use tailrace_wire::ReplyMemory;
use tokio::sync::watch;

use crate::metrics::Metrics;
use crate::remote_storage::RemoteStorage;
use crate::schemas::Schemas;
use crate::storage::{DataDir, Inventory};

/// Has the cluster's controller decide commands.
pub trait Controller: Send + Sync {
    /// Tries until they are decided.
    fn decide<'a>(&'a self, commands: &'a [Command]) -> BoxFuture<'a, Decided>;
}

/// The part of a broker's options that its replicas go by.
pub struct Setup {
    pub id: BrokerId,
    pub settings: BrokerSettings,
    pub memory_bytes: u64,
    pub peer_tls: Option<PeerTls>,
    pub encrypts_replication: bool,
    pub remote: RemoteStorage,
}

/// It exists from the start of a run, before the broker has registered.
pub struct Environment {
    pub id: BrokerId,
    pub host: Host,
    /// What the process may use, from which the budgets are derived.
    pub memory_bytes: u64,
    pub data: DataDir,
    pub inventory: Inventory,
    /// The newest metadata, which the quorum feeds. The replicas may not have acted on it yet.
    pub images: watch::Sender<Arc<Image>>,
    /// With the changes that were made over the wire, as the replicas have them.
    pub live_settings: ArcSwap<BrokerSettings>,
    /// For records that replies carry themselves.
    pub replies: Arc<ReplyMemory>,
    /// Each broker has its own, because a simulation runs several in one process.
    pub registry: Registry,
    pub metrics: Metrics,
    pub schemas: Arc<Schemas>,
    pub remote: RemoteStorage,
    /// Why the process must stop.
    pub failure: watch::Sender<Option<String>>,
    pub(crate) peer_tls: Option<PeerTls>,
    pub(crate) encrypts_replication: bool,
    settings: BrokerSettings,
    has_applied_metadata: AtomicBool,
    /// For every call but raft's and heartbeats, which keep to the control thread.
    peers: Peers,
    bulk_peers: Peers,
}

impl Environment {
    pub fn new(host: Host, setup: Setup, data: DataDir) -> Environment {
        let (Setup { id, settings, memory_bytes, peer_tls, encrypts_replication, remote }, registry) =
            (setup, Registry::new());
        let peers = Peers::new(host.network.clone(), peer_tls.clone());
        Environment {
            bulk_peers: peers.for_bulk(),
            peers,
            live_settings: ArcSwap::from_pointee(settings.clone()),
            replies: ReplyMemory::new((memory_bytes / 8).min(1 << 30) as usize),
            metrics: Metrics::new(&registry),
            schemas: Arc::new(Schemas::new(!settings.schema_registry.urls.is_empty(), memory_bytes)),
            inventory: Inventory::default(),
            images: watch::Sender::default(),
            failure: watch::Sender::default(),
            has_applied_metadata: AtomicBool::new(false),
            id,
            host,
            memory_bytes,
            data,
            registry,
            remote,
            peer_tls,
            encrypts_replication,
            settings,
        }
    }

    /// As the broker was started.
    pub fn settings(&self) -> &BrokerSettings {
        &self.settings
    }

    /// `None` until the replicas have acted on any metadata.
    pub(crate) fn applied_settings(&self) -> Option<Arc<BrokerSettings>> {
        self.has_applied_metadata.load(Relaxed).then(|| self.live_settings.load_full())
    }

    pub(crate) fn apply_settings(&self, settings: Arc<BrokerSettings>) {
        self.live_settings.store(settings);
        self.has_applied_metadata.store(true, Relaxed);
    }

    pub fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.data.founding().borrow().as_ref().map(|founding| founding.cluster)
    }

    pub fn peer(&self, address: &str) -> PeerClient {
        self.peers.client(address, self.cluster())
    }

    /// For the calls that carry many records.
    pub fn bulk_peer(&self, address: &str) -> PeerClient {
        self.bulk_peers.client(address, self.cluster())
    }

    pub fn now(&self) -> Timestamp {
        Timestamp(self.host.system.wall_clock_ms())
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.host.system.spawn_data(Box::pin(task));
    }

    pub fn spawn_control(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.host.system.spawn_control(Box::pin(task));
    }

    /// Ends the process as a crash would, so that the next start trusts nothing unsynced.
    pub fn fail(&self, why: impl Into<String>) {
        self.failure.send_if_modified(|failure| failure.is_none() && failure.replace(why.into()).is_none());
    }
}
