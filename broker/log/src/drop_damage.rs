//! Giving up damaged batches that no replica has a copy of, on a person's order: [`DropDamageJob`].
//!
//! The segment is written anew as by compaction, with empty batches for those offsets.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tailrace_host::Open;
use tailrace_types::Offset;

use crate::Log;
use crate::batch::{Header, MARKER_BYTES};
use crate::checkpoint::Snapshot;
use crate::cleaner::CleanedSegment;
use crate::epochs::Epochs;
use crate::error::{is_damage, overtaken};
use crate::hole::end_of_damage;
use crate::index::Entry;
use crate::recent::Recent;
use crate::segment::Segment;
use crate::walk::{Access, Walk};

pub struct DropDamageJob {
    segment: Segment,
    epochs: Epochs,
    index_interval_bytes: u32,
}

/// What becomes of damage that may hide a transaction's marker.
#[derive(Clone, Copy)]
pub enum Markers {
    /// It stays, since it can be deleted along with its transactions.
    KeepUntilDeleted,
    KeepUntilForced,
    Drop,
}

impl Markers {
    fn remedy(self, segment: &Segment) -> Option<String> {
        match self {
            // A new replica is told the producers at the log's start, which are read from the segment's base on.
            Self::KeepUntilDeleted => {
                Some(format!("delete the records before offset {} instead", segment.end))
            }
            Self::KeepUntilForced => Some("give --force to go on".into()),
            Self::Drop => None,
        }
    }
}

#[must_use = "hand it to `Log::finish_drop_damage`"]
pub struct DropDamageDone {
    old: Segment,
    cleaned: CleanedSegment,
    dropped: Vec<Range<Offset>>,
}

impl Log {
    /// Closes the segment that holds `offset`. The next maintenance makes it fit for [`Log::begin_drop_damage`].
    pub fn prepare_drop_damage(&mut self, offset: Offset) {
        if offset >= self.state.active().base && self.trim().is_ok() {
            self.state.roll();
        }
    }

    /// A job for the segment that holds `offset`, if a checkpoint lists it as closed. No compaction may be
    /// in progress, and nothing may change the log's files until it is finished.
    pub fn begin_drop_damage(&self, offset: Offset) -> Option<DropDamageJob> {
        (self.readable_start()..self.checkpoints.closed_until()).contains(&offset).then(|| DropDamageJob {
            segment: self.state.segments[self.state.segments_below(offset)].clone(),
            epochs: self.state.epochs.clone(),
            index_interval_bytes: self.config.index_interval_bytes,
        })
    }

    /// Slow. Returns the offsets that are given up, which is durable after the next maintenance.
    pub fn finish_drop_damage(
        &mut self,
        DropDamageDone { old, cleaned, dropped }: DropDamageDone,
    ) -> io::Result<Vec<Range<Offset>>> {
        self.folder.usable()?;
        let place = self.state.segments_below(old.base);
        let current = &mut self.state.segments[place];
        if !Arc::ptr_eq(&current.files, &old.files) {
            return Err(overtaken());
        }
        let Segment { files, size, index, .. } = cleaned.install(current)?;
        (current.files, current.size, current.index) = (files, size, index);
        old.files.retire();
        self.folder.names_unsynced.store(true, SeqCst);
        self.recent = Recent::default();
        self.checkpoints.hasten();
        Ok(dropped)
    }
}

impl DropDamageJob {
    /// Slow. Keeps the damaged bytes aside.
    pub fn run(self, markers: Markers) -> io::Result<DropDamageDone> {
        let segment = &self.segment;
        let mut cleaned =
            CleanedSegment::replacing(std::slice::from_ref(segment), self.index_interval_bytes)?;
        let (mut producers, mut dropped, mut kept) = (Snapshot::load(segment)?, Vec::new(), None);
        let file = segment.files.log.open(Open::Existing)?;
        let mut walk = Walk::new(file, segment.boundary(segment.base)?, segment.size, Access::Waiting);
        while walk.at.offset < segment.end {
            let start = walk.at;
            match walk.intact(&self.epochs) {
                Ok((header, records)) => {
                    producers.note(&header, segment.last_append);
                    cleaned.retain(&header, &records)?;
                    walk.pass(&header);
                    continue;
                }
                Err(error) if !is_damage(&error) => return Err(error),
                Err(_) => {}
            }
            let (end, only_batch) = end_of_damage(segment, start, &self.epochs)?;
            let may_hide_marker =
                producers.first_open().is_some() && only_batch.is_none_or(|only| only.size == MARKER_BYTES);
            if may_hide_marker && let Some(remedy) = markers.remedy(segment) {
                return Err(io::Error::other(format!(
                    "the damage at offset {} may hide how a transaction ended, so readers could get it wrong; {remedy}",
                    start.offset
                )));
            }
            self.set_aside(&mut kept, start..end)?;
            self.discard(&mut cleaned, start.offset..end.offset);
            let first = dropped
                .pop_if(|last: &mut Range<_>| last.end == start.offset)
                .map_or(start.offset, |it| it.start);
            dropped.push(first..end.offset);
            walk.at = end;
        }
        cleaned.finish()?;
        Ok(DropDamageDone { old: self.segment, cleaned, dropped })
    }

    fn set_aside(&self, kept: &mut Option<PathBuf>, Range { start, end }: Range<Entry>) -> io::Result<()> {
        let files = &self.segment.files;
        let file = files.log.open(Open::Existing)?;
        let bytes = start.position..end.position.min(file.size()?);
        files.folder.set_aside_bytes(kept, &*file, bytes, start.offset, "it is damaged, and was given up")
    }

    fn discard(&self, cleaned: &mut CleanedSegment, Range { mut start, end }: Range<Offset>) {
        while start < end {
            let epoch = self.epochs.covering(start).map(|it| it.epoch).unwrap_or_default();
            let until =
                self.epochs.end_of(epoch, end).1.clamp(start.next(), end).min(start + i64::from(i32::MAX));
            cleaned.discard(&Header::empty_batch(start, until, epoch));
            start = until;
        }
    }
}
