//! What a leader reads for share groups' queues.

use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use tailrace_coordinator::queue::{Key, Scan, Seen};
use tailrace_filter::{Filter, Verdict};
use tailrace_log::batch::{self, Listed, Listing, Reader, RecordView};
use tailrace_log::{AbortSearch, Aborted, Slice, Wanted};
use tailrace_schema::SchemaId;
use tailrace_types::{LeaderEpoch, Offset, PartitionId};
use tailrace_wire::fetch::Records;
use tailrace_wire::{Lease, TopicRef};
use tokio::time::{Instant, timeout_at};

use super::Replica;
use super::delayed_fetch::FetchWatcher;
use super::fetch::Located;
use super::local_metadata::LocalMetadata;
use super::remote::Patience;
use super::view_filter::Judge;

const SCAN_BYTES: usize = 256 << 10;
const SPARSE_SCAN_BYTES: usize = 16 << 10;
/// To send a batch this small whole costs less than to rebuild it.
const SMALL_BATCH_BYTES: usize = 16 << 10;
/// What one count reads of batches' headers, which is a few seconds' work.
const MAX_GAP_COUNT_BYTES: usize = 256 << 20;

/// One partition's log as one share group sees it, under one leader epoch.
#[derive(Clone)]
pub struct ShareSource {
    pub replica: Arc<Replica>,
    pub epoch: LeaderEpoch,
    /// A view's.
    pub filter: Option<Arc<Filter>>,
    pub read_committed: bool,
    pub by_key: bool,
}

/// What the log has for a group, from a scan's start to `reached`.
pub struct Scanned {
    pub records: Vec<Seen>,
    pub unreadable: Vec<Offset>,
    pub reached: Offset,
}

impl PartialEq for ShareSource {
    fn eq(&self, other: &ShareSource) -> bool {
        let identity =
            |it: &ShareSource| (it.epoch, it.filter.as_ref().map(Arc::as_ptr), it.read_committed, it.by_key);
        identity(self) == identity(other)
    }
}

impl ShareSource {
    /// The partition's committed records, if this broker leads it.
    pub fn of(metadata: &LocalMetadata, id: PartitionId) -> Result<ShareSource, ResponseError> {
        let (replica, filter) = metadata.readable(&TopicRef::Id(id.topic), id.index)?;
        let epoch = replica.leader_epoch().ok_or(ResponseError::NotLeaderOrFollower)?;
        Ok(ShareSource {
            epoch,
            replica: replica.clone(),
            filter: filter.cloned(),
            read_committed: true,
            by_key: false,
        })
    }

    /// What orders a record with this key.
    pub fn order_of(&self, key: Option<&[u8]>) -> Option<Key> {
        key.filter(|_| self.by_key).map(hash)
    }

    /// The offsets that may be read. It wakes `watcher` once they change, or a schema comes.
    pub fn readable(&self, watcher: Option<&Arc<FetchWatcher>>) -> Result<Range<Offset>, ResponseError> {
        if let (Some(filter), Some(watcher)) = (&self.filter, watcher) {
            self.replica.context.watch_schemas(filter, watcher);
        }
        let inner = &mut *self.replica.inner.lock();
        let leading = inner.role.leading(Some(self.epoch), inner.state.leader_epoch).ok();
        let is_cut_off = inner.state.has_successor() && self.replica.context.is_isolated();
        let leading = leading.filter(|_| !is_cut_off).ok_or(ResponseError::NotLeaderOrFollower)?;
        watcher.inspect(|watcher| leading.readers.add(watcher));
        Ok(inner.log.start()..if self.read_committed {
            inner.log.last_stable()
        } else {
            inner.log.high_watermark()
        })
    }

    /// Whole batches that end by `until`, and at least one of them if any does.
    async fn slice(
        &self,
        from: Offset,
        until: Offset,
        max_bytes: usize,
    ) -> Result<Option<(Slice, AbortSearch)>, ResponseError> {
        self.replica.finish(self.locate(from, until, max_bytes), Patience::Long).await
    }

