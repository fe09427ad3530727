//! Asking where a topic's partitions are: [`TopicMetadata`].

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponsePartition;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use tailrace_metadata::Endpoint;
use tailrace_types::{BrokerId, TopicId};

use crate::{Connection, Error, Result, check};

#[derive(Clone, Debug)]
pub struct TopicMetadata {
    pub name: String,
    /// Zero from a broker that is too old to tell.
    pub id: TopicId,
    /// In order.
    pub partitions: Vec<MetadataResponsePartition>,
    /// All of the cluster's.
    pub brokers: BTreeMap<BrokerId, Endpoint>,
}

impl TopicMetadata {
    pub fn partition(&self, index: i32) -> Result<&MetadataResponsePartition> {
        let count = self.partitions.len() as i32;
        self.partitions
            .get(index as usize)
            .ok_or_else(|| Error::NoSuchPartition { topic: self.name.clone(), count })
    }

    pub fn leader(&self, partition: i32) -> Option<BrokerId> {
        BrokerId::from_wire(self.partitions.get(partition as usize)?.leader_id.0)
    }

    pub fn leader_address(&self, partition: i32) -> Result<&Endpoint> {
        self.leader(partition).and_then(|leader| self.brokers.get(&leader)).ok_or(Error::NoLeader)
    }
}

impl Connection {
    /// The brokers and the named topics, which are created only if `create` is set and the cluster does that.
    pub async fn metadata(&mut self, topics: &[&str], create: bool) -> Result<MetadataResponse> {
        let topics =
            topics.iter().map(|name| MetadataRequestTopic::default().with_name(Some(topic_name(name))));
        let request = MetadataRequest::default().with_topics(Some(topics.collect()));
        self.call(4..=12, &request.with_allow_auto_topic_creation(create)).await
    }

    /// Like [`Connection::metadata`], for one topic, whose error code becomes an error.
    pub async fn topic_metadata(&mut self, name: &str, create: bool) -> Result<TopicMetadata> {
        let MetadataResponse { brokers, topics, .. } = self.metadata(&[name], create).await?;
        let mut topic = topics.into_iter().next().ok_or(Error::Incomplete("the topic"))?;
        check(topic.error_code).map_err(|error| match error.code() {
            Some(ResponseError::UnknownTopicOrPartition) => Error::NoSuchTopic(name.into()),
            Some(ResponseError::LeaderNotAvailable) if create => {
                Error::TopicNotCreated { topic: name.into(), source: error.into() }
            }
            _ => Error::TopicLookup { topic: name.into(), source: error.into() },
        })?;
        topic.partitions.sort_by_key(|partition| partition.partition_index);
        Ok(TopicMetadata {
            name: name.into(),
            id: tailrace_wire::topic_id(topic.topic_id),
            partitions: topic.partitions,
            brokers: brokers.iter().map(|it| (BrokerId(it.node_id.0), endpoint(&it.host, it.port))).collect(),
        })
    }
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

pub fn endpoint(host: &str, port: i32) -> Endpoint {
    Endpoint { host: host.into(), port: port as u16 }
}
