//! [`LogFile`]: a header, frames, and then zeros. Every call waits for the disk.
//!
//! ```text
//! header  tag "TRQL", version u16, salt u64, CRC-32C of those
//! frame   length u64, CRC-32C of the content, CRC-32C of the salt, the position and those two;
//!         then the content, a protobuf `Frame`
//! ```
//! Numbers are big-endian. Each frame is synced before the next is written, so a crash can tear
//! only the last, and never the first, which is synced before the file gets its name. The salt and
//! the position keep stale blocks, and users' text inside an entry, from passing for a frame.
//!
//! The zeros are space that the file system has already granted. On a full disk they take the
//! votes and the entries that a cluster needs to start and to delete something.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crc_fast::crc32_iscsi;
use prost::Message;
use tailrace_host::{Disk, File, Open, is_device_error};

use super::bit_flips::Flip;
use super::log::Record;
use super::{damaged, naming, recovery};
use crate::codec::Codec;
use crate::proto;

const TAG: &[u8; 4] = b"TRQL";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 18;
pub(super) const FRAME_HEADER_BYTES: usize = 16;

/// The zeros are topped up to this when half are used: thousands of ordinary entries.
const RESERVE_BYTES: u64 = 4 << 20;
static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

pub struct LogFile {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    file: Arc<dyn File>,
    salt: u64,
    /// Where the frames end and the zeros begin.
    end: u64,
    size: u64,
}

impl LogFile {
    pub fn create(disk: Arc<dyn Disk>, path: &Path, salt: u64) -> io::Result<Self> {
        Self::draft(disk, path, salt, &[]).map_err(naming(path))?.adopt_name()
    }

    /// Replays the file up to its first bad frame, and cuts it there. `None` if there is no such file.
    pub fn open(
        disk: Arc<dyn Disk>,
        path: &Path,
        mut replay: impl FnMut(Record),
    ) -> io::Result<Option<Self>> {
        let file = match disk.open(path, Open::Existing) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(naming(path))?,
        };
        // A process that died may have left its last frame in the page cache only.
        file.sync_and_uncache().map_err(naming(path))?;
        let mut bytes = read_all(&*file).map_err(naming(path))?;
        let repair = |flip: Flip, bytes: &mut [u8]| {
            tracing::error!(path = %path.display(), byte = flip.byte, "repairing a flipped bit in the metadata log");
            flip.undo(&*file, bytes).map_err(naming(path))
        };
        if let Some(flip) = bytes.get(..HEADER_BYTES).and_then(Flip::in_sealed) {
            repair(flip, &mut bytes)?;
        }
        let salt = read_header(path, &bytes)?;

