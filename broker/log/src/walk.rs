//! Going through a segment's file batch by batch, trusting nothing in it: [`Walk`].

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use tailrace_host::File;
use tailrace_types::Timestamp;

use crate::batch::{BatchError, CHECKSUMMED_FROM, HEADER_BYTES, Header, MARKER_BYTES};
use crate::epochs::Epochs;
use crate::error::{damage, damage_at};
use crate::index::Entry;

/// Covers the headers between two index entries at the default interval.
pub const HEADER_READ_BYTES: usize = 8 << 10;
const CONTENT_READ_BYTES: usize = 256 << 10;
/// Bounds the time that a walk takes under the log's lock.
const MAX_CACHED_READS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Fail with `WouldBlock` rather than wait for the device.
    Cached,
    Waiting,
}

impl Access {
    pub fn allows(self, file: &dyn File, position: u64, len: usize) -> io::Result<()> {
        let allowed = self == Self::Waiting || file.is_cached(position, len);
        if allowed { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
    }
}

pub struct Walk {
    pub file: Arc<dyn File>,
    /// Where the next batch begins.
    pub at: Entry,
    size: u64,
    access: Access,
    reads: u32,
    header_ahead: usize,
    /// Set once batches are read whole.
    content_ahead: Option<usize>,
    buffer: Vec<u8>,
    buffer_position: u64,
}

impl Walk {
    /// Walks from `at` through the file's first `size` bytes.
    pub fn new(file: Arc<dyn File>, at: Entry, size: u64, access: Access) -> Self {
        let (header_ahead, content_ahead) = (HEADER_READ_BYTES, None);
        Self {
            file,
            at,
            size,
            access,
            reads: 0,
            header_ahead,
            content_ahead,
            buffer: Vec::new(),
            buffer_position: 0,
        }
    }

    /// The header of the next batch, which continues the last and lies within the segment.
    pub fn peek(&mut self) -> io::Result<Option<Header>> {
        let Entry { offset, position, .. } = self.at;
        let left = self.size.saturating_sub(position);
        if left == 0 {
            return Ok(None);
        }
        let bytes = self.bytes(position, left.min(MARKER_BYTES as u64) as usize)?;
        let header = Header::parse(bytes).map_err(|why| damage_at(offset, why))?;
        // A marker's content is taken with its header, so it is checked with it too.
        if let Some(marker) = header.filter(Header::is_control) {
            marker.verify(bytes).map_err(|why| damage_at(offset, why))?;
        }
        match header.filter(|header| header.size as u64 <= left) {
            None => Err(damage_at(offset, format!("the batch at offset {offset} is cut short"))),
            Some(header) if header.follows(offset) => Ok(Some(header)),
            Some(header) => {
                Err(damage_at(offset, format!("the batch at offset {offset} claims offset {}", header.base)))
            }
        }
    }

    /// The next batch and its records, which must be there and pass every check.
    pub fn intact(&mut self, epochs: &Epochs) -> io::Result<(Header, Bytes)> {
        let header = self.peek()?.ok_or_else(|| damage("the segment ends early"))?;
        epochs.check(&header)?;
        Ok((header, self.records(&header)?))
    }

    /// Moves past the batch that `peek` returned.
    pub fn pass(&mut self, header: &Header) {
        self.at = Entry {
            offset: header.end(),
            position: self.at.position + header.size as u64,
            max_before: Timestamp::max(self.at.max_before, header.max_timestamp),
        };
        // Reading ahead is wasted where it would not reach the next header.
        self.header_ahead = if header.size < HEADER_READ_BYTES / 2 { HEADER_READ_BYTES } else { 0 };
    }

    /// Passes batches as long as they are `early`, and returns the first that is not.
    pub fn pass_while(
        &mut self,
        mut early: impl FnMut(&Entry, &Header) -> bool,
    ) -> io::Result<Option<Header>> {
        while let Some(header) = self.peek()? {
            if !early(&self.at, &header) {
                return Ok(Some(header));
            }
            self.pass(&header);
        }
        Ok(None)
    }

    /// Passes all the batches that are left, for a caller that relies on what their headers say.
    pub fn verify_all(&mut self, mut visit: impl FnMut(&Entry, &Header)) -> io::Result<()> {
        while let Some(header) = self.peek()? {
            self.verify(&header)?;
            visit(&self.at, &header);
            self.pass(&header);
        }
        Ok(())
    }

    /// About this many bytes will be verified, so no more are read ahead.
    pub fn expect_bytes(&mut self, bytes: usize) {
        self.content_ahead = Some(bytes.saturating_add(MARKER_BYTES).min(CONTENT_READ_BYTES));
    }

    /// Checks the checksum of the batch that `peek` returned, without holding all of it.
    pub fn verify(&mut self, header: &Header) -> io::Result<()> {
        self.content_ahead.get_or_insert(CONTENT_READ_BYTES);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let (mut from, to) =
            (self.at.position + CHECKSUMMED_FROM as u64, self.at.position + header.size as u64);
        while from < to {
            let buffered = self.buffer_position..self.buffer_position + self.buffer.len() as u64;
            let limit =
                if buffered.contains(&from) { buffered.end } else { from + CONTENT_READ_BYTES as u64 };
            let len = limit.min(to) - from;
            digest.update(self.bytes(from, len as usize)?);
            from += len;
        }
        let matches = digest.finalize() as u32 == header.checksum;
        if matches { Ok(()) } else { Err(damage_at(header.base, BatchError::Checksum)) }
    }

    /// The records of the batch that `peek` returned, as stored.
    pub fn records(&mut self, header: &Header) -> io::Result<Bytes> {
        // First, so that a damaged length is not allocated.
        self.verify(header)?;
        let position = self.at.position + HEADER_BYTES as u64;
        self.bytes(position, header.size - HEADER_BYTES).map(Bytes::copy_from_slice)
    }

    /// Bytes that lie within `self.size`.
    fn bytes(&mut self, position: u64, len: usize) -> io::Result<&[u8]> {
        let buffered = self.buffer_position..=self.buffer_position + self.buffer.len() as u64;
        if !buffered.contains(&position) || !buffered.contains(&(position + len as u64)) {
            let ahead = self.content_ahead.unwrap_or(self.header_ahead);
            let wanted = (self.size - position).min(len.max(ahead) as u64) as usize;
            self.reads = self.reads.saturating_add(1);
            if self.access == Access::Cached && self.reads > MAX_CACHED_READS {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            self.access.allows(&*self.file, position, wanted)?;
            self.buffer.resize(wanted, 0);
            self.buffer_position = position;
            self.file.read_exact_at(&mut self.buffer, position).inspect_err(|_| self.buffer.clear())?;
        }
        Ok(&self.buffer[(position - self.buffer_position) as usize..][..len])
    }
}
