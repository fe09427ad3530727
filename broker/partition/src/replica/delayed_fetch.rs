//! How a fetch learns which of its partitions have news, without looking at the others: [`DelayedFetch`].

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A fetch that waits for records, or a fetch session.
#[derive(Default)]
pub struct DelayedFetch {
    /// A watcher adds itself once for each look at its partition, which bounds this.
    ready: Mutex<Vec<usize>>,
    wake: Notify,
}

/// A delayed fetch's interest in one partition, which it knows by a number.
pub struct FetchWatcher {
    fetch: Arc<DelayedFetch>,
    number: usize,
    /// Whether a partition's [`Watchers`] hold it, and whether those for schemas do. Each changes under their lock.
    listed: [AtomicBool; 2],
}

impl DelayedFetch {
    pub fn watcher(self: &Arc<Self>, number: usize) -> Arc<FetchWatcher> {
        Arc::new(FetchWatcher { fetch: self.clone(), number, listed: Default::default() })
    }

    /// The numbers of the partitions that have changed since they were last looked at.
    pub fn take_ready(&self) -> Vec<usize> {
        std::mem::take(&mut self.ready.lock())
    }

    pub async fn until_ready(&self) {
        while self.ready.lock().is_empty() {
            self.wake.notified().await;
        }
    }
}

const FOR_PARTITION: usize = 0;
pub(super) const FOR_SCHEMAS: usize = 1;

/// The fetches that wait for one partition's watermark or start to move or its leadership to end, or else those
/// that may wait for a schema.
#[derive(Default)]
pub(super) struct Watchers<const FOR: usize = FOR_PARTITION>(Vec<Weak<FetchWatcher>>);

impl<const FOR: usize> Watchers<FOR> {
    pub fn add(&mut self, watcher: &Arc<FetchWatcher>) {
        if watcher.listed[FOR].swap(true, Relaxed) {
            return;
        }
        // Fetches that ended are dropped whenever the list would have to grow.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|reader| reader.strong_count() > 0);
            // Or a list that stays nearly full would be searched for every fetch.
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(watcher));
    }

    pub fn wake(&mut self) {
        for watcher in self.0.drain(..).filter_map(|reader| reader.upgrade()) {
            watcher.listed[FOR].store(false, Relaxed);
            watcher.fetch.ready.lock().push(watcher.number);
            watcher.fetch.wake.notify_one();
        }
    }
}

impl<const FOR: usize> Drop for Watchers<FOR> {
    fn drop(&mut self) {
        self.wake();
    }
}