    fn locate(&self, from: Offset, until: Offset, max_bytes: usize) -> Located {
        self.replica.with_log(|log| {
            let wanted =
                Wanted { from, until: until.min(log.high_watermark()), max_bytes, at_least_one: true };
            self.replica.locate_in(log, wanted, self.read_committed)
        })
    }

    /// Work on records may mean decompressing, which is not for the threads that serve sockets.
    async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, ResponseError> {
        let context = &self.replica.context;
        let _turn = context.filtering.acquire().await;
        context.env.host.blocking(work).await.map_err(|error| self.replica.unreadable(&error))
    }

    fn lacking_at(&self, offset: Offset) -> Option<SchemaId> {
        self.replica.context.stall(self.replica.id, offset, self.filter.as_ref()?)
    }

    fn judge(&self) -> Option<Judge> {
        self.filter.as_ref().map(|filter| self.replica.judge(filter))
    }

    /// It ends before a record that lacks its schema. `None` if it gets nowhere now.
    pub async fn scan(&self, scan: Scan, end: Offset) -> Result<Option<Scanned>, ResponseError> {
        if self.lacking_at(scan.from).is_some() {
            return Ok(None);
        }
        let max_bytes = if scan.is_again { SPARSE_SCAN_BYTES } else { SCAN_BYTES };
        let located = self.locate(scan.from, end, max_bytes);
        let Some((slice, aborts)) = self.replica.finish(located, Patience::Short).await? else {
            return Ok(None);
        };
        let Some(spans) = self.replica.find_aborts(aborts, scan.from, slice.next).await? else {
            return Ok(None);
        };
        let (mut judge, by_key) = (self.judge(), self.by_key);
        let listing = Listing {
            from: scan.from,
            aborted: Aborted::of(spans),
            needs_records: by_key || judge.is_some(),
        };
        let is_quick = !listing.needs_records && !self.replica.inner.lock().settings.compact;
        let list = move || {
            let (mut stored, mut seen, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
            slice.range.read_into(&mut stored)?;
            let reached = batch::list(&stored, &listing, |Listed { offset, begins_batch, record }| {
                let verdict = judge.as_mut().zip(record).map(|(judge, record)| judge.verdict(&record));
                let Some(verdict) = verdict.unwrap_or(Some(Verdict::Match)) else { return false };
                unreadable.extend((verdict == Verdict::Unreadable).then_some(offset));
                if verdict == Verdict::Match {
                    let key = record.and_then(|record| record.key).filter(|_| by_key).map(hash);
                    seen.push(Seen { offset, key, continues_batch: !begins_batch });
                }
                seen.len() < scan.max_records
            })?;
            let stop = judge.and_then(|judge| judge.finish(&stored));
            let reached = stop.unwrap_or(reached);
            Ok((stop != Some(scan.from)).then_some(Scanned { records: seen, unreadable, reached }))
        };
        if is_quick {
            list().map_err(|error| self.replica.unreadable(&error))
        } else {
            self.aside(list).await
        }
    }

    /// The records that a group would get at these offsets. Of those that have left the log it takes each for a
    /// record, but none for a view's match.
    pub async fn count(&self, Range { start, end }: Range<Offset>, deadline: Instant) -> u64 {
        if start >= end {
            return 0;
        }
        let (gap_counter, from, prefix) = self.replica.with_log(|log| {
            let from = log.start().clamp(start, end);
            (log.gap_counter(start), from, self.replica.plan_remote_search(log, from..end))
        });
        if self.filter.is_some() {
            return self.count_matches(from..end, deadline).await;
        }
        let mut bytes = if Instant::now() < deadline { MAX_GAP_COUNT_BYTES } else { 0 };
        let gaps = self.replica.context.env.host.blocking(move || gap_counter.count(from..end, &mut bytes));
        let remote_gaps = match prefix {
            Some(prefix) => prefix.count_gaps(deadline).await,
            None => 0,
        };
        ((end - start) as u64).saturating_sub(gaps.await + remote_gaps)
    }

    /// What it cannot read in time is taken to match as often as the rest, and if it can read nothing, always.
    /// So is all from a record on whose schema it cannot get.
    async fn count_matches(&self, Range { start, end }: Range<Offset>, deadline: Instant) -> u64 {
        let (mut from, mut found) = (start, 0);
        while from < end && (from == start || Instant::now() < deadline) {
            let scan =
                || self.scan(Scan { from, max_records: usize::MAX, is_again: false }, Offset(i64::MAX));
            let mut scanned = scan().await;
            if let (Ok(None), Some(lacks)) = (&scanned, self.lacking_at(from)) {
                timeout_at(deadline, self.replica.context.env.schemas.fetch(lacks)).await.ok();
                scanned = scan().await;
                // The records before it say nothing about those of another schema.
                if matches!(scanned, Ok(None)) {
                    return found as u64 + (end - from) as u64;
                }
            }
            let Ok(Some(scanned)) = scanned else { break };
            found += scanned.records.partition_point(|it| it.offset < end) as u128;
            from = scanned.reached.min(end);
        }
        let all = (end - start) as u128;
        (found * all).checked_div((from - start) as u128).unwrap_or(all) as u64
    }

    /// Batches that hold as many of the sorted offsets as about `max_bytes` allow, and how many that are.
    /// One of those that no batch holds has been compacted away. Only a reply that `is_empty` waits for memory.
    pub async fn gather(
        &self,
        offsets: &[Offset],
        max_bytes: usize,
        lease: &mut Lease,
        is_empty: bool,
    ) -> Result<(Vec<Records>, usize), ResponseError> {
        let context = &self.replica.context;
        let (mut pieces, mut covered, mut bytes) = (Vec::new(), 0, 0);
        while let rest @ [first, ..] = &offsets[covered..]
            && (bytes < max_bytes || covered == 0)
            && lease.step_bytes(&context.env.replies) > 0
        {
            let in_a_row = rest.iter().zip(first.0..).take_while(|(offset, next)| offset.0 == *next).count();
            let may_pin = self.filter.is_none() && !context.store.is_short_of_files();
            let whole = match may_pin {
                true => self.slice(*first, *first + in_a_row as i64, max_bytes.saturating_sub(bytes)).await?,
                false => None,
            };
            let (piece, next) = match whole {
                Some((slice, _)) => (Records::Stored(slice.range), slice.next),
                None => match self.part(rest, may_pin, lease, is_empty && covered == 0).await? {
                    Some(part) => part,
                    None => break,
                },
            };
            if covered > 0 && bytes + piece.bytes() > max_bytes {
                break;
            }
            (covered, bytes) =
                (covered + rest.partition_point(|offset| *offset < next), bytes + piece.bytes());
            pieces.push(piece);
        }
        self.replica.count_delivered(covered, bytes);
        Ok((pieces, covered))
    }

    /// The batch of the first offset, and where it ends. A view's has no other records than those asked for.
    async fn part(
        &self,
        offsets: &[Offset],
        may_pin: bool,
        lease: &mut Lease,
        may_wait: bool,
    ) -> Result<Option<(Records, Offset)>, ResponseError> {
        let Some((Slice { range, next, .. }, _)) = self.slice(offsets[0], Offset(i64::MAX), 0).await? else {
            return Ok(None);
        };
        if may_pin && range.len <= SMALL_BATCH_BYTES {
            return Ok(Some((Records::Stored(range), next)));
        }
        let granted = range.len;
        if !lease.grow(&self.replica.context.env.replies, granted, may_wait).await {
            return Ok(None);
        }
        let params = offsets[..offsets.partition_point(|offset| *offset < next)].to_vec();
        let rebuild = move || {
            let (mut stored, mut rebuilt) = (Vec::new(), Vec::new());
            range.read_into(&mut stored)?;
            let reader =
                Reader { from: params[0], aborted: Aborted::default(), skip: batch::Skip::EmptyBatch };
            batch::select(&stored.into(), &mut rebuilt, reader, |record| {
                params.binary_search(&record.offset).is_ok()
            })?;
            rebuilt.shrink_to_fit();
            Ok(rebuilt)
        };
        let rebuilt = self.aside(rebuild).await?;
        lease.settle(granted, rebuilt.len());
        Ok(Some((Records::Rebuilt(rebuilt), next)))
    }

    /// What `take` makes of the records at the first few of the sorted offsets, with `None` for each that
    /// is gone. It is empty if the log cannot tell now.
    pub async fn records_at<T: Send + 'static>(
        &self,
        offsets: &[Offset],
        take: fn(&RecordView<'_>) -> T,
    ) -> Result<Vec<Option<T>>, ResponseError> {
        self.read_chosen(offsets, usize::MAX, false, self.judge(), take).await
    }

    /// The same for records that the queue has just offered, and so has judged already, up to the one that passes
    /// `max_bytes`. A `take` that `is_quick` may run on this thread.
    pub async fn read_records<T: Send + 'static>(
        &self,
        offsets: &[Offset],
        max_bytes: usize,
        is_quick: bool,
        take: impl FnMut(&RecordView<'_>) -> T + Send + 'static,
    ) -> Result<Vec<Option<T>>, ResponseError> {
        self.read_chosen(offsets, max_bytes, is_quick, None, take).await
    }

    async fn read_chosen<T: Send + 'static>(
        &self,
        offsets: &[Offset],
        max_bytes: usize,
        is_quick: bool,
        mut judge: Option<Judge>,
        mut take: impl FnMut(&RecordView<'_>) -> T + Send + 'static,
    ) -> Result<Vec<Option<T>>, ResponseError> {
        let log_start = self.readable(None)?.start;
        let expired = offsets.partition_point(|offset| *offset < log_start);
        let Some(&from) = offsets.first().filter(|_| expired == 0) else {
            return Ok((0..expired).map(|_| None).collect());
        };
        let in_a_row = offsets.iter().zip(from.0..).take_while(|(offset, next)| offset.0 == *next).count();
        let whole = match in_a_row {
            1 => None,
            _ => self.slice(from, from + in_a_row as i64, max_bytes.min(SCAN_BYTES)).await?,
        };
        let slice = match whole {
            None => {
                self.slice(from, Offset(i64::MAX), if offsets.len() > 1 { SPARSE_SCAN_BYTES } else { 0 })
                    .await?
            }
            whole => whole,
        };
        let Some((Slice { range, .. }, _)) = slice else { return Ok(Vec::new()) };
        let mut stored = Vec::new();
        if is_quick && judge.is_none() && range.len <= SCAN_BYTES {
            range.read_into(&mut stored).map_err(|error| self.replica.unreadable(&error))?;
        }
        let is_quick = !stored.is_empty() && batch::are_uncompressed(&stored);
        let offsets = offsets.to_vec();
        let read = move || {
            if stored.is_empty() {
                range.read_into(&mut stored)?;
            }
            let (mut found, mut bytes) = (Vec::from_iter(offsets.iter().map(|_| None)), 0);
            let listing = Listing { from, aborted: Aborted::default(), needs_records: true };
            let reached = batch::list(&stored, &listing, |Listed { offset, record, .. }| {
                if let Ok(at) = offsets.binary_search(&offset)
                    && let Some(record) = record
                    && judge.as_mut().is_none_or(|judge| judge.verdict(&record) == Some(Verdict::Match))
                {
                    (found[at], bytes) = (Some(take(&record)), bytes + record.size());
                }
                bytes < max_bytes && offsets.last().is_some_and(|last| offset < *last)
            })?;
            let reached = judge.and_then(|judge| judge.finish(&stored)).unwrap_or(reached);
            found.truncate(offsets.partition_point(|offset| *offset < reached));
            Ok(found)
        };
        if is_quick {
            read().map_err(|error| self.replica.unreadable(&error))
        } else {
            self.aside(read).await
        }
    }
}

impl Replica {
    pub fn count_delivered(&self, records: usize, bytes: usize) {
        let traffic = &mut self.inner.lock().uncounted;
        traffic.fetched_records += records as u64;
        traffic.fetched_bytes += bytes as u64;
    }
}

fn hash(key: &[u8]) -> Key {
    let mut hasher = DefaultHasher::new();
    hasher.write(key);
    Key(hasher.finish())
}
