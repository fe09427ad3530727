//! Compacting a partition in the bucket, by the rules that hold on a disk: a [`Pass`].

use std::ops::Range;
use std::sync::Arc;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tailrace_log::{Aborted, Chunk, ChunkCleaner, CompactionConfig};
use tailrace_types::{Offset, Timestamp};

use crate::extent::{overlapping, position};
use crate::{
    Archive, Edit, Error, Extent, Kind, OWN_OBJECT_BYTES, Piece, PieceLimits, Reader, Result, Writer,
};

/// Each edit covers about this much, so that it is made within the era that its objects are named for.
const BYTES_PER_EDIT: u64 = 128 << 20;
/// Above that of the pieces which follow, so that they are merged among themselves.
const CLEANED_LEVEL: u8 = 8;

pub struct Rules {
    pub config: CompactionConfig,
    /// Dirty records wait until they are this many bytes or this old, as they do on a disk for their segment to close.
    pub least_bytes: u64,
    pub least_age_ms: i64,
    pub key_bytes: usize,
    pub limits: PieceLimits,
}

pub struct Pass {
    dirty: Range<Offset>,
    tombstone_horizon: Offset,
}

/// Where a pass gets its writers, and leaves its edits.
pub trait Output: Send {
    fn writer(&self) -> Result<Writer>;

    fn propose(&mut self, era: Option<u32>, edit: Edit);
}

pub fn due(archive: &Archive, rules: &Rules, now: Timestamp) -> Option<Pass> {
    let (age, config) = (|time: Timestamp| now.0.saturating_sub(time.0), &rules.config);
    let stable = &archive.extents[..position(&archive.extents, archive.last_stable())];
    let is_old = |extent: &&Extent| config.min_lag_ms == 0 || age(extent.last_append) >= config.min_lag_ms;
    let cleanable = &stable[..stable.iter().take_while(is_old).count()];
    let (end, first_dirty) = (cleanable.last()?.end, archive.cleaner.first_dirty);
    let dirty = &cleanable[position(cleanable, first_dirty)..];
    let bytes = |extents: &[Extent]| extents.iter().map(|extent| extent.bytes).sum::<u64>();
    let is_dirty = dirty.first().is_some_and(|first| {
        let is_closed = bytes(dirty) >= rules.least_bytes || age(first.first_append) > rules.least_age_ms;
        let is_worth_it = bytes(dirty) as f64 >= bytes(cleanable) as f64 * config.min_dirty_ratio;
        (is_closed && is_worth_it) || age(first.first_append) > config.max_lag_ms
    });
    let horizon = archive.cleaner.expired(now, config.delete_retention_ms, end);
    let from = first_dirty.clamp(cleanable[0].base, end);
    (is_dirty || horizon.is_some()).then(|| Pass {
        dirty: from..if is_dirty { end } else { from },
        tombstone_horizon: horizon.unwrap_or_default(),
    })
}

