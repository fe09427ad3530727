//! AlterShareGroupOffsets (key 91): starts queues anew, in a share group without members.
//! What it passes over is counted as skipped.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as PartitionResult,
    AlterShareGroupOffsetsResponseTopic as TopicResult,
};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse};
use tailrace_partition::ApiError;
use tailrace_types::Offset;
use tailrace_wire::uuid;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    ctx: RequestContext,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let outcome = alter(&ctx, &request).await;
    let (code, message) = code_and_message(&outcome);
    let response =
        AlterShareGroupOffsetsResponse::default().with_error_code(code).with_error_message(message);
    response.with_responses(outcome.unwrap_or_default())
}

async fn alter(
    ctx: &RequestContext,
    request: &AlterShareGroupOffsetsRequest,
) -> Result<Vec<TopicResult>, ApiError> {
    let asked = request.topics.iter().map(|topic| {
        (
            topic.topic_name.as_str(),
            topic.partitions.iter().map(|it| (it.partition_index, Offset(it.start_offset))).collect(),
        )
    });
    let asked: Vec<_> = asked.collect();
    let outcomes = ctx.ops().reset_queues(ctx.principal(), &request.group_id, &asked).await?;
    let topics = request.topics.iter().zip(outcomes).map(|(topic, (id, outcomes))| {
        let partitions = topic.partitions.iter().zip(outcomes).map(|(it, outcome)| {
            let (code, message) = code_and_message(&outcome);
            PartitionResult::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        TopicResult::default()
            .with_topic_name(topic.topic_name.clone())
            .with_topic_id(uuid(id))
            .with_partitions(partitions.collect())
    });
    Ok(topics.collect())
}
