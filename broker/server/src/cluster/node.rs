//! What exists from the start of the process, before the broker has registered: [`Node`].

use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tailrace_host::Host;
use tailrace_metadata::{Commit, Image, encoding};
use tailrace_partition::{DataDir, Environment, Phase, RemoteStorage, ReplicaManager, Setup};
use tailrace_quorum::{Quorum, StateMachine, Status};
use tailrace_rpc::Peers;
use tailrace_types::DiskId;
use tokio::sync::watch;
use tokio::time::Instant;

use super::gossip::Gossip;
use super::options::Options;

pub struct Node {
    pub env: Arc<Environment>,
    pub options: Options,
    /// The peer address as advertised.
    pub peer_address: String,
    /// For raft's calls and heartbeats, which keep to the control thread.
    pub control_peers: Peers,
    pub gossip: Arc<Gossip>,
    /// The quorum's part of the peer port.
    pub raft: tailrace_quorum::Endpoint,
    /// Set once the disk belongs to a cluster.
    pub quorum: OnceLock<Quorum>,
    /// The quorum's status, which can be watched before the quorum exists.
    pub quorum_status: watch::Sender<Status>,
    pub is_opening_logs: watch::Sender<bool>,
    /// Present once registered and caught up.
    pub replicas: watch::Sender<Option<Arc<ReplicaManager>>>,
    /// Which controller last answered a heartbeat, and when.
    pub last_controller_answer: Mutex<Option<(DiskId, Instant)>>,
    /// Someone has ordered this broker to start again as the quorum's only member.
    pub recover_quorum: watch::Sender<bool>,
    /// This run must end at once, and commit nothing more.
    pub start_over: watch::Sender<bool>,
}

impl Node {
    pub fn new(host: Host, options: Options, peer_address: String, data: DataDir) -> anyhow::Result<Node> {
        let remote = RemoteStorage::new(
            &host,
            &options.settings.remote,
            options.memory_bytes,
            options.buckets.clone(),
        );
        let setup = Setup {
            id: options.id,
            settings: options.settings.clone(),
            memory_bytes: options.memory_bytes,
            peer_tls: options.peer_tls.clone(),
            encrypts_replication: options.encrypts_replication(),
            remote: remote.map_err(anyhow::Error::msg)?,
        };
        Ok(Node {
            control_peers: Peers::new(host.network.clone(), options.peer_tls.clone()),
            gossip: Arc::new(Gossip::new(host.system.random() as u64)),
            raft: tailrace_quorum::Endpoint::default(),
            env: Arc::new(Environment::new(host, setup, data)),
            options,
            peer_address,
            quorum: OnceLock::new(),
            quorum_status: watch::Sender::default(),
            is_opening_logs: watch::Sender::new(true),
            replicas: watch::Sender::default(),
            last_controller_answer: Mutex::default(),
            recover_quorum: watch::Sender::default(),
            start_over: watch::Sender::default(),
        })
    }

    /// The error says what the broker waits for.
    pub fn readiness(&self) -> Result<(), String> {
        if let Some(why) = self.gossip.obstacle(self.options.id) {
            return Err(why);
        }
        let replicas = self.replicas.borrow().clone().ok_or_else(|| self.why_unregistered())?;
        let phase = *replicas.phase.borrow();
        Err(match phase {
            Phase::Starting => "waiting for the controller to count this broker as live",
            Phase::CatchingUp | Phase::Ready if self.env.images.borrow().is_restoring() => {
                "the cluster is being restored"
            }
            Phase::CatchingUp => "some replicas are still catching up",
            Phase::Ready if replicas.is_refilling() => "a damaged replica is being refilled",
            Phase::Ready => return Ok(()),
            Phase::HandingOver | Phase::Closing => "shutting down",
        }
        .into())
    }

    pub fn why_unregistered(&self) -> &'static str {
        match self.env.cluster() {
            None => "waiting to found or join a cluster",
            Some(_) => "opening the logs, or waiting to register with the controller",
        }
    }
}

/// This broker's replica of the cluster's state, which the quorum feeds.
pub struct MetadataStateMachine {
    pub images: watch::Sender<Arc<Image>>,
}

impl StateMachine for MetadataStateMachine {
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
