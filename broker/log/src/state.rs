//! All that a log knows about its records, and that a checkpoint stores: [`State`].

use std::collections::VecDeque;
use std::sync::Arc;

use tailrace_types::{Offset, Timestamp};

use crate::append_times::AppendTimeIndex;
use crate::batch::Header;
use crate::cleaner::CleanerCheckpoint;
use crate::epochs::Epochs;
use crate::folder::Folder;
use crate::producers::{CompletedTxn, Displaced, Producers};
use crate::segment::Segment;

/// Past it, transactions are counted as one, which only holds the stable offset and cuts back for longer.
const MAX_ENDING: usize = 1024;

#[derive(Clone)]
pub struct State {
    /// Below the first segment, if there is a remote prefix.
    pub start: Offset,
    /// The segments below this may go although the start stays. No checkpoint holds it.
    pub evicted_until: Offset,
    /// Tiering has made the remote prefix. Otherwise a restore has, and it is yet to be copied.
    pub was_tiered: bool,
    pub high_watermark: Offset,
    /// Each begins where the one before ends. The last is the active one, and only it can be empty.
    pub segments: Vec<Segment>,
    pub epochs: Epochs,
    pub append_times: AppendTimeIndex,
    pub producers: Producers,
    /// Transactions whose markers are not below the high watermark yet. No checkpoint holds them.
    pub ending: VecDeque<CompletedTxn>,
    /// Likewise for the batches of brokers' own producers.
    pub displaced: VecDeque<Displaced>,
    /// Those two tell all only once the high watermark has got here.
    pub exact_from: Offset,
    pub cleaner: CleanerCheckpoint,
}

impl State {
    pub fn empty(folder: &Arc<Folder>) -> Self {
        Self::starting_at(
            folder,
            Offset(0),
            Epochs::default(),
            AppendTimeIndex::default(),
            Producers::default(),
        )
    }

    /// No records, after the given history.
    pub fn starting_at(
        folder: &Arc<Folder>,
        start: Offset,
        epochs: Epochs,
        append_times: AppendTimeIndex,
        producers: Producers,
    ) -> Self {
        let segments = vec![Segment::new(folder, start, &producers)];
        let (ending, displaced, cleaner, evicted_until, was_tiered) = Default::default();
        Self {
            start,
            evicted_until,
            was_tiered,
            high_watermark: start,
            segments,
            epochs,
            append_times,
            producers,
            ending,
            displaced,
            exact_from: start,
            cleaner,
        }
    }

    pub fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    pub fn first_base(&self) -> Offset {
        self.segments[0].base
    }

    pub fn end(&self) -> Offset {
        self.active().end
    }

    /// The number of closed segments that end at or before `offset`, which is also the place of
    /// the segment that holds it.
    pub fn segments_below(&self, offset: Offset) -> usize {
        self.segments[..self.segments.len() - 1].partition_point(|segment| segment.end <= offset)
    }

    /// How many segments are no longer needed on the disk.
    pub fn deletable(&self) -> usize {
        self.segments_below(self.start.max(self.evicted_until))
    }

    /// Takes in a batch that the active segment's file holds. Appends and recovery share this.
    pub fn note(&mut self, header: &Header, time: Timestamp, index_interval_bytes: u32) {
        self.epochs.note(header.epoch, header.base);
        match self.producers.displaced_by(header) {
            Some(_) if self.displaced.len() >= MAX_ENDING => self.exact_from = header.end(),
            displaced => self.displaced.extend(displaced),
        }
        if let Some(txn) = self.producers.note(header, time) {
            self.note_ended(txn, header.outcome.is_some_and(|outcome| outcome.committed));
        }
        self.active_mut().note(header, time, index_interval_bytes);
    }

    fn note_ended(&mut self, mut txn: CompletedTxn, committed: bool) {
        if !committed {
            self.active_mut().aborts.push(txn);
        }
        let is_full = self.ending.len() >= MAX_ENDING;
        if let Some(last) = self.ending.pop_back_if(|_| is_full) {
            (txn.first, self.exact_from) = (txn.first.min(last.first), txn.marker.next());
        }
        self.ending.push_back(txn);
    }

    /// The base of each segment, and how often it was rewritten.
    pub fn listing(&self, skipped: usize) -> Vec<(Offset, u32)> {
        self.segments[skipped..].iter().map(|segment| (segment.base, segment.files.rewrites)).collect()
    }

    /// Closes the active segment, unless it is empty. The next one's file comes with its first batch.
    pub fn roll(&mut self) {
        if self.active().size == 0 {
            return;
        }
        let next = Segment::new(&self.active().files.folder, self.end(), &self.producers);
        let closed = self.active_mut();
        closed.index.flush(&closed.files);
        self.segments.push(next);
    }

    /// Forgets the segments below `base`, and the history that only they needed. A remote prefix keeps its own.
    pub fn forget_before(&mut self, base: Offset) {
        self.segments.drain(..self.segments_below(base));
        self.epochs.forget_before(base.min(self.start));
        self.append_times.forget_before(base.min(self.start));
    }
}
