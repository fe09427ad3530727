//! This broker's copy of one partition: [`Replica`], a log and a role under one lock.
//!
//! The rules are in `tailrace-replication`; these files carry them out.
//!
//! - For clients: `serving`, `admission` and `enrolling` (producers), `reading`,
//!   `watching`, `filtering` and `unreadable` (consumers), `queueing` (share groups), `trimming` and `surveying`.
//! - For other replicas: `feeding` as the leader, `following` as a follower, and `lanes` to their streams.
//! - In the background: `upkeep`, `syncing` and `compacting`.
//! - For damage: `scrubbing` and `presence` find it, and note their `findings`. `mending` repairs it in place,
//!   `resuming` finishes a start that it stopped, and `refilling` gives up a log that cannot be repaired.
//!   `excising` drops the batches that nobody has a copy of.
//! - For all of a broker's replicas: `reconcile` makes a `view` of each image, with `rollback` for one that
//!   has gone back, and `disposal` for the logs that it lacks.
//!   They have `shared`, `sequence_gaps` and a `producer_budget` in common.

mod admission;
mod compacting;
mod copying;
mod disposal;
mod enrolling;
mod excising;
mod feeding;
mod filtering;
mod findings;
mod following;
mod lanes;
mod mending;
mod presence;
mod producer_budget;
mod queueing;
mod reading;
mod reconcile;
mod refilling;
mod resuming;
mod rollback;
mod scrubbing;
mod sequence_gaps;
mod serving;
mod shared;
mod surveying;
mod syncing;
mod trimming;
mod unreadable;
mod upkeep;
mod view;
mod watching;

use std::collections::VecDeque;
use std::sync::Arc;

pub use admission::Standing;
pub use enrolling::Proof;
pub use feeding::{Feed, Next};
pub use filtering::{Searches, Through};
use kafka_protocol::ResponseError;
pub use lanes::{Lane, Upstream, WorkQueue};
pub use mending::answer_copy;
use parking_lot::Mutex;
pub use queueing::{Scanned, Source};
pub use reading::{Fetched, Found, Lookup, Wanted};
pub use reconcile::Reconciler;
pub use serving::{Acks, Commit, Terms, Written};
pub use shared::Shared;
pub use surveying::{Effort, FollowerLag};
use tailrace_log::{CompactionConfig, Log, LogConfig};
use tailrace_metadata::Partition;
use tailrace_replication::Leader;
use tailrace_settings::TopicSettings;
use tailrace_types::{LeaderEpoch, LogPosition, Offset, PartitionId};
use tokio::sync::oneshot;
use tokio::time::Instant;
pub use upkeep::spawn_upkeep;
pub use view::{Led, View};
pub use watching::{Interest, Watch};

use crate::metrics::Traffic;

pub struct Replica {
    pub id: PartitionId,
    /// `topic-index`, for people.
    pub name: String,
    /// Internal topics may use the room that is kept back on a nearly full disk.
    internal: bool,
    shared: Arc<Shared>,
    inner: Mutex<Inner>,
    sent: reading::Sent,
    /// Held through upkeep, repair, truncation and closing, of which the log allows one at a time.
    exclusive: tokio::sync::Mutex<()>,
    /// Held through a compaction or an excision, which write the same draft.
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
    unfit: Option<refilling::Unfit>,
    /// When the running sync task began its current sync, or the last one did.
    last_sync: Instant,
    syncing: bool,
    /// What the broker's counters, which threads share, still lack.
    uncounted: Traffic,
    /// For more producers of its topic, when they were last counted.
    room: producer_budget::Room,
}

enum Role {
    Leader(Box<Leading>),
    Follower(following::Following),
    /// The partition has no leader.
    Idle,
    /// Deleted or shut down, for good.
    Closed,
}

/// Writers and readers learn of a lost leadership when this is dropped.
struct Leading {
    rules: Leader,
    since: Instant,
    links: Vec<feeding::Link>,
    /// Writers, in order of the offset that they wait for.
    waiters: VecDeque<(Offset, Waiter)>,
    /// Writers that came during a hand-over. They are sent away when it ends, so that they find
    /// the new leader at their first try.
    held: Vec<Waiter>,
    readers: watching::Readers,
}

type Waiter = oneshot::Sender<Result<(), ResponseError>>;

impl Replica {
    /// Takes the role that the controller's state gives this broker.
    fn assign(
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
        let (me, now) = (self.shared.node.options.id, Instant::now().into_std());
        if state.leader == Some(me) {
            self.shared.node.metrics.changed_isr(&before.isr, &state.isr);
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
                inner.role = upstream
                    .map_or(Role::Idle, |upstream| Role::Follower(following::Following::new(upstream)))
            }
        }
        self.settle(inner);
    }

    fn begin_leading(&self, inner: &mut Inner) {
        let (me, now, log) = (self.shared.node.options.id, Instant::now().into_std(), &inner.log);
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
        if self.shared.is_isolated() && inner.state.has_successor() {
            leading.fail_waiters(ResponseError::NotLeaderOrFollower);
            leading.readers.wake();
        }
        if !leading.rules.is_handing_over() && !self.shared.is_stopping() {
            leading.held.clear();
        }
    }

    /// Lets the leader's rules propose what the time or the followers' progress call for.
    fn review(self: &Arc<Self>, inner: &mut Inner) {
        let Role::Leader(leading) = &mut inner.role else { return };
        let image = self.shared.node.image();
        leading
            .rules
            .set_cannot_write(self.shared.disk.is_full() || self.shared.disk.has_just_failed(&self.name));
        leading
            .links
            .iter()
            .for_each(|link| leading.rules.set_lacks_room(link.follower(), link.lacks_room()));
        if let Some(change) = leading.rules.review(&image, &self.shared.rules, Instant::now().into_std()) {
            self.shared.propose(change);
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
        self.shared.node.metrics.traffic.add(&self.shared.node, self.id.topic, traffic);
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
        view::check_epoch(believed, current)?;
        match self {
            Role::Leader(leading) => Ok(leading),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    fn wake_readers(&mut self) {
        match self {
            Role::Leader(leading) => leading.readers.wake(),
            Role::Follower(following) => following.readers.iter_mut().for_each(watching::Readers::wake),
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
