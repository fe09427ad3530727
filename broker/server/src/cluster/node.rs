//! What exists from the start of the process, before the broker has registered: [`Node`].

use std::io;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tailrace_host::Host;
use tailrace_metadata::{Commit, Image, encoding};
use tailrace_quorum::{Quorum, StateMachine, Status};
use tailrace_rpc::{PeerClient, Peers};
use tailrace_settings::BrokerSettings;
use tailrace_types::{ClusterId, DiskId, Timestamp};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::Options;
use crate::broker::Broker;
use crate::controller::Office;
use crate::limits::Limits;
use crate::membership::Gossip;
use crate::metrics::Metrics;
use crate::storage::{DataDir, Inventory};

pub struct Node {
    pub host: Host,
    pub options: Options,
    /// With the changes that were made over the wire, as the latest view has them.
    pub live_settings: ArcSwap<BrokerSettings>,
    /// The peer address as advertised.
    pub peer_address: String,
    pub data: DataDir,
    pub inventory: Inventory,
    pub metrics: Metrics,
    pub limits: Limits,
    /// For every call but raft's and heartbeats, which keep to the control thread.
    pub peers: Peers,
    pub control_peers: Peers,
    pub metadata: Arc<Metadata>,
    pub gossip: Arc<Gossip>,
    /// The quorum's part of the peer port.
    pub raft: tailrace_quorum::Endpoint,
    /// Set once the disk belongs to a cluster.
    pub quorum: OnceLock<Quorum>,
    /// The quorum's status, which can be watched before the quorum exists.
    pub quorum_status: watch::Sender<Status>,
    /// Present while this broker is the controller.
    pub office: watch::Sender<Option<Arc<Office>>>,
    pub is_opening_logs: watch::Sender<bool>,
    /// Present once registered and caught up.
    pub broker: watch::Sender<Option<Arc<Broker>>>,
    /// Which controller last answered a heartbeat, and when.
    pub last_controller_answer: Mutex<Option<(DiskId, Instant)>>,
    /// Someone has ordered this broker to start again as the quorum's only member.
    pub take_over: watch::Sender<bool>,
    /// This run must end at once, and commit nothing more.
    pub start_over: watch::Sender<bool>,
    /// Why the process must stop.
    pub failure: watch::Sender<Option<String>>,
}

impl Node {
    pub fn new(host: Host, options: Options, peer_address: String, data: DataDir) -> Node {
        let peers = || Peers::new(host.network.clone(), options.peer_tls.clone());
        Node {
            peers: peers(),
            control_peers: peers(),
            live_settings: ArcSwap::from_pointee(options.settings.clone()),
            limits: Limits::new(&options),
            gossip: Arc::new(Gossip::new(host.system.random() as u64)),
            raft: tailrace_quorum::Endpoint::default(),
            host,
            options,
            peer_address,
            data,
            inventory: Inventory::default(),
            metrics: Metrics::default(),
            metadata: Arc::default(),
            quorum: OnceLock::new(),
            quorum_status: watch::Sender::default(),
            office: watch::Sender::default(),
            is_opening_logs: watch::Sender::new(true),
            broker: watch::Sender::default(),
            last_controller_answer: Mutex::default(),
            take_over: watch::Sender::default(),
            start_over: watch::Sender::default(),
            failure: watch::Sender::default(),
        }
    }

    /// As the broker was started.
    pub fn settings(&self) -> &BrokerSettings {
        &self.options.settings
    }

    /// The newest metadata. The replicas may not have acted on it yet: see [`Broker::view`].
    pub fn image(&self) -> Arc<Image> {
        self.metadata.images.borrow().clone()
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.data.founding().borrow().as_ref().map(|founding| founding.cluster)
    }

    pub fn peer(&self, address: &str) -> PeerClient {
        self.peers.client(address, self.cluster())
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

/// This broker's replica of the cluster's state, which the quorum feeds.
#[derive(Default)]
pub struct Metadata {
    pub images: watch::Sender<Arc<Image>>,
}

impl StateMachine for Metadata {
    fn apply(&self, entry: &[u8]) -> io::Result<bool> {
        let commit: Commit = encoding::decode(entry).map_err(io::Error::other)?;
        let current = self.images.borrow().clone();
        let next = current.after(&commit).map_err(io::Error::other)?;
        Ok(next.map(|next| self.images.send_replace(Arc::new(next))).is_some())
    }

    fn snapshot(&self) -> Vec<u8> {
        let current = self.images.borrow().clone();
        encoding::encode_as(current.format(), &current)
    }

    fn restore(&self, snapshot: &[u8]) -> io::Result<()> {
        self.images.send_replace(encoding::decode(snapshot).map_err(io::Error::other)?);
        Ok(())
    }
}
