//! OffsetForLeaderEpoch (key 23), by which a consumer finds out that its position was cut (KIP-320).

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use tailrace_types::LeaderEpoch;

use crate::frontends::kafka::context::RequestContext;

pub const VERSIONS: RangeInclusive<i16> = 2..=4;

pub async fn handle(
    ctx: RequestContext,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let asked = topic.partitions.iter().map(|it| {
            (it.partition, LeaderEpoch(it.leader_epoch), LeaderEpoch::from_wire(it.current_leader_epoch))
        });
        let ends = ctx.ops().find_epoch_ends(ctx.principal(), &topic.topic, asked);
        let partitions = topic.partitions.iter().zip(ends).map(|(asked, end)| {
            let answer = EpochEndOffset::default().with_partition(asked.partition);
            match end {
                Ok(Some((epoch, end))) => answer.with_leader_epoch(epoch.0).with_end_offset(end.0),
                Ok(None) => answer,
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
