//! Runs a coordinator's state machine on its internal topic.
//!
//! [`Runtime`] keeps a [`Shard`] for each partition that this broker leads, and knows of its machine only what
//! [`Hosted`] tells.

mod answer;
mod load;
mod memory;
mod runtime;
mod shard;
mod timer;

use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_coordinator::{Effects, Machine, Now, TRACES_FORMAT, Topics, shard_of};
use tailrace_metadata::acls::{Caller, Kind, Operation};
use tailrace_metadata::internal::InternalTopic;
use tailrace_metadata::{Image, Topic};
use tailrace_settings::BrokerSettings;
use tailrace_types::{BrokerId, PartitionId, Timestamp, TopicId};
use tokio::time::Instant;

use crate::cluster::Broker;

pub use answer::Answer;
pub use runtime::Runtime;
pub use shard::{Shard, Within};

fn deadline(broker: &Broker) -> Instant {
    Instant::now() + broker.env.settings().offsets_commit_timeout
}

/// Joins what each shard listed. One that has just moved is now another broker's to list.
pub fn join_listings<T>(shards: Vec<Result<Vec<T>, ResponseError>>) -> Result<Vec<T>, ResponseError> {
    let still_here = shards.into_iter().filter(|shard| !matches!(shard, Err(ResponseError::NotCoordinator)));
    Ok(still_here.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// What the runtime needs to know to host a machine.
pub trait Hosted: Machine + memory::Measured {
    const TOPIC: InternalTopic;
    /// The other services that [`Self::follow_up`] needs.
    type Dependencies: Send + Sync;

    fn empty(settings: &BrokerSettings) -> Self;

    /// Runs before the first step that may write, in a restored cluster. It may run again later.
    fn end_restore(&mut self, _restored: Timestamp, _: &Context, _: &mut Effects<Self>) {}

    /// Adds the records that follow from a step's own.
    fn complete(&self, _: &Context, _: &mut Effects<Self>) {}

    /// Runs after a load, and after topics were deleted.
    fn sweep(&self, _: &Context, _: &mut Effects<Self>) {}

    /// Runs every `offsets.retention.check.interval.ms`.
    fn drop_expired(&self, context: &Context, effects: &mut Effects<Self>);

    /// Starts the work that a load or a step has left for the driver. It runs under the shard's lock.
    fn follow_up(&mut self, _: &Arc<Shard<Self>>) {}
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
        let is_open_without_acl = broker.env.settings().allow_everyone_without_acl;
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

    fn begins_empty(&self, id: TopicId) -> bool {
        self.image.topic(id).is_some_and(|topic| topic.kind().stores_records())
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
    Now { instant: Instant::now().into_std(), wall: broker.env.now() }
}

/// The partition of a machine's topic that holds `key`.
pub fn shard_in(topic: &Topic, key: &str) -> PartitionId {
    PartitionId { topic: topic.id, index: shard_of(key, topic.partitions.len() as i32) }
}

/// The leader of [`shard_in`].
pub fn leader_in(topic: &Topic, key: &str) -> Option<BrokerId> {
    topic.partition(shard_in(topic, key).index)?.leader
}
