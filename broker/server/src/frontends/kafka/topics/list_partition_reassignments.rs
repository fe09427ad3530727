//! ListPartitionReassignments (key 46): the moves that are under way.

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};
use tailrace_types::BrokerId;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    ctx: RequestContext,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let asked = request.topics.as_ref().map(|topics| {
        topics
            .iter()
            .flat_map(|it| it.partition_indexes.iter().map(|index| (it.name.as_str(), *index)))
            .collect()
    });
    let moving = match ctx.ops().list_reassignments(ctx.principal(), asked) {
        Ok(moving) => moving,
        Err(error) => return ListPartitionReassignmentsResponse::default().with_error_code(error.code()),
    };
    let topics = moving.into_iter().map(|(name, partitions)| {
        let moves = partitions.into_iter().map(|(index, state)| {
            let all_but = |others: &[BrokerId]| {
                state.replicas.iter().filter(|id| !others.contains(id)).map(|id| id.0.into()).collect()
            };
            OngoingPartitionReassignment::default()
                .with_partition_index(index)
                .with_replicas(all_but(&[]))
                .with_adding_replicas(all_but(state.original()))
                .with_removing_replicas(all_but(state.target()))
        });
        OngoingTopicReassignment::default().with_name(text(&name).into()).with_partitions(moves.collect())
    });
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
}
