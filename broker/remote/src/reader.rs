//! Reading one partition's records from the bucket: [`Reader`].

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tailrace_log::{Aborted, Chunk, CompletedTxn, Slice, TimeQuery, TimedOffset, Wanted};
use tailrace_types::{Offset, Timestamp};

use crate::cache::{Arrival, Cached, key_of};
use crate::extent::overlapping;
use crate::{Archive, Cache, Error, Extent, Kind, Repository, Result};

/// In pieces: for a reader that may want only one record, and for one that has gone on.
const FIRST_READ_AHEAD: usize = 1;
const READ_AHEAD: usize = 16;
/// For work in the background, which passes the cache by.
const PIECES_AT_ONCE: usize = 4;
/// Such work has many pieces, and would otherwise begin again for each one that fails.
const TRIES: usize = 3;
/// Of one cached piece. Each merge of the extents after it makes another.
const MAX_ABORT_LISTS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Fail with [`Error::NotCached`] rather than wait.
    Cached,
    Waiting,
}

impl Access {
    pub(crate) fn may_wait(self) -> Result<()> {
        if self == Access::Waiting { Ok(()) } else { Err(Error::NotCached) }
    }
}

/// It sees the archive as it was at one point. Objects outlast that by the backup's retention.
#[derive(Clone)]
pub struct Reader {
    pub repository: Arc<Repository>,
    pub cache: Arc<Cache>,
    pub archive: Arc<Archive>,
}

impl Reader {
    /// Batches of one piece, for a log that has those from `local_start` on itself. The aborted transactions among
    /// them are those whose markers lie below that, and perhaps others.
    pub async fn read(
        &self,
        wanted: Wanted,
        local_start: Offset,
        needs_aborts: bool,
        access: Access,
    ) -> Result<Option<(Slice, Option<Arc<[CompletedTxn]>>)>> {
        let piece = self.piece_at(wanted.from, access).await?;
        let (load, arrival) = self.cache.ask(&self.repository, self.archive.home, &piece);
        if arrival != Arrival::Again {
            let count = if arrival == Arrival::Foreseen { READ_AHEAD } else { FIRST_READ_AHEAD };
            self.cache
                .host
                .system
                .spawn_remote(Box::pin(self.clone().read_ahead(piece.end..local_start, count)));
        }
        let cached = load.get(access).await?;
        let aborts =
            if needs_aborts { Some(self.cached_aborts(&cached, local_start, access).await?) } else { None };
        let slice = cached.chunk.slice(wanted, cached.clone());
        cached
            .is_spent
            .store(slice.as_ref().is_some_and(|it| it.next >= piece.end.min(local_start)), Relaxed);
        Ok(slice.map(|slice| (slice, aborts)))
    }

    async fn read_ahead(self, offsets: Range<Offset>, count: usize) {
        let mut pieces = std::pin::pin!(self.pieces(offsets, |_| true).take(count));
        while let Some(Ok(piece)) = pieces.next().await
            && self.cache.read_ahead(&self.repository, self.archive.home, &piece)
        {}
    }

    pub async fn piece_at(&self, offset: Offset, access: Access) -> Result<Extent> {
        let absent =
            || Error::Refused(format!("the bucket {} does not have offset {offset}", self.repository.url));
        let extent = self.archive.extent_at(offset).ok_or_else(absent)?;
        if extent.kind != Kind::Page {
            return Ok(extent.clone());
        }
        let pieces = self.cache.page(&self.repository, extent, access).await?;
        overlapping(&pieces, &(offset..offset.next())).first().cloned().ok_or_else(absent)
    }

    /// Those that reach into the offsets, in order. `is_wanted` is asked of pages too.
    pub fn pieces(
        &self,
        offsets: Range<Offset>,
        is_wanted: impl Fn(&Extent) -> bool + Copy + Send,
    ) -> impl Stream<Item = Result<Extent>> + Send {
        let mut listed = overlapping(&self.archive.extents, &offsets).iter();
        let lists = stream::repeat(offsets).scan((), move |(), offsets| {
            let extent = listed.find(|extent| is_wanted(extent));
            async move {
                let pieces = match extent? {
                    page if page.kind == Kind::Page => {
                        self.cache.page(&self.repository, page, Access::Waiting).await
                    }
                    piece => Ok([piece.clone()].into()),
                };
                let wanted = |pieces: Arc<[Extent]>| {
                    Vec::from_iter(
                        overlapping(&pieces, &offsets).iter().filter(|it| is_wanted(it)).cloned().map(Ok),
                    )
                };
                Some(stream::iter(pieces.map_or_else(|error| vec![Err(error)], wanted)))
            }
        });
        lists.flatten()
    }

