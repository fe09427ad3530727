//! Object storage whose requests are delayed, fail, and are repeated: [`Store`].
//!
//! A request takes effect in the store's own time, so it outlives the process that made it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;
use tailrace_host::{Bucket, BucketCall, BucketError, BucketRole, Buckets};
use tailrace_memory_disk::MemoryBucket;
use tokio::sync::oneshot;

use crate::machine::wall_clock_ms;

/// How long after its caller gave up a write may still land.
const LATEST_LANDING_MS: i64 = 3000;

pub const FAILURE: &str = "it is down (simulated)";
pub const POINTS: &str = "bucket: points created";
pub const SWEEPS: &str = "bucket: deletions by a sweep";
pub const LATE: &str = "bucket: writes that landed late or twice";

pub struct Store {
    rng: Rng,
    buckets: BTreeMap<String, MemoryBucket>,
    /// Of a hundred requests, outside any outage.
    pub mishaps: u8,
    pub outages: Vec<Outage>,
    under_way: BTreeMap<(i64, u64), Landing>,
    landings: u64,
    pub requests: u64,
    pub writes: Vec<Write>,
    pub counts: BTreeMap<&'static str, u64>,
}

type Landing = Box<dyn FnOnce(&mut Store) + Send>;
pub type SharedStore = Arc<Mutex<Store>>;

pub struct Outage {
    /// `None` for all brokers.
    pub broker: Option<usize>,
    pub until_ms: i64,
    /// Otherwise requests fail.
    pub hangs: bool,
}

/// A request to change a bucket.
pub struct Write {
    pub url: String,
    pub key: String,
    pub by_restored: bool,
    pub asked_ms: i64,
    /// The number of the point that it has created, and when.
    pub created: Option<(u64, i64)>,
}

impl Store {
    pub fn new(rng: Rng, mishaps: u8) -> SharedStore {
        let (buckets, outages, under_way, landings, requests, writes, counts) = Default::default();
        Arc::new(Mutex::new(Store {
            rng,
            buckets,
            mishaps,
            outages,
            under_way,
            landings,
            requests,
            writes,
            counts,
        }))
    }

    pub fn bucket(&mut self, url: &str) -> &mut MemoryBucket {
        self.buckets.entry(url.into()).or_default()
    }

    /// Carries out the requests that have arrived.
    pub fn advance(&mut self, now_ms: i64) {
        while let Some(due) = self.under_way.first_entry().filter(|entry| entry.key().0 <= now_ms) {
            due.remove()(self);
        }
    }

