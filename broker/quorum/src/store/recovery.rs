//! What a start makes of a frame that fails its checksum.
//!
//! A single flipped bit is put right. Otherwise the log ends there. Frames are written over zeros, so a
//! torn one lacks whole sectors or its end, and no frame follows it. Anything else is damage: the frame
//! may have been synced, and others may have counted on it.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;

use tailrace_host::{Disk, Open};

use super::bit_flips::Flip;
use super::file::{FRAME_HEADER_BYTES, frame_at, frame_header_at};

/// How the names begin of the copies that are made of a damaged log, beside it, before it is cut.
pub const CUT_COPY_PREFIX: &str = "cut-";
/// Present from before such a cut until [`super::LogStore::clear_cut`].
pub(super) const CUT_MARKER: &str = "was-cut";
/// The latest torn write. A sector that damage has zeroed looks the same.
const TORN: &str = "torn";
const SECTOR_BYTES: usize = 512;
/// More than follow one another in any frame's content.
const MANY_ZEROS: usize = 32;

/// The bit that keeps the frame at `position` from passing its checks, if one alone does.
pub(super) fn find_flip(bytes: &mut [u8], salt: u64, position: usize) -> Option<Flip> {
    let start = position + FRAME_HEADER_BYTES;
    if let Some((length, checksum)) = frame_header_at(bytes, salt, position) {
        let content = bytes.get(start..start + length)?;
        // A large torn frame could otherwise pass for a flip by chance.
        if sectors(bytes, start..start + length).any(|part| part.len() >= MANY_ZEROS && is_zero(part)) {
            return None;
        }
        return Flip::in_content(content, checksum).map(|flip| Flip { byte: start + flip.byte, ..flip });
    }
    let bits = (position..start.min(bytes.len())).flat_map(|byte| (0..8).map(move |bit| (byte, 1 << bit)));
    bits.map(|(byte, mask)| Flip { byte, mask }).find(|flip| {
        bytes[flip.byte] ^= flip.mask;
        let is_whole = frame_at(bytes, salt, position).is_some();
        bytes[flip.byte] ^= flip.mask;
        is_whole
    })
}

/// Whether an interrupted write explains the bytes from the bad frame at `position` up to `used`, after
/// which all are zero.
pub(super) fn is_torn(bytes: &[u8], salt: u64, position: usize, used: usize) -> bool {
    if (position + 1..used).any(|at| frame_header_at(bytes, salt, at).is_some()) {
        return false;
    }
    // The file's end may have cut a frame so short that its length is not plausible.
    let claimed = bytes[position..].first_chunk().map(|length| u64::from_be_bytes(*length));
    let length = frame_header_at(bytes, salt, position).map(|(length, _)| length);
    let end = position + FRAME_HEADER_BYTES + length.unwrap_or(0);
    let is_stray_bit =
        || bytes[position..used].iter().map(|byte| byte.count_ones() as usize).sum::<usize>() == 1;
    used < end
        || (bytes.len() - used < SECTOR_BYTES && claimed > Some(bytes.len() as u64))
        || sectors(bytes, position..end).any(is_zero)
        || is_stray_bit()
}

/// A torn write is of no use to anyone, so a full disk need not keep it.
pub(super) fn keep_torn(disk: &dyn Disk, dir: &Path, bytes: &[u8]) {
    let _ = write(disk, &dir.join(TORN), bytes);
}

/// Durably keeps a damaged log's bytes, and notes that it is about to be cut.
pub(super) fn keep_damaged(disk: &dyn Disk, dir: &Path, bytes: &[u8]) -> io::Result<()> {
    write(disk, &dir.join(format!("{CUT_COPY_PREFIX}{:08x}", crc_fast::crc32_iscsi(bytes))), bytes)?;
    disk.open(&dir.join(CUT_MARKER), Open::OrCreate)?;
    disk.sync_dir(dir)
}

fn write(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = disk.open(path, Open::OrCreate)?;
    file.write_all_at(&mut [IoSlice::new(bytes)], 0)?;
    file.set_size(bytes.len() as u64)?;
    file.sync()
}

/// The parts of a range that lie in one sector each.
fn sectors(bytes: &[u8], range: Range<usize>) -> impl Iterator<Item = &[u8]> {
    let in_first = range.len().min(SECTOR_BYTES - range.start % SECTOR_BYTES);
    let (first, rest) = bytes[range].split_at(in_first);
    [first].into_iter().chain(rest.chunks(SECTOR_BYTES))
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}
