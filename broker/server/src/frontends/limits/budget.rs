//! The memory that all clients' requests share: [`Budget`].

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tailrace_host::BoxFuture;
use tailrace_wire::{ConnectionMemory, MemoryShare};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

/// Twice what clients send by default.
pub const ORDINARY_BYTES: usize = 2 << 20;

/// The memory for requests. It is split so that nobody waits for memory that a connection can keep.
#[derive(Clone)]
pub struct Budget {
    /// Buffers that last from request to request. Nobody waits for these.
    spare: Arc<Pool>,
    /// Each grant is for exactly one request.
    ordinary: Arc<Pool>,
    /// Likewise, and apart, so that a huge claim holds up no ordinary request.
    large: Arc<Pool>,
    connection_memory: Arc<ConnectionMemory>,
}

impl Budget {
    pub fn new(bytes: usize, held_bytes: usize) -> Budget {
        Budget {
            spare: Pool::new(bytes / 4),
            ordinary: Pool::new(bytes / 4),
            large: Pool::new(bytes / 2),
            connection_memory: ConnectionMemory::new(held_bytes),
        }
    }

    /// A connection's share of the further memory for unread replies and waiting requests.
    pub fn memory_share(&self) -> MemoryShare {
        self.connection_memory.memory_share()
    }

    pub fn grant(&self, bytes: usize) -> BoxFuture<'static, Result<Grant, AcquireError>> {
        let is_ordinary = bytes <= ORDINARY_BYTES && price(bytes) <= self.ordinary.total_kib;
        let pool = if is_ordinary { &self.ordinary } else { &self.large };
        Box::pin(pool.clone().grant(bytes))
    }

    pub fn try_spare(&self, permits: u32) -> Option<OwnedSemaphorePermit> {
        self.spare.kib.clone().try_acquire_many_owned(permits).ok()
    }

    pub fn is_wanted(&self) -> bool {
        [&self.ordinary, &self.large].iter().any(|pool| pool.waiting.load(Relaxed) > 0)
    }

    pub fn is_spare_tight(&self) -> bool {
        self.spare.kib.available_permits() < self.spare.total_kib as usize / 4
    }
}

/// Counted in KiB, and granted in order of asking.
struct Pool {
    kib: Arc<Semaphore>,
    total_kib: u32,
    waiting: AtomicUsize,
}

impl Pool {
    fn new(bytes: usize) -> Arc<Pool> {
        let total_kib = (bytes >> 10).clamp(1, 1 << 28);
        let kib = Arc::new(Semaphore::new(total_kib));
        Arc::new(Pool { kib, total_kib: total_kib as u32, waiting: AtomicUsize::new(0) })
    }

    /// A request that is larger than the whole pool takes all of it.
    async fn grant(self: Arc<Self>, bytes: usize) -> Result<Grant, AcquireError> {
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting);
        let _permit = self.kib.clone().acquire_many_owned(price(bytes).min(self.total_kib)).await?;
        Ok(Grant { pool: self.clone(), _permit })
    }
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// In permits.
pub fn price(bytes: usize) -> u32 {
    bytes.div_ceil(1 << 10) as u32
}

/// Memory for one request, until this is dropped.
pub struct Grant {
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Grant {
    pub fn is_wanted_by_others(&self) -> bool {
        self.pool.waiting.load(Relaxed) > 0
    }
}
