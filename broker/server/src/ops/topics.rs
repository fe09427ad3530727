//! Creating, growing and deleting topics.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, InvalidConfig, TopicDeletionDisabled, UnknownTopicId};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{Alter, Create, Delete, DescribeConfigs};
use tailrace_metadata::{Command, Image, Layout, NewTopic, Outcome, policy, views};
use tailrace_partition::{ApiError, refuse};
use tailrace_settings::{BACKPRESSURE_GROUP, Described, SCHEDULE_TARGET};
use tailrace_types::{BrokerId, TopicId};

use super::Ops;
use super::changes::{Answers, ChangeOptions, topic_named};
use super::configs::shown::{self, Echoes};
use super::configs::{check_backpressure, check_target, check_view, required};
use crate::services::auth::Principal;

pub struct CreateTopic<'a> {
    pub name: &'a str,
    pub layout: Result<Layout, ApiError>,
    pub configs: Vec<(&'a str, Option<&'a str>)>,
}

pub struct CreatedTopic {
    pub id: TopicId,
    pub partitions: i32,
    pub replicas: i16,
    /// All that are in force. `None` if the principal may not see them.
    pub configs: Option<Vec<Described>>,
}

pub struct GrowTopic<'a> {
    pub name: &'a str,
    pub total: i32,
    /// For the new partitions only. With `None` the controller places them.
    pub assignments: Option<Vec<Vec<BrokerId>>>,
}

/// The name and the id of a topic that is gone by the time of the answer, if the principal may know them.
type Identity = Option<(Arc<str>, TopicId)>;

impl Ops {
    /// The answers come one by one, since each has kilobytes of configs.
    pub async fn create_topics<'a>(
        &'a self,
        principal: &'a Principal,
        topics: &'a [CreateTopic<'a>],
        options: ChangeOptions,
    ) -> impl Iterator<Item = (usize, Result<CreatedTopic, ApiError>)> {
        let acls = self.authorizer(principal);
        let ids: Vec<_> =
            topics.iter().map(|_| TopicId::from_random(self.broker.env.host.system.random())).collect();
        let plan = |image: &Image, place: usize, topic: &CreateTopic| {
            acls.on_topic_or_cluster(Create, topic.name)?;
            let (layout, mut configs) = (topic.layout.clone()?, topic.own_configs()?);
            configs
                .iter()
                .filter(|(name, _)| name.trim() == views::SOURCE)
                .try_for_each(|(_, source)| check_view(acls, source))?;
            configs.get(BACKPRESSURE_GROUP).map_or(Ok(()), |group| check_backpressure(acls, group))?;
            configs.get(SCHEDULE_TARGET).map_or(Ok(()), |target| check_target(acls, target))?;
            if let Some(echoes) =
                configs.get(views::SOURCE).map(|source| Echoes::of_view(self, image, source))
            {
                configs.retain(|name, value| !echoes.has(name, Some(value)));
            }
            Ok(Command::CreateTopic(NewTopic { id: ids[place], name: topic.name.into(), layout, configs }))
        };
        let answers = self.decide(topics, |topic| topic.name, plan, options).await;
        let created = move |place: usize, outcome| {
            let (partitions, replicas) = match outcome {
                Outcome::Topic { partitions, replicas } => (partitions, replicas),
                _ => (-1, -1),
            };
            let own = topics[place]
                .own_configs()
                .ok()
                .filter(|_| acls.may(DescribeConfigs, Kind::Topic, topics[place].name));
            let configs =
                own.map(|own| shown::of_topic(&self.broker.metadata().settings, &own, replicas as usize));
            CreatedTopic { id: ids[place], partitions, replicas, configs }
        };
        answers.into_iter().map(move |(place, answer)| (place, answer.map(|outcome| created(place, outcome))))
    }

    pub async fn grow_topics(
        &self,
        principal: &Principal,
        topics: &[GrowTopic<'_>],
        options: ChangeOptions,
    ) -> Answers<Outcome> {
        let plan = |image: &Image, _, GrowTopic { name, total, assignments }: &GrowTopic| {
            self.authorizer(principal).on_topic(Alter, name)?;
            Ok(Command::AddPartitions {
                topic: topic_named(image, name)?.id,
                total: *total,
                assignments: assignments.clone(),
            })
        };
        self.decide(topics, |topic| topic.name, plan, options).await
    }

    /// Each topic is named in exactly one of the two ways.
    pub async fn delete_topics(
        &self,
        principal: &Principal,
        topics: &[(Option<&str>, Option<TopicId>)],
        options: ChangeOptions,
    ) -> Vec<(usize, Identity, Result<Outcome, ApiError>)> {
        let (acls, mut found) = (self.authorizer(principal), BTreeMap::new());
        let plan = |image: &Image, place: usize, &(name, id): &(Option<&str>, Option<TopicId>)| {
            policy::check_deletion(self.broker.env.settings())
                .or_else(|why| refuse(TopicDeletionDisabled, why.message))?;
            let topic = match (name, id) {
                (Some(name), None) => {
                    // Only one who may know of a topic learns that it does not exist.
                    if !acls.sees_topic(name) {
                        acls.on_topic_or_cluster(Delete, name)?;
                    }
                    topic_named(image, name)?
                }
                (None, Some(id)) => image
                    .topic(id)
                    .map_or_else(|| refuse(UnknownTopicId, format!("no topic has the id {id}")), Ok)?,
                _ => return refuse(ResponseError::InvalidRequest, "give either a topic's name or its id"),
            };
            let checked = acls.on_topic_or_cluster(Delete, &topic.name);
            if checked.is_ok() || (name.is_none() && acls.sees_topic(&topic.name)) {
                found.insert(place, (topic.name.clone(), topic.id));
            }
            checked?;
            Ok(Command::DeleteTopic(topic.id))
        };
        let answers = self.decide(topics, |asked| *asked, plan, options).await;
        answers.into_iter().map(|(place, answer)| (place, found.remove(&place), answer)).collect()
    }
}

impl CreateTopic<'_> {
    fn own_configs(&self) -> Result<BTreeMap<String, String>, ApiError> {
        self.configs
            .iter()
            .map(|&(name, value)| Ok((name.into(), required(name, value, InvalidConfig)?)))
            .collect()
    }
}
