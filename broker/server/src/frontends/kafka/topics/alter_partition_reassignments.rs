//! AlterPartitionReassignments (key 45), which starts or cancels moves. Version 1 can forbid a
//! change in the number of replicas.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::broker_ids;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::{code_and_message, code_of};
use crate::frontends::kafka::{change_options, text};
use crate::ops::Reassignment;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(
    ctx: RequestContext,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let moves = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| Reassignment {
            topic: &topic.name,
            index: it.partition_index,
            replicas: it.replicas.as_deref().map(broker_ids),
        })
    });
    let (moves, may_resize) = (Vec::from_iter(moves), request.allow_replication_factor_change);
    let (checked, answers) = ctx
        .ops()
        .reassign(ctx.principal(), &moves, may_resize, change_options(false, request.timeout_ms))
        .await;
    let topics = answers.chunk_by(|(a, _), (b, _)| moves[*a].topic == moves[*b].topic).map(|topic| {
        let partitions = topic.iter().map(|(place, answer)| {
            let mut result =
                ReassignablePartitionResponse::default().with_partition_index(moves[*place].index);
            (result.error_code, result.error_message) = code_and_message(answer);
            result
        });
        ReassignableTopicResponse::default()
            .with_name(text(moves[topic[0].0].topic).into())
            .with_partitions(partitions.collect())
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize)
        .with_error_code(code_of(checked))
        .with_error_message(None)
        .with_responses(topics.collect())
}
