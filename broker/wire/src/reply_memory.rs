//! The memory for records that replies carry themselves: [`ReplyMemory`], and one reply's [`Lease`].

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::timeout;

/// A fetch that has waited this long is answered without records, well before its client gives up.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// What a reply reads at a time, and the same while others wait, so that more of them get a turn.
const STEP_BYTES: usize = 1 << 20;
const CROWDED_STEP_BYTES: usize = 256 << 10;
/// A reply stops growing at this fraction of the whole.
const SHARES: usize = 8;

/// Granted in order of asking. Only a reply that holds none waits, so replies cannot deadlock.
pub struct ReplyMemory {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    waiting: AtomicUsize,
    /// Held by the first in line.
    line: Mutex<()>,
    freed: Notify,
}

impl ReplyMemory {
    pub fn new(limit_bytes: usize) -> Arc<ReplyMemory> {
        let (used_bytes, waiting, line, freed) = Default::default();
        Arc::new(ReplyMemory { limit_bytes, used_bytes, waiting, line, freed })
    }

    pub fn used_bytes(&self) -> usize {
        self.used_bytes.load(Relaxed)
    }

    pub fn is_wanted(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    /// A batch that is larger than the whole is sent alone.
    fn try_take(&self, bytes: usize) -> bool {
        let taken = |used| (used == 0 || used + bytes <= self.limit_bytes).then_some(used + bytes);
        self.used_bytes.try_update(SeqCst, SeqCst, taken).is_ok()
    }

    async fn take(&self, bytes: usize) {
        self.waiting.fetch_add(1, SeqCst);
        let _waiting = Waiting(&self.waiting);
        let _first = self.line.lock().await;
        while !self.try_take(bytes) {
            self.freed.notified().await;
        }
    }

    fn give_back(&self, bytes: usize) {
        self.used_bytes.fetch_sub(bytes, SeqCst);
        if self.is_wanted() {
            self.freed.notify_one();
        }
    }
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Taken before records are read into memory, and kept until they are sent. An empty one costs nothing.
#[derive(Default)]
pub struct Lease {
    memory: Option<Arc<ReplyMemory>>,
    bytes: usize,
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How much its reply should read next.
    pub fn step_bytes(&self, memory: &ReplyMemory) -> usize {
        match (self.bytes, memory.is_wanted()) {
            (0, false) => STEP_BYTES,
            (0, true) => CROWDED_STEP_BYTES,
            (held, false) if held < memory.limit_bytes / SHARES => STEP_BYTES,
            _ => 0,
        }
    }

    /// Tells whether it got the bytes.
    pub async fn grow(&mut self, memory: &Arc<ReplyMemory>, bytes: usize, may_wait: bool) -> bool {
        let is_granted = (!memory.is_wanted() && memory.try_take(bytes))
            // Boxed, or every fetch would carry room for the wait.
            || (may_wait && self.bytes == 0 && Box::pin(timeout(MAX_WAIT, memory.take(bytes))).await.is_ok());
        if is_granted {
            self.memory.get_or_insert_with(|| memory.clone());
            self.bytes += bytes;
        }
        is_granted
    }

    /// Replaces a grant by what was built with it: mostly less, and more if it compressed worse.
    pub fn settle(&mut self, granted: usize, built: usize) {
        if let Some(memory) = &self.memory {
            memory.used_bytes.fetch_add(built, SeqCst);
            memory.give_back(granted);
            self.bytes = self.bytes + built - granted;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.settle(self.bytes, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_reply_is_not_overtaken_and_a_holder_never_waits() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {
            let memory = ReplyMemory::new(100);
            let [mut holder, mut large, mut small] = std::array::from_fn(|_| Lease::default());
            assert!(holder.grow(&memory, 60, true).await);
            assert!(!holder.grow(&memory, 60, true).await);
            let (granted, ()) = tokio::join!(biased; large.grow(&memory, 150, true), async {
                assert!(!small.grow(&memory, 1, false).await);
                drop(holder);
            });
            assert!(granted && !memory.is_wanted());
            large.settle(150, 30);
            assert_eq!(memory.used_bytes(), 30);
            drop(large);
            assert_eq!(memory.used_bytes(), 0);
        });
    }
}
