//! A clean shutdown: drain, hand over, sync, and leave a marker that says so.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};
use tailrace_metadata::Command;
use tailrace_partition::{CleanShutdown, Phase};
use tailrace_types::{DiskId, Offset};
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::{Broker, Node};

/// Followers that take longer than this are not coming, and every writer is being held meanwhile.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
const TRANSFER_LIMIT: Duration = Duration::from_secs(2);
/// For the writes that are stored, but can be answered only once another partition has a new leader.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// For clients to hear of the new leaders from this broker, rather than find its port closed.
const LINGER: Duration = Duration::from_millis(250);
const CLOSED_AT_ONCE: usize = 16;

/// `owes_answers` tells whether any write is stored, and waits for more than its own partition.
pub async fn shut_down(broker: &Arc<Broker>, owes_answers: impl Fn() -> bool) -> anyhow::Result<()> {
    let node = &broker.node;
    broker.replicas.enter(Phase::HandingOver);
    if timeout(node.env.settings().shutdown_timeout, hand_over(broker, owes_answers)).await != Ok(true) {
        tracing::warn!("could not hand over, for want of a controller; stopping all the same");
    }
    let metadata = broker.metadata();
    metadata.replicas().for_each(|replica| replica.retire());
    broker.replicas.enter(Phase::Closing);

    let replicas: Vec<_> = metadata.replicas().cloned().collect();
    let mut closed = stream::iter(replicas)
        .map(|replica| async { (replica.clone(), replica.close().await) })
        .buffered(CLOSED_AT_ONCE);
    let mut log_ends = Vec::new();
    while let Some((replica, end)) = closed.next().await {
        let end = end.with_context(|| format!("cannot sync partition {}", replica.name))?;
        log_ends.extend((end > Offset(0)).then_some((replica.id, end)));
    }
    let (this, marker) = (node.clone(), CleanShutdown { epoch: broker.epoch, log_ends });
    if let Err(error) = node.env.host.blocking(move || this.env.data.mark_clean(&marker)).await {
        tracing::warn!(%error, "cannot mark the shutdown as clean; the next start will treat it as a crash");
    }
    Ok(())
}

/// Returns whether the controller has moved this broker's leaderships.
async fn hand_over(broker: &Broker, owes_answers: impl Fn() -> bool) -> bool {
    let node = &broker.node;
    let began = Instant::now();
    let transfer = async {
        // Writes are held until the controller has acted, so first it must be active.
        if let Some(successor) = hand_over_quorum(node).await {
            while !node
                .last_controller_answer
                .lock()
                .is_some_and(|(disk, at)| disk == successor && at >= began)
            {
                sleep(Duration::from_millis(5)).await;
            }
        }
    };
    timeout(TRANSFER_LIMIT, transfer).await.ok();
    broker.replicas.context.stop_appends();
    wait_while(DRAIN_LIMIT, || !broker.metadata().replicas().all(|replica| replica.is_drained())).await;
    // After a session's time the controller, if there is one, fences this broker anyway.
    let deadline = Instant::now() + node.env.settings().broker_session_timeout;
    let stopped = broker.submit_one(Command::Stop(broker.id, broker.epoch), deadline).await.is_ok();
    if stopped && node.env.image().live_brokers().next().is_some() {
        wait_while(ANSWER_LIMIT, owes_answers).await;
        sleep(LINGER).await;
    }
    stopped
}

async fn wait_while(limit: Duration, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + limit;
    while condition() && Instant::now() < deadline {
        sleep(Duration::from_millis(1)).await;
    }
}

/// If this broker is the controller, has another voter take over without an election's delay.
/// Returns that voter's disk.
pub(super) async fn hand_over_quorum(node: &Node) -> Option<DiskId> {
    let (status, image) = (node.quorum_status.borrow().clone(), node.env.image());
    let quorum = node.quorum.get().filter(|_| status.leader == Some(node.env.data.disk_id))?;
    let caught_up = quorum.caught_up();
    let is_fit =
        |disk| status.leader != Some(disk) && status.voters.contains(&disk) && caught_up.contains(&disk);
    let successor = image.live_brokers().find(|broker| is_fit(broker.disk))?;
    if let Err(error) = quorum.transfer_leadership(successor.disk).await {
        tracing::warn!(%error, "cannot hand the controller's role to broker {}", successor.id);
        return None;
    }
    Some(successor.disk)
}
