//! How much metadata a cluster takes on: [`Capacity`].

/// With this much memory or more, every limit has its full value.
const FULL_MEMORY_BYTES: u64 = 1 << 30;

/// Only the controller's decisions look at it. Replay never does, so brokers of any size agree.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    memory_bytes: u64,
}

impl Capacity {
    pub const FULL: Capacity = Capacity { memory_bytes: FULL_MEMORY_BYTES };

    pub fn of(memory_bytes: u64) -> Capacity {
        Capacity { memory_bytes: memory_bytes.min(FULL_MEMORY_BYTES) }
    }

    /// A limit in proportion to the memory.
    pub(crate) fn fit(self, full: usize) -> usize {
        (full as u64 * self.memory_bytes / FULL_MEMORY_BYTES) as usize
    }

    /// For the end of a refusal.
    pub(crate) fn remedy(self) -> &'static str {
        if self.memory_bytes < FULL_MEMORY_BYTES { "; brokers with more memory hold more" } else { "" }
    }
}
