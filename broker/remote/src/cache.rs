//! The pieces that consumers are reading, in bounded memory: [`Cache`].
//!
//! A piece stays until it has been read to its end, or its reader has paused. Others wait their turn meanwhile, so
//! more readers than fit take turns and nothing is fetched twice.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::{File, Host, when};
use tailrace_log::{Chunk, CompletedTxn};
use tailrace_types::{Offset, PartitionId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::{Access, Error, Extent, Pace, Repository, Result};

/// Room is counted in these, and a piece takes at least one.
const UNIT_BYTES: usize = 4 << 10;
/// How long a half-read piece holds its room against others, and how long any stays when nobody needs the room.
const HELD_FOR: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_secs(30);
const FAILURE_KEPT_FOR: Duration = Duration::from_millis(500);
const ROOM_WAIT: Duration = Duration::from_secs(20);
const ROOM_POLL: Duration = Duration::from_millis(5);
const MAX_REQUESTS: usize = 32;
/// At about 8 KiB each.
const MAX_PAGES: usize = 512;
const MAX_COUNTS: usize = 10_000;

/// An extent's object, position and end.
pub(crate) type Key = (u64, u32, Offset);

pub(crate) fn key_of(extent: &Extent) -> Key {
    (extent.place.object.nonce, extent.place.position, extent.end)
}

pub struct Cache {
    pub(crate) host: Host,
    units: usize,
    room: Arc<Semaphore>,
    /// Held by the load that is first in line for room.
    line: tokio::sync::Mutex<()>,
    requests: Semaphore,
    pace: Pace,
    pieces: Mutex<BTreeMap<Key, Entry>>,
    pages: Mutex<BTreeMap<Key, Page>>,
    /// The gaps from an offset to its extent's end. `None` while they are being counted.
    pub(crate) gap_counts: Mutex<BTreeMap<(Key, Offset), Option<u64>>>,
    /// Pieces that a reader found there when it first came to them, and those that it waited for.
    pub hits: AtomicU64,
    pub misses: AtomicU64,
}

/// Its pieces, and when it was last used.
type Page = (Arc<[Extent]>, Instant);

struct Entry {
    load: watch::Sender<Option<Result<Arc<Cached>>>>,
    used: Instant,
    /// Nobody has asked for it yet.
    is_ahead: bool,
}

pub(crate) struct Cached {
    pub chunk: Chunk,
    /// The aborted transactions that have records in it, by the later extents that hold their markers. A restored
    /// copy shares the piece, and may have ended its transactions otherwise.
    pub aborts: Mutex<BTreeMap<Vec<Key>, Arc<[CompletedTxn]>>>,
    /// Someone has read its last batch.
    pub is_spent: AtomicBool,
    is_evicted: AtomicBool,
    room: OwnedSemaphorePermit,
}

/// How a reader came to a piece.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrival {
    Again,
    First,
    /// As reading ahead had expected.
    Foreseen,
}

impl Cache {
    pub fn new(host: Host, bytes: usize, pace: Pace) -> Arc<Cache> {
        let (units, (line, pieces, pages, gap_counts, hits, misses)) =
            ((bytes / UNIT_BYTES).max(1), Default::default());
        let (room, requests) = (Arc::new(Semaphore::new(units)), Semaphore::new(MAX_REQUESTS));
        Arc::new(Cache { host, units, room, line, requests, pace, pieces, pages, gap_counts, hits, misses })
    }

    pub fn capacity_bytes(&self) -> usize {
        self.units * UNIT_BYTES
    }

    pub fn used_bytes(&self) -> usize {
        (self.units - self.room.available_permits()) * UNIT_BYTES
    }

    /// Gives up what nobody has used for a while.
    pub fn expire(&self) {
        self.pieces.lock().retain(|_, entry| entry.used.elapsed() < KEPT_FOR || !entry.evict());
        self.pages.lock().retain(|_, (_, used)| used.elapsed() < KEPT_FOR);
        let mut counts = self.gap_counts.lock();
        if counts.len() >= MAX_COUNTS {
            counts.clear();
        }
    }

