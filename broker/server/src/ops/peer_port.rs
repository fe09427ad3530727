//! What the operator and the commands for emergencies ask on the peer port.
//!
//! Whoever has passed that port's TLS may do all that the policy allows, so these take no principal. They work before
//! the broker has registered, and so need no [`Ops`](super::Ops).

use std::sync::Arc;
use std::time::Duration;

use tailrace_host::when;
use tailrace_metadata::{Command, Image, Outcome, policy};
use tailrace_rpc::Decided;
use tailrace_types::{BrokerId, PartitionId};
use tokio::time::timeout;

use crate::cluster::controller::{self, ControllerChannel};
use crate::cluster::{Broker, Node};
use crate::services::timers::guard;

const MAX_WATCH: Duration = Duration::from_secs(60);

pub struct Watched {
    pub image: Arc<Image>,
    /// Only a voter names one, for a learner goes on hearing a controller that has lost its majority.
    pub controller: Option<BrokerId>,
    pub voters: Vec<BrokerId>,
}

/// Waits until the metadata is other than the known version, or the quorum changes.
pub async fn watch_cluster(node: &Node, known_version: Option<u64>, wait: Duration) -> Watched {
    let mut statuses = node.quorum_status.subscribe();
    let is_new = |image: &Arc<Image>| (Some(image.version) != known_version).then_some(());
    let changed = async {
        tokio::select! {
            biased;
            () = when(&node.env.images, is_new) => {}
            _ = statuses.changed() => {}
        }
    };
    timeout(wait.min(MAX_WATCH), changed).await.ok();
    let (image, status) = (node.env.image(), node.quorum_status.borrow().clone());
    let controller = controller::id(node, &image).filter(|_| status.voters.contains(&node.env.data.disk_id));
    let voters = status.settled_voters.iter().filter_map(|disk| Some(image.broker_on(*disk)?.id)).collect();
    Watched { image, controller, voters }
}

/// Brokers that know of no controller send their commands this way too.
pub async fn submit_commands(controller: &ControllerChannel, commands: Vec<Command>) -> Decided {
    let (image, settings) = (controller.node.env.image(), controller.node.env.live_settings.load_full());
    let (mut results, mut allowed) = (Vec::new(), Vec::new());
    let (node, cluster) = (&controller.node, controller.node.env.cluster());
    let checks =
        guard::check(&commands, &image, &|address| node.control_peers.client(address, cluster)).await;
    for (command, check) in commands.into_iter().zip(checks) {
        results.push(policy::check(&command, &image, &settings).and(check).map(|()| {
            allowed.push(command);
            Outcome::Done
        }));
    }
    let decided = controller.submit_to_controller(&allowed).await;
    results
        .iter_mut()
        .filter(|result| result.is_ok())
        .zip(decided.results)
        .for_each(|(result, decided)| *result = decided);
    Decided { results, version: decided.version }
}

/// It takes the partitions' locks.
pub fn log_sizes(broker: &Broker) -> Vec<(PartitionId, u64)> {
    broker
        .metadata()
        .replicas()
        .map(|replica| (replica.id, replica.with_log(|log| log.size_bytes())))
        .collect()
}

/// Starts this broker again as the quorum's only member, unless its log has passed the term and index that were `seen`.
pub fn recover_quorum(node: &Node, seen: (u64, u64)) -> Result<(), &'static str> {
    if node.quorum.get().map(|quorum| quorum.standing().last.unwrap_or_default()) != Some(seen) {
        return Err("the metadata is changing, so its quorum is not lost");
    }
    node.recover_quorum.send_replace(true);
    Ok(())
}
