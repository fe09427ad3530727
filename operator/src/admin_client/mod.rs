//! Calls to one cluster's brokers, and a copy of its metadata that a long poll keeps current: [`AdminClient`].

mod change;
mod passwords;
mod watcher;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
pub use change::Change;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tailrace_metadata::{Command, Outcome, Refusal};
use tailrace_rpc::admin::AdminCall;
use tailrace_rpc::watch::RedactedImage;
use tailrace_rpc::{PeerClient, Peers};
use tailrace_types::{BrokerId, ClusterId};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use watcher::Watcher;

use crate::resources::Key;

/// Longer than an election, so that one does not rewrite every Topic's status twice.
const PATIENCE: Duration = Duration::from_secs(5);

/// The cluster as a broker that knows its controller describes it.
#[derive(Clone, Debug)]
pub struct ClusterMetadata {
    pub image: Arc<RedactedImage>,
    pub controller: BrokerId,
    pub voters: Vec<BrokerId>,
    /// For each broker that is not live, since when the operator has seen it so without a break.
    pub down_since: BTreeMap<BrokerId, Timestamp>,
    /// The peer address that answered.
    pub source: String,
}

/// The error says why there is no metadata.
pub type PollResult = Result<ClusterMetadata, String>;

pub struct AdminClient {
    watcher: Arc<Watcher>,
    task: AbortHandle,
    in_flight: Mutex<BTreeMap<Key, Vec<Command>>>,
    passwords: passwords::Cache,
}

impl AdminClient {
    pub fn open(
        peers: Peers,
        cluster: ClusterId,
        addresses: Vec<String>,
        on_change: impl Fn(Change) + Send + Sync + 'static,
    ) -> AdminClient {
        let watcher = Arc::new(Watcher {
            peers,
            cluster,
            addresses: Mutex::new(addresses),
            last_poll: watch::Sender::new(None),
            on_change: Box::new(on_change),
        });
        let task = tokio::spawn(watcher.clone().run()).abort_handle();
        AdminClient { watcher, task, in_flight: Mutex::default(), passwords: Default::default() }
    }

    pub fn cluster(&self) -> ClusterId {
        self.watcher.cluster
    }

    pub fn peer(&self, address: &str) -> PeerClient {
        self.watcher.peers.client(address, Some(self.cluster()))
    }

    pub fn set_addresses(&self, addresses: Vec<String>) {
        *self.watcher.addresses.lock() = addresses;
    }

    /// `None` during a new client's first seconds.
    pub fn last_poll(&self) -> Option<PollResult> {
        self.watcher.last_poll.borrow().clone()
    }

    pub async fn first_poll(&self) -> PollResult {
        let mut last_poll = self.watcher.last_poll.subscribe();
        let known = last_poll.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
        known.expect("the client holds the sender")
    }

    /// What Topics are sending, so that placements made at once take account of each other.
    pub fn in_flight(&self) -> Vec<Command> {
        self.in_flight.lock().values().flatten().cloned().collect()
    }

    /// Like [`AdminClient::submit`], and shows the commands in [`AdminClient::in_flight`] meanwhile.
    pub async fn submit_for(
        &self,
        topic: Key,
        commands: &[Command],
    ) -> Result<Vec<Result<Outcome, Refusal>>> {
        self.in_flight.lock().insert(topic.clone(), commands.to_vec());
        let results = self.submit(commands).await;
        self.in_flight.lock().remove(&topic);
        results
    }

    /// The inner error is the cluster's refusal.
    pub async fn call<Q: AdminCall>(&self, request: Q) -> Result<Result<Q::Answer, String>> {
        let source = self.first_poll().await.map_err(|why| anyhow!(why))?.source;
        Ok(self.peer(&source).admin(request, false).await?)
    }

    /// For what a status can do without.
    pub async fn look_up<Q: AdminCall>(&self, request: Q) -> Option<Q::Answer> {
        timeout(2 * PATIENCE, self.call(request)).await.ok()?.ok()?.ok()
    }

    /// Returns once the last poll shows what the commands did.
    pub async fn submit(&self, commands: &[Command]) -> Result<Vec<Result<Outcome, Refusal>>> {
        let source = self.first_poll().await.map_err(|why| anyhow!(why))?.source;
        let decided = self.peer(&source).submit(commands).await?;
        let mut last_poll = self.watcher.last_poll.subscribe();
        let shown = last_poll.wait_for(
            |last_poll| matches!(last_poll, Some(Ok(metadata)) if metadata.image.version >= decided.version),
        );
        if timeout(PATIENCE, shown).await.is_err() {
            return Err(anyhow!("the controller has decided, but no broker shows the result yet"));
        }
        Ok(decided.results)
    }
}

impl Drop for AdminClient {
    fn drop(&mut self) {
        self.task.abort();
    }
}
