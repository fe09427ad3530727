//! This broker's copy of one partition: [`Replica`], a log and a role under one lock.
//!
//! The rules are in `tailrace-replication`; these files carry them out.
//!
//! - For producers: `append`, with `producer_admission` and `txn_verification`.
//! - For consumers: `fetch`, `delayed_fetch`, `share_fetch`, and for views `view_filter`, `schema_waits` and `unreadable`.
//! - For tools: `delete_records` and `lag`.
//! - For other replicas: `leader`, `follower` and `truncation`, and a `work_queue` to their streams.
//! - In the background: `maintenance`, `flush` and `cleaner`.
//! - For damage: `scrubber` and `file_check` find it, and `damage` tracks it. `repair` copies it from another replica,
//!   `log_recovery` finishes a start that it stopped, and `refill` gives up a log that cannot be repaired.
//!   `drop_damage` drops the batches that nobody has a copy of.
//! - For backups, restores and tiering: `remote`.
//! - For all of a broker's replicas: the `manager` finds them by its `local_metadata`. They have a `context`,
//!   `sequence_gaps` and a `producer_budget` in common.

mod append;
mod cleaner;
mod context;
mod damage;
mod delayed_fetch;
mod delete_records;
mod drop_damage;
mod fetch;
mod file_check;
mod flush;
mod follower;
mod lag;
mod leader;
mod local_metadata;
mod log_recovery;
mod maintenance;
mod manager;
mod producer_admission;
mod producer_budget;
mod refill;
pub mod remote;
mod repair;
mod schema_waits;
mod scrubber;
mod search;
mod sequence_gaps;
mod share_fetch;
mod truncation;
mod txn_verification;
mod unreadable;
mod view_filter;
mod work_queue;

use std::collections::VecDeque;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tailrace_log::{CompactionConfig, Log, LogConfig};
use tailrace_metadata::{Partition, Topic, internal, restore};
use tailrace_replication::Leader;
use tailrace_settings::TopicSettings;
use tailrace_types::{LeaderEpoch, LogPosition, Offset, PartitionId};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::metrics::Traffic;
use crate::storage::StoredLog;
use local_metadata::check_epoch;

pub use append::{Acks, AppendInfo, AppendOptions, Commit};
pub use context::ReplicaContext;
pub use delayed_fetch::{DelayedFetch, FetchWatcher};
pub use fetch::{FetchInfo, FetchParams, FoundOffset, OffsetQuery};
pub use follower::partition_of;
pub use lag::{FollowerLag, ReadBudget};
pub use leader::{FollowerStream, Next};
pub use local_metadata::{LedPartition, LocalMetadata, LocalTopic};
pub use maintenance::spawn_maintenance;
pub use manager::{Phase, ReplicaManager};
pub use producer_admission::ProducerStatus;
pub use repair::copy_batches;
pub use search::{Bounds, Stretch, Visited};
pub use share_fetch::{Scanned, ShareSource};
pub use txn_verification::VerificationGuard;
pub use view_filter::{ViewSearch, ViewSearches};
pub use work_queue::{Lane, Upstream, WorkQueue};

pub struct Replica {
    pub id: PartitionId,
    /// `topic-index`, for people.
    pub name: String,
    /// Internal topics may use the room that is kept back on a nearly full disk.
    internal: bool,
    /// So may their followers, unless producers fill them.
    follows_into_reserve: bool,
    /// Whether a backup has a place for it.
    has_backup: bool,
    context: Arc<ReplicaContext>,
    inner: Mutex<Inner>,
    sent: fetch::Sent,
    /// Held through maintenance, repair, truncation and closing, of which the log allows one at a time.
    exclusive: tokio::sync::Mutex<()>,
    /// Held through a compaction or a dropping of damage, which write to the same files.
    rewriting: tokio::sync::Mutex<()>,
}

struct Inner {
    log: Log,
    settings: Arc<TopicSettings>,
    state: Arc<Partition>,
    role: Role,
    /// The folder holds a log that could not be opened; `log` is an empty stand-in.
    damaged: bool,
    /// The log is to be set aside and refilled.
    unfit: Option<refill::Unfit>,
    /// When the running sync task began its current sync, or the last one did.
    last_sync: Instant,
    syncing: bool,
    /// What the broker's counters, which threads share, still lack.
    uncounted: Traffic,
    /// For more producers of its topic, when they were last counted.
    room: producer_budget::Room,
    remote: remote::State,
}

enum Role {
    Leader(Box<Leading>),
    Follower(follower::Following),
    /// The partition has no leader.
    Idle,
    /// Deleted or shut down, for good.
    Closed,
}

