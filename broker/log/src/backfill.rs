//! Copying a remote prefix to the disk, a segment at a time from its end: [`Backfill`].

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tailrace_types::{Offset, Timestamp};

use crate::cleaner::CleanedSegment;
use crate::epochs::Epochs;
use crate::error::{damage, overtaken};
use crate::folder::Folder;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::{Chunk, Log};

/// It writes to the same files as a compaction, so a log has one of the two at a time.
pub struct Backfill {
    folder: Arc<Folder>,
    generation: u64,
    index_interval_bytes: u32,
    draft: Option<CleanedSegment>,
    epochs: Epochs,
}

impl Log {
    pub fn begin_backfill(&self) -> Backfill {
        Backfill {
            folder: self.folder.clone(),
            generation: self.generation,
            index_interval_bytes: self.config.index_interval_bytes,
            draft: None,
            epochs: Epochs::default(),
        }
    }

    /// Slow. Puts the segment before the first, where it must end. Below `tombstone_horizon` the bucket has dropped
    /// tombstones and markers. It fails with `Interrupted` if the log has no place for the segment any more.
    pub fn finish_backfill(&mut self, job: &Backfill, tombstone_horizon: Offset) -> io::Result<()> {
        self.folder.usable()?;
        let fits =
            |draft: &&CleanedSegment| self.remote_prefix().is_some_and(|it| it.end == draft.segment.end);
        let draft = job.draft.as_ref().filter(fits).filter(|_| job.generation == self.generation);
        let draft = draft.ok_or_else(overtaken)?;
        let epochs = self.state.epochs.completed(&job.epochs, draft.segment.base..draft.segment.end);
        let epochs =
            epochs.ok_or_else(|| damage("the bucket's records have other leader epochs than the log"))?;
        let segment = draft.install(&draft.segment)?;
        self.state.epochs = epochs;
        let cleaner = &mut self.state.cleaner;
        // The passes so far have not seen these records.
        cleaner.truncate(segment.base, self.state.high_watermark);
        cleaner.advance_horizon(tombstone_horizon.min(self.state.high_watermark));
        self.state.evicted_until = Offset(0);
        self.state.segments.insert(0, segment);
        self.folder.names_unsynced.store(true, SeqCst);
        self.checkpoints.hasten();
        Ok(())
    }
}

impl Backfill {
    /// Slow. Adds the next batches, the last of which arrived at `appended`.
    pub fn push(&mut self, chunk: &Chunk, appended: Timestamp) -> io::Result<()> {
        let draft = match &mut self.draft {
            Some(draft) => draft,
            None => {
                let empty = Segment::new(&self.folder, chunk.offsets.start, &Producers::default());
                self.draft.insert(CleanedSegment::replacing(&[empty], self.index_interval_bytes)?)
            }
        };
        if chunk.offsets.start != draft.segment.end {
            return Err(damage(format!(
                "offset {} follows offset {}",
                chunk.offsets.start, draft.segment.end
            )));
        }
        chunk.epochs().for_each(|(epoch, first)| self.epochs.note(epoch, first));
        draft.segment.last_append = draft.segment.last_append.max(appended);
        chunk.aborts.iter().for_each(|txn| draft.segment.aborts.push(*txn));
        chunk
            .records_from(chunk.offsets.start)
            .try_for_each(|(header, records)| draft.retain(&header, &records))
    }

    /// Slow. Makes the content durable.
    pub fn sync(&mut self) -> io::Result<()> {
        self.draft.iter_mut().try_for_each(CleanedSegment::finish)
    }
}
