//! Reading a topic's records from its [`Leaders`], without joining a group.

use std::collections::BTreeMap;
use std::ops::Range;

use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_log::batch::RecordView;

use crate::fetch::Isolation::{ReadCommitted, ReadUncommitted};
use crate::fetch::{self, FetchLimits, Isolation, for_each_committed};
use crate::list_offsets::{self, LATEST};
use crate::{Leaders, Result, check};

/// Leaders are asked in turn, so each holds the others up for as long as it may wait.
const LIMITS: FetchLimits =
    FetchLimits { max_wait_ms: 100, max_bytes: 16 << 20, partition_max_bytes: 1 << 20 };

impl Leaders {
    /// Asks each leader once for committed records. It shortens each partition's range by what it visits, and
    /// removes those that are done.
    pub async fn poll(
        &mut self,
        unread: &mut BTreeMap<i32, Range<i64>>,
        mut visit: impl FnMut(i32, RecordView<'_>),
    ) -> Result<()> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (&index, range) in unread.iter().filter(|(_, range)| !range.is_empty()) {
            by_leader.entry(self.topic().leader(index)).or_default().push((index, range.start));
        }
        for positions in by_leader.values() {
            for data in self.fetch(positions, ReadCommitted, LIMITS).await? {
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

    /// -1 if no record is that late. The latest offset is the first of an open transaction, if there is one.
    pub async fn offset_at(&mut self, partition: i32, timestamp_ms: i64) -> Result<i64> {
        self.list_offset(partition, timestamp_ms, ReadCommitted).await
    }

    pub async fn high_watermark(&mut self, partition: i32) -> Result<i64> {
        self.list_offset(partition, LATEST, ReadUncommitted).await
    }

    async fn list_offset(&mut self, partition: i32, timestamp_ms: i64, isolation: Isolation) -> Result<i64> {
        let request = list_offsets::request(&self.topic().name, partition, timestamp_ms, isolation);
        self.call(partition, list_offsets::VERSIONS, &request, list_offsets::offset).await
    }

    /// From the leader of the first. Where the others fail, they are asked for by themselves.
    async fn fetch(
        &mut self,
        positions: &[(i32, i64)],
        isolation: Isolation,
        limits: FetchLimits,
    ) -> Result<Vec<PartitionData>> {
        let (mut read, failed) = self.fetch_together(positions, isolation, limits).await?;
        for position in positions {
            if failed.iter().any(|it| it.partition_index == position.0) {
                read.extend(self.fetch_together(&[*position], isolation, limits).await?.0);
            }
        }
        Ok(read)
    }

    /// Retries until the first is read. Returns those that were read, and those that failed.
    async fn fetch_together(
        &mut self,
        positions: &[(i32, i64)],
        isolation: Isolation,
        limits: FetchLimits,
    ) -> Result<(Vec<PartitionData>, Vec<PartitionData>)> {
        let request = fetch::request(&self.topic().name, positions.iter().copied(), isolation, limits);
        let first = positions[0].0;
        let outcome = |reply: FetchResponse| {
            check(reply.error_code)?;
            let all: Vec<_> = reply.responses.into_iter().flat_map(|topic| topic.partitions).collect();
            all.iter().filter(|it| it.partition_index == first).try_for_each(|it| check(it.error_code))?;
            Ok(all.into_iter().partition(|it| it.error_code == 0))
        };
        self.call(first, fetch::VERSIONS, &request, outcome).await
    }
}
