//! The slow part of a [`Maintenance`], which runs without the log's lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tailrace_types::Offset;

use super::{Maintenance, MaintenanceDone};
use crate::SyncError;
use crate::error::is_full;
use crate::folder::Folder;
use crate::segment::Files;

impl Maintenance {
    pub fn run(mut self) -> MaintenanceDone {
        self.done.result = self.work();
        if self.done.result.is_err() && !self.to_reindex.is_empty() {
            self.folder.index_damaged.store(true, SeqCst);
        }
        self.done
    }

    fn work(&mut self) -> Result<(), SyncError> {
        // A log whose first append could not even make the folder has nothing to keep.
        if self.done.outline.end == Offset(0) && self.folder.list().map_err(SyncError::Deferred)?.is_empty() {
            self.done.stored = true;
            return Ok(());
        }
        self.folder.sync_segments(&self.files)?;
        self.done.synced = true;
        match self.checkpoint.store(&self.folder) {
            Err(error) if is_full(&error) => {
                self.free_room()?;
                self.checkpoint.store(&self.folder)
            }
            stored => stored,
        }
        .map_err(SyncError::Deferred)?;
        self.done.stored = true;
        self.release();
        self.folder
            .sweep(&self.live, true, self.checkpoint.has_remote_prefix)
            .map_err(SyncError::Deferred)?;
        self.reindex();
        Ok(())
    }

    fn release(&mut self) {
        self.files[..self.deletable].iter().for_each(|files| files.retire());
        self.done.released = true;
    }

    /// Deletes the deletable segments without writing a byte. The old checkpoint still lists them,
    /// so the last of them first becomes a tombstone.
    fn free_room(&mut self) -> Result<(), SyncError> {
        if let Some(tombstone) = self.tombstone {
            let path = self.folder.segment_path(tombstone.base, &tombstone.extension());
            let last = &self.files[self.deletable - 1];
            self.folder.disk().rename(&last.log.path, &path).map_err(SyncError::Deferred)?;
            self.release();
            self.folder.sync_changed_names()?;
        } else if self.deletable > 0 {
            return Ok(());
        }
        self.folder.sweep(&self.live, false, self.checkpoint.has_remote_prefix).map_err(SyncError::Deferred)
    }

    fn reindex(&self) {
        for segment in &self.to_reindex {
            let path = &segment.files.index.path;
            match segment.rebuild_index() {
                Ok(()) => tracing::warn!(?path, "rebuilt a damaged index"),
                Err(error) => tracing::warn!(?path, %error, "cannot rebuild a damaged index"),
            }
            segment.files.index_damaged.store(false, SeqCst);
        }
    }
}

impl Folder {
    /// Makes durable all that a checkpoint of these segments relies on.
    pub(crate) fn sync_segments<'a>(
        &self,
        all: impl IntoIterator<Item = &'a Arc<Files>>,
    ) -> Result<(), SyncError> {
        self.sync(all.into_iter().flat_map(|files| {
            // An index that went missing must not hold up checkpoints. Lookups will report it.
            if files.index.unsynced.load(SeqCst) {
                let _ = files.index.open(tailrace_host::Open::OrCreate);
            }
            [&files.log, &files.index]
        }))
    }
}
