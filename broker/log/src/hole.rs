//! Telling damage from a torn write, where a start meets a bad batch past the recovery point: [`Hole`].
//!
//! A power cut leaves a file short, or zeros up to the end of a sector. It changes no byte to anything
//! else, and nothing that was synced.

use std::io;
use std::sync::Arc;

use tailrace_host::{File, Open, SECTOR_BYTES};
use tailrace_types::{LeaderEpoch, Offset};

use crate::batch::header::{CHECKSUM_AT, COUNT_AT, LAST_DELTA_AT, LENGTH_AT, LENGTH_END, TRANSACTION_FIELDS};
use crate::batch::{CHECKSUMMED_FROM, HEADER_BYTES, Header, MARKER_BYTES};
use crate::epochs::Epochs;
use crate::error::is_damage;
use crate::folder::{LOG, MAX_OFFSET, missing_is_fine};
use crate::index::Entry;
use crate::journal::Progress;
use crate::segment::Segment;
use crate::set_aside::read_what_is_there;
use crate::state::State;
use crate::walk::{Access, Walk};

const SCAN_BYTES: usize = 256 << 10;
/// Records can be made to look like headers, and each such costs a checksum.
const MAX_FALSE_STARTS: usize = 100;

/// Damaged batches that no power cut explains.
#[derive(Clone, Debug)]
pub struct Hole {
    pub start: Entry,
    pub end: Offset,
    /// Where the next intact batch begins, if that is in the same file.
    pub resumes_at: Option<u64>,
    pub bytes: u64,
    /// What the first batch says of itself, if that agrees with the hole's size and offsets.
    pub only_batch: Option<Header>,
    /// The first batch's.
    pub epoch: LeaderEpoch,
    /// Whether more than the damaged header says so.
    pub is_epoch_certain: bool,
    /// Whether the log can go on behind it without a copy.
    pub is_passable: bool,
    pub why: String,
}

struct Scan<'a> {
    file: Arc<dyn File>,
    size: u64,
    start: Entry,
    last_epoch: Option<LeaderEpoch>,
    progress: &'a Progress,
}

impl Hole {
    /// What lies at the end of `state`'s active segment, or `None` if a power cut can have done it.
    pub fn after(
        state: &State,
        next_base: Option<Offset>,
        progress: &Progress,
        may_be_synced: bool,
        why: &str,
    ) -> io::Result<Option<Hole>> {
        let (active, last_epoch) = (state.active(), state.epochs.last());
        let (start, next_base) = (active.tail(), next_base.filter(|base| *base > active.end));
        let was_synced = start.offset < progress.synced;
        let scan = missing_is_fine(active.files.log.open(Open::Existing))?
            .map(|file| io::Result::Ok(Scan { size: file.size()?, file, start, last_epoch, progress }))
            .transpose()?;
        let own = scan.as_ref().map(|scan| scan.header_at(start.position)).transpose()?.flatten();
        let next = scan.as_ref().map(|scan| scan.next_intact(own, next_base)).transpose()?.flatten();
        let until = next.map_or(scan.as_ref().map_or(0, |scan| scan.size), |(position, _)| position);
        let bytes = until.saturating_sub(start.position);
        let end = next.map(|(_, next)| next.base).or(next_base).or(was_synced.then_some(progress.synced));
        let end = match (end, &scan) {
            (None, Some(scan)) => scan.end_if_whole()?,
            (end, _) => end,
        };
        let Some(end) = end else { return Ok(None) };
        if !was_synced && !may_be_synced {
            let Some(scan) = &scan else { return Ok(None) };
            // A power cut can also take the journal's word on a new epoch, and leave its batches.
            let is_unannounced = |header: &Header| !progress.admits(header);
            let ends_here = next.is_none()
                && (scan.is_cut_short(own)?
                    || own.is_some_and(|own| is_unannounced(&own))
                        && first_header(active, end)?.is_none_or(|next| is_unannounced(&next)));
            if ends_here || scan.has_blank_sector(until)? {
                return Ok(None);
            }
        }

        let only_batch = own.filter(|own| describes(own, bytes, end - start.offset));
        let only_batch = scan.as_ref().zip(only_batch).map(|(scan, own)| scan.as_written(own)).transpose()?;
        let next_epoch = next.map(|(_, next)| next.epoch);
        let certain = progress.epoch_at(start.offset).or(last_epoch.filter(|_| next_epoch == last_epoch));
        let possible = last_epoch.unwrap_or_default()..=next_epoch.unwrap_or(LeaderEpoch(i32::MAX));
        let claimed = own.map(|own| own.epoch).filter(|epoch| possible.contains(epoch));
        // What follows may be a batch that some record holds as its value.
        let is_end_certain = match (&scan, next) {
            (Some(scan), Some(next)) => scan.is_boundary(own, next)?,
            _ => true,
        };
        // Without its marker, a transaction would be decided by the producer's next one.
        let may_hold_marker = only_batch.is_none_or(|only| only.size == MARKER_BYTES);
        Ok(Some(Hole {
            start,
            end,
            resumes_at: next.map(|(position, _)| position),
            bytes,
            only_batch,
            epoch: certain.or(claimed).or(next_epoch).unwrap_or(*possible.start()),
            is_epoch_certain: certain.is_some(),
            is_passable: is_end_certain
                && i32::try_from(end - start.offset).is_ok()
                && !(may_hold_marker && state.producers.first_open().is_some()),
            why: format!("{}, byte {}: {why}", active.files.log.path.display(), start.position),
        }))
    }

