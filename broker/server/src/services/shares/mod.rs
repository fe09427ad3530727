//! Share groups' queues, in the partitions that this broker leads: [`ShareManager`].
//!
//! The rules are in `tailrace_coordinator::queue`. Consumers come in through `sessions` and `acquire`, or `handles`.
//! Each group has one task, its `persister`, which stores all its queues' changes in one call at a time (`state_store`), and starts
//! the writing of `dead_letters`. People list and settle those through `dead_letter_admin`, and `dead_letter_copies`
//! reads a record back from one. `maintenance` sees to queues that nobody fetches from.

mod acquire;
mod content;
pub mod dead_letter_admin;
pub mod dead_letter_copies;
pub mod dead_letters;
pub mod handles;
pub mod maintenance;
mod persister;
mod sessions;
pub mod state_store;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock, Weak};

use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tailrace_coordinator::TRACES_FORMAT;
use tailrace_coordinator::queue::{Queue, Rules};
use tailrace_metadata::Scope;
use tailrace_partition::{ApiError, LocalMetadata, OffsetQuery, ShareSource};
use tailrace_settings::share::{ShareConfig, Start};
use tailrace_types::{Offset, PartitionId, Timestamp};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use super::gauge::{Gauge, Part};
use super::groups::GroupCoordinator;
use super::lag::LagService;
use super::producer::BrokerProducer;
use super::rare_warning::RareWarning;
use crate::cluster::Broker;

pub use acquire::{Delivery, FetchLimits};
pub use sessions::{CLOSE, Connection, OPEN, SessionChange, ShareSession};

/// What an unfinished record takes in memory, and what a queue does without any.
const RECORD_BYTES: usize = 128;
const QUEUE_BYTES: usize = 2048;

pub struct ShareManager {
    broker: Arc<Broker>,
    coordinator: Arc<GroupCoordinator>,
    lag: Arc<LagService>,
    /// For dead letters.
    producer: OnceLock<Weak<dyn BrokerProducer>>,
    warning: RareWarning,

    /// A group is here while it has a session or a queue, and both have limits.
    groups: Mutex<BTreeMap<Arc<str>, Arc<GroupQueues>>>,
    sessions: Gauge,
    bytes: Gauge,
    letter_bytes: Gauge,
    /// What the shards that this broker coordinates hold of the same, as of the last round of `maintenance`.
    stored_backlog_bytes: AtomicUsize,
    stored_letter_bytes: AtomicUsize,
}

/// What one share group has on this broker.
pub struct GroupQueues {
    pub id: Arc<str>,
    state: Mutex<State>,
    has_work: Notify,
    /// Tells waiting requests to look again.
    news: watch::Sender<()>,
}

struct State {
    /// With the version of the metadata that it is from.
    config: (u64, Arc<ShareConfig>),
    keeps_traces: bool,
    sessions: BTreeMap<String, sessions::SessionState>,
    last_holder: u64,
    /// By a consumer without a session.
    polled_at: Option<Instant>,
    contenders: Vec<handles::Contender>,
    slots: BTreeMap<PartitionId, Slot>,
    is_coordinator_full: bool,
    has_enough_letters: bool,
}

struct Slot {
    source: ShareSource,
    owner: u64,
    stage: Stage,
    /// Held while the log is read for the queue.
    scanning: Arc<tokio::sync::Mutex<()>>,
    is_writing_letters: bool,
    used_at: Instant,
    /// Copies are not asked for before this, so that a dead-letter topic that is down holds up no other record.
    copies_from: Instant,
    bytes: Part,
    letter_bytes: Part,
}

enum Stage {
    /// With where it begins if it is new.
    Opening(Offset),
    Open(Box<Queue>),
    /// The coordinator will be asked again.
    Refused(ApiError),
}

/// Changes of one queue, which count once they are stored.
#[derive(Clone, Copy)]
pub struct Receipt {
    partition: PartitionId,
    owner: u64,
    sequence: u64,
}

