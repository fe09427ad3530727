//! CreatePartitions (key 37), which grows topics.

use std::ops::RangeInclusive;

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};

use super::broker_ids;
use crate::frontends::kafka::change_options;
use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::ops::GrowTopic;

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(ctx: RequestContext, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let topics = request.topics.iter().map(|topic| GrowTopic {
        name: &topic.name,
        total: topic.count,
        assignments: topic
            .assignments
            .as_ref()
            .map(|all| all.iter().map(|it| broker_ids(&it.broker_ids)).collect()),
    });
    let (topics, options) =
        (Vec::from_iter(topics), change_options(request.validate_only, request.timeout_ms));
    let results =
        ctx.ops().grow_topics(ctx.principal(), &topics, options).await.into_iter().map(|(place, answer)| {
            let mut result =
                CreatePartitionsTopicResult::default().with_name(request.topics[place].name.clone());
            (result.error_code, result.error_message) = code_and_message(&answer);
            result
        });
    CreatePartitionsResponse::default().with_results(results.collect())
}
