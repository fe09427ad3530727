//! The long poll of a cluster's metadata: [`Watcher`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tailrace_rpc::Peers;
use tailrace_rpc::watch::RedactedImage;
use tailrace_types::ClusterId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{Change, ClusterMetadata, PATIENCE, PollResult};

/// Short, because a broker whose node lost power is noticed only when the poll runs out.
const LONG_POLL: Duration = Duration::from_secs(2);
pub const RETRY: Duration = Duration::from_millis(250);

pub struct Watcher {
    pub peers: Peers,
    pub cluster: ClusterId,
    pub addresses: Mutex<Vec<String>>,
    /// `None` until the brokers have answered, or have had the time to.
    pub last_poll: watch::Sender<Option<PollResult>>,
    pub on_change: Box<dyn Fn(Change) + Send + Sync>,
}

impl Watcher {
    pub async fn run(self: Arc<Self>) {
        let mut newest: Option<Arc<RedactedImage>> = None;
        let mut heard = Instant::now();
        loop {
            let mut answer = self.ask_all(newest.clone()).await;
            while let Ok(metadata) = answer {
                let source = metadata.source.clone();
                newest = Some(metadata.image.clone());
                heard = Instant::now();
                self.publish(Ok(metadata));
                answer = self.ask(source, newest.clone(), LONG_POLL).await;
            }
            if heard.elapsed() >= PATIENCE {
                self.publish(answer);
                // A quorum that was recovered may go on from an earlier version.
                newest = None;
            }
            sleep(RETRY).await;
        }
    }

    /// The first good answer, or else the complaint about the lowest address, which keeps it steady.
    async fn ask_all(&self, newest: Option<Arc<RedactedImage>>) -> PollResult {
        let addresses = self.addresses.lock().clone();
        let mut answers: FuturesUnordered<_> =
            addresses.into_iter().map(|address| self.ask(address, newest.clone(), Duration::ZERO)).collect();
        let mut complaints = BTreeSet::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(metadata) => return Ok(metadata),
                Err(complaint) => complaints.insert(complaint),
            };
        }
        Err(complaints.pop_first().unwrap_or_else(|| "no broker is running".into()))
    }

    async fn ask(&self, source: String, newest: Option<Arc<RedactedImage>>, wait: Duration) -> PollResult {
        let client = self.peers.client(&source, Some(self.cluster));
        let known = newest.as_ref().map(|image| image.version);
        let answer = client.watch(known, wait).await.map_err(|error| error.to_string())?;
        let controller = answer.controller.ok_or_else(|| format!("{source}: it knows of no controller"))?;
        let image = answer.image.map(Arc::new).or(newest).filter(|image| Some(image.version) >= known);
        let image = image.ok_or_else(|| format!("{source}: its copy of the metadata is behind"))?;
        let earlier =
            self.last_poll.borrow().clone().and_then(Result::ok).map(|it| it.down_since).unwrap_or_default();
        let down = image.brokers.values().filter(|broker| !broker.is_live());
        let down_since =
            down.map(|it| (it.id, earlier.get(&it.id).copied().unwrap_or_else(Timestamp::now))).collect();
        Ok(ClusterMetadata { image, controller, voters: answer.voters, down_since, source })
    }

    fn publish(&self, last_poll: PollResult) {
        let earlier = self.last_poll.send_replace(Some(last_poll.clone()));
        let change = Change::between(earlier.as_ref(), &last_poll);
        if change != Change::default() {
            (self.on_change)(change);
        }
    }
}
