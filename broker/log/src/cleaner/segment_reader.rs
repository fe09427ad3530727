//! Reading one segment for compaction: [`SegmentReader`].

use std::io;

use bytes::Bytes;
use tailrace_types::Offset;

use crate::batch::Header;
use crate::error::damage_at;
use crate::segment::Segment;
use crate::walk::{Access, Walk};
use crate::{AbortSearch, Aborted};

pub struct SegmentReader {
    walk: Walk,
    segment: Segment,
    pub aborted: Aborted,
}

impl SegmentReader {
    /// Reads the first of `segments`, from the batch that holds `from`.
    pub fn open(segments: &[Segment], from: Offset) -> io::Result<SegmentReader> {
        let segment = segments[0].clone();
        let aborted = Aborted::of(AbortSearch::for_first_of(segments).run(segment.base, segment.end)?);
        Ok(SegmentReader {
            walk: segment.walk_at(segment.boundary(from)?, Access::Waiting)?,
            segment,
            aborted,
        })
    }

    /// The next batch, whose checksum has been checked.
    pub fn next(&mut self) -> io::Result<Option<(Header, Bytes)>> {
        let Some(header) = self.walk.peek()? else {
            let at = self.walk.at.offset;
            return if at == self.segment.end {
                Ok(None)
            } else {
                Err(damage_at(at, "the segment ends early"))
            };
        };
        let records = self.walk.records(&header)?;
        self.walk.pass(&header);
        Ok(Some((header, records)))
    }
}