/// Writers and readers learn of a lost leadership when this is dropped.
struct Leading {
    rules: Leader,
    since: Instant,
    links: Vec<leader::FollowerLink>,
    /// Writers, in order of the offset that they wait for.
    waiters: VecDeque<(Offset, Waiter)>,
    /// Writers that came during a hand-over. They are sent away when it ends, so that they find
    /// the new leader at their first try.
    held: Vec<Waiter>,
    readers: delayed_fetch::Watchers,
}

type Waiter = oneshot::Sender<Result<(), ResponseError>>;

impl Replica {
    /// `stored` is the log that a start or a take-back has found for it.
    pub(crate) fn open(
        context: Arc<ReplicaContext>,
        topic: &Topic,
        id: PartitionId,
        state: &Arc<Partition>,
        settings: &Arc<TopicSettings>,
        stored: Option<StoredLog>,
    ) -> Arc<Replica> {
        let config = log_config(settings);
        let damaged = matches!(stored, Some(StoredLog::Damaged));
        let log = match stored {
            Some(StoredLog::Log(mut log)) => {
                log.set_config(config);
                *log
            }
            _ => Log::create(context.store.clone(), context.env.data.log_dir(id), config),
        };
        let (state, settings) = (state.clone(), settings.clone());
        Arc::new(Replica {
            id,
            name: format!("{}-{}", topic.name, id.index),
            internal: topic.kind().is_internal(),
            follows_into_reserve: topic.kind().is_internal() && *topic.name != *internal::TIMERS.name,
            has_backup: restore::has_backup(&topic.name),
            context,
            inner: Mutex::new(Inner {
                log,
                settings,
                state,
                role: Role::Idle,
                damaged,
                unfit: None,
                last_sync: Instant::now(),
                syncing: false,
                room: Default::default(),
                remote: Default::default(),
                uncounted: Default::default(),
            }),
            sent: Default::default(),
            exclusive: tokio::sync::Mutex::new(()),
            rewriting: tokio::sync::Mutex::new(()),
        })
    }

    /// Resolves once no maintenance, repair or truncation is under way.
    pub(crate) async fn until_at_rest(&self) {
        drop(self.exclusive.lock().await);
    }

    /// Takes the role that the controller's state gives this broker.
    pub(crate) fn assign(
        self: &Arc<Self>,
        state: &Arc<Partition>,
        settings: &Arc<TopicSettings>,
        upstream: Option<Upstream>,
    ) {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        if matches!(inner.role, Role::Closed) {
            return;
        }
        if inner.settings != *settings {
            inner.log.set_config(log_config(settings));
            inner.settings = settings.clone();
        }
        let before = std::mem::replace(&mut inner.state, state.clone());
        let (me, now) = (self.context.env.id, Instant::now().into_std());
        if state.leader == Some(me) {
            self.context.env.metrics.changed_isr(&before.isr, &state.isr);
        }
        let is_sound = inner.is_sound();
        match &mut inner.role {
            Role::Leader(leading) if before.leader_epoch == state.leader_epoch => {
                if before.isr != state.isr {
                    tracing::info!(
                        partition = self.name,
                        isr = ?ids(&state.isr),
                        "the in-sync replicas changed"
                    );
                }
                leading.rules.adopt(state.clone(), now);
            }
            Role::Follower(_) if before.leader_epoch == state.leader_epoch => {}
            _ if state.leader == Some(me) && is_sound => self.begin_leading(inner),
            _ => {
                inner.role =
                    upstream.map_or(Role::Idle, |upstream| Role::Follower(follower::Following::new(upstream)))
            }
        }
        self.settle(inner);
    }

    fn begin_leading(&self, inner: &mut Inner) {
        if self.lacks_restored_records(inner) {
            inner.role = Role::Idle;
            return self.context.to_seed.notify_one();
        }
        let (me, now, log) = (self.context.env.id, Instant::now().into_std(), &inner.log);
        let rules = Leader::new(self.id, me, inner.state.clone(), log.high_watermark(), log.end(), now);
        let (links, waiters, held, readers) = Default::default();
        inner.role =
            Role::Leader(Box::new(Leading { rules, since: Instant::now(), links, waiters, held, readers }));
    }

    /// Brings everything that depends on the log, the role or the leader's rules up to date.
    fn settle(self: &Arc<Self>, inner: &mut Inner) {
        self.sync_if_due(inner);
        let stored = inner.stored_end();
        let Role::Leader(leading) = &mut inner.role else { return };
        leading.rules.stored(stored);
        let watermark = leading.rules.high_watermark();
        if watermark > inner.log.high_watermark() {
            inner.log.set_high_watermark(watermark);
            while let Some((_, waiter)) = leading.waiters.pop_front_if(|(end, _)| *end <= watermark) {
                waiter.send(Ok(())).ok();
            }
            leading.readers.wake();
            leading.links.iter_mut().for_each(|link| link.tell_later(self.id));
        }
        if !inner.state.has_min_isr() {
            leading.fail_waiters(ResponseError::NotEnoughReplicasAfterAppend);
        }
        if self.context.is_isolated() && inner.state.has_successor() {
            leading.fail_waiters(ResponseError::NotLeaderOrFollower);
            leading.readers.wake();
        }
        if !leading.rules.is_handing_over() && !self.context.is_stopping() {
            leading.held.clear();
        }
    }

