//! CreateTopics (key 19). Version 4 allows -1 for the cluster's defaults, 5 returns the configs in
//! force, and 7 the topic's id.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{
    InvalidConfig, InvalidReplicaAssignment, InvalidRequest, TopicAuthorizationFailed,
};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use tailrace_metadata::acls::Kind;
use tailrace_metadata::acls::Operation::{Create, DescribeConfigs};
use tailrace_metadata::{Command, Layout, NewTopic, Outcome, views};
use tailrace_settings::BACKPRESSURE_GROUP;
use tailrace_types::{BrokerId, TopicId};

use crate::api::cluster::describe_quorum;
use crate::api::configs::shown::{self, Echoes};
use crate::api::{Call, admin, configs};
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 2..=7;

pub async fn handle(call: Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let node = &call.broker().node;
    let new_id = || TopicId::from_random(node.host.system.random());
    let topics: Vec<_> = request.topics.iter().map(|topic| (topic, new_id())).collect();
    let answers = admin::decide(
        &call,
        &topics,
        |(topic, _)| &topic.name,
        |image, (topic, id)| {
            call.on_topic_or_cluster(Create, &topic.name)?;
            if *topic.name == *describe_quorum::TOPIC {
                return refuse(InvalidRequest, "the name is reserved for the metadata quorum");
            }
            let (name, layout, mut configs) = (topic.name.to_string(), layout(topic)?, own_configs(topic)?);
            let mut source = configs.iter().filter(|(name, _)| name.trim() == views::SOURCE);
            source.try_for_each(|(_, source)| configs::check_view(&call, source))?;
            configs
                .get(BACKPRESSURE_GROUP)
                .map_or(Ok(()), |group| configs::check_backpressure(&call, group))?;
            if let Some(echoes) =
                configs.get(views::SOURCE).map(|source| Echoes::of_view(&call, image, source))
            {
                configs.retain(|name, value| !echoes.has(name, Some(value)));
            }
            Ok(Command::CreateTopic(NewTopic { id: *id, name, layout, configs }))
        },
        request.validate_only,
        admin::deadline(request.timeout_ms),
    );
    let results = answers.await.into_iter().map(|((topic, id), answer)| {
        let mut result = CreatableTopicResult::default().with_name(topic.name.clone());
        (result.error_code, result.error_message) = code_and_message(&answer);
        if let (Ok(Outcome::Topic { partitions, replicas }), Ok(own), 5..) =
            (answer, own_configs(topic), call.version)
        {
            result.topic_id = tailrace_wire::uuid(*id);
            if !call.may(DescribeConfigs, Kind::Topic, &topic.name) {
                return result.with_topic_config_error_code(TopicAuthorizationFailed.code());
            }
            let in_force = shown::of_topic(&call.broker().view().settings, &own, replicas as usize)
                .into_iter()
                .map(|config| {
                    CreatableTopicConfigs::default()
                        .with_name(config.definition.name.into())
                        .with_value(config.value.map(Into::into))
                        .with_config_source(configs::source_code(config.source))
                });
            result.configs = Some(in_force.collect());
            (result.num_partitions, result.replication_factor) = (partitions, replicas);
        }
        result
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn own_configs(topic: &CreatableTopic) -> Result<BTreeMap<String, String>, Refused> {
    let pairs = topic.configs.iter().map(|config| {
        Ok((config.name.to_string(), configs::required(&config.name, config.value.as_ref(), InvalidConfig)?))
    });
    pairs.collect()
}

fn layout(topic: &CreatableTopic) -> Result<Layout, Refused> {
    let partitions = Some(topic.num_partitions).filter(|count| *count != -1);
    let replicas = Some(topic.replication_factor).filter(|count| *count != -1);
    if topic.assignments.is_empty() {
        return Ok(Layout::Spread { partitions, replicas });
    }
    if partitions.is_some() || replicas.is_some() {
        return refuse(
            InvalidRequest,
            "with a manual assignment, the partition count and replication factor must be -1",
        );
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    if !assignments.iter().zip(0..).all(|(assignment, index)| assignment.partition_index == index) {
        return refuse(
            InvalidReplicaAssignment,
            "a manual assignment must name partitions 0, 1, 2 and so on, each once",
        );
    }
    let brokers =
        assignments.iter().map(|assignment| assignment.broker_ids.iter().map(|id| BrokerId(id.0)).collect());
    Ok(Layout::Assigned(brokers.collect()))
}