    pub fn point_created_ms(&self, url: &str, number: u64) -> Option<i64> {
        let created = self.writes.iter().filter(|write| write.url == url).filter_map(|write| write.created);
        created.filter(|(point, _)| *point == number).map(|(_, ms)| ms).min()
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn at(&mut self, ms: i64, action: impl FnOnce(&mut Store) + Send + 'static) {
        self.landings += 1;
        self.under_way.insert((ms, self.landings), Box::new(action));
    }

    /// Mostly quick and now and then slow, so that requests overtake one another.
    fn latency_ms(&mut self) -> i64 {
        let longest = if self.rng.u8(..60) == 0 { 400 } else { 12 };
        self.rng.i64(0..longest)
    }

    fn draw_fate(&mut self, is_down: bool) -> Fate {
        match self.rng.u8(..5) {
            _ if !is_down && self.rng.u8(..100) >= self.mishaps => Fate::Answered,
            0 => Fate::AnswerLost,
            1 => Fate::LandsLate,
            2 if !is_down => Fate::Retried,
            3 if !is_down => Fate::RepeatedLate,
            _ => Fate::Refused,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Answered,
    Refused,
    AnswerLost,
    /// After its caller was told that it failed.
    LandsLate,
    /// The caller gets the answer to the second try.
    Retried,
    /// A try that was given up lands after the one that was answered.
    RepeatedLate,
}

/// One broker's way to the store.
#[derive(Clone)]
pub struct Access {
    pub store: SharedStore,
    pub broker: usize,
    pub is_restored: bool,
}

impl Buckets for Access {
    fn open(&self, url: &str, _: BucketRole) -> Result<Arc<dyn Bucket>, String> {
        Ok(Arc::new(Opened { access: self.clone(), url: url.into() }))
    }
}

struct Opened {
    access: Access,
    url: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Read,
    Put,
    Create,
    Delete,
}

impl Opened {
    async fn request<T: Send + 'static>(
        &self,
        verb: Verb,
        key: &str,
        effect: impl Fn(&MemoryBucket, &str) -> Result<T, BucketError> + Send + Sync + 'static,
    ) -> Result<T, BucketError> {
        let (answer, answered) = oneshot::channel();
        let way_back_ms = {
            let (store, now) = (&mut *self.access.store.lock(), wall_clock_ms());
            store.requests += 1;
            store.outages.retain(|outage| outage.until_ms > now);
            let outage = store.outages.iter().find(|it| it.broker.is_none_or(|id| id == self.access.broker));
            let is_down = outage.is_some_and(|it| !it.hangs);
            let arrival = outage.filter(|it| it.hangs).map_or(now, |it| it.until_ms) + store.latency_ms();
            let (fate, land) = (store.draw_fate(is_down), self.landing(store, verb, key, effect));
            if matches!(fate, Fate::LandsLate | Fate::RepeatedLate) && verb != Verb::Read {
                let (late, land) = (arrival + store.rng.i64(1..LATEST_LANDING_MS), land.clone());
                store.count(LATE);
                store.at(late, move |store| drop(land(store, late)));
            }
            store.at(arrival, move |store| {
                if matches!(fate, Fate::AnswerLost | Fate::Retried) {
                    land(store, arrival).ok();
                }
                match fate {
                    Fate::Answered | Fate::Retried | Fate::RepeatedLate => {
                        drop(answer.send(land(store, arrival)))
                    }
                    Fate::Refused | Fate::AnswerLost | Fate::LandsLate => {
                        store.count("bucket: requests that failed")
                    }
                }
            });
            store.latency_ms()
        };
        let outcome = answered.await.unwrap_or_else(|_| Err(BucketError::Failed(FAILURE.into())));
        tokio::time::sleep(Duration::from_millis(way_back_ms as u64)).await;
        outcome
    }

    /// Notes a request, and returns what carries it out at a given time.
    fn landing<T, F: Fn(&MemoryBucket, &str) -> Result<T, BucketError>>(
        &self,
        store: &mut Store,
        verb: Verb,
        key: &str,
        effect: F,
    ) -> Arc<impl Fn(&mut Store, i64) -> Result<T, BucketError> + use<T, F>> {
        let (url, key, index) = (self.url.clone(), key.to_owned(), store.writes.len());
        if verb != Verb::Read {
            let (by_restored, asked_ms) = (self.access.is_restored, wall_clock_ms());
            store.writes.push(Write {
                url: url.clone(),
                key: key.clone(),
                by_restored,
                asked_ms,
                created: None,
            });
        }
        Arc::new(move |store: &mut Store, now_ms| {
            let outcome = effect(store.bucket(&url), &key)?;
            match verb {
                Verb::Create => {
                    let number = key.rsplit('/').next().and_then(|it| it.parse().ok());
                    store.writes[index]
                        .created
                        .get_or_insert((number.expect("only points are created"), now_ms));
                    store.count(POINTS);
                }
                Verb::Delete => store.count(SWEEPS),
                Verb::Put => store.count("bucket: objects stored"),
                Verb::Read => store.count("bucket: reads"),
            }
            Ok(outcome)
        })
    }
}

fn at_once<T>(mut call: BucketCall<'_, T>) -> Result<T, BucketError> {
    match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("a bucket in memory never waits"),
    }
}

impl Bucket for Opened {
    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> BucketCall<'a, Bytes> {
        Box::pin(self.request(Verb::Read, key, move |bucket, key| at_once(bucket.get(key, range.clone()))))
    }

    fn put<'a>(&'a self, key: &'a str, parts: Vec<Bytes>) -> BucketCall<'a, ()> {
        Box::pin(self.request(Verb::Put, key, move |bucket, key| at_once(bucket.put(key, parts.clone()))))
    }

    fn create<'a>(&'a self, key: &'a str, content: Bytes) -> BucketCall<'a, ()> {
        Box::pin(
            self.request(Verb::Create, key, move |bucket, key| at_once(bucket.create(key, content.clone()))),
        )
    }

    fn list<'a>(&'a self, folder: &'a str) -> BucketCall<'a, Vec<String>> {
        Box::pin(self.request(Verb::Read, folder, |bucket, folder| at_once(bucket.list(folder))))
    }

    fn delete(&self, keys: Vec<String>) -> BucketCall<'_, ()> {
        Box::pin(async move {
            let first = keys.first().cloned().unwrap_or_default();
            self.request(Verb::Delete, &first, move |bucket, _| at_once(bucket.delete(keys.clone()))).await
        })
    }
}
