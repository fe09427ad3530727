//! ElectLeaders (key 43). Version 1 adds the unclean election (KIP-460).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::InvalidRequest;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use tailrace_partition::refuse;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::{deadline, text};
use crate::ops::Election;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(ctx: RequestContext, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let election = match request.election_type {
        0 => Ok(Election::Preferred),
        1 => Ok(Election::Unclean),
        other => refuse(InvalidRequest, format!("there is no election of type {other}")),
    };
    let asked: Option<Vec<_>> = request
        .topic_partitions
        .map(|all| all.into_iter().map(|it| (it.topic.to_string(), it.partitions)).collect());
    let held =
        ctx.ops().elect_leaders(ctx.principal(), election, asked.clone(), deadline(request.timeout_ms)).await;
    let code = if ctx.version > 0 { code_and_message(&held).0 } else { 0 };
    let results = held.unwrap_or_else(|refused| {
        let refuse_all =
            |indexes: Vec<i32>| indexes.into_iter().map(|index| (index, Err(refused.clone()))).collect();
        asked.into_iter().flatten().map(|(topic, indexes)| (topic, refuse_all(indexes))).collect()
    });
    let topics = results.into_iter().map(|(topic, partitions)| {
        let partitions = partitions.into_iter().map(|(index, outcome)| {
            let mut result = PartitionResult::default().with_partition_id(index);
            (result.error_code, result.error_message) = code_and_message(&outcome);
            result
        });
        ReplicaElectionResult::default()
            .with_topic(text(&topic).into())
            .with_partition_result(partitions.collect())
    });
    ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(topics.collect())
}
