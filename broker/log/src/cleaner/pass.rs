//! The slow part of a compaction: finding each key's latest record, and then copying what stays.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use tailrace_types::Offset;

use super::cleaned_segment::CleanedSegment;
use super::rules::Rules;
use super::segment_reader::SegmentReader;
use crate::batch::Header;
use crate::epochs::Epochs;
use crate::error::overtaken;
use crate::segment::Segment;
use crate::{CompactionLimits, LogConfig};

/// One step reads about this much, so that a thread is never held for long.
const STEP_BYTES: usize = 4 << 20;

pub struct Compaction {
    /// All of the log's, as they were at the start.
    pub(super) segments: Vec<Segment>,
    pub(super) generation: u64,
    pub(super) config: LogConfig,
    pub(super) limits: CompactionLimits,
    pub(super) epochs: Epochs,
    pub(super) rules: Rules,
    pub(super) stage: Stage,
    /// The segment that is being read.
    pub(super) place: usize,
    pub(super) reader: Option<SegmentReader>,
}

pub(super) enum Stage {
    Mapping,
    /// The cleaned segment takes the place of these segments.
    Copying(Range<usize>, Option<Box<CleanedSegment>>),
    Copied(Range<usize>, Box<CleanedSegment>),
    Done,
}

impl Compaction {
    /// Slow. Does a bounded part of the work, after which [`crate::Log::advance_compaction`] is
    /// due. After an error the compaction is over, and what it has swapped in stays.
    pub fn step(&mut self) -> io::Result<()> {
        let (mut bytes, place) = (0, self.place);
        let mut work = || {
            while bytes < STEP_BYTES {
                bytes += match self.stage {
                    Stage::Mapping => self.map_next()?,
                    Stage::Copying(..) => self.copy_next()?,
                    Stage::Copied(..) | Stage::Done => break,
                };
            }
            Ok(())
        };
        work().map_err(|error| if self.segments[place].files.is_retired() { overtaken() } else { error })
    }

    /// `None` at the end of a segment.
    fn read(&mut self, from: Offset) -> io::Result<Option<(Header, Bytes, bool)>> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            None => self.reader.insert(SegmentReader::open(&self.segments[self.place..], from)?),
        };
        let Some((header, records)) = reader.next()? else {
            (self.reader, self.place) = (None, self.place + 1);
            return Ok(None);
        };
        // No checksum covers the epoch, and an empty batch would spread a wrong one.
        self.epochs.check(&header)?;
        Ok(Some((header, records, reader.aborted.contains(&header))))
    }

    fn map_next(&mut self) -> io::Result<usize> {
        if self.rules.has_mapped(self.segments[self.place].base) {
            self.begin_group(0);
            return Ok(0);
        }
        let Some((header, records, is_aborted)) = self.read(self.rules.dirty.start)? else { return Ok(0) };
        self.rules.map(&header, &records, is_aborted)?;
        Ok(header.size)
    }

    /// Neighbours become one segment as far as they fit in one.
    pub(super) fn begin_group(&mut self, first: usize) {
        let mut bytes = 0;
        let fits = |(count, segment): &(usize, &Segment)| {
            bytes += segment.size;
            segment.base < self.rules.dirty.end && (*count == 0 || bytes <= self.config.segment_bytes)
        };
        let count = self.segments[first..].iter().enumerate().take_while(fits).count();
        self.stage = if count == 0 { Stage::Done } else { Stage::Copying(first..first + count, None) };
        (self.place, self.reader) = (first, None);
    }

    fn copy_next(&mut self) -> io::Result<usize> {
        let Stage::Copying(group, cleaned) = std::mem::replace(&mut self.stage, Stage::Done) else {
            return Ok(0);
        };
        let mut cleaned = match cleaned {
            Some(cleaned) => cleaned,
            None => Box::new(CleanedSegment::replacing(
                &self.segments[group.clone()],
                self.config.index_interval_bytes,
            )?),
        };
        if self.place == group.end {
            cleaned.finish()?;
            self.stage = Stage::Copied(group, cleaned);
            return Ok(0);
        }
        let mut bytes = 0;
        if let Some((header, records, is_aborted)) = self.read(Offset(0))? {
            bytes = header.size;
            match self.rules.retained(&header, records, is_aborted)? {
                Some((header, records)) => cleaned.retain(&header, &records)?,
                None => cleaned.discard(&header),
            }
        }
        if cleaned.segment.size > self.limits.room_bytes {
            return Err(io::Error::new(
                io::ErrorKind::StorageFull,
                "there is no room for a compacted segment",
            ));
        }
        self.stage = Stage::Copying(group, Some(cleaned));
        Ok(bytes)
    }
}
