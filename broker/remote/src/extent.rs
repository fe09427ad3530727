//! A [`Piece`] of a partition as it is stored, and the [`Extent`] that lists it.
//!
//! A piece is its aborted transactions, with a checksum of their own, and then its batches.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use tailrace_log::{Aborted, Chunk, CompletedTxn, time_left_ms};
use tailrace_types::{Offset, PartitionId, ProducerId, Timestamp};

use crate::writer::measure;
use crate::{Error, Place, Result};

/// The most that a piece holds, unless one batch is larger. It is read and cached whole.
pub const PIECE_BYTES: usize = 4 << 20;
/// Less than this is not worth a request, and shares an object with other partitions.
pub const OWN_OBJECT_BYTES: usize = 1 << 20;
pub(crate) const PIECES_PER_PAGE: usize = 64;
const ABORT_BYTES: usize = 24;
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// A piece in a shared object. Its level is how often it has been merged.
    Packed { level: u8 },
    /// A piece that is an object.
    Own,
    /// A list of pieces that are objects. Only that keeps the catalog small.
    Page,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub kind: Kind,
    pub place: Place,
    pub base: Offset,
    /// Before the end of what it holds, if the log was truncated there.
    pub end: Offset,
    /// Of the batches.
    pub bytes: u64,
    /// Without markers and aborted records. It is too high where they were truncated, or aborted after it was written.
    pub records: u64,
    pub max_timestamp: Timestamp,
    pub first_append: Timestamp,
    pub last_append: Timestamp,
    /// How many aborted transactions have their markers in a piece, and where the earliest of them begins.
    pub aborts: u32,
    pub earliest_abort: Option<Offset>,
}

/// On its way to the bucket.
pub struct Piece {
    pub chunk: Chunk,
    pub records: u64,
    /// When its first and its last batch arrived.
    pub appended: (Timestamp, Timestamp),
}

/// Retention takes whole pieces, so these keep merged ones about as fine as the topic's segments.
#[derive(Clone, Copy, Debug)]
pub struct PieceLimits {
    pub bytes: u64,
    pub span_ms: i64,
}

impl PieceLimits {
    pub fn admit(&self, bytes: u64, first: Timestamp, last: Timestamp) -> bool {
        bytes <= self.bytes && last.0.saturating_sub(first.0) <= self.span_ms
    }
}

impl Piece {
    /// With the batches of these extents, of which there must be one.
    pub fn replacing(old: &[Extent], chunk: Chunk) -> Piece {
        let Extent { records, first_append, last_append, .. } = Extent::page_of(old, old[0].place);
        let records =
            records.min(chunk.count_records(chunk.offsets.start, &Aborted::of(chunk.aborts.clone())));
        Piece { chunk, records, appended: (first_append, last_append) }
    }

    pub(crate) fn extent(&self, kind: Kind, place: Place) -> Extent {
        let Piece { chunk, records, appended } = self;
        Extent {
            kind,
            place,
            base: chunk.offsets.start,
            end: chunk.offsets.end,
            bytes: chunk.batches.len() as u64,
            records: *records,
            max_timestamp: chunk.max_timestamp,
            first_append: appended.0,
            last_append: appended.1,
            aborts: chunk.aborts.len() as u32,
            earliest_abort: chunk.aborts.iter().map(|txn| txn.first).min(),
        }
    }
}

impl Extent {
    /// There must be a piece.
    pub(crate) fn page_of(pieces: &[Extent], place: Place) -> Extent {
        let first = Extent { kind: Kind::Page, place, aborts: 0, ..pieces[0].clone() };
        pieces[1..].iter().fold(first, |page, piece| Extent {
            end: piece.end,
            bytes: page.bytes + piece.bytes,
            records: page.records.saturating_add(piece.records),
            max_timestamp: page.max_timestamp.max(piece.max_timestamp),
            last_append: page.last_append.max(piece.last_append),
            earliest_abort: page.earliest_abort.into_iter().chain(piece.earliest_abort).min(),
            ..page
        })
    }

    /// Whether its piece is this chunk, byte for byte.
    pub fn stores(&self, chunk: &Chunk) -> bool {
        measure(&encode(chunk)) == (self.place.len, self.place.crc)
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.base..self.end
    }

    pub fn key(&self, home: PartitionId) -> String {
        match self.kind {
            Kind::Own => self.place.object.own_key(home, self.base),
            Kind::Packed { .. } | Kind::Page => self.place.object.key(),
        }
    }

