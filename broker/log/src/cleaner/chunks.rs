//! A pass over records that lie in a bucket: [`ChunkCleaner`].

use std::io;
use std::ops::Range;

use tailrace_types::{Offset, Timestamp};

use super::CleanerCheckpoint;
use super::rules::{Rules, cover};
use crate::batch::Header;
use crate::{Aborted, Chunk};

/// It is shown the dirty chunks in order, and then rewrites all up to their end.
pub struct ChunkCleaner(Rules);

impl ChunkCleaner {
    pub fn new(dirty: Range<Offset>, tombstone_horizon: Offset, key_bytes: usize) -> ChunkCleaner {
        ChunkCleaner(Rules::new(dirty, tombstone_horizon, Default::default(), key_bytes))
    }

    /// It shrinks if there are more keys than fit.
    pub fn dirty(&self) -> Range<Offset> {
        self.0.dirty.clone()
    }

    /// Slow.
    pub fn map(&mut self, chunk: &Chunk, aborted: &Aborted) -> io::Result<()> {
        for (header, records) in chunk.records_from(self.0.dirty.start) {
            if !self.0.has_mapped(header.base) {
                self.0.map(&header, &records, aborted.contains(&header))?;
            }
        }
        Ok(())
    }

    /// Slow. An abort stays for as long as its marker, so chunks may be replaced in any order.
    pub fn clean(&self, chunk: &Chunk, aborted: &Aborted) -> io::Result<Chunk> {
        let (mut batches, mut empty) = (Vec::new(), None);
        for (header, records) in chunk.records_from(chunk.offsets.start) {
            let retained = self.0.retained(&header, records, aborted.contains(&header))?;
            let ended = if retained.is_some() { empty.take() } else { cover(&mut empty, &header) };
            batches.extend(ended.iter().flat_map(Header::encode));
            if let Some((header, records)) = retained {
                batches.extend(header.encode());
                batches.extend_from_slice(&records);
            }
        }
        batches.extend(empty.iter().flat_map(Header::encode));
        let aborts = chunk.aborts.iter().filter(|txn| txn.marker >= self.0.tombstone_horizon);
        Chunk::new(batches.into(), aborts.copied().collect())
    }

    pub fn finish(&self, checkpoint: &mut CleanerCheckpoint, now: Timestamp) {
        checkpoint.advance_horizon(self.0.tombstone_horizon);
        checkpoint.note_pass(self.0.dirty.end.max(checkpoint.first_dirty), self.0.has_deletes, now);
    }
}
