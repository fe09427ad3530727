//! ShareGroupHeartbeat (key 76), by which members join and leave a share group (KIP-932).

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use tailrace_coordinator::{Profile, ShareBeat, ShareBeaten};
use tailrace_metadata::acls::Operation::{Describe, Read};
use tailrace_wire::uuid;

use super::check_format;
use crate::api::Call;
use crate::refused::{Refused, code_and_message};
use crate::{coordinator, queues};

pub const VERSIONS: RangeInclusive<i16> = 1..=1;

pub async fn handle(call: Call, request: ShareGroupHeartbeatRequest) -> ShareGroupHeartbeatResponse {
    let (_, config) = queues::config_of(&call.broker().view(), &request.group_id);
    let beaten = beat(&call, &request, config.session_timeout).await;
    let mut response = ShareGroupHeartbeatResponse::default();
    (response.error_code, response.error_message) = code_and_message(&beaten);
    let Ok(ShareBeaten { epoch, assignment }) = beaten else { return response };
    let topic = |(id, count)| {
        TopicPartitions::default().with_topic_id(uuid(id)).with_partitions((0..count).collect())
    };
    response
        .with_member_id(Some(request.member_id))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(if epoch < 0 { 0 } else { config.heartbeat_interval.as_millis() as i32 })
        .with_assignment(
            assignment
                .map(|it| Assignment::default().with_topic_partitions(it.into_iter().map(topic).collect())),
        )
}

async fn beat(
    call: &Call,
    request: &ShareGroupHeartbeatRequest,
    session_timeout: Duration,
) -> Result<ShareBeaten, Refused> {
    call.on_group(Read, &request.group_id)?;
    request.subscribed_topic_names.iter().flatten().try_for_each(|name| call.on_topic(Describe, name))?;
    let (broker, deadline) = (call.broker(), coordinator::deadline(call.broker()));
    let beat = ShareBeat {
        group: &request.group_id,
        member_id: &request.member_id,
        epoch: request.member_epoch,
        rack: request.rack_id.as_deref(),
        profile: Profile {
            client_id: String::from_utf8_lossy(&call.client_id).into(),
            client_host: call.client_host(),
            session_timeout,
            ..Profile::default()
        },
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| name.as_str()).collect()),
    };
    let refused = |error| coordinator::refused(broker, beat.group, &error);
    beat.check().map_err(refused)?;
    check_format(broker)?;
    let shard = broker.coordinator.groups.loaded(broker, beat.group, deadline).await?;
    let step = shard.change(broker, |groups, context, effects| {
        groups.share_heartbeat(&beat, context, context.now, effects)
    });
    if step.is_refused() {
        _ = shard.read(broker, |groups, context| groups.hear_share_member(&beat, context.now));
    }
    step.committed(deadline).await?.map_err(refused)
}
