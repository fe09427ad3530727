//! DeleteTopics (key 20). Version 5 adds error messages, and 6 may name topics by id.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{InvalidRequest, TopicDeletionDisabled};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use tailrace_wire::{topic_id, uuid};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::{change_options, text};

pub const VERSIONS: RangeInclusive<i16> = 1..=6;

pub async fn handle(ctx: RequestContext, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.iter().map(|name| (Some(name.as_str()), None));
    let either = request.topics.iter().map(|it| {
        (it.name.as_ref().map(|name| name.as_str()), (!it.topic_id.is_nil()).then(|| topic_id(it.topic_id)))
    });
    let topics: Vec<_> = by_name.chain(either).collect();
    let answers =
        ctx.ops().delete_topics(ctx.principal(), &topics, change_options(false, request.timeout_ms)).await;
    let results = answers.into_iter().map(|(place, found, answer)| {
        let (name, id) = found.as_ref().map_or(topics[place], |(name, id)| (Some(name), Some(*id)));
        let mut result = DeletableTopicResult::default()
            .with_name(name.map(|name| text(name).into()))
            .with_topic_id(id.map(uuid).unwrap_or_default());
        (result.error_code, result.error_message) = code_and_message(&answer);
        if result.error_code == TopicDeletionDisabled.code() && ctx.version < 3 {
            result.error_code = InvalidRequest.code();
        }
        result
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