    pub fn time_left_ms(&self, retention_ms: i64, now: Timestamp) -> i64 {
        // Some of a page's pieces may have no timestamps.
        let newest = match self.max_timestamp.0 < 0 || self.kind == Kind::Page {
            true => self.max_timestamp.max(self.last_append),
            false => self.max_timestamp,
        };
        time_left_ms(retention_ms, newest, self.last_append, now)
    }

    /// At least this many of these offsets hold nothing for a consumer.
    pub(crate) fn least_gaps(&self, offsets: &Range<Offset>) -> u64 {
        let overlap = self.end.min(offsets.end) - self.base.max(offsets.start);
        (overlap.max(0) as u64).saturating_sub(self.records)
    }

    /// Whether sums over extents stay in range.
    fn is_sound(&self) -> bool {
        let pieces = if self.kind == Kind::Page { PIECES_PER_PAGE as u64 } else { 1 };
        self.base < self.end && self.bytes <= pieces * u64::from(u32::MAX)
    }

    pub(crate) fn head_bytes(&self) -> usize {
        if self.aborts == 0 { 0 } else { self.aborts as usize * ABORT_BYTES + CHECKSUM_BYTES }
    }

    pub(crate) fn decode_aborts(&self, key: &str, stored: &[u8]) -> Result<Vec<CompletedTxn>> {
        if self.aborts == 0 {
            return Ok(Vec::new());
        }
        let head = stored.get(..self.head_bytes()).and_then(|head| head.split_last_chunk());
        let (txns, _) =
            head.filter(|(txns, crc)| crc_fast::crc32_iscsi(txns) == u32::from_be_bytes(**crc))
                .ok_or_else(|| Error::damaged(key, "its checksum does not match").holding(self.offsets()))?;
        let decode = |mut txn: &[u8]| CompletedTxn {
            producer: ProducerId(txn.get_i64()),
            first: Offset(txn.get_i64()),
            marker: Offset(txn.get_i64()),
        };
        Ok(txns.chunks_exact(ABORT_BYTES).map(decode).filter(|txn| txn.marker < self.end).collect())
    }

    /// The stored bytes must have passed their checksum.
    pub(crate) fn decode(&self, key: &str, stored: Bytes) -> Result<Chunk> {
        let aborts = self.decode_aborts(key, &stored)?;
        let chunk =
            Chunk::new(stored.slice(self.head_bytes()..), aborts).and_then(|it| it.clipped(self.offsets()));
        let chunk = chunk.map_err(|why| Error::damaged(key, why)).and_then(|chunk| {
            match chunk.offsets == self.offsets() {
                true => Ok(chunk),
                false => Err(Error::damaged(key, "it holds other offsets")),
            }
        });
        chunk.map_err(|error| error.holding(self.offsets()))
    }
}

/// The place of the one that holds `offset`, or of the first after it.
pub(crate) fn position(extents: &[Extent], offset: Offset) -> usize {
    extents.partition_point(|extent| extent.end <= offset)
}

pub(crate) fn overlapping<'a>(extents: &'a [Extent], offsets: &Range<Offset>) -> &'a [Extent] {
    let later = &extents[position(extents, offsets.start)..];
    &later[..later.partition_point(|extent| extent.base.max(offsets.start) < offsets.end)]
}

/// And each begins where the one before ends.
pub(crate) fn are_sound(extents: &[Extent]) -> bool {
    extents.iter().all(Extent::is_sound) && extents.windows(2).all(|pair| pair[0].end == pair[1].base)
}

/// Drops all from `end` on.
pub(crate) fn truncate(extents: &mut Vec<Extent>, end: Offset) {
    extents.retain(|extent| extent.base < end);
    extents.last_mut().into_iter().for_each(|last| last.end = last.end.min(end));
}

/// The parts of a piece.
pub(crate) fn encode(chunk: &Chunk) -> Vec<Bytes> {
    let mut head = Vec::new();
    for txn in &chunk.aborts {
        [txn.producer.0, txn.first.0, txn.marker.0].into_iter().for_each(|number| head.put_i64(number));
    }
    if !head.is_empty() {
        head.put_u32(crc_fast::crc32_iscsi(&head));
    }
    [head.into(), chunk.batches.clone()].into_iter().filter(|part| !part.is_empty()).collect()
}
