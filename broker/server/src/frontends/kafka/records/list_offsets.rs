//! ListOffsets (key 2). Version 2 adds the isolation level, 4 leader epochs, 7 the greatest timestamp,
//! and 8, 9 and 11 the offsets of tiered storage, which here holds nothing.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use tailrace_log::TimeQuery;
use tailrace_metadata::acls::Operation::Describe;
use tailrace_types::{LeaderEpoch, Timestamp};
use tailrace_wire::TopicRef;

use super::fetch::READ_COMMITTED;
use crate::api::Call;
use crate::replica::{Found, Lookup};

pub const VERSIONS: RangeInclusive<i16> = 1..=11;

pub async fn handle(call: Call, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let (mut topics, mut counts) = (Vec::new(), BTreeMap::<_, usize>::new());
    for asked in &request.topics {
        asked
            .partitions
            .iter()
            .for_each(|it| *counts.entry((&asked.name, it.partition_index)).or_default() += 1);
    }
    for asked in &request.topics {
        let topic = TopicRef::Name(asked.name.as_str().into());
        let (mut partitions, checked) = (Vec::new(), call.on_topic(Describe, &asked.name));
        for partition in &asked.partitions {
            let mut answer =
                ListOffsetsPartitionResponse::default().with_partition_index(partition.partition_index);
            let found = match counts.remove(&(&asked.name, partition.partition_index)) {
                None => continue,
                _ if let Err(error) = checked => Err(error),
                Some(1) => look_up(&call, &topic, partition, request.isolation_level == READ_COMMITTED).await,
                Some(_) => Err(ResponseError::InvalidRequest),
            };
            match found {
                Ok(None) => {}
                Ok(Some(Found { offset, timestamp, epoch })) => {
                    (answer.offset, answer.timestamp) = (offset.0, Timestamp::to_wire(timestamp));
                    answer.leader_epoch = LeaderEpoch::to_wire(epoch.filter(|_| call.version >= 4));
                }
                Err(ResponseError::OffsetNotAvailable) if call.version < 5 => {
                    answer.error_code = ResponseError::LeaderNotAvailable.code();
                }
                Err(error) => answer.error_code = error.code(),
            }
            partitions.push(answer);
        }
        topics.push(
            ListOffsetsTopicResponse::default().with_name(asked.name.clone()).with_partitions(partitions),
        );
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn look_up(
    call: &Call,
    topic: &TopicRef,
    asked: &ListOffsetsPartition,
    read_committed: bool,
) -> Result<Option<Found>, ResponseError> {
    let (view, epoch) = (call.broker().view(), LeaderEpoch::from_wire(asked.current_leader_epoch));
    let replica = view.led_behind(topic, asked.partition_index, epoch)?.replica;
    let lookup = match (asked.timestamp, call.version) {
        (0.., _) => Lookup::Time(TimeQuery::AtOrAfter(Timestamp(asked.timestamp))),
        (-1, _) => Lookup::Latest,
        (-2, _) | (-4, 8..) => Lookup::Earliest,
        (-3, 7..) => Lookup::Time(TimeQuery::Greatest),
        (-5, 9..) | (-6, 11..) => return Ok(None),
        _ => return Err(ResponseError::UnsupportedVersion),
    };
    replica.look_up(lookup, epoch, read_committed).await
}
