//! DeleteShareGroupOffsets (key 92): deletes topics' queues, in a share group without members.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::UnknownTopicOrPartition;
use kafka_protocol::messages::delete_share_group_offsets_response as results;
use kafka_protocol::messages::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse};
use tailrace_metadata::acls::Operation::{Delete, Read};
use tailrace_wire::uuid;

use super::ids_of;
use crate::api::Call;
use crate::coordinator;
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

type TopicResult = results::DeleteShareGroupOffsetsResponseTopic;

pub async fn handle(call: Call, request: DeleteShareGroupOffsetsRequest) -> DeleteShareGroupOffsetsResponse {
    let outcome = delete(&call, &request).await;
    let (code, message) = code_and_message(&outcome);
    let response =
        DeleteShareGroupOffsetsResponse::default().with_error_code(code).with_error_message(message);
    response.with_responses(outcome.unwrap_or_default())
}

async fn delete(call: &Call, request: &DeleteShareGroupOffsetsRequest) -> Result<Vec<TopicResult>, Refused> {
    let (broker, group, deadline) = (call.broker(), &request.group_id, coordinator::deadline(call.broker()));
    call.on_group(Delete, group)?;
    let checks: Vec<_> = request.topics.iter().map(|it| call.on_topic(Read, &it.topic_name)).collect();
    let shard = broker.coordinator.groups.loaded(broker, group, deadline).await?;
    let step = shard.append(broker, |groups, context, effects| {
        let ids = ids_of(request.topics.iter().map(|it| it.topic_name.as_str()), &checks, context);
        groups.delete_queues(group, &ids, effects).map(|had| ids.into_iter().zip(had))
    });
    let outcomes =
        step.committed(deadline).await?.map_err(|error| coordinator::refused(broker, group, &error))?;
    let results =
        request.topics.iter().zip(outcomes).zip(checks).map(|((topic, (id, had_queues)), checked)| {
            let outcome = if had_queues {
                Ok(())
            } else {
                refuse(UnknownTopicOrPartition, "the group has no offsets in such a topic")
            };
            let (code, message) = code_and_message(&checked.map_err(Refused::from).and(outcome));
            let result =
                TopicResult::default().with_topic_name(topic.topic_name.clone()).with_topic_id(uuid(id));
            result.with_error_code(code).with_error_message(message)
        });
    Ok(results.collect())
}
