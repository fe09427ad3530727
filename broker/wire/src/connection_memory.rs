//! One bound on what all connections keep in memory while they wait for their clients: [`ConnectionMemory`].

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

/// Less than this is not counted, so most connections never take the lock.
const FREE_BYTES: usize = 8 << 10;

/// A reply is made before its size is known, so it cannot wait for memory as a request does. Over
/// the limit, the connections that have stood still for longest are closed instead.
pub struct ConnectionMemory {
    limit_bytes: usize,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    reports: u64,
    /// By the number of their first report since they last moved.
    holders: BTreeMap<u64, (usize, Waker)>,
    bytes: usize,
    /// Of those that were told to close, and have not had their turn yet.
    leaving_bytes: usize,
}

impl Usage {
    /// Tells whether it had been told to close.
    fn release(&mut self, (report, bytes): (u64, usize)) -> bool {
        let is_leaving = self.holders.remove(&report).is_none();
        *(if is_leaving { &mut self.leaving_bytes } else { &mut self.bytes }) -= bytes;
        is_leaving
    }

    /// Tells whether there is room now.
    fn make_room(&mut self, bytes: usize, limit: usize) -> bool {
        while self.bytes + bytes > limit
            && let Some(oldest) = self.holders.first_entry()
        {
            // In a burst, all newcomers have their turn before any memory comes back.
            if self.leaving_bytes > limit / 4 && bytes > oldest.get().0 / 2 {
                return false;
            }
            let (held, waker) = oldest.remove();
            self.bytes -= held;
            self.leaving_bytes += held;
            waker.wake();
        }
        true
    }
}

/// One connection's share.
pub struct MemoryShare {
    all: Arc<ConnectionMemory>,
    /// Its number and its bytes.
    report: Option<(u64, usize)>,
}

impl ConnectionMemory {
    pub fn new(limit_bytes: usize) -> Arc<ConnectionMemory> {
        Arc::new(ConnectionMemory { limit_bytes, usage: Mutex::default() })
    }

    pub fn memory_share(self: &Arc<Self>) -> MemoryShare {
        MemoryShare { all: self.clone(), report: None }
    }
}

impl MemoryShare {
    /// Says what the connection holds as it goes to sleep, and fails if it must close. It is woken
    /// if that comes later. One connection alone may hold any amount.
    pub fn report(&mut self, bytes: usize, has_moved: bool, waker: &Waker) -> io::Result<()> {
        if bytes < FREE_BYTES && self.report.is_none() {
            return Ok(());
        }
        let (mut usage, limit) = (self.all.usage.lock(), self.all.limit_bytes);
        let kept = self.report.filter(|_| !has_moved).map(|(report, _)| report);
        let is_leaving = self.report.take().is_some_and(|report| usage.release(report));
        if bytes < FREE_BYTES {
            return Ok(());
        }
        if is_leaving || !usage.make_room(bytes, limit) {
            let why = format!(
                "unread replies and waiting requests took more than {limit} bytes in all, and this \
                 connection held {bytes}"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        let report = kept.unwrap_or(usage.reports);
        usage.reports += 1;
        usage.bytes += bytes;
        usage.holders.insert(report, (bytes, waker.clone()));
        self.report = Some((report, bytes));
        Ok(())
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        if let Some(report) = self.report {
            self.all.usage.lock().release(report);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stays(memory_share: &mut MemoryShare, mib: usize) -> bool {
        memory_share.report(mib << 20, true, Waker::noop()).is_ok()
    }

    #[test]
    fn the_longest_still_make_way() {
        let all = ConnectionMemory::new(3 << 20);
        let [mut a, mut b, mut c, mut d] = std::array::from_fn(|_| all.memory_share());
        assert!(stays(&mut a, 1) && stays(&mut b, 1) && stays(&mut c, 1) && stays(&mut a, 1));
        assert!(stays(&mut d, 1) && !stays(&mut b, 1));
        drop(d);
        assert!(stays(&mut a, 2) && stays(&mut c, 1) && stays(&mut c, 9) && stays(&mut c, 9));
        // It has sent everything since it was told to go.
        assert!(stays(&mut a, 0));
    }

    #[test]
    fn a_burst_cannot_outrun_those_that_are_leaving() {
        let all = ConnectionMemory::new(32 << 20);
        let mut burst: Vec<_> = (0..100).map(|_| all.memory_share()).collect();
        burst.retain_mut(|memory_share| stays(memory_share, 4));
        assert_eq!(burst.len(), 8 + 3);
        assert!(stays(&mut all.memory_share(), 1));
    }
}
