//! The controller: whichever broker leads the quorum. It is the [`ActiveController`] for one raft term, and every
//! broker reaches it through a [`ControllerChannel`].
//!
//! All of it runs on the control thread, and acts only through committed records, so a controller
//! that has been deposed without knowing does no harm.

mod active;
mod members;
mod recovery;
mod sessions;
mod submit;

use std::sync::Arc;
use std::time::Duration;

use prometheus::IntCounter;
use tailrace_host::when;
use tailrace_metadata::{Commit, Image, encoding};
use tailrace_partition::registered;
use tailrace_quorum::Quorum;
use tailrace_types::BrokerId;
use tokio::sync::watch;
use tokio::time::sleep;

use super::node::Node;

pub use active::ActiveController;
pub use recovery::{compare_logs, log_ends};

const MARK_TIME_EVERY: Duration = Duration::from_secs(60);

/// The controller's broker id, if this broker knows of one.
pub fn id(node: &Node, image: &Image) -> Option<BrokerId> {
    Some(image.broker_on(node.quorum_status.borrow().working_leader()?)?.id)
}

/// Clients send administration to the broker named, and any broker passes it on.
pub fn id_for_clients(node: &Node, image: &Image) -> BrokerId {
    id(node, image).filter(|id| image.is_live(*id)).unwrap_or(node.options.id)
}

pub struct ControllerChannel {
    pub node: Arc<Node>,
    /// Present while this broker is the controller.
    pub active: watch::Sender<Option<Arc<ActiveController>>>,
    fenced_brokers: IntCounter,
}

impl ControllerChannel {
    pub fn new(node: Arc<Node>) -> ControllerChannel {
        let fenced = IntCounter::new(
            "tailrace_fenced_brokers_total",
            "Silent brokers that this broker fenced as the controller.",
        );
        ControllerChannel {
            fenced_brokers: registered(&node.env.registry, fenced),
            active: watch::Sender::default(),
            node,
        }
    }

    /// Becomes the controller whenever the quorum elects this broker.
    pub async fn run(self: Arc<Self>, quorum: Quorum) {
        let (statuses, me) = (&self.node.quorum_status, Some(self.node.env.data.disk_id));
        loop {
            let term = when(statuses, |status| (status.leader == me).then_some(status.term)).await;
            let deposed = when(statuses, |status| (status.leader != me || status.term != term).then_some(()));
            tokio::select! {
                biased;
                () = deposed => {}
                () = self.lead(&quorum) => {}
            }
            self.active.send_replace(None);
        }
    }

    async fn lead(&self, quorum: &Quorum) {
        while quorum.confirm_leadership().await.is_err() {
            sleep(Duration::from_millis(50)).await;
        }
        let (active, queues) = ActiveController::new(self.node.clone(), quorum.clone());
        tracing::info!("this broker is now the controller");
        self.active.send_replace(Some(active.clone()));
        tokio::join!(
            mark_time(&self.node, quorum),
            active.decide_commands(queues),
            active.watch_sessions(&self.fenced_brokers),
            active.maintain_quorum(),
            active.recover_partitions()
        );
    }
}

/// Commits void entries with random content. The first tells this term from one of the same number in
/// a forked history. The others let peers tell an old copy of a disk, however idle the cluster is.
async fn mark_time(node: &Node, quorum: &Quorum) {
    loop {
        let void =
            Commit { base_version: node.env.host.system.random() as u64 | 1 << 63, records: Vec::new() };
        quorum.propose(encoding::encode_as(node.env.image().format(), &void)).await.ok();
        sleep(MARK_TIME_EVERY).await;
    }
}
