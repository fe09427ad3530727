//! What a replica does for consumers: a leader for any, and a follower for those in its rack.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::ResponseError;
use tailrace_host::FileRange;
use tailrace_log::batch::{Reader, select};
use tailrace_log::{AbortSearch, ColdRead, CompletedTxn, Log, Read, Slice, TimeQuery, Wanted, damage_near};
use tailrace_types::{BrokerId, LeaderEpoch, Offset, Timestamp};
use tailrace_wire::fetch::Records;

use super::delayed_fetch::FetchWatcher;
use super::local_metadata::check_epoch;
use super::remote::{Patience, RemoteRead};
use super::{Inner, Replica, Role};
use crate::metrics::Traffic;

/// How often one fetch reads again behind empty batches.
const MAX_GAPS: usize = 1000;

pub struct FetchParams<'a> {
    pub from: Offset,
    /// The leader epoch that the client believes in.
    pub epoch: Option<LeaderEpoch>,
    pub last_fetched_epoch: Option<LeaderEpoch>,
    pub max_bytes: usize,
    pub at_least_one: bool,
    pub read_committed: bool,
    /// The brokers in the client's rack.
    pub near: &'a [BrokerId],
}

pub struct FetchInfo {
    /// How far this client may read.
    pub end: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub log_start: Offset,
    /// The client has read records that this log does not have.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// The follower that the client should read from instead.
    pub nearer: Option<BrokerId>,
    pub aborts: AbortSearch,
}

#[derive(Clone, Copy)]
pub enum OffsetQuery {
    Earliest,
    EarliestLocal,
    /// The last that the bucket has, and the one after it, if the topic is tiered.
    LatestTiered,
    EarliestPendingUpload,
    Latest,
    Time(TimeQuery),
}

pub struct FoundOffset {
    pub offset: Offset,
    pub timestamp: Option<Timestamp>,
    pub epoch: Option<LeaderEpoch>,
}

/// Where a read has found its batches, under the partition's lock.
#[expect(clippy::large_enum_variant, reason = "a local read must not allocate")]
pub(super) enum Located {
    Local(Read, AbortSearch),
    Remote(Box<RemoteRead>),
}

impl Located {
    fn nothing() -> Located {
        Located::Local(Read::Nothing, AbortSearch::default())
    }
}

/// What replies have carried, and the broker's counters still lack. A reply need not take the lock for it.
#[derive(Default)]
pub(super) struct Sent {
    records: AtomicU64,
    bytes: AtomicU64,
}

impl Sent {
    pub fn move_to(&self, traffic: &mut Traffic) {
        traffic.fetched_records += self.records.swap(0, Relaxed);
        traffic.fetched_bytes += self.bytes.swap(0, Relaxed);
    }
}

impl Replica {
    /// Reads what is committed, and wakes `watcher` once the answer may have changed. It moves `params`
    /// past batches that compaction emptied, for kafkajs would ask for those again for ever.
    pub async fn fetch(
        self: &Arc<Self>,
        params: &mut FetchParams<'_>,
        watcher: &Arc<FetchWatcher>,
    ) -> Result<(FetchInfo, Option<Slice>), ResponseError> {
        let mut gaps = 0..MAX_GAPS;
        loop {
            let (mut fetched, located) = self.locate(params, watcher)?;
            let slice = match located {
                Located::Local(Read::Nothing, _) => None,
                Located::Local(Read::Ready(slice), aborts) => {
                    fetched.aborts = aborts;
                    Some(slice)
                }
                // The fetch's other partitions do not wait for the bucket.
                located => self.finish(located, Patience::None).await?.map(|(slice, aborts)| {
                    fetched.aborts = aborts;
                    slice
                }),
            };
            match slice.as_ref().and_then(|slice| slice.gap_end) {
                Some(next) if next < fetched.end && gaps.next().is_some() => {
                    (params.from, params.last_fetched_epoch) = (next, None);
                }
                _ => return Ok((fetched, slice)),
            }
        }
    }

