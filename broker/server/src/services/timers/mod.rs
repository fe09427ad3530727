//! Holds the records of schedule topics until they are due: [`TimerService`].
//!
//! All of one schedule topic's timers lie in one `shard`, a partition of `__tailrace_timers`. The topic's leaders
//! send their records there (`forwarder`, `intake`), and a producer is answered only once the shard has them. So
//! the shard sees records and cancels in the order in which they were acknowledged, whatever their partitions.
//! Its leader writes them to their target (`delivery`).
//!
//! RocketMQ's delayed and half messages go straight to their topic's shard (`orders`), which asks their producers
//! about those that stay undecided (`checks`). Unless that topic is a schedule topic, it is their target too.

pub mod checks;
pub mod delivery;
mod forwarder;
pub mod guard;
pub mod intake;
pub mod orders;
pub mod reports;
mod shard;
mod store;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts};
use tailrace_host::when;
use tailrace_metadata::{Image, internal};
use tailrace_partition::{LocalMetadata, Phase, registered};
use tailrace_types::{PartitionId, TopicId};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::BrokerProducer;
use super::internal_topic::LazyTopic;
use super::rare_warning::RareWarning;
use crate::cluster::Broker;
use forwarder::Forwarder;
use shard::Shard;

pub use forwarder::Scheduled;

const LATENESS_SECONDS: &[f64] = &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0];

pub struct TimerService {
    broker: Arc<Broker>,
    topic: LazyTopic,
    /// Those that this broker leads, by index.
    shards: Mutex<BTreeMap<i32, Arc<Shard>>>,
    /// For the schedule topics that have been written to here.
    forwarders: Mutex<BTreeMap<TopicId, Arc<Forwarder>>>,
    producer: OnceLock<Weak<dyn BrokerProducer>>,
    producers: OnceLock<Weak<dyn checks::Producers>>,
    /// For records on their way to a shard, and apart from that, for those on their way to a target.
    forwarding: Budget,
    delivering: Budget,
    lateness: Histogram,
    warning: RareWarning,
    /// Of records as they are produced. librdkafka does not pass the reason on.
    pub refusals: RareWarning,
}

impl TimerService {
    pub fn new(broker: Arc<Broker>) -> TimerService {
        let help = "From a timer's due time until its target had it.";
        let lateness =
            HistogramOpts::new("tailrace_timers_lateness_seconds", help).buckets(LATENESS_SECONDS.into());
        let (shards, forwarders, producer, producers, warning, refusals) = Default::default();
        TimerService {
            lateness: registered(&broker.env.registry, Histogram::with_opts(lateness)),
            forwarding: Budget::new(broker.env.memory_bytes),
            delivering: Budget::new(broker.env.memory_bytes),
            topic: LazyTopic::new(internal::TIMERS),
            broker,
            shards,
            forwarders,
            producer,
            producers,
            warning,
            refusals,
        }
    }

    pub fn start(
        self: &Arc<Self>,
        producer: Weak<dyn BrokerProducer>,
        producers: Weak<dyn checks::Producers>,
    ) {
        self.producers.get_or_init(|| producers);
        self.producer.get_or_init(|| producer);
        self.broker.env.spawn(self.clone().follow());
    }

    /// Opens and closes shards, and resumes forwarding, as leadership moves.
    async fn follow(self: Arc<Self>) {
        let mut updates = self.broker.replicas.updates.subscribe();
        loop {
            let metadata = updates.borrow_and_update().clone();
            self.shards.lock().retain(|_, shard| shard.review(&metadata.image));
            for (id, _) in
                metadata.image.topic_named(internal::TIMERS.name).iter().flat_map(|it| it.partitions())
            {
                self.open(&metadata, id);
            }
            self.review_forwarders(&metadata);
            drop(metadata);
            tokio::select! {
                biased;
                () = when(&self.broker.replicas.phase, |phase| (*phase >= Phase::Closing).then_some(())) => break,
                _ = updates.changed() => {}
            }
        }
        std::mem::take(&mut *self.shards.lock()).values().for_each(|shard| shard.close());
    }

    /// The partition that holds a topic's timers. Its own topic is created if need be.
    pub async fn shard_for(&self, topic: TopicId, deadline: Instant) -> Result<PartitionId, String> {
        let find = || self.broker.brief_metadata().image.timer_shard_of(topic);
        if find().is_none() {
            Box::pin(self.topic.get(&self.broker, deadline)).await.map_err(|refused| refused.message)?;
        }
        find().ok_or_else(|| format!("{} is being created", internal::TIMERS.name))
    }

    /// The shard of a topic, if this broker leads it.
    fn shard_of(self: &Arc<Self>, schedule: TopicId) -> Result<Arc<Shard>, String> {
        let metadata = self.broker.brief_metadata();
        let shard = metadata.image.timer_shard_of(schedule).and_then(|id| self.open(&metadata, id));
        shard.ok_or_else(|| format!("broker {} no longer leads the topic's timers", self.broker.id))
    }

    /// Calls open shards too, so that none is turned away for arriving before `follow` has run.
    fn open(self: &Arc<Self>, metadata: &LocalMetadata, id: PartitionId) -> Option<Arc<Shard>> {
        let replica = metadata.replica(id)?;
        let mut shards = self.shards.lock();
        let epoch =
            replica.leader_epoch().filter(|_| *self.broker.replicas.phase.borrow() < Phase::Closing)?;
        if let Some(shard) = shards.get(&id.index).filter(|shard| shard.is_of(replica, epoch)) {
            return Some(shard.clone());
        }
        let shard =
            Shard::open(self, replica.clone(), epoch, metadata.image.topic(id.topic)?.partitions.len());
        shards.insert(id.index, shard.clone()).inspect(|older| older.close());
        Some(shard)
    }

    /// Gives a call up once the partitions that it is about no longer have these leaders.
    async fn while_led<T>(
        &self,
        image: &Image,
        partitions: &[PartitionId],
        call: impl Future<Output = Result<T, String>>,
    ) -> Result<T, String> {
        let leader = |image: &Image, id| image.partition(id).map(|state| state.leader);
        let moved = when(&self.broker.replicas.updates, |now| {
            let has_moved = |id: &PartitionId| leader(&now.image, *id) != leader(image, *id);
            (now.image.version > image.version && partitions.iter().all(has_moved)).then_some(())
        });
        tokio::select! {
            biased;
            answer = call => answer,
            () = moved => Err("the leader has changed".into()),
        }
    }
}

/// The broker that leads a partition, or why there is none to write to.
fn leader_of(image: &Image, id: PartitionId) -> Result<&tailrace_metadata::Broker, String> {
    let (topic, state) = image.topic(id.topic).zip(image.partition(id)).ok_or("the topic is gone")?;
    let leader = state.leader.and_then(|leader| image.brokers.get(&leader));
    leader.ok_or_else(|| format!("{}-{} has no leader", topic.name, id.index))
}

/// Bytes of records that may be in memory at once.
struct Budget {
    free: Semaphore,
    all: usize,
}

impl Budget {
    fn new(memory_bytes: u64) -> Budget {
        let all = (memory_bytes / 64).clamp(4 << 20, 64 << 20) as usize;
        Budget { free: Semaphore::new(all), all }
    }

    /// More than all of it goes alone.
    async fn take(&self, bytes: usize) -> Option<SemaphorePermit<'_>> {
        self.free.acquire_many(bytes.min(self.all) as u32).await.ok()
    }
}