        let mut end = HEADER_BYTES;
        loop {
            let Some(content) = frame_at(&bytes, salt, end) else {
                let Some(flip) = recovery::find_flip(&mut bytes, salt, end) else { break };
                repair(flip, &mut bytes)?;
                continue;
            };
            replay_frame(content, &mut replay)
                .map_err(|why| damaged(path, format!("at byte {end}, {why}")))?;
            end += FRAME_HEADER_BYTES + content.len();
        }
        let mut log =
            Self { disk, path: path.to_owned(), file, salt, end: end as u64, size: bytes.len() as u64 };
        log.cut(&bytes).map_err(naming(path))?;
        Ok(Some(log))
    }

    /// Like [`LogFile::open`], but writes nothing. `None` if the file is missing, or needs repair.
    pub fn peek(disk: &dyn Disk, path: &Path, mut replay: impl FnMut(Record)) -> Option<()> {
        let file = disk.open(path, Open::Existing).ok()?;
        let (bytes, used) = read_sparse(&*file).ok()?;
        let (salt, mut end) = (read_header(path, &bytes).ok()?, HEADER_BYTES);
        while let Some(content) = frame_at(&bytes, salt, end) {
            replay_frame(content, &mut replay).ok()?;
            end += FRAME_HEADER_BYTES + content.len();
        }
        (used <= end || recovery::is_torn(&bytes, salt, end, used)).then_some(())
    }

    /// Keeps whatever follows the good frames, and puts zeros in its place.
    fn cut(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (end, used) = (self.end as usize, without_zeros(bytes));
        let (dir, path) = (self.path.parent().unwrap_or(Path::new(".")), self.path.display());
        if end > HEADER_BYTES && used <= end {
            return Ok(());
        } else if end > HEADER_BYTES && recovery::is_torn(bytes, self.salt, end, used) {
            tracing::warn!(%path, position = end, "cutting a torn write off the metadata log");
            recovery::keep_torn(&*self.disk, dir, &bytes[end..used]);
        } else {
            recovery::keep_damaged(&*self.disk, dir, &bytes[..used]).map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("it is damaged, and cannot be cut without a copy: {error}"),
                )
            })?;
            tracing::error!(%path, position = end, "the metadata log is damaged, and is cut there; a copy is kept");
        }
        write_zeros(&*self.file, self.end, used as u64)?;
        self.file.sync()?;
        if end == HEADER_BYTES { self.append(&[]) } else { Ok(()) }
    }

    /// Makes the records durable, all or none. After an error the file must not be used again.
    pub fn append(&mut self, records: &[Record]) -> io::Result<()> {
        self.write_frame(records).map_err(naming(&self.path))?;
        if self.room() < RESERVE_BYTES / 2 {
            // Whoever needs the room is told that there is none.
            let _ = self.reserve(RESERVE_BYTES);
        }
        self.file.sync().map_err(naming(&self.path))
    }

    /// Replaces the file by one that holds only `records`. If the new one cannot be written,
    /// this one stays as it is. After an error the file must not be used again.
    pub fn rewrite(&mut self, records: &[Record]) -> io::Result<()> {
        match Self::draft(self.disk.clone(), &self.path, self.salt.wrapping_add(1), records) {
            Ok(draft) => *self = draft.adopt_name()?,
            Err(error) => {
                tracing::warn!(path = %self.path.display(), %error, "cannot compact the metadata log for now");
                let _ = self.disk.remove_file(&draft_path(&self.path));
            }
        }
        Ok(())
    }

    pub fn room(&self) -> u64 {
        self.size.saturating_sub(self.end)
    }

    /// Grows the zeros to `bytes`. An error does no harm.
    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        self.grow(bytes).map_err(naming(&self.path))
    }

    fn grow(&mut self, bytes: u64) -> io::Result<()> {
        let written = write_zeros(&*self.file, self.size, self.end + bytes);
        self.size = self.size.max(self.file.size()?);
        written
    }

    fn draft(disk: Arc<dyn Disk>, path: &Path, salt: u64, records: &[Record]) -> io::Result<Self> {
        let file = disk.open(&draft_path(path), Open::OrCreate)?;
        file.set_size(0)?;
        let mut header = [&TAG[..], &VERSION.to_be_bytes(), &salt.to_be_bytes()].concat();
        header.extend(crc32_iscsi(&header).to_be_bytes());
        file.write_all_at(&mut [IoSlice::new(&header)], 0)?;
        let end = HEADER_BYTES as u64;
        let mut draft = Self { disk, path: path.to_owned(), file, salt, end, size: end };
        draft.write_frame(records)?;
        draft.grow(RESERVE_BYTES)?;
        draft.file.sync()?;
        Ok(draft)
    }

    fn adopt_name(self) -> io::Result<Self> {
        self.disk.rename(&draft_path(&self.path), &self.path).map_err(naming(&self.path))?;
        self.disk.sync_dir(self.path.parent().unwrap_or(Path::new("."))).map_err(naming(&self.path))?;
        Ok(self)
    }

    fn write_frame(&mut self, records: &[Record]) -> io::Result<()> {
        let content = proto::Frame { records: records.iter().map(Record::encode).collect() }.encode_to_vec();
        let header = frame_header(self.salt, self.end, content.len() as u64, crc32_iscsi(&content));
        self.file.write_all_at(&mut [IoSlice::new(&header), IoSlice::new(&content)], self.end)?;
        self.end += (header.len() + content.len()) as u64;
        self.size = self.size.max(self.end);
        Ok(())
    }
}

fn replay_frame(content: &[u8], replay: &mut impl FnMut(Record)) -> Result<(), String> {
    for record in proto::Frame::decode(content).map_err(|why| why.to_string())?.records {
        replay(Record::decode(record).map_err(|why| why.to_string())?);
    }
    Ok(())
}

fn draft_path(path: &Path) -> PathBuf {
    path.with_added_extension("tmp")
}