    pub(crate) fn peek(&self, extent: &Extent) -> Option<Arc<Cached>> {
        self.pieces.lock().get(&key_of(extent))?.load.borrow().clone()?.ok()
    }

    /// Begins to load the piece if need be. The load goes on whether or not anyone waits for it.
    pub(crate) fn ask(
        self: &Arc<Self>,
        repository: &Arc<Repository>,
        home: PartitionId,
        extent: &Extent,
    ) -> (Load, Arrival) {
        let mut pieces = self.pieces.lock();
        let is_crowded = pieces.len() >= 2 * self.units;
        let known = pieces.get_mut(&key_of(extent));
        match known.filter(|it| !it.has_failed() || (!it.is_ahead && it.used.elapsed() < FAILURE_KEPT_FOR)) {
            Some(entry) => {
                if !entry.has_failed() {
                    entry.used = Instant::now();
                }
                let is_foreseen = std::mem::take(&mut entry.is_ahead);
                self.hits.fetch_add(is_foreseen.into(), Relaxed);
                (Load(entry.load.clone()), if is_foreseen { Arrival::Foreseen } else { Arrival::Again })
            }
            None if is_crowded => (Load(watch::Sender::new(Some(Err(self.busy())))), Arrival::Again),
            None => {
                self.misses.fetch_add(1, Relaxed);
                (self.load(&mut pieces, repository, (home, extent), None), Arrival::First)
            }
        }
    }

    /// Returns false if there is no room to spare.
    pub(crate) fn read_ahead(
        self: &Arc<Self>,
        repository: &Arc<Repository>,
        home: PartitionId,
        extent: &Extent,
    ) -> bool {
        let mut pieces = self.pieces.lock();
        if pieces.contains_key(&key_of(extent)) {
            return true;
        }
        // A quarter is left for the pieces that readers wait for.
        let (units, Ok(_line)) = (self.units_of(extent), self.line.try_lock()) else { return false };
        let needed = units + self.units / 4;
        evict(&mut pieces, needed.saturating_sub(self.room.available_permits()), false);
        let room = self.room.clone().try_acquire_many_owned(units as u32).ok();
        let room = room.filter(|_| self.room.available_permits() + units >= needed);
        room.map(|room| self.load(&mut pieces, repository, (home, extent), Some(room))).is_some()
    }

    fn load(
        self: &Arc<Self>,
        pieces: &mut BTreeMap<Key, Entry>,
        repository: &Arc<Repository>,
        (home, extent): (PartitionId, &Extent),
        room: Option<OwnedSemaphorePermit>,
    ) -> Load {
        let load = watch::Sender::default();
        pieces.insert(
            key_of(extent),
            Entry { load: load.clone(), used: Instant::now(), is_ahead: room.is_some() },
        );
        let (this, repository, extent, done) =
            (self.clone(), repository.clone(), extent.clone(), load.clone());
        self.host.system.spawn_remote(Box::pin(async move {
            let loaded = async {
                let room = match room {
                    Some(room) => room,
                    None => timeout(ROOM_WAIT, this.make_room(&extent)).await.map_err(|_| this.busy())?,
                };
                this.pace.take(extent.place.len as usize).await;
                let _request = this.requests.acquire().await;
                let (chunk, (aborts, is_spent, is_evicted)) =
                    (repository.chunk(home, &extent).await?, Default::default());
                Ok(Arc::new(Cached { chunk, aborts, is_spent, is_evicted, room }))
            };
            let loaded = loaded.await;
            this.pieces.lock().entry(key_of(&extent)).and_modify(|entry| entry.used = Instant::now());
            done.send_replace(Some(loaded));
        }));
        Load(load)
    }

    async fn make_room(&self, extent: &Extent) -> OwnedSemaphorePermit {
        let (_line, units) = (self.line.lock().await, self.units_of(extent));
        loop {
            evict(&mut self.pieces.lock(), units.saturating_sub(self.room.available_permits()), true);
            match self.room.clone().try_acquire_many_owned(units as u32) {
                Ok(room) => return room,
                Err(_) => sleep(ROOM_POLL).await,
            }
        }
    }

