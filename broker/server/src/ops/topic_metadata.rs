//! Describing topics and where their partitions are, and creating those that a client only mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    self, InvalidTopicException, LeaderNotAvailable, PolicyViolation, TopicAuthorizationFailed,
    UnknownTopicOrPartition,
};
use tailrace_metadata::acls::Operation::{Create, Describe};
use tailrace_metadata::{Command, Image, Layout, NewTopic, Topic, check_topic_name, internal, policy};
use tailrace_partition::LocalMetadata;
use tailrace_types::{BrokerId, TopicId};
use tailrace_wire::TopicRef;
use tokio::time::Instant;

use super::Ops;
use super::authorizer::Authorizer;
use super::cluster::ClusterInfo;
use crate::services::auth::Principal;

const CREATE_TIMEOUT: Duration = Duration::from_secs(3);
/// The client asks again for the rest.
const MAX_CREATED: usize = 1000;
/// Kafka's page size.
const MAX_PAGE: usize = 2000;

pub struct TopicMetadata {
    pub cluster: ClusterInfo,
    /// Those that clients should know of.
    pub brokers: Vec<BrokerId>,
    /// Leaders that have probably died, and that clients should not be sent to.
    pub suspects: Vec<BrokerId>,
    /// One for each that was asked for.
    pub topics: Vec<Result<Arc<Topic>, ResponseError>>,
}

pub struct PartitionPage {
    pub image: Arc<Image>,
    /// By name, with the indexes of the partitions on this page.
    pub topics: Vec<(String, Result<PagedTopic, ResponseError>)>,
    pub next: Option<(String, i32)>,
}

type PagedTopic = (Arc<Topic>, Range<usize>);

impl Ops {
    /// With `None`, all that the principal may see. A broker that is cut off from its cluster has no answer.
    pub async fn describe_topics(
        &self,
        principal: &Principal,
        asked: Option<&[TopicRef]>,
        may_create: bool,
    ) -> Option<TopicMetadata> {
        let (acls, broker) = (self.authorizer(principal), &self.broker);
        if broker.replicas.context.is_isolated() {
            return None;
        }
        let failures = match asked {
            Some(asked) if may_create && broker.env.settings().auto_create_topics => {
                self.create_missing(acls, asked).await
            }
            _ => BTreeMap::new(),
        };
        let cluster = self.describe_cluster();
        let image = &cluster.image;
        let find = |topic: &TopicRef| {
            acls.on_topic_in(Describe, image, topic)?;
            LocalMetadata::topic_in(image, topic).cloned().map_err(|error| match topic {
                TopicRef::Name(name) => failures.get(&**name).copied().unwrap_or_else(|| unknown(name)),
                TopicRef::Id(_) => error,
            })
        };
        let topics = match asked {
            None => image.topics().filter(|topic| acls.sees_topic(&topic.name)).cloned().map(Ok).collect(),
            Some(asked) => asked.iter().map(find).collect(),
        };
        // Told that there are no brokers, librdkafka drops them all and never connects again.
        let alone = image.live_brokers().next().is_none().then_some(broker.id);
        // If one reply both drops a broker and moves its partitions, librdkafka's thread for that broker
        // can undo the move as it ends, which costs a second.
        let metadata = broker.brief_metadata();
        let listed = image
            .brokers
            .values()
            .filter(|it| it.is_live() || metadata.was_just_fenced(it) || alone == Some(it.id));
        let (brokers, suspects) = (listed.map(|it| it.id).collect(), broker.streams.suspects.among(image));
        Some(TopicMetadata { cluster, brokers, suspects, topics })
    }

    /// For a front end whose requests give ids where an operation takes names. It must not show the name.
    pub fn topic_name(&self, id: TopicId) -> Option<Arc<str>> {
        Some(self.broker.brief_metadata().image.topic(id)?.name.clone())
    }

    /// Returns why each topic that could not be created was not.
    async fn create_missing<'a>(
        &self,
        acls: Authorizer<'_>,
        asked: &'a [TopicRef],
    ) -> BTreeMap<&'a str, ResponseError> {
        let image = self.broker.env.image();
        let names = asked
            .iter()
            .filter_map(|topic| if let TopicRef::Name(name) = topic { Some(&**name) } else { None });
        let is_creatable = |name: &&str| {
            image.topic_named(name).is_none()
                && internal::named(name).is_none()
                && image.may_auto_create(name)
                && policy::check_name(name).and(check_topic_name(name)).is_ok()
        };
        let missing = names.filter(is_creatable).filter(|name| acls.sees_topic(name)).take(MAX_CREATED);
        let (missing, denied): (Vec<_>, Vec<_>) =
            missing.partition(|name| acls.on_topic_or_cluster(Create, name).is_ok());
        let create = |name: &&str| {
            let layout = Layout::Spread { partitions: None, replicas: None };
            let id = TopicId::from_random(self.broker.env.host.system.random());
            Command::auto_create(
                NewTopic { id, name: name.to_string(), layout, configs: BTreeMap::new() },
                &image,
            )
        };
        let commands: Vec<_> = missing.iter().map(create).collect();
        let results = self.broker.submit(&commands, Instant::now() + CREATE_TIMEOUT).await;
        let failures =
            missing.into_iter().zip(results).filter_map(|(name, result)| match result.err()?.error {
                error @ (InvalidTopicException | PolicyViolation) => Some((name, error)),
                // Such as too few brokers, while a new cluster is still gathering. Clients retry this one.
                _ => Some((name, LeaderNotAvailable)),
            });
        failures.chain(denied.into_iter().map(|name| (name, TopicAuthorizationFailed))).collect()
    }

    /// Of these topics, or with none of all, from the topic and partition of `cursor` on.
    pub fn page_partitions(
        &self,
        principal: &Principal,
        asked: BTreeSet<&str>,
        cursor: Option<(&str, i32)>,
        limit: usize,
    ) -> Result<PartitionPage, ResponseError> {
        let (acls, image) = (self.authorizer(principal), self.broker.env.image());
        if cursor.is_some_and(|(name, index)| index < 0 || !(asked.is_empty() || asked.contains(name))) {
            return Err(ResponseError::InvalidRequest);
        }
        let names = match asked.is_empty() {
            true => image.topics().map(|topic| &*topic.name).filter(|name| acls.sees_topic(name)).collect(),
            false => asked,
        };
        let ((first_name, first_index), mut room) = (cursor.unwrap_or_default(), limit.clamp(1, MAX_PAGE));
        let mut page = PartitionPage { image: image.clone(), topics: Vec::new(), next: None };
        for &name in names.range(first_name..) {
            let topic = match acls
                .on_topic(Describe, name)
                .and_then(|()| image.topic_named(name).ok_or_else(|| unknown(name)))
            {
                Ok(topic) => topic,
                Err(error) => {
                    page.topics.push((name.into(), Err(error)));
                    continue;
                }
            };
            let count = image.backing(topic).partitions.len();
            let start = if name == first_name { count.min(first_index as usize) } else { 0 };
            let end = count.min(start + room);
            page.topics.extend((room > 0).then(|| (name.into(), Ok((topic.clone(), start..end)))));
            room -= end - start;
            if end < count {
                page.next = Some((name.into(), end as i32));
                break;
            }
        }
        Ok(page)
    }
}

fn unknown(name: &str) -> ResponseError {
    check_topic_name(name).map_or(InvalidTopicException, |()| UnknownTopicOrPartition)
}
