//! A bucket in memory, whose objects a test can list, delete and damage: [`MemoryBucket`].

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tailrace_host::{Bucket, BucketCall, BucketError};

/// Clones share the bucket. A request takes effect when it is made, so a wrapper adds delays and repeats.
#[derive(Clone, Default)]
pub struct MemoryBucket(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    objects: BTreeMap<String, Bytes>,
    requests: Requests,
    /// How many requests are left before all fail.
    fails_after: Option<u64>,
}

/// What the bucket has been asked to do, whether or not it succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    pub gets: u64,
    /// With those that create.
    pub puts: u64,
    pub lists: u64,
    pub deletes: u64,
}

impl Requests {
    pub fn all(&self) -> u64 {
        self.gets + self.puts + self.lists + self.deletes
    }
}

/// None of these counts as a request, or fails on order.
impl MemoryBucket {
    /// In order.
    pub fn keys(&self) -> Vec<String> {
        self.0.lock().objects.keys().cloned().collect()
    }

    pub fn peek(&self, key: &str) -> Option<Bytes> {
        self.0.lock().objects.get(key).cloned()
    }

    pub fn insert(&self, key: &str, content: Bytes) {
        self.0.lock().objects.insert(key.into(), content);
    }

    pub fn remove(&self, key: &str) -> Option<Bytes> {
        self.0.lock().objects.remove(key)
    }

    /// Flips the lowest bit of the byte at position `at`, which must exist.
    pub fn flip_bit(&self, key: &str, at: usize) {
        let mut bytes = Vec::from(self.peek(key).expect("the object exists"));
        bytes[at] ^= 1;
        self.insert(key, bytes.into());
    }

    /// Another bucket, with the objects that this one has now.
    pub fn copy(&self) -> MemoryBucket {
        let objects = self.0.lock().objects.clone();
        MemoryBucket(Arc::new(Mutex::new(State { objects, ..State::default() })))
    }

    pub fn requests(&self) -> Requests {
        self.0.lock().requests
    }

    /// After this many requests all fail without effect, until [`Self::heal`].
    pub fn fail_after(&self, requests: u64) {
        self.0.lock().fails_after = Some(requests);
    }

    pub fn heal(&self) {
        self.0.lock().fails_after = None;
    }

    fn answer<T: Send + 'static>(
        &self,
        count: fn(&mut Requests) -> &mut u64,
        work: impl FnOnce(&mut BTreeMap<String, Bytes>) -> Result<T, BucketError>,
    ) -> BucketCall<'static, T> {
        let state = &mut *self.0.lock();
        *count(&mut state.requests) += 1;
        let fails = state.fails_after == Some(0);
        state.fails_after = state.fails_after.map(|left| left.saturating_sub(1));
        Box::pin(ready(match fails {
            true => Err(BucketError::Failed("it is down (simulated)".into())),
            false => work(&mut state.objects),
        }))
    }
}

impl Bucket for MemoryBucket {
    fn get<'a>(&'a self, key: &'a str, range: Option<Range<u64>>) -> BucketCall<'a, Bytes> {
        self.answer(
            |it| &mut it.gets,
            |objects| {
                let (object, range) =
                    (objects.get(key).ok_or(BucketError::NotFound)?, range.unwrap_or(0..u64::MAX));
                let end = range.end.min(object.len() as u64);
                Ok(object.slice(range.start.min(end) as usize..end as usize))
            },
        )
    }

    fn put<'a>(&'a self, key: &'a str, parts: Vec<Bytes>) -> BucketCall<'a, ()> {
        self.answer(
            |it| &mut it.puts,
            |objects| {
                objects.insert(key.into(), parts.concat().into());
                Ok(())
            },
        )
    }

    fn create<'a>(&'a self, key: &'a str, content: Bytes) -> BucketCall<'a, ()> {
        self.answer(
            |it| &mut it.puts,
            |objects| {
                if objects.contains_key(key) {
                    return Err(BucketError::Exists);
                }
                objects.insert(key.into(), content);
                Ok(())
            },
        )
    }

    fn list<'a>(&'a self, folder: &'a str) -> BucketCall<'a, Vec<String>> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.answer(
            |it| &mut it.lists,
            |objects| {
                let within = objects.range(prefix.clone()..).map_while(|(key, _)| key.strip_prefix(&prefix));
                let names = BTreeSet::from_iter(within.filter_map(|rest| rest.split('/').next()));
                // Callers must not count on an order.
                Ok(names.into_iter().rev().map(String::from).collect())
            },
        )
    }

    fn delete(&self, keys: Vec<String>) -> BucketCall<'_, ()> {
        self.answer(
            |it| &mut it.deletes,
            |objects| {
                keys.iter().for_each(|key| drop(objects.remove(key)));
                Ok(())
            },
        )
    }
}
