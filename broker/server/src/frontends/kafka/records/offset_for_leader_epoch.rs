//! OffsetForLeaderEpoch (key 23), by which a consumer finds out that its position was cut (KIP-320).

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use tailrace_metadata::acls::Operation::{ClusterAction, Describe};
use tailrace_metadata::acls::{CLUSTER, Kind};
use tailrace_types::LeaderEpoch;
use tailrace_wire::TopicRef;

use crate::api::Call;
use crate::api::checks::Checked;
use crate::replica::View;

pub const VERSIONS: RangeInclusive<i16> = 2..=4;

pub async fn handle(call: Call, request: OffsetForLeaderEpochRequest) -> OffsetForLeaderEpochResponse {
    let (view, sees_all) = (call.broker().view(), call.may(ClusterAction, Kind::Cluster, CLUSTER));
    let topics = request.topics.into_iter().map(|asked| {
        let topic = TopicRef::Name(asked.topic.as_str().into());
        let checked = if sees_all { Ok(()) } else { call.on_topic(Describe, &asked.topic) };
        let partitions = asked.partitions.iter().map(|partition| answer(&view, &topic, partition, checked));
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(asked.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn answer(
    view: &View,
    topic: &TopicRef,
    asked: &OffsetForLeaderPartition,
    checked: Checked,
) -> EpochEndOffset {
    let current = LeaderEpoch::from_wire(asked.current_leader_epoch);
    let led = checked.and_then(|()| view.led_behind(topic, asked.partition, current));
    let answer = EpochEndOffset::default().with_partition(asked.partition);
    match led.and_then(|led| led.replica.end_of_epoch(LeaderEpoch(asked.leader_epoch), current)) {
        Ok(Some((epoch, end))) => answer.with_leader_epoch(epoch.0).with_end_offset(end.0),
        Ok(None) => answer,
        Err(error) => answer.with_error_code(error.code()),
    }
}
