//! What all of a broker's replicas have in common: [`ReplicaContext`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_log::Store;
use tailrace_metadata::{Command, IsrChange};
use tailrace_replication::Rules;
use tailrace_types::PartitionId;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::damage::DamageTracker;
use super::producer_budget::ProducerBudget;
use super::schema_waits::SchemaWaits;
use super::sequence_gaps::SequenceGaps;
use super::unreadable::Unreadable;
use crate::disk_health::DiskHealth;
use crate::environment::{Controller, Environment};

/// Keeps one commit, and the wait behind it, small.
const MAX_CHANGES_PER_COMMAND: usize = 5000;
/// Views' fetches leave the other blocking threads to the disk, and each may hold a decompressed batch.
const MAX_FILTERING: u64 = 8;
const MEMORY_PER_FILTERING: u64 = 128 << 20;

pub struct ReplicaContext {
    pub env: Arc<Environment>,
    pub(crate) controller: Arc<dyn Controller>,
    pub store: Arc<Store>,
    pub disk: Arc<DiskHealth>,
    pub damage: DamageTracker,
    pub unreadable: Unreadable,
    pub(super) schema_waits: SchemaWaits,
    pub(super) rules: Rules,
    pub(super) producers: ProducerBudget,
    pub(super) gaps: Mutex<SequenceGaps>,
    pub(super) filtering: Semaphore,
    /// A replica cannot lead until it has its start from a bucket.
    pub(super) to_seed: Notify,
    /// At most one for each partition.
    proposals: Mutex<BTreeMap<PartitionId, IsrChange>>,
    proposed: Notify,
    /// When the bytes that were sent to replicas that catch up will have been paid for, and at what rate.
    throttled_until: Mutex<Option<(Instant, u64)>>,
    stopping: AtomicBool,
    isolated: AtomicBool,
    /// Raised by any word from the controller or a follower, and lowered by the watch for isolation.
    pub(super) heard: AtomicBool,
}

impl ReplicaContext {
    pub fn new(env: Arc<Environment>, controller: Arc<dyn Controller>, store: Arc<Store>) -> ReplicaContext {
        let settings = env.settings();
        let rules = Rules {
            lag_max: settings.replica_lag_time_max,
            patience: settings.broker_session_timeout,
            return_after: settings.auto_leader_rebalance.then_some(settings.leader_imbalance_check_interval),
        };
        let (disk, damage, proposals, proposed, throttled_until, stopping, isolated, heard) =
            Default::default();
        let filtering = (env.memory_bytes / MEMORY_PER_FILTERING).clamp(1, MAX_FILTERING);
        ReplicaContext {
            producers: ProducerBudget::new(env.memory_bytes),
            gaps: Mutex::default(),
            to_seed: Notify::new(),
            env,
            controller,
            store,
            disk,
            damage,
            unreadable: Unreadable::default(),
            schema_waits: SchemaWaits::default(),
            rules,
            filtering: Semaphore::new(filtering as usize),
            proposals,
            proposed,
            throttled_until,
            stopping,
            isolated,
            heard,
        }
    }

    /// Charges a frame to the rate that all catch-up streams share. Returns when its stream may go on.
    pub fn throttle(&self, bytes: usize, rate: u64) -> Instant {
        let (mut debt, now) = (self.throttled_until.lock(), Instant::now());
        let from =
            debt.filter(|(_, charged_at)| *charged_at == rate).map_or(now, |(until, _)| until.max(now));
        debt.insert((from + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64), rate)).0
    }

    /// From now on leaders hold new writes instead of appending them.
    pub fn stop_appends(&self) {
        self.stopping.store(true, Relaxed);
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Whether this broker hears neither the controller nor its followers, and so has probably been
    /// replaced as a leader without knowing.
    pub fn is_isolated(&self) -> bool {
        self.isolated.load(Relaxed)
    }

    pub(super) fn set_isolated(&self, isolated: bool) {
        if self.isolated.swap(isolated, Relaxed) != isolated {
            match isolated {
                true => {
                    tracing::warn!("neither the controller nor any follower is heard; sending clients away")
                }
                false => tracing::info!("back in touch with the cluster"),
            }
        }
    }

    pub fn note_contact(&self) {
        // Reading first keeps the cache line shared between threads.
        if !self.heard.load(Relaxed) {
            self.heard.store(true, Relaxed);
        }
    }

    pub(super) fn propose(&self, change: IsrChange) {
        self.proposals.lock().insert(change.partition, change);
        self.proposed.notify_one();
    }

    /// Sends leaders' proposals to the controller, each until it has been decided.
    pub(super) async fn send_proposals(self: Arc<Self>) {
        loop {
            self.proposed.notified().await;
            let changes: Vec<_> = std::mem::take(&mut *self.proposals.lock()).into_values().collect();
            for changes in changes.chunks(MAX_CHANGES_PER_COMMAND) {
                self.controller.decide(&[Command::ChangeIsr(changes.to_vec())]).await;
            }
        }
    }
}
