//! ConsumerGroupHeartbeat (key 68), the new consumer protocol (KIP-848). In version 1 the member
//! chooses its own id, and may subscribe by a regular expression.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use tailrace_coordinator::{Beat, Beaten, Partitions};
use tailrace_metadata::Scope;
use tailrace_metadata::acls::Operation::{Describe, Read};
use tailrace_types::{PartitionId, TopicId};
use tailrace_wire::{lossy, topic_id, uuid};

use crate::api::{Call, text};
use crate::coordinator;
use crate::refused::{Refused, code_and_message, refuse};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(call: Call, request: ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
    let view = call.broker().view();
    let config = view.settings.group(view.image.configs(&Scope::Group(request.group_id.to_string())));
    let beaten = beat(&call, &request, config.session_timeout).await;
    let mut response = ConsumerGroupHeartbeatResponse::default();
    (response.error_code, response.error_message) = code_and_message(&beaten);
    let Ok(Beaten { member_id, epoch, assignment }) = beaten else { return response };
    let topic = |(id, indexes)| TopicPartitions::default().with_topic_id(uuid(id)).with_partitions(indexes);
    let assignment =
        assignment.map(|it| Assignment::default().with_topic_partitions(by_topic(&it).map(topic).collect()));
    response
        .with_member_id(Some(text(&member_id)))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(if epoch < 0 { 0 } else { config.heartbeat_interval.as_millis() as i32 })
        .with_assignment(assignment)
}

async fn beat(
    call: &Call,
    request: &ConsumerGroupHeartbeatRequest,
    session_timeout: Duration,
) -> Result<Beaten, Refused> {
    call.on_group(Read, &request.group_id)?;
    request.subscribed_topic_names.iter().flatten().try_for_each(|name| call.on_topic(Describe, name))?;
    if call.version >= 1 && request.member_id.is_empty() {
        return refuse(ResponseError::InvalidRequest, "the member id is empty");
    }
    let (broker, deadline) = (call.broker(), coordinator::deadline(call.broker()));
    if request.member_epoch == 0 {
        broker.require_format(2, "group.protocol=consumer")?;
    }
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let ids = topics.iter().flat_map(|it| {
            it.partitions.iter().map(|&index| PartitionId { topic: topic_id(it.topic_id), index })
        });
        ids.collect()
    });
    let beat = Beat {
        group: &request.group_id,
        member_id: &request.member_id,
        epoch: request.member_epoch,
        instance_id: request.instance_id.as_deref(),
        rack: request.rack_id.as_deref(),
        client_id: &lossy(&call.client_id),
        client_host: &call.client_host(),
        user: call.access().is_checked().then(|| call.access().user()),
        rebalance_timeout: request.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        session_timeout,
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| name.as_str()).collect()),
        pattern: request.subscribed_topic_regex.as_deref(),
        assignor: request.server_assignor.as_deref(),
        owned,
        nonce: if request.member_id.is_empty() { broker.node.host.system.random() } else { 0 },
    };
    let refused = |error| coordinator::refused(broker, beat.group, &error);
    beat.check_fields().map_err(refused)?;
    let shard = broker.coordinator.groups.loaded(broker, beat.group, deadline).await?;
    let step = shard.change(broker, |groups, context, effects| {
        groups.consumer_heartbeat(&beat, context, context.now, effects)
    });
    if step.is_refused() {
        _ = shard
            .read(broker, |groups, context| groups.excuse_consumer(beat.group, beat.member_id, context.now));
    }
    step.committed(deadline).await?.map_err(refused)
}

/// Each topic's id with its partitions.
pub fn by_topic(partitions: &Partitions) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut topics = std::collections::BTreeMap::<_, Vec<_>>::new();
    partitions.iter().for_each(|id| topics.entry(id.topic).or_default().push(id.index));
    topics.into_iter()
}
