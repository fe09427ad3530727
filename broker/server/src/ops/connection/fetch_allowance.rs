//! Bounds what all connections keep between their fetches: [`FetchAllowance`].

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// In all of a broker's sessions, at some 300 bytes each. Past it, clients fetch without a session.
const MAX_KEPT_PARTITIONS: u64 = 200_000;
const MEMORY_PER_KEPT_PARTITION: u64 = 8 << 10;

/// How many more partitions a broker's sessions may keep.
pub struct FetchAllowance(Arc<Semaphore>);

impl FetchAllowance {
    pub fn new(memory_bytes: u64) -> Self {
        let partitions = (memory_bytes / MEMORY_PER_KEPT_PARTITION).min(MAX_KEPT_PARTITIONS);
        Self(Arc::new(Semaphore::new(partitions as usize)))
    }

    pub fn take(&self, partitions: u32) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_many_owned(partitions).ok()
    }
}
