//! DeleteShareGroupOffsets (key 92): deletes topics' queues, in a share group without members.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse,
    delete_share_group_offsets_response as results,
};
use tailrace_partition::ApiError;
use tailrace_wire::uuid;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

type TopicResult = results::DeleteShareGroupOffsetsResponseTopic;

pub async fn handle(
    ctx: RequestContext,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let outcome = delete(&ctx, &request).await;
    let (code, message) = code_and_message(&outcome);
    let response =
        DeleteShareGroupOffsetsResponse::default().with_error_code(code).with_error_message(message);
    response.with_responses(outcome.unwrap_or_default())
}

async fn delete(
    ctx: &RequestContext,
    request: &DeleteShareGroupOffsetsRequest,
) -> Result<Vec<TopicResult>, ApiError> {
    let names: Vec<_> = request.topics.iter().map(|it| it.topic_name.as_str()).collect();
    let outcomes = ctx.ops().delete_queues(ctx.principal(), &request.group_id, &names).await?;
    let results = request.topics.iter().zip(outcomes).map(|(topic, (id, outcome))| {
        let (code, message) = code_and_message(&outcome);
        let result = TopicResult::default().with_topic_name(topic.topic_name.clone()).with_topic_id(uuid(id));
        result.with_error_code(code).with_error_message(message)
    });
    Ok(results.collect())
}