    /// A batch that is larger than the cache takes all of it.
    fn units_of(&self, extent: &Extent) -> usize {
        (extent.place.len as usize).div_ceil(UNIT_BYTES).clamp(1, self.units)
    }

    fn busy(&self) -> Error {
        Error::Unavailable(
            "more is being read from the bucket than the cache holds; give the broker more memory".into(),
        )
    }

    pub(crate) async fn page(
        &self,
        repository: &Arc<Repository>,
        page: &Extent,
        access: Access,
    ) -> Result<Arc<[Extent]>> {
        if let Some((pieces, used)) = self.pages.lock().get_mut(&key_of(page)) {
            *used = Instant::now();
            return Ok(pieces.clone());
        }
        access.may_wait()?;
        let (repository, wanted) = (repository.clone(), page.clone());
        let _request = self.requests.acquire().await;
        let pieces: Arc<[Extent]> =
            self.host.remote(async move { repository.page(&wanted).await }).await?.into();
        let mut pages = self.pages.lock();
        if pages.len() >= MAX_PAGES {
            let oldest = pages.iter().min_by_key(|(_, (_, used))| *used).map(|(key, _)| *key);
            oldest.map(|key| pages.remove(&key));
        }
        pages.insert(key_of(page), (pieces.clone(), Instant::now()));
        Ok(pieces)
    }
}

/// The least wanted go first. Only a piece that is awaited takes the room of those that were read ahead.
fn evict(pieces: &mut BTreeMap<Key, Entry>, mut units: usize, is_awaited: bool) {
    if units == 0 {
        return;
    }
    let candidate = |(key, entry): (&Key, &Entry)| {
        let cached = entry.load.borrow().clone()?.ok()?;
        let rank = match cached.is_spent.load(Relaxed) {
            true => 0,
            false if entry.used.elapsed() >= HELD_FOR && (is_awaited || !entry.is_ahead) => 1,
            false => (is_awaited && entry.is_ahead).then_some(2)?,
        };
        Some((rank, entry.used, *key, cached.room.num_permits()))
    };
    let mut candidates = Vec::from_iter(pieces.iter().filter_map(candidate));
    candidates.sort_unstable();
    for (.., key, freed) in candidates {
        if units > 0 {
            pieces.remove(&key).inspect(|entry| _ = entry.evict());
            units = units.saturating_sub(freed);
        }
    }
}

impl Entry {
    fn has_failed(&self) -> bool {
        matches!(*self.load.borrow(), Some(Err(_)))
    }

    /// Returns false while it is loading.
    fn evict(&self) -> bool {
        let load = self.load.borrow();
        load.iter().flatten().for_each(|cached| cached.is_evicted.store(true, Relaxed));
        load.is_some()
    }
}

pub(crate) struct Load(watch::Sender<Option<Result<Arc<Cached>>>>);

impl Load {
    pub async fn get(self, access: Access) -> Result<Arc<Cached>> {
        if let Some(loaded) = &*self.0.borrow() {
            return loaded.clone();
        }
        access.may_wait()?;
        when(&self.0, Clone::clone).await
    }
}

/// So that a reply carries its batches like those of a segment.
impl File for Cached {
    fn size(&self) -> io::Result<u64> {
        Ok(self.chunk.batches.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let stored = self.chunk.batches.get(position as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(stored.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_all_at(&self, _: &mut [IoSlice<'_>], _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn set_size(&self, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn uncache(&self) -> io::Result<()> {
        Ok(())
    }

    fn is_cached(&self, _: u64, _: usize) -> bool {
        true
    }

    fn prefetch(&self, _: u64, _: usize) -> io::Result<()> {
        Ok(())
    }

    /// Its room is wanted back.
    fn is_deleted(&self) -> bool {
        self.is_evicted.load(Relaxed)
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        Some(&self.chunk.batches)
    }
}
