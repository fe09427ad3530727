//! How a fetch learns which of its partitions have news, without looking at the others: [`Watch`].

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// One fetch's or one session's.
#[derive(Default)]
pub struct Watch {
    /// An interest adds itself once for each look at its partition, which bounds this.
    stirred: Mutex<Vec<usize>>,
    wake: Notify,
}

/// A watch's interest in one partition, which it knows by a number.
pub struct Interest {
    watch: Arc<Watch>,
    number: usize,
    /// Whether a leader's [`Readers`] hold it. It changes under that partition's lock.
    listed: AtomicBool,
}

impl Watch {
    pub fn interest(self: &Arc<Self>, number: usize) -> Arc<Interest> {
        Arc::new(Interest { watch: self.clone(), number, listed: AtomicBool::new(false) })
    }

    /// The numbers of the partitions that have changed since they were last looked at.
    pub fn take_stirred(&self) -> Vec<usize> {
        std::mem::take(&mut self.stirred.lock())
    }

    pub async fn until_stirred(&self) {
        while self.stirred.lock().is_empty() {
            self.wake.notified().await;
        }
    }
}

/// The fetches that wait for one partition's watermark or start to move, or its leadership to end.
#[derive(Default)]
pub(super) struct Readers(Vec<Weak<Interest>>);

impl Readers {
    pub fn add(&mut self, interest: &Arc<Interest>) {
        if interest.listed.swap(true, Relaxed) {
            return;
        }
        // Fetches that ended are dropped whenever the list would have to grow.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|reader| reader.strong_count() > 0);
            // Or a list that stays nearly full would be searched for every fetch.
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::downgrade(interest));
    }

    pub fn wake(&mut self) {
        for interest in self.0.drain(..).filter_map(|reader| reader.upgrade()) {
            interest.listed.store(false, Relaxed);
            interest.watch.stirred.lock().push(interest.number);
            interest.watch.wake.notify_one();
        }
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        self.wake();
    }
}
