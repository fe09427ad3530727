//! CreateTopics (key 19). Version 4 allows -1 for the cluster's defaults, 5 returns the configs in
//! force, and 7 the topic's id.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidReplicaAssignment, InvalidRequest, TopicAuthorizationFailed};
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use tailrace_metadata::Layout;
use tailrace_partition::{ApiError, refuse};

use super::broker_ids;
use crate::frontends::kafka::change_options;
use crate::frontends::kafka::configs::source_code;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::ops::{CreateTopic, CreatedTopic};

pub const VERSIONS: RangeInclusive<i16> = 2..=7;

pub async fn handle(ctx: RequestContext, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let topics = request.topics.iter().map(|topic| CreateTopic {
        name: &topic.name,
        layout: layout(topic),
        configs: topic.configs.iter().map(|config| (config.name.as_str(), config.value.as_deref())).collect(),
    });
    let (topics, options) =
        (Vec::from_iter(topics), change_options(request.validate_only, request.timeout_ms));
    let results = ctx.ops().create_topics(ctx.principal(), &topics, options).await.map(|(place, answer)| {
        let mut result = CreatableTopicResult::default().with_name(request.topics[place].name.clone());
        (result.error_code, result.error_message) = code_and_message(&answer);
        if let (Ok(CreatedTopic { id, partitions, replicas, configs }), 5..) = (answer, ctx.version) {
            result.topic_id = tailrace_wire::uuid(id);
            let Some(configs) = configs else {
                return result.with_topic_config_error_code(TopicAuthorizationFailed.code());
            };
            let in_force = configs.into_iter().map(|config| {
                CreatableTopicConfigs::default()
                    .with_name(config.definition.name.into())
                    .with_value(config.value.map(Into::into))
                    .with_config_source(source_code(config.source))
            });
            result.configs = Some(in_force.collect());
            (result.num_partitions, result.replication_factor) = (partitions, replicas);
        }
        result
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

fn layout(topic: &CreatableTopic) -> Result<Layout, ApiError> {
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
    let brokers = assignments.iter().map(|assignment| broker_ids(&assignment.broker_ids));
    Ok(Layout::Assigned(brokers.collect()))
}
