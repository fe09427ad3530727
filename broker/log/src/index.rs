//! A segment's sparse index, by offset and by time at once: [`Index`].
//!
//! Every entry has its own checksum, so a damaged one is never believed: lookups get slower until
//! maintenance rebuilds the file. Only the entries that
//! [`Index`] counts are read, and a checkpoint counts only synced ones.

use std::io::{self, IoSlice};

use bytes::{Buf, BufMut};
use tailrace_host::Open;
use tailrace_types::{Offset, Timestamp};

use crate::error::{Malformed, is_damage};
use crate::segment::Files;
use crate::walk::Access;

const FIELD_BYTES: usize = 24;
const ENTRY_BYTES: usize = FIELD_BYTES + 4;
/// Entries are written this many at a time, so that nearly every append is one system call.
const WRITTEN_AT_ONCE: usize = 128;
/// While writes fail, entries past this many are left out, which only makes the index sparser.
const MAX_UNWRITTEN: usize = 4 * WRITTEN_AT_ONCE;
/// How far back a lookup that may not wait looks: at least 4 MiB of records by default.
const WARM_ENTRIES: usize = 1024;

/// A place where a batch begins. All three fields rise through a segment.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Where the batches before this place end.
    pub offset: Offset,
    pub position: u64,
    /// The greatest timestamp in the segment before this place.
    pub max_before: Timestamp,
}

impl Entry {
    fn encode(&self, out: &mut Vec<u8>) {
        out.put_i64(self.offset.0);
        out.put_u64(self.position);
        out.put_i64(self.max_before.0);
        out.put_u32(crc_fast::crc32_iscsi(&out[out.len() - FIELD_BYTES..]));
    }

