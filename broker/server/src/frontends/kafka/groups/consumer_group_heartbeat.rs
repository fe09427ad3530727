//! ConsumerGroupHeartbeat (key 68), the new consumer protocol (KIP-848). In version 1 the member
//! chooses its own id, and may subscribe by a regular expression.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use tailrace_coordinator::{ConsumerHeartbeat, ConsumerHeartbeatReply, Partitions};
use tailrace_partition::ApiError;
use tailrace_types::{PartitionId, TopicId};
use tailrace_wire::{lossy, topic_id, uuid};

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;
use crate::frontends::kafka::text;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(
    ctx: RequestContext,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let reply = heartbeat(&ctx, &request).await;
    let mut response = ConsumerGroupHeartbeatResponse::default();
    (response.error_code, response.error_message) = code_and_message(&reply);
    let Ok((ConsumerHeartbeatReply { member_id, epoch, assignment }, interval)) = reply else {
        return response;
    };
    let topic = |(id, indexes)| TopicPartitions::default().with_topic_id(uuid(id)).with_partitions(indexes);
    let assignment =
        assignment.map(|it| Assignment::default().with_topic_partitions(by_topic(&it).map(topic).collect()));
    response
        .with_member_id(Some(text(&member_id)))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(if epoch < 0 { 0 } else { interval.as_millis() as i32 })
        .with_assignment(assignment)
}

async fn heartbeat(
    ctx: &RequestContext,
    request: &ConsumerGroupHeartbeatRequest,
) -> Result<(ConsumerHeartbeatReply, Duration), ApiError> {
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let ids = topics.iter().flat_map(|it| {
            it.partitions.iter().map(|&index| PartitionId { topic: topic_id(it.topic_id), index })
        });
        ids.collect()
    });
    let heartbeat = ConsumerHeartbeat {
        group: &request.group_id,
        member_id: &request.member_id,
        epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref(),
        rack: request.rack_id.as_deref(),
        client_id: &lossy(&ctx.client_id),
        client_host: &ctx.client_host(),

        rebalance_timeout: request.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| name.as_str()).collect()),
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
        ..ConsumerHeartbeat::default()
    };
    ctx.ops().consumer_heartbeat(ctx.principal(), heartbeat, ctx.version >= 1).await
}

/// Each topic's id with its partitions.
pub fn by_topic(partitions: &Partitions) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut topics = std::collections::BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|id| topics.entry(id.topic).or_default().push(id.index));
    topics.into_iter()
}
