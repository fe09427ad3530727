//! Repairing a damaged batch in place, with another replica's copy of it: [`Repair`].
//!
//! Two batches with the same offset and leader epoch are the same bytes, on whichever replica. So a
//! repair changes nothing that the log knows, and one that is interrupted leaves at worst the damage
//! that was there. Compaction is the exception: there a copy must be shown to be the same batch.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;

use tailrace_host::Open;
use tailrace_types::Offset;

use crate::batch::{CHECKSUMMED_FROM, MARKER_BYTES, split_first};
use crate::error::{damage, damage_at, overtaken};
use crate::hole::corrected_marker;
use crate::index::Entry;
use crate::{Log, Scrub, SyncError};

pub struct Repair {
    place: Scrub,
    /// Whether compaction may have rewritten the batch, here or on the other replica.
    may_differ: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RepairError {
    /// Nothing was written.
    #[error("the copy does not fit: {0}")]
    BadCopy(io::Error),
    #[error(transparent)]
    Disk(#[from] SyncError),
}

impl Scrub {
    /// The intact batches from the one that begins at `from`, for another replica's [`Repair`].
    /// Empty if none begins there, or if they come to more than `limit_bytes`.
    pub fn copy(self, limit_bytes: usize) -> io::Result<Vec<u8>> {
        let progress = self.check()?;
        let (first, reached) = (progress.first, progress.reached);
        let mut batches = Vec::new();
        if let Some(error) = progress.damage.filter(|_| reached.offset <= self.from) {
            return Err(if self.segment.files.is_retired() {
                overtaken()
            } else {
                damage_at(self.from, error)
            });
        }
        if first.offset == self.from && reached.position - first.position <= limit_bytes as u64 {
            batches.resize((reached.position - first.position) as usize, 0);
            self.segment.files.log.open(Open::Existing)?.read_exact_at(&mut batches, first.position)?;
        }
        if self.segment.files.is_retired() { Err(overtaken()) } else { Ok(batches) }
    }
}

impl Scrub {
    /// What to repair the batch at `from` with, if it is a marker in which one bit has flipped.
    pub fn corrected_marker(self) -> Option<Vec<u8>> {
        let (at, mut stored) = (self.check().ok()?.reached, [0; MARKER_BYTES]);
        self.segment.files.log.open(Open::Existing).ok()?.read_exact_at(&mut stored, at.position).ok()?;
        corrected_marker(&stored, self.from, self.epochs.covering(self.from)?.epoch)
    }
}

impl Log {
    /// A job that repairs the batch at `offset`. `None` if the log does not hold that offset.
    pub fn repair(&self, offset: Offset) -> Option<Repair> {
        let place = self.scrub(offset, 0).filter(|scrub| scrub.from == offset)?;
        let may_differ = self.config.compaction.is_some()
            || self.state.cleaner != Default::default()
            || place.segment.files.rewrites > 0;
        Some(Repair { place, may_differ })
    }
}

impl Repair {
    /// Durably replaces the damaged batch, and the damaged ones right after it, with those in
    /// `copy`. Returns their offsets, or `None` if the first damage is not at that place now.
    pub fn run(self, copy: &[u8]) -> Result<Option<Range<Offset>>, RepairError> {
        let files = &self.place.segment.files;
        files.folder.usable().map_err(SyncError::Failed)?;
        let progress = self.place.check().map_err(SyncError::Deferred)?;
        let at = progress.reached;
        if progress.damage.is_none() || at.offset != self.place.from || files.is_retired() {
            return Ok(None);
        }
        let (len, end) = self.needed(at, copy)?;
        let mut parts = [IoSlice::new(&copy[..len])];
        files.folder.names_unsynced.store(true, SeqCst);
        let written = files.log.change(Open::OrCreate, |file| file.write_all_at(&mut parts, at.position));
        written.map_err(SyncError::Deferred)?;
        files.folder.sync([&files.log])?;
        Ok(Some(at.offset..end))
    }

    /// How many of the copy's bytes to write, and the offset at which they end.
    fn needed(&self, start: Entry, mut copy: &[u8]) -> Result<(usize, Offset), RepairError> {
        let mut at = start;
        while at.offset < self.place.segment.end {
            let is_first = at.position == start.position;
            let bound = self.place.segment.place_after(at.offset).map_err(SyncError::Deferred)?;
            match self.take(at, bound, &mut copy) {
                Ok((batch, next)) if is_first || !self.holds(at, batch) => at = next,
                Err(why) if is_first => return Err(RepairError::BadCopy(why)),
                _ => break,
            }
        }
        Ok(((at.position - start.position) as usize, at.offset))
    }

    /// The copy's next batch and the place after it, if it belongs at `at`, ahead of `bound`.
    fn take<'a>(&self, at: Entry, bound: Entry, copy: &mut &'a [u8]) -> io::Result<(&'a [u8], Entry)> {
        let (header, batch) = split_first(copy).map_err(damage)?.ok_or_else(|| damage("it is cut short"))?;
        header.verify(batch).map_err(damage)?;
        if !header.follows(at.offset) {
            return Err(damage(format!("it begins at offset {}, not {}", header.base, at.offset)));
        }
        self.place.epochs.check(&header)?;
        let next = Entry { offset: header.end(), position: at.position + batch.len() as u64, ..at };
        let by_offset = next.offset.cmp(&bound.offset);
        if by_offset.is_gt() || by_offset != next.position.cmp(&bound.position) {
            return Err(damage("it is not as long as the batch that it should replace"));
        }
        // Dropping damage leaves an empty batch where the other replicas have records.
        if (self.may_differ || header.is_empty_batch())
            && !self.stored(at, batch.len()).is_some_and(|stored| is_same_batch(&stored, batch))
        {
            return Err(damage("it cannot be shown to be the same batch"));
        }
        Ok((batch, next))
    }

    fn holds(&self, at: Entry, batch: &[u8]) -> bool {
        self.stored(at, batch.len()).is_some_and(|stored| stored == batch)
    }

    fn stored(&self, at: Entry, len: usize) -> Option<Vec<u8>> {
        let mut stored = vec![0; len];
        let file = self.place.segment.files.log.open(Open::Existing).ok()?;
        file.read_exact_at(&mut stored, at.position).ok().map(|()| stored)
    }
}

/// Damage that spares either the checksum or all that it covers still tells which batch this was.
pub(crate) fn is_same_batch(damaged: &[u8], intact: &[u8]) -> bool {
    let checksum = CHECKSUMMED_FROM - 4..CHECKSUMMED_FROM;
    damaged[checksum.clone()] == intact[checksum] || damaged[CHECKSUMMED_FROM..] == intact[CHECKSUMMED_FROM..]
}
