//! Serves coordinators' state machines from their internal topics.
//!
//! [`Runtime`] keeps a [`Shard`] for each partition that this broker leads, and knows nothing of
//! its machine. `groups` and `transactions` hold what is particular to the two machines, and
//! `enrolment` and `markers` what a transaction's coordinator and its partitions say to each other.

mod answer;
pub mod enrolment;
mod groups;
mod load;
pub mod markers;
mod memory;
mod runtime;
mod shard;
mod timer;
pub mod transactions;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

pub use answer::Answer;
pub use groups::{coordinator_of, refusal, refused};
use kafka_protocol::ResponseError;
pub use memory::memory_limit;
use parking_lot::Mutex;
pub use runtime::Runtime;
pub use shard::{Shard, Within};
use tailrace_coordinator::{
    Effects, GroupShard, Machine, Now, TRACES_FORMAT, Topics, TransactionShard, shard_of,
};
use tailrace_metadata::acls::{Caller, Kind, Operation};
use tailrace_metadata::{Image, Layout, Topic};
use tailrace_settings::BrokerSettings;
use tailrace_types::{BrokerId, PartitionId, TopicId};
use tokio::time::Instant;

use crate::broker::Broker;
use crate::queues::Gauge;

/// Clients that hit a limit tend to retry in a loop.
const LIMIT_WARNING_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Coordinator {
    pub groups: Runtime<GroupShard>,
    pub transactions: Runtime<TransactionShard>,
    pub group_bytes: Gauge,
    pub transaction_bytes: Gauge,
    last_limit_warning: Mutex<Option<Instant>>,
}

impl Coordinator {
    /// An error code cannot say which limit was reached, so the log does.
    fn warn_of_limit(&self, id: &str, error: &impl Display) {
        self.warn_now_and_then("refusing a request", id, error);
    }

    pub fn warn_now_and_then(&self, what: &str, id: &str, error: &impl Display) {
        let mut last = self.last_limit_warning.lock();
        if last.is_none_or(|last| last.elapsed() >= LIMIT_WARNING_INTERVAL) {
            *last = Some(Instant::now());
            tracing::warn!(id, %error, "{what}");
        }
    }
}

/// Follows `broker.views`, loading and dropping shards as leadership moves.
pub async fn run(broker: Arc<Broker>) {
    let Coordinator { groups, transactions, .. } = &broker.coordinator;
    tokio::join!(biased; groups.follow(&broker), transactions.follow(&broker));
}

/// When a request that arrives now stops waiting for a commit.
pub fn deadline(broker: &Broker) -> Instant {
    Instant::now() + broker.node.settings().offsets_commit_timeout
}

/// Joins what each shard listed. One that has just moved is now another broker's to list.
pub fn gather<T>(shards: Vec<Result<Vec<T>, ResponseError>>) -> Result<Vec<T>, ResponseError> {
    let still_here = shards.into_iter().filter(|shard| !matches!(shard, Err(ResponseError::NotCoordinator)));
    Ok(still_here.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// What the runtime needs to know to host a machine.
pub trait Hosted: Machine + memory::Measured {
    const TOPIC: &'static str;

    /// How to create the topic on its first use.
    fn layout(settings: &BrokerSettings, image: &Image) -> Layout;

    fn configs(settings: &BrokerSettings) -> BTreeMap<String, String>;

    fn empty(settings: &BrokerSettings) -> Self;

    /// Adds the records that follow from a step's own.
    fn complete(&self, _: &Context, _: &mut Effects<Self>) {}

    /// Runs after a load, and after topics were deleted.
    fn sweep(&self, _: &Context, _: &mut Effects<Self>) {}

    /// Runs every `offsets.retention.check.interval.ms`.
    fn drop_expired(&self, context: &Context, effects: &mut Effects<Self>);

    /// Starts the work that a load or a step has left for the driver. It runs under the shard's lock.
    fn follow_up(&mut self, _: &Arc<Broker>, _: &Arc<Shard<Self>>) {}
}

/// Counting the founders keeps an early client from settling for too few replicas.
fn spread(image: &Image, partitions: i32, replicas: Option<i16>) -> Layout {
    let brokers = image.expected_brokers();
    Layout::Spread { partitions: Some(partitions), replicas: replicas.or(Some(brokers.clamp(1, 3) as i16)) }
}

/// The world as one step sees it. A shard's steps never see an older image than an earlier step did.
pub struct Context<'a> {
    pub image: &'a Image,
    pub now: Now,
    /// `allow.everyone.if.no.acl.found`
    is_open_without_acl: bool,
}

impl<'a> Context<'a> {
    pub fn new(broker: &Broker, image: &'a Image) -> Context<'a> {
        let is_open_without_acl = broker.node.settings().allow_everyone_without_acl;
        Context { image, now: now(broker), is_open_without_acl }
    }
}

impl Topics for Context<'_> {
    fn find(&self, name: &str) -> Option<(TopicId, i32)> {
        self.image
            .topic_named(name)
            .map(|topic| (topic.id, self.image.backing(topic).partitions.len() as i32))
    }

    fn name(&self, id: TopicId) -> Option<&str> {
        Some(&self.image.topic(id)?.name)
    }

    fn was_deleted(&self, id: TopicId) -> bool {
        self.image.topic(id).is_none() && self.image.was_deleted(id)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.image.topics().map(|topic| &*topic.name))
    }

    fn describable<'a>(&self, user: &str, host: &str, topics: &[&'a str]) -> Vec<&'a str> {
        let Ok(address) = host.trim_start_matches('/').parse() else { return Vec::new() };
        let (caller, open) = (Caller::new(user, address), self.is_open_without_acl);
        let allows = self.image.acls().allowing(&caller, Operation::Describe, Kind::Topic, open);
        topics.iter().copied().filter(|topic| allows(topic)).collect()
    }

    fn minds_host(&self, user: &str) -> bool {
        self.image.acls().names_a_host_for(user)
    }

    fn version(&self) -> u64 {
        self.image.version
    }

    fn keeps_traces(&self) -> bool {
        self.image.format() >= TRACES_FORMAT
    }
}

pub fn now(broker: &Broker) -> Now {
    Now { instant: Instant::now().into_std(), wall: broker.node.now() }
}

/// The partition of a machine's topic that holds `key`.
pub fn shard_in(topic: &Topic, key: &str) -> PartitionId {
    PartitionId { topic: topic.id, index: shard_of(key, topic.partitions.len() as i32) }
}

/// The leader of [`shard_in`].
pub fn leader_in(topic: &Topic, key: &str) -> Option<BrokerId> {
    topic.partition(shard_in(topic, key).index)?.leader
}
