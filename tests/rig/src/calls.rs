//! Single calls to one broker, without retries. An error code comes back as an error.

use anyhow::{Context, Result};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    FetchRequest, InitProducerIdRequest, MetadataResponse, OffsetForLeaderEpochRequest, ProduceRequest,
};
use tailrace_client::fetch::{self, FetchLimits, Isolation};
use tailrace_client::{list_offsets, produce};

use crate::batch::{self, Stored};
use crate::connection::{block_on, downcastable};
use crate::{Acks, Batch, Connection, Producer, check, topic_name};

pub fn produce_request(topic: &str, partition: i32, acks: Acks, batch: &Batch) -> ProduceRequest {
    produce::request(topic, partition, acks, 25_000, batch.0.clone().into())
}

/// A fetch from pairs of partition and offset, with the size limits that consumers default to.
pub fn fetch_request(
    topic: &str,
    from: impl IntoIterator<Item = (i32, i64)>,
    max_wait_ms: i32,
) -> FetchRequest {
    let limits = FetchLimits { max_wait_ms, max_bytes: 50 << 20, partition_max_bytes: 1 << 20 };
    fetch::request(topic, from, Isolation::ReadUncommitted, limits)
}

impl Connection {
    /// The last version of Produce and Fetch that names topics instead of giving their ids.
    pub const BY_NAME: i16 = 12;

    /// The brokers and the named topics. It creates none.
    pub fn metadata(&mut self, topics: &[&str]) -> Result<MetadataResponse> {
        block_on(self.inner.metadata(topics, false))
    }

    pub fn new_producer(&mut self) -> Result<Producer> {
        let reply = self.call(4, &InitProducerIdRequest::default().with_transactional_id(None))?;
        check(reply.error_code)?;
        Ok(Producer { id: reply.producer_id.0, epoch: reply.producer_epoch })
    }

    /// Returns the batch's offset.
    pub fn produce(&mut self, topic: &str, partition: i32, acks: Acks, batch: &Batch) -> Result<i64> {
        self.send(Self::BY_NAME, &produce_request(topic, partition, acks, batch))?;
        self.receive_produced()
    }

    pub fn receive_produced(&mut self) -> Result<i64> {
        produce::base_offset(self.receive::<ProduceRequest>(Self::BY_NAME)?).map_err(downcastable)
    }

    /// What is readable now.
    pub fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> Result<Vec<Stored>> {
        self.send(Self::BY_NAME, &fetch_request(topic, [(partition, offset)], 0))?;
        self.receive_fetched()
    }

    pub fn receive_fetched(&mut self) -> Result<Vec<Stored>> {
        let reply = self.receive::<FetchRequest>(Self::BY_NAME)?;
        check(reply.error_code)?;
        let partition = first(&first(&reply.responses)?.partitions)?;
        check(partition.error_code)?;
        batch::split(partition.records.clone().context("the records are null, which breaks librdkafka")?)
    }

    /// The first offset whose timestamp is at least the one given, or -1.
    pub fn offset_at(&mut self, topic: &str, partition: i32, timestamp_ms: i64) -> Result<i64> {
        let request = list_offsets::request(topic, partition, timestamp_ms, Isolation::ReadUncommitted);
        list_offsets::offset(self.call(7, &request)?).map_err(downcastable)
    }

    /// Where `epoch` ends, asked by a client that takes `current` for the leader's epoch.
    pub fn end_of_epoch(&mut self, topic: &str, partition: i32, epoch: i32, current: i32) -> Result<i64> {
        let asked = OffsetForLeaderPartition::default()
            .with_partition(partition)
            .with_leader_epoch(epoch)
            .with_current_leader_epoch(current);
        let topic =
            OffsetForLeaderTopic::default().with_topic(topic_name(topic)).with_partitions(vec![asked]);
        let request =
            OffsetForLeaderEpochRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let reply = self.call(4, &request)?;
        let partition = first(&first(&reply.topics)?.partitions)?;
        check(partition.error_code)?;
        Ok(partition.end_offset)
    }
}

pub(crate) fn first<T>(answers: &[T]) -> Result<&T> {
    answers.first().context("the reply leaves out what was asked for")
}