impl ShareManager {
    pub fn new(coordinator: Arc<GroupCoordinator>, lag: Arc<LagService>) -> ShareManager {
        let (
            producer,
            warning,
            groups,
            sessions,
            bytes,
            letter_bytes,
            stored_backlog_bytes,
            stored_letter_bytes,
        ) = Default::default();
        ShareManager {
            broker: coordinator.broker().clone(),
            coordinator,
            lag,
            producer,
            warning,
            groups,
            sessions,
            bytes,
            letter_bytes,
            stored_backlog_bytes,
            stored_letter_bytes,
        }
    }

    pub fn start(self: &Arc<Self>, producer: Weak<dyn BrokerProducer>) {
        self.producer.get_or_init(|| producer);
        self.broker.env.spawn(maintenance::watch_stored(self.clone()));
    }

    pub fn group(self: &Arc<Self>, id: &str) -> Arc<GroupQueues> {
        let mut groups = self.groups.lock();
        if let Some(group) = groups.get(id) {
            return group.clone();
        }
        let metadata = self.broker.metadata();
        let state = State {
            config: config_of(&metadata, id),
            keeps_traces: metadata.image.format() >= TRACES_FORMAT,
            sessions: BTreeMap::new(),
            last_holder: 0,
            polled_at: None,
            contenders: Vec::new(),
            slots: BTreeMap::new(),
            is_coordinator_full: false,
            has_enough_letters: false,
        };
        let group = Arc::new(GroupQueues {
            id: id.into(),
            state: state.into(),
            has_work: Notify::new(),
            news: watch::Sender::new(()),
        });
        groups.insert(group.id.clone(), group.clone());
        self.broker.env.spawn(persister::run(self.clone(), group.clone()));
        group
    }
}

/// Past it, queues take on few records, and past twice as much no queue opens.
fn memory_budget(shares: &ShareManager) -> usize {
    (shares.broker.env.memory_bytes / 8).min(512 << 20) as usize
}

/// For the states of dead letters, at their queues' leader and again at their coordinator. There, unfinished
/// records have as much.
fn stored_budget(shares: &ShareManager) -> usize {
    (shares.broker.env.memory_bytes / 32).min(256 << 20) as usize
}

pub fn config_of(metadata: &LocalMetadata, group: &str) -> (u64, Arc<ShareConfig>) {
    (
        metadata.image.version,
        Arc::new(metadata.settings.share(metadata.image.configs(&Scope::Group(group.into())))),
    )
}

impl State {
    fn rules(&self) -> Rules {
        let config = &self.config.1;
        Rules {
            max_deliveries: config.max_deliveries,
            backoff: config.backoff.clone(),
            lock: config.lock,
            max_locks: config.max_locks,
            may_renew: config.may_renew,
            has_dead_letters: config.dead_letter_topic.is_some(),
            keeps_traces: self.keeps_traces,
        }
    }
}

/// The partition as the group should read it, if this broker leads it.
pub fn source_of(
    metadata: &LocalMetadata,
    config: &ShareConfig,
    id: PartitionId,
) -> Result<ShareSource, ResponseError> {
    Ok(ShareSource {
        read_committed: config.read_committed,
        by_key: config.by_key,
        ..ShareSource::of(metadata, id)?
    })
}

impl GroupQueues {
    pub fn config(&self, metadata: &LocalMetadata) -> Arc<ShareConfig> {
        let state = &mut *self.state.lock();
        if state.config.0 < metadata.image.version {
            state.config = config_of(metadata, &self.id);
            state.keeps_traces = metadata.image.format() >= TRACES_FORMAT;
            let rules = state.rules();
            state.slots.values_mut().filter_map(Slot::queue).for_each(|queue| queue.rules = rules.clone());
        }
        state.config.1.clone()
    }

    pub fn news(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }

    /// Has the partition's queue opened, unless it is. Says whether it is open now.
    async fn open(
        &self,
        shares: &ShareManager,
        id: PartitionId,
        source: &ShareSource,
        start: Start,
    ) -> Result<bool, ApiError> {
        if let Some(slot) = self.state.lock().slots.get_mut(&id).filter(|slot| slot.source == *source) {
            slot.used_at = Instant::now();
            return match &slot.stage {
                Stage::Refused(refused) => Err(refused.clone()),
                stage => Ok(matches!(stage, Stage::Open(_))),
            };
        }
        if shares.bytes.total() > 2 * memory_budget(shares) {
            let message = format!(
                "broker {} has no memory for another queue; give it more, or add brokers",
                shares.broker.id
            );
            return Err(ApiError { error: ResponseError::UnknownServerError, message });
        }
        let first = first_offset(source, start, shares.broker.env.now()).await?;
        let slots = &mut self.state.lock().slots;
        if slots.get(&id).is_none_or(|slot| slot.source != *source) {
            let slot = Slot {
                source: source.clone(),
                owner: shares.broker.env.host.system.random() as u64 | 1,
                stage: Stage::Opening(first),
                scanning: Arc::default(),
                is_writing_letters: false,
                used_at: Instant::now(),
                copies_from: Instant::now(),
                bytes: shares.bytes.part(QUEUE_BYTES),
                letter_bytes: shares.letter_bytes.part(0),
            };
            slots.insert(id, slot);
            self.has_work.notify_one();
        }
        Ok(false)
    }

    /// Runs a step of an open queue, and has what it changes stored.
    fn step<T>(
        &self,
        id: PartitionId,
        source: &ShareSource,
        step: impl FnOnce(&mut Queue) -> T,
    ) -> Option<(T, Receipt)> {
        let mut state = self.state.lock();
        let slot = state.slots.get_mut(&id).filter(|slot| slot.source == *source)?;
        let (owner, queue) = (slot.owner, slot.queue()?);
        let (outcome, sequence) = (step(queue), queue.sequence());
        if !queue.is_saved(sequence) {
            self.has_work.notify_one();
        }
        let bytes = QUEUE_BYTES + RECORD_BYTES * queue.unfinished();
        slot.bytes.set(bytes);
        Some((outcome, Receipt { partition: id, owner, sequence }))
    }

    /// Succeeds once the changes are committed, which shows that the queue was still this broker's.
    pub async fn stored(&self, receipt: Receipt, deadline: Instant) -> Result<(), ResponseError> {
        let mut news = self.news();
        loop {
            let is_saved = {
                let mut state = self.state.lock();
                let slot = state.slots.get_mut(&receipt.partition).filter(|slot| slot.owner == receipt.owner);
                slot.and_then(Slot::queue)
                    .ok_or(ResponseError::NotLeaderOrFollower)?
                    .is_saved(receipt.sequence)
            };
            if is_saved {
                return Ok(());
            }
            timeout_at(deadline, news.changed())
                .await
                .map_err(|_| ResponseError::CoordinatorNotAvailable)?
                .ok();
        }
    }
}

async fn first_offset(source: &ShareSource, start: Start, now: Timestamp) -> Result<Offset, ResponseError> {
    let find = async |lookup| source.replica.look_up(lookup, Some(source.epoch), source.read_committed).await;
    let found = match start {
        Start::Earliest => find(OffsetQuery::Earliest).await?,
        Start::Latest => None,
        Start::Ago(length) => {
            let then = Timestamp(now.0.saturating_sub(length.as_millis() as i64).max(0));
            find(OffsetQuery::Time(tailrace_log::TimeQuery::AtOrAfter(then))).await?
        }
    };
    found.map_or_else(|| Ok(source.readable(None)?.end), |found| Ok(found.offset))
}

impl Slot {
    fn queue(&mut self) -> Option<&mut Queue> {
        match &mut self.stage {
            Stage::Open(queue) => Some(queue),
            _ => None,
        }
    }
}
