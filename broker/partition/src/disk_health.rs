//! Whether the disk has room and still answers: [`DiskHealth`].

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use parking_lot::Mutex;
use tailrace_host::{Open, Space, is_device_error};
use tokio::time::{Instant, sleep, timeout};

use crate::environment::Environment;

const MEASURE_EVERY: Duration = Duration::from_millis(500);
const PROBE_EVERY: Duration = Duration::from_secs(2);
/// More batches than a broker takes between two measurements.
const MAX_BATCHES_BETWEEN: i64 = 1 << 22;
/// A failing disk fails every write, and one line says as much as a million.
const COMPLAIN_EVERY: Duration = Duration::from_secs(5);
/// Long enough for a leader to hand over.
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(3);

/// Some room is kept back, so that on a nearly full disk commits, elections, deletes and restarts
/// still work. Followers may use half of it, so that they can take what their leader has accepted.
pub struct DiskHealth {
    /// Free bytes less the reserve, as last measured, less what has been admitted since.
    room: AtomicI64,
    reserve: AtomicI64,
    /// The size of the last batch that a producer was refused, until there is room for it.
    refused: AtomicI64,
    stalled: AtomicBool,
    complained: Mutex<Option<Instant>>,
    /// At most one for each partition, and none for long.
    failures: Mutex<BTreeMap<String, Instant>>,
}

impl Default for DiskHealth {
    fn default() -> DiskHealth {
        let (reserve, refused, stalled, complained, failures) = Default::default();
        DiskHealth { room: AtomicI64::new(i64::MAX), reserve, refused, stalled, complained, failures }
    }
}

impl DiskHealth {
    /// Takes a first measurement, and goes on watching on the control thread, which never waits for the disk.
    pub async fn watch(self: &Arc<Self>, env: &Arc<Environment>) {
        let mut was_full = measure(env, self, false).await;
        let (watched, health) = (env.clone(), self.clone());
        env.spawn_control(async move {
            loop {
                sleep(MEASURE_EVERY).await;
                was_full = measure(&watched, &health, was_full).await;
            }
        });
        env.spawn_control(probe(env.clone(), self.clone()));
    }

    pub fn admits_producer(&self, bytes: usize) -> bool {
        let admitted = self.admits(bytes, 0);
        if !admitted && bytes > 0 {
            self.refused.store(bytes as i64, Relaxed);
        }
        admitted
    }

    pub fn admits_replica(&self, bytes: usize) -> bool {
        self.admits(bytes, -self.reserve.load(Relaxed) / 2)
    }

    fn admits(&self, bytes: usize, floor: i64) -> bool {
        // Batches too small to fill the disk go uncounted, so that threads need not take turns here.
        (bytes as i64) < self.room.load(Relaxed) / MAX_BATCHES_BETWEEN
            || self
                .room
                .try_update(Relaxed, Relaxed, |room| {
                    room.checked_sub(bytes as i64).filter(|left| *left >= floor)
                })
                .is_ok()
    }

    /// Compaction may use some of the reserve, since it is what frees room.
    pub fn room_for_compaction(&self) -> u64 {
        self.room.load(Relaxed).saturating_add(self.reserve.load(Relaxed) / 4).max(0) as u64
    }

    /// Refusals keep the room from ever running out, so what counts is whether the last one stands.
    pub fn is_full(&self) -> bool {
        self.room.load(Relaxed) < self.refused.load(Relaxed)
    }

    /// Whether less than twice the reserve is free.
    pub fn is_short(&self) -> bool {
        self.room.load(Relaxed) < self.reserve.load(Relaxed) || self.is_full()
    }

    /// Too little to take over a partition. The margin keeps equally full brokers from passing it around.
    pub fn lacks_room(&self) -> bool {
        self.is_full() || self.room.load(Relaxed) < self.reserve.load(Relaxed) / 2
    }

    /// Whether a write to this partition has failed a moment ago.
    pub fn has_just_failed(&self, partition: &str) -> bool {
        self.failures.lock().get(partition).is_some_and(|at| at.elapsed() < FAILURE_COUNTS_FOR)
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled.load(Relaxed)
    }

    pub fn note_write_error(&self, partition: &str, error: &io::Error) {
        self.failures.lock().insert(partition.into(), Instant::now());
        let mut complained = self.complained.lock();
        if complained.is_none_or(|last| last.elapsed() >= COMPLAIN_EVERY) {
            *complained = Some(Instant::now());
            tracing::error!(partition, %error, "cannot write to the disk");
        }
    }

    /// Returns whether producers are refused.
    fn measured(&self, space: Space, reserve_setting: Option<u64>) -> bool {
        let reserve = reserve_setting.unwrap_or((space.total_bytes / 20).clamp(8 << 20, 1 << 30));
        let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
        self.failures.lock().retain(|_, at| at.elapsed() < FAILURE_COUNTS_FOR);
        self.reserve.store(signed(reserve), Relaxed);
        self.room.store(signed(space.free_bytes) - signed(reserve), Relaxed);
        let full = self.is_full();
        if !full {
            self.refused.store(0, Relaxed);
        }
        full
    }
}

async fn measure(env: &Arc<Environment>, health: &DiskHealth, was_full: bool) -> bool {
    let this = env.clone();
    let Ok(space) = env.host.blocking(move || this.data.disk.space(&this.data.root)).await else {
        return was_full;
    };
    let full = health.measured(space, env.settings().disk_reserve_bytes);
    match (was_full, full) {
        (false, true) => {
            tracing::warn!(space.free_bytes, "the disk is nearly full, so producers are refused")
        }
        (true, false) => tracing::info!(space.free_bytes, "the disk has room again"),
        _ => {}
    }
    full
}

/// Appends only reach the page cache, so it takes a sync to notice a disk that has stopped.
async fn probe(env: Arc<Environment>, health: Arc<DiskHealth>) {
    let limit = env.settings().disk_stall_timeout;
    loop {
        sleep(PROBE_EVERY.min(limit)).await;
        let this = env.clone();
        let mut synced = std::pin::pin!(env.host.blocking(move || {
            let file = this.data.disk.open(&this.data.root.join("probe"), Open::OrCreate)?;
            file.write_all_at(&mut [IoSlice::new(b"This file shows that the disk answers.\n")], 0)?;
            file.sync()
        }));
        let result = match timeout(limit, &mut synced).await {
            Ok(result) => result,
            Err(_) => {
                tracing::error!(
                    "the disk has not answered for {limit:?}; giving up all partitions until it does"
                );
                health.stalled.store(true, Relaxed);
                let result = synced.await;
                health.stalled.store(false, Relaxed);
                result
            }
        };
        match result {
            Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem || is_device_error(&error) => {
                return env.fail(format!("the disk has failed: {error}"));
            }
            Err(error) => health.note_write_error("", &error),
            Ok(()) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_disk_is_full_from_the_first_refusal_until_that_batch_would_fit() {
        let health = DiskHealth::default();
        let with_free = |free_bytes| health.measured(Space { total_bytes: 10_000, free_bytes }, Some(1000));
        assert!(with_free(999));
        assert!(!with_free(1100) && !health.is_full());
        assert!(!health.admits_producer(200) && health.is_full());
        assert!(with_free(1199));
        assert!(!with_free(1200) && !with_free(1100));
    }
}