impl Pass {
    /// The reader must see the archive that the pass was due in. Edits that were proposed before an error stand.
    pub async fn run(self, reader: &Reader, rules: &Rules, output: &mut impl Output) -> Result<()> {
        let cleaner = ChunkCleaner::new(self.dirty.clone(), self.tombstone_horizon, rules.key_bytes);
        let work = Work { reader, cleaner: Arc::new(Mutex::new(cleaner)) };
        let mut dirty = std::pin::pin!(reader.chunks(self.dirty));
        while let Some((extent, chunk)) = dirty.try_next().await?
            && extent.base < work.cleaner.lock().dirty().end
        {
            work.apply(&extent, chunk, |cleaner, chunk, aborted| cleaner.map(chunk, aborted)).await?;
        }
        let until = work.cleaner.lock().dirty().end;
        let (mut rest, mut nonces) =
            (overlapping(&reader.archive.extents, &(reader.archive.start..until)), Vec::new());
        while !rest.is_empty() {
            let count = rest.iter().scan(0, |bytes, it| Some(std::mem::replace(bytes, *bytes + it.bytes)));
            let (old, later) = rest.split_at(count.take_while(|before| *before < BYTES_PER_EDIT).count());
            let mut writer = output.writer()?;
            let (era, extents) = (writer.era(), work.clean(old, rules.limits, &mut writer).await?);
            let purged_until = Some(reader.archive.start).filter(|start| old[0].base < *start);
            let edit = Edit::replace(old, extents, purged_until.unwrap_or_default());
            let (written, mut edit) = (writer.finish().await, [edit]);
            if !written.complete(&mut edit) {
                return written.failure.map_or(Ok(()), Err);
            }
            let [edit] = edit;
            nonces.extend(edit.extents().iter().map(|extent| extent.place.object.nonce));
            output.propose(Some(era), edit);
            rest = later;
        }
        let mut cleaner = reader.archive.cleaner.clone();
        work.cleaner.lock().finish(&mut cleaner, Timestamp(reader.cache.host.system.wall_clock_ms()));
        nonces.sort_unstable();
        output.propose(None, Edit::Cleaned { cleaner, until, nonces });
        Ok(())
    }
}

struct Work<'a> {
    reader: &'a Reader,
    cleaner: Arc<Mutex<ChunkCleaner>>,
}

impl Work<'_> {
    async fn apply<T: Send + 'static>(
        &self,
        extent: &Extent,
        chunk: Chunk,
        step: impl FnOnce(&mut ChunkCleaner, &Chunk, &Aborted) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (aborted, cleaner) = (Aborted::of(self.reader.aborts_among(&chunk).await?), self.cleaner.clone());
        let done = self.reader.cache.host.blocking(move || step(&mut cleaner.lock(), &chunk, &aborted)).await;
        done.map_err(|why| {
            Error::damaged(&extent.key(self.reader.archive.home), why).holding(extent.offsets())
        })
    }

    async fn clean(&self, old: &[Extent], limits: PieceLimits, writer: &mut Writer) -> Result<Vec<Extent>> {
        // Deleted records go now, since an object that is written anew time and again never grows stale.
        let offsets = old[0].base.max(self.reader.archive.start)..old[old.len() - 1].end;
        let mut chunks = std::pin::pin!(self.reader.chunks(offsets.clone()));
        let (mut extents, mut pending) = (Vec::new(), Vec::<(Extent, Chunk)>::new());
        while let Some((extent, chunk)) = chunks.try_next().await? {
            let offsets = offsets.clone();
            let clean = |cleaner: &mut ChunkCleaner, chunk: &Chunk, aborted: &Aborted| {
                cleaner.clean(chunk, aborted)?.clipped(offsets)
            };
            let chunk = self.apply(&extent, chunk, clean).await?;
            let bytes =
                pending.iter().map(|(_, it)| it).chain([&chunk]).map(|it| it.batches.len() as u64).sum();
            if pending
                .first()
                .is_some_and(|(first, _)| !limits.admit(bytes, first.first_append, extent.last_append))
            {
                extents.push(self.write(std::mem::take(&mut pending), true, writer).await?);
            }
            pending.push((extent, chunk));
        }
        extents.push(self.write(pending, false, writer).await?);
        Ok(extents)
    }

    async fn write(&self, parts: Vec<(Extent, Chunk)>, is_full: bool, writer: &mut Writer) -> Result<Extent> {
        let (old, chunks): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let chunk = Chunk::join(chunks).map_err(|why| Error::Refused(why.to_string()))?;
        let piece = Piece::replacing(&old, chunk);
        let is_own = is_full || piece.chunk.batches.len() >= OWN_OBJECT_BYTES;
        let kind = if is_own { Kind::Own } else { Kind::Packed { level: CLEANED_LEVEL } };
        Ok(writer.add_piece(self.reader.archive.home, &piece, kind).await)
    }
}
