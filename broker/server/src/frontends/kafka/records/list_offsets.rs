//! ListOffsets (key 2). Version 2 adds the isolation level, 4 leader epochs, 7 the greatest timestamp,
//! and 8, 9 and 11 the offsets of tiered storage.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tailrace_log::TimeQuery;
use tailrace_partition::{FoundOffset, OffsetQuery};
use tailrace_types::{LeaderEpoch, Timestamp};

use super::READ_COMMITTED;
use crate::frontends::kafka::context::RequestContext;
use crate::ops::OffsetRequest;

pub const VERSIONS: RangeInclusive<i16> = 1..=11;

pub async fn handle(ctx: RequestContext, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let (mut topics, mut counts) = (Vec::new(), BTreeMap::<_, usize>::new());
    for topic in &request.topics {
        topic
            .partitions
            .iter()
            .for_each(|it| *counts.entry((&topic.name, it.partition_index)).or_default() += 1);
    }
    for topic in &request.topics {
        let firsts = topic
            .partitions
            .iter()
            .filter_map(|it| Some((it, counts.remove(&(&topic.name, it.partition_index))?)));
        let (indexes, asked): (Vec<_>, Vec<_>) = firsts
            .map(|(it, count)| (it.partition_index, (count == 1).then(|| translate(it, ctx.version))))
            .unzip();
        let found = ctx
            .ops()
            .list_offsets(ctx.principal(), &topic.name, asked, request.isolation_level == READ_COMMITTED)
            .await;
        let partitions = indexes.into_iter().zip(found).map(|(index, found)| {
            let mut answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
            match found {
                Ok(None) => {}
                Ok(Some(FoundOffset { offset, timestamp, epoch })) => {
                    (answer.offset, answer.timestamp) = (offset.0, Timestamp::to_wire(timestamp));
                    answer.leader_epoch = LeaderEpoch::to_wire(epoch.filter(|_| ctx.version >= 4));
                }
                Err(ResponseError::OffsetNotAvailable) if ctx.version < 5 => {
                    answer.error_code = ResponseError::LeaderNotAvailable.code()
                }
                Err(error) => answer.error_code = error.code(),
            }
            answer
        });
        topics.push(
            ListOffsetsTopicResponse::default()
                .with_name(topic.name.clone())
                .with_partitions(partitions.collect()),
        );
    }
    ListOffsetsResponse::default().with_topics(topics)
}

fn translate(asked: &ListOffsetsPartition, version: i16) -> OffsetRequest {
    let query = match (asked.timestamp, version) {
        (0.., _) => Ok(OffsetQuery::Time(TimeQuery::AtOrAfter(Timestamp(asked.timestamp)))),
        (-1, _) => Ok(OffsetQuery::Latest),
        (-2, _) => Ok(OffsetQuery::Earliest),
        (-3, 7..) => Ok(OffsetQuery::Time(TimeQuery::Greatest)),
        (-4, 8..) => Ok(OffsetQuery::EarliestLocal),
        (-5, 9..) => Ok(OffsetQuery::LatestTiered),
        (-6, 11..) => Ok(OffsetQuery::EarliestPendingUpload),
        _ => Err(ResponseError::UnsupportedVersion),
    };
    OffsetRequest {
        index: asked.partition_index,
        epoch: LeaderEpoch::from_wire(asked.current_leader_epoch),
        query,
    }
}
