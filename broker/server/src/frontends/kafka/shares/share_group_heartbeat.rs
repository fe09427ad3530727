//! ShareGroupHeartbeat (key 76), by which members join and leave a share group (KIP-932).

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use tailrace_coordinator::{Profile, ShareHeartbeat, ShareHeartbeatReply};
use tailrace_partition::ApiError;
use tailrace_wire::uuid;

use crate::frontends::kafka::context::RequestContext;
use crate::frontends::kafka::errors::code_and_message;

pub const VERSIONS: RangeInclusive<i16> = 1..=1;

pub async fn handle(ctx: RequestContext, request: ShareGroupHeartbeatRequest) -> ShareGroupHeartbeatResponse {
    let reply = heartbeat(&ctx, &request).await;
    let mut response = ShareGroupHeartbeatResponse::default();
    (response.error_code, response.error_message) = code_and_message(&reply);
    let Ok((ShareHeartbeatReply { epoch, assignment }, interval)) = reply else { return response };
    let topic = |(id, count)| {
        TopicPartitions::default().with_topic_id(uuid(id)).with_partitions((0..count).collect())
    };
    response
        .with_member_id(Some(request.member_id))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(if epoch < 0 { 0 } else { interval.as_millis() as i32 })
        .with_assignment(
            assignment
                .map(|it| Assignment::default().with_topic_partitions(it.into_iter().map(topic).collect())),
        )
}

async fn heartbeat(
    ctx: &RequestContext,
    request: &ShareGroupHeartbeatRequest,
) -> Result<(ShareHeartbeatReply, Duration), ApiError> {
    let heartbeat = ShareHeartbeat {
        filters: Default::default(),
        group: &request.group_id,
        member_id: &request.member_id,
        epoch: request.member_epoch,
        rack: request.rack_id.as_deref(),
        profile: Profile {
            client_id: String::from_utf8_lossy(&ctx.client_id).into(),
            client_host: ctx.client_host(),
            ..Profile::default()
        },
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| name.as_str()).collect()),
    };
    ctx.ops().share_heartbeat(ctx.principal(), heartbeat).await
}
