//! Reading a topic's committed records, without joining a group.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Context, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use tailrace_log::batch::{Item, RecordView, for_each_item};

use super::check;
use super::leaders::Leaders;

pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;
const READ_UNCOMMITTED: i8 = 0;
const READ_COMMITTED: i8 = 1;
const PARTITION_BYTES: i32 = 1 << 20;
/// For records that may lie far apart.
const SPARSE_BYTES: i32 = 64 << 10;
const FETCH_BYTES: i32 = 16 << 20;
/// Leaders are asked in turn, so each holds the others up for this long.
const WAIT_MS: i32 = 100;

/// Asks each leader once. It shortens each partition's range by what it visits, and removes those that
/// are done.
pub fn read_some(
    leaders: &mut Leaders<'_>,
    unread: &mut BTreeMap<i32, Range<i64>>,
    mut visit: impl FnMut(i32, RecordView<'_>),
) -> Result<()> {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for (&index, range) in unread.iter().filter(|(_, range)| !range.is_empty()) {
        by_leader.entry(leaders.of(index)).or_default().push((index, range.start));
    }
    for positions in by_leader.values() {
        for data in fetch(leaders, positions, READ_COMMITTED, PARTITION_BYTES)? {
            let Some(range) = unread.get_mut(&data.partition_index) else { continue };
            let next = for_each_committed(&data, |record| {
                if range.contains(&record.offset.0) {
                    visit(data.partition_index, record);
                }
            })?;
            range.start = next.unwrap_or(range.start);
        }
    }
    unread.retain(|_, range| !range.is_empty());
    Ok(())
}

/// Visits the records that the partition has at these offsets, whatever became of their transactions.
pub fn read_at(
    leaders: &mut Leaders<'_>,
    partition: i32,
    offsets: BTreeSet<i64>,
    mut visit: impl FnMut(RecordView<'_>),
) -> Result<()> {
    let (mut from, end) = (offset_at(leaders, partition, EARLIEST)?, high_watermark(leaders, partition)?);
    while let Some(&next) = offsets.range(from..end.max(from)).next() {
        match fetch(leaders, &[(partition, next)], READ_UNCOMMITTED, SPARSE_BYTES) {
            // Retention has moved on.
            Err(error) if error.downcast_ref() == Some(&ResponseError::OffsetOutOfRange) => from = next + 1,
            fetched => {
                for data in fetched? {
                    let reached = for_each_committed(&data, |record| {
                        if record.offset.0 >= next && offsets.contains(&record.offset.0) {
                            visit(record);
                        }
                    })?;
                    from = reached.unwrap_or(from);
                }
            }
        }
    }
    Ok(())
}

/// -1 if no record is that late. The latest offset is the first of an open transaction, if there is one.
pub fn offset_at(leaders: &mut Leaders<'_>, partition: i32, time: i64) -> Result<i64> {
    list_offset(leaders, partition, time, READ_COMMITTED)
}

pub fn high_watermark(leaders: &mut Leaders<'_>, partition: i32) -> Result<i64> {
    list_offset(leaders, partition, LATEST, READ_UNCOMMITTED)
}

fn list_offset(leaders: &mut Leaders<'_>, partition: i32, time: i64, isolation: i8) -> Result<i64> {
    let asked = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(time);
    let topic = ListOffsetsTopic::default().with_name(leaders.name()).with_partitions(vec![asked]);
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(isolation)
        .with_topics(vec![topic]);
    leaders.call(partition, |client| {
        let reply = client.call(2..=7, &request)?.topics.pop().and_then(|mut topic| topic.partitions.pop());
        let reply = reply.context("the broker's answer leaves it out")?;
        check(reply.error_code).map(|()| reply.offset)
    })
}

/// From the leader of the first. Where the others fail, they are asked for by themselves.
fn fetch(
    leaders: &mut Leaders<'_>,
    positions: &[(i32, i64)],
    isolation: i8,
    bytes: i32,
) -> Result<Vec<PartitionData>> {
    let asked = |&(index, offset): &(i32, i64)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(bytes)
    };
    let topic = FetchTopic::default()
        .with_topic(leaders.name())
        .with_partitions(positions.iter().map(asked).collect());
    let request = FetchRequest::default().with_isolation_level(isolation).with_topics(vec![topic]);
    let request = request.with_min_bytes(1).with_max_bytes(FETCH_BYTES).with_max_wait_ms(WAIT_MS);
    let first = positions[0].0;
    let all: Vec<_> = leaders.call(first, |client| {
        let reply = client.call(10..=12, &request)?;
        check(reply.error_code)?;
        let all: Vec<_> = reply.responses.into_iter().flat_map(|topic| topic.partitions).collect();
        all.iter().filter(|it| it.partition_index == first).try_for_each(|it| check(it.error_code))?;
        Ok(all)
    })?;
    let (mut read, failed): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.error_code == 0);
    for position in positions.iter().filter(|(index, _)| failed.iter().any(|it| it.partition_index == *index))
    {
        read.extend(fetch(leaders, &[*position], isolation, bytes)?);
    }
    Ok(read)
}

/// Leaves out the records of aborted transactions, and returns the next offset to fetch.
fn for_each_committed(data: &PartitionData, mut visit: impl FnMut(RecordView<'_>)) -> Result<Option<i64>> {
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
    Ok(end.with_context(|| format!("cannot read partition {}", data.partition_index))?.map(|end| end.0))
}
