//! ListOffsets, for one partition.

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use crate::fetch::Isolation;
use crate::{Error, Result, check, topic_name};

pub const VERSIONS: RangeInclusive<i16> = 2..=7;
/// The timestamps that stand for the ends of a log.
pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

/// For the first offset whose timestamp is at least the one given.
pub fn request(topic: &str, partition: i32, timestamp_ms: i64, isolation: Isolation) -> ListOffsetsRequest {
    let asked = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(timestamp_ms);
    let topic = ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(vec![asked]);
    ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(isolation as i8)
        .with_topics(vec![topic])
}

/// -1 if no record is that late.
pub fn offset(mut reply: ListOffsetsResponse) -> Result<i64> {
    let found =
        reply.topics.pop().and_then(|mut topic| topic.partitions.pop()).ok_or(Error::Incomplete("it"))?;
    check(found.error_code).map(|()| found.offset)
}
