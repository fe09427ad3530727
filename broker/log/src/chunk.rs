//! A stretch of a log in memory, as it goes to a bucket and comes back: [`Chunk`].

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tailrace_host::{File, FileRange};
use tailrace_types::{LeaderEpoch, Offset, Timestamp};

use crate::batch::{HEADER_BYTES, Header, NO_TIMESTAMP, for_each_time, split_first};
use crate::epochs::Epochs;
use crate::error::{damage, damage_at, overtaken};
use crate::folder::MAX_OFFSET;
use crate::read::Wanted;
use crate::{AbortSearch, Aborted, ColdRead, CompletedTxn, Log, Read, Slice, TimedOffset};

const INDEX_INTERVAL_BYTES: usize = 16 << 10;

/// At least one whole batch, each of which follows the one before.
#[derive(Clone)]
pub struct Chunk {
    pub batches: Bytes,
    pub offsets: Range<Offset>,
    pub max_timestamp: Timestamp,
    /// The aborted transactions whose markers it holds, in the markers' order.
    pub aborts: Vec<CompletedTxn>,
    epochs: Epochs,
    /// Some batches' offsets and positions.
    index: Vec<(Offset, usize)>,
}

impl Chunk {
    /// Checks that the batches follow one another. Their checksums are for [`Chunk::verify`].
    pub fn new(batches: Bytes, mut aborts: Vec<CompletedTxn>) -> io::Result<Chunk> {
        let (mut rest, mut end, mut index) = (&batches[..], None, Vec::<(Offset, usize)>::new());
        let (mut epochs, mut max_timestamp) = (Epochs::default(), NO_TIMESTAMP);
        while !rest.is_empty() {
            let (position, at) = (batches.len() - rest.len(), end.unwrap_or_default());
            let split = split_first(&mut rest).map_err(|why| damage_at(at, why))?;
            let (header, _) = split.ok_or_else(|| damage_at(at, "a batch is cut short"))?;
            if !header.follows(end.unwrap_or(header.base)) || Some(header.epoch) < epochs.last() {
                return Err(damage_at(at, "a batch does not follow the one before"));
            }
            if index.last().is_none_or(|(_, last)| position - last >= INDEX_INTERVAL_BYTES) {
                index.push((header.base, position));
            }
            epochs.note(header.epoch, header.base);
            (end, max_timestamp) = (Some(header.end()), max_timestamp.max(header.max_timestamp));
        }
        let offsets = index.first().zip(end).map(|((base, _), end)| *base..end);
        let offsets = offsets.ok_or_else(|| damage("it has no batch"))?;
        if offsets.start < Offset(0) || offsets.end > MAX_OFFSET || epochs.starts().any(|(it, _)| it.0 < 0) {
            return Err(damage("no log has such offsets or leader epochs"));
        }
        aborts.retain(|txn| offsets.contains(&txn.marker));
        aborts.sort_by_key(|txn| txn.marker);
        Ok(Chunk { batches, offsets, max_timestamp, aborts, epochs, index })
    }

    /// Each must begin where the one before ends.
    pub fn join(chunks: Vec<Chunk>) -> io::Result<Chunk> {
        match <[Chunk; 1]>::try_from(chunks) {
            Ok([only]) => Ok(only),
            Err(chunks) => {
                let batches = Vec::from_iter(chunks.iter().map(|chunk| &chunk.batches[..])).concat();
                Chunk::new(batches.into(), chunks.into_iter().flat_map(|chunk| chunk.aborts).collect())
            }
        }
    }

    pub fn verify(&self) -> io::Result<()> {
        self.batches_from(self.offsets.start).try_for_each(|(_, header, batch)| {
            header.verify(batch).map_err(|why| damage_at(header.base, why))
        })
    }

    /// Each leader epoch of its batches, and where that begins among them.
    pub fn epochs(&self) -> impl Iterator<Item = (LeaderEpoch, Offset)> {
        self.epochs.starts()
    }

    /// Only the batches that reach into these offsets. An empty batch is cut to them, since compaction may have
    /// joined it across a bound.
    pub fn clipped(&self, Range { start, end }: Range<Offset>) -> io::Result<Chunk> {
        if start <= self.offsets.start && self.offsets.end <= end {
            return Ok(self.clone());
        }
        let mut kept = Vec::new();
        for (_, header, batch) in self.batches_from(start).take_while(|(_, header, _)| header.base < end) {
            match header.is_empty_batch() {
                true => kept.extend(
                    Header::empty_batch(header.base.max(start), header.end().min(end), header.epoch).encode(),
                ),
                false => kept.extend_from_slice(batch),
            }
        }
        Chunk::new(kept.into(), self.aborts.clone())
    }

    /// How many records from `from` on a consumer wants. Of a thinned batch, as many as fit count.
    pub fn count_records(&self, from: Offset, aborted: &Aborted) -> u64 {
        let wanted = self.batches_from(from).filter(|(_, it, _)| !it.is_control() && !aborted.contains(it));
        wanted.map(|(_, it, _)| i64::from(it.record_count).min(it.end() - from).max(0) as u64).sum()
    }

