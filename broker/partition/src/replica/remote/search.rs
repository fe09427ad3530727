//! Lookups by time and counts of records in the remote prefix.

use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, KafkaStorageError, RequestTimedOut};
use tailrace_log::{Log, TimeQuery, TimedOffset};
use tailrace_remote::Access;
use tailrace_rpc::peer::PartitionQuery;
use tailrace_types::{Offset, Timestamp};
use tokio::time::{Instant, timeout, timeout_at};

use super::Prefix;
use crate::remote_storage::Work;
use crate::replica::Replica;

/// Some offsets of the prefix.
pub struct RemoteSearch {
    prefix: Prefix,
    offsets: Range<Offset>,
}

/// What the prefix answers to the times in a question about lag. With `None`, the disk has the answer.
pub struct RemoteTimes {
    pub(in crate::replica) at_time: Option<Offset>,
    pub(in crate::replica) arrivals: Vec<Option<Offset>>,
}

impl RemoteSearch {
    /// It does not wait, and gives too few until it has read what it needs.
    pub fn gaps(self) -> u64 {
        self.prefix.reader.map_or(0, |(reader, _)| reader.gaps(self.offsets))
    }

    pub async fn count_gaps(self, deadline: Instant) -> u64 {
        let Some((reader, _)) = &self.prefix.reader else { return 0 };
        match timeout_at(deadline, reader.count_gaps(self.offsets.clone())).await {
            Ok(Ok(gaps)) => gaps,
            _ => self.gaps(),
        }
    }
}

impl Replica {
    /// `None` if the disk has all of these offsets.
    pub(in crate::replica) fn plan_remote_search(
        &self,
        log: &Log,
        offsets: Range<Offset>,
    ) -> Option<RemoteSearch> {
        let offsets = offsets.start.max(log.start())..offsets.end.min(log.readable_start());
        (!offsets.is_empty()).then(|| RemoteSearch { prefix: self.prefix(log), offsets })
    }

    pub(in crate::replica) async fn search_remote(
        &self,
        search: RemoteSearch,
        query: TimeQuery,
    ) -> Result<Option<TimedOffset>, ResponseError> {
        let found = async {
            let (reader, _) =
                self.reader_for(&search.prefix, search.offsets.end + -1, Access::Waiting).await?;
            reader.search_time(query, search.offsets).await
        };
        let found = timeout(self.context.env.settings().remote.lookup_timeout, Box::pin(found)).await;
        let found = found.map_err(|_| RequestTimedOut)?;
        self.note_remote(Work::Read, &found);
        found.map_err(|_| KafkaStorageError)
    }

    /// For [`Replica::lag`]. `None` if the bucket has not told the offset of the time.
    pub async fn remote_times(
        &self,
        query: &PartitionQuery,
        time: Option<Timestamp>,
        patience: Duration,
    ) -> Option<RemoteTimes> {
        let (deadline, now) = (Instant::now() + patience, self.context.env.now());
        let first_at = async |search: Option<RemoteSearch>, time| match search {
            Some(search) => {
                let found =
                    timeout_at(deadline, self.search_remote(search, TimeQuery::AtOrAfter(time))).await;
                found.ok()?.ok().map(|found| found.map(|found| found.offset))
            }
            None => Some(None),
        };
        let mut times = RemoteTimes { at_time: None, arrivals: Vec::new() };
        if let Some(time) = time {
            let search = self.with_log(|log| self.plan_remote_search(log, log.start()..log.high_watermark()));
            times.at_time = first_at(search, time).await?;
        }
        for time in query.arrivals.iter().map(|arrival| Timestamp(arrival.since_ms)) {
            let search =
                self.with_log(|log| self.plan_remote_search(log, log.search_arrival(time, now).remote?));
            // Where it is not known, a reader rather gets too much.
            let earliest = search.as_ref().map(|search| search.offsets.start);
            times.arrivals.push(first_at(search, time).await.unwrap_or(earliest));
        }
        Some(times)
    }

    /// Of the records that only the bucket has.
    pub(in crate::replica) fn remote_bytes(&self, log: &Log) -> u64 {
        let known = log.remote_prefix().and_then(|offsets| Some((self.prefix(log).reader?.0, offsets)));
        known.map_or(0, |(reader, offsets)| reader.archive.bytes_in(offsets))
    }

    /// Until retention takes the record at `offset`, if writes go on at `records_per_second`.
    pub(in crate::replica) fn headroom_ms(
        &self,
        log: &Log,
        offset: Offset,
        records_per_second: f64,
        now: Timestamp,
    ) -> Option<u64> {
        if offset >= log.readable_start() {
            return log.headroom_ms(offset, records_per_second, now);
        }
        let (archive, limits) = (self.prefix(log).reader?.0.archive, log.retention());
        let extent = archive.extent_at(offset)?;
        let by_age = limits.ms.map(|ms| extent.time_left_ms(ms, now).max(0) as u64);
        let by_size = limits.bytes.filter(|_| records_per_second > 0.0).map(|limit| {
            let later = archive.bytes_in(extent.end..log.readable_start()) + log.size_bytes();
            let record_bytes = extent.bytes as f64 / (extent.end - extent.base) as f64;
            (limit.saturating_sub(later) as f64 * 1000.0 / (records_per_second * record_bytes)) as u64
        });
        by_age.into_iter().chain(by_size).min()
    }
}
