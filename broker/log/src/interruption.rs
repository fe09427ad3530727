//! Finishing a start that stopped at damage past the recovery point: [`Interruption`].
//!
//! Until then the log holds the batches before the damage, serves them to other replicas, and
//! changes nothing. Each way on opens the log again, and may stop at further damage.

use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use tailrace_host::Open;
use tailrace_types::{LeaderEpoch, Offset};

use crate::batch::{Header, MARKER_BYTES, split_first};
use crate::error::damage;
use crate::folder::Folder;
use crate::hole::{Hole, corrected_marker};
use crate::recover::Recovery;
use crate::repair::is_same_batch;
use crate::segment::Segment;
use crate::set_aside::read_what_is_there;
use crate::{Damage, Log, LogConfig, OpenError, RepairError, Store, SyncError};

#[derive(Clone)]
pub struct Interruption {
    folder: Arc<Folder>,
    config: LogConfig,
    last: Segment,
    hole: Hole,
    recovery: Recovery,
}

impl Log {
    /// `Some` if the log has more behind its end, and takes no changes until that is dealt with.
    pub fn interruption(&self) -> Option<Interruption> {
        let (hole, recovery) = self.interrupted.as_deref()?.clone();
        let (folder, config, last) = (self.folder.clone(), self.config.clone(), self.state.active().clone());
        Some(Interruption { folder, config, last, hole, recovery })
    }

    /// Slow. Opens a log that has no other replica to turn to, as far as that can be done without a cut.
    pub fn open_what_is_left(store: Arc<Store>, dir: PathBuf, config: LogConfig) -> Result<Log, OpenError> {
        let mut log = Log::salvage(store, dir, config)?;
        while let Some(interruption) = log.interruption().filter(Interruption::is_passable) {
            log = interruption.pass()?;
        }
        Ok(log)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.is_some()
    }
}

impl Interruption {
    pub fn damage(&self) -> Damage {
        Damage { offset: self.hole.start.offset, why: self.hole.why.clone() }
    }

    /// The epoch that a copy must have.
    pub fn epoch(&self) -> LeaderEpoch {
        self.hole.epoch
    }

    /// Whether [`Interruption::pass`] is safe. It is not where the damage may hide how a transaction ended.
    pub fn is_passable(&self) -> bool {
        self.hole.is_passable
    }

    /// Slow. Durably writes those of another replica's batches that belong in the damaged place.
    /// Returns where they end.
    pub fn repair(&self, copy: &[u8]) -> Result<Offset, RepairError> {
        let (mut rest, mut len, mut end) = (copy, 0, self.hole.start.offset);
        while end < self.hole.end {
            match self.take(&mut rest, len, end) {
                Ok(header) => (len, end) = (len + header.size, header.end()),
                Err(why) if len == 0 => return Err(RepairError::BadCopy(why)),
                Err(_) => break,
            }
        }
        self.write(&copy[..len])?;
        Ok(end)
    }

    fn take(&self, copy: &mut &[u8], skipped: usize, offset: Offset) -> io::Result<Header> {
        let (header, batch) = split_first(copy).map_err(damage)?.ok_or_else(|| damage("it is cut short"))?;
        header.verify(batch).map_err(damage)?;
        let (hole, position) = (&self.hole, self.hole.start.position + skipped as u64);
        if !header.follows(offset) || header.epoch != hole.epoch {
            return Err(damage(format!("it has offset {} and epoch {}", header.base, header.epoch)));
        }
        let by_offset = header.end().cmp(&hole.end);
        let by_position = hole.resumes_at.map(|next| (position + batch.len() as u64).cmp(&next));
        if by_offset.is_gt() || by_position.is_some_and(|by_position| by_position != by_offset) {
            return Err(damage("it is not as long as the batch that it should replace"));
        }
        let may_differ = self.config.compaction.is_some() || !hole.is_epoch_certain;
        if may_differ && !is_same_batch(&self.stored(position, batch.len())?, batch) {
            return Err(damage("it cannot be shown to be the same batch"));
        }
        Ok(header)
    }

    /// Slow. Repairs a marker with one flipped bit from its own checksum, and returns whether it did.
    pub fn repair_marker(&self) -> Result<bool, SyncError> {
        let Hole { start, end, bytes, epoch, .. } = self.hole;
        if bytes != MARKER_BYTES as u64 || end != start.offset.next() {
            return Ok(false);
        }
        let stored = self.stored(start.position, MARKER_BYTES).map_err(SyncError::Deferred)?;
        let found = corrected_marker(&stored, start.offset, epoch);
        found.map_or(Ok(false), |batch| self.write(&batch).map(|()| true))
    }

    fn stored(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        read_what_is_there(&*self.last.files.log.open(Open::Existing)?, position, len)
    }

    fn write(&self, batches: &[u8]) -> Result<(), SyncError> {
        let (file, position) = (&self.last.files.log, self.hole.start.position);
        self.last.prepare().map_err(SyncError::Deferred)?;
        let written =
            file.change(Open::Existing, |file| file.write_all_at(&mut [IoSlice::new(batches)], position));
        written.map_err(SyncError::Deferred)?;
        self.folder.sync([file])
    }

    /// Slow. The log as it is after a repair.
    pub fn reopen(&self) -> Result<Log, OpenError> {
        Log::recover(self.folder.store.clone(), self.folder.dir.clone(), self.config.clone(), self.recovery)
    }

    /// Slow. Goes on behind the damage, which stays where it is, like damage below the recovery point.
    pub fn pass(mut self) -> Result<Log, OpenError> {
        self.recovery.passes_below = self.hole.end;
        self.reopen()
    }

    /// Slow. Ends the log before the damage, and keeps the rest aside.
    pub fn cut(self) -> Result<Log, OpenError> {
        let kept =
            self.folder.set_aside_after(&self.last, &format!("it follows damage: {}", self.hole.why))?;
        self.folder.cut(&self.last, kept.as_deref())?;
        self.reopen()
    }
}
