//! The shards of one internal topic that this broker leads: [`Runtime`].

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use parking_lot::RwLock;
use tailrace_metadata::{Command, NewTopic, Topic};
use tailrace_types::{PartitionId, TopicId};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Context, Hosted, Shard, shard_in};
use crate::broker::{Broker, Phase};
use crate::refused::Refused;
use crate::replica::View;
use crate::waits::when;

/// A failover loads many shards at once. They take turns, to leave threads for syncs and cold reads.
const CONCURRENT_READS: usize = 2;

pub struct Runtime<M: Hosted> {
    shards: RwLock<BTreeMap<i32, Arc<Shard<M>>>>,
    reads: Arc<Semaphore>,
    /// Held while the topic is being created, so that a crowd of clients sends one command.
    creating: Mutex<()>,
}

impl<M: Hosted> Default for Runtime<M> {
    fn default() -> Self {
        Self {
            shards: RwLock::default(),
            reads: Arc::new(Semaphore::new(CONCURRENT_READS)),
            creating: Mutex::default(),
        }
    }
}

impl<M: Hosted> Runtime<M> {
    /// The machine's topic, which is created on its first use.
    pub async fn topic(&self, broker: &Broker, deadline: Instant) -> Result<Arc<Topic>, Refused> {
        let existing = || broker.node.image().topic_named(M::TOPIC).cloned();
        let mut why = "the controller did not answer in time".to_owned();
        if existing().is_none() && broker.custody.awaited.lock().contains(M::TOPIC) {
            why = "its logs are being taken back from set-aside/".into();
        } else if existing().is_none()
            && let Ok(_creating) = timeout_at(deadline, self.creating.lock()).await
            && existing().is_none()
        {
            let command = Command::CreateTopic(NewTopic {
                id: TopicId::from_random(broker.node.host.system.random()),
                name: M::TOPIC.into(),
                layout: M::layout(broker.node.settings(), &broker.node.image()),
                configs: M::configs(broker.node.settings()),
            });
            if let Err(refused) = broker.submit_one(command, deadline).await {
                why = refused.message;
            }
        }
        existing().ok_or_else(|| Refused {
            error: ResponseError::CoordinatorNotAvailable,
            message: format!("{} cannot be created yet: {why}", M::TOPIC),
        })
    }

    /// The shard that holds `key`. It may still be loading.
    pub fn shard(&self, broker: &Arc<Broker>, key: &str) -> Result<Arc<Shard<M>>, ResponseError> {
        let view = broker.brief_view();
        let topic = view.image.topic_named(M::TOPIC).ok_or(ResponseError::NotCoordinator)?;
        self.open(broker, &view, shard_in(topic, key)).ok_or(ResponseError::NotCoordinator)
    }

    /// The shard on a partition of the machine's topic.
    pub fn shard_on(&self, broker: &Arc<Broker>, id: PartitionId) -> Result<Arc<Shard<M>>, ResponseError> {
        self.open(broker, &broker.brief_view(), id).ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Like [`Self::shard`], but gives a load a moment to finish.
    pub async fn loaded(
        &self,
        broker: &Arc<Broker>,
        key: &str,
        deadline: Instant,
    ) -> Result<Arc<Shard<M>>, ResponseError> {
        let shard = self.shard(broker, key)?;
        shard.await_load(deadline).await;
        Ok(shard)
    }

    /// Looks at the shard that holds `key`, and returns once what `look` saw is committed.
    pub async fn read<T>(
        &self,
        broker: &Arc<Broker>,
        key: &str,
        deadline: Instant,
        look: impl FnOnce(&mut M, &Context) -> T,
    ) -> Result<T, ResponseError> {
        self.loaded(broker, key, deadline).await?.read(broker, look).committed(deadline).await
    }

    /// Looks at every shard that this broker leads. Each one succeeds or fails alone.
    pub async fn read_all<T>(
        &self,
        broker: &Arc<Broker>,
        deadline: Instant,
        mut look: impl FnMut(&M, &Context) -> T,
    ) -> Vec<Result<T, ResponseError>> {
        let mut answers = Vec::new();
        for shard in self.open_all(broker, &broker.view()) {
            shard.await_load(deadline).await;
            answers.push(shard.read(broker, |machine, context| look(machine, context)));
            tokio::task::yield_now().await;
        }
        let mut seen = Vec::with_capacity(answers.len());
        for answer in answers {
            seen.push(answer.committed(deadline).await);
        }
        seen
    }

    pub(super) async fn follow(&self, broker: &Arc<Broker>) {
        let mut views = broker.views.subscribe();
        let mut before = broker.view().image.clone();
        let expiry_interval = broker.node.settings().offsets_retention_check_interval;
        let mut expiry_due = Instant::now() + expiry_interval;
        loop {
            let view = views.borrow_and_update().clone();
            self.close_where(|shard| !shard.is_led());
            let topics_went = before.topics().any(|topic| view.image.topic(topic.id).is_none());
            for shard in self.open_all(broker, &view) {
                shard.sweep(broker, topics_went);
            }
            before = view.image.clone();
            drop(view);
            tokio::select! {
                biased;
                () = when(&broker.phase, |phase| (*phase >= Phase::Closing).then_some(())) => break,
                () = sleep_until(expiry_due) => {
                    for shard in self.open_all(broker, &broker.view()) {
                        // What cannot be written now is found again next time.
                        drop(shard.append(broker, |machine, context, effects| {
                            machine.drop_expired(context, effects)
                        }));
                        tokio::task::yield_now().await;
                    }
                    expiry_due = Instant::now() + expiry_interval;
                }
                _ = views.changed() => {}
            }
        }
        // Waiting joins would hold their connections open.
        self.close_where(|_| true);
    }

    fn close_where(&self, unwanted: impl Fn(&Shard<M>) -> bool) {
        let closed: Vec<_> = self.shards.write().extract_if(.., |_, shard| unwanted(shard)).collect();
        closed.iter().for_each(|(_, shard)| shard.close());
    }

    fn open_all(&self, broker: &Arc<Broker>, view: &View) -> Vec<Arc<Shard<M>>> {
        let partitions = view.image.topic_named(M::TOPIC).into_iter().flat_map(|topic| topic.partitions());
        partitions.filter_map(|(id, _)| self.open(broker, view, id)).collect()
    }

    /// Requests open shards too, so none is turned away for arriving before `follow` has run.
    fn open(&self, broker: &Arc<Broker>, view: &View, id: PartitionId) -> Option<Arc<Shard<M>>> {
        let epoch = view.image.partition(id).filter(|state| state.leader == Some(broker.id))?.leader_epoch;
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
        let replica = view.replica(id).filter(|replica| replica.leader_epoch() == Some(epoch))?;
        if *broker.phase.borrow() >= Phase::Closing {
            return None;
        }
        let shard = Shard::open(broker, replica.clone(), epoch, self.reads.clone());
        if let Some(older) = shards.insert(id.index, shard.clone()) {
            older.close();
        }
        Some(shard)
    }
}
