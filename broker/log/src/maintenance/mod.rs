//! Background work on a log's files: syncing, checkpointing and deleting. See [`Maintenance`].
//!
//! This file begins and finishes it, under the log's lock.

mod job;
mod schedule;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

pub(crate) use schedule::Checkpoints;
use schedule::{Outline, has_passed};
use tailrace_types::{Offset, Timestamp};

use crate::checkpoint::{Checkpoint, Snapshot};
use crate::folder::{Folder, Tombstone};
use crate::recent::Recent;
use crate::segment::{Files, Segment};
use crate::{Log, SyncError};

/// Keeps thousands of logs from trying a full disk at every tick.
const RETRY_MS: u64 = 5000;

pub struct Maintenance {
    folder: Arc<Folder>,
    /// Every segment's files. The first `deletable` lie below the log's start, or were evicted.
    files: Vec<Arc<Files>>,
    deletable: usize,
    live: Vec<(Offset, u32)>,
    tombstone: Option<Tombstone>,
    checkpoint: Checkpoint,
    to_reindex: Vec<Segment>,
    done: MaintenanceDone,
}

#[must_use = "hand it to `Log::finish_maintenance`"]
pub struct MaintenanceDone {
    outline: Outline,
    asked: u64,
    began: Option<Timestamp>,
    synced: bool,
    /// The deletable segments are no longer part of the log on disk.
    released: bool,
    stored: bool,
    result: Result<(), SyncError>,
}

impl Log {
    /// The start that a crash would leave.
    pub fn stored_start(&self) -> Offset {
        self.checkpoints.stored.start
    }

    /// Forgets the producers that have been idle for this long, if that is long enough. Returns how
    /// many the log has forgotten for lack of room since the last call.
    pub fn evict_producers(&mut self, now: Timestamp, idle_ms: i64) -> u64 {
        self.state.producers.evict(now, idle_ms);
        std::mem::take(&mut self.state.producers.evicted)
    }

    pub fn needs_maintenance(&self, now: Timestamp) -> bool {
        self.recent.is_idle(now)
            || self.state.producers.any_expired(now, self.config.producer_expiration_ms)
            || self.files_need_maintenance(now)
    }

    fn files_need_maintenance(&self, now: Timestamp) -> bool {
        let can_free_room = self.state.deletable() > 0;
        let due = self.checkpoints.is_due(&self.state, now) || self.folder.index_damaged.load(SeqCst);
        !self.has_failed()
            && !self.is_interrupted()
            && (can_free_room || (due && has_passed(self.checkpoints.deferred_at, now, RETRY_MS)))
    }

    /// Forgets expired producers, and returns the work on files if any is due.
    pub fn begin_maintenance(&mut self, now: Timestamp) -> Option<Maintenance> {
        self.state.producers.expire(now, self.config.producer_expiration_ms);
        if self.recent.is_idle(now) {
            self.recent = Recent::default();
        }
        if !self.files_need_maintenance(now) {
            return None;
        }
        // If it fails again, so does the next append, which reports it.
        let _ = self.trim();
        let mut maintenance = self.maintenance(Some(now));
        if self.folder.index_damaged.swap(false, SeqCst) {
            let live = self.state.segments[maintenance.deletable..].iter();
            maintenance.to_reindex =
                live.filter(|segment| segment.files.index_damaged.load(SeqCst)).cloned().collect();
        }
        Some(maintenance)
    }

    pub(crate) fn maintenance(&mut self, began: Option<Timestamp>) -> Maintenance {
        let state = &self.state;
        let deletable = state.deletable();
        let base = state.segments[deletable].base;
        self.checkpoints.claimed = self.checkpoints.claimed.max(state.end());
        Maintenance {
            folder: self.folder.clone(),
            files: state.segments.iter().map(|segment| segment.files.clone()).collect(),
            deletable,
            live: state.listing(deletable),
            tombstone: state.epochs.covering(base + -1).filter(|_| deletable > 0).map(|epoch| Tombstone {
                base,
                epoch,
                has_remote_prefix: state.start < base,
            }),
            checkpoint: Checkpoint::of(state, deletable),
            to_reindex: Vec::new(),
            done: MaintenanceDone {
                outline: Outline { first_base: base, ..Outline::of(state) },
                asked: self.checkpoints.asked,
                began,
                synced: false,
                released: false,
                stored: false,
                result: Ok(()),
            },
        }
    }

    pub fn finish_maintenance(&mut self, done: MaintenanceDone) -> Result<(), SyncError> {
        let outline = done.outline;
        if done.synced {
            self.synced_end = self.synced_end.max(outline.end);
        }
        if done.released {
            self.state.forget_before(outline.first_base);
        }
        if done.stored {
            self.snapshots_stored(outline.active_base);
            self.journal.rewind(outline.end);
            self.checkpoints.stored = outline;
            self.checkpoints.claimed = outline.end;
            self.checkpoints.answered = done.asked;
            self.checkpoints.changed_at = done.began;
        }
        self.checkpoints.deferred_at = done.began.filter(|_| done.result.is_err());
        done.result.inspect_err(|_| self.checkpoints.hasten())
    }

    pub(crate) fn snapshots_stored(&mut self, last_base: Offset) {
        for segment in &mut self.state.segments {
            if segment.base <= last_base && matches!(segment.snapshot, Snapshot::Held(..)) {
                segment.snapshot = Snapshot::Stored;
            }
            if segment.base < last_base {
                segment.aborts.note_stored();
            }
        }
    }

    /// Slow. Syncs and checkpoints, so that the next open checks nothing. If that is deferred and
    /// [`Log::synced_end`] has reached the end, the records are durable all the same.
    pub fn close(&mut self) -> Result<(), SyncError> {
        self.folder.usable().map_err(SyncError::Failed)?;
        let trimmed = self.trim();
        if !self.checkpoints.is_current(&self.state) && !self.is_interrupted() {
            let done = self.maintenance(None).run();
            self.finish_maintenance(done)?;
        }
        trimmed.map_err(SyncError::Deferred)
    }
}
