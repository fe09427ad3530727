//! The periodic rounds over all replicas, so that no partition needs a task or a timer of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::MutexGuard;
use tailrace_types::Timestamp;
use tokio::time::{Instant, sleep};

use super::manager::{Phase, ReplicaManager};
use super::{Inner, Replica, Role};

const REVIEW_EVERY: Duration = Duration::from_millis(500);
const MAINTAIN_EVERY: Duration = Duration::from_secs(1);

pub fn spawn_maintenance(manager: &Arc<ReplicaManager>) {
    manager.env.spawn(manager.context.clone().send_proposals());
    manager.env.spawn(manager.context.clone().wake_for_schemas());
    manager.env.spawn(review_roles(manager.clone()));
    manager.env.spawn(maintain_logs(manager.clone()));
    manager.env.spawn(super::producer_budget::run(manager.clone()));
    manager.env.spawn(super::scrubber::run(manager.clone()));
    manager.env.spawn(super::file_check::run(manager.clone()));
    manager.env.spawn(super::log_recovery::run(manager.clone()));
    manager.env.spawn(super::cleaner::run(manager.clone()));
    super::remote::spawn(manager);
}

/// Does what depends on time passing: lagging followers, hand-overs, rests and isolation. It never
/// waits for the disk.
async fn review_roles(manager: Arc<ReplicaManager>) {
    let context = &manager.context;
    // Counting rounds rather than time keeps a pause of this process from looking like silence.
    let patience = manager.env.settings().broker_session_timeout.div_duration_f32(REVIEW_EVERY).ceil() as u32;
    let mut silent_rounds = 0u32;
    loop {
        sleep(REVIEW_EVERY).await;
        silent_rounds = if context.heard.swap(false, Relaxed) { 0 } else { silent_rounds.saturating_add(1) };
        let metadata = manager.metadata();
        let has_followers = || {
            metadata
                .image
                .partitions()
                .any(|(_, state)| state.leader == Some(manager.id) && state.has_successor())
        };
        context.set_isolated(silent_rounds >= patience && has_followers());
        for replica in metadata.replicas() {
            let Some(mut inner) = replica.lock_unless_busy() else { continue };
            replica.review(&mut inner);
            replica.pursue_refill(&mut inner);
            replica.end_rest(&mut inner);
            replica.sync_if_due(&mut inner);
        }
        context.damage.forget_refilled(&metadata);
    }
}

/// Syncs closed segments and deletes old ones, one log at a time.
async fn maintain_logs(manager: Arc<ReplicaManager>) {
    while *manager.phase.borrow() < Phase::Closing {
        sleep(MAINTAIN_EVERY.min(manager.env.settings().retention_check_interval)).await;
        for replica in manager.metadata().replicas() {
            let now = manager.env.now();
            let is_due = replica.lock_unless_busy().is_some_and(|inner| inner.log.needs_maintenance(now));
            if is_due {
                replica.maintain(now).await;
            }
        }
    }
}

impl Replica {
    /// A log that is being cut holds its lock across a sync, and the next round will do as well.
    pub(super) fn lock_unless_busy(&self) -> Option<MutexGuard<'_, Inner>> {
        self.inner.try_lock_for(Duration::from_millis(1))
    }

    pub(super) async fn maintain(self: &Arc<Self>, now: Timestamp) {
        let _exclusive = self.exclusive.lock().await;
        let job = match &mut *self.inner.lock() {
            Inner { role: Role::Closed, .. } => None,
            inner if !inner.is_sound() => None,
            inner => inner.log.begin_maintenance(now),
        };
        let Some(job) = job else { return };
        let began = Instant::now();
        let done = self.context.env.host.blocking(|| job.run()).await;
        self.context.env.metrics.synced(began.elapsed());
        let mut inner = self.inner.lock();
        let result = inner.log.finish_maintenance(done);
        self.after_sync(&mut inner, result);
    }
}
