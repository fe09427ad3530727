//! Counting the records between two offsets: [`GapCounter`].
//!
//! An offset is a *gap* if no consumer wants what it holds: a transaction's marker, an aborted record, or
//! nothing, after compaction. Finding those means reading batches' headers, so a segment remembers how
//! many lie before some of its places.

use std::io;
use std::ops::Range;

use tailrace_types::Offset;

use crate::index::Entry;
use crate::segment::Segment;
use crate::walk::{Access, HEADER_READ_BYTES};
use crate::{AbortSearch, Aborted, Log};

/// So few offsets are counted where they lie, without what comes before them.
const FEW_OFFSETS: i64 = 1024;
/// A segment keeps between one and two times as many samples, which is at most 16 KiB.
const SAMPLES: u64 = 256;
const LEAST_SPACING_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Sample {
    at: Entry,
    /// In the segment, before this place.
    gaps: u64,
}

pub struct GapCounter {
    segments: Vec<Segment>,
    /// Past it, a transaction may yet abort.
    stable: Offset,
    /// Otherwise only the markers of producers that are forgotten may lie in it.
    has_gaps: bool,
}

impl Log {
    /// For offsets from `from` on.
    pub fn gap_counter(&self, from: Offset) -> GapCounter {
        let segments = self.state.segments[self.state.segments_below(from)..].to_vec();
        GapCounter { segments, stable: self.last_stable(), has_gaps: self.has_gaps() }
    }
}

impl GapCounter {
    /// May wait for the disk. Once it has read about `bytes`, or where it cannot read, it takes offsets
    /// to hold records.
    pub fn count(&self, Range { start, end }: Range<Offset>, bytes: &mut usize) -> u64 {
        let is_long = end.0.saturating_sub(start.0) > FEW_OFFSETS;
        if is_long && !self.has_gaps && self.count(start..start + FEW_OFFSETS, bytes) == 0 {
            return 0;
        }
        let first = self.segments.partition_point(|segment| segment.end <= start);
        let within = self.segments.iter().enumerate().skip(first).take_while(|(_, it)| it.base < end);
        let count = |(place, segment): (usize, &Segment)| {
            let offsets = start.max(segment.base)..end.min(segment.end);
            let found = (!offsets.is_empty()).then(|| self.count_in(place, offsets.clone(), bytes).ok());
            found
                .flatten()
                .filter(|_| !segment.files.is_retired())
                .unwrap_or(0)
                .min((offsets.end - offsets.start).max(0) as u64)
        };
        within.map(count).sum()
    }

    fn count_in(&self, place: usize, offsets: Range<Offset>, bytes: &mut usize) -> io::Result<u64> {
        let segment = &self.segments[place];
        let is_near = offsets.end - offsets.start <= FEW_OFFSETS;
        let near = is_near.then(|| segment.place_before(offsets.start)).transpose()?;
        let mut below = |end| match near {
            Some(at) => self.walk(place, Sample { at, gaps: 0 }, end, bytes, |_| {}),
            None => self.walk(place, segment.sample_before(end), end, bytes, |it| segment.keep_sample(it)),
        };
        let (before, is_whole) = below(offsets.start)?;
        Ok(if is_whole { below(offsets.end)?.0.saturating_sub(before) } else { 0 })
    }

    /// Counts on from a sample, and says whether it got to `end`.
    fn walk(
        &self,
        place: usize,
        mut reached: Sample,
        end: Offset,
        bytes: &mut usize,
        mut keep: impl FnMut(Sample),
    ) -> io::Result<(u64, bool)> {
        if reached.at.offset >= end || *bytes == 0 {
            return Ok((reached.gaps, reached.at.offset >= end));
        }
        let aborted =
            Aborted::of(AbortSearch::for_first_of(&self.segments[place..]).run(reached.at.offset, end)?);
        let mut walk = self.segments[place].walk_at(reached.at, Access::Waiting)?;
        while reached.at.offset < end
            && *bytes > 0
            && let Some(header) = walk.peek()?
        {
            *bytes = bytes.saturating_sub(header.size.min(HEADER_READ_BYTES));
            let is_unwanted = header.is_control() || aborted.contains(&header);
            let records = if is_unwanted { 0 } else { i64::from(header.record_count) };
            // Of a batch that compaction has thinned, as many records as fit are taken to lie past the end.
            let before = (records - (header.end() - end).max(0)).max(0);
            reached.gaps += (header.end().min(end) - reached.at.offset - before).max(0) as u64;
            walk.pass(&header);
            reached.at = walk.at;
            if header.end() <= end.min(self.stable) {
                keep(reached);
            }
        }
        Ok((reached.gaps, reached.at.offset >= end))
    }
}

impl Segment {
    fn sample_before(&self, offset: Offset) -> Sample {
        let samples = self.files.samples.lock();
        let earlier = samples[..samples.partition_point(|it| it.at.offset <= offset)].last();
        earlier.copied().unwrap_or(Sample { at: self.head(), gaps: 0 })
    }

    /// The last sample is the furthest place that has been counted.
    fn keep_sample(&self, sample: Sample) {
        let (samples, spacing) =
            (&mut *self.files.samples.lock(), LEAST_SPACING_BYTES.max(self.size / SAMPLES));
        match &mut samples[..] {
            [.., last] if last.at.offset >= sample.at.offset => {}
            [.., before, last] if last.at.position - before.at.position < spacing => *last = sample,
            _ => samples.push(sample),
        }
        if samples.len() as u64 > 2 * SAMPLES {
            samples.dedup_by(|next, kept| next.at.position - kept.at.position < spacing);
        }
    }
}