    fn locate(
        &self,
        params: &FetchParams,
        watcher: &Arc<FetchWatcher>,
    ) -> Result<(FetchInfo, Located), ResponseError> {
        let mut guard = self.inner.lock();
        let inner = &mut *guard;
        check_epoch(params.epoch, inner.state.leader_epoch)?;
        let log = &inner.log;
        let diverging = params.last_fetched_epoch.and_then(|last| match log.end_of_epoch(last) {
            (Some(epoch), end) if epoch < last || end < params.from => Some((epoch, end)),
            _ => None,
        });
        let mut fetched = FetchInfo {
            end: if params.read_committed { log.last_stable() } else { log.high_watermark() },
            high_watermark: log.high_watermark(),
            last_stable: log.last_stable(),
            log_start: log.start(),
            diverging,
            nearer: None,
            aborts: AbortSearch::default(),
        };
        let is_in_range = (log.start()..=log.end()).contains(&params.from);
        let is_near = params.near.contains(&self.context.env.id);
        match &mut inner.role {
            Role::Leader(_) if inner.state.has_successor() && self.context.is_isolated() => {
                return Err(ResponseError::NotLeaderOrFollower);
            }
            Role::Leader(_) if diverging.is_some() => return Ok((fetched, Located::nothing())),
            Role::Leader(_) if !is_in_range => return Err(ResponseError::OffsetOutOfRange),
            Role::Leader(leading) => {
                let has_it = |id: &BrokerId| {
                    inner.state.isr.contains(id) && leading.rules.acked_by(*id) >= Some(params.from)
                };
                let mut nearer = params.near.iter().copied().filter(|id| !is_near && has_it(id)).cycle();
                // Partitions spread over the rack's replicas.
                fetched.nearer = nearer.nth(self.id.index as usize % params.near.len().max(1));
                leading.readers.add(watcher);
            }
            // Only the leader may say that an offset is wrong, for the client acts on that.
            Role::Follower(_) if is_near && is_in_range && diverging.is_none() => {
                self.add_reader(inner, watcher)?
            }
            _ => return Err(ResponseError::NotLeaderOrFollower),
        }
        if fetched.nearer.is_some() || params.from >= fetched.end {
            return Ok((fetched, Located::nothing()));
        }
        let FetchParams { from, max_bytes, at_least_one, read_committed, .. } = *params;
        let wanted = Wanted { from, until: fetched.end, max_bytes, at_least_one };
        Ok((fetched, self.locate_in(&inner.log, wanted, read_committed)))
    }

    /// The offset must be at least the log's start.
    pub(super) fn locate_in(&self, log: &Log, wanted: Wanted, needs_aborts: bool) -> Located {
        let Wanted { from, until, max_bytes, at_least_one } = wanted;
        let aborts = || if needs_aborts { log.search_aborts(from) } else { AbortSearch::default() };
        if (log.start()..log.readable_start().min(until)).contains(&from) && (max_bytes > 0 || at_least_one) {
            return Located::Remote(Box::new(self.plan_remote_read(log, wanted, needs_aborts.then(aborts))));
        }
        match log.read_checked(from, until, max_bytes, at_least_one, self.context.env.now()) {
            Read::Nothing => Located::nothing(),
            read => Located::Local(read, aborts()),
        }
    }

    /// Does what a read has left to do outside the partition's lock. `None` if it gets nowhere now.
    pub(super) async fn finish(
        self: &Arc<Self>,
        located: Located,
        patience: Patience,
    ) -> Result<Option<(Slice, AbortSearch)>, ResponseError> {
        let (read, aborts) = match located {
            Located::Local(Read::Cold(cold), aborts) => (cold.try_quickly(), aborts),
            Located::Local(read, aborts) => (read, aborts),
            // Boxed, so that other reads' futures stay small.
            Located::Remote(read) => return Box::pin(self.read_remote(*read, patience)).await,
        };
        let slice = match read {
            Read::Nothing => None,
            Read::Ready(slice) => Some(slice),
            Read::Cold(cold) => self.read_cold(cold).await?,
        };
        Ok(slice.map(|slice| (slice, aborts)))
    }

    /// All the slice's records without its empty batches, and the bytes that were looked at.
    pub async fn without_gaps(
        &self,
        slice: Slice,
        reader: Reader,
    ) -> Result<(Vec<u8>, usize), ResponseError> {
        let rebuild = move || {
            let (mut stored, mut rebuilt) = (Vec::new(), Vec::new());
            slice.range.read_into(&mut stored)?;
            let looked_at = select(&stored.into(), &mut rebuilt, reader, |_| true)?;
            rebuilt.shrink_to_fit();
            Ok((rebuilt, looked_at.max(slice.range.len)))
        };
        let _turn = self.context.filtering.acquire().await;
        self.context.env.host.blocking(rebuild).await.map_err(|error| self.unreadable(&error))
    }

    /// The range must come from a read of this log, which has brought it into the page cache.
    pub fn copied(&self, range: &FileRange) -> Result<Records, ResponseError> {
        let mut batches = Vec::new();
        range.read_into(&mut batches).map_err(|error| self.unreadable(&error))?;
        Ok(Records::Rebuilt(batches))
    }

    pub fn count_sent(&self, records: u64, bytes: usize) {
        self.sent.records.fetch_add(records, Relaxed);
        self.sent.bytes.fetch_add(bytes as u64, Relaxed);
    }