/// A failed sync may have left new zeros unreadable. They are cut off if others come before them,
/// since no frame follows those.
fn read_all(file: &dyn File) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.size()? as usize];
    match file.read_exact_at(&mut bytes, 0) {
        Err(error) if is_device_error(&error) => {
            bytes.truncate(file.readable_until(0)? as usize);
            file.read_exact_at(&mut bytes, 0)?;
            if !bytes.ends_with(&ZEROS) {
                return Err(error);
            }
            file.set_size(bytes.len() as u64)?;
            file.sync()?;
        }
        read => read?,
    }
    Ok(bytes)
}

/// The bytes, and their length without trailing zeros. Blocks of zeros are not copied, since faulting
/// in the reserve's pages would take a tenth of a broker's start.
fn read_sparse(file: &dyn File) -> io::Result<(Vec<u8>, usize)> {
    let (mut bytes, mut used) = (vec![0; file.size()? as usize], 0);
    let mut buffer = ZEROS.to_vec();
    for (start, block) in (0..).step_by(ZEROS.len()).zip(bytes.chunks_mut(ZEROS.len())) {
        let read = &mut buffer[..block.len()];
        file.read_exact_at(read, start as u64)?;
        if let length @ 1.. = without_zeros(read) {
            block.copy_from_slice(read);
            used = start + length;
        }
    }
    Ok((bytes, used))
}

/// The length without trailing zeros. They are megabytes, so it skips them by blocks first.
fn without_zeros(mut bytes: &[u8]) -> usize {
    while let Some(rest) = bytes.strip_suffix(&ZEROS[..1024]) {
        bytes = rest;
    }
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}

/// The file's salt.
fn read_header(path: &Path, bytes: &[u8]) -> io::Result<u64> {
    let Some(header) = bytes.first_chunk::<HEADER_BYTES>().filter(|header| header.starts_with(TAG)) else {
        return Err(damaged(path, "it does not begin with its format's tag"));
    };
    let [_, _, _, _, v0, v1, salt @ .., c0, c1, c2, c3] = *header;
    if u32::from_be_bytes([c0, c1, c2, c3]) != crc32_iscsi(&header[..HEADER_BYTES - 4]) {
        return Err(damaged(path, "its header fails its checksum"));
    }
    let version = u16::from_be_bytes([v0, v1]);
    if version > VERSION {
        let message = format!(
            "{} has format version {version}, and this release reads up to {VERSION}; run the release that wrote it",
            path.display()
        );
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(u64::from_be_bytes(salt))
}

fn frame_header(salt: u64, position: u64, length: u64, checksum: u32) -> [u8; FRAME_HEADER_BYTES] {
    let mut header = [0; FRAME_HEADER_BYTES];
    header[..8].copy_from_slice(&length.to_be_bytes());
    header[8..12].copy_from_slice(&checksum.to_be_bytes());
    let seal = crc32_iscsi(&[&salt.to_be_bytes()[..], &position.to_be_bytes(), &header[..12]].concat());
    // Never zero, so that zeros are never a frame.
    header[12..].copy_from_slice(&seal.max(1).to_be_bytes());
    header
}

/// The content's length and checksum, if a frame was begun here.
pub(super) fn frame_header_at(bytes: &[u8], salt: u64, position: usize) -> Option<(usize, u32)> {
    let header = bytes.get(position..)?.first_chunk::<FRAME_HEADER_BYTES>()?;
    let length = u64::from_be_bytes(*header.first_chunk()?);
    let checksum = u32::from_be_bytes(*header[8..].first_chunk()?);
    // A search tries every position of a torn frame, where a checksum alone would match by chance.
    let is_plausible = length <= bytes.len() as u64 && header[12..] != [0; 4];
    (is_plausible && *header == frame_header(salt, position as u64, length, checksum))
        .then_some((length as usize, checksum))
}

pub(super) fn frame_at(bytes: &[u8], salt: u64, position: usize) -> Option<&[u8]> {
    let (length, checksum) = frame_header_at(bytes, salt, position)?;
    bytes[position + FRAME_HEADER_BYTES..].get(..length).filter(|content| crc32_iscsi(content) == checksum)
}

fn write_zeros(file: &dyn File, from: u64, to: u64) -> io::Result<()> {
    (from..to).step_by(ZEROS.len()).try_for_each(|position| {
        let length = ZEROS.len().min((to - position) as usize);
        file.write_all_at(&mut [IoSlice::new(&ZEROS[..length])], position)
    })
}
