//! OffsetDelete (key 47), for topics that no member of the group subscribes to (KIP-496).

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_of;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(ctx: RequestContext, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let named = request
        .topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| (topic.name.as_str(), it.partition_index)));
    let named: Vec<_> = named.collect();
    let mut outcomes = match ctx.ops().delete_offsets(ctx.principal(), &request.group_id, &named).await {
        Ok(outcomes) => outcomes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(it, outcome)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code_of(outcome))
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
