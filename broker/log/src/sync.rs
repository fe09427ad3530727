//! Making appended records durable on demand: [`SyncJob`].

use std::sync::Arc;

use tailrace_types::Offset;

use crate::folder::Folder;
use crate::store::CachedFile;
use crate::{Log, SyncError};

pub struct SyncJob {
    folder: Arc<Folder>,
    files: Vec<Arc<CachedFile>>,
    end: Offset,
    generation: u64,
}

#[must_use = "hand it to `Log::finish_sync`"]
pub struct SyncDone {
    result: Result<(), SyncError>,
    end: Offset,
    generation: u64,
}

impl Log {
    /// The records below this survive a power cut.
    pub fn synced_end(&self) -> Offset {
        self.synced_end
    }

    /// A job that syncs all records appended so far, unless they are synced.
    pub fn begin_sync(&mut self) -> Option<SyncJob> {
        if self.synced_end == self.end() || self.is_interrupted() {
            return None;
        }
        // One segment early, since a failed write may have changed a file that was synced.
        let unsynced = &self.state.segments[self.state.segments_below(self.synced_end).saturating_sub(1)..];
        let files = unsynced.iter().map(|segment| segment.files.log.clone()).collect();
        Some(SyncJob { folder: self.folder.clone(), files, end: self.end(), generation: self.generation })
    }

    pub fn finish_sync(&mut self, done: SyncDone) -> Result<(), SyncError> {
        match done.result {
            Err(failed @ SyncError::Failed(_)) => Err(failed),
            _ if done.generation != self.generation => Ok(()),
            result => result.map(|()| {
                self.synced_end = self.synced_end.max(done.end);
                self.journal.note_synced(&self.state.epochs, self.synced_end);
            }),
        }
    }
}

impl SyncJob {
    pub fn run(self) -> SyncDone {
        SyncDone { result: self.folder.sync(&self.files), end: self.end, generation: self.generation }
    }
}
