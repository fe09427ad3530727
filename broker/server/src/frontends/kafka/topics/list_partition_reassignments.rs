//! ListPartitionReassignments (key 46): the moves that are under way.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};
use tailrace_metadata::acls::Operation::Describe;
use tailrace_types::BrokerId;

use crate::api::{Call, text};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    call: Call,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let Err(error) = call.on_cluster(Describe) {
        return ListPartitionReassignmentsResponse::default().with_error_code(error.code());
    }
    let asked: Option<BTreeSet<_>> = (request.topics.as_ref()).map(|topics| {
        topics
            .iter()
            .flat_map(|it| it.partition_indexes.iter().map(|index| (it.name.as_str(), *index)))
            .collect()
    });
    let image = call.broker().node.image();
    let topics = image.topics().map(|topic| {
        let is_asked = |index| asked.as_ref().is_none_or(|asked| asked.contains(&(&*topic.name, index)));
        let moves = topic
            .partitions()
            .filter(|(id, state)| state.moving.is_some() && is_asked(id.index))
            .map(|(id, state)| {
                let all_but = |others: &[BrokerId]| {
                    state.replicas.iter().filter(|id| !others.contains(id)).map(|id| id.0.into()).collect()
                };
                OngoingPartitionReassignment::default()
                    .with_partition_index(id.index)
                    .with_replicas(all_but(&[]))
                    .with_adding_replicas(all_but(state.original()))
                    .with_removing_replicas(all_but(state.target()))
            });
        OngoingTopicReassignment::default()
            .with_name(text(&topic.name).into())
            .with_partitions(moves.collect())
    });
    let topics = topics.filter(|topic| !topic.partitions.is_empty());
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
}