    /// Lets the leader's rules propose what the time or the followers' progress call for.
    fn review(self: &Arc<Self>, inner: &mut Inner) {
        let Role::Leader(leading) = &mut inner.role else { return };
        let image = self.context.env.image();
        leading
            .rules
            .set_cannot_write(self.context.disk.is_full() || self.context.disk.has_just_failed(&self.name));
        leading
            .links
            .iter()
            .for_each(|link| leading.rules.set_lacks_room(link.follower(), link.lacks_room()));
        if let Some(change) = leading.rules.review(&image, &self.context.rules, Instant::now().into_std()) {
            self.context.propose(change);
        }
        self.settle(inner);
    }

    /// `None` for a damaged log.
    pub fn position(&self) -> Option<LogPosition> {
        let inner = self.inner.lock();
        inner.is_sound().then(|| inner.log.position())
    }

    /// Looks at the log under the partition's lock, so `look` must be quick.
    pub fn with_log<T>(&self, look: impl FnOnce(&Log) -> T) -> T {
        look(&self.inner.lock().log)
    }

    /// The epoch under which this broker leads, if it does.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        let inner = self.inner.lock();
        matches!(inner.role, Role::Leader(_)).then_some(inner.state.leader_epoch)
    }

    /// Whether no writer waits for followers.
    pub fn is_drained(&self) -> bool {
        !matches!(&self.inner.lock().role, Role::Leader(leading) if !leading.waiters.is_empty())
    }

    /// Stops all reads and writes for good.
    pub fn retire(&self) {
        self.inner.lock().role = Role::Closed;
        self.count_traffic();
    }

    /// Brings the broker's counters up to date.
    pub fn count_traffic(&self) {
        let mut traffic = std::mem::take(&mut self.inner.lock().uncounted);
        self.sent.move_to(&mut traffic);
        self.context.env.metrics.traffic.add(&self.context.env.images, self.id.topic, traffic);
    }
}

impl Inner {
    /// Whether the log may lead, follow and change.
    fn is_sound(&self) -> bool {
        !self.damaged && self.unfit.is_none() && !self.log.is_interrupted()
    }

    /// Whether the log is sound, and its files are still this replica's.
    fn is_in_use(&self) -> bool {
        self.is_sound() && !matches!(self.role, Role::Closed)
    }

    /// How much of the log is as safe as the topic asks.
    fn stored_end(&self) -> Offset {
        if self.settings.flush_messages == Some(1) { self.log.synced_end() } else { self.log.end() }
    }
}

impl Role {
    fn leading(
        &mut self,
        believed: Option<LeaderEpoch>,
        current: LeaderEpoch,
    ) -> Result<&mut Leading, ResponseError> {
        check_epoch(believed, current)?;
        match self {
            Role::Leader(leading) => Ok(leading),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    fn wake_readers(&mut self) {
        match self {
            Role::Leader(leading) => leading.readers.wake(),
            Role::Follower(following) => following.readers.iter_mut().for_each(delayed_fetch::Watchers::wake),
            Role::Idle | Role::Closed => {}
        }
    }
}

impl Leading {
    fn fail_waiters(&mut self, error: ResponseError) {
        for (_, waiter) in self.waiters.drain(..) {
            waiter.send(Err(error)).ok();
        }
    }
}

fn log_config(settings: &TopicSettings) -> LogConfig {
    LogConfig {
        segment_bytes: settings.segment_bytes,
        segment_ms: settings.segment_ms,
        retention_ms: settings.retention_ms.filter(|_| settings.delete),
        retention_bytes: settings.retention_bytes.filter(|_| settings.delete),
        index_interval_bytes: settings.index_interval_bytes,
        producer_expiration_ms: settings.producer_id_expiration_ms,
        compaction: settings.compact.then_some(CompactionConfig {
            min_lag_ms: settings.min_compaction_lag_ms,
            max_lag_ms: settings.max_compaction_lag_ms,
            delete_retention_ms: settings.delete_retention_ms,
            min_dirty_ratio: settings.min_cleanable_dirty_ratio,
        }),
    }
}

fn ids(brokers: &[tailrace_types::BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}