    fn decode(entry: [u8; ENTRY_BYTES]) -> Option<Self> {
        let mut bytes = &entry[..];
        let (offset, position, max_before) =
            (Offset(bytes.get_i64()), bytes.get_u64(), Timestamp(bytes.get_i64()));
        let intact = bytes.get_u32() == crc_fast::crc32_iscsi(&entry[..FIELD_BYTES]);
        intact.then_some(Self { offset, position, max_before })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Index {
    /// The entries in the file.
    pub written: usize,
    /// The entries after those.
    pub unwritten: Vec<Entry>,
    pub last_position: u64,
    /// The next batch gets an entry, however near the last one is.
    pub wants_entry: bool,
}

impl Index {
    pub fn push(&mut self, files: &Files, entry: Entry) {
        (self.last_position, self.wants_entry) = (entry.position, false);
        if self.unwritten.len() < MAX_UNWRITTEN {
            self.unwritten.push(entry);
        }
        if self.unwritten.len() >= WRITTEN_AT_ONCE {
            self.flush(files);
        }
    }

    /// Writes what it can. Entries that stay behind are stored with the checkpoint.
    pub fn flush(&mut self, files: &Files) {
        if !self.unwritten.is_empty() && write(files, self.written, &self.unwritten).is_ok() {
            self.written += std::mem::take(&mut self.unwritten).len();
        }
    }

    /// The last intact entry that is `early`, and the count of entries up to and including it.
    /// `early` must hold for a prefix of the entries.
    pub fn last_where(
        &self,
        files: &Files,
        access: Access,
        early: impl Fn(&Entry) -> bool,
    ) -> io::Result<Option<(usize, Entry)>> {
        let count = self.unwritten.partition_point(&early);
        if count > 0 {
            return Ok(Some((self.written + count, self.unwritten[count - 1])));
        }
        if self.written == 0 {
            return Ok(None);
        }
        if access == Access::Cached {
            let skipped = self.written.saturating_sub(WARM_ENTRIES);
            let (position, len) = ((skipped * ENTRY_BYTES) as u64, (self.written - skipped) * ENTRY_BYTES);
            let file = files.index.open(Open::Existing)?;
            access.allows(&*file, position, len)?;
            let mut bytes = vec![0; len];
            file.read_exact_at(&mut bytes, position)?;
            return match search(
                files,
                len / ENTRY_BYTES,
                |at| Ok(Entry::decode(bytes.as_chunks().0[at])),
                early,
            )? {
                None if skipped > 0 => Err(io::ErrorKind::WouldBlock.into()),
                found => Ok(found.map(|(count, entry)| (skipped + count, entry))),
            };
        }
        search(files, self.written, |at| read(files, at), early)
    }

    /// The first intact entry past `offset`.
    pub fn first_after(&self, files: &Files, offset: Offset) -> io::Result<Option<Entry>> {
        let last = self.last_where(files, Access::Waiting, |entry| entry.offset <= offset)?;
        for at in last.map_or(0, |(count, _)| count)..self.written {
            if let Some(entry) = read(files, at)?.filter(|entry| entry.offset > offset) {
                return Ok(Some(entry));
            }
        }
        Ok(self.unwritten.iter().copied().find(|entry| entry.offset > offset))
    }

    /// The index of the segment's first `size` bytes.
    pub fn cut(&self, files: &Files, size: u64) -> io::Result<Self> {
        let last = self.last_where(files, Access::Waiting, |entry| entry.position < size)?;
        let (count, last_position) = last.map_or((0, 0), |(count, entry)| (count, entry.position));
        let written = self.written.min(count);
        Ok(Self {
            written,
            unwritten: self.unwritten[..count - written].to_vec(),
            last_position,
            wants_entry: false,
        })
    }

    /// Whether it can belong to a segment of `size` bytes. Rebuilding allocates by its count.
    pub fn fits(&self, size: u64) -> bool {
        self.written as u64 <= size && self.unwritten.iter().all(|entry| entry.position <= size)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32(self.written as u32);
        out.put_u64(self.last_position);
        out.put_u32(self.unwritten.len() as u32);
        self.unwritten.iter().for_each(|entry| entry.encode(out));
    }

    pub fn decode(bytes: &mut &[u8]) -> Result<Self, Malformed> {
        let (written, last_position) = (bytes.try_get_u32()? as usize, bytes.try_get_u64()?);
        let mut unwritten = Vec::new();
        for _ in 0..bytes.try_get_u32()? {
            let mut entry = [0; ENTRY_BYTES];
            bytes.try_copy_to_slice(&mut entry)?;
            unwritten.push(Entry::decode(entry).ok_or(Malformed)?);
        }
        Ok(Self { written, unwritten, last_position, wants_entry: false })
    }
}

/// Writes entries to the file, after the first `skipped`.
pub fn write(files: &Files, skipped: usize, entries: &[Entry]) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(entries.len() * ENTRY_BYTES);
    entries.iter().for_each(|entry| entry.encode(&mut bytes));
    let position = (skipped * ENTRY_BYTES) as u64;
    files.index.change(Open::OrCreate, |file| file.write_all_at(&mut [IoSlice::new(&bytes)], position))
}

/// `None` if it is damaged. The file is not mapped, since one that is shortened would then end the process.
fn read(files: &Files, at: usize) -> io::Result<Option<Entry>> {
    let mut entry = [0; ENTRY_BYTES];
    let file = files.index.open(Open::Existing);
    match file.and_then(|file| file.read_exact_at(&mut entry, (at * ENTRY_BYTES) as u64)) {
        Err(error) if is_damage(&error) => Ok(None),
        read => read.map(|()| Entry::decode(entry)),
    }
}

fn search(
    files: &Files,
    count: usize,
    entry_at: impl Fn(usize) -> io::Result<Option<Entry>>,
    early: impl Fn(&Entry) -> bool,
) -> io::Result<Option<(usize, Entry)>> {
    let (mut low, mut high, mut found) = (0, count, None);
    while low < high {
        let middle = low.midpoint(high);
        match entry_at(middle)? {
            Some(entry) if early(&entry) => (low, found) = (middle + 1, Some((middle + 1, entry))),
            Some(_) => high = middle,
            None => {
                files.report_index_damage();
                high = middle;
            }
        }
    }
    Ok(found)
}
