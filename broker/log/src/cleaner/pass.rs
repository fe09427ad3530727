//! The slow part of a compaction: finding each key's latest record, and then copying what stays.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use bytes::Bytes;
use tailrace_types::Offset;

use super::cleaned_segment::CleanedSegment;
use super::offset_map::OffsetMap;
use super::segment_reader::SegmentReader;
use crate::batch::{Header, RecordView, for_each_record, rewrite};
use crate::epochs::Epochs;
use crate::error::{damage, overtaken};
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
    /// Batches that a retry could repeat. They keep their producer, so that a new replica learns it.
    pub(super) remembered: BTreeSet<Offset>,
    /// The offsets whose keys have not been seen by an earlier pass. It shrinks if they are too many.
    pub(super) dirty: Range<Offset>,
    /// Tombstones and markers below this are dropped.
    pub(super) tombstone_horizon: Offset,
    /// Whether the dirty part has tombstones or markers.
    pub(super) has_deletes: bool,
    pub(super) offset_map: OffsetMap,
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
        if self.segments[self.place].base >= self.dirty.end || self.offset_map.is_full() {
            self.begin_group(0);
            return Ok(0);
        }
        let Some((header, records, is_aborted)) = self.read(self.dirty.start)? else { return Ok(0) };
        self.has_deletes |= header.is_control();
        if header.is_control() || is_aborted {
            return Ok(header.size);
        }
        let visit = |record: RecordView, _: &[u8]| {
            if let Some(key) = record.key.filter(|_| self.dirty.contains(&record.offset)) {
                self.offset_map.insert(key, record.offset);
                self.has_deletes |= record.value.is_none();
                if self.offset_map.is_full() {
                    self.dirty.end = record.offset.next();
                }
            }
        };
        for_each_record(&header, &records, visit).map_err(damage)?;
        Ok(header.size)
    }

    /// Neighbours become one segment as far as they fit in one.
    pub(super) fn begin_group(&mut self, first: usize) {
        let mut bytes = 0;
        let fits = |(count, segment): &(usize, &Segment)| {
            bytes += segment.size;
            segment.base < self.dirty.end && (*count == 0 || bytes <= self.config.segment_bytes)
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
            match self.retained(&header, records, is_aborted)? {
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

    fn retained(
        &self,
        header: &Header,
        records: Bytes,
        is_aborted: bool,
    ) -> io::Result<Option<(Header, Bytes)>> {
        if header.is_control() {
            return Ok((header.base >= self.tombstone_horizon).then_some((*header, records)));
        }
        // A record from before the topic was compacted may have no key, and then nothing replaces it.
        let is_obsolete = |record: &RecordView| {
            let is_expired = record.value.is_none() && record.offset < self.tombstone_horizon;
            record.key.is_some_and(|key| is_expired || self.offset_map.has_later(key, record.offset))
        };
        let keeps_producer = self.remembered.contains(&header.base);
        let rewritten =
            rewrite(header, records, keeps_producer, |record| !is_aborted && !is_obsolete(record))?;
        Ok(Some(rewritten).filter(|(header, _)| !header.is_empty_batch()))
    }
}
