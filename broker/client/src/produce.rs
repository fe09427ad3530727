//! Produce, for one batch.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use crate::{Error, Result, check_explained, topic_name};

/// Later ones give a topic's id in place of its name.
pub const VERSIONS: RangeInclusive<i16> = 8..=12;

#[derive(Clone, Copy, Debug)]
pub enum Acks {
    None = 0,
    Leader = 1,
    All = -1,
}

pub fn request(topic: &str, partition: i32, acks: Acks, timeout_ms: i32, batch: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch));
    let topic = TopicProduceData::default().with_name(topic_name(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(acks as i16).with_timeout_ms(timeout_ms).with_topic_data(vec![topic])
}

/// Where the batch was written.
pub fn base_offset(reply: ProduceResponse) -> Result<i64> {
    let mut partitions = reply.responses.into_iter().flat_map(|topic| topic.partition_responses);
    let written = partitions.next().ok_or(Error::Incomplete("it"))?;
    check_explained(written.error_code, written.error_message).map(|()| written.base_offset)
}