    /// For work in the background.
    pub fn chunks(&self, offsets: Range<Offset>) -> impl Stream<Item = Result<(Extent, Chunk)>> + Send {
        let fetch = |piece: Extent| {
            let (repository, home) = (self.repository.clone(), self.archive.home);
            self.cache.host.remote(async move {
                let mut tries = 1..TRIES;
                loop {
                    match repository.chunk(home, &piece).await {
                        Err(Error::Unavailable(_)) if tries.next().is_some() => {}
                        chunk => return chunk.map(|chunk| (piece, chunk)),
                    }
                }
            })
        };
        self.pieces(offsets, |_| true).map_ok(fetch).try_buffered(PIECES_AT_ONCE)
    }

    async fn cached_aborts(
        &self,
        cached: &Cached,
        below: Offset,
        access: Access,
    ) -> Result<Arc<[CompletedTxn]>> {
        let end = cached.chunk.offsets.end;
        if end > self.archive.last_stable() && self.archive.end < below {
            return Err(Error::Unavailable("this broker has yet to read the newest backup point".into()));
        }
        let later = overlapping(&self.archive.extents, &(end..self.archive.end)).iter();
        let keys =
            Vec::from_iter(later.filter(|it| it.earliest_abort.is_some_and(|first| first < end)).map(key_of));
        if let Some(aborts) = cached.aborts.lock().get(&keys) {
            return Ok(aborts.clone());
        } else if !keys.is_empty() {
            access.may_wait()?;
        }
        let aborts: Arc<[CompletedTxn]> = self.aborts_among(&cached.chunk).await?.into();
        let mut known = cached.aborts.lock();
        if known.len() >= MAX_ABORT_LISTS {
            known.clear();
        }
        known.insert(keys, aborts.clone());
        Ok(aborts)
    }

    /// The aborted transactions that have records in the chunk, as far as the archive has their markers.
    pub async fn aborts_among(&self, chunk: &Chunk) -> Result<Vec<CompletedTxn>> {
        let (end, mut aborts) = (chunk.offsets.end, chunk.aborts.clone());
        let reaches = move |extent: &Extent| extent.earliest_abort.is_some_and(|first| first < end);
        let mut later = std::pin::pin!(self.pieces(end..self.archive.end, reaches));
        while let Some(piece) = later.try_next().await? {
            let (repository, home) = (self.repository.clone(), self.archive.home);
            let own = match self.cache.peek(&piece) {
                Some(cached) => cached.chunk.aborts.clone(),
                None => self.cache.host.remote(async move { repository.aborts(home, &piece).await }).await?,
            };
            aborts.extend(own.into_iter().filter(|txn| txn.first < end && end <= txn.marker));
        }
        Ok(aborts)
    }

    pub async fn search_time(&self, query: TimeQuery, offsets: Range<Offset>) -> Result<Option<TimedOffset>> {
        match query {
            TimeQuery::AtOrAfter(time) => self.first_at(time, offsets).await,
            TimeQuery::Greatest => self.greatest(offsets).await,
        }
    }