    /// What the log takes in for a hole that nobody has a copy of.
    pub fn stand_in(&self) -> Header {
        let empty = Header::empty_batch(self.start.offset, self.end, self.epoch);
        let empty = Header { size: (self.bytes as usize).max(HEADER_BYTES), ..empty };
        match self.only_batch.filter(|only| only.is_transactional() && !only.is_control()) {
            // A copy may turn up later, and must then be known as part of its transaction.
            Some(Header { attributes, producer, producer_epoch, .. }) => {
                Header { attributes, producer, producer_epoch, ..empty }
            }
            None => empty,
        }
    }
}

impl Scan<'_> {
    fn read(&self, position: u64, len: usize) -> io::Result<Vec<u8>> {
        read_what_is_there(&*self.file, position, self.size.saturating_sub(position).min(len as u64) as usize)
    }

    /// Unchecked.
    fn header_at(&self, position: u64) -> io::Result<Option<Header>> {
        Ok(Header::parse(&self.read(position, MARKER_BYTES)?).ok().flatten())
    }

    /// The damaged batch's header, put right if its checksum shows a flipped bit in what names its transaction.
    /// Otherwise that bit could open a transaction that nobody ends.
    fn as_written(&self, own: Header) -> io::Result<Header> {
        let mut batch = self.read(self.start.position, own.size)?;
        Ok(undo_flip(&mut batch, TRANSACTION_FIELDS.into_iter().flatten(), |_| true).unwrap_or(own))
    }

    fn walk(&self, position: u64, offset: Offset) -> Walk {
        Walk::new(self.file.clone(), Entry { position, offset, ..self.start }, self.size, Access::Waiting)
    }

    fn may_come_later(&self, position: u64, header: &Header, limit: Offset) -> bool {
        (self.start.offset.next()..limit).contains(&header.base)
            && header.last_offset_delta >= 0
            && position + header.size as u64 <= self.size
            && Some(header.epoch) >= self.last_epoch
            && self.progress.admits(header)
    }

    fn is_intact(&self, position: u64, header: &Header) -> io::Result<bool> {
        holds(self.walk(position, header.base).verify(header))
    }

    /// Where the damaged header says that it is, or else the first that a search finds.
    fn next_intact(&self, own: Option<Header>, limit: Option<Offset>) -> io::Result<Option<(u64, Header)>> {
        let limit = limit.unwrap_or(MAX_OFFSET);
        if let Some(position) = own.map(|own| self.start.position + own.size as u64) {
            let next = self.header_at(position)?.filter(|next| self.may_come_later(position, next, limit));
            if let Some(next) = next
                && self.is_intact(position, &next)?
            {
                return Ok(Some((position, next)));
            }
        }
        let mut false_starts = 0;
        for first in (self.start.position + HEADER_BYTES as u64..self.size).step_by(SCAN_BYTES) {
            let bytes = self.read(first, SCAN_BYTES + MARKER_BYTES)?;
            for (at, position) in (0..bytes.len().min(SCAN_BYTES)).zip(first..) {
                let Ok(Some(next)) = Header::parse(&bytes[at..]) else { continue };
                if !self.may_come_later(position, &next, limit) {
                    continue;
                } else if self.is_intact(position, &next)? {
                    return Ok(Some((position, next)));
                }
                false_starts += 1;
                if false_starts >= MAX_FALSE_STARTS {
                    return Ok(None);
                }
            }
        }
        Ok(None)
    }

    /// Whether the damaged batch's checksum matches, if it is taken to have this size.
    fn has_checksum_of(&self, size: usize) -> io::Result<bool> {
        let head = self.read(self.start.position, CHECKSUMMED_FROM)?;
        let Some(checksum) = head.last_chunk().filter(|_| size >= HEADER_BYTES) else { return Ok(false) };
        let any = Header::empty_batch(self.start.offset, self.start.offset.next(), LeaderEpoch(0));
        self.is_intact(self.start.position, &Header { size, checksum: u32::from_be_bytes(*checksum), ..any })
    }

    /// The damaged batch's length or checksum leads there, or batches follow from there to the file's end.
    fn is_boundary(&self, own: Option<Header>, (position, next): (u64, Header)) -> io::Result<bool> {
        let size = (position - self.start.position) as usize;
        if own.is_some_and(|own| own.size == size) || self.has_checksum_of(size)? {
            return Ok(true);
        }
        holds(self.walk(position, next.base).pass_while(|_, _| true))
    }

    /// Where the damaged batch ends, if it fills the rest of the file. Its offsets may have been read, and must
    /// not be given out again.
    fn end_if_whole(&self) -> io::Result<Option<Offset>> {
        let size = self.size.saturating_sub(self.start.position) as usize;
        if size < HEADER_BYTES {
            return Ok(None);
        }
        let head = self.read(self.start.position, HEADER_BYTES)?;
        let field = |at: usize| i32::from_be_bytes([head[at], head[at + 1], head[at + 2], head[at + 3]]);
        if i64::from(field(LENGTH_AT)) + LENGTH_END as i64 != size as i64 && !self.has_checksum_of(size)? {
            return Ok(None);
        }
        // The header says it twice, and the checksum tells which one is hit.
        let (mut last_delta, by_count) = (field(LAST_DELTA_AT), field(COUNT_AT).wrapping_sub(1));
        if last_delta != by_count {
            let mut batch = self.read(self.start.position, size)?;
            batch[LAST_DELTA_AT..][..4].copy_from_slice(&by_count.to_be_bytes());
            if crc_fast::crc32_iscsi(&batch[CHECKSUMMED_FROM..]) == field(CHECKSUM_AT) as u32 {
                last_delta = by_count;
            }
        }
        Ok((last_delta >= 0).then(|| self.start.offset + (i64::from(last_delta) + 1)))
    }

    /// Whether the file ends within the batch, rather than the batch having a wrong length.
    fn is_cut_short(&self, own: Option<Header>) -> io::Result<bool> {
        let size = self.size.saturating_sub(self.start.position) as usize;
        match own.filter(|own| own.size > size) {
            Some(_) => Ok(!self.has_checksum_of(size)?),
            None => Ok(size < HEADER_BYTES),
        }
    }

    fn has_blank_sector(&self, until: u64) -> io::Result<bool> {
        let (mut from, sector) = (self.start.position, SECTOR_BYTES as u64);
        // A batch begins with its offset, of which the first bytes are zeros anyway.
        let usual_zeros = u64::from(self.start.offset.0.leading_zeros() / 8);
        while from < until {
            let to = (from + 1).next_multiple_of(sector).min(self.size);
            let is_telling = to - self.start.position > usual_zeros;
            if is_telling && self.read(from, (to - from) as usize)?.iter().all(|byte| *byte == 0) {
                return Ok(true);
            }
            from = to;
        }
        Ok(false)
    }
}

