//! AlterPartitionReassignments (key 45), which starts or cancels moves. Version 1 can forbid a
//! change in the number of replicas.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::ReassignablePartition;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};
use tailrace_metadata::acls::Operation::Alter;
use tailrace_metadata::{Command, Image};
use tailrace_types::BrokerId;

use crate::api::{Call, admin, partition_named};
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(
    call: Call,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let items: Vec<_> =
        request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (&topic.name, it))).collect();
    let checked = call.on_cluster(Alter).map_err(Refused::from);
    let answers = admin::decide(
        &call,
        &items,
        |(topic, asked)| (*topic, asked.partition_index),
        |image, (topic, asked)| {
            checked.clone().and_then(|()| plan(image, topic, asked, request.allow_replication_factor_change))
        },
        false,
        admin::deadline(request.timeout_ms),
    );
    let answers = answers.await;
    let topics = answers.chunk_by(|(a, _), (b, _)| a.0 == b.0).map(|topic| {
        let partitions = topic.iter().map(|((_, asked), answer)| {
            let mut result =
                ReassignablePartitionResponse::default().with_partition_index(asked.partition_index);
            (result.error_code, result.error_message) = code_and_message(answer);
            result
        });
        ReassignableTopicResponse::default()
            .with_name(topic[0].0.0.clone())
            .with_partitions(partitions.collect())
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_code(code_and_message(&checked).0)
        .with_error_message(None)
        .with_responses(topics.collect())
}

fn plan(
    image: &Image,
    topic: &str,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<Command, Refused> {
    let partition = partition_named(image, topic, asked.partition_index)?;
    let replicas: Option<Vec<_>> =
        asked.replicas.as_ref().map(|ids| ids.iter().map(|id| BrokerId(id.0)).collect());
    let present = image.partition(partition).map_or(0, |state| state.target().len());
    if !may_resize && replicas.as_ref().is_some_and(|replicas| replicas.len() != present) {
        return refuse(
            ResponseError::InvalidReplicationFactor,
            format!("the partition has {present} replicas, and the request forbids changing that"),
        );
    }
    Ok(Command::Reassign { partition, replicas })
}
