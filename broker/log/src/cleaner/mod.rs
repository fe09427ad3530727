//! The log cleaner, which keeps only each key's latest record. This file decides when, and swaps the results in.
//!
//! A compacted log still has a batch for every offset: an empty batch covers those that were
//! dropped. A rewritten segment gets new files, and the old ones go only after the checkpoint
//! that lists the new, so a crash at any step leaves one whole set.

mod checkpoint;
mod chunks;
mod cleaned_segment;
mod offset_map;
mod pass;
mod rules;
mod segment_reader;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

pub use checkpoint::CleanerCheckpoint;
pub use chunks::ChunkCleaner;
pub(crate) use cleaned_segment::CleanedSegment;
pub use pass::Compaction;
use pass::Stage;
use rules::Rules;
use tailrace_types::{Offset, Timestamp};

use crate::Log;
use crate::error::overtaken;
use crate::recent::Recent;
use crate::segment::Segment;

#[derive(Clone, Copy, Debug)]
pub struct CompactionLimits {
    /// Memory for keys. With more keys than fit, a pass covers less.
    pub key_bytes: usize,
    /// What the disk can spare for a rewritten segment.
    pub room_bytes: u64,
    /// Tombstones and markers from here on stay, because a follower has yet to get them.
    pub followed_until: Offset,
    /// All from here on stays, because it has yet to be backed up.
    pub until: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Working,
    /// Some segments were replaced. The next maintenance frees their room.
    Swapped,
    Done,
}

impl Log {
    /// Below this, compaction may have dropped tombstones and markers. A replica whose log ends
    /// before it would miss them, unless all that it holds came from a log with the same value.
    pub fn tombstone_horizon(&self) -> Offset {
        self.state.cleaner.tombstone_horizon
    }

    /// A compaction, if one is due. A log has one at a time.
    pub fn begin_compaction(&mut self, now: Timestamp, limits: CompactionLimits) -> Option<Compaction> {
        let config = self.config.compaction.filter(|_| !self.has_failed())?;
        let age = |time: Timestamp| now.0.saturating_sub(time.0);
        if !self.has_partial_write && age(self.state.active().first_append) > config.max_lag_ms {
            self.state.roll();
        }
        let (segments, cleaner) = (&self.state.segments, &self.state.cleaner);
        // A record may go only once the one that replaces it is committed, and safe on this disk.
        let limit = self.last_stable().min(self.checkpoints.closed_until()).min(limits.until);
        let closed = &segments[..self.state.segments_below(limit)];
        let is_old =
            |segment: &&Segment| config.min_lag_ms == 0 || age(segment.last_append) >= config.min_lag_ms;
        let cleanable = &closed[..closed.iter().take_while(is_old).count()];
        let end = cleanable.last().filter(|_| self.state.deletable() == 0)?.end;

        let place = cleanable.partition_point(|segment| segment.end <= cleaner.first_dirty);
        let bytes = |segments: &[Segment]| segments.iter().map(|segment| segment.size).sum::<u64>() as f64;
        let is_dirty = cleanable.get(place).is_some_and(|first| {
            bytes(&cleanable[place..]) >= bytes(cleanable) * config.min_dirty_ratio
                || age(first.first_append) > config.max_lag_ms
        });
        let tombstone_horizon =
            cleaner.expired(now, config.delete_retention_ms, end.min(limits.followed_until));
        (is_dirty || tombstone_horizon.is_some()).then(|| Compaction {
            segments: segments.clone(),
            generation: self.generation,
            config: self.config.clone(),
            limits,
            epochs: self.state.epochs.clone(),
            rules: Rules::new(
                cleaner.first_dirty.min(end)..end,
                tombstone_horizon.unwrap_or_default(),
                self.state.producers.remembered().collect(),
                limits.key_bytes,
            ),
            stage: Stage::Mapping,
            place,
            reader: None,
        })
    }

    /// Takes in what the last step has finished. It fails with `Interrupted` if the log was cut, or
    /// retention took the segments, or the topic is no longer compacted.
    pub fn advance_compaction(&mut self, job: &mut Compaction, now: Timestamp) -> io::Result<Progress> {
        self.folder.usable()?;
        if job.generation != self.generation || self.config.compaction.is_none() {
            return Err(overtaken());
        }
        match &job.stage {
            Stage::Mapping | Stage::Copying(..) => Ok(Progress::Working),
            Stage::Copied(group, cleaned) => {
                let first = self.state.segments_below(cleaned.segment.base);
                let replaced = &self.state.segments[first];
                if !Arc::ptr_eq(&replaced.files, &job.segments[group.start].files)
                    || first < self.state.deletable()
                {
                    return Err(overtaken());
                }
                let segment = cleaned.install(replaced)?;
                self.state.cleaner.advance_horizon(job.rules.tombstone_horizon.min(segment.end));
                self.state
                    .segments
                    .splice(first..first + group.len(), [segment])
                    .for_each(|old| old.files.retire());
                self.folder.names_unsynced.store(true, SeqCst);
                self.recent = Recent::default();
                self.checkpoints.hasten();
                job.begin_group(group.end);
                Ok(Progress::Swapped)
            }
            Stage::Done => {
                let cleaner = &mut self.state.cleaner;
                cleaner.advance_horizon(job.rules.tombstone_horizon);
                cleaner.note_pass(job.rules.dirty.end.max(cleaner.first_dirty), job.rules.has_deletes, now);
                self.checkpoints.hasten();
                Ok(Progress::Done)
            }
        }
    }
}