    /// `file` must hold the batches.
    pub fn slice(&self, wanted: Wanted, file: Arc<dyn File>) -> Option<Slice> {
        let mut batches = self.batches_from(wanted.from).peekable();
        let &(position, first, _) = batches.peek()?;
        let range = FileRange { file, position: position as u64, len: 0 };
        let (mut slice, mut follows_empty) = (Slice::without_gaps(range, first.base, first.base), false);
        while let Some((_, header, _)) =
            batches.next_if(|(_, it, _)| wanted.takes(slice.range.len, it.size, it.end()))
        {
            slice.grow(&header, wanted.from, follows_empty);
            follows_empty = header.record_count == 0;
        }
        (slice.range.len > 0).then_some(slice)
    }

    /// Slow. The first record among these offsets whose timestamp is at least `time`.
    pub fn first_at(&self, time: Timestamp, offsets: Range<Offset>) -> io::Result<Option<TimedOffset>> {
        let mut found = None;
        self.visit_times(offsets, time, |record| {
            found = found.or(Some(record));
            false
        })?;
        Ok(found)
    }

    /// Slow. The first record with the greatest timestamp among these offsets.
    pub fn greatest(&self, offsets: Range<Offset>) -> io::Result<Option<TimedOffset>> {
        let mut found = None::<TimedOffset>;
        self.visit_times(offsets, Timestamp(0), |record| {
            found = found.filter(|it| it.timestamp >= record.timestamp).or(Some(record));
            true
        })?;
        Ok(found)
    }

    /// Ends after the batch in which `visit` has said false.
    fn visit_times(
        &self,
        offsets: Range<Offset>,
        least: Timestamp,
        mut visit: impl FnMut(TimedOffset) -> bool,
    ) -> io::Result<()> {
        let mut goes_on = true;
        for (header, records) in self.records_from(offsets.start).filter(|(it, _)| it.max_timestamp >= least)
        {
            if !goes_on || header.base >= offsets.end {
                break;
            }
            let each = |offset, timestamp| {
                if timestamp >= least && offsets.contains(&offset) {
                    goes_on &= visit(TimedOffset { offset, timestamp, epoch: header.epoch });
                }
            };
            for_each_time(&header, &records, each).map_err(damage)?;
        }
        Ok(())
    }

    pub(crate) fn records_from(&self, from: Offset) -> impl Iterator<Item = (Header, Bytes)> {
        self.batches_from(from)
            .map(|(_, header, batch)| (header, self.batches.slice_ref(&batch[HEADER_BYTES..])))
    }

    /// From the one that holds `from` on, each with its position.
    fn batches_from(&self, from: Offset) -> impl Iterator<Item = (usize, Header, &[u8])> {
        let before = self.index.partition_point(|(base, _)| *base <= from).saturating_sub(1);
        let mut rest = &self.batches[self.index[before].1..];
        let all = std::iter::from_fn(move || {
            let position = self.batches.len() - rest.len();
            split_first(&mut rest).ok()?.map(|(header, batch)| (position, header, batch))
        });
        all.skip_while(move |(_, header, _)| header.end() <= from)
    }
}

/// Reads a chunk from one segment, and checks it.
pub struct ChunkRead {
    read: Read,
    /// A batch whose header is damaged may seem not to fit. Only this tells that from a log that has changed.
    check: Option<ColdRead>,
    offsets: Range<Offset>,
    epochs: Epochs,
    aborts: AbortSearch,
}

impl Log {
    /// From the batch that holds the first of these offsets, which is read whatever its size.
    pub fn read_chunk(&self, offsets: Range<Offset>, max_bytes: usize) -> ChunkRead {
        ChunkRead {
            read: self.read(offsets.start, offsets.end, max_bytes, true),
            check: self.checking_read(Wanted {
                from: offsets.start,
                until: offsets.end,
                max_bytes: 0,
                at_least_one: true,
            }),
            epochs: self.state.epochs.between(offsets.start, offsets.end),
            aborts: self.search_aborts(offsets.start),
            offsets,
        }
    }
}

impl ChunkRead {
    /// Slow. Also gives all that are known to have aborted among its records. Fails with `Interrupted` if the log
    /// does not have them.
    pub fn run(self) -> io::Result<(Chunk, Vec<CompletedTxn>)> {
        let slice = match self.read {
            Read::Nothing => None,
            Read::Ready(slice) => Some(slice),
            Read::Cold(cold) => cold.run()?,
        };
        let Some(slice) = slice else {
            self.check.map(ColdRead::run).transpose()?;
            return Err(overtaken());
        };
        let mut batches = Vec::new();
        slice.range.read_into(&mut batches)?;
        let (from, aborts) = (self.offsets.start, self.aborts.run(self.offsets.start, slice.next)?);
        let at_least = |error: io::Error| match crate::damage_near(&error) {
            Some(offset) if offset < from => damage_at(from, error),
            _ => error,
        };
        let chunk = Chunk::new(batches.into(), aborts.clone()).map_err(at_least)?;
        chunk.verify()?;
        // No checksum covers a batch's offset or its epoch.
        if !chunk.offsets.contains(&from) || chunk.offsets.end != slice.next {
            return Err(damage_at(from, "the batches claim other offsets"));
        }
        chunk.batches_from(from).try_for_each(|(_, header, _)| self.epochs.check(&header))?;
        Ok((chunk.clipped(self.offsets)?, aborts))
    }
}
