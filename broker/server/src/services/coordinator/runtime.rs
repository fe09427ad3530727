//! The shards of one internal topic that this broker leads: [`Runtime`].

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::RwLock;
use tailrace_host::when;
use tailrace_metadata::Topic;
use tailrace_partition::{ApiError, LocalMetadata, Phase};
use tailrace_types::PartitionId;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use super::memory::Memory;
use super::shard::{Common, Shard};
use super::{Context, Hosted, deadline, shard_in};
use crate::cluster::Broker;
use crate::services::internal_topic::LazyTopic;
use crate::services::rare_warning::RareWarning;

/// A failover loads many shards at once. They take turns, to leave threads for syncs and cold reads.
const CONCURRENT_READS: usize = 2;

pub struct Runtime<M: Hosted> {
    pub common: Arc<Common<M>>,
    shards: RwLock<BTreeMap<i32, Arc<Shard<M>>>>,
    topic: LazyTopic,
    limit_warning: RareWarning,
}

impl<M: Hosted> Runtime<M> {
    pub fn new(broker: Arc<Broker>, dependencies: M::Dependencies) -> Self {
        let (memory, reads) = (Memory::new(broker.env.memory_bytes), Semaphore::new(CONCURRENT_READS));
        let (shards, limit_warning) = Default::default();
        Self {
            common: Arc::new(Common { broker, dependencies, memory, reads }),
            shards,
            topic: LazyTopic::new(M::TOPIC),
            limit_warning,
        }
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.common.broker
    }

    /// When a request that arrives now stops waiting for a commit.
    pub fn deadline(&self) -> Instant {
        deadline(self.broker())
    }

    /// An error code cannot say which limit was reached, so the log does.
    pub fn warn_of_limit(&self, id: &str, error: &impl Display) {
        self.limit_warning.log("refusing a request", id, error);
    }

    /// The machine's topic, which is created on its first use.
    pub async fn topic(&self, deadline: Instant) -> Result<Arc<Topic>, ApiError> {
        self.topic.get(self.broker(), deadline).await
    }

    /// The shard that holds `key`. It may still be loading.
    pub fn shard(&self, key: &str) -> Result<Arc<Shard<M>>, ResponseError> {
        let metadata = self.broker().brief_metadata();
        let topic = metadata.image.topic_named(M::TOPIC.name).ok_or(ResponseError::NotCoordinator)?;
        self.open(&metadata, shard_in(topic, key)).ok_or(ResponseError::NotCoordinator)
    }

    /// The shard on a partition of the machine's topic.
    pub fn shard_on(&self, id: PartitionId) -> Result<Arc<Shard<M>>, ResponseError> {
        self.open(&self.broker().brief_metadata(), id).ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Like [`Self::shard`], but gives a load a moment to finish.
    pub async fn loaded(&self, key: &str, deadline: Instant) -> Result<Arc<Shard<M>>, ResponseError> {
        let shard = self.shard(key)?;
        shard.await_load(deadline).await;
        Ok(shard)
    }

    /// Looks at the shard that holds `key`, and returns once what `look` saw is committed.
    pub async fn read<T>(
        &self,
        key: &str,
        deadline: Instant,
        look: impl FnOnce(&mut M, &Context) -> T,
    ) -> Result<T, ResponseError> {
        self.loaded(key, deadline).await?.read(look).committed(deadline).await
    }

    /// Looks at every shard that this broker leads. Each one succeeds or fails alone.
    pub async fn read_all<T>(
        &self,
        deadline: Instant,
        mut look: impl FnMut(&M, &Context) -> T,
    ) -> Vec<Result<T, ResponseError>> {
        let mut answers = Vec::new();
        for shard in self.open_all(&self.broker().metadata()) {
            shard.await_load(deadline).await;
            answers.push(shard.read(|machine, context| look(machine, context)));
            tokio::task::yield_now().await;
        }
        let mut seen = Vec::with_capacity(answers.len());
        for answer in answers {
            seen.push(answer.committed(deadline).await);
        }
        seen
    }

    /// Loads and drops shards as leadership moves.
    pub async fn follow(self: Arc<Self>) {
        let mut updates = self.broker().replicas.updates.subscribe();
        let mut before = self.broker().metadata().image.clone();
        let expiry_interval = self.broker().env.settings().offsets_retention_check_interval;
        let mut expiry_due = Instant::now() + expiry_interval;
        loop {
            let metadata = updates.borrow_and_update().clone();
            self.close_where(|shard| !shard.is_led());
            let topics_went = before.topics().any(|topic| metadata.image.topic(topic.id).is_none());
            for shard in self.open_all(&metadata) {
                shard.sweep(topics_went);
            }
            before = metadata.image.clone();
            drop(metadata);
            tokio::select! {
                biased;
                () = when(&self.broker().replicas.phase, |phase| (*phase >= Phase::Closing).then_some(())) => break,
                () = sleep_until(expiry_due) => {
                    for shard in self.open_all(&self.broker().metadata()) {
                        // What cannot be written now is found again next time.
                        drop(shard.append(|machine, context, effects| {
                            machine.drop_expired(context, effects)
                        }));
                        tokio::task::yield_now().await;
                    }
                    expiry_due = Instant::now() + expiry_interval;
                }
                _ = updates.changed() => {}
            }
        }
        // Waiting joins would hold their connections open.
        self.close_where(|_| true);
    }

    fn close_where(&self, unwanted: impl Fn(&Shard<M>) -> bool) {
        let closed: Vec<_> = self.shards.write().extract_if(.., |_, shard| unwanted(shard)).collect();
        closed.iter().for_each(|(_, shard)| shard.close());
    }

    fn open_all(&self, metadata: &LocalMetadata) -> Vec<Arc<Shard<M>>> {
        let partitions =
            metadata.image.topic_named(M::TOPIC.name).into_iter().flat_map(|topic| topic.partitions());
        partitions.filter_map(|(id, _)| self.open(metadata, id)).collect()
    }

    /// Requests open shards too, so none is turned away for arriving before `follow` has run.
    fn open(&self, metadata: &LocalMetadata, id: PartitionId) -> Option<Arc<Shard<M>>> {
        let epoch =
            metadata.image.partition(id).filter(|state| state.leader == Some(self.broker().id))?.leader_epoch;
        let current = |shards: &BTreeMap<i32, Arc<Shard<M>>>| {
            shards.get(&id.index).filter(|shard| shard.epoch >= epoch).cloned()
        };
        if let Some(shard) = current(&self.shards.read()) {
            return Some(shard);
        }
        let mut shards = self.shards.write();
        if let Some(shard) = current(&shards) {
            return Some(shard);
        }
        let replica = metadata.replica(id).filter(|replica| replica.leader_epoch() == Some(epoch))?;
        if *self.broker().replicas.phase.borrow() >= Phase::Closing {
            return None;
        }
        let shard = Shard::open(self.common.clone(), replica.clone(), epoch);
        if let Some(older) = shards.insert(id.index, shard.clone()) {
            older.close();
        }
        Some(shard)
    }
}
