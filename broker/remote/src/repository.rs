//! A bucket as Tailrace uses it, with checks on all that it returns: [`Repository`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tailrace_host::{Bucket, BucketCall, BucketError, Host};
use tailrace_log::{Chunk, CompletedTxn};
use tailrace_types::PartitionId;
use tokio::time::Instant;

use crate::extent::{self, PIECES_PER_PAGE, are_sound};
use crate::object::{FOLDERS, POINTS, POINTS_PER_FOLDER, point_folder, point_key};
use crate::point::{seal, unseal};
use crate::{Error, Extent, Fault, Kind, Metadata, Pace, Place, Point, Result};

const POINT: &[u8; 4] = b"TRBP";
pub(crate) const PAGE: &[u8; 4] = b"TRBX";
pub(crate) const METADATA: &[u8; 4] = b"TRBM";
/// A request that takes longer is worth telling of.
const SLOW: Duration = Duration::from_secs(3);
/// As many as S3 deletes in one request.
const KEYS_PER_DELETE: usize = 1000;

/// Use it from [`Host::remote`], since it checks and decodes where it is called.
pub struct Repository {
    pub url: String,
    pub(crate) host: Host,
    bucket: Arc<dyn Bucket>,
    /// For all that is written but the points.
    pace: Pace,
    activity: Mutex<Activity>,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// By their kind: all, and those that failed.
    pub requests: BTreeMap<&'static str, (u64, u64)>,
    pub written_bytes: u64,
    pub read_bytes: u64,
}

#[derive(Default)]
struct Activity {
    usage: Usage,
    /// When each request began that is under way, by its number.
    waiting: BTreeMap<u64, Instant>,
    next_number: u64,
}

/// A request may be given up half way.
struct Waiting<'a>(&'a Mutex<Activity>, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.lock().waiting.remove(&self.1);
    }
}

impl Repository {
    pub fn new(host: Host, url: String, bucket: Arc<dyn Bucket>, pace: Pace) -> Arc<Repository> {
        Arc::new(Repository { url, host, bucket, pace, activity: Mutex::default() })
    }

    pub fn usage(&self) -> Usage {
        self.activity.lock().usage.clone()
    }

    /// For people, while a request has long had no answer.
    pub fn slowness(&self) -> Option<String> {
        let waited = self.activity.lock().waiting.values().next()?.elapsed();
        (waited >= SLOW).then(|| {
            format!("the bucket {} has left a request unanswered for {} s", self.url, waited.as_secs())
        })
    }

    /// `None` if a key that was to be created exists.
    async fn request<T>(&self, kind: &'static str, key: &str, call: BucketCall<'_, T>) -> Result<Option<T>> {
        let _waiting = {
            let activity = &mut *self.activity.lock();
            activity.usage.requests.entry(kind).or_default().0 += 1;
            activity.next_number += 1;
            activity.waiting.insert(activity.next_number, Instant::now());
            Waiting(&self.activity, activity.next_number)
        };
        match call.await {
            Ok(answer) => Ok(Some(answer)),
            Err(BucketError::Exists) => Ok(None),
            Err(BucketError::NotFound) => {
                Err(Error::Object(Fault { key: key.into(), damage: None, offsets: None }))
            }
            Err(BucketError::Failed(why)) => {
                self.activity.lock().usage.requests.entry(kind).or_default().1 += 1;
                Err(Error::Unavailable(format!("the bucket {} fails a request to {kind}: {why}", self.url)))
            }
        }
    }

    pub(crate) async fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Bytes> {
        let bytes = self.request("get", key, self.bucket.get(key, range)).await?.unwrap_or_default();
        self.activity.lock().usage.read_bytes += bytes.len() as u64;
        Ok(bytes)
    }

