//! AlterShareGroupOffsets (key 91): starts queues anew, in a share group without members.
//! What it passes over is counted as skipped.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as PartitionResult,
    AlterShareGroupOffsetsResponseTopic as TopicResult,
};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse};
use tailrace_coordinator::Keep;
use tailrace_metadata::acls::Operation::Read;
use tailrace_types::{Offset, PartitionId};
use tailrace_wire::uuid;

use super::{check_format, ids_of};
use crate::api::Call;
use crate::coordinator::{self, Context};
use crate::refused::{Refused, code_and_message};
use crate::survey::{Scope, gather, rewind};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: Call, request: AlterShareGroupOffsetsRequest) -> AlterShareGroupOffsetsResponse {
    let outcome = alter(&call, &request).await;
    let (code, message) = code_and_message(&outcome);
    let response =
        AlterShareGroupOffsetsResponse::default().with_error_code(code).with_error_message(message);
    response.with_responses(outcome.unwrap_or_default())
}

async fn alter(call: &Call, request: &AlterShareGroupOffsetsRequest) -> Result<Vec<TopicResult>, Refused> {
    let (broker, group) = (call.broker(), &request.group_id);
    let refused = |error| coordinator::refused(broker, group, &error);
    call.on_group(Read, group)?;
    check_format(broker)?;
    let checks: Vec<_> = request.topics.iter().map(|it| call.on_topic(Read, &it.topic_name)).collect();
    let image = broker.node.image();
    let context = Context::new(broker, &image);
    let ids = ids_of(request.topics.iter().map(|it| it.topic_name.as_str()), &checks, &context);
    let starts = request.topics.iter().zip(&ids).flat_map(|(it, &topic)| {
        it.partitions
            .iter()
            .map(move |it| (PartitionId { topic, index: it.partition_index }, Offset(it.start_offset)))
    });
    let starts: Vec<_> = starts.collect();
    let scope =
        Scope { topics: Some(ids.iter().copied().collect()), ..Scope::groups(Some(vec![group.to_string()])) };
    let moves =
        rewind::moves(broker, &gather(broker, scope).await, group, starts.into_iter(), Keep::Nothing).await;
    let deadline = coordinator::deadline(broker);
    let shard = broker.coordinator.groups.loaded(broker, group, deadline).await?;
    let step = shard.append(broker, |groups, context, effects| {
        groups.reset_queues(group, &moves, context, context.now, effects)
    });
    let outcomes = step.committed(deadline).await?.map_err(refused)?;
    let mut outcomes = outcomes.into_iter();
    let topics = request.topics.iter().zip(ids).zip(checks).map(|((topic, id), checked)| {
        let partitions = topic.partitions.iter().zip(outcomes.by_ref()).map(|(it, outcome)| {
            let (code, message) =
                code_and_message(&checked.map_err(Refused::from).and(outcome.map_err(refused)));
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
