//! An image together with the replicas that act on it: [`LocalMetadata`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_filter::Filter;
use tailrace_metadata::{Broker, BrokerState, Image, Topic, TopicKind};
use tailrace_settings::{Backpressure, BrokerSettings, TopicSettings};
use tailrace_types::{BrokerId, LeaderEpoch, PartitionId, TopicId};
use tailrace_wire::TopicRef;
use tokio::time::Instant;

use super::Replica;

/// librdkafka asks for metadata once a second while a leader is down.
const JUST_FENCED: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct LocalMetadata {
    pub image: Arc<Image>,
    /// With the changes that were made over the wire.
    pub settings: Arc<BrokerSettings>,
    pub(crate) me: BrokerId,
    pub(crate) topics: BTreeMap<TopicId, Arc<LocalTopic>>,
    /// When this broker saw each fenced one stop being live.
    pub(crate) fenced_at: BTreeMap<BrokerId, Instant>,
}

pub struct LocalTopic {
    pub settings: Arc<TopicSettings>,
    /// By partition index; `None` where this broker holds no replica.
    pub replicas: Vec<Option<Arc<Replica>>>,
    /// A view's.
    pub filter: Option<Arc<Filter>>,
}

/// A partition that the metadata says this broker leads. The replica has the last word.
pub struct LedPartition<'a> {
    pub topic: &'a Topic,
    pub settings: &'a TopicSettings,
    pub replica: &'a Arc<Replica>,
}

impl LocalMetadata {
    pub fn topic_in<'a>(image: &'a Image, topic: &TopicRef) -> Result<&'a Arc<Topic>, ResponseError> {
        match topic {
            TopicRef::Name(name) => image.topic_named(name).ok_or(ResponseError::UnknownTopicOrPartition),
            TopicRef::Id(id) => image.topic(*id).ok_or(ResponseError::UnknownTopicId),
        }
    }

    /// `broker` may come from a newer image than this one.
    pub fn was_just_fenced(&self, broker: &Broker) -> bool {
        let lately = self.fenced_at.get(&broker.id).is_some_and(|at| at.elapsed() < JUST_FENCED);
        broker.state == BrokerState::Fenced && (lately || self.image.is_live(broker.id))
    }

    pub(crate) fn fenced_at_in(&self, next: &Image) -> BTreeMap<BrokerId, Instant> {
        let fenced = next.brokers.values().filter(|broker| broker.state == BrokerState::Fenced);
        let since = |id| self.image.is_live(id).then(Instant::now).or(self.fenced_at.get(&id).copied());
        fenced.filter_map(|broker| Some((broker.id, since(broker.id)?))).collect()
    }

    pub fn replica(&self, id: PartitionId) -> Option<&Arc<Replica>> {
        self.topics.get(&id.topic)?.replicas.get(usize::try_from(id.index).ok()?)?.as_ref()
    }

    pub fn settings_of(&self, topic: TopicId) -> Option<&TopicSettings> {
        Some(&self.topics.get(&topic)?.settings)
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Arc<Replica>> {
        self.topics.values().flat_map(|topic| topic.replicas.iter().flatten())
    }

    pub(super) fn compacted_replicas(&self) -> impl Iterator<Item = &Arc<Replica>> {
        let compacted = self.topics.values().filter(|topic| topic.settings.compact);
        compacted.flat_map(|topic| topic.replicas.iter().flatten())
    }

    /// Of the topics with a replica here.
    pub fn backpressures(&self) -> impl Iterator<Item = (TopicId, &Backpressure)> {
        let held = self.topics.iter().filter(|(_, topic)| {
            topic.settings.backpressure.is_some() && topic.replicas.iter().any(Option::is_some)
        });
        held.filter_map(|(id, topic)| Some((*id, topic.settings.backpressure.as_ref()?)))
    }

    pub(super) fn view_with(&self, filter: &Arc<Filter>) -> Option<TopicId> {
        let has_it = |topic: &LocalTopic| topic.filter.as_ref().is_some_and(|own| Arc::ptr_eq(own, filter));
        self.topics.iter().find(|(_, topic)| has_it(topic)).map(|(id, _)| *id)
    }

    /// This broker's replica, whatever its role.
    pub fn held(&self, topic: &TopicRef, index: i32) -> Result<&Arc<Replica>, ResponseError> {
        let topic = LocalMetadata::topic_in(&self.image, topic)?;
        topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        self.replica(PartitionId { topic: topic.id, index }).ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// The replica that a consumer of the topic reads, and for a view, the filter that it reads through.
    pub fn readable(
        &self,
        topic: &TopicRef,
        index: i32,
    ) -> Result<(&Arc<Replica>, Option<&Arc<Filter>>), ResponseError> {
        let topic = LocalMetadata::topic_in(&self.image, topic)?;
        let backing = self.image.backing(topic);
        backing.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let replica = self
            .replica(PartitionId { topic: backing.id, index })
            .ok_or(ResponseError::NotLeaderOrFollower)?;
        let filter = match topic.kind() {
            TopicKind::View { .. } => {
                Some(self.topics[&topic.id].filter.as_ref().ok_or(ResponseError::InvalidConfig)?)
            }
            TopicKind::Plain | TopicKind::Schedule { .. } | TopicKind::Internal(_) => None,
        };
        Ok((replica, filter))
    }

    /// Like [`LocalMetadata::led_at`], for questions that a view answers as its source does.
    pub fn led_behind(
        &self,
        topic: &TopicRef,
        index: i32,
        epoch: Option<LeaderEpoch>,
    ) -> Result<LedPartition<'_>, ResponseError> {
        let backing = self.image.backing(LocalMetadata::topic_in(&self.image, topic)?);
        self.led_at(&TopicRef::Id(backing.id), index, epoch)
    }

    pub fn led(&self, topic: &TopicRef, index: i32) -> Result<LedPartition<'_>, ResponseError> {
        self.led_at(topic, index, None)
    }

    /// Also checks the leader epoch that the client believes in, if it names one.
    pub fn led_at(
        &self,
        topic: &TopicRef,
        index: i32,
        epoch: Option<LeaderEpoch>,
    ) -> Result<LedPartition<'_>, ResponseError> {
        let topic = LocalMetadata::topic_in(&self.image, topic)?;
        if !topic.kind().stores_records() {
            return Err(ResponseError::InvalidTopicException);
        }
        let partition = topic.partition(index).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let replica =
            self.replica(PartitionId { topic: topic.id, index }).ok_or(ResponseError::NotLeaderOrFollower)?;
        check_epoch(epoch, partition.leader_epoch)?;
        if partition.leader != Some(self.me) {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        Ok(LedPartition { topic, settings: &self.topics[&topic.id].settings, replica })
    }
}

/// KIP-320: an older epoch means that the client is behind, and a newer one that we are.
pub(super) fn check_epoch(believed: Option<LeaderEpoch>, current: LeaderEpoch) -> Result<(), ResponseError> {
    match believed {
        Some(believed) if believed < current => Err(ResponseError::FencedLeaderEpoch),
        Some(believed) if believed > current => Err(ResponseError::UnknownLeaderEpoch),
        _ => Ok(()),
    }
}