    pub(crate) async fn put(&self, key: &str, parts: Vec<Bytes>) -> Result<()> {
        let bytes: usize = parts.iter().map(Bytes::len).sum();
        self.pace.take(bytes).await;
        let stored = self.request("put", key, self.bucket.put(key, parts)).await?;
        self.activity.lock().usage.written_bytes += bytes as u64;
        stored.ok_or_else(|| Error::Unavailable(format!("the bucket {} refuses to store {key}", self.url)))
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.request("list", folder, self.bucket.list(folder)).await?.unwrap_or_default())
    }

    pub(crate) async fn delete(&self, keys: &[String]) -> Result<()> {
        for keys in keys.chunks(KEYS_PER_DELETE) {
            self.request("delete", &keys[0], self.bucket.delete(keys.to_vec())).await?;
        }
        Ok(())
    }

    /// Fails as a read would if the object is missing.
    pub async fn probe(&self, key: &str) -> Result<()> {
        self.get(key, Some(0..1)).await.map(drop)
    }

    pub async fn has_point(&self, number: u64) -> Result<bool> {
        match self.probe(&point_key(number)).await {
            Err(error) if error.is_missing() => Ok(false),
            found => found.map(|()| true),
        }
    }

    /// The names in a folder that are numbers within the range, in order.
    pub(crate) async fn numbers_in(&self, folder: &str, range: Range<u64>) -> Result<Vec<u64>> {
        let names = self.list(folder).await?;
        let mut numbers =
            Vec::from_iter(names.iter().filter_map(|it| it.parse().ok()).filter(|it| range.contains(it)));
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The number of the newest point.
    pub async fn newest(&self) -> Result<Option<u64>> {
        for folder in self.numbers_in(POINTS, 0..FOLDERS).await?.into_iter().rev() {
            let within = folder * POINTS_PER_FOLDER..(folder + 1) * POINTS_PER_FOLDER;
            if let Some(newest) = self.numbers_in(&point_folder(folder), within).await?.pop() {
                return Ok(Some(newest));
            }
        }
        Ok(None)
    }

    pub async fn point(&self, number: u64) -> Result<Point> {
        let key = point_key(number);
        let point: Point = unseal(POINT, &key, &self.get(&key, None).await?)?;
        let header = &point.header;
        let is_sound = [header.horizon.number, header.snapshot, header.at.number, number].is_sorted()
            && header.at.number == number
            && point.contents.is_some() == (header.snapshot == number);
        if is_sound { Ok(point) } else { Err(Error::damaged(&key, "it is another point")) }
    }

    /// Returns false if someone else has written a point of this number.
    pub async fn create(&self, point: &Point) -> Result<bool> {
        let (key, bytes) = (point_key(point.header.at.number), seal(POINT, point));
        if self.request("put", &key, self.bucket.create(&key, bytes.clone())).await?.is_some() {
            self.activity.lock().usage.written_bytes += bytes.len() as u64;
            return Ok(true);
        }
        // A try that seemed to fail may have been the one that succeeded.
        Ok(self.get(&key, None).await? == bytes)
    }

    pub async fn read(&self, key: &str, place: &Place) -> Result<Bytes> {
        checked(key, place, self.get(key, Some(place.range())).await?)
    }

    /// Several pieces of one object, in one request.
    pub async fn chunks(&self, home: PartitionId, extents: &[&Extent]) -> Vec<Result<Chunk>> {
        let Some(first) = extents.first() else { return Vec::new() };
        let (key, ranges) = (first.key(home), extents.iter().map(|extent| extent.place.range()));
        let all = ranges.fold(first.place.range(), |all, one| all.start.min(one.start)..all.end.max(one.end));
        let stored = self.get(&key, Some(all.clone())).await;
        let decode = |extent: &&Extent| {
            let (stored, own) = (stored.as_ref().map_err(Clone::clone)?, extent.place.range());
            let own = stored
                .get((own.start - all.start) as usize..(own.end - all.start) as usize)
                .unwrap_or_default();
            // A small piece must not keep the rest in memory.
            let own = if own.len() == stored.len() { stored.clone() } else { Bytes::copy_from_slice(own) };
            extent.decode(&key, checked(&key, &extent.place, own)?)
        };
        extents.iter().map(|extent| decode(extent).map_err(|error| error.holding(extent.offsets()))).collect()
    }

    pub async fn chunk(&self, home: PartitionId, extent: &Extent) -> Result<Chunk> {
        self.chunks(home, &[extent]).await.swap_remove(0)
    }

    pub(crate) async fn aborts(&self, home: PartitionId, extent: &Extent) -> Result<Vec<CompletedTxn>> {
        let (key, start) = (extent.key(home), extent.place.range().start);
        let head = self.get(&key, Some(start..start + extent.head_bytes() as u64)).await;
        extent.decode_aborts(&key, &head.map_err(|error| error.holding(extent.offsets()))?)
    }

    /// The pieces that a page lists.
    pub async fn page(&self, page: &Extent) -> Result<Vec<Extent>> {
        let key = page.place.object.key();
        let stored = self.read(&key, &page.place).await;
        let mut pieces: Vec<Extent> = stored
            .and_then(|bytes| unseal(PAGE, &key, &bytes))
            .map_err(|error| error.holding(page.offsets()))?;
        extent::truncate(&mut pieces, page.end);
        let offsets = pieces.first().zip(pieces.last()).map(|(first, last)| first.base..last.end);
        match offsets == Some(page.offsets())
            && pieces.len() <= PIECES_PER_PAGE
            && are_sound(&pieces)
            && pieces.iter().all(|it| it.kind == Kind::Own)
        {
            true => Ok(pieces),
            false => Err(Error::damaged(&key, "it lists other offsets").holding(page.offsets())),
        }
    }

    pub async fn metadata(&self, Metadata { place, .. }: &Metadata) -> Result<Vec<u8>> {
        let key = place.object.key();
        unseal(METADATA, &key, &self.read(&key, place).await?)
    }
}

fn checked(key: &str, place: &Place, bytes: Bytes) -> Result<Bytes> {
    if bytes.len() != place.len as usize {
        Err(Error::damaged(key, "it is cut short"))
    } else if crc_fast::crc32_iscsi(&bytes) != place.crc {
        Err(Error::damaged(key, "its checksum does not match"))
    } else {
        Ok(bytes)
    }
}