/// Where the damage at `start` ends, below the recovery point, and its header if that describes all of it.
pub fn end_of_damage(
    segment: &Segment,
    start: Entry,
    epochs: &Epochs,
) -> io::Result<(Entry, Option<Header>)> {
    let (bound, file) = (segment.place_after(start.offset)?, segment.files.log.open(Open::Existing)?);
    let progress = &Progress { epochs: epochs.between(start.offset, bound.offset), ..Progress::default() };
    let scan = Scan { size: bound.position.min(file.size()?), file, start, last_epoch: None, progress };
    let own = scan.header_at(start.position)?;
    let end = match scan.next_intact(own, Some(bound.offset))? {
        Some(next @ (position, header)) if scan.is_boundary(own, next)? => {
            Entry { position, offset: header.base, ..start }
        }
        _ => bound,
    };
    Ok((end, own.filter(|own| describes(own, end.position - start.position, end.offset - start.offset))))
}

fn describes(header: &Header, bytes: u64, offsets: i64) -> bool {
    header.size as u64 == bytes && i64::from(header.last_offset_delta) + 1 == offsets
}

/// A marker with one flipped bit, as its own checksum says that it was. Among so few bits, a wrong one
/// fits less than once in a million times.
pub fn corrected_marker(stored: &[u8], base: Offset, epoch: LeaderEpoch) -> Option<Vec<u8>> {
    let mut batch = (stored.len() == MARKER_BYTES).then(|| stored.to_vec())?;
    let fits = |header: &Header| {
        (header.base, header.epoch) == (base, epoch) && describes(header, MARKER_BYTES as u64, 1)
    };
    undo_flip(&mut batch, 0..MARKER_BYTES, fits).map(|_| batch)
}

