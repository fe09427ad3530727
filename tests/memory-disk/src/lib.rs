//! A disk in memory that can crash, lose power, fill up and fail, all from a seed: [`MemoryDisk`].
//!
//! It is as harsh as [`Disk`] allows: whatever was not synced may be lost, torn, or kept out of order.
//! [`MemoryBucket`] stands in for object storage.

mod bucket;
mod content;
mod copy;
mod disk;
mod file;
mod names;
mod state;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

pub use bucket::{MemoryBucket, Requests};
use content::{Change, Content};
pub use copy::Backup;
use fastrand::Rng;
use names::visit_files;
use parking_lot::{Mutex, MutexGuard};
use state::{ROOMY_BYTES, State};
use tailrace_host::{Disk, Open};

/// Clones share the disk. Paths are taken from its one root, whether or not they are absolute.
#[derive(Clone)]
pub struct MemoryDisk {
    state: Arc<Mutex<State>>,
    /// The process that this view belongs to, if it dies with one.
    process: Option<u64>,
}

/// What the disk has been asked to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Every call that would be a system call.
    pub operations: u64,
    /// Of files and of folders.
    pub syncs: u64,
    pub bytes_read: u64,
    /// Open now.
    pub open_files: usize,
}

fn device_error() -> io::Error {
    io::Error::other("input/output error (simulated)")
}

impl MemoryDisk {
    pub fn new(rng: Rng) -> Self {
        let (root, process, locks, capacity, fail_next_sync, failure, counts, sync_gate) = Default::default();
        let state = State { rng, root, process, locks, capacity, fail_next_sync, failure, counts, sync_gate };
        Self { state: Arc::new(Mutex::new(state)), process: None }
    }

    /// A view for the running process: all its calls fail after the next crash or power cut.
    pub fn incarnation(&self) -> Arc<dyn Disk> {
        Arc::new(self.bound_to(&self.state.lock()))
    }

    /// The process dies. Its writes stay, unsynced; its locks go, and its open files and views fail.
    /// Failures that were ordered are called off.
    pub fn crash(&self) {
        self.state.lock().end_process();
    }

    /// A crash that also loses, keeps or tears whatever was not synced.
    pub fn power_cut(&self) {
        let state = &mut *self.state.lock();
        let names = state.rng.u8(..4);
        let survives = |lucky| names == 0 || (names > 1 && lucky);
        visit_files(&state.root, &mut |dir| dir.settle(survives), &mut |file| {
            file.lose_power(&mut state.rng)
        });
        state.end_process();
    }

    /// Limits the bytes of all named files together. At the limit, no file or folder can be made.
    pub fn set_capacity(&self, bytes: u64) {
        self.state.lock().capacity = Some(bytes).filter(|bytes| *bytes < ROOMY_BYTES);
    }

    pub fn used_bytes(&self) -> u64 {
        self.state.lock().used_bytes()
    }

    /// The next sync of a file fails, and later ones succeed. Its unsynced writes never become
    /// durable, yet reads show them, after a crash too, until the file leaves the cache. What they
    /// added to the file then reads as zeros, or not at all.
    pub fn fail_next_sync(&self) {
        self.state.lock().fail_next_sync = true;
    }

    /// Other threads that sync a file wait until `work` is done.
    pub fn while_syncs_hang<T>(&self, work: impl FnOnce() -> T) -> T {
        let gate = self.state.lock().sync_gate.clone();
        let _shut = gate.lock();
        work()
    }

    /// After this many operations all fail, until the next crash, power cut or [`Self::heal`].
    pub fn fail_after(&self, operations: u64) {
        self.state.lock().failure = Some((operations, true));
    }

    /// After this many operations, one fails.
    pub fn fail_once_after(&self, operations: u64) {
        self.state.lock().failure = Some((operations, false));
    }

    /// Calls off failures and lifts the capacity.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        (state.failure, state.fail_next_sync, state.capacity) = (None, false, None);
    }

    /// A file's bytes, whatever failures have been ordered.
    pub fn peek(&self, path: &Path) -> Option<Vec<u8>> {
        Some(self.state.lock().file(path, Open::Existing).ok()?.lock().current.clone())
    }

    /// The names in a folder, whatever failures have been ordered.
    pub fn peek_names(&self, dir: &Path) -> Vec<String> {
        let dir = self.state.lock().dir(&names::parts(dir));
        dir.map_or(Vec::new(), |dir| dir.lock().current.keys().cloned().collect())
    }

    /// Flips the lowest bit of the byte at position `at`, for good.
    pub fn flip_bit(&self, path: &Path, at: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        let file = state.file(path, Open::Existing)?;
        let Content { current, synced, unsynced, .. } = &mut *file.lock();
        let at = at as usize;
        *current.get_mut(at).ok_or(ErrorKind::UnexpectedEof)? ^= 1;
        let writes = unsynced.iter_mut().filter_map(|change| match change {
            Change::Write(start, bytes) => bytes.get_mut(at.checked_sub(*start)?),
            Change::Resize(_) => None,
        });
        writes.chain(synced.get_mut(at)).for_each(|byte| *byte ^= 1);
        Ok(())
    }

    /// No file counts as cached until it is prefetched or written again.
    pub fn drop_caches(&self) {
        visit_files(&self.state.lock().root, &mut |_| {}, &mut Content::evict);
    }

    pub fn counts(&self) -> Counts {
        self.state.lock().counts
    }

    fn bound_to(&self, state: &State) -> Self {
        Self { state: self.state.clone(), process: self.process.or(Some(state.process)) }
    }

    fn alive(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        let alive = self.process.is_none_or(|process| process == state.process);
        if alive { Ok(state) } else { Err(io::Error::other("the process has crashed (simulated)")) }
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.alive()?;
        if state.next_fails() { Err(device_error()) } else { Ok(state) }
    }
}
