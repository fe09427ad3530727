//! The operator's copy of one cluster's state, kept current by a long poll: [`Link`].

mod change;
mod follower;
mod passwords;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
pub use change::Change;
use follower::Follower;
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

use crate::resources::Key;

/// Longer than an election, so that one does not rewrite every Topic's status twice.
const PATIENCE: Duration = Duration::from_secs(5);

/// The cluster as a broker that knows its controller describes it.
#[derive(Clone, Debug)]
pub struct View {
    pub image: Arc<RedactedImage>,
    pub controller: BrokerId,
    pub voters: Vec<BrokerId>,
    /// For each broker that is not live, since when the link has seen it so without a break.
    pub down_since: BTreeMap<BrokerId, Timestamp>,
    /// The peer address that answered.
    pub source: String,
}

/// The error says why there is no view.
pub type Contact = Result<View, String>;

pub struct Link {
    follower: Arc<Follower>,
    task: AbortHandle,
    in_flight: Mutex<BTreeMap<Key, Vec<Command>>>,
    passwords: passwords::Cache,
}

impl Link {
    pub fn open(
        peers: Peers,
        cluster: ClusterId,
        addresses: Vec<String>,
        on_change: impl Fn(Change) + Send + Sync + 'static,
    ) -> Link {
        let follower = Arc::new(Follower {
            peers,
            cluster,
            addresses: Mutex::new(addresses),
            contact: watch::Sender::new(None),
            on_change: Box::new(on_change),
        });
        let task = tokio::spawn(follower.clone().follow()).abort_handle();
        Link { follower, task, in_flight: Mutex::default(), passwords: Default::default() }
    }

    pub fn cluster(&self) -> ClusterId {
        self.follower.cluster
    }

    pub fn peer(&self, address: &str) -> PeerClient {
        self.follower.peers.client(address, Some(self.cluster()))
    }

    pub fn set_addresses(&self, addresses: Vec<String>) {
        *self.follower.addresses.lock() = addresses;
    }

    /// `None` during a new link's first seconds.
    pub fn contact(&self) -> Option<Contact> {
        self.follower.contact.borrow().clone()
    }

    pub async fn first_contact(&self) -> Contact {
        let mut contact = self.follower.contact.subscribe();
        let known = contact.wait_for(Option::is_some).await.ok().and_then(|known| known.clone());
        known.expect("the link holds the sender")
    }

    /// What Topics are sending, so that placements made at once take account of each other.
    pub fn in_flight(&self) -> Vec<Command> {
        self.in_flight.lock().values().flatten().cloned().collect()
    }

    /// Like [`Link::submit`], and shows the commands in [`Link::in_flight`] meanwhile.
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
    pub async fn admin<Q: AdminCall>(&self, request: Q) -> Result<Result<Q::Answer, String>> {
        let source = self.first_contact().await.map_err(|why| anyhow!(why))?.source;
        Ok(self.peer(&source).admin(request, false).await?)
    }

    /// For what a status can do without.
    pub async fn look_up<Q: AdminCall>(&self, request: Q) -> Option<Q::Answer> {
        timeout(2 * PATIENCE, self.admin(request)).await.ok()?.ok()?.ok()
    }

    /// Returns once the view shows what the commands did.
    pub async fn submit(&self, commands: &[Command]) -> Result<Vec<Result<Outcome, Refusal>>> {
        let source = self.first_contact().await.map_err(|why| anyhow!(why))?.source;
        let decided = self.peer(&source).submit(commands).await?;
        let mut contact = self.follower.contact.subscribe();
        let shown = contact
            .wait_for(|contact| matches!(contact, Some(Ok(view)) if view.image.version >= decided.version));
        if timeout(PATIENCE, shown).await.is_err() {
            return Err(anyhow!("the controller has decided, but no broker shows the result yet"));
        }
        Ok(decided.results)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}