    async fn first_at(&self, time: Timestamp, offsets: Range<Offset>) -> Result<Option<TimedOffset>> {
        let mut pieces = std::pin::pin!(self.pieces(offsets.clone(), move |it| it.max_timestamp >= time));
        while let Some(piece) = pieces.try_next().await? {
            let offsets = offsets.clone();
            if let Some(found) = self.examine(&piece, move |chunk| chunk.first_at(time, offsets)).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// An extent's timestamp is only a bound, since its record may lie outside the offsets.
    async fn greatest(&self, offsets: Range<Offset>) -> Result<Option<TimedOffset>> {
        let rank = |time: Timestamp, offset: Offset| (time, std::cmp::Reverse(offset));
        let (mut candidates, mut best) =
            (overlapping(&self.archive.extents, &offsets).to_vec(), None::<TimedOffset>);
        loop {
            candidates.sort_by_key(|extent| rank(extent.max_timestamp, extent.base));
            let may_win = |it: &Extent| {
                best.map(|best| rank(best.timestamp, best.offset)) < Some(rank(it.max_timestamp, it.base))
            };
            let Some(extent) = candidates.pop().filter(|it| it.max_timestamp.0 >= 0 && may_win(it)) else {
                return Ok(best);
            };
            if extent.kind == Kind::Page {
                let pieces = self.cache.page(&self.repository, &extent, Access::Waiting).await?;
                candidates.extend_from_slice(overlapping(&pieces, &offsets));
            } else {
                let offsets = offsets.clone();
                let found = self.examine(&extent, move |chunk| chunk.greatest(offsets)).await?;
                best = best.into_iter().chain(found).max_by_key(|it| rank(it.timestamp, it.offset));
            }
        }
    }

    async fn examine<T: Send + 'static>(
        &self,
        piece: &Extent,
        look: impl FnOnce(&Chunk) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (load, arrival) = self.cache.ask(&self.repository, self.archive.home, piece);
        let (cached, host) = (load.get(Access::Waiting).await?, self.cache.host.clone());
        cached.is_spent.fetch_or(arrival == Arrival::First, Relaxed);
        let seen =
            self.cache.host.remote(async move { host.blocking(move || look(&cached.chunk)).await }).await;
        seen.map_err(|why| Error::damaged(&piece.key(self.archive.home), why).holding(piece.offsets()))
    }

    /// How many of these offsets hold nothing for a consumer. It does not wait: where it has to read, it gives
    /// fewer until that has been done.
    pub fn gaps(&self, offsets: Range<Offset>) -> u64 {
        let count = |extent: &Extent| {
            let exact = self.gaps_from(extent, offsets.start).zip(self.gaps_from(extent, offsets.end));
            exact.map_or_else(|| extent.least_gaps(&offsets), |(all, after)| all.saturating_sub(after))
        };
        overlapping(&self.archive.extents, &offsets).iter().map(count).sum()
    }

    fn gaps_from(&self, extent: &Extent, from: Offset) -> Option<u64> {
        let all = extent.least_gaps(&extent.offsets());
        if from >= extent.end || all == 0 {
            return Some(0);
        } else if from <= extent.base {
            return Some(all);
        }
        let key = (key_of(extent), from);
        *self.cache.gap_counts.lock().entry(key).or_insert_with(|| {
            let (this, end) = (self.clone(), extent.end);
            self.cache.host.system.spawn_remote(Box::pin(async move {
                match this.count_gaps(from..end).await {
                    Ok(gaps) => this.cache.gap_counts.lock().insert(key, Some(gaps)),
                    Err(_) => this.cache.gap_counts.lock().remove(&key),
                };
            }));
            None
        })
    }

    /// Like [`Reader::gaps`], and it waits.
    pub async fn count_gaps(&self, offsets: Range<Offset>) -> Result<u64> {
        let mut gaps = 0;
        for extent in overlapping(&self.archive.extents, &offsets) {
            let within = offsets.start.max(extent.base)..offsets.end.min(extent.end);
            if within == extent.offsets() || extent.least_gaps(&extent.offsets()) == 0 {
                gaps += extent.least_gaps(&within);
                continue;
            }
            let mut pieces = std::pin::pin!(self.pieces(within.clone(), |_| true));
            while let Some(piece) = pieces.try_next().await? {
                gaps += self.gaps_in(&piece, within.start.max(piece.base)..within.end.min(piece.end)).await?;
            }
        }
        Ok(gaps)
    }

    async fn gaps_in(&self, piece: &Extent, offsets: Range<Offset>) -> Result<u64> {
        if offsets == piece.offsets() || piece.least_gaps(&piece.offsets()) == 0 {
            return Ok(piece.least_gaps(&offsets));
        }
        let chunk = self.examine(piece, |chunk| Ok(chunk.clone())).await?;
        let aborted = Aborted::of(self.aborts_among(&chunk).await?);
        let [all, after] = [offsets.start, offsets.end].map(|from| chunk.count_records(from, &aborted));
        Ok(((offsets.end - offsets.start) as u64).saturating_sub(all.saturating_sub(after)))
    }
}