    /// `None` if their segment was replaced or deleted meanwhile.
    pub async fn find_aborts(
        &self,
        search: AbortSearch,
        from: Offset,
        to: Offset,
    ) -> Result<Option<Vec<CompletedTxn>>, ResponseError> {
        let found = match search.is_cold() {
            true => self.context.env.host.blocking(move || search.run(from, to)).await,
            false => search.run(from, to),
        };
        match found {
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => Ok(None),
            found => found.map(Some).map_err(|error| self.unreadable(&error)),
        }
    }

    /// Damage gets one attempt at its repair before the reader is told, since not every client tries again.
    pub async fn read_cold(&self, cold: ColdRead) -> Result<Option<Slice>, ResponseError> {
        let (host, again) = (&self.context.env.host, cold.clone());
        let mut read = host.blocking(|| cold.run()).await;
        if let Some(offset) = read.as_ref().err().and_then(damage_near)
            && self.await_repair(offset).await
        {
            read = host.blocking(|| again.run()).await;
        }
        read.map_err(|error| self.unreadable(&error))
    }

    pub(super) fn unreadable(&self, error: &std::io::Error) -> ResponseError {
        // The check reports damage once, however many readers meet it.
        match damage_near(error) {
            Some(offset) => self.suspect(offset),
            None => tracing::warn!(partition = self.name, %error, "cannot read the log"),
        }
        ResponseError::KafkaStorageError
    }

    pub async fn look_up(
        &self,
        lookup: OffsetQuery,
        epoch: Option<LeaderEpoch>,
        read_committed: bool,
    ) -> Result<Option<FoundOffset>, ResponseError> {
        let (query, prefix, search, current) = {
            let mut guard = self.inner.lock();
            let tiered_until = self.tiered_until(&guard);
            let Inner { log, role, state, .. } = &mut *guard;
            let current = role.leading(epoch, state.leader_epoch)?.rules.watermark_is_current();
            let at = |offset| {
                let epoch = Some(log.epoch_at(offset).unwrap_or(state.leader_epoch));
                FoundOffset { offset, timestamp: None, epoch }
            };
            let end = if read_committed { log.last_stable() } else { log.high_watermark() };
            match lookup {
                OffsetQuery::Earliest => return Ok(Some(at(log.start()))),
                OffsetQuery::EarliestLocal => return Ok(Some(at(log.local_start()))),
                OffsetQuery::LatestTiered => {
                    return Ok(tiered_until.filter(|until| *until > log.start()).map(|until| at(until + -1)));
                }
                OffsetQuery::EarliestPendingUpload => {
                    return Ok(tiered_until
                        .map(|until| until.max(log.start()))
                        .filter(|it| *it < log.end())
                        .map(at));
                }
                OffsetQuery::Latest if current => {
                    return Ok(Some(FoundOffset { epoch: Some(state.leader_epoch), ..at(end) }));
                }
                OffsetQuery::Latest => return Err(ResponseError::OffsetNotAvailable),
                OffsetQuery::Time(TimeQuery::Greatest) if !current => {
                    return Err(ResponseError::OffsetNotAvailable);
                }
                OffsetQuery::Time(query) => (
                    query,
                    self.plan_remote_search(log, log.start()..end),
                    log.search_time(query, end),
                    current,
                ),
            }
        };
        let remote = match prefix {
            Some(prefix) => self.search_remote(prefix, query).await?,
            None => None,
        };
        let local = match (remote, query) {
            (Some(_), TimeQuery::AtOrAfter(_)) => None,
            _ => self
                .context
                .env
                .host
                .blocking(|| search.run())
                .await
                .map_err(|error| self.unreadable(&error))?,
        };
        // Of two alike, the earlier counts.
        match local.into_iter().chain(remote).max_by_key(|hit| hit.timestamp) {
            Some(hit) => Ok(Some(FoundOffset {
                offset: hit.offset,
                timestamp: Some(hit.timestamp),
                epoch: Some(hit.epoch),
            })),
            None if current => Ok(None),
            None => Err(ResponseError::OffsetNotAvailable),
        }
    }

    /// The greatest epoch not above `asked`, and where it ends; `None` for an epoch yet to come.
    pub fn end_of_epoch(
        &self,
        asked: LeaderEpoch,
        believed: Option<LeaderEpoch>,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        let mut guard = self.inner.lock();
        let Inner { log, role, state, .. } = &mut *guard;
        role.leading(believed, state.leader_epoch)?;
        if asked == state.leader_epoch {
            return Ok(Some((asked, log.end())));
        }
        let (epoch, end) = log.end_of_epoch(asked);
        Ok((0..state.leader_epoch.0).contains(&asked.0).then_some((epoch.unwrap_or(asked), end)))
    }
}
