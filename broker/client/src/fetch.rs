//! Fetch, for one topic and without a session.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_log::batch::{Item, RecordView, for_each_item};

use crate::{Error, Result, topic_name};

/// Earlier ones lack zstd, and later ones give a topic's id in place of its name.
pub const VERSIONS: RangeInclusive<i16> = 10..=12;

#[derive(Clone, Copy, Debug)]
pub enum Isolation {
    ReadUncommitted = 0,
    ReadCommitted = 1,
}

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub max_wait_ms: i32,
    pub max_bytes: i32,
    pub partition_max_bytes: i32,
}

/// From pairs of partition and offset. It is answered as soon as there is any record.
pub fn request(
    topic: &str,
    from: impl IntoIterator<Item = (i32, i64)>,
    isolation: Isolation,
    limits: FetchLimits,
) -> FetchRequest {
    let partitions = from.into_iter().map(|(partition, offset)| {
        FetchPartition::default()
            .with_partition(partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(limits.partition_max_bytes)
    });
    let topic = FetchTopic::default().with_topic(topic_name(topic)).with_partitions(partitions.collect());
    FetchRequest::default()
        .with_isolation_level(isolation as i8)
        .with_max_wait_ms(limits.max_wait_ms)
        .with_min_bytes(1)
        .with_max_bytes(limits.max_bytes)
        .with_topics(vec![topic])
}

/// Leaves out the records of aborted transactions, and returns the next offset to fetch.
pub fn for_each_committed(
    data: &PartitionData,
    mut visit: impl FnMut(RecordView<'_>),
) -> Result<Option<i64>> {
    let listed = data.aborted_transactions.iter().flatten();
    let mut ahead: BTreeSet<_> = listed.map(|it| (it.first_offset, it.producer_id.0)).collect();
    let mut aborting = BTreeSet::new();
    let end = for_each_item(data.records.as_deref().unwrap_or_default(), |item| {
        let (Item::Record(RecordView { offset, .. }, _) | Item::Marker(_, offset)) = item;
        aborting.extend(ahead.extract_if(..=(offset.0, i64::MAX), |_| true).map(|(_, producer)| producer));
        match item {
            Item::Marker(marker, _) => _ = aborting.remove(&marker.producer.0),
            Item::Record(_, Some(producer)) if aborting.contains(&producer.0) => {}
            Item::Record(record, _) => visit(record),
        }
    });
    Ok(end.map_err(|source| Error::BadBatch { partition: data.partition_index, source })?.map(|end| end.0))
}
