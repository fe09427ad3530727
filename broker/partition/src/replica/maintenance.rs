//! The periodic rounds over all replicas, so that no partition needs a task or a timer of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::MutexGuard;
use tailrace_types::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Inner, Replica, Role};
use crate::broker::{Broker, Phase};

const REVIEW_EVERY: Duration = Duration::from_millis(500);
const UPKEEP_EVERY: Duration = Duration::from_secs(1);

pub fn spawn_upkeep(broker: &Arc<Broker>) {
    broker.node.spawn(broker.replicas.clone().send_proposals());
    broker.node.spawn(review_roles(broker.clone()));
    broker.node.spawn(tend_logs(broker.clone()));
    broker.node.spawn(super::producer_budget::run(broker.clone()));
    broker.node.spawn(super::scrubbing::run(broker.clone()));
    broker.node.spawn(super::presence::run(broker.clone()));
    broker.node.spawn(super::resuming::run(broker.clone()));
    broker.node.spawn(super::compacting::run(broker.clone()));
}

/// Does what depends on time passing: lagging followers, hand-overs, rests and isolation. It never
/// waits for the disk.
async fn review_roles(broker: Arc<Broker>) {
    let shared = &broker.replicas;
    // Counting rounds rather than time keeps a pause of this process from looking like silence.
    let patience = broker.node.settings().broker_session_timeout.div_duration_f32(REVIEW_EVERY).ceil() as u32;
    let mut silent_rounds = 0u32;
    loop {
        sleep(REVIEW_EVERY).await;
        silent_rounds = if shared.heard.swap(false, Relaxed) { 0 } else { silent_rounds.saturating_add(1) };
        let view = broker.view();
        let has_followers = || {
            view.image.partitions().any(|(_, state)| state.leader == Some(broker.id) && state.has_successor())
        };
        shared.set_isolated(silent_rounds >= patience && has_followers());
        for replica in view.replicas() {
            let Some(mut inner) = replica.lock_unless_busy() else { continue };
            replica.review(&mut inner);
            replica.pursue_refill(&mut inner);
            replica.end_rest(&mut inner);
            replica.sync_if_due(&mut inner);
        }
        shared.findings.forget_refilled(&view);
    }
}

/// Syncs closed segments and deletes old ones, one log at a time.
async fn tend_logs(broker: Arc<Broker>) {
    while *broker.phase.borrow() < Phase::Closing {
        sleep(UPKEEP_EVERY.min(broker.node.settings().retention_check_interval)).await;
        for replica in broker.view().replicas() {
            let now = broker.node.now();
            let is_due = replica.lock_unless_busy().is_some_and(|inner| inner.log.needs_upkeep(now));
            if is_due {
                replica.upkeep(now).await;
            }
        }
    }
}

impl Replica {
    /// A log that is being cut holds its lock across a sync, and the next round will do as well.
    pub(super) fn lock_unless_busy(&self) -> Option<MutexGuard<'_, Inner>> {
        self.inner.try_lock_for(Duration::from_millis(1))
    }

    pub(super) async fn upkeep(self: &Arc<Self>, now: Timestamp) {
        let _exclusive = self.exclusive.lock().await;
        let job = match &mut *self.inner.lock() {
            Inner { role: Role::Closed, .. } => None,
            inner if !inner.is_sound() => None,
            inner => inner.log.begin_upkeep(now),
        };
        let Some(job) = job else { return };
        let began = Instant::now();
        let done = self.shared.node.host.blocking(|| job.run()).await;
        self.shared.node.metrics.synced(began.elapsed());
        let mut inner = self.inner.lock();
        let result = inner.log.finish_upkeep(done);
        self.after_sync(&mut inner, result);
    }
}
