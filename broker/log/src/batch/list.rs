//! Which offsets of stored batches hold a record for a reader: [`list`].

use std::io;

use tailrace_types::Offset;

use super::Codec;
use super::header::{HEADER_BYTES, split_first};
use super::records::{RecordView, for_each_record};
use super::select::MAX_LOOKED_AT;
use crate::Aborted;
use crate::error::damage;

pub struct Listing {
    pub from: Offset,
    pub aborted: Aborted,
    /// Otherwise a batch that has all its records is taken at its header's word.
    pub needs_records: bool,
}

pub struct Listed<'a> {
    pub offset: Offset,
    pub begins_batch: bool,
    pub record: Option<RecordView<'a>>,
}

/// Visits records until `visit` says false or it has looked at enough. Returns the offset to go on from.
pub fn list(
    mut batches: &[u8],
    listing: &Listing,
    mut visit: impl FnMut(Listed<'_>) -> bool,
) -> io::Result<Offset> {
    let (mut reached, mut looked_at) = (listing.from, 0);
    while looked_at < MAX_LOOKED_AT
        && let Some((header, batch)) = split_first(&mut batches).map_err(damage)?
    {
        // A flipped bit in the header must not make records look like a gap.
        header.verify(batch).map_err(damage)?;
        let mut stopped_at = None;
        let mut offer = |offset, record: Option<RecordView<'_>>| {
            if offset >= listing.from && stopped_at.is_none() {
                stopped_at = (!visit(Listed { offset, begins_batch: offset == header.base, record }))
                    .then(|| offset.next());
            }
            stopped_at.is_none()
        };
        if header.is_control() || listing.aborted.contains(&header) {
            // Nothing in it is for a reader.
        } else if listing.needs_records || i64::from(header.record_count) != header.end() - header.base {
            let each = |record: RecordView<'_>, _: &[u8]| {
                looked_at += record.size();
                offer(record.offset, Some(record));
            };
            for_each_record(&header, &batch[HEADER_BYTES..], each).map_err(damage)?;
        } else {
            (listing.from.max(header.base).0..header.end().0).all(|offset| offer(Offset(offset), None));
        }
        if let Some(offset) = stopped_at {
            return Ok(offset);
        }
        reached = reached.max(header.end());
    }
    Ok(reached)
}

/// Whether looking at their records takes no longer than reading them.
pub fn are_uncompressed(mut batches: &[u8]) -> bool {
    std::iter::from_fn(|| split_first(&mut batches).ok()?)
        .all(|(header, _)| Codec::of(&header) == Ok(Codec::None))
}
