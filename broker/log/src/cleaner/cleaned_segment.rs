//! The segment that compaction writes in place of some others: [`CleanedSegment`].

use std::io::{self, IoSlice};

use tailrace_host::Open;

use super::rules::cover;
use crate::batch::Header;
use crate::folder::CLEANED_FILES;
use crate::producers::Producers;
use crate::segment::{Files, Segment};

const WRITE_BYTES: usize = 256 << 10;

pub struct CleanedSegment {
    /// It has no snapshot of the producers, whose transactions' markers may be dropped.
    pub segment: Segment,
    index_interval_bytes: u32,
    /// The end of the segment, which the file lacks yet.
    unwritten: Vec<u8>,
    /// Covers the batches that were dropped since the last that was kept.
    empty: Option<Header>,
}

impl CleanedSegment {
    pub fn replacing(sources: &[Segment], index_interval_bytes: u32) -> io::Result<CleanedSegment> {
        let folder = &sources[0].files.folder;
        CLEANED_FILES.iter().try_for_each(|name| folder.remove(name))?;
        let empty = Segment::new(folder, sources[0].base, &Producers::default());
        let last_append = sources.iter().map(|source| source.last_append).fold(empty.last_append, Ord::max);
        let segment = Segment { files: Files::cleaned(folder), last_append, ..empty };
        segment.files.log.open(Open::OrCreate)?;
        Ok(CleanedSegment { segment, index_interval_bytes, unwritten: Vec::new(), empty: None })
    }

    pub fn retain(&mut self, header: &Header, records: &[u8]) -> io::Result<()> {
        self.end_empty_batch();
        self.push(header, records);
        if self.unwritten.len() >= WRITE_BYTES { self.write() } else { Ok(()) }
    }

    pub fn discard(&mut self, header: &Header) {
        if let Some(ended) = cover(&mut self.empty, header) {
            self.push(&ended, &[]);
        }
    }

    /// Makes the content durable.
    pub fn finish(&mut self) -> io::Result<()> {
        self.end_empty_batch();
        self.write()?;
        let Segment { files, index, .. } = &mut self.segment;
        index.flush(files);
        files.log.open(Open::Existing)?.sync()?;
        if index.written > 0 { files.index.open(Open::Existing)?.sync() } else { Ok(()) }
    }

    /// Gives the files their lasting names, which count once a checkpoint lists them.
    pub fn install(&self, replaced: &Segment) -> io::Result<Segment> {
        let (cleaned, folder) = (&self.segment.files, &self.segment.files.folder);
        let files = Files::new(folder, self.segment.base, replaced.files.rewrites + 1);
        cleaned.retire();
        folder.disk().rename(&cleaned.log.path, &files.log.path)?;
        if self.segment.index.written > 0 {
            folder.disk().rename(&cleaned.index.path, &files.index.path)?;
        }
        Ok(Segment { files, first_append: replaced.first_append, ..self.segment.clone() })
    }

    fn end_empty_batch(&mut self) {
        if let Some(empty) = self.empty.take() {
            self.push(&empty, &[]);
        }
    }

    fn push(&mut self, header: &Header, records: &[u8]) {
        self.unwritten.extend(header.encode());
        self.unwritten.extend_from_slice(records);
        self.segment.note(header, self.segment.last_append, self.index_interval_bytes);
    }

    fn write(&mut self) -> io::Result<()> {
        let (bytes, file) =
            (std::mem::take(&mut self.unwritten), self.segment.files.log.open(Open::Existing)?);
        file.write_all_at(&mut [IoSlice::new(&bytes)], self.segment.size - bytes.len() as u64)
    }
}

impl Drop for CleanedSegment {
    fn drop(&mut self) {
        // One that was given up on may be large. If this fails, the next compaction or start tries again.
        if !self.segment.files.is_retired() {
            self.segment.files.retire();
            CLEANED_FILES.iter().for_each(|name| _ = self.segment.files.folder.remove(name));
        }
    }
}