/// Flips the first bit of these bytes that gives the batch its checksum and a header that fits.
fn undo_flip(
    batch: &mut [u8],
    places: impl Iterator<Item = usize>,
    fits: impl Fn(&Header) -> bool,
) -> Option<Header> {
    for (at, bit) in places.flat_map(|at| (0..8).map(move |bit| (at, 1 << bit))) {
        batch[at] ^= bit;
        let header = Header::parse(batch).ok().flatten();
        if header.is_some_and(|header| fits(&header) && header.verify(batch).is_ok()) {
            return header;
        }
        batch[at] ^= bit;
    }
    None
}

/// Of the segment that begins at `base`, beside `other`. Unchecked.
fn first_header(other: &Segment, base: Offset) -> io::Result<Option<Header>> {
    let (folder, mut bytes) = (&other.files.folder, [0; HEADER_BYTES]);
    let file = folder.disk().open(&folder.segment_path(base, LOG), Open::Existing);
    let is_there = holds(file.and_then(|file| file.read_exact_at(&mut bytes, 0)))?;
    Ok(Header::parse(&bytes).ok().flatten().filter(|_| is_there))
}

/// Whether a check passed. An error is one that says nothing about the bytes.
fn holds<T>(checked: io::Result<T>) -> io::Result<bool> {
    match checked {
        Err(error) if is_damage(&error) => Ok(false),
        checked => checked.map(|_| true),
    }
}
