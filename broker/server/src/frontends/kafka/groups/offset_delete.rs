//! OffsetDelete (key 47), for topics that no member of the group subscribes to (KIP-496).

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use tailrace_metadata::acls::Operation::Delete;

use super::commits::{Codes, Denied};
use crate::api::Call;
use crate::coordinator::{self, refusal};
use crate::refused::code_of;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let denied = Denied::among(&call, request.topics.iter().map(|topic| topic.name.as_str()));
    let mut codes = match delete(&call, &request, &denied).await {
        Ok(codes) => Codes::new(Ok(codes), denied),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(codes.next(call.broker(), &topic.name, partition.partition_index))
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}

/// Returns an error code for each partition.
async fn delete(
    call: &Call,
    request: &OffsetDeleteRequest,
    denied: &Denied,
) -> Result<Vec<i16>, ResponseError> {
    let (broker, deadline, group) = (call.broker(), coordinator::deadline(call.broker()), &request.group_id);
    call.on_group(Delete, group)?;
    let named = request
        .topics
        .iter()
        .filter(|topic| !denied.has(&topic.name))
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.as_str(), it.partition_index)));
    let partitions: Vec<_> = named.collect();
    let shard = broker.coordinator.groups.loaded(broker, group, deadline).await?;
    let step = shard.append(broker, |groups, context, effects| {
        groups.delete_offsets(group, &partitions, context, effects)
    });
    let refuse = |error| refusal(broker, group, &error);
    let outcomes = step.committed(deadline).await?.map_err(refuse)?;
    Ok(outcomes.into_iter().map(|outcome| code_of(outcome.map_err(refuse))).collect())
}
